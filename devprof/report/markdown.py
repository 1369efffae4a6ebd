"""The report for a pull request."""

import re
from collections.abc import Iterator

from devprof.model import Run
from devprof.report import summary
from devprof.report.tables import Table, amount, count, tables, words
from devprof.report.text import overview

_MOST_ROWS = 100


def escape(text: str) -> str:
    """Also keeps an address from becoming a link, and an @name from calling anybody."""
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "://": ":\u200b//", "www.": "www\u200b."}
    return re.sub(
        r"[&<>@]|://|www\.|[\\`*\[\]|#~!$]|(?<![^\W_])_|_(?![^\W_])",
        lambda m: entities.get(m[0], "\\" + m[0]),
        summary.plain(text, 4000),
    )


def _table(table: Table) -> Iterator[str]:
    yield "| " + " | ".join(map(escape, table.headings)) + " |"
    yield "|" + "|".join("--:" if table.is_numeric(column) else "---" for column in range(len(table.headings))) + "|"
    for row in table.rows[:_MOST_ROWS]:
        yield "| " + " | ".join(escape(cell.text) for cell in row) + " |"
    if table.total:
        yield "| " + " | ".join(f"**{escape(cell.text)}**" if cell.text else "" for cell in table.total) + " |"
    if len(table.rows) > _MOST_ROWS:
        yield from ("", f"And {len(table.rows) - _MOST_ROWS:,} more rows.")
    yield from ("", escape(table.note), "") if table.note else ("",)


def render(run: Run) -> str:
    lines = ["## devprof", "", *_table(overview(run))] if len(run.results) > 1 else []
    for result in run.results:
        verdict = summary.verdict(result)
        lines += [f"### {escape(verdict.word)}: {escape(summary.title(result))}", ""]
        if verdict.sentence:
            lines += [escape(verdict.sentence[0].upper() + verdict.sentence[1:]) + ".", ""]
        if notice := summary.emulation_notice(result):
            lines += [f"> {notice}", ""]
        if figures := summary.figures(result):
            rows = [
                (words(figure.name), amount(figure.bytes), count(figure.bytes), words(figure.witness))
                for figure in figures
            ]
            lines += _table(Table("", ("figure", "size", "bytes", "witness"), list(rows)))
        lines += [
            f"- **{finding.severity}, {escape(finding.code)}:** {escape(finding.message)}"
            for finding in result.findings
        ]
        lines.append("")
        for table in tables(result):
            lines += [f"<details><summary>{table.title}</summary>", "", *_table(table), "</details>", ""]
    return "\n".join(lines).rstrip() + "\n"
