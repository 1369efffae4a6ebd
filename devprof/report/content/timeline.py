"""Memory over time: the geometry of its chart, in percentages, and its sparklines."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import size
from devprof.model import Mark, Result, TimelinePoint
from devprof.report.content.phrases import time_span
from devprof.report.content.summary import plain

BARS = "▁▂▃▄▅▆▇█"

_SERIES: dict[str, Callable[[TimelinePoint], int | None]] = {
    "RSS": lambda point: point.rss_bytes,
    "anonymous": lambda point: point.anonymous_bytes,
    "heap": lambda point: point.heap_bytes,
}
# Marks within this percentage of the width share a pin, so that no two pins overlap on a phone.
_PIN_WIDTH = 7
_ROOM_ABOVE_THE_PEAK = 1.15
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"), (0.001, "ms"))


class Curve(NamedTuple):
    """One series, as the paths of its line and of the area under it, in a box of 100 by 100."""

    name: str
    line: str
    area: str


class PlotLabel(NamedTuple):
    """Text at `x` percent from the left and `y` percent from the top."""

    text: str
    x: float = 0
    y: float = 0


class Plot(NamedTuple):
    """The timeline's chart. `pins` are its marks, and `readings` what is shown for the point under the pointer."""

    curves: list[Curve]
    levels: list[PlotLabel]
    times: list[PlotLabel]
    pins: list[PlotLabel]
    peak: PlotLabel
    readings: list[PlotLabel]


class Sparkline(NamedTuple):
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


def _known_series(points: Sequence[TimelinePoint]) -> dict[str, list[int | None]]:
    series = {name: list(map(value_of, points)) for name, value_of in _SERIES.items()}
    return {name: values for name, values in series.items() if _highest(values) > 0}


def _highest(values: Sequence[int | None]) -> int:
    return max((value or 0 for value in values), default=0)


def length_in_seconds(result: Result) -> float:
    return max((point.seconds for point in result.timeline), default=0)


def _can_be_drawn(result: Result) -> bool:
    return len(result.timeline) > 1 and length_in_seconds(result) > 0


def _curve(name: str, points: Sequence[TimelinePoint], axes: _Axes) -> Curve:
    """A point is the highest since the one before, so it is a step back to that one. The line breaks where unknown."""
    line, area = "", ""
    left, is_joined = 0.0, False
    for point in points:
        value, right = _SERIES[name](point), axes.x(point.seconds)
        if value is not None:
            line += f"{'L' if is_joined else 'M'}{left},{axes.y(value)}H{right}"
            area += f"M{left},100V{axes.y(value)}H{right}V100Z"
        left, is_joined = right, value is not None
    return Curve(name, line, area)


def _levels(axes: _Axes) -> list[PlotLabel]:
    """From two to five lines, at multiples of a power of two."""
    step = 2 ** max(0, math.ceil(math.log2(axes.bytes / 6)))
    return [PlotLabel(size(level), y=axes.y(level)) for level in range(step, math.ceil(axes.bytes), step)]


def _times(axes: _Axes) -> list[PlotLabel]:
    """At most six round times."""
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
    """A stop is never hidden among the other marks of its pin."""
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


def _reading(point: TimelinePoint, axes: _Axes) -> PlotLabel:
    known = [f"{name} {size(value_of(point))}" for name, value_of in _SERIES.items() if value_of(point) is not None]
    return PlotLabel(f"{time_span(point.seconds)}: {', '.join(known)}", x=axes.x(point.seconds))


def plot(result: Result) -> Plot | None:
    points, series = result.timeline, _known_series(result.timeline)
    if not series or not _can_be_drawn(result):
        return None
    axes = _Axes(length_in_seconds(result), _ROOM_ABOVE_THE_PEAK * max(map(_highest, series.values())))
    name, values = next(iter(series.items()))
    highest = _highest(values)
    when = points[values.index(highest)].seconds
    return Plot(
        curves=[_curve(name, points, axes) for name in series],
        levels=_levels(axes),
        times=_times(axes),
        pins=_pins(result.marks, axes),
        peak=PlotLabel(f"peak {name} {size(highest)} at {time_span(when)}", axes.x(when), axes.y(highest)),
        readings=[_reading(point, axes) for point in points],
    )


def _bars(result: Result, values: Sequence[int | None], columns: int, full: int) -> str:
    """A point is the highest since the one before, so it fills every column back to that one."""
    heights: list[int | None] = [None] * columns
    seconds, first = length_in_seconds(result), 0
    for point, value in zip(result.timeline, values, strict=True):
        last = min(columns - 1, max(0, int(columns * point.seconds / seconds)))
        if value is not None:
            for column in range(min(first, last), last + 1):
                heights[column] = max(heights[column] or 0, value)
        first = last + 1
    return "".join(" " if height is None else BARS[round((len(BARS) - 1) * height / full)] for height in heights)


def sparklines(result: Result, columns: int) -> list[Sparkline]:
    """A line for each series, all on one scale that begins at zero."""
    if not _can_be_drawn(result):
        return []
    series = _known_series(result.timeline)
    full = max(map(_highest, series.values()), default=0)
    return [Sparkline(name, _bars(result, values, columns, full), _highest(values)) for name, values in series.items()]
