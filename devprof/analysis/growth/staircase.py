"""Finds memory that is taken in steps and never given back."""

import itertools
import statistics
from typing import NamedTuple

from devprof.analysis.growth.series import Series, stretches_of

# The time is cut into this many slices. A rise over neighbouring slices is one step.
_SLICES = 96
# A slice that gains less than this share of the whole gain is part of no step.
_LEAST_SHARE = 0.01
_FEWEST_STEPS = 4
# The steps must make up this share of the gain. The slices cut an even rise into steps that have only a part of it.
_LEAST_IN_STEPS = 0.9
# Steps are regular if no size and no pause is off from their mean by more than this factor.
_IRREGULARITY = 1.5


class _Step(NamedTuple):
    """A lasting rise of so many `bytes` between two moments, in seconds."""

    start: float
    end: float
    bytes: int


def _floor(series: Series, start: float, end: float) -> list[int]:
    """Returns for each slice the level below which the series never falls again."""
    lows = [min(values) for values in stretches_of(series, start, end, _SLICES)]
    return list(itertools.accumulate(reversed(lows), min))[::-1]


def _lasting_steps(floor: list[int], start: float, end: float) -> list[_Step]:
    """Returns the rises of the floor."""
    least, length, steps = _LEAST_SHARE * (floor[-1] - floor[0]), (end - start) / _SLICES, []
    for rises, group in itertools.groupby(range(_SLICES - 1), lambda index: floor[index + 1] - floor[index] > least):
        if rises:
            slices = list(group)
            first, last = slices[0], slices[-1] + 1
            steps.append(_Step(start + first * length, start + last * length, floor[last] - floor[first]))
    return steps


def staircase_rate(series: Series, start: float, end: float, least_gain: int) -> float | None:
    """Returns the bytes a second of regular steps that go on from `start` to `end`, or None if there are none such."""
    floor = _floor(series, start, end)
    steps = _lasting_steps(floor, start, end)
    sizes = [step.bytes for step in steps]
    if len(steps) < _FEWEST_STEPS or sum(sizes) < max(least_gain, _LEAST_IN_STEPS * (floor[-1] - floor[0])):
        return None
    size, period = statistics.fmean(sizes), (steps[-1].end - steps[0].end) / (len(steps) - 1)
    pauses = [after - before for before, after in itertools.pairwise((start, *(step.end for step in steps), end))]
    is_regular = all(size / _IRREGULARITY <= one <= size * _IRREGULARITY for one in sizes)
    return size / period if is_regular and max(pauses) <= period * _IRREGULARITY else None


def may_step_again(series: Series, end: float) -> bool:
    """Says whether the series has been level for too short a time, beside its pauses before, to have settled."""
    steps = _lasting_steps(_floor(series, 0, end), 0, end)
    if not steps:
        return False
    pauses = [steps[0].start, *(after.start - before.end for before, after in itertools.pairwise(steps))]
    return end - steps[-1].end < _IRREGULARITY * max(pauses)
