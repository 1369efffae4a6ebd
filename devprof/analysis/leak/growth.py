"""Finds the allocation sites whose live heap grows as the same work is repeated inside one process."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.sites import SiteNamer
from devprof.capture.hooks import Capture
from devprof.capture.names import Names
from devprof.capture.records import CheckpointRecord, CodeRecord, FrameRecord, SiteRecord
from devprof.model import Growth

_CENSUSES_FOR_EACH_WORK = 3


class InProcessGrowth(NamedTuple):
    """The sites that grow, the fastest first, and the kinds of work that were repeated to the end."""

    growth: tuple[Growth, ...]
    tested: set[str]


class _Census(NamedTuple):
    """The sites that hold memory once the work has been `done` so many times, by caller or stack number."""

    done: int
    sites: dict[int, SiteRecord]

    def held_by(self, site: int) -> int:
        return self.sites[site].bytes if site in self.sites else 0


class _Gain(NamedTuple):
    bytes_each: float
    at_the_end: SiteRecord


class _Stacks:
    """A site is a stack's number, or else the one caller that is known."""

    def __init__(self, capture: Capture) -> None:
        self._callers: dict[int, list[int]] = defaultdict(list)
        for frame in capture.all(FrameRecord):
            self._callers[frame.stack].append(frame.caller)

    def callers(self, site: int) -> list[int]:
        return self._callers.get(site, [site])


def _censuses_by_work(capture: Capture) -> dict[str, list[_Census]]:
    """Only of the work that was repeated to the end."""
    by_work: dict[str, list[_Census]] = defaultdict(list)
    sites: dict[int, SiteRecord] = {}
    for record in capture.in_order:
        if isinstance(record, CheckpointRecord):
            sites = {}
            by_work[record.work].append(_Census(record.done, sites))
        elif isinstance(record, SiteRecord) and record.moment == "checkpoint":
            sites[record.caller] = record
    return {
        work: censuses
        for work, censuses in by_work.items()
        if len(censuses) == _CENSUSES_FOR_EACH_WORK and censuses[-1].done > censuses[0].done
    }


def _gains(censuses: list[_Census], stacks: _Stacks) -> Iterator[_Gain]:
    """Growth is judged by the direct caller, since a container's block moves to whichever stack last enlarged it.

    It is then shared among the stacks that gained.
    """
    first, _, last = censuses
    by_caller: dict[int, set[int]] = defaultdict(set)
    for census in censuses:
        for site in census.sites:
            by_caller[stacks.callers(site)[0]].add(site)
    for group in by_caller.values():
        at_first, in_between, at_last = (sum(map(census.held_by, group)) for census in censuses)
        if not at_first < in_between < at_last:
            continue
        each = (at_last - at_first) / (last.done - first.done)
        changes = {site: last.held_by(site) - first.held_by(site) for site in sorted(group)}
        gained = {site: change for site, change in changes.items() if change > 0}
        for site, change in gained.items():
            yield _Gain(each * change / sum(gained.values()), last.sites[site])


def growth_by_site(capture: Capture, names: Names) -> InProcessGrowth:
    """A site must grow between each two of three censuses, which a cache that fills once does not."""
    by_work, stacks = _censuses_by_work(capture), _Stacks(capture)
    namer = SiteNamer(capture.all(CodeRecord), names)
    by_line: dict[tuple[str, str | None, str | None], Growth] = {}
    for work, censuses in by_work.items():
        for each, record in _gains(censuses, stacks):
            site = replace(namer.own_site(stacks.callers(record.caller)), bytes=record.bytes, blocks=record.blocks)
            line = (work, site.function, site.source)
            if earlier := by_line.get(line):
                each += earlier.bytes_each
                site = replace(site, bytes=site.bytes + earlier.site.bytes, blocks=site.blocks + earlier.site.blocks)
            by_line[line] = Growth(work=work, bytes_each=round(each, 6), site=site)
    fastest_first = sorted(by_line.values(), key=lambda growth: -growth.bytes_each)
    return InProcessGrowth(tuple(fastest_first), set(by_work))
