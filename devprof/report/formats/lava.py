"""The report for a LAVA job: a test-case signal for each result, and one for each of its totals."""

import re

from devprof.model import Result, Run
from devprof.model.verdicts import Verdict
from devprof.report.content import exports, summary
from devprof.report.content.names import Numbering, stable_name
from devprof.report.content.outcome import outcome_of, untold_failure


def _word(verdict: Verdict) -> str:
    if verdict is Verdict.PASS:
        return "pass"
    return "fail" if verdict is Verdict.FAIL else "unknown"


def _case_id(result: Result, numbering: Numbering) -> str:
    label = result.folder or stable_name(result)
    name = numbering.unique(re.sub(r"[^A-Za-z0-9.]+", "-", label).strip("-") or "devprof")
    if summary.is_emulated(result):
        return f"{name}-emulated"
    return name


def render(run: Run) -> str:
    signals, numbering = [], Numbering("-")
    for result in run.results:
        case = _case_id(result, numbering)
        signals.append(f"TEST_CASE_ID={case} RESULT={_word(outcome_of(result))}")
        for key, value, outcome in exports.totals(result):
            signals.append(f"TEST_CASE_ID={case}-{key} RESULT={_word(outcome)} UNITS=bytes MEASUREMENT={value}")
    if untold_failure(run):
        signals.append(f"TEST_CASE_ID={numbering.unique('devprof-run')} RESULT=fail")
    return "".join(f"<LAVA_SIGNAL_TESTCASE {signal}>\n" for signal in signals)
