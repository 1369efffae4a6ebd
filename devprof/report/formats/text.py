"""Renders a document for a terminal."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from devprof.base.text import strip_escapes
from devprof.base.units import exact, size
from devprof.base.wrapping import command_lines, narrowed, shortened, wrapped, wrapped_at_clauses
from devprof.report.document import Block, Chapter, Document, Section
from devprof.report.document.glossary import Glossary
from devprof.report.document.prose import AdviceList, Commands, Drawing, Headline, Output, Paragraph, plain
from devprof.report.document.screen import on_one_screen
from devprof.report.document.tables import Cell, Figure, Figures, Table

# Colours text for a role: good, bad, unsure, title or quiet.
Style = Callable[[str, str], str]

COLUMNS = 120

_MOST_QUOTED_LINES = 16
_NARROWEST_PROSE = 40
_WIDEST_SIZE = len("1023.9 KiB")
_GAP = "  "
_TONES = {"error": "bad", "warning": "unsure", "saving": "good", "info": "quiet"}


class _Terminal(NamedTuple):
    """How lines are drawn. On a `screen`, all keep within `width`; otherwise only sentences do."""

    style: Style
    width: int
    screen: bool


def unstyled(text: str, role: str) -> str:
    return text


def _column_widths(table: Table, rows: list[tuple[Cell, ...]], terminal: _Terminal) -> list[int]:
    widths = [max(len(cell.text) for cell in column) for column in zip(*rows, strict=True)]
    room = terminal.width - len(_GAP) * len(widths)
    if table.has_prose:
        others = narrowed(widths[:-1], room - _NARROWEST_PROSE) if terminal.screen else widths[:-1]
        return [*others, max(_NARROWEST_PROSE, room - sum(others))]
    if not terminal.screen:
        return widths
    wordy = [index for index in range(len(widths)) if not table.is_numeric(index)]
    room -= sum(width for index, width in enumerate(widths) if index not in wordy)
    narrow = dict(zip(wordy, narrowed([widths[index] for index in wordy], room), strict=True))
    return [narrow.get(index, width) for index, width in enumerate(widths)]


def _table(table: Table, terminal: _Terminal) -> Iterator[str]:
    """Yields the table's lines, with its columns of numbers aligned right."""
    headings = [tuple(map(Cell, table.headings))] if len(table.headings) > 2 or "" in table.headings else []
    body, total = table.folded_rows if terminal.screen else table.rows, [table.total] if table.total else []
    widths = _column_widths(table, [*headings, *body, *total], terminal) if body else []
    pads = [str.rjust if table.is_numeric(index) else str.ljust for index in range(len(widths))]

    def lines(rows: list[tuple[Cell, ...]]) -> Iterator[str]:
        for row in rows if body else ():
            texts = [cell.text for cell in row]
            further = []
            if table.has_prose:
                texts[-1], *further = wrapped(texts[-1], widths[-1]) or [""]
            for line in (texts, *([*[""] * (len(row) - 1), text] for text in further)):
                cells = (
                    pad(shortened(text, width), width) for text, pad, width in zip(line, pads, widths, strict=True)
                )
                yield _GAP + _GAP.join(cells).rstrip()

    yield from (terminal.style(line, "quiet") for line in lines(headings))
    yield from lines(body)
    if table.omission:
        yield terminal.style(_GAP + table.omission, "quiet")
    yield from (terminal.style(line, "title") for line in lines(total))
    yield from (terminal.style(line, "quiet") for line in wrapped(table.note, terminal.width, _GAP))


def _figures_side_by_side(figures: Figures, terminal: _Terminal) -> Iterator[str]:
    """Yields the figures' names, under those their sizes, and under those their witnesses."""
    wanted = [max(len(figure.name), len(figure.witness), _WIDEST_SIZE) for figure in figures.items]
    widths = narrowed(wanted, terminal.width - len(_GAP) * (2 * len(wanted) - 1))

    def column(figure: Figure, width: int) -> list[str]:
        amount = "-" if figure.bytes is None else size(figure.bytes)
        return [plain(figure.name), amount, *wrapped_at_clauses(plain(figure.witness), width)]

    for number, row in enumerate(itertools.zip_longest(*map(column, figures.items, widths), fillvalue="")):
        line = _GAP + (2 * _GAP).join(map(str.ljust, row, widths)).rstrip()
        yield terminal.style(line, "title" if number < 2 else "quiet")


def _figures(figures: Figures, style: Style) -> Iterator[str]:
    for figure in figures.items:
        rounded, to_the_byte = "-", ""
        if figure.bytes is not None:
            rounded, to_the_byte = size(figure.bytes), exact(figure.bytes)
        sizes = style(f"{rounded:>10}  {to_the_byte:>15}", "title")
        yield f"  {plain(figure.name):<9}  {sizes}  {plain(figure.witness)}"


