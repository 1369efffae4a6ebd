"""The resident pages of a snapshot, from which owners take their bytes one after another."""

from collections.abc import Iterable
from typing import NamedTuple

from devprof.base.ranges import RangeSet
from devprof.capture.snapshot import MemoryMapping, Snapshot
from devprof.model import RowId


class ResidentRange(NamedTuple):
    """A range of resident bytes that are all of one kind."""

    start: int
    end: int
    anonymous: bool
    shared: bool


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
            ranges.append(ResidentRange(start, end, anonymous=run.state in "az", shared=shared))
        start = end
    return ranges


class ResidentPages:
    """The resident bytes of a process, each of which can be given to one owner."""

    def __init__(self, ranges: Iterable[ResidentRange]) -> None:
        self._unattributed = sorted(ranges)
        self._all = RangeSet((resident.start, resident.end) for resident in self._unattributed)

    def within(self, start: int, end: int) -> int:
        """Returns the number of resident bytes in a range, whether they have an owner or not."""
        return self._all.length_within(start, end)

    def take(self, owned_ranges: Iterable[OwnedRange]) -> list[tuple[Owner, ResidentRange]]:
        """Gives each range its bytes that have no owner yet. Of ranges that overlap, the one that starts first wins."""
        # One sweep over both sorted lists is nearly twice as fast as taking each range out of a RangeSet.
        ordered = sorted(owned_ranges, key=lambda owned: (owned.start, owned.end))
        taken, rest, first = [], [], 0
        for resident in self._unattributed:
            while first < len(ordered) and ordered[first].end <= resident.start:
                first += 1
            at, index = resident.start, first
            while index < len(ordered) and ordered[index].start < resident.end and at < resident.end:
                owned = ordered[index]
                index += 1
                start, end = max(at, owned.start), min(owned.end, resident.end)
                if end <= start:
                    continue
                if start > at:
                    rest.append(resident._replace(start=at, end=start))
                taken.append((owned.owner, resident._replace(start=start, end=end)))
                at = end
            if at < resident.end:
                rest.append(resident._replace(start=at))
        self._unattributed = rest
        return taken


def resident_pages(snapshot: Snapshot) -> ResidentPages:
    """Returns the resident pages of a whole snapshot."""
    assert snapshot.closing
    page = snapshot.closing.page_bytes
    return ResidentPages(resident for mapping in snapshot.mappings for resident in _resident_ranges(mapping, page))
