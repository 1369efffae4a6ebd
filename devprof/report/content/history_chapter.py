"""The chapter of one job in a history, with the trend of each figure and its steps; and the table of all jobs."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from devprof.model import HistoryPoint, JobHistory, Result, Run
from devprof.model.metrics import PEAK_RSS, PREDICTED_RSS, TOTAL
from devprof.report.content import summary
from devprof.report.content.history import (
    FOLLOWED,
    Step,
    commit_of,
    date_of,
    explained,
    figures_by_key,
    history_of,
    name_of,
    percent_change,
    remarks,
    run_in_words,
    span_of,
    trend_verdict,
)
from devprof.report.content.overview import CHANGE_COLUMNS
from devprof.report.content.tabulation import Columns, tabulate
from devprof.report.content.timeline import BARS, SPARKLINE_COLUMNS
from devprof.report.document import Chapter, Medium, Section
from devprof.report.document.charts import StepMark, Trend, TrendCharts
from devprof.report.document.prose import Headline, Paragraph, plain
from devprof.report.document.tables import BLANK, Cell, Table, amount, count, words

_MOST_STEPS = 10
# A trend is drawn in so many units each way, and stretched to its place.
_SIDE = 1000


class _Series(NamedTuple):
    """One figure in each run of a history, in bytes. A chart of it reaches from `floor` to `ceiling`."""

    name: str
    values: list[int | None]
    first: int
    last: int
    floor: float
    ceiling: float

    def height(self, value: int) -> float:
        """Returns where a value lies in the chart, from 0 at the bottom to 1."""
        return (value - self.floor) / (self.ceiling - self.floor)


def _known_series(history: JobHistory) -> list[_Series]:
    """Returns a series for each known figure, the total first. The predicted RSS only stands in for a measured one."""
    found, points = {}, list(map(figures_by_key, history.points))
    for metric in sorted(FOLLOWED, key=lambda metric: metric is not TOTAL):
        values = [figures.get(metric.key) for figures in points]
        if known := [value for value in values if value is not None]:
            low, high = min(known), max(known)
            ceiling = max(high, low + max(1, metric.chart_span * high))
            found[metric] = _Series(metric.label, values, known[0], known[-1], low, ceiling)
    if PEAK_RSS in found:
        found.pop(PREDICTED_RSS, None)
    return list(found.values())


def _sparkline(series: _Series) -> Cell:
    """Draws a series in characters. Runs that share a column show their highest, or a dot if none has the figure."""
    runs, bars = len(series.values), ""
    columns = min(runs, SPARKLINE_COLUMNS)
    for column in range(columns):
        sharing = series.values[column * runs // columns : (column + 1) * runs // columns]
        if known := [value for value in sharing if value is not None]:
            bars += BARS[round(series.height(max(known)) * (len(BARS) - 1))]
        else:
            bars += "·"
    return Cell(bars)


def _share_cell(series: _Series) -> Cell:
    text = percent_change(series.first, series.last)
    return Cell(text, series.last / series.first - 1) if text else BLANK


def _trend_table(all_series: Sequence[_Series]) -> Table:
    columns: Columns[_Series] = {
        "figure": lambda series: words(series.name),
        "first": lambda series: amount(series.first),
        "last": lambda series: amount(series.last),
        "change": lambda series: amount(series.last - series.first, signed=True),
        "share": _share_cell,
        "run by run": _sparkline,
    }
    return tabulate("Trend", all_series, columns)


def _across(index: int, count: int) -> float:
    """Returns where a run lies in a chart, from 0 at the left to 1."""
    return index / (count - 1) if count > 1 else 0.5


def _trend(series: _Series) -> Trend:
    path = ""
    for _, stretch in itertools.groupby(enumerate(series.values), key=lambda item: item[1] is None):
        points = [
            f"{_SIDE * _across(index, len(series.values)):.0f},{_SIDE * (1 - series.height(value)):.0f}"
            for index, value in stretch
            if value is not None
        ]
        if points:
            path += f"M{' '.join(points)}h0"  # so that a lone point shows as a dot
    change = percent_change(series.first, series.last)
    return Trend(series.name, change, series.first, series.last, series.floor, series.ceiling, path, series.values)


def _trend_charts(points: Sequence[HistoryPoint], all_series: Sequence[_Series], steps: Sequence[Step]) -> TrendCharts:
    steps_by_run = {step.at.run: step for step in steps}
    marks, readings = [], []
    for index, point in enumerate(points):
        reading = run_in_words(point)
        if point.status != "ok":
            reading += f" · {point.status}"
        if step := steps_by_run.get(point.run):
            reading += f" · {step.cause}"
            marks.append(StepMark(round(100 * _across(index, len(points)), 2), rose=step.total.gain > 0))
        readings.append(reading)
    first, last = (date_of(point)[:10] or name_of(point) for point in (points[0], points[-1]))
    return TrendCharts(list(map(_trend, all_series)), marks, (first, last), readings)


def _steps_table(steps: Sequence[Step], most: int | None = None) -> Table:
    """Returns a table of the `most` largest steps, in the order in which they came."""
    largest = sorted(range(len(steps)), key=lambda index: -abs(steps[index].total.gain))[:most]
    columns: Columns[Step] = {
        "date": lambda step: words(date_of(step.at)),
        "run": lambda step: words(name_of(step.at)),
        "commit": lambda step: words(commit_of(step.at)),
        "step": lambda step: amount(step.total.gain, signed=True),
        "of": lambda step: words(step.total.name),
        "behind it": lambda step: words(step.cause),
    }
    left_out = len(steps) - len(largest)
    note = f"And {left_out:,} more, none larger, which HTML, CSV and JSON have." if left_out else ""
    return tabulate("Steps", [steps[index] for index in sorted(largest)], columns, note=note)._replace(has_prose=True)


def _sections(history: JobHistory, medium: Medium) -> list[Section]:
    all_series, steps = _known_series(history), list(map(explained, history.steps))
    if medium != "page":
        tables = _trend_table(all_series), _steps_table(steps, _MOST_STEPS)
        return [Section(table.title, table) for table in tables if table.rows]
    sections = [Section("", _trend_charts(history.points, all_series, steps))] if all_series else []
    if steps:
        is_long = len(steps) > _MOST_STEPS
        sections.append(Section(f"Steps ({len(steps)})", _steps_table(steps), "detail" if is_long else "appendix"))
    return sections


def history_chapter(result: Result, medium: Medium) -> Chapter:
    """Returns all that the report of a history says of one job."""
    history = history_of(result)
    notes = [Paragraph(span_of(history))]
    for finding in remarks(result):
        label = finding.severity if medium == "comment" else ""  # a comment has no colours
        notes.append(Paragraph(plain(finding.message), "bad" if finding.severity == "error" else "unsure", label))
    return Chapter(Headline(summary.marked_title(result), trend_verdict(result), notes), _sections(history, medium))


def history_overview(run: Run) -> Table:
    """Returns a table with one row for each job of a history."""
    columns: Columns[Result] = {
        "verdict": lambda result: words(trend_verdict(result).word),
        "steps": lambda result: count(len(history_of(result).steps)),
        "job": lambda result: words(summary.marked_title(result)),
    }
    return tabulate("All jobs", run.results, CHANGE_COLUMNS | columns)
