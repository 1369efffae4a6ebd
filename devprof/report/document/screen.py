"""The report that a command prints: a document, shortened until it fits on one screen.

Each section states its importance. The least important ones give up their rows first, and then their place. What is
essential stays whole, as do all errors, so a result with very many of those takes more than a screen.
"""

from collections.abc import Callable, Iterator, Sequence

from devprof.report.document import Document, Section
from devprof.report.document.prose import AdviceList, Output
from devprof.report.document.tables import Importance, Table

LINES = 45

_FEW = 3
# The steps, in their order: which sections are shortened, and how many rows each of those keeps.
_STEPS: tuple[tuple[Importance, int], ...] = (
    ("spare", _FEW),
    ("main", 2 * _FEW),
    ("spare", 0),
    ("main", _FEW),
    ("urgent", _FEW),
    ("main", 2),
    ("main", 0),
    ("urgent", 0),
)


def _sections(document: Document) -> Iterator[Section]:
    yield from document.opening
    for chapter in document.chapters:
        yield from chapter.sections
    yield from document.closing


def _rows(section: Section) -> int:
    """Returns how many rows a section could give up. One that has no rows counts as one."""
    return section.block.length if isinstance(section.block, Table | AdviceList | Output) else 1


def _cut(section: Section, rows: int) -> Section | None:
    """Returns the section with at most so many rows, or None if it is left out. Advice names what it lacks."""
    block = section.block
    must_stay = isinstance(block, AdviceList) and any(item.severity != "info" for item in block.items)
    if (rows or must_stay) and isinstance(block, Table | AdviceList | Output):
        return section._replace(block=block.at_most(rows))
    return section if rows else None


def _with_limits(document: Document, limits: dict[tuple[str, Importance], int]) -> Document:
    """Returns the document with each section cut to the rows that `limits` has for its title and importance."""

    def cut(sections: Sequence[Section]) -> list[Section]:
        shown = (_cut(one, limits.get((one.title, one.importance), _rows(one))) for one in sections)
        return [section for section in shown if section]

    return document._replace(
        opening=cut(document.opening),
        chapters=[chapter._replace(sections=cut(chapter.sections)) for chapter in document.chapters],
        closing=cut(document.closing),
    )


def on_one_screen(document: Document, height: Callable[[Document], int]) -> Document:
    """Returns as much of the document as fits, by the lines that `height` counts.

    Sections with one title are cut alike, so that the results of a run stay comparable.
    """
    limits: dict[tuple[str, Importance], int] = {}
    for section in _sections(document):
        if section.importance != "essential":
            key = section.title, section.importance
            limits[key] = min(LINES, max(limits.get(key, 1), _rows(section)))
    for importance, fewest in _STEPS:
        while longer := [key for key, rows in limits.items() if key[1] == importance and rows > fewest]:
            shown = _with_limits(document, limits)
            if height(shown) <= LINES:
                return shown
            longest = max(reversed(longer), key=limits.__getitem__)
            limits[longest] = limits[longest] - 1 if fewest or importance == "urgent" else 0
    return _with_limits(document, limits)
