"""The chart of a leak test: the memory in use after each run."""

import itertools
from collections.abc import Sequence

from devprof.base.units import KIB, size
from devprof.model import Leak
from devprof.report.content.timeline import BARS
from devprof.report.document.charts import LineChart

_SPARKLINE_COLUMNS = 60


def _span(series: Sequence[int]) -> int:
    """Returns the bytes that the chart's height stands for: at least 256 KiB, so that noise looks small."""
    return max(max(series) - min(series), 256 * KIB)


def line_chart(leak: Leak | None) -> LineChart | None:
    """Returns the chart for a page, with a segment for each session."""
    if leak is None or len(leak.series) < 2:
        return None
    low, span = min(leak.series), _span(leak.series)
    points = []
    for index, value in enumerate(leak.series):
        x = 100 * index / (len(leak.series) - 1)
        y = 96 - 92 * (value - low) / span
        points.append(f"{x:.2f},{y:.2f}")
    starts = leak.segments or (0,)
    segments = [" ".join(points[start:end]) for start, end in itertools.pairwise((*starts, len(points)))]
    return LineChart(f"The chart is {size(span)} high. A gap marks a resumed session.", segments)


def sparkline(leak: Leak | None) -> list[str]:
    """Returns the chart as one line of characters, or no line if there are too few runs."""
    if leak is None or len(leak.series) <= 2:
        return []
    series = leak.series[:: max(1, len(leak.series) // _SPARKLINE_COLUMNS)]
    low, span = min(series), _span(series)
    bars = "".join(BARS[(value - low) * (len(BARS) - 1) // span] for value in series)
    return [f"{bars}  memory in use after each run; a full bar is {size(span)}"]
