"""Cells, and the tables that are made of them, for whichever format shows them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from devprof.base.units import duration, size
from devprof.report.summary import plain

T = TypeVar("T")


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


class Table(NamedTuple):
    """Rows of cells under their headings. A `detail` table is left out of the short forms of the report."""

    title: str
    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    total: tuple[Cell, ...] | None = None
    note: str = ""
    detail: bool = False

    def is_numeric(self, column: int) -> bool:
        return any(row[column].value is not None for row in self.rows)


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


def with_total(table: Table, label: str, items: Sequence[T], columns: Columns[T]) -> Table:
    """The table with a last row that adds up `items`, if there are any. `label` goes in its first column of words."""
    if not items:
        return table
    total = [_sum([columns[heading](item) for item in items]) for heading in table.headings]
    label_column = next(column for column in range(len(total)) if not table.is_numeric(column))
    total[label_column] = Cell(label)
    return table._replace(total=tuple(total))
