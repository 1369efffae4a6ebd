"""Memory over time: the geometry of its chart, in percentages, and its sparklines."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import size
from devprof.model import Mark, Result, TimelinePoint
from devprof.model.metrics import METRICS, PEAK_RSS, TOTAL
from devprof.report.content.phrases import time_span
from devprof.report.content.total import is_notable
from devprof.report.document.charts import Curve, Plot, PlotLabel
from devprof.report.document.prose import plain

BARS = "▁▂▃▄▅▆▇█"
SPARKLINE_COLUMNS = 48

# Marks within this percentage of the width share a pin, so that no two pins overlap on a phone.
_PIN_WIDTH = 7
_AT_MOST = "total at most"
_FEW_READINGS = 10
_ROOM_ABOVE_THE_PEAK = 1.15
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))


class Sparkline(NamedTuple):
    """One series drawn in characters."""

    name: str
    bars: str
    peak_bytes: int


class _Axes(NamedTuple):
    """What the chart's width and height stand for."""

    seconds: float
    bytes: float

    def x(self, seconds: float) -> float:
        return round(min(100, max(0, 100 * seconds / self.seconds)), 2)

    def y(self, level: float) -> float:
        return round(100 - 100 * level / self.bytes, 2)


class _Series(NamedTuple):
    """One figure at each point of the timeline, in bytes."""

    key: str
    name: str
    values: list[int | None]

    @property
    def highest(self) -> int:
        return max((value or 0 for value in self.values), default=0)


def _all_series(points: Sequence[TimelinePoint]) -> list[_Series]:
    """Returns a series for each metric, and last the most that the total can be, if that is in much doubt."""
    found = [
        _Series(metric.key, metric.timeline_label or metric.label, [getattr(point, field) for point in points])
        for metric in METRICS
        if (field := metric.timeline_field)
    ]
    if any(point.total_bytes and is_notable(point.total_doubt_bytes, point.total_bytes) for point in points):
        most = [point.total_bytes and point.total_bytes + point.total_doubt_bytes for point in points]
        found.append(_Series("total-at-most", _AT_MOST, most))
    return found


def _known_series(points: Sequence[TimelinePoint]) -> list[_Series]:
    return [series for series in _all_series(points) if series.highest > 0]


def length_in_seconds(result: Result) -> float:
    return max((point.seconds for point in result.timeline), default=0)


def _can_be_drawn(result: Result) -> bool:
    return len(result.timeline) > 1 and length_in_seconds(result) > 0


def _curve(series: _Series, points: Sequence[TimelinePoint], axes: _Axes) -> Curve:
    """Returns the paths of a series, with a break where it is unknown.

    A point is the highest since the one before, so it is drawn as a step back to that one.
    """
    line, area = "", ""
    left, is_joined = 0.0, False
    for point, value in zip(points, series.values, strict=True):
        right = axes.x(point.seconds)
        if value is not None:
            line += f"{'L' if is_joined else 'M'}{left},{axes.y(value)}H{right}"
            area += f"M{left},100V{axes.y(value)}H{right}V100Z"
        left, is_joined = right, value is not None
    return Curve(series.key, series.name, line, area)


def _levels(axes: _Axes) -> list[PlotLabel]:
    """Returns from two to five grid lines, at multiples of a power of two."""
    step = 2 ** max(0, math.ceil(math.log2(axes.bytes / 6)))
    return [PlotLabel(size(level), y=axes.y(level)) for level in range(step, math.ceil(axes.bytes), step)]


