"""The largest owners of a result's memory. Where the result does not list them, they come from what it does have."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from devprof.base.units import size
from devprof.model import Buffer, Estimate, Holder, LedgerRow, Result, RowId, overlap_bytes
from devprof.report.content import peaks, summary
from devprof.report.content.cells import BLANK, Cell, Columns, Fold, Table, amount, rows_worth_showing, tabulate, words
from devprof.report.content.phrases import place, short_source

Basis = Literal["resident", "requested", "predicted"]

_MOST_LISTED = 12
_MOST_SHOWN = 6
_REST = "all the rest"
# The part of a prediction that the persistent buffers make up.
_BUFFERS_PART = "buffers"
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

    @property
    def wording(self) -> str:
        """What may hold a term that needs explaining."""
        texts = [self.caption]
        for holder in self.shown:
            texts += [holder.name, kind_in_words(holder)]
            if self.asked_for_more(holder):
                texts.append("requested")
        return "\n".join(texts)

    def as_one(self, holders: Sequence[Holder], name: str = _REST) -> Holder:
        held = sum(map(self.size_of, holders))
        if self.basis == "requested":
            return Holder(name=name, kind="rest", bytes=None, requested_bytes=held)
        return Holder(name=name, kind="rest", bytes=held)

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


def _ranked(holders: Sequence[Holder], basis: Basis, *, add_up: bool = True) -> Ranking:
    ranking = Ranking(holders, basis, add_up)
    named = [holder for holder in holders if holder.kind != "rest" and ranking.size_of(holder) > 0]
    listed = sorted(named, key=ranking.size_of, reverse=True)[:_MOST_LISTED]
    rest = ranking.as_one([holder for holder in holders if not any(holder is other for other in listed)], "others")
    if ranking.size_of(rest) and add_up:
        listed.append(rest)
    return ranking._replace(holders=listed)


def _buffer(buffer: Buffer, held: int | None, requested: int | None = None) -> Holder:
    return Holder(name=buffer.name, kind="buffer", bytes=held, requested_bytes=requested, source=buffer.site)


def _itemised(whole: Sequence[Holder], buffers: Sequence[Holder]) -> Sequence[Holder]:
    """The buffers, and what they leave of the rows that hold them; or those rows, if the buffers are more."""
    left = sum(holder.bytes or 0 for holder in whole) - sum(holder.bytes or 0 for holder in buffers)
    if left < 0 or not buffers:
        return whole
    return [*buffers, Holder(name="other buffers", kind="row", bytes=left)]


def _from_ledger(result: Result, ledger: Sequence[LedgerRow]) -> Ranking:
    in_buffers, others = [], []
    for row in ledger:
        holder = Holder(name=row.name, kind="row", bytes=row.bytes)
        if row.group == "buffers":
            in_buffers.append(holder)
        elif row.id is not RowId.HOOKS or result.job is None:  # without `job`, the peak that is reported includes it
            others.append(holder)
    resident = [buffer for buffer in result.buffers if buffer.resident_bytes]
    buffers = [_buffer(buffer, buffer.resident_bytes, buffer.measured_bytes) for buffer in resident]
    return _ranked([*_itemised(in_buffers, buffers), *others], "resident")


def _from_processes(result: Result) -> Ranking:
    holders = [Holder(name=item.command, kind="process", bytes=item.peak_rss_bytes) for item in result.processes]
    return _ranked(holders, "resident", add_up=False)


def _from_heap(result: Result) -> Ranking:
    persistent = [buffer for buffer in result.buffers if buffer.persistent and buffer.measured_bytes]
    holders = [_buffer(buffer, None, buffer.measured_bytes) for buffer in persistent]
    if result.heap is None:
        return _ranked(holders, "requested")
    if not holders:
        holders = [
            Holder(name=site.function, kind="site", bytes=None, requested_bytes=site.bytes, source=site.source)
            for site in result.heap.sites
            if site.function
        ]
    left = result.heap.peak_bytes - sum(holder.requested_bytes or 0 for holder in holders)
    holders.append(Holder(name="others", kind="rest", bytes=None, requested_bytes=max(0, left)))
    return _ranked(holders, "requested", add_up=not overlap_bytes(persistent))


def _from_estimate(result: Result, estimate: Estimate) -> Ranking:
    buffers = [_buffer(buffer, buffer.estimated_bytes) for buffer in result.buffers if buffer.persistent]
    if not estimate.rss_bytes:
        return _ranked(buffers, "predicted", add_up=estimate.persistent_bytes is not None)
    parts = [Holder(name=part.name, kind="row", bytes=part.bytes) for part in estimate.rss_parts]
    in_buffers = [part for part in parts if part.name == _BUFFERS_PART]
    others = [part for part in parts if part.name != _BUFFERS_PART]
    return _ranked([*_itemised(in_buffers, buffers), *others], "predicted")


def _best_ranking(result: Result) -> Ranking | None:
    if result.owners:
        is_resident = any(holder.bytes is not None for holder in result.owners)
        # Processes are each at their own peak, and may share pages.
        has_processes = any(holder.kind == "process" for holder in result.owners)
        return Ranking(result.owners, "resident" if is_resident else "requested", add_up=not has_processes)
    if peaks.has_several_processes(result):
        return _from_processes(result)
    if ledger := summary.ledger_rows(result):
        return _from_ledger(result, ledger)
    if result.heap or any(buffer.measured_bytes for buffer in result.buffers):
        return _from_heap(result)
    if result.estimate and not summary.never_ran(result):
        return _from_estimate(result, result.estimate)
    return None


def largest_owners(result: Result) -> Ranking | None:
    """None if the result names no owner."""
    ranking = _best_ranking(result)
    if ranking is None or ranking.largest is None:
        return None
    return ranking


def kind_in_words(holder: Holder) -> str:
    """Empty for a row of the ledger, whose name says what it is."""
    return _KINDS.get(holder.kind, "")


def owner_in_words(holder: Holder) -> str:
    """The `source` of a process is no file and line, but words on its largest site."""
    if holder.kind == "process" and holder.source:
        return f"{summary.plain(holder.name, 80)} ({short_source(holder.source)})"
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
    columns["kind"] = lambda holder: words(kind_in_words(holder))
    columns["source"] = lambda holder: words(short_source(holder.source))
    note = ""
    if any(holder.kind == "process" for holder in ranking.holders):
        note = "Each process is at its own peak, so these do not add up to the job's."
    table = tabulate("Largest owners", ranking.holders, columns, note=note)
    if not ranking.folded:
        return table
    rest = ranking.as_one(ranking.folded)
    row = tuple(columns[heading](rest) for heading in table.headings)
    return table._replace(fold=Fold(len(ranking.shown), len(ranking.holders), row))
