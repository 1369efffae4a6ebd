"""The report for a pull request."""

import re
from collections.abc import Iterable, Iterator

from devprof.model import Result, Run
from devprof.report import summary
from devprof.report.cells import BLANK, Cell, Table, amount, count, words
from devprof.report.tables import overview, tables
from devprof.report.verdict import verdict_of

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


def _table(table: Table) -> Iterator[str]:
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


def _result(result: Result) -> list[str]:
    verdict = verdict_of(result)
    lines = [f"### {escape(verdict.word)}: {escape(summary.title(result))}", ""]
    if verdict.sentence:
        lines += [escape(verdict.sentence[0].upper() + verdict.sentence[1:]) + ".", ""]
    if notice := summary.emulation_notice(result):
        lines += [f"> {notice}", ""]
    if figures := summary.figures(result):
        lines += _table(_figures(figures))
    for finding in result.findings:
        lines.append(f"- **{finding.severity}, {escape(finding.code)}:** {escape(finding.message)}")
    lines.append("")
    for table in tables(result):
        lines += [f"<details><summary>{table.title}</summary>", "", *_table(table), "</details>", ""]
    return lines


def render(run: Run) -> str:
    lines = []
    if len(run.results) > 1:
        lines += ["## devprof", "", *_table(overview(run))]
    for result in run.results:
        lines += _result(result)
    return "\n".join(lines).rstrip() + "\n"
