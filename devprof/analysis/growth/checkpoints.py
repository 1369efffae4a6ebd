"""Finds the sites whose live heap or mappings grow as the same work is repeated inside one process."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.stacks.sites import Caller, SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.base.units import KIB
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import CheckpointRecord, CodeRecord, SiteRecord
from devprof.model import Growth, Site

_CENSUSES_FOR_EACH_WORK = 3
# The moments of a census's records: heap blocks, and calls of mmap.
_MOMENTS = ("checkpoint", "mapped")
# A process that gains less with each repeat may only be settling into its allocator's free space.
_LEAST_PROCESS_GAIN = 4 * KIB


class InProcessGrowth(NamedTuple):
    """The sites that grow, the fastest first, and the kinds of work that were repeated to the end."""

    growth: tuple[Growth, ...]
    tested: set[str]


class _Census(NamedTuple):
    """The sites that hold memory at a checkpoint, by the id of their stack."""

    checkpoint: CheckpointRecord
    sites: dict[int, SiteRecord]

    @property
    def done(self) -> int:
        return self.checkpoint.done

    def held_by(self, site: int) -> int:
        return self.sites[site].bytes if site in self.sites else 0


class _Gain(NamedTuple):
    bytes_each: float
    at_the_end: SiteRecord


def _censuses_by_work(capture: Capture) -> dict[str, list[_Census]]:
    """Only of the work that was repeated to the end."""
    by_work: dict[str, list[_Census]] = defaultdict(list)
    sites: dict[int, SiteRecord] = {}
    for record in capture.in_order:
        if isinstance(record, CheckpointRecord):
            sites = {}
            by_work[record.work].append(_Census(record, sites))
        elif isinstance(record, SiteRecord) and record.moment in _MOMENTS:
            sites[record.stack or 0] = record
    return {
        work: censuses
        for work, censuses in by_work.items()
        if len(censuses) == _CENSUSES_FOR_EACH_WORK and censuses[-1].done > censuses[0].done
    }


def _gains(censuses: list[_Census], stacks: StackNamer) -> Iterator[_Gain]:
    """Growth is judged by the direct caller, since a container's block moves to whichever stack last enlarged it.

    It is then shared among the stacks that gained.
    """
    first, _, last = censuses
    by_caller: dict[Caller | None, set[int]] = defaultdict(set)
    for census in censuses:
        for site in census.sites:
            by_caller[next(iter(stacks.callers(site)), None)].add(site)
    for group in by_caller.values():
        at_first, in_between, at_last = (sum(map(census.held_by, group)) for census in censuses)
        if not at_first < in_between < at_last:
            continue
        each = (at_last - at_first) / (last.done - first.done)
        changes = {site: last.held_by(site) - first.held_by(site) for site in sorted(group)}
        gained = {site: change for site, change in changes.items() if change > 0}
        for site, change in gained.items():
            yield _Gain(each * change / sum(gained.values()), last.sites[site])


def _grows_steadily(censuses: list[_Census], sizes: list[int | None]) -> bool:
    """Whether the sizes rise at much the same rate from each census to the next, and not in one step."""
    rates = []
    for (earlier, before), (later, after) in itertools.pairwise(zip(censuses, sizes, strict=True)):
        if before is None or after is None or later.done <= earlier.done:
            return False
        rates.append((after - before) / (later.done - earlier.done))
    return min(rates) >= max(_LEAST_PROCESS_GAIN, max(rates) / 2)


def _growth_past_the_hooks(work: str, censuses: list[_Census]) -> Growth | None:
    """What the kernel saw the process gain. Its address space must grow too: filling a buffer bit by bit is no leak."""
    resident = [census.checkpoint.resident for census in censuses]
    virtual = [census.checkpoint.virtual for census in censuses]
    if not (_grows_steadily(censuses, resident) and _grows_steadily(censuses, virtual)):
        return None
    gained = (resident[-1] or 0) - (resident[0] or 0)
    nowhere = Site(function=None, source=None, module=None, bytes=gained, blocks=0)
    return Growth(work=work, bytes_each=round(gained / (censuses[-1].done - censuses[0].done)), site=nowhere)


def growth_by_site(repeats: SavedExecution) -> InProcessGrowth:
    """A site must grow between each two of three censuses, which a cache that fills once does not."""
    parsed = ParsedExecution(repeats)
    by_work = _censuses_by_work(parsed.capture)
    stacks = StackNamer(parsed.checkpoint_stacks, SiteNamer(parsed.capture.all(CodeRecord), repeats.names))
    by_line: dict[tuple[str, str | None, str | None], Growth] = {}
    for work, censuses in by_work.items():
        for each, record in _gains(censuses, stacks):
            site = stacks.site(record)
            line = (work, site.function, site.source)
            if earlier := by_line.get(line):
                each += earlier.bytes_each
                site = replace(site, bytes=site.bytes + earlier.site.bytes, blocks=site.blocks + earlier.site.blocks)
            by_line[line] = Growth(work=work, bytes_each=round(each, 6), site=site)
    found = list(by_line.values())
    for work, censuses in by_work.items():
        has_a_site = any(growth.work == work for growth in found)
        if not has_a_site and (unplaced := _growth_past_the_hooks(work, censuses)):
            found.append(unplaced)
    fastest_first = sorted(found, key=lambda growth: -growth.bytes_each)
    return InProcessGrowth(tuple(fastest_first), set(by_work))
