"""The resident pages of a snapshot, from which owners take their bytes one after another."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from devprof.base.ranges import Range, RangeSet
from devprof.capture.snapshot import MemoryMapping, Snapshot
from devprof.model import RowId


class PageKind(NamedTuple):
    """What resident pages are: anonymous or of a file, and shared with another process or not."""

    anonymous: bool
    shared: bool


# A start and an end, with the kind of all the pages between. Plain tuples are made many times faster than named ones.
ResidentRange = tuple[int, int, PageKind]
_EXTENT, _END = itemgetter(0, 1), itemgetter(1)


class Owner(NamedTuple):
    """A row of the ledger, or a `part` of one: a buffer by its name, or a stack by its id.

    `subject` is the library, file or variable, for a kind that has a row for each.
    """

    id: RowId
    subject: str = ""
    part: str | int | None = None

    @property
    def name(self) -> str:
        return self.id.label.format(self.subject)


class OwnedRange(NamedTuple):
    """A range in which an owner gets whatever is resident and has no owner yet."""

    start: int
    end: int
    owner: Owner


def _absent_states(mapping: MemoryMapping, page: int) -> str:
    """Returns the states of a mapping's pages that are not resident.

    Memory that was read but never written maps the kernel's zero page: present in pagemap, yet not resident. Such pages
    look like shared ones, so the mapping's RSS decides which they are.
    """
    has_file_pages = mapping.path.startswith("/") or mapping.path == "[vdso]"
    maybe_zero = "z" if has_file_pages else "zfs"
    present = page * sum(run.pages for run in mapping.runs if run.state != "n")
    ambiguous = page * sum(run.pages for run in mapping.runs if run.state in maybe_zero)
    if abs(present - ambiguous - mapping.rss) < abs(present - mapping.rss):
        return "n" + maybe_zero
    return "n"


def _resident_ranges(mapping: MemoryMapping, page: int) -> list[ResidentRange]:
    absent = _absent_states(mapping, page)
    ranges, start = [], mapping.start
    for run in mapping.runs:
        end = min(start + run.pages * page, mapping.end)
        if run.state not in absent and end > start:
            shared = run.state in "zs" and mapping.shared > 0
            ranges.append((start, end, PageKind(anonymous=run.state in "az", shared=shared)))
        start = end
    return ranges


class ResidentPages:
    """The resident bytes of a process, each of which can be given to one owner."""

    def __init__(self, ranges: Iterable[ResidentRange]) -> None:
        self._unattributed = sorted(ranges)
        self._all = RangeSet(map(_EXTENT, self._unattributed))

    def within(self, start: int, end: int) -> int:
        """Returns the number of resident bytes in a range, whether they have an owner or not."""
        return self._all.length_within(start, end)

    def take(self, owned_ranges: Iterable[OwnedRange]) -> dict[tuple[Owner, PageKind], list[Range]]:
        """Gives each range its bytes that have no owner yet. Of ranges that overlap, the one that starts first wins."""
        # Either list may have a hundred thousand ranges while the other has a few, so this skips by bisection.
        taken: dict[tuple[Owner, PageKind], list[Range]] = defaultdict(list)
        free, index = self._unattributed, 0
        rest: list[ResidentRange] = []
        for start, end, owner in sorted(owned_ranges, key=_EXTENT):
            if index < len(free) and free[index][1] <= start:
                first = bisect_right(free, start, index, key=_END)
                rest += free[index:first]
                index = first
            while start < end and index < len(free) and free[index][0] < end:
                low, high, kind = free[index]
                if low < start:
                    rest.append((low, start, kind))
                    low = start
                if high > end:
                    free[index], high = (end, high, kind), end
                else:
                    index += 1
                taken[owner, kind].append((low, high))
        self._unattributed = rest + free[index:]
        return taken


def resident_pages(snapshot: Snapshot) -> ResidentPages:
    """Returns the resident pages of a whole snapshot."""
    assert snapshot.closing
    page = snapshot.closing.page_bytes
    return ResidentPages(resident for mapping in snapshot.mappings for resident in _resident_ranges(mapping, page))
