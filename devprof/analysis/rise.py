"""Whether a series over time keeps rising, is level, or does not tell."""

import bisect
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

_STRETCHES, _SAMPLES_IN_EACH = 6, 16
# Each stretch must gain at least this share of the mean gain: one step, or a rise that levels off, is not steady.
_LEAST_SHARE = 0.2

Series = Sequence[tuple[float, int]]


class Rise(NamedTuple):
    shape: Literal["steady", "level", "unclear"]
    bytes_per_second: float


def _stretches(series: Series, start: float, end: float) -> list[list[int]]:
    """The series at even times, each value holding until the next."""
    count, times = _STRETCHES * _SAMPLES_IN_EACH, [time for time, _ in series]
    moments = [start + (end - start) * (index + 0.5) / count for index in range(count)]
    values = [series[max(0, bisect.bisect_right(times, moment) - 1)][1] for moment in moments]
    return [values[first : first + _SAMPLES_IN_EACH] for first in range(0, count, _SAMPLES_IN_EACH)]


def _is_steady(levels: Sequence[float], least_gain: int) -> bool:
    gain = levels[-1] - levels[0]
    steps = [after - before for before, after in itertools.pairwise(levels)]
    return gain >= least_gain and min(steps) >= _LEAST_SHARE * gain / len(steps)


def _is_level(stretches: list[list[int]], least_gain: int) -> bool:
    """Neither its highs nor its lows are above those of the time before."""
    middle = len(stretches) // 2
    early, late = list(itertools.chain(*stretches[:middle])), list(itertools.chain(*stretches[middle:]))
    if max(late) - min(late) < least_gain / 2:  # it has settled
        return True
    return max(max(late) - max(early), min(late) - min(early)) < least_gain / 2


def rise_of(series: Series, start: float, end: float, least_gain: int) -> Rise:
    """Between two moments. A gain below `least_gain` is within the noise of the series.

    Memory that comes and goes with each frame hides a slow rise from the medians, but not from the lows or highs.
    """
    stretches = _stretches(series, start, end)
    times = [(end - start) * index / _STRETCHES for index in range(_STRETCHES)]
    summaries: tuple[Callable[[list[int]], float], ...] = (min, statistics.median, max)
    for summary in summaries:
        levels = [summary(stretch) for stretch in stretches]
        if _is_steady(levels, least_gain):
            return Rise("steady", statistics.linear_regression(times, levels).slope)
    slope = statistics.linear_regression(times, [statistics.median(stretch) for stretch in stretches]).slope
    return Rise("level" if _is_level(stretches, least_gain) else "unclear", slope)
