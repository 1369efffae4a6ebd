"""Decides whether a series over time keeps rising, is level, or does not tell."""

import bisect
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from devprof.analysis.growth.verdict import Verdict

_STRETCHES, _SAMPLES_IN_EACH = 6, 16
# Each stretch must gain at least this share of the mean gain: one step, or a rise that levels off, is not steady.
_LEAST_SHARE = 0.2
# Samples meet the highs and lows of memory that comes and goes only to within this share of its swing.
_SWING_MISSED = 0.05

Series = Sequence[tuple[float, int]]
Summary = Callable[[list[int]], float]


class Rise(NamedTuple):
    """The verdict on a series, and its slope. A level one may hide a slope below `detectable` bytes a second."""

    verdict: Verdict
    bytes_per_second: float
    detectable: float = 0


def _stretches(series: Series, start: float, end: float, count: int) -> list[list[int]]:
    """Cuts the time into `count` equal stretches, and returns the values of each.

    A stretch has its own points, and the series at even times, where each point holds until the next.
    """
    times, length, stretches = [time for time, _ in series], (end - start) / count, []
    for begins in (start + length * index for index in range(count)):
        moments = [begins + length * (index + 0.5) / _SAMPLES_IN_EACH for index in range(_SAMPLES_IN_EACH)]
        held = [series[max(0, bisect.bisect_right(times, moment) - 1)] for moment in moments]
        own = series[bisect.bisect_left(times, begins) : bisect.bisect_left(times, begins + length)]
        stretches.append([value for _, value in (*held, *own)])
    return stretches


def _steps(stretches: list[list[int]], summary: Summary) -> list[float]:
    return [summary(after) - summary(before) for before, after in itertools.pairwise(stretches)]


def _is_steady(stretches: list[list[int]], halves: list[list[int]], summary: Summary, least_gain: int) -> bool:
    """Says whether the summary rises from each stretch to the next, by `least_gain` bytes in all.

    Noise now and then rises five times in a row, but then it falls between the halves of the stretches.
    """
    steps = _steps(stretches, summary)
    if sum(steps) < least_gain or min(steps) < _LEAST_SHARE * statistics.fmean(steps):
        return False
    return sum(step < 0 for step in _steps(halves, summary)) <= 1


def _slope(stretches: list[list[int]], summary: Summary, seconds: float) -> float:
    times = [seconds * index / len(stretches) for index in range(len(stretches))]
    return statistics.linear_regression(times, [summary(stretch) for stretch in stretches]).slope


def rise_of(series: Series, start: float, end: float, least_gain: int) -> Rise:
    """Judges a series between two moments. A gain below `least_gain` bytes is within its noise.

    Memory that comes and goes with each frame hides a slow rise from the medians, but not from the lows or highs.
    """
    stretches, halves = (_stretches(series, start, end, count) for count in (_STRETCHES, 2 * _STRETCHES))
    summaries: tuple[Summary, ...] = (min, statistics.median, max)
    for summary in summaries:
        if _is_steady(stretches, halves, summary, least_gain):
            return Rise(Verdict.GROWS, _slope(stretches, summary, end - start))
    middle = _STRETCHES // 2
    early, late = list(itertools.chain(*stretches[:middle])), list(itertools.chain(*stretches[middle:]))
    swing = max(late) - min(late)
    noise = max(least_gain / 2, _SWING_MISSED * min(swing, max(early) - min(early)))
    # It has settled, or else neither its highs nor its lows are above those of the time before.
    is_level = swing < least_gain / 2 or max(max(late) - max(early), min(late) - min(early)) < noise
    slope = _slope(stretches, statistics.median, end - start)
    return Rise(Verdict.LEVEL if is_level else Verdict.INCONCLUSIVE, slope, detectable=2 * noise / (end - start))
