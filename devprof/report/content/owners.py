"""The view of a result's largest owners: what their sizes are, their shares, and which are folded."""

import itertools
import posixpath
from collections.abc import Sequence
from typing import Literal, NamedTuple

from devprof.base.units import size
from devprof.model import Holder, Result, overlap_bytes
from devprof.model.memory import ALL_OF_RSS
from devprof.model.metrics import DEFAULT, PEAK_RSS
from devprof.report.content.phrases import place, short_source
from devprof.report.content.tabulation import Columns, rows_worth_showing, tabulate
from devprof.report.content.total import has_much_outside_rss
from devprof.report.document.charts import OwnerBar, OwnerChart
from devprof.report.document.prose import plain
from devprof.report.document.tables import BLANK, Cell, Fold, Table, amount, words

Basis = Literal["resident", "requested", "predicted"]

OWNERS_TITLE = "Largest owners"

_MOST_SHOWN = 6
_REST = "all the rest"
_KINDS = {"site": "heap", "mapping": "mapping", "buffer": "buffer", "process": "process", "driver": "driver"}


class Ranking(NamedTuple):
    """A result's owners, the largest first.

    `basis` says what their sizes are. Unless they `add_up`, they have no total. Those that are also among
    `outside` are in no process's RSS.
    """

    owners: Sequence[Holder]
    basis: Basis
    add_up: bool = True
    outside: Sequence[Holder] = ()

    def known_size_of(self, owner: Holder) -> int | None:
        """Returns an owner's bytes on this basis, or None if they are unknown."""
        return owner.requested_bytes if self.basis == "requested" else owner.bytes

    def size_of(self, owner: Holder) -> int:
        return self.known_size_of(owner) or 0

    @property
    def total(self) -> int:
        return sum(map(self.size_of, self.owners))

    @property
    def largest(self) -> Holder | None:
        return next((owner for owner in self.owners if owner.kind != "rest"), None)

    def share(self, owner: Holder) -> float | None:
        if not self.add_up or self.total <= 0 or self.known_size_of(owner) is None:
            return None
        return self.size_of(owner) / self.total

    def bar_percent(self, owner: Holder) -> float:
        """Returns an owner's size in percent of the total, or of the largest where there is no total."""
        whole = self.total if self.add_up else max(map(self.size_of, self.owners))
        return round(min(100, max(0, 100 * self.size_of(owner) / max(1, whole))), 2)

    @property
    def shown(self) -> Sequence[Holder]:
        """The owners that a short report lists."""
        sizes = [self.size_of(owner) for owner in self.owners]
        return self.owners[: rows_worth_showing(sizes, _MOST_SHOWN)]

    @property
    def folded(self) -> Sequence[Holder]:
        return self.owners[len(self.shown) :]

    @property
    def caption(self) -> str:
        if self.add_up and self.outside:
            return f"of {size(self.total)} in RSS and outside it"
        if self.add_up:
            return f"of {size(self.total)} {self.basis}"
        return f"{self.basis}; not to be added up"

    def as_one(self, owners: Sequence[Holder]) -> Holder:
        """Returns one owner that stands for all of these."""
        held = sum(map(self.size_of, owners))
        if self.basis == "requested":
            return Holder(name=_REST, kind="rest", bytes=None, requested_bytes=held)
        return Holder(name=_REST, kind="rest", bytes=held)

    def requested_beside(self, owner: Holder) -> int | None:
        """Returns the bytes that an owner asked for, unless that is its size here already."""
        if self.basis != "resident" or owner.kind == "rest":
            return None
        return owner.requested_bytes

    def is_ranked_by_request(self, owner: Holder) -> bool:
        """Says whether an owner's request tells more than its size.

        A killed program may have filled it after the last reading.
        """
        if self.basis == "requested":
            return True
        later = itertools.dropwhile(lambda other: other is not owner, self.owners)
        outranks_a_larger = any(self.size_of(other) > self.size_of(owner) for other in later if other.kind != "rest")
        return self.asked_for_more(owner) and (outranks_a_larger or not owner.bytes)

    def asked_for_more(self, owner: Holder) -> bool:
        """Says whether clearly less of an owner's memory is resident than it requested."""
        return (self.requested_beside(owner) or 0) > 1.1 * self.size_of(owner)


def _basis(result: Result, owners: Sequence[Holder]) -> Basis:
    if all(owner.bytes is None for owner in owners):
        return "requested"
    return "resident" if result.job else "predicted"


