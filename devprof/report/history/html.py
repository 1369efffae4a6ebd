"""A history as one self-contained page, with a chart for each figure of each job."""

import itertools
from typing import Any, NamedTuple

from devprof.model import JobHistory, Result, Run
from devprof.report.formats.html import template
from devprof.report.history import content

# A chart is drawn in so many units each way, and stretched to its place.
_SIDE = 1000


class _TrendChart(NamedTuple):
    """One figure's chart. `path` is SVG, and has a gap for each run without the figure."""

    series: content.FigureSeries
    path: str
    share: str


def _across(index: int, count: int) -> float:
    """From 0 to 1."""
    return index / (count - 1) if count > 1 else 0.5


def _path(series: content.FigureSeries) -> str:
    strokes = []
    for _, stretch in itertools.groupby(enumerate(series.values), key=lambda item: item[1] is None):
        points = [
            f"{_SIDE * _across(index, len(series.values)):.0f},{_SIDE * (1 - series.height(value)):.0f}"
            for index, value in stretch
            if value is not None
        ]
        if points:
            strokes.append(f"M{' '.join(points)}h0")  # so that a lone point shows as a dot
    return "".join(strokes)


def _step_marks(history: JobHistory) -> list[dict[str, Any]]:
    indexes = {point: index for index, point in enumerate(history.points)}
    return [
        {
            "index": indexes[step.at],
            "percent": round(100 * _across(indexes[step.at], len(history.points)), 2),
            "rose": content.step_bytes(step) > 0,
            "cause": content.cause_of(step),
        }
        for step in history.steps
        if step.at in indexes
    ]


def _view(result: Result) -> dict[str, Any]:
    history = content.history_of(result)
    series, marks = content.series_of(history), _step_marks(history)
    return {
        "title": content.job_name(result),
        "verdict": content.trend_verdict(result),
        "span": content.span_of(history),
        "remarks": content.remarks(result),
        "curves": [_TrendChart(one, _path(one), content.share(one.first, one.last)) for one in series],
        "ends": [
            content.date_of(point)[:10] or content.name_of(point) for point in history.points[:1] + history.points[-1:]
        ],
        "marks": marks,
        "steps": content.steps_table(history),
        "readings": {
            "runs": [content.described(point) for point in history.points],
            "statuses": {index: point.status for index, point in enumerate(history.points) if point.status != "ok"},
            "causes": {mark["index"]: mark["cause"] for mark in marks},
            "values": [one.values for one in series],
        },
    }


def render(run: Run) -> str:
    return template("history.html").render(run=run, views=[_view(result) for result in run.results])
