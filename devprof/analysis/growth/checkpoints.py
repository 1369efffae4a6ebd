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

_CHECKPOINTS_FOR_EACH_WORK = 3
# The moments of a checkpoint's sites: heap blocks, and calls of mmap.
_MOMENTS = ("checkpoint", "mapped")
# A process that gains less with each repeat may only be settling into its allocator's free space.
_LEAST_PROCESS_GAIN = 4 * KIB


class InProcessGrowth(NamedTuple):
    """The sites that grow, the fastest first, and the kinds of work that were repeated to the end."""

    growth: tuple[Growth, ...]
    tested: set[str]


class _Checkpoint(NamedTuple):
    """A checkpoint, and the sites that hold memory there, by the id of their stack."""

    record: CheckpointRecord
    sites: dict[int, SiteRecord]

    @property
    def done(self) -> int:
        return self.record.done

    def held_by(self, site: int) -> int:
        return self.sites[site].bytes if site in self.sites else 0


class _Gain(NamedTuple):
    """The bytes that one stack gains with each repeat, and what it holds at the last checkpoint."""

    bytes_each: float
    last_site: SiteRecord


def _checkpoints_by_work(capture: Capture) -> dict[str, list[_Checkpoint]]:
    """Returns the checkpoints of each kind of work that was repeated to the end."""
    by_work: dict[str, list[_Checkpoint]] = defaultdict(list)
    sites: dict[int, SiteRecord] = {}
    for record in capture.in_order:
        if isinstance(record, CheckpointRecord):
            sites = {}
            by_work[record.work].append(_Checkpoint(record, sites))
        elif isinstance(record, SiteRecord) and record.moment in _MOMENTS:
            sites[record.stack or 0] = record
    return {
        work: checkpoints
        for work, checkpoints in by_work.items()
        if len(checkpoints) == _CHECKPOINTS_FOR_EACH_WORK and checkpoints[-1].done > checkpoints[0].done
    }


def _gains(checkpoints: list[_Checkpoint], stacks: StackNamer) -> Iterator[_Gain]:
    """Yields the gain of each stack that grows.

    Growth is judged by the direct caller, since a container's block moves to whichever stack last enlarged it. It is
    then shared among the stacks that gained.
    """
    first, _, last = checkpoints
    by_caller: dict[Caller | None, set[int]] = defaultdict(set)
    for checkpoint in checkpoints:
        for site in checkpoint.sites:
            by_caller[next(iter(stacks.callers(site)), None)].add(site)
    for group in by_caller.values():
        at_first, in_between, at_last = (sum(map(checkpoint.held_by, group)) for checkpoint in checkpoints)
        if not at_first < in_between < at_last:
            continue
        each = (at_last - at_first) / (last.done - first.done)
        changes = {site: last.held_by(site) - first.held_by(site) for site in sorted(group)}
        gained = {site: change for site, change in changes.items() if change > 0}
        for site, change in gained.items():
            yield _Gain(each * change / sum(gained.values()), last.sites[site])


def _grows_steadily(checkpoints: list[_Checkpoint], sizes: list[int | None]) -> bool:
    """Says whether the sizes rise at much the same rate from each checkpoint to the next, and not in one step."""
    rates = []
    for (earlier, before), (later, after) in itertools.pairwise(zip(checkpoints, sizes, strict=True)):
        if before is None or after is None or later.done <= earlier.done:
            return False
        rates.append((after - before) / (later.done - earlier.done))
    return min(rates) >= max(_LEAST_PROCESS_GAIN, max(rates) / 2)


def _untracked_growth(work: str, checkpoints: list[_Checkpoint]) -> Growth | None:
    """Returns the growth that the kernel saw, for work in which no site grows.

    The address space must grow too, since filling a buffer bit by bit is no leak.
    """
    resident = [checkpoint.record.resident for checkpoint in checkpoints]
    virtual = [checkpoint.record.virtual for checkpoint in checkpoints]
    if not (_grows_steadily(checkpoints, resident) and _grows_steadily(checkpoints, virtual)):
        return None
    gained = (resident[-1] or 0) - (resident[0] or 0)
    unknown_site = Site(function=None, source=None, module=None, bytes=gained, blocks=0)
    return Growth(work=work, bytes_each=round(gained / (checkpoints[-1].done - checkpoints[0].done)), site=unknown_site)


def growth_by_site(repeats: SavedExecution) -> InProcessGrowth:
    """Returns the sites that grow, in the execution that repeated its work.

    A site must grow from each of three checkpoints to the next, which a cache that fills once does not.
    """
    parsed = ParsedExecution(repeats)
    by_work = _checkpoints_by_work(parsed.capture)
    stacks = StackNamer(parsed.checkpoint_stacks, SiteNamer(parsed.capture.all(CodeRecord), repeats.names))
    by_line: dict[tuple[str, str | None, str | None], Growth] = {}
    for work, checkpoints in by_work.items():
        for each, record in _gains(checkpoints, stacks):
            site = stacks.site(record)
            line = (work, site.function, site.source)
            if earlier := by_line.get(line):
                each += earlier.bytes_each
                site = replace(site, bytes=site.bytes + earlier.site.bytes, blocks=site.blocks + earlier.site.blocks)
            by_line[line] = Growth(work=work, bytes_each=round(each, 6), site=site)
    found = list(by_line.values())
    for work, checkpoints in by_work.items():
        has_a_site = any(growth.work == work for growth in found)
        if not has_a_site and (untracked := _untracked_growth(work, checkpoints)):
            found.append(untracked)
    fastest_first = sorted(found, key=lambda growth: -growth.bytes_each)
    return InProcessGrowth(tuple(fastest_first), set(by_work))
