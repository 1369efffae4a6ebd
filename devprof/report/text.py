"""The report for a terminal."""

import textwrap
from collections.abc import Callable, Iterator

from devprof.base.text import printable
from devprof.base.units import exact, size
from devprof.model import Leak, Result, Run
from devprof.report import summary
from devprof.report.summary import plain
from devprof.report.tables import Cell, Table, tables

# Dresses text for a role: good, bad, unsure, title or quiet.
Style = Callable[[str, str], str]

_BARS = "▁▂▃▄▅▆▇█"
_MOST_ROWS = 60
_TONES = {"error": "bad", "warning": "unsure", "info": "quiet"}


def _table(table: Table, style: Style, *, full: bool) -> Iterator[str]:
    numeric = [table.is_numeric(column) for column in range(len(table.headings))]
    shown = table.rows if full else table.rows[:_MOST_ROWS]
    rows = [tuple(map(Cell, table.headings)), *shown, *([table.total] if table.total else [])]
    widths = [max(len(row[column].text) for row in rows) for column in range(len(numeric))]

    def line(row: tuple[Cell, ...]) -> str:
        cells = (
            cell.text.rjust(width) if right else cell.text.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        )
        return "  " + "  ".join(cells).rstrip()

    yield ""
    yield style(table.title, "title")
    if len(table.headings) > 2:
        yield style(line(rows[0]), "quiet")
    yield from map(line, shown)
    if len(shown) < len(table.rows):
        yield style(f"  ... and {len(table.rows) - len(shown):,} more; --verbose shows them", "quiet")
    if table.total:
        yield style(line(table.total), "title")
    if table.note:
        yield style("  " + table.note, "quiet")


def _chart(leak: Leak) -> str:
    """A full bar is at least 256 KiB, so that noise looks small."""
    series = leak.series[:: max(1, len(leak.series) // 60)]
    low, span = min(series), max(max(series) - min(series), 256 << 10)
    bars = "".join(_BARS[(value - low) * (len(_BARS) - 1) // span] for value in series)
    return f"  {bars}  memory in use after each run; a full bar is {size(span)}"


def _result(result: Result, style: Style, width: int, *, full: bool) -> Iterator[str]:
    verdict = summary.verdict(result)
    yield (
        style(verdict.word, verdict.tone)
        + "  "
        + ": ".join(filter(None, (summary.title(result), plain(verdict.sentence))))
    )
    if notice := summary.emulation_notice(result):
        yield style(notice, "unsure")
    if result.leak and len(result.leak.series) > 2:
        yield from ("", _chart(result.leak))
    if (figures := summary.figures(result)) and (result.run or not result.error):
        yield ""
        for name, count, witness in figures:
            sizes = f"{size(count):>10}  {exact(count):>15}" if count is not None else f"{'-':>10}  {'':15}"
            yield f"  {name:<9}  {style(sizes, 'title')}  {witness}"
    for table in tables(result):
        if full or not table.detail:
            yield from _table(table, style, full=full)
    output = printable(result.run.output).splitlines() if result.run else []
    if output and (full or result.exit_code == 5 or not result.buffers):
        yield from ("", style("Output" if full or len(output) <= 10 else "The end of the output", "title"))
        yield from ("  " + plain(line, 2000 if full else 200) for line in (output if full else output[-10:]))
    if result.findings:
        yield from ("", style("Findings", "title"))
    for finding in result.findings:
        first, *quoted = finding.message.split("\n")
        heading = f"  {finding.severity}: {plain(finding.code)}"
        yield style(heading, _TONES[finding.severity])
        yield from textwrap.wrap(
            plain(first, 4000),
            width,
            initial_indent="    ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield from ("    " + plain(line) for line in quoted[:10])


def overview(run: Run) -> Table:
    """One row for each result."""
    rows = []
    for result in run.results:
        peaks = (
            result.heap and result.heap.peak_bytes,
            result.rss and result.rss.peak_bytes,
            result.fit and result.fit.margin_bytes,
        )
        sizes = (Cell("-") if peak is None else Cell(size(peak), peak) for peak in peaks)
        emulated = " (emulated)" if summary.emulation_notice(result) else ""
        rows.append((*sizes, Cell(summary.verdict(result).word), Cell(summary.title(result) + emulated)))
    return Table("All results", ("peak heap", "peak RSS", "margin", "verdict", "job"), rows)


def render(run: Run, *, full: bool = True, style: Style = lambda text, _: text, width: int = 110) -> str:
    """Unless `full`, a farm shows only the findings that need a look."""
    lines: list[str] = []
    for result in run.results:
        if full or run.command != "farm":
            lines += [*_result(result, style, width, full=full), ""]
        else:
            lines += [
                f"{style(summary.title(result), 'bad')}: {plain(f.message)}"
                for f in result.findings
                if f.severity == "error"
            ]
    if len(run.results) > 1 and run.run_dir:
        lines += [*list(_table(overview(run), style, full=True))[not lines or not lines[-1] :], ""]
    if run.run_dir:
        resumable = not run.complete and (run.error or any(result.exit_code == 4 for result in run.results))
        lines.append(
            style(f"Saved in {plain(run.run_dir)}" + "; --resume runs what is missing" * bool(resumable), "quiet")
        )
    return "\n".join(lines).rstrip() + "\n"
