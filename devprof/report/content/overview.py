"""The tables that set the jobs of a run beside each other."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

from devprof.model import Result, Run
from devprof.model.metrics import (
    ESTIMATED_BUFFERS,
    IN_USE,
    MARGIN,
    MINIMUM,
    PEAK_HEAP,
    PEAK_RSS,
    PREDICTED_RSS,
    TOTAL,
    Metric,
)
from devprof.report.content import summary
from devprof.report.content.tabulation import Columns, tabulate
from devprof.report.content.total import cell_with_doubt, outside_parts
from devprof.report.content.verdict import qualified_word
from devprof.report.document.prose import plain
from devprof.report.document.tables import Cell, Table, amount, count, words


def _total_change(result: Result, *metrics: Metric) -> Cell:
    """Returns the change in whichever of these totals was compared first."""
    keys = {metric.key for metric in metrics}
    for change in result.changes:
        if change.metric in keys:
            return amount(change.gain, signed=True)
    return amount(None)


CHANGE_COLUMNS: Columns[Result] = {
    "heap": lambda result: _total_change(result, PEAK_HEAP, ESTIMATED_BUFFERS),
    "RSS": lambda result: _total_change(result, PEAK_RSS, PREDICTED_RSS),
    TOTAL.label: lambda result: _total_change(result, TOTAL),
    IN_USE.label: lambda result: _total_change(result, IN_USE),
}


def _changes_overview(run: Run) -> Table:
    columns: Columns[Result] = {
        "verdict": lambda result: Cell(qualified_word(result)),
        "job": lambda result: Cell(summary.title(result)),
    }
    return tabulate("All results", run.results, CHANGE_COLUMNS | columns)


def overview(run: Run) -> Table:
    """Returns a table with one row for each result."""
    if run.command == "diff":
        return _changes_overview(run)
    totals = [TOTAL for result in run.results if TOTAL.read(result) is not None]
    shown = list(dict.fromkeys((PEAK_HEAP, PEAK_RSS, *totals, *map(summary.budgeted_metric, run.results), MARGIN)))
    if any(result.minimum for result in run.results):
        shown.append(MINIMUM)
    rows: list[tuple[Cell, ...]] = []
    for result in run.results:
        sizes = [cell_with_doubt(metric, result) for metric in shown]
        rows.append((*sizes, Cell(qualified_word(result)), Cell(summary.marked_title(result))))
    return Table("All results", (*(metric.label for metric in shown), "verdict", "job"), rows)


def _resident_sizes(result: Result) -> Counter[str]:
    """Returns the ledger's bytes by row. The libraries are one, since their names differ from target to target."""
    sizes: Counter[str] = Counter()
    for row in summary.ledger_rows(result):
        name = "shared libraries" if row.group == "libraries" else row.name
        sizes[name] += row.bytes
    if summary.has_several_processes(result) and (whole := PEAK_RSS.read(result)):
        sizes["the whole job; the other rows are its first process"] = whole
    for part in outside_parts(result):
        sizes[f"{part.name}, outside RSS"] += part.bytes
    if total := TOTAL.read(result):
        sizes["the job's total"] = total
    return sizes


def _buffer_sizes(result: Result) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for buffer in result.buffers:
        value = buffer.measured_bytes if result.run else buffer.estimated_bytes
        if value is not None:
            sizes[buffer.name] += value
    return sizes


def _by_target(
    title: str, results: list[Result], sizes_of: Callable[[Result], Counter[str]], cell: Callable[[int | None], Cell]
) -> Table:
    """Returns a table with a column for each result, and a row for each name that any of them has a size for."""
    headings = ["what"]
    for result in results:
        heading = plain(result.target)
        if result.threads:
            heading += f" ({result.threads}t)"
        headings.append(heading)
    columns = [sizes_of(result) for result in results]
    rows: list[tuple[Cell, ...]] = []
    names = dict.fromkeys(itertools.chain(*columns))
    for name in sorted(names, key=lambda name: -max(column[name] for column in columns)):
        cells = [cell(column.get(name)) for column in columns]
        rows.append((words(name), *cells))
    return Table(title, tuple(headings), rows)


def side_by_side(results: Sequence[Result]) -> list[Table]:
    """Returns two tables for each program: its ledger and its buffers, on each target."""
    by_program: dict[str | None, list[Result]] = {}
    for result in results:
        group = by_program.setdefault(result.program, [])
        if result.heap or result.rss or not result.error:
            group.append(result)
    found = []
    for program, group in by_program.items():
        name = plain(program)
        found.append(_by_target(f"{name}: resident memory", group, _resident_sizes, amount))
        found.append(_by_target(f"{name}: buffers, in bytes", group, _buffer_sizes, count))
    return [table for table in found if table.rows]