def _are_of_whole_job(result: Result) -> bool:
    """Says whether the owners add up to the job's total. Those of an earlier release need not."""
    whole = DEFAULT.read(result) or PEAK_RSS.read(result)
    return whole == sum(owner.bytes or 0 for owner in result.owners)


def _are_at_own_peaks(result: Result) -> bool:
    return any(owner.kind == "process" for owner in result.owners) and not _are_of_whole_job(result)


def _add_up(result: Result, basis: Basis) -> bool:
    """Says whether the owners' sizes make a total."""
    if _are_at_own_peaks(result):
        return False
    if basis == "requested":
        return not overlap_bytes(result.buffers)
    if basis == "predicted" and result.estimate:
        return bool(result.estimate.rss_bytes) or result.estimate.persistent_bytes is not None
    return True


def largest_owners(result: Result) -> Ranking | None:
    """Returns the result's owners as reports show them, or None if it names none."""
    owners = list(result.owners)
    outside = [owner for owner in owners if owner.outside_rss]
    if any(owner.name == ALL_OF_RSS for owner in owners):
        # Without a ledger there are two lists, and the sites' requests tell more unless most lies outside RSS.
        requests = [owner for owner in owners if owner.bytes is None]
        requested = sum(owner.requested_bytes or 0 for owner in requests)
        if requested > sum(owner.bytes or 0 for owner in outside) or not has_much_outside_rss(result):
            owners, outside = requests, []
        else:
            owners = [owner for owner in owners if owner.bytes is not None]
    basis = _basis(result, owners)
    ranking = Ranking(owners, basis, _add_up(result, basis), outside)
    return ranking if ranking.largest else None


def _kind_in_words(owner: Holder) -> str:
    """Returns an owner's kind, or nothing for a row of the ledger, whose name says what it is."""
    return _KINDS.get(owner.kind, "outside RSS" if owner.outside_rss else "")


def owner_in_words(owner: Holder) -> str:
    """Returns an owner's name and source. That of a process or a driver is no file and line, but words on a site."""
    if owner.kind in ("process", "driver") and owner.source:
        return f"{plain(owner.name, 80)} ({short_source(owner.source)})"
    return place(owner.name, "outside RSS" if owner.outside_rss else owner.source)


def percentage(share: float | None) -> str:
    if share is None:
        return ""
    if 0 < share < 0.005:
        return "<1%"
    return f"{share:.0%}"


def owners_table(ranking: Ranking) -> Table:
    """Returns the owners as a table, with the small ones folded."""

    def requested(owner: Holder) -> Cell:
        value = ranking.requested_beside(owner)
        return BLANK if value is None else amount(value)

    columns: Columns[Holder] = {
        ranking.basis: lambda owner: amount(ranking.known_size_of(owner)),
        "share": lambda owner: Cell(percentage(ranking.share(owner)), ranking.share(owner)),
    }
    if ranking.basis == "resident":
        columns["requested"] = requested
    columns["owner"] = lambda owner: words(owner.name)
    columns["kind"] = lambda owner: words(_kind_in_words(owner))
    columns["source"] = lambda owner: words(short_source(owner.source))
    columns["process"] = lambda owner: words(posixpath.basename(owner.process or ""))
    note = ""
    if ranking.basis == "resident" and not ranking.add_up:
        note = "Each process is at its own peak, so these do not add up to the job's."
    table = tabulate(OWNERS_TITLE, ranking.owners, columns, note=note)
    if not ranking.folded:
        return table

    def sum_from(first: int) -> tuple[Cell, ...]:
        return tuple(columns[heading](ranking.as_one(ranking.owners[first:])) for heading in table.headings)

    return table._replace(fold=Fold(len(ranking.shown), len(ranking.owners), sum_from))


def owners_chart(ranking: Ranking) -> OwnerChart:
    """Returns the owners as the bars of a page."""

    def bar(owner: Holder) -> OwnerBar:
        return OwnerBar(
            name=owner.name,
            source=owner.source or "",
            short_source=short_source(owner.source),
            kind=owner.kind,
            kind_in_words=_kind_in_words(owner),
            bytes=ranking.known_size_of(owner),
            requested_bytes=owner.requested_bytes if ranking.asked_for_more(owner) else None,
            share=percentage(ranking.share(owner)),
            percent=ranking.bar_percent(owner),
        )

    shown, folded = list(map(bar, ranking.shown)), list(map(bar, ranking.folded))
    return OwnerChart(ranking.caption, shown, folded, rest=bar(ranking.as_one(ranking.folded)))
