"""The report for a terminal."""

import textwrap
from collections.abc import Callable, Iterator

from devprof.base.text import printable, strip_escapes
from devprof.base.units import exact, size
from devprof.model import Code, Leak, Result, Run
from devprof.report.content import summary, timeline
from devprof.report.content.advice import Advice, other_findings, what_to_do
from devprof.report.content.cells import Cell, Table
from devprof.report.content.charts import leak_span
from devprof.report.content.glossary import Glossary
from devprof.report.content.owners import largest_owners, owners_table
from devprof.report.content.phrases import time_span
from devprof.report.content.shrink import arena_lines
from devprof.report.content.summary import plain
from devprof.report.content.tables import leading_tables, overview, tables
from devprof.report.content.verdict import verdict_of

# Dresses text for a role: good, bad, unsure, title or quiet.
Style = Callable[[str, str], str]

_MOST_ROWS = 60
_WIDEST_CELL = 56
_SPARKLINE_COLUMNS = 48
_LAST_OUTPUT_LINES = 10
_MOST_QUOTED_LINES = 16
_TONES = {"error": "bad", "warning": "unsure", "saving": "good", "info": "quiet"}
_EXIT_WORTH_A_RETRY = 4
_EXIT_PROGRAM_BROKE_OFF = 5


def unstyled(text: str, role: str) -> str:
    return text


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, width, initial_indent=indent, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _aligned(table: Table, rows: list[tuple[Cell, ...]]) -> list[str]:
    """A line for each of `rows`, with the table's columns of numbers aligned right."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        width = max(len(cell.text) for cell in column)
        pad = str.rjust if table.is_numeric(index) else str.ljust
        columns.append([pad(cell.text, width) for cell in column])
    return ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _narrowed(row: tuple[Cell, ...]) -> tuple[Cell, ...]:
    """One long name would push the later columns of every row off the screen."""
    return (*(cell._replace(text=plain(cell.text, _WIDEST_CELL)) for cell in row[:-1]), row[-1])


def _with_last_cell_wrapped(line: str, last: Cell, width: int) -> list[str]:
    before = line.removesuffix(last.text)
    first, *further = wrapped(last.text, max(width, len(before) + 30), " " * len(before)) or [before]
    return [before + first[len(before) :], *further]


def table_lines(table: Table, style: Style, width: int, *, full: bool) -> Iterator[str]:
    listed = table.rows if full else table.folded_rows
    shown = listed if full else list(map(_narrowed, listed[:_MOST_ROWS]))
    rows = [tuple(map(Cell, table.headings)), *shown]
    if table.total:
        rows.append(table.total)
    headings, *lines = _aligned(table, rows)
    yield style(table.title, "title")
    if len(table.headings) > 2:
        yield style(headings, "quiet")
    for row, line in zip(shown, lines, strict=False):
        yield from _with_last_cell_wrapped(line, row[-1], width) if table.has_prose else [line]
    if len(shown) < len(listed):
        yield style(f"  ... and {len(listed) - len(shown):,} more; --verbose shows them", "quiet")
    if table.total:
        yield style(lines[-1], "title")
    if table.note:
        yield from (style(line, "quiet") for line in wrapped(table.note, width, "  "))


def _headline(result: Result, style: Style) -> Iterator[str]:
    verdict = verdict_of(result)
    about = ": ".join(filter(None, (summary.title(result), plain(verdict.sentence))))
    yield f"{style(verdict.word, verdict.tone)}  {about}"
    if notice := summary.emulation_notice(result):
        yield style(notice, "unsure")


def _leak_chart(leak: Leak | None) -> Iterator[str]:
    if leak is None or len(leak.series) <= 2:
        return
    series = leak.series[:: max(1, len(leak.series) // 60)]
    low, span = min(series), leak_span(series)
    bars = "".join(timeline.BARS[(value - low) * (len(timeline.BARS) - 1) // span] for value in series)
    yield f"  {bars}  memory in use after each run; a full bar is {size(span)}"


def _sparklines(result: Result, style: Style) -> Iterator[str]:
    """For a program that was watched for a while, or that did not end well."""
    watched = result.growth or (result.run and (result.run.stopped or result.run.attached))
    broke_off = result.error or result.exit_code == _EXIT_PROGRAM_BROKE_OFF
    lines = timeline.sparklines(result, _SPARKLINE_COLUMNS)
    if not lines or not (watched or broke_off):
        return
    yield style(f"Memory over {time_span(timeline.length_in_seconds(result))}", "title")
    for line in lines:
        yield f"  {line.name:<9}  {line.bars}  up to {size(line.peak_bytes)}"


def _arena(result: Result, style: Style) -> Iterator[str]:
    if lines := list(arena_lines(result.shrink)):
        yield style("The arena over the layers", "title")
        yield from lines


def _figures(result: Result, style: Style) -> Iterator[str]:
    for figure in summary.figures(result):
        rounded, to_the_byte = "-", ""
        if figure.bytes is not None:
            rounded, to_the_byte = size(figure.bytes), exact(figure.bytes)
        sizes = style(f"{rounded:>10}  {to_the_byte:>15}", "title")
        yield f"  {figure.name:<9}  {sizes}  {figure.witness}"


def _output(result: Result, style: Style, *, full: bool) -> Iterator[str]:
    """What the program printed. Unless `full`, only its end, and only if it broke off or no buffers are known."""
    if result.run is None or not result.run.output:
        return
    if not full and result.buffers and result.exit_code != _EXIT_PROGRAM_BROKE_OFF:
        return
    lines = printable(result.run.output).splitlines()
    title = "Output"
    if not full and len(lines) > _LAST_OUTPUT_LINES:
        title, lines = "The end of the output", lines[-_LAST_OUTPUT_LINES:]
    longest = 2000 if full else 200
    yield style(title, "title")
    for line in lines:
        yield "  " + plain(line, longest)


def _advice(title: str, items: list[Advice], style: Style, width: int) -> Iterator[str]:
    if not items:
        return
    indent = "    "
    yield style(title, "title")
    for item in items:
        first, *quoted = item.text.split("\n")
        heading = item.heading or f"{item.severity}: {item.code}"
        yield style(f"  {plain(heading)}", _TONES[item.severity])
        yield from wrapped(plain(first, 4000), width, indent)
        for line in quoted[:_MOST_QUOTED_LINES]:
            yield indent + plain(line)


def _answer(result: Result, style: Style, width: int, *, full: bool) -> Iterator[Iterator[str]]:
    """The sections of the first screen: the verdict, who owns the memory, and what to do."""
    yield _headline(result, style)
    yield _leak_chart(result.leak)
    for table in leading_tables(result):
        yield table_lines(table, style, width, full=full)
    yield _arena(result, style)
    ranking = largest_owners(result)
    if ranking and (full or not (result.leak or result.shrink)):
        yield table_lines(owners_table(ranking), style, width, full=full)
    yield _advice("What to do", what_to_do(result), style, width)


def _result(result: Result, style: Style, width: int, glossary: Glossary, *, full: bool) -> Iterator[str]:
    """Each section that has something to say, the terms that are new in it, and an empty line."""
    shown = [table for table in tables(result) if full or not table.detail]
    sections = [
        *_answer(result, style, width, full=full),
        _sparklines(result, style),
        _figures(result, style),
        *(table_lines(table, style, width, full=full) for table in shown),
        _advice("Findings", other_findings(result), style, width),
    ]
    for section in sections:
        if lines := list(section):
            terms = glossary.aside(*map(strip_escapes, lines))
            yield from (*lines, *(style(line, "quiet") for line in wrapped(terms, width, "  ")), "")
    if output := list(_output(result, style, full=full)):
        yield from (*output, "")


def _errors(run: Run, style: Style) -> Iterator[str]:
    for result in run.results:
        for finding in summary.errors(result):
            yield f"{style(summary.title(result), 'bad')}: {plain(finding.message)}"
    for result in run.results:
        for finding in result.findings:
            if finding.code == Code.NOT_COMPARED:
                yield style(plain(finding.message, len(finding.message)), "unsure")


def _where_saved(run: Run, style: Style) -> str:
    text = f"Saved in {plain(run.run_dir)}"
    worth_a_retry = any(result.exit_code == _EXIT_WORTH_A_RETRY for result in run.results)
    if not run.complete and (run.error or worth_a_retry):
        text += "; --resume runs what is missing"
    return style(text, "quiet")


def _has_more(result: Result) -> bool:
    """Whether the full report shows more of a result's memory than the short one."""
    return bool(summary.figures(result)) and any(table.detail or table.fold for table in tables(result))


def render(run: Run, *, full: bool = True, style: Style = unstyled, width: int = 110) -> str:
    """The report, with sentences wrapped at `width`. Unless `full`, a farm shows its verdicts and errors alone."""
    lines: list[str] = []
    glossary = Glossary()
    in_brief = run.command == "farm" and not full
    if not in_brief:
        for result in run.results:
            lines += _result(result, style, width, glossary, full=full)
    else:
        lines += _errors(run, style)
    if in_brief or (len(run.results) > 1 and run.run_dir and run.command != "accept"):
        if lines and lines[-1]:
            lines.append("")
        lines += [*table_lines(overview(run), style, width, full=True), ""]
    if not full and run.command != "farm" and any(map(_has_more, run.results)):
        lines.append(style("--verbose unfolds the small rows, and adds the other tables.", "quiet"))
    if run.run_dir:
        lines.append(_where_saved(run, style))
    return "\n".join(lines).rstrip() + "\n"
