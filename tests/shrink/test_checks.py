"""Each check of the proof, on made-up results and made-up output of the probes."""

import pytest

from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, check_binary
from devprof.model import Execution, Result


def ended(exit_status, output_check):
    return Result(run=Execution(exit_status=exit_status, output_check=output_check))


RIGHT, WRONG, UNCHECKED = ended(0, "passed"), ended(0, "failed"), ended(0, "not-checked")
KILLED = Result(status="crashed", run=Execution(signal=11, output_check="passed"))
NEVER_RAN = Result(status="crashed")


@pytest.mark.parametrize(
    ("original", "copy", "overruns"),
    [(RIGHT, RIGHT, False), (UNCHECKED, UNCHECKED, False), (KILLED, RIGHT, True), (WRONG, RIGHT, True)],
)
def test_a_binary_passes_if_it_ends_as_the_original_or_mends_its_overrun(original, copy, overruns):
    check = check_binary(original, copy, original_overruns=overruns)
    assert (check.name, check.passed, "overruns a buffer" in check.detail) == ("binary", True, overruns)


@pytest.mark.parametrize(
    ("original", "copy", "overruns"),
    [
        (RIGHT, WRONG, False),
        (RIGHT, UNCHECKED, False),
        (RIGHT, ended(1, "passed"), False),
        (RIGHT, KILLED, False),
        (KILLED, KILLED, False),
        (NEVER_RAN, NEVER_RAN, False),
        (KILLED, RIGHT, False),
        (KILLED, KILLED, True),
        (KILLED, WRONG, True),
        (KILLED, UNCHECKED, True),
        (KILLED, ended(1, "passed"), True),
    ],
)
def test_a_binary_that_ends_otherwise_fails(original, copy, overruns):
    with pytest.raises(CheckFailed) as failure:
        check_binary(original, copy, original_overruns=overruns)
    assert (failure.value.check.name, failure.value.check.passed) == ("binary", False)
