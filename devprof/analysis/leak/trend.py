"""The slope of a series, with an interval that holds even when the noise wanders."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_BLOCKS = 6
# Student's t at 95%, by degrees of freedom.
_T = (math.inf, 12.71, 4.30, 3.18, 2.78, 2.57)


class Trend(NamedTuple):
    """`spread` is half the width of the 95% interval: infinite when there are too few readings to tell."""

    slope: float
    spread: float

    @property
    def low(self) -> float:
        return self.slope - self.spread

    @property
    def high(self) -> float:
        return self.slope + self.spread


def fit(segments: Sequence[Sequence[float]]) -> Trend:
    """Least squares, with a level of its own for each segment: no two readings of different ones are compared.

    A kernel's memory drifts and steps, so neighbouring readings are alike and the usual error of a
    regression is far too small. The interval comes from how much stretches of the series disagree.
    """
    covariance = variance = 0.0
    for segment in filter(None, segments):
        middle, mean = (len(segment) - 1) / 2, statistics.fmean(segment)
        covariance += sum((index - middle) * (value - mean) for index, value in enumerate(segment))
        variance += sum((index - middle) ** 2 for index in range(len(segment)))
    steps = [after - before for segment in segments for before, after in itertools.pairwise(segment)]
    if len(steps) < 2:
        return Trend(steps[0] if steps else 0.0, math.inf)
    count, slope = min(_BLOCKS, len(steps)), covariance / variance
    slopes = [
        statistics.fmean(steps[len(steps) * index // count : len(steps) * (index + 1) // count])
        for index in range(count)
    ]
    scatter = math.sqrt(sum((value - slope) ** 2 for value in slopes) / (count - 1))
    return Trend(slope, _T[count - 1] * scatter / math.sqrt(count))
