"""The tables of a document and their cells, and its headline figures."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from devprof.base.units import duration, size
from devprof.report.document.prose import Tone, plain

# How much a reader needs a part of a report, which decides what stays on one screen.
#   essential: it is never shortened
#   urgent:    it is shortened last
#   main:      it is part of the answer
#   spare:     it is shown while there is room
#   off:       only the full report has it
Importance = Literal["essential", "urgent", "main", "spare", "off"]


class Cell(NamedTuple):
    """One entry of a table. `value` is set for a number, which is aligned right and sorted as one.

    A verdict has a `tone`, which colours it.
    """

    text: str
    value: float | None = None
    is_size: bool = False
    tone: Tone | None = None

    @property
    def is_unknown(self) -> bool:
        return self == UNKNOWN


BLANK = Cell("")
UNKNOWN = Cell("-")


def words(text: object) -> Cell:
    """Returns a cell of text, which may come from a user or a board."""
    if text is None:
        return BLANK
    return Cell(plain(text, 400))


def count(value: int | None) -> Cell:
    """Returns a cell with a whole number, to the last digit."""
    if value is None:
        return UNKNOWN
    return Cell(f"{value:,}", value)


def amount(value: float | None, *, signed: bool = False) -> Cell:
    """Returns a cell with a number of bytes, in binary units."""
    if value is None:
        return UNKNOWN
    return Cell(size(value, signed=signed), value, is_size=True)


def seconds(value: float | None) -> Cell:
    """Returns a cell with a time, in the unit that suits it."""
    if value is None:
        return UNKNOWN
    return Cell(duration(value), value)


def roughly(value: float | None) -> Cell:
    """Returns a cell with a number, to two digits."""
    if value is None:
        return UNKNOWN
    return Cell(f"{value:.2g}", value)


class Fold(NamedTuple):
    """The small rows of a table, from `start` to before `end`. `sum_from` adds them up, from any start."""

    start: int
    end: int
    sum_from: Callable[[int], tuple[Cell, ...]]

    @property
    def row(self) -> tuple[Cell, ...]:
        """The one row that stands for them."""
        return self.sum_from(self.start)


class Table(NamedTuple):
    """Rows of cells under their headings. `title`, `detail` and `importance` are for the section that will hold it.

    A format that cannot unfold rows ignores `fold`. With `has_prose`, the last column holds sentences, which a
    terminal wraps. `omission` tells of rows that were cut from the end, unless the title says that the table
    `is_excerpt`.
    """

    title: str
    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    total: tuple[Cell, ...] | None = None
    note: str = ""
    detail: bool = False
    fold: Fold | None = None
    has_prose: bool = False
    omission: str = ""
    importance: Importance = "main"
    is_excerpt: bool = False

    def is_numeric(self, column: int) -> bool:
        return any(row[column].value is not None for row in self.rows)

    @property
    def folded_rows(self) -> list[tuple[Cell, ...]]:
        """The rows, with one in place of the small ones."""
        if self.fold is None:
            return self.rows
        return [*self.rows[: self.fold.start], self.fold.row, *self.rows[self.fold.end :]]

    @property
    def length(self) -> int:
        """The number of rows that can still be folded or cut."""
        return self.fold.start if self.fold else len(self.rows)

    def at_most(self, rows: int) -> "Table":
        """Returns the table with the others of those rows in its fold, so that it still adds up, or else cut off."""
        if self.fold:
            return self._replace(fold=self.fold._replace(start=min(rows, self.fold.start)))
        if self.is_excerpt:
            return self._replace(rows=self.rows[:rows])
        if len(self.rows) <= rows + 1:
            return self
        return self._replace(rows=self.rows[:rows], omission=f"... and {len(self.rows) - rows:,} more")

    @property
    def wording(self) -> str:
        cells = [cell.text for row in self.folded_rows for cell in row if cell.value is None]
        return "\n".join((*self.headings, *cells, self.note))


class Figure(NamedTuple):
    """A headline size. `witness` says who counted it, or why it is unknown."""

    name: str
    bytes: int | None
    witness: str


class Figures(NamedTuple):
    """Headline sizes, side by side."""

    items: Sequence[Figure]

    @property
    def wording(self) -> str:
        return "\n".join(f"{figure.name} {figure.witness}" for figure in self.items)