def _advice(advice: AdviceList, terminal: _Terminal) -> Iterator[str]:
    indent = 2 * _GAP
    for item in advice.items:
        first, *quoted = item.text.split("\n")
        heading = plain(item.heading or f"{item.severity}: {item.code}")
        yield from (terminal.style(line, _TONES[item.severity]) for line in wrapped(heading, terminal.width, _GAP))
        yield from wrapped(plain(first, 4000), terminal.width, indent)
        yield from (_quoted(line, indent, terminal) for line in quoted[:_MOST_QUOTED_LINES])
        if item.command:
            yield from command_lines(item.command, terminal.width, indent)
    yield from (terminal.style(line, "quiet") for line in wrapped(advice.omission, terminal.width, _GAP))


def _quoted(line: str, indent: str, terminal: _Terminal) -> str:
    return indent + (shortened(plain(line), COLUMNS - len(indent)) if terminal.screen else plain(line))


def _paragraph(paragraph: Paragraph, terminal: _Terminal) -> list[str]:
    """Returns the paragraph's lines. Its tone colours the label, or else all of them."""
    label, text = plain(paragraph.label), plain(paragraph.text, sys.maxsize)
    if label:
        text = f"{label}: {text}"
    is_whole = len(text) <= terminal.width or paragraph.one_line
    lines = [text] if is_whole else wrapped(text, terminal.width)
    if label:
        return [lines[0].replace(label, terminal.style(label, paragraph.tone), 1), *lines[1:]]
    return [terminal.style(line, paragraph.tone) for line in lines if line]


def _block(block: Block, terminal: _Terminal) -> Iterable[str]:
    match block:
        case Paragraph():
            return _paragraph(block, terminal)
        case Table():
            return _table(block, terminal)
        case Figures():
            return _figures_side_by_side(block, terminal) if terminal.screen else _figures(block, terminal.style)
        case AdviceList():
            return _advice(block, terminal)
        case Commands():
            return (line for command in block.commands for line in command_lines(command, terminal.width, _GAP))
        case Drawing() | Output():
            return (_quoted(line, _GAP, terminal) for line in block.lines)
    raise TypeError(f"only a page can show a {type(block).__name__}")


def _section(section: Section, terminal: _Terminal) -> list[str]:
    title = [terminal.style(line, "title") for line in wrapped(plain(section.title), terminal.width)]
    return [*title, *_block(section.block, terminal)]


def _headline(headline: Headline, terminal: _Terminal) -> list[str]:
    word, about = plain(headline.verdict.word), headline.about
    first, *further = (terminal.screen and wrapped_at_clauses(about, terminal.width - len(word + _GAP))) or [about]
    return [
        terminal.style(word, headline.verdict.tone) + _GAP + first,
        *(" " * len(word + _GAP) + line for line in further),
        *(line for note in headline.notes for line in _paragraph(note, terminal)),
    ]


def _chapter(chapter: Chapter, glossary: Glossary, terminal: _Terminal) -> Iterator[list[str]]:
    """Yields the lines of the headline and of each section, followed by the terms that are new in them."""

    def with_terms(lines: list[str]) -> list[str]:
        terms = glossary.aside(strip_escapes("\n".join(lines)))
        return [*lines, *(terminal.style(line, "quiet") for line in wrapped(terms, terminal.width, _GAP))]

    yield with_terms(_headline(chapter.headline, terminal))
    for section in chapter.sections:
        lines = _section(section, terminal)
        yield lines if isinstance(section.block, Output) else with_terms(lines)


def _text(document: Document, style: Style, width: int) -> str:
    glossary, terminal = Glossary(document.definitions), _Terminal(style, width, document.is_for_screen)
    parts = [
        [style(plain(document.heading), "title")] if document.heading else [],
        [line for note in document.notes for line in _paragraph(note, terminal)],
        *(_section(section, terminal) for section in document.opening),
        *(lines for chapter in document.chapters for lines in _chapter(chapter, glossary, terminal)),
        *(_section(section, terminal) for section in document.closing),
    ]
    footer = [style(plain(line), "quiet") for line in document.footer]
    if document.closing and isinstance(document.closing[-1].block, Commands):
        footer = parts.pop() + footer
    return "\n\n".join("\n".join(lines) for lines in (*parts, footer) if lines).rstrip() + "\n"


def render(document: Document, *, style: Style = unstyled, width: int = COLUMNS) -> str:
    """Returns the document with its sentences wrapped at `width`. That for a screen says the same at every width."""
    if document.is_for_screen:
        document = on_one_screen(document, lambda shown: _text(shown, unstyled, COLUMNS).count("\n"))
    return _text(document, style, width)
