"""Renders a document for a terminal."""

import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator

from devprof.base.text import strip_escapes
from devprof.base.units import exact, size
from devprof.report.document import Block, Chapter, Document, Section
from devprof.report.document.glossary import Glossary
from devprof.report.document.prose import AdviceList, Drawing, Headline, Output, Paragraph, plain
from devprof.report.document.tables import Cell, Figures, Table

# Colours text for a role: good, bad, unsure, title or quiet.
Style = Callable[[str, str], str]

_MOST_QUOTED_LINES = 16
_TONES = {"error": "bad", "warning": "unsure", "saving": "good", "info": "quiet"}


def unstyled(text: str, role: str) -> str:
    return text


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, width, initial_indent=indent, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _aligned(table: Table, rows: list[tuple[Cell, ...]]) -> list[str]:
    """Returns a line for each of `rows`, with the table's columns of numbers aligned right."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        width = max(len(cell.text) for cell in column)
        pad = str.rjust if table.is_numeric(index) else str.ljust
        columns.append([pad(cell.text, width) for cell in column])
    return ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _with_last_cell_wrapped(line: str, last: Cell, width: int) -> list[str]:
    before = line.removesuffix(last.text)
    first, *further = _wrapped(last.text, max(width, len(before) + 30), " " * len(before)) or [before]
    return [before + first[len(before) :], *further]


def _table(table: Table, style: Style, width: int) -> Iterator[str]:
    rows = [tuple(map(Cell, table.headings)), *table.rows]
    if table.total:
        rows.append(table.total)
    headings, *lines = _aligned(table, rows)
    if len(table.headings) > 2:
        yield style(headings, "quiet")
    for row, line in zip(table.rows, lines, strict=False):
        yield from _with_last_cell_wrapped(line, row[-1], width) if table.has_prose else [line]
    if table.omission:
        yield style(f"  {table.omission}", "quiet")
    if table.total:
        yield style(lines[-1], "title")
    yield from (style(line, "quiet") for line in _wrapped(table.note, width, "  "))


def _figures(figures: Figures, style: Style) -> Iterator[str]:
    for figure in figures.items:
        rounded, to_the_byte = "-", ""
        if figure.bytes is not None:
            rounded, to_the_byte = size(figure.bytes), exact(figure.bytes)
        sizes = style(f"{rounded:>10}  {to_the_byte:>15}", "title")
        yield f"  {plain(figure.name):<9}  {sizes}  {plain(figure.witness)}"


def _advice(advice: AdviceList, style: Style, width: int) -> Iterator[str]:
    indent = "    "
    for item in advice.items:
        first, *quoted = item.text.split("\n")
        heading = item.heading or f"{item.severity}: {item.code}"
        yield style(f"  {plain(heading)}", _TONES[item.severity])
        yield from _wrapped(plain(first, 4000), width, indent)
        for line in quoted[:_MOST_QUOTED_LINES]:
            yield indent + plain(line)


def _paragraph(paragraph: Paragraph, style: Style, width: int) -> list[str]:
    """Returns the paragraph's lines. Its tone colours the label, or else all of them."""
    text = plain(paragraph.text, sys.maxsize)
    if paragraph.label:
        text = f"{style(plain(paragraph.label), paragraph.tone)}: {text}"
    lines = [text] if paragraph.one_line else _wrapped(text, width)
    return lines if paragraph.label else [style(line, paragraph.tone) for line in lines]


def _block(block: Block, style: Style, width: int) -> Iterable[str]:
    match block:
        case Paragraph():
            return _paragraph(block, style, width)
        case Table():
            return _table(block, style, width)
        case Figures():
            return _figures(block, style)
        case AdviceList():
            return _advice(block, style, width)
        case Drawing() | Output():
            return (f"  {plain(line)}" for line in block.lines)
    raise TypeError(f"only a page can show a {type(block).__name__}")


def _section(section: Section, style: Style, width: int) -> list[str]:
    title = [style(plain(section.title), "title")] if section.title else []
    return [*title, *_block(section.block, style, width)]


def _headline(headline: Headline, style: Style, width: int) -> list[str]:
    verdict = headline.verdict
    about = ": ".join(filter(None, (plain(headline.subject), plain(verdict.sentence))))
    notes = [line for note in headline.notes for line in _paragraph(note, style, width)]
    return [f"{style(plain(verdict.word), verdict.tone)}  {about}", *notes]


def _chapter(chapter: Chapter, glossary: Glossary, style: Style, width: int) -> Iterator[list[str]]:
    """Yields the lines of the headline and of each section, followed by the terms that are new in them."""

    def with_terms(lines: list[str]) -> list[str]:
        terms = glossary.aside(strip_escapes("\n".join(lines)))
        return [*lines, *(style(line, "quiet") for line in _wrapped(terms, width, "  "))]

    yield with_terms(_headline(chapter.headline, style, width))
    for section in chapter.sections:
        lines = _section(section, style, width)
        yield lines if isinstance(section.block, Output) else with_terms(lines)


def render(document: Document, *, style: Style = unstyled, width: int = 110) -> str:
    """Returns the document with its sentences wrapped at `width`, and an empty line between its parts."""
    glossary = Glossary(document.definitions)
    parts = [
        [style(plain(document.heading), "title")] if document.heading else [],
        [line for note in document.notes for line in _paragraph(note, style, width)],
        *(_section(section, style, width) for section in document.opening),
        *(lines for chapter in document.chapters for lines in _chapter(chapter, glossary, style, width)),
        *(_section(section, style, width) for section in document.closing),
        [style(plain(line), "quiet") for line in document.footer],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines).rstrip() + "\n"
