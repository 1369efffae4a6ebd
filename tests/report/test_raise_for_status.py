"""A run prints briefly, and fails a test with its verdict's own line."""

import pytest
from msgspec.structs import replace
from report.samples import GROWING, MIB, RADIO

from devprof import api
from devprof.errors import LinkLost
from devprof.model import Code, Finding, Run

OVER = replace(RADIO, fit=replace(RADIO.fit, verdict="does-not-fit", margin_bytes=-MIB)).adding(
    Finding.of(Code.OVER_BUDGET, "Too much.")
)


def failure_of(run, **options):
    with pytest.raises(api.RunFailed) as raised:
        run.raise_for_status(**options)
    return raised.value


def test_a_failed_run_raises_with_the_line_that_its_report_begins_with():
    run = Run(run_dir="/runs/1", results=(RADIO, OVER))
    line = api.report(Run(results=(OVER,))).splitlines()[0]
    assert str(failure_of(run)).splitlines() == [line, "  over-budget: Too much.", "Saved in /runs/1"]
    assert str(failure_of(OVER)).startswith(line) and str(OVER) == line


@pytest.mark.parametrize(
    ("run", "exit_code", "reason"),
    [
        (Run(results=(RADIO.adding(Finding.of(Code.BUDGET_UNCHECKED, "Not known.")),)), 1, "Not known."),
        (Run(results=(RADIO.failing(LinkLost("No answer."), "run"),)), 4, "No answer."),
        (Run(results=(replace(RADIO, status="crashed"),)), 5, "CRASHED"),
        (Run(results=(RADIO,), complete=False), 1, "not complete"),
        (Run(), 1, "no results"),
    ],
)
def test_whatever_did_not_pass_raises(run, exit_code, reason):
    failure = failure_of(run)
    assert failure.exit_code == exit_code and reason in str(failure)


def test_an_open_question_raises_unless_only_the_exit_code_is_to_count():
    Run(results=(RADIO,)).raise_for_status()
    Run(results=(GROWING,)).raise_for_status(strict=False)
    assert str(failure_of(GROWING)).startswith("GROWS  radio on board")


def test_a_run_of_many_results_prints_briefly_with_the_worst_first():
    shown = repr(Run(command="farm", results=(*[RADIO] * 99, OVER)))
    assert shown.startswith("<Run farm, exit code 1: <Result OVER BUDGET  radio") and shown.endswith(", 97 more>")
    assert len(shown) < 400
