"""The report for a LAVA job: a test-case signal for each result, and one for each of its totals."""

import re

from devprof.model import Result, Run
from devprof.report.content import exports, summary
from devprof.report.content.names import Numbering, stable_name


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
        overall = "fail" if result.exit_code else "pass"
        signals.append(f"TEST_CASE_ID={case} RESULT={overall}")
        for key, value, outcome in exports.totals(result):
            signals.append(f"TEST_CASE_ID={case}-{key} RESULT={outcome} UNITS=bytes MEASUREMENT={value}")
    return "".join(f"<LAVA_SIGNAL_TESTCASE {signal}>\n" for signal in signals)
