"""The slope of a series, with an interval that holds even when the noise wanders."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from devprof.model.verdicts import Figure, Verdict, judge

_STRETCHES = 6
# Student's t at 95%, by degrees of freedom.
_T = (math.inf, 12.71, 4.30, 3.18, 2.78, 2.57)
_MOST_SHARE_OF_A_RISE, _MOST_SHARE_GIVEN_BACK = 0.6, 0.1


class Trend(NamedTuple):
    """A slope and its 95% interval. `spread` is half the interval's width: infinite with too few readings to tell.

    A series that `climbs` has risen more than once, and has given next to nothing back.
    """

    slope: float
    spread: float
    climbs: bool = False

    @property
    def low(self) -> float:
        return self.slope - self.spread

    @property
    def high(self) -> float:
        return self.slope + self.spread

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.spread)

    def rounded_interval(self) -> tuple[int, int] | None:
        if not self.is_bounded:
            return None
        return round(self.low), round(self.high)

    def verdict(self, floor: float, precision: float) -> Verdict:
        """Judges the slope. One up to `floor` is no growth, and it is level only if it cannot be above `precision`."""
        could_be_nothing = self.slope <= floor or (self.low <= 0 and not self.climbs)
        return judge(Figure.within(self.slope, self.spread), max(precision, floor) if could_be_nothing else floor)


def _least_squares_slope(segments: Sequence[Sequence[float]]) -> float:
    covariance = variance = 0.0
    for segment in filter(None, segments):
        middle = (len(segment) - 1) / 2
        mean = statistics.fmean(segment)
        covariance += sum((index - middle) * (value - mean) for index, value in enumerate(segment))
        variance += sum((index - middle) ** 2 for index in range(len(segment)))
    return covariance / variance


def _spread(steps: list[float], slope: float) -> float:
    """Returns half the 95% interval of `slope`, from how far the mean step of each stretch lies from it."""
    count = min(_STRETCHES, len(steps))
    bounds = [len(steps) * index // count for index in range(count + 1)]
    slopes = [statistics.fmean(steps[start:end]) for start, end in itertools.pairwise(bounds)]
    scatter = math.sqrt(sum((value - slope) ** 2 for value in slopes) / (count - 1))
    return _T[count - 1] * scatter / math.sqrt(count)


def _climbs(steps: list[float]) -> bool:
    """Says whether the gain comes in several large rises, with next to no falls. One rise may be the kernel's own."""
    risen, fallen = sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0)
    return max(steps) < _MOST_SHARE_OF_A_RISE * risen and fallen < _MOST_SHARE_GIVEN_BACK * risen


def fit_trend(segments: Sequence[Sequence[float]]) -> Trend:
    """Returns the least-squares trend of a series, from one reading to the next.

    Each segment has a level of its own, so no two readings of different ones are compared. A kernel's memory drifts and
    steps, so neighbouring readings are alike and the usual error of a regression is far too small. The interval comes
    from how much stretches of the series disagree.
    """
    steps = [after - before for segment in segments for before, after in itertools.pairwise(segment)]
    if not steps:
        return Trend(0.0, math.inf)
    if len(steps) == 1:
        return Trend(steps[0], math.inf)
    slope = _least_squares_slope(segments)
    return Trend(slope, _spread(steps, slope), _climbs(steps))
