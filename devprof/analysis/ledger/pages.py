"""The resident pages of a snapshot, from which owners take their bytes one after another."""

from collections.abc import Iterable
from typing import NamedTuple

from devprof.base.ranges import RangeSet
from devprof.capture.snapshot import MemoryMapping, Snapshot
from devprof.model import RowId


class Stretch(NamedTuple):
    """Resident bytes in a row that are alike."""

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


class Claim(NamedTuple):
    """An owner's title to whatever is resident and still unclaimed in a range."""

    start: int
    end: int
    owner: Owner


def _absent_states(mapping: MemoryMapping, page: int) -> str:
    """Memory that was read but never written maps the kernel's zero page: present in pagemap, yet not resident.

    Such pages look like shared ones, so the mapping's RSS decides which they are.
    """
    has_file_pages = mapping.path.startswith("/") or mapping.path == "[vdso]"
    maybe_zero = "z" if has_file_pages else "zfs"
    present = page * sum(run.pages for run in mapping.runs if run.state != "n")
    doubtful = page * sum(run.pages for run in mapping.runs if run.state in maybe_zero)
    if abs(present - doubtful - mapping.rss) < abs(present - mapping.rss):
        return "n" + maybe_zero
    return "n"


def _resident_stretches(mapping: MemoryMapping, page: int) -> list[Stretch]:
    absent = _absent_states(mapping, page)
    stretches, start = [], mapping.start
    for run in mapping.runs:
        end = min(start + run.pages * page, mapping.end)
        if run.state not in absent and end > start:
            shared = run.state in "zs" and mapping.shared > 0
            stretches.append(Stretch(start, end, anonymous=run.state in "az", shared=shared))
        start = end
    return stretches


class ResidentPages:
    """Hands out each resident byte once."""

    def __init__(self, stretches: Iterable[Stretch]) -> None:
        self._unclaimed = sorted(stretches)
        self._all = RangeSet((stretch.start, stretch.end) for stretch in self._unclaimed)

    def within(self, start: int, end: int) -> int:
        """The resident bytes in a range, claimed or not."""
        return self._all.length_within(start, end)

    def take(self, claims: Iterable[Claim]) -> list[tuple[Owner, Stretch]]:
        """Hands out what is still unclaimed in each range. Where claims overlap, the one that starts first wins."""
        # One sweep over both sorted lists is nearly twice as fast as taking each claim out of a RangeSet.
        ordered = sorted(claims, key=lambda claim: (claim.start, claim.end))
        taken, rest, first = [], [], 0
        for stretch in self._unclaimed:
            while first < len(ordered) and ordered[first].end <= stretch.start:
                first += 1
            at, index = stretch.start, first
            while index < len(ordered) and ordered[index].start < stretch.end and at < stretch.end:
                claim = ordered[index]
                index += 1
                start, end = max(at, claim.start), min(claim.end, stretch.end)
                if end <= start:
                    continue
                if start > at:
                    rest.append(stretch._replace(start=at, end=start))
                taken.append((claim.owner, stretch._replace(start=start, end=end)))
                at = end
            if at < stretch.end:
                rest.append(stretch._replace(start=at))
        self._unclaimed = rest
        return taken


def resident_pages(snapshot: Snapshot) -> ResidentPages:
    """Returns the resident pages of a whole snapshot."""
    assert snapshot.closing
    page = snapshot.closing.page_bytes
    return ResidentPages(stretch for mapping in snapshot.mappings for stretch in _resident_stretches(mapping, page))
