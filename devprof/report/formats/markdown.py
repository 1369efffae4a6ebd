"""Renders a document for a pull request."""

import re
from collections.abc import Iterable, Iterator

from devprof.report.document import Block, Chapter, Document, Section
from devprof.report.document.glossary import Glossary
from devprof.report.document.prose import AdviceList, Drawing, Output, Paragraph, plain
from devprof.report.document.tables import BLANK, Cell, Figures, Table, amount, count, words

# An underscore inside a word is not markup.
_MARKUP = re.compile(r"[&<>@]|://|www\.|[\\`*\[\]|#~!$]|(?<![^\W_])_|_(?![^\W_])")
# These are the kinds of markup that a backslash does not escape.
_REPLACEMENTS = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "://": ":\u200b//", "www.": "www\u200b."}


def _escape(text: str) -> str:
    """Escapes the text's markup, so that no address becomes a link either, and no @name notifies anybody."""
    return _MARKUP.sub(lambda match: _REPLACEMENTS.get(match[0], "\\" + match[0]), plain(text, 4000))


def _escape_in_html(text: str) -> str:
    """Escapes markup as character references, since a backslash would show inside a tag."""
    return _MARKUP.sub(lambda match: _REPLACEMENTS.get(match[0]) or f"&#{ord(match[0])};", plain(text))


def _row(texts: Iterable[str]) -> str:
    return "| " + " | ".join(texts) + " |"


def _bold(cell: Cell) -> str:
    if cell == BLANK:
        return ""
    return f"**{_escape(cell.text)}**"


def _table(table: Table) -> list[str]:
    alignments = ["--:" if table.is_numeric(column) else "---" for column in range(len(table.headings))]
    lines = [_row(map(_escape, table.headings)), "|" + "|".join(alignments) + "|"]
    lines += [_row(_escape(cell.text) for cell in row) for row in table.rows]
    if table.total:
        lines.append(_row(map(_bold, table.total)))
    return ["\n".join(lines), _escape(table.omission), _escape(table.note)]


def _figures(figures: Figures) -> list[str]:
    rows: list[tuple[Cell, ...]] = [
        (words(name), amount(value), count(value), words(witness)) for name, value, witness in figures.items
    ]
    return _table(Table("", ("figure", "size", "bytes", "witness"), rows))


def _advice(advice: AdviceList) -> str:
    lines = []
    for item in advice.items:
        heading = item.heading or f"{item.severity}, {item.code}"
        lines.append(f"- **{_escape(heading)}:** {_escape(item.text)}")
        if item.command:
            lines[-1] += f" <code>{_escape_in_html(item.command)}</code>"
    return "\n".join(lines)


def _paragraph(paragraph: Paragraph) -> str:
    quote = "" if paragraph.tone == "quiet" else "> "
    label = f"**{_escape(paragraph.label)}:** " if paragraph.label else ""
    return quote + label + _escape(paragraph.text)


def _block(block: Block) -> list[str]:
    """Returns the block as paragraphs of Markdown, of which some may be empty."""
    match block:
        case Paragraph():
            return [_paragraph(block)]
        case Table():
            return _table(block)
        case Figures():
            return _figures(block)
        case AdviceList():
            return [_advice(block)]
        case Drawing() | Output():
            return ["\n".join(("<pre>", *map(_escape_in_html, block.lines), "</pre>"))]
    raise TypeError(f"only a page can show a {type(block).__name__}")


def _terms(glossary: Glossary, text: str) -> str:
    aside = glossary.aside(text)
    return aside and f"<sub>{_escape(aside)}</sub>"


def _section(section: Section, terms: str = "") -> list[str]:
    body = [*_block(section.block), terms]
    if section.is_collapsible:
        return [f"<details><summary>{_escape_in_html(section.title)}</summary>", *body, "</details>"]
    return [section.title and f"**{_escape(section.title)}**", *body]


def _chapter(chapter: Chapter, glossary: Glossary) -> Iterator[str]:
    verdict = chapter.headline.verdict
    yield f"### {_escape(verdict.word)}: {_escape(chapter.headline.subject)}"
    yield _escape(verdict.as_sentence)
    yield _terms(glossary, verdict.sentence)
    yield from map(_paragraph, chapter.headline.notes)
    for section in chapter.sections:
        yield from _section(section, _terms(glossary, section.wording))


def render(document: Document) -> str:
    glossary = Glossary(document.definitions)
    paragraphs = [
        document.heading and f"## {_escape(document.heading)}",
        *map(_paragraph, document.notes),
        *(text for section in document.opening for text in _section(section)),
        *(text for chapter in document.chapters for text in _chapter(chapter, glossary)),
        *(text for section in document.closing for text in _section(section)),
        *map(_escape, document.footer),
    ]
    return "\n\n".join(filter(None, paragraphs)).rstrip() + "\n"
