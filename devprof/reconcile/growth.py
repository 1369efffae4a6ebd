"""Finds the allocation sites whose live heap grows as the same work is repeated inside one process."""

from msgspec.structs import replace

from devprof.model import Growth
from devprof.reconcile.capture import Capture
from devprof.reconcile.sites import Locator, Sites
from devprof.records import Record, parse_records


def growth_by_site(capture_text: str, locate: Locator) -> tuple[tuple[Growth, ...], set[str]]:
    """A site must grow between each two of three checkpoints, which a cache that fills once does not.

    Also returns the kinds of work that were repeated to the end.
    """
    capture = Capture(parse_records(capture_text.splitlines()))
    checkpoints: dict[str, list[tuple[int, dict[int, Record]]]] = {}
    current: dict[int, Record] = {}
    for record in capture.records:
        if record.type == "checkpoint":
            current = {}
            checkpoints.setdefault(record.text("work"), []).append((record.number("done"), current))
        elif record.type == "site" and record.text("moment") == "checkpoint":
            current[record.number("caller")] = record
    complete = {work: found for work, found in checkpoints.items() if len(found) == 3 and found[2][0] > found[0][0]}
    grown = []
    for work, found in complete.items():
        for caller, record in found[-1][1].items():
            first, middle, last = (sites[caller].number("bytes") if caller in sites else 0 for _, sites in found)
            if first < middle < last:
                grown.append((work, (last - first) / (found[-1][0] - found[0][0]), record))
    merged: dict[object, Growth] = {}
    named = Sites(capture.records, locate).name([record for _, _, record in grown])
    for (work, each, _), site in zip(grown, named, strict=True):
        known = merged.get(key := (work, site.function, site.source))
        merged[key] = (
            replace(known, bytes_each=known.bytes_each + each)
            if known
            else Growth(work=work, bytes_each=each, site=site)
        )
    return tuple(sorted(merged.values(), key=lambda growth: -growth.bytes_each)), set(complete)
