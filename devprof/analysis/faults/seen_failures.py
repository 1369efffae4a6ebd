"""Carries a failure that one run of a job has shown over to the result of another."""

from collections.abc import Iterable

from msgspec.structs import replace

from devprof.analysis.faults.diagnosis import Diagnosis, with_diagnosis
from devprof.errors import Status
from devprof.model import Code, Finding, Result

# The errors that are the program's own, however little of its run was seen, with the status that each gives.
_STATUSES: dict[str, Status] = {
    Code.OUT_OF_MEMORY: "out-of-memory",
    Code.SIGNAL: "crashed",
    Code.EXIT_STATUS: "crashed",
    Code.PROCESS_CRASHED: "crashed",
    Code.BACKGROUND_FAILED: "crashed",
    Code.OUTPUT_MISMATCH: "failed",
    Code.OVER_BUDGET: "failed",
    Code.OVERRUN: "failed",
}


def failures_of(result: Result) -> list[Finding]:
    """Returns the errors of a result that a later run cannot undo. A full disk may be the cause of any."""
    if result.has(Code.DISK_FULL):
        return []
    return [finding for finding in result.findings if finding.severity == "error" and finding.code in _STATUSES]


def with_failures(result: Result, failures: Iterable[Finding], where: str) -> Result:
    """Returns the result with those failures of another run that are of a new kind. `where` names that run."""
    known = {finding.code for finding in failures_of(result)}
    for failure in failures:
        if failure.code not in known:
            told = replace(failure, message=f"In {where}: {failure.message}")
            result = with_diagnosis(result, Diagnosis(_STATUSES[failure.code], told))
    return result
