"""Tells from a second run, without the hooks, whether a failure is the program's own."""

from msgspec.structs import replace

from devprof.analysis.faults.crash import crash_finding
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.units import KIB, size
from devprof.capture.folder import SavedExecution
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import ProcessRecord
from devprof.model import Code, Finding, Result

WITHOUT_HOOKS = "the program fails with the hooks, and was measured without them"
# A smaller table is within what a board's free memory varies by from one run to the next.
_TABLE_THAT_MATTERS = 512 * KIB


def _table_bytes(saved: SavedExecution) -> int:
    """Returns the bytes that the hooks' tables took, in all processes together."""
    return sum(process.table for process in ParsedExecution(saved).capture.all(ProcessRecord))


def may_be_caused_by_hooks(result: Result, saved: SavedExecution) -> bool:
    """Says whether the hooks may have caused the run's failure, so that a rerun without them is worth making."""
    if result.error or saved.metadata.unhooked:
        return False
    if result.status == "out-of-memory":
        return _table_bytes(saved) >= _TABLE_THAT_MATTERS
    return result.status == "crashed"


def with_rerun_forbidden(result: Result) -> Result:
    """Returns the failed result with a warning that --no-rerun leaves its cause open."""
    message = "The hooks may be the cause. It was not run again without them, since --no-rerun was given."
    return result.adding(Finding.of(Code.NOT_RUN_ALONE, message))


def with_failed_rerun(hooked: Result, rerun: Result) -> Result:
    """Returns the failed result with a note that the rerun failed too."""
    if rerun.status == hooked.status:
        message = "It was run a second time, without the hooks, and ended in the same way."
    else:
        message = f"It was run a second time, without the hooks, and ended as {rerun.status}; see alone/output.txt."
    return hooked.adding(Finding.of(Code.FAILS_ALONE, message))


def with_figures_of_rerun(hooked: Result, saved: SavedExecution, rerun: Result) -> Result:
    """Returns the result of a rerun that went well, with a warning that says how the hooked run failed."""
    if hooked.status == "out-of-memory":
        what = f"With the hooks it ran out of memory; their table had taken {size(_table_bytes(saved))}."
    else:
        parsed = ParsedExecution(saved)
        crash = crash_finding(saved.metadata, saved.evidence, parsed.capture, SiteNamer(parsed.code, saved.names))
        what = f"With the hooks it failed, which may also have been chance: {crash.message}"
    message = f"These are the figures of a second run, without the hooks. {what}"
    rerun = replace(rerun, transfer=hooked.transfer)
    return rerun.adding(Finding.of(Code.MEASURED_ALONE, message))
