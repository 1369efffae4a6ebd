"""A history for a terminal."""

from collections.abc import Iterator

from devprof.model import Result, Run
from devprof.report.content.cells import Cell, Table, tabulate
from devprof.report.content.summary import plain
from devprof.report.content.timeline import BARS
from devprof.report.formats.text import Style, table_lines, unstyled, wrapped
from devprof.report.history import content

MOST_STEPS = 10
_COLUMNS = 48


def _sparkline(series: content.FigureSeries) -> Cell:
    """Where several runs share a column it shows their highest, and a dot if none has the figure."""
    runs, bars = len(series.values), ""
    columns = min(runs, _COLUMNS)
    for column in range(columns):
        sharing = series.values[column * runs // columns : (column + 1) * runs // columns]
        if known := [value for value in sharing if value is not None]:
            bars += BARS[round(series.height(max(known)) * (len(BARS) - 1))]
        else:
            bars += "·"
    return Cell(bars)


def trend_table(result: Result) -> Table:
    series = content.series_of(content.history_of(result))
    return tabulate("Trend", series, content.TREND_COLUMNS | {"run by run": _sparkline})


def _job(result: Result, style: Style, width: int) -> Iterator[str]:
    history, verdict = content.history_of(result), content.trend_verdict(result)
    yield f"{style(verdict.word, verdict.tone)}  {content.job_name(result)}: {verdict.sentence}"
    yield from (style(line, "quiet") for line in wrapped(content.span_of(history), width))
    for finding in content.remarks(result):
        tone = "bad" if finding.severity == "error" else "unsure"
        yield from (style(line, tone) for line in wrapped(plain(finding.message), width))
    yield ""
    for table in (trend_table(result), content.steps_table(history, MOST_STEPS)):
        if table.rows:
            yield from (*table_lines(table, style, width, full=True), "")


def render(run: Run, *, style: Style = unstyled, width: int = 110) -> str:
    lines = [line for result in run.results for line in _job(result, style, width)]
    if len(run.results) > 1:
        lines += table_lines(content.jobs_table(run), style, width, full=True)
    return "\n".join(lines).rstrip() + "\n"
