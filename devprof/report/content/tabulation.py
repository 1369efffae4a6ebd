"""Makes tables of items: their columns, totals and folds, and how much of them each medium shows."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from devprof.report.document import Medium, Place, Section
from devprof.report.document.tables import BLANK, UNKNOWN, Cell, Fold, Importance, Table, amount, count

T = TypeVar("T")

_FEWEST_UNFOLDED = 3
_MOST_UNFOLDED = 10
_SMALL_SHARE = 0.01
_MOST_ROWS_IN_COMMENT = 100

# Each column's heading, and how an item gives its cell.
Columns = dict[str, Callable[[T], Cell]]


def tabulate(
    title: str,
    items: Sequence[T],
    columns: Columns[T],
    *,
    note: str = "",
    detail: bool = False,
    importance: Importance = "main",
) -> Table:
    """Returns a table with a row for each item. Columns that are empty throughout are left out."""
    filled = {}
    for heading, cell_of in columns.items():
        column = [cell_of(item) for item in items]
        if any(cell not in (BLANK, UNKNOWN) for cell in column):
            filled[heading] = column
    rows = list(zip(*filled.values(), strict=True))
    return Table(title, tuple(filled), rows, note=note, detail=detail, importance=importance)


def _sum(column: list[Cell]) -> Cell:
    if any(cell.value is None for cell in column):
        return BLANK
    value = sum(cell.value or 0 for cell in column)
    if column[0].is_size:
        return amount(value)
    return count(int(value))


def _summed(table: Table, label: str, columns: list[list[Cell]]) -> tuple[Cell, ...]:
    """Returns a row of the sums of `columns`, with `label` in the table's first column of words."""
    row = [_sum(column) for column in columns]
    label_column = next((column for column in range(len(row)) if not table.is_numeric(column)), None)
    if label_column is not None:
        row[label_column] = Cell(label)
    return tuple(row)


def with_total(table: Table, label: str, items: Sequence[T], columns: Columns[T]) -> Table:
    """Returns the table with a last row that adds up `items`, if there are any."""
    if not items:
        return table
    cells = [[columns[heading](item) for item in items] for heading in table.headings]
    return table._replace(total=_summed(table, label, cells))


def rows_worth_showing(sizes: Sequence[int], most: int = _MOST_UNFOLDED) -> int:
    """Returns how many of `sizes`, the largest first, come before the fold. One row alone is never folded."""
    small = _SMALL_SHARE * sum(sizes)
    large = [number for number, value in enumerate(sizes[:most], 1) if value >= small]
    shown = max([_FEWEST_UNFOLDED, *large])
    if len(sizes) - shown < 2:
        return len(sizes)
    return shown


def with_fold(table: Table, sizes: Sequence[int], label: str | None = None) -> Table:
    """Returns the table with its small rows folded. `sizes` are those of its first rows; any others always show."""
    start, end = rows_worth_showing(sizes), len(sizes)
    if start == end or not table.rows:
        return table

    def sum_from(first: int) -> tuple[Cell, ...]:
        cells = [list(column) for column in zip(*table.rows[first:end], strict=True)]
        return _summed(table, label or f"{end - first:,} smaller ones", cells)

    return table._replace(fold=Fold(start, end, sum_from))


def _folded(table: Table) -> Table:
    return table._replace(rows=table.folded_rows, fold=None)


def table_section(table: Table, medium: Medium, place: Place = "body") -> Section:
    """Returns the table's section. In a comment, the table has only as many rows as there is room for."""
    section = Section(table.title, table, place, "off" if table.detail else table.importance)
    if medium != "comment":
        return section
    table = table if section.is_collapsible else _folded(table)
    if (more := len(table.rows) - _MOST_ROWS_IN_COMMENT) > 0:
        table = table._replace(rows=table.rows[:_MOST_ROWS_IN_COMMENT], omission=f"And {more:,} more rows.")
    return section._replace(block=table)
