"""The view of a result's largest owners: what their sizes are, their shares, and which are folded."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from devprof.base.units import size
from devprof.model import Holder, Result, overlap_bytes
from devprof.report.content.phrases import place, short_source
from devprof.report.content.tabulation import Columns, rows_worth_showing, tabulate
from devprof.report.document.charts import OwnerBar, OwnerChart
from devprof.report.document.prose import plain
from devprof.report.document.tables import BLANK, Cell, Fold, Table, amount, words

Basis = Literal["resident", "requested", "predicted"]

OWNERS_TITLE = "Largest owners"

_MOST_SHOWN = 6
_REST = "all the rest"
_KINDS = {"site": "heap", "mapping": "mapping", "buffer": "buffer", "process": "process"}


class Ranking(NamedTuple):
    """Owners, the largest first. `basis` says what their sizes are. Unless they `add_up`, there is no total."""

    holders: Sequence[Holder]
    basis: Basis
    add_up: bool = True

    def known_size_of(self, holder: Holder) -> int | None:
        return holder.requested_bytes if self.basis == "requested" else holder.bytes

    def size_of(self, holder: Holder) -> int:
        return self.known_size_of(holder) or 0

    @property
    def total(self) -> int:
        return sum(map(self.size_of, self.holders))

    @property
    def largest(self) -> Holder | None:
        return next((holder for holder in self.holders if holder.kind != "rest"), None)

    def share(self, holder: Holder) -> float | None:
        if not self.add_up or self.total <= 0 or self.known_size_of(holder) is None:
            return None
        return self.size_of(holder) / self.total

    def bar_percent(self, holder: Holder) -> float:
        """Of the total; or of the largest, where there is no total."""
        whole = self.total if self.add_up else max(map(self.size_of, self.holders))
        return round(min(100, max(0, 100 * self.size_of(holder) / max(1, whole))), 2)

    @property
    def shown(self) -> Sequence[Holder]:
        """Those that a short report lists."""
        sizes = [self.size_of(holder) for holder in self.holders]
        return self.holders[: rows_worth_showing(sizes, _MOST_SHOWN)]

    @property
    def folded(self) -> Sequence[Holder]:
        return self.holders[len(self.shown) :]

    @property
    def caption(self) -> str:
        if self.add_up:
            return f"of {size(self.total)} {self.basis}"
        return f"{self.basis}; not to be added up"

    def as_one(self, holders: Sequence[Holder]) -> Holder:
        held = sum(map(self.size_of, holders))
        if self.basis == "requested":
            return Holder(name=_REST, kind="rest", bytes=None, requested_bytes=held)
        return Holder(name=_REST, kind="rest", bytes=held)

    def requested_beside(self, holder: Holder) -> int | None:
        """What it asked for, if that is not its size here already."""
        if self.basis != "resident" or holder.kind == "rest":
            return None
        return holder.requested_bytes

    def is_ranked_by_request(self, holder: Holder) -> bool:
        """Whether its request says more than its size: a killed program may have filled it after the last reading."""
        if self.basis == "requested":
            return True
        later = itertools.dropwhile(lambda other: other is not holder, self.holders)
        outranks_a_larger = any(self.size_of(other) > self.size_of(holder) for other in later if other.kind != "rest")
        return self.asked_for_more(holder) and (outranks_a_larger or not holder.bytes)

    def asked_for_more(self, holder: Holder) -> bool:
        """Whether clearly less of it is resident than it requested."""
        return (self.requested_beside(holder) or 0) > 1.1 * self.size_of(holder)


def _basis(result: Result) -> Basis:
    if all(owner.bytes is None for owner in result.owners):
        return "requested"
    return "resident" if result.job else "predicted"


def _add_up(result: Result, basis: Basis) -> bool:
    """Says whether the owners' sizes make a total."""
    if any(owner.kind == "process" for owner in result.owners):
        return False  # each is at its own peak, and they may share pages
    if basis == "requested":
        return not overlap_bytes(result.buffers)
    if basis == "predicted" and result.estimate:
        return bool(result.estimate.rss_bytes) or result.estimate.persistent_bytes is not None
    return True


def largest_owners(result: Result) -> Ranking | None:
    """Returns the result's owners as reports show them, or None if it names none."""
    basis = _basis(result)
    ranking = Ranking(result.owners, basis, _add_up(result, basis))
    return ranking if ranking.largest else None


def _kind_in_words(holder: Holder) -> str:
    """Empty for a row of the ledger, whose name says what it is."""
    return _KINDS.get(holder.kind, "")


def owner_in_words(holder: Holder) -> str:
    """The `source` of a process is no file and line, but words on its largest site."""
    if holder.kind == "process" and holder.source:
        return f"{plain(holder.name, 80)} ({short_source(holder.source)})"
    return place(holder.name, holder.source)


def percentage(share: float | None) -> str:
    if share is None:
        return ""
    if 0 < share < 0.005:
        return "<1%"
    return f"{share:.0%}"


def owners_table(ranking: Ranking) -> Table:
    def requested(holder: Holder) -> Cell:
        value = ranking.requested_beside(holder)
        return BLANK if value is None else amount(value)

    columns: Columns[Holder] = {
        ranking.basis: lambda holder: amount(ranking.known_size_of(holder)),
        "share": lambda holder: Cell(percentage(ranking.share(holder)), ranking.share(holder)),
    }
    if ranking.basis == "resident":
        columns["requested"] = requested
    columns["owner"] = lambda holder: words(holder.name)
    columns["kind"] = lambda holder: words(_kind_in_words(holder))
    columns["source"] = lambda holder: words(short_source(holder.source))
    note = ""
    if any(holder.kind == "process" for holder in ranking.holders):
        note = "Each process is at its own peak, so these do not add up to the job's."
    table = tabulate(OWNERS_TITLE, ranking.holders, columns, note=note)
    if not ranking.folded:
        return table
    rest = ranking.as_one(ranking.folded)
    row = tuple(columns[heading](rest) for heading in table.headings)
    return table._replace(fold=Fold(len(ranking.shown), len(ranking.holders), row))


def owners_chart(ranking: Ranking) -> OwnerChart:
    def bar(holder: Holder) -> OwnerBar:
        return OwnerBar(
            name=holder.name,
            source=holder.source or "",
            short_source=short_source(holder.source),
            kind=holder.kind,
            kind_in_words=_kind_in_words(holder),
            bytes=ranking.known_size_of(holder),
            requested_bytes=holder.requested_bytes if ranking.asked_for_more(holder) else None,
            share=percentage(ranking.share(holder)),
            percent=ranking.bar_percent(holder),
        )

    shown, folded = list(map(bar, ranking.shown)), list(map(bar, ranking.folded))
    return OwnerChart(ranking.caption, shown, folded, rest=bar(ranking.as_one(ranking.folded)))
