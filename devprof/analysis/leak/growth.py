"""Finds the allocation sites whose live heap grows as the same work is repeated inside one process."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from devprof.analysis.sites import Locator, Sites
from devprof.capture.hooks import Capture
from devprof.capture.records import Record, parse_records
from devprof.model import Growth

# How often the work has been done, and the record of each site that then holds memory.
_Checkpoint = tuple[int, dict[int, Record]]


def _grown(checkpoints: list[_Checkpoint], stacks: dict[int, list[Record]]) -> Iterator[tuple[float, Record]]:
    """The bytes gained with each repeat, by site.

    Growth is judged by the direct caller, since a container's block moves to whichever stack last enlarged it.
    It is then shared among the stacks that gained.
    """

    def direct(site: int) -> int:
        return stacks[site][0].number("caller") if site in stacks else site

    held = [Counter({site: record.number("bytes") for site, record in sites.items()}) for _, sites in checkpoints]
    by_caller: dict[int, set[int]] = defaultdict(set)
    for site in (site for sites in held for site in sites):
        by_caller[direct(site)].add(site)
    for group in by_caller.values():
        first, middle, last = (sum(sites[site] for site in group) for sites in held)
        if first < middle < last:
            gains = {site: gain for site in sorted(group) if (gain := held[-1][site] - held[0][site]) > 0}
            each = (last - first) / (checkpoints[-1][0] - checkpoints[0][0])
            for site, gain in gains.items():
                yield each * gain / sum(gains.values()), checkpoints[-1][1][site]


def growth_by_site(capture_text: str, locate: Locator) -> tuple[tuple[Growth, ...], set[str]]:
    """A site must grow between each two of three checkpoints, which a cache that fills once does not.

    Also returns the kinds of work that were repeated to the end.
    """
    capture = Capture(parse_records(capture_text.splitlines()))
    checkpoints: dict[str, list[_Checkpoint]] = defaultdict(list)
    stacks: dict[int, list[Record]] = defaultdict(list)
    current: dict[int, Record] = {}
    for record in capture.records:
        if record.type == "checkpoint":
            current = {}
            checkpoints[record.text("work")].append((record.number("done"), current))
        elif record.type == "site" and record.text("moment") == "checkpoint":
            current[record.number("caller")] = record
        elif record.type == "frame":
            stacks[record.number("stack")].append(record)
    complete = {work: found for work, found in checkpoints.items() if len(found) == 3 and found[2][0] > found[0][0]}
    grown = [(work, *gain) for work, found in complete.items() for gain in _grown(found, stacks)]
    named = Sites(capture.records, locate).name_own([stacks.get(r.number("caller"), [r]) for _, _, r in grown])
    merged: dict[object, Growth] = {}
    for (work, each, record), site in zip(grown, named, strict=True):
        key = (work, site.function, site.source)
        known = merged.get(key) or Growth(work=work, bytes_each=0, site=replace(site, bytes=0, blocks=0))
        held = replace(
            site, bytes=known.site.bytes + record.number("bytes"), blocks=known.site.blocks + record.number("blocks")
        )
        merged[key] = replace(known, bytes_each=round(known.bytes_each + each, 6), site=held)
    return tuple(sorted(merged.values(), key=lambda growth: -growth.bytes_each)), set(complete)