def _times(axes: _Axes) -> list[PlotLabel]:
    """Returns at most six round times, for the axis."""
    unit, unit_name = next((pair for pair in _TIME_UNITS if axes.seconds >= 3 * pair[0]), _TIME_UNITS[-1])
    extent = axes.seconds / unit
    power = 10 ** math.floor(math.log10(extent / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if extent / (power * factor) < 6)
    ticks = [step * index for index in range(int(extent / step) + 1)]
    return [PlotLabel(f"{tick:g} {unit_name}", x=axes.x(tick * unit)) for tick in ticks]


def _event(mark: Mark) -> str:
    name = plain(mark.name, 60)
    events = {"phase": f"phase {name}", "start": f"{name} starts", "end": f"{name} ends", "stop": "told to stop"}
    return events[mark.kind]


def _pins(marks: Sequence[Mark], axes: _Axes) -> list[PlotLabel]:
    """Returns a pin for each group of marks that lie close together. A stop is named first in its pin."""
    groups: list[list[Mark]] = []
    for mark in sorted(marks, key=lambda mark: mark.seconds):
        if groups and axes.x(mark.seconds) - axes.x(groups[-1][0].seconds) < _PIN_WIDTH:
            groups[-1].append(mark)
        else:
            groups.append([mark])
    pins = []
    for group in groups:
        stop_first = sorted(group, key=lambda mark: mark.kind != "stop")
        events = listing(list(dict.fromkeys(map(_event, stop_first))), 5)
        pins.append(PlotLabel(f"{time_span(group[0].seconds)}: {events}", x=axes.x(group[0].seconds)))
    return pins


def _readings(points: Sequence[TimelinePoint], axes: _Axes) -> Iterator[PlotLabel]:
    all_series = _all_series(points)
    for index, point in enumerate(points):
        known = [f"{one.name} {size(one.values[index])}" for one in all_series if one.values[index] is not None]
        yield PlotLabel(f"{time_span(point.seconds)}: {', '.join(known)}", x=axes.x(point.seconds))


def plot(result: Result) -> Plot | None:
    """Returns the timeline's chart, with the peak of its first series marked."""
    points, series = result.timeline, _known_series(result.timeline)
    if not series or not _can_be_drawn(result):
        return None
    axes = _Axes(length_in_seconds(result), _ROOM_ABOVE_THE_PEAK * max(one.highest for one in series))
    name, highest = series[0].name, series[0].highest
    when = points[series[0].values.index(highest)].seconds
    too_short = f"The run was too short for more than {len(points)} readings. Each is the highest since the one before."
    return Plot(
        curves=[_curve(one, points, axes) for one in series],
        levels=_levels(axes),
        times=_times(axes),
        pins=_pins(result.marks, axes),
        peak=PlotLabel(f"peak {name} {size(highest)} at {time_span(when)}", axes.x(when), axes.y(highest)),
        readings=list(_readings(points, axes)),
        note=too_short if len(points) < _FEW_READINGS else "",
    )


def _bars(result: Result, values: Sequence[int | None], columns: int, full: int) -> str:
    """Draws a series in characters, of which the tallest stands for `full` bytes.

    A point is the highest since the one before, so it fills every column back to that one.
    """
    heights: list[int | None] = [None] * columns
    seconds, first = length_in_seconds(result), 0
    for point, value in zip(result.timeline, values, strict=True):
        last = min(columns - 1, max(0, int(columns * point.seconds / seconds)))
        if value is not None:
            for column in range(min(first, last), last + 1):
                heights[column] = max(heights[column] or 0, value)
        first = last + 1
    return "".join(" " if height is None else BARS[round((len(BARS) - 1) * height / full)] for height in heights)


def _total_is_nearly_rss(point: TimelinePoint) -> bool:
    if point.total_bytes is None or point.rss_bytes is None:
        return point.rss_bytes is None
    return not is_notable(point.total_bytes - point.rss_bytes, point.total_bytes)


def sparklines(result: Result, columns: int) -> list[Sparkline]:
    """Returns a line for each series, on one scale from zero. Addresses that grow have a scale of their own."""
    if not _can_be_drawn(result):
        return []
    series = _known_series(result.timeline)
    full = max((one.highest for one in series), default=0)
    drawn = {one.key: Sparkline(one.name, _bars(result, one.values, columns, full), one.highest) for one in series}
    if TOTAL.key in drawn and all(map(_total_is_nearly_rss, result.timeline)):
        drawn.pop(PEAK_RSS.key, None)
    addresses = _Series("addresses", "addresses", [point.address_bytes for point in result.timeline])
    if result.growth and result.growth.measure == "addresses" and addresses.highest:
        bars = _bars(result, addresses.values, columns, addresses.highest)
        drawn[addresses.key] = Sparkline(addresses.name, bars, addresses.highest)
    return list(drawn.values())


def lines(result: Result, *, brief: bool = False) -> list[str]:
    """Returns the sparklines as a terminal shows them. Unless they are `brief`, each is followed by its peak."""
    drawn = [line for line in sparklines(result, SPARKLINE_COLUMNS) if not (brief and line.name == _AT_MOST)]
    width = max((len(line.name) for line in drawn), default=0)
    peaks = ["" if brief else f"  up to {size(line.peak_bytes)}" for line in drawn]
    return [f"{line.name:<{width}}  {line.bars}{peak}" for line, peak in zip(drawn, peaks, strict=True)]
