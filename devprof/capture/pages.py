"""The resident pages of a snapshot, from which owners take their bytes one after another."""

import bisect
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from devprof.capture.records import Record

_RUN = re.compile(r"(\d{1,12})([nazfs])")


@dataclass
class Mapping:
    start: int
    end: int
    mode: str
    path: str
    rss: int
    anonymous: int
    shared: int
    huge: int
    device: bool
    # The page count and state of each run, from the start: see page_state in snapshot.c.
    runs: list[tuple[int, str]] = field(default_factory=list)


class Stretch(NamedTuple):
    start: int
    end: int
    anonymous: bool
    shared: bool


class Claim(NamedTuple):
    start: int
    end: int
    owner: Hashable


def read_mappings(records: Iterable[Record]) -> list[Mapping]:
    mappings: list[Mapping] = []
    for record in records:
        if record.type == "map":
            start, number = record.number("start"), record.number
            path = record.text("path").removesuffix(" (deleted)")
            figures = (number("rss"), number("anon"), number("shared"), number("huge"))
            mappings.append(
                Mapping(start, start + number("size"), record.text("mode"), path, *figures, bool(number("device")))
            )
        elif record.type == "pages" and mappings:
            mappings[-1].runs += [(int(count), state) for count, state in _RUN.findall(record.text("runs"))]
    return mappings


def resident_stretches(mapping: Mapping, page: int) -> list[Stretch]:
    """Memory that was read but never written maps the kernel's zero page: present, yet not resident."""
    zero = "z" if mapping.path.startswith("/") or mapping.path == "[vdso]" else "zfs"
    present = sum(count for count, state in mapping.runs if state != "n") * page
    doubtful = sum(count for count, state in mapping.runs if state in zero) * page
    absent = "n" + zero * (abs(present - doubtful - mapping.rss) < abs(present - mapping.rss))
    stretches, at = [], mapping.start
    for count, state in mapping.runs:
        if state not in absent:
            stretches.append(
                Stretch(at, min(at + count * page, mapping.end), state in "az", state in "zs" and mapping.shared > 0)
            )
        at += count * page
    return [stretch for stretch in stretches if stretch.end > stretch.start]


class Resident:
    def __init__(self, stretches: Iterable[Stretch]) -> None:
        self._all = self.unclaimed = sorted(stretches)

    def within(self, start: int, end: int) -> int:
        """Claimed or not."""
        first = bisect.bisect_right(self._all, start, key=lambda stretch: stretch.end)
        last = bisect.bisect_left(self._all, end, key=lambda stretch: stretch.start)
        return sum(min(end, stretch.end) - max(start, stretch.start) for stretch in self._all[first:last])

    def take(self, claims: Iterable[Claim]) -> Iterator[tuple[Hashable, Stretch]]:
        """Hands out what is still unclaimed in each range. Where claims overlap, the one that starts first wins."""
        ordered = sorted(claims, key=lambda claim: (claim.start, claim.end))
        taken, rest, first = [], [], 0
        for stretch in self.unclaimed:
            while first < len(ordered) and ordered[first].end <= stretch.start:
                first += 1
            at, index = stretch.start, first
            while index < len(ordered) and ordered[index].start < stretch.end and at < stretch.end:
                claim, index = ordered[index], index + 1
                start, end = max(at, claim.start), min(claim.end, stretch.end)
                if end > start:
                    if start > at:
                        rest.append(stretch._replace(start=at, end=start))
                    taken.append((claim.owner, stretch._replace(start=start, end=end)))
                    at = end
            if at < stretch.end:
                rest.append(stretch._replace(start=at))
        self.unclaimed = rest
        return iter(taken)
