"""Finds what grows as the same work is repeated inside one process, and the sites at which it does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.growth.holdings import Check, checks_of
from devprof.analysis.growth.repeats import Checkpoint, Gain, checkpoints_by_work
from devprof.analysis.stacks.sites import Caller, SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.capture.folder import SavedExecution
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import CodeRecord, SiteRecord
from devprof.model import Growth, Site
from devprof.model.verdicts import Verdict, judge

UNKNOWN_SITE = Site(function=None, source=None, module=None, bytes=0, blocks=0)
# A caller's blocks lie in many shards, and each may hold up to twice the smallest listed site without being listed.
_UNLISTED_PER_SMALLEST_SITE = 32


class InProcessGrowth(NamedTuple):
    """What grows, the fastest first; the kinds of work that were repeated to the end; and what is left in doubt."""

    growth: tuple[Growth, ...]
    tested: set[str]
    doubts: list[str]


class _StackGain(NamedTuple):
    """The bytes that one stack gains with each repeat, and what it holds at the last checkpoint."""

    bytes_each: float
    last_site: SiteRecord


def _is_real(gain: Gain, checkpoints: list[Checkpoint]) -> bool:
    """Says whether a caller's gain is more than its stacks moving into lists that were cut."""
    cut = [checkpoint for checkpoint in checkpoints if checkpoint.unlisted_bytes and checkpoint.sites]
    if not cut:
        return True
    smallest = max(min(site.bytes for site in checkpoint.sites.values()) for checkpoint in cut)
    whole_gain = checkpoints[-1].tracked_bytes - checkpoints[0].tracked_bytes
    return gain.whole > _UNLISTED_PER_SMALLEST_SITE * smallest or abs(gain.whole - whole_gain) <= whole_gain / 10


def _stack_gains(checkpoints: list[Checkpoint], stacks: StackNamer) -> Iterator[_StackGain]:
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
        gain = Gain.of(checkpoints, [sum(map(checkpoint.held_by, group)) for checkpoint in checkpoints])
        if not (gain.always_rises and _is_real(gain, checkpoints)):
            continue
        changes = {site: last.held_by(site) - first.held_by(site) for site in sorted(group)}
        gained = {site: change for site, change in changes.items() if change > 0}
        for site, change in gained.items():
            yield _StackGain(gain.each * change / sum(gained.values()), last.sites[site])


def _growing_sites(work: str, checkpoints: list[Checkpoint], stacks: StackNamer) -> list[Growth]:
    by_line: dict[tuple[str | None, str | None], Growth] = {}
    for each, record in _stack_gains(checkpoints, stacks):
        site = stacks.site(record)
        line = (site.function, site.source)
        if earlier := by_line.get(line):
            each += earlier.bytes_each
            site = replace(site, bytes=site.bytes + earlier.site.bytes, blocks=site.blocks + earlier.site.blocks)
        by_line[line] = Growth(work=work, bytes_each=round(each, 6), site=site)
    return list(by_line.values())


def _growth_at_no_site(work: str, repeats: int, failed: Iterable[Check], explained: float) -> Iterator[Growth]:
    """Yields the growth that the `failed` checks show beyond the bytes for each repeat that are already `explained`."""
    for check in failed:
        each = check.bytes_each
        if check.overlaps_sites:
            if each <= 2 * explained:
                continue
            each, explained = each - explained, each
        yield Growth(
            work=work,
            bytes_each=round(each, 6),
            site=replace(UNKNOWN_SITE, bytes=round(each * repeats)),
            resource=check.resource,
            count_each=round(check.gain.least, 3) if check.resource else None,
        )


def growth_by_site(repeats: SavedExecution, outside_gain: int = 0) -> InProcessGrowth:
    """Returns what grows in the execution that repeated its work, which raised the job by `outside_gain` outside RSS.

    A site must grow from each of three checkpoints to the next, which a cache that fills once does not.
    """
    parsed = ParsedExecution(repeats)
    by_work = checkpoints_by_work(parsed.capture)
    stacks = StackNamer(parsed.checkpoint_stacks, SiteNamer(parsed.capture.all(CodeRecord), repeats.names))
    found, doubts = [], []
    for work, checkpoints in by_work.items():
        checks = list(checks_of(checkpoints, outside_gain, emulated=repeats.metadata.under_qemu_user))
        doubts += [check.gain.doubt for check in checks if judge(check.gain, 0) is Verdict.UNKNOWN]
        failed = [check for check in checks if judge(check.gain, 0) is Verdict.FAIL]
        sites = _growing_sites(work, checkpoints, stacks)
        count = checkpoints[-1].record.done - checkpoints[0].record.done
        found += [*sites, *_growth_at_no_site(work, count, failed, sum(growth.bytes_each for growth in sites))]
    fastest_first = sorted(found, key=lambda growth: -growth.bytes_each)
    return InProcessGrowth(tuple(fastest_first), set(by_work), list(dict.fromkeys(doubts)))
