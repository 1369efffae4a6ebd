"""Which of the times that the probes print are reported, and how they are judged."""

import pytest

from devprof.engines.blueoil.shrink.proof.observation import Observation
from devprof.engines.blueoil.shrink.proof.timing import time_both
from devprof.model import Result, Shrink, ShrinkFigures
from devprof.runs.shrink import _held_to_slowdown


def program(sleeping, *spinning, processor_seconds=3.0):
    """Stands in for a probe that prints these times, and fails if it is run more often."""
    times = {False: [sleeping], True: list(spinning)}
    return lambda run: Observation(seconds=times[run.may_spin].pop(0), processor_seconds=processor_seconds)


@pytest.mark.parametrize(
    ("original", "copy", "expected"),
    [
        pytest.param((0.0015, 0.0011, 0.0010), (0.0019, 0.0009, 0.0012), (0.0010, 0.0009), id="idle"),
        pytest.param((0.0015, 0.243, 0.25), (0.0014, 0.24, 0.0009), (0.0015, 0.0014), id="original-starved"),
        pytest.param((0.0015, 0.0010, 0.25), (0.0014, 0.24, 0.243), (0.0015, 0.0014), id="copy-starved"),
        pytest.param((0.002, 0.001, 0.001), (0.004, 0.003, 0.003), (0.001, 0.003), id="copy-really-slower"),
        pytest.param((2.0,), (1.9,), (2.0, 1.9), id="long-is-timed-once"),
        pytest.param((0.1,), (None,), None, id="no-time"),
    ],
)
def test_both_times_come_from_one_way_of_waiting(original, copy, expected):
    assert time_both(program(*original), program(*copy), 2) == expected


def test_there_is_no_time_if_an_inference_waited_for_a_core():
    starved = program(0.2, processor_seconds=0.02)
    assert time_both(starved, program(0.011, processor_seconds=0.02), 2) is None
    assert time_both(program(0.011, processor_seconds=0.02), program(0.2, processor_seconds=0.02), 2) is None


def test_a_copy_that_was_not_timed_is_not_called_too_slow():
    result = _held_to_slowdown(Result(shrink=Shrink(project="net.prj")), 0.025)
    assert (result.exit_code, [finding.code for finding in result.findings]) == (0, ["slowdown-not-checked"])


@pytest.mark.parametrize(("after", "exit_code"), [(0.0102, 0), (0.0103, 1)])
def test_a_copy_is_held_to_the_allowed_slowdown(after, exit_code):
    shrink = Shrink(project="net.prj", before=ShrinkFigures(seconds=0.01), after=ShrinkFigures(seconds=after))
    result = _held_to_slowdown(Result(shrink=shrink), 0.025)
    assert result.exit_code == exit_code
    assert ["2.5% more is allowed" in finding.message for finding in result.findings] == [True] * exit_code
