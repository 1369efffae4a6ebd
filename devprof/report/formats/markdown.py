"""The report for a pull request."""

import re
from collections.abc import Iterable, Iterator

from devprof.model import Result, Run
from devprof.report.content import summary
from devprof.report.content.advice import Advice, other_findings, what_to_do
from devprof.report.content.cells import BLANK, Cell, Table, amount, count, words
from devprof.report.content.glossary import Glossary
from devprof.report.content.owners import largest_owners, owners_table
from devprof.report.content.tables import leading_tables, overview, tables
from devprof.report.content.verdict import verdict_of

_MOST_ROWS = 100
# An underscore inside a word is not markup.
_MARKUP = re.compile(r"[&<>@]|://|www\.|[\\`*\[\]|#~!$]|(?<![^\W_])_|_(?![^\W_])")
# For what a backslash does not defuse.
_REPLACEMENTS = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "://": ":\u200b//", "www.": "www\u200b."}


def escape(text: str) -> str:
    """The text with its markup defused, so that no address becomes a link either, and no @name calls anybody."""
    return _MARKUP.sub(lambda match: _REPLACEMENTS.get(match[0], "\\" + match[0]), summary.plain(text, 4000))


def _row(texts: Iterable[str]) -> str:
    return "| " + " | ".join(texts) + " |"


def _bold(cell: Cell) -> str:
    if cell == BLANK:
        return ""
    return f"**{escape(cell.text)}**"


def table_lines(table: Table) -> Iterator[str]:
    alignments = ["--:" if table.is_numeric(column) else "---" for column in range(len(table.headings))]
    yield _row(map(escape, table.headings))
    yield "|" + "|".join(alignments) + "|"
    for row in table.rows[:_MOST_ROWS]:
        yield _row(escape(cell.text) for cell in row)
    if table.total:
        yield _row(map(_bold, table.total))
    yield ""
    if len(table.rows) > _MOST_ROWS:
        yield from (f"And {len(table.rows) - _MOST_ROWS:,} more rows.", "")
    if table.note:
        yield from (escape(table.note), "")


def _figures(figures: list[summary.Figure]) -> Table:
    rows: list[tuple[Cell, ...]] = [
        (words(figure.name), amount(figure.bytes), count(figure.bytes), words(figure.witness)) for figure in figures
    ]
    return Table("", ("figure", "size", "bytes", "witness"), rows)


def _terms(glossary: Glossary, *texts: str) -> list[str]:
    if aside := glossary.aside(*texts):
        return [f"<sub>{escape(aside)}</sub>", ""]
    return []


def _open_table(table: Table, glossary: Glossary) -> list[str]:
    """A table that is always in view, and so is folded."""
    heading = [f"**{escape(table.title)}**", ""] if table.title else []
    return [*heading, *table_lines(table._replace(rows=table.folded_rows)), *_terms(glossary, table.wording)]


def _inert_html(text: str) -> str:
    """Inside a tag, where a backslash would show, markup is defused as character references."""
    return _MARKUP.sub(lambda match: _REPLACEMENTS.get(match[0]) or f"&#{ord(match[0])};", summary.plain(text))


def _closed_table(table: Table, glossary: Glossary) -> list[str]:
    opening = f"<details><summary>{_inert_html(table.title)}</summary>"
    return [opening, "", *table_lines(table), *_terms(glossary, table.wording), "</details>", ""]


def _advice(title: str, items: list[Advice], glossary: Glossary) -> list[str]:
    if not items:
        return []
    lines = [f"**{title}**", ""]
    for item in items:
        heading = item.heading or f"{item.severity}, {item.code}"
        lines.append(f"- **{escape(heading)}:** {escape(item.text)}")
    return [*lines, "", *_terms(glossary, *(item.text for item in items))]


def _result(result: Result, glossary: Glossary) -> list[str]:
    verdict = verdict_of(result)
    lines = [f"### {escape(verdict.word)}: {escape(summary.title(result))}", ""]
    if verdict.sentence:
        lines += [escape(verdict.as_sentence), "", *_terms(glossary, verdict.sentence)]
    if notice := summary.emulation_notice(result):
        lines += [f"> {notice}", ""]
    for table in leading_tables(result):
        lines += _open_table(table, glossary)
    if ranking := largest_owners(result):
        lines += _open_table(owners_table(ranking), glossary)
    lines += _advice("What to do", what_to_do(result), glossary)
    if figures := summary.figures(result):
        lines += _open_table(_figures(figures), glossary)
    lines += _advice("Findings", other_findings(result), glossary)
    for table in tables(result):
        lines += _closed_table(table, glossary)
    return lines


def render(run: Run) -> str:
    lines = []
    glossary = Glossary()
    if len(run.results) > 1:
        lines += ["## devprof", "", *table_lines(overview(run))]
    for result in run.results:
        lines += _result(result, glossary)
    return "\n".join(lines).rstrip() + "\n"
