"""Cells, and the tables that are made of them, for whichever format shows them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from devprof.base.units import duration, size
from devprof.report.content.summary import plain

T = TypeVar("T")

_FEWEST_UNFOLDED = 3
_MOST_UNFOLDED = 10
_SMALL_SHARE = 0.01


class Cell(NamedTuple):
    """One entry of a table. `value` is set for a number, which is aligned right and sorted as one."""

    text: str
    value: float | None = None
    is_size: bool = False

    @property
    def is_unknown(self) -> bool:
        return self == UNKNOWN


BLANK = Cell("")
UNKNOWN = Cell("-")

# Each column's heading, and how an item gives its cell.
Columns = dict[str, Callable[[T], Cell]]


class Fold(NamedTuple):
    """The small rows of a table, from `start` to before `end`, and the one `row` that stands for them."""

    start: int
    end: int
    row: tuple[Cell, ...]


class Table(NamedTuple):
    """Rows of cells under their headings. A `detail` table is left out of the short forms of the report.

    With `has_prose`, the last column holds sentences, which a terminal wraps.
    """

    title: str
    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    total: tuple[Cell, ...] | None = None
    note: str = ""
    detail: bool = False
    fold: Fold | None = None
    has_prose: bool = False

    def is_numeric(self, column: int) -> bool:
        return any(row[column].value is not None for row in self.rows)

    @property
    def folded_rows(self) -> list[tuple[Cell, ...]]:
        """The rows, with one in place of the small ones."""
        if self.fold is None:
            return self.rows
        return [*self.rows[: self.fold.start], self.fold.row, *self.rows[self.fold.end :]]

    @property
    def wording(self) -> str:
        """What may hold a term that needs explaining."""
        cells = [cell.text for row in self.folded_rows for cell in row if cell.value is None]
        return "\n".join((self.title, *self.headings, *cells, self.note))


def words(text: object) -> Cell:
    if text is None:
        return BLANK
    return Cell(plain(text, 400))


def count(value: int | None) -> Cell:
    if value is None:
        return UNKNOWN
    return Cell(f"{value:,}", value)


def amount(value: float | None, *, signed: bool = False) -> Cell:
    """A number of bytes, in binary units."""
    if value is None:
        return UNKNOWN
    return Cell(size(value, signed=signed), value, is_size=True)


def seconds(value: float | None) -> Cell:
    if value is None:
        return UNKNOWN
    return Cell(duration(value), value)


def roughly(value: float | None) -> Cell:
    """A number, to two digits."""
    if value is None:
        return UNKNOWN
    return Cell(f"{value:.2g}", value)


def tabulate(title: str, items: Sequence[T], columns: Columns[T], *, note: str = "", detail: bool = False) -> Table:
    """A table with a row for each item. Columns that are empty throughout are left out."""
    filled = {}
    for heading, cell_of in columns.items():
        column = [cell_of(item) for item in items]
        if any(cell not in (BLANK, UNKNOWN) for cell in column):
            filled[heading] = column
    rows = list(zip(*filled.values(), strict=True))
    return Table(title, tuple(filled), rows, note=note, detail=detail)


def _sum(column: list[Cell]) -> Cell:
    if any(cell.value is None for cell in column):
        return BLANK
    value = sum(cell.value or 0 for cell in column)
    if column[0].is_size:
        return amount(value)
    return count(int(value))


def _summed(table: Table, label: str, columns: list[list[Cell]]) -> tuple[Cell, ...]:
    """A row of the sums of `columns`, with `label` in the table's first column of words."""
    row = [_sum(column) for column in columns]
    label_column = next((column for column in range(len(row)) if not table.is_numeric(column)), None)
    if label_column is not None:
        row[label_column] = Cell(label)
    return tuple(row)


def with_total(table: Table, label: str, items: Sequence[T], columns: Columns[T]) -> Table:
    """The table with a last row that adds up `items`, if there are any."""
    if not items:
        return table
    cells = [[columns[heading](item) for item in items] for heading in table.headings]
    return table._replace(total=_summed(table, label, cells))


def rows_worth_showing(sizes: Sequence[int], most: int = _MOST_UNFOLDED) -> int:
    """How many of `sizes`, which begin with the largest, come before the fold. One row alone is never folded."""
    small = _SMALL_SHARE * sum(sizes)
    large = [number for number, value in enumerate(sizes[:most], 1) if value >= small]
    shown = max([_FEWEST_UNFOLDED, *large])
    if len(sizes) - shown < 2:
        return len(sizes)
    return shown


def with_fold(table: Table, sizes: Sequence[int], label: str | None = None) -> Table:
    """The table with its small rows folded. `sizes` are those of its first rows; any further rows always show."""
    start, end = rows_worth_showing(sizes), len(sizes)
    if start == end or not table.rows:
        return table
    cells = [list(column) for column in zip(*table.rows[start:end], strict=True)]
    return table._replace(fold=Fold(start, end, _summed(table, label or f"{end - start:,} smaller ones", cells)))
