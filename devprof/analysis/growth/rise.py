"""Decides whether a series over time keeps rising, is level, or does not tell."""

import itertools
import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from devprof.analysis.growth.series import Series, stretches_of
from devprof.analysis.growth.staircase import may_step_again, staircase_rate
from devprof.model.verdicts import Figure, Verdict, judge

STRETCHES = 6
# Each stretch must gain at least this share of the mean gain: one step, or a rise that levels off, is not steady.
_LEAST_SHARE = 0.2
# Samples meet the highs and lows of memory that comes and goes only to within this share of its swing.
_SWING_MISSED = 0.05
_MOST_READINGS = 64
_UNSTEADY = "memory rose, but not steadily, and may or may not level off"

Summary = Callable[[list[int]], float]


class Resolution(NamedTuple):
    """How finely a figure is known, in bytes.

    A steady rise counts from `least_gain` on. A level series may end up to `noise` higher, and may for a while be
    `transient` higher than that.
    """

    least_gain: int
    noise: int
    transient: float = 0


class Rise(NamedTuple):
    """The bytes that a series gains for good, the gain up to which it counts as level, and its slope."""

    gain: Figure
    limit: float
    bytes_per_second: float = 0

    @property
    def verdict(self) -> Verdict:
        return judge(self.gain, self.limit)

    @property
    def grows(self) -> bool:
        return self.verdict is Verdict.FAIL

    def in_doubt(self, doubt: str) -> "Rise":
        """Returns the rise as one that shows neither growth nor its absence."""
        return self._replace(gain=Figure.unknown(doubt))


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
    """Returns the median slope of all pairs of stretches, in bytes a second. One stray reading cannot move it."""
    pairs = itertools.combinations(enumerate(map(summary, stretches)), 2)
    per_stretch = statistics.median((after - before) / (later - earlier) for (earlier, before), (later, after) in pairs)
    return per_stretch * len(stretches) / seconds


def _slope_of_readings(series: Series, start: float, end: float, noise: int) -> float | None:
    """Returns the median slope of pairs of readings, in bytes a second, if there are enough and none falls.

    It goes by their own times. A stretch takes an old reading for its start, which errs where readings are few.
    """
    readings = [point for point in series if start <= point[0] <= end]
    falls = (before - after for (_, before), (_, after) in itertools.pairwise(readings))
    if len(readings) < 2 * STRETCHES or max(falls) > noise:
        return None
    pairs = itertools.combinations(readings[:: math.ceil(len(readings) / _MOST_READINGS)], 2)
    least_apart = (end - start) / STRETCHES
    slopes = [(two[1] - one[1]) / (two[0] - one[0]) for one, two in pairs if two[0] - one[0] > least_apart]
    return max(0, statistics.median(slopes)) if slopes else None


def _steady_rate(stretches: list[list[int]], halves: list[list[int]], seconds: float, least_gain: int) -> float | None:
    """Returns the bytes a second of a steady rise, or None.

    Memory that comes and goes with each frame hides a slow rise from the medians, but not from the lows or highs.
    """
    summaries: tuple[Summary, ...] = (min, statistics.median, max)
    steady = (summary for summary in summaries if _is_steady(stretches, halves, summary, least_gain))
    return next((_slope(stretches, summary, seconds) for summary in steady), None)


def _unsteady_gain(halves: list[list[int]], resolution: Resolution) -> tuple[float, float]:
    """Returns the bytes by which the later half of the time lies above the earlier, and the noise of that figure."""
    early, late = halves[:STRETCHES], halves[STRETCHES:]
    (early_low, early_high), (late_low, late_high) = (
        (min(map(min, part)), max(map(max, part))) for part in (early, late)
    )
    missed = _SWING_MISSED * min(early_high - early_low, late_high - late_low)
    # Lows that never fall were met exactly, however large the swing.
    noise = max(resolution.noise, min(missed, -2 * min(_steps(halves, min))))
    highs = late_high - early_high - resolution.transient - max(0, missed - noise)
    # One early peak, as of loading, must not hide a rise at the end.
    ending = min(late[-1]) - statistics.median_high(map(max, early))
    return max(late_low - early_low, highs, ending), noise


def covers(series: Series, start: float, end: float) -> bool:
    """Says whether a series was read in the first and in the last stretch of this time, or beyond them."""
    stretch = (end - start) / STRETCHES
    return bool(series) and series[0][0] <= start + stretch / 2 and series[-1][0] >= end - stretch / 2


def _rises_across_a_gap(series: Series, start: float, stretch: float, resolution: Resolution) -> bool:
    """Says whether two readings after `start` that are over a `stretch` apart show a rise. Equal ones are left out."""
    return any(
        later > start and later - earlier > stretch and after - before > resolution.noise
        for (earlier, before), (later, after) in itertools.pairwise(series)
    )


def rise_of(series: Series, start: float, end: float, resolution: Resolution) -> Rise:
    """Judges a series between two moments, in seconds from the job's start."""
    if not covers(series, start, end):
        return Rise(Figure.unknown("memory could not be read for the whole of the watch"), resolution.noise)
    seconds, least_gain = end - start, resolution.least_gain
    stretches, halves = (stretches_of(series, start, end, count) for count in (STRETCHES, 2 * STRETCHES))
    rate = staircase_rate(series, start, end, least_gain)
    if not rate and (rate := _steady_rate(stretches, halves, seconds, least_gain)):
        rate = _slope_of_readings(series, start, end, resolution.noise) or rate
    if rate:
        return Rise(Figure.exact(rate * seconds), 0, rate)
    if _rises_across_a_gap(series, start, seconds / STRETCHES, resolution):
        return Rise(Figure.unknown("memory rose while it could not be read"), resolution.noise)
    gain, noise = _unsteady_gain(halves, resolution)
    late = list(itertools.chain(*halves[STRETCHES:]))
    late_swing = max(late) - min(late)
    if late_swing < min(gain, resolution.noise) and not may_step_again(series, end):
        gain = late_swing
    return Rise(Figure(gain, -math.inf, gain, _UNSTEADY), noise, _slope(stretches, statistics.median, seconds))
