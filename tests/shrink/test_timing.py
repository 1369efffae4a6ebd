"""Which of the times that the probes print are reported, and how they are judged."""

import pytest

from devprof.engines.blueoil.shrink.observation import Observation
from devprof.engines.blueoil.shrink.timing import time_both
from devprof.model import Result, Shrink, ShrinkFigures
from devprof.runs.shrink import _held_to_slowdown


def program(sleeping, *spinning):
    """Stands in for a probe that prints these times, and fails if it is run more often."""
    times = {False: [sleeping], True: list(spinning)}
    return lambda experiment: Observation(seconds=times[experiment.may_spin].pop(0))


@pytest.mark.parametrize(
    ("original", "copy", "expected"),
    [
        pytest.param((0.0015, 0.0011, 0.0010), (0.0019, 0.0009, 0.0012), (0.0010, 0.0009), id="idle"),
        pytest.param((0.0015, 0.243, 0.25), (0.0014, 0.24, 0.0009), (0.0015, 0.0014), id="original-starved"),
        pytest.param((0.0015, 0.0010, 0.25), (0.0014, 0.24, 0.243), (0.0015, 0.0014), id="copy-starved"),
        pytest.param((0.002, 0.001, 0.001), (0.004, 0.003, 0.003), (0.001, 0.003), id="copy-really-slower"),
        pytest.param((2.0,), (1.9,), (2.0, 1.9), id="long-is-timed-once"),
        pytest.param((0.1, 0.1, 0.1), (None, None, None), None, id="no-time"),
    ],
)
def test_both_times_come_from_one_way_of_waiting(original, copy, expected):
    assert time_both(program(*original), program(*copy), 2) == expected


@pytest.mark.parametrize(("after", "exit_code"), [(0.0102, 0), (0.0103, 1)])
def test_a_copy_is_held_to_the_allowed_slowdown(after, exit_code):
    shrink = Shrink(project="net.prj", before=ShrinkFigures(seconds=0.01), after=ShrinkFigures(seconds=after))
    result = _held_to_slowdown(Result(shrink=shrink), 0.025)
    assert result.exit_code == exit_code
    assert ["2.5% more is allowed" in finding.message for finding in result.findings] == [True] * exit_code
