"""The report for a LAVA job: a test-case signal for each result, and one for each of its totals."""

import re

from devprof.model import Result, Run
from devprof.report.content import summary
from devprof.report.content.names import Numbering, lasting_name

# The total that each kind of budget limits.
_BUDGETED = {"rss": "peak-rss", "anonymous": "peak-anonymous", "heap": "peak-heap"}
# The code of the finding that fails each of the other totals.
_FAILED_BY = {
    "margin": "over-budget",
    "estimated": "estimate-mismatch",
    "leak-per-run": "leak",
}


def _case_id(result: Result, numbering: Numbering) -> str:
    label = result.folder or lasting_name(result)
    name = numbering.unique(re.sub(r"[^A-Za-z0-9.]+", "-", label).strip("-") or "devprof")
    if summary.is_emulated(result):
        return f"{name}-emulated"
    return name


def _outcome(result: Result, total: str) -> str:
    codes = {finding.code for finding in summary.errors(result)}
    if _FAILED_BY.get(total) in codes:
        return "fail"
    is_budgeted = total == _BUDGETED[result.budget_on or "rss"]
    if is_budgeted and "over-budget" in codes:
        return "fail"
    if is_budgeted and "budget-unchecked" in codes:
        return "unknown"
    if result.status in ("ok", "failed"):
        return "pass"
    return "unknown"


def render(run: Run) -> str:
    signals, numbering = [], Numbering("-")
    for result in run.results:
        case = _case_id(result, numbering)
        overall = "fail" if result.exit_code else "pass"
        signals.append(f"TEST_CASE_ID={case} RESULT={overall}")
        for total, value in summary.totals(result).items():
            outcome = _outcome(result, total)
            signals.append(f"TEST_CASE_ID={case}-{total} RESULT={outcome} UNITS=bytes MEASUREMENT={value}")
    return "".join(f"<LAVA_SIGNAL_TESTCASE {signal}>\n" for signal in signals)
