"""A figure over time, and how to read it between its points."""

import bisect
import itertools
from collections.abc import Sequence

# Pairs of seconds and bytes, in order of time.
Series = Sequence[tuple[float, int]]

_SAMPLES_IN_A_STRETCH = 16
_POINTS_FOR_A_SAMPLE = 8


def value_at(series: Series, moment: float) -> int:
    """Returns the bytes at a moment. Each point holds until the next, so the caller must know that there is a next."""
    return series[max(0, bisect.bisect_right(series, moment, key=lambda point: point[0]) - 1)][1]


def joined(samples: Series) -> Series:
    """Returns a series that goes in a straight line from each of a few samples to the next."""
    shares = [index / _POINTS_FOR_A_SAMPLE for index in range(_POINTS_FOR_A_SAMPLE)]
    between = [
        (earlier + (later - earlier) * share, round(before + (after - before) * share))
        for (earlier, before), (later, after) in itertools.pairwise(samples)
        for share in shares
    ]
    return [*between, *samples[-1:]]


def stretches_of(series: Series, start: float, end: float, count: int) -> list[list[int]]:
    """Cuts the time into `count` equal stretches, and returns the values of each.

    A stretch has its own points, and the series at even times.
    """
    times, length, stretches = [time for time, _ in series], (end - start) / count, []
    for begins in (start + length * index for index in range(count)):
        moments = [begins + length * (index + 0.5) / _SAMPLES_IN_A_STRETCH for index in range(_SAMPLES_IN_A_STRETCH)]
        own = series[bisect.bisect_left(times, begins) : bisect.bisect_left(times, begins + length)]
        stretches.append([*(value_at(series, moment) for moment in moments), *(value for _, value in own)])
    return stretches
