"""Says what a second run, without the hooks, shows about a failure. It never changes the failure or its figures."""

from devprof.base.units import KIB, size
from devprof.capture.folder import SavedExecution
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import ProcessRecord
from devprof.model import Code, Finding, Result
from devprof.model.metrics import DEFAULT

WITHOUT_HOOKS = "this is the second run, without the hooks"
# A smaller table is within what a board's free memory varies by from one run to the next.
_TABLE_THAT_MATTERS = 512 * KIB


def _table_bytes(saved: SavedExecution) -> int:
    """Returns the bytes that the hooks' tables took, in all processes together."""
    return sum(process.table for process in ParsedExecution(saved).capture.all(ProcessRecord))


def may_be_caused_by_hooks(result: Result, saved: SavedExecution) -> bool:
    """Says whether the hooks may have caused the run's failure, so that a rerun without them is worth making."""
    if result.error or saved.metadata.unhooked or result.has(Code.OUT_OF_CMA):
        return False
    if result.status == "out-of-memory":
        return _table_bytes(saved) >= _TABLE_THAT_MATTERS
    return result.status == "crashed"


def without_rerun(result: Result) -> Result:
    """Returns the failed result with a warning that its cause is left open."""
    message = (
        "The hooks may be the cause. The program was not run a second time: --rerun does that without them, and "
        "--no-hooks leaves them out from the start."
    )
    return result.adding(Finding.of(Code.NOT_RUN_ALONE, message))


def _failed_too(hooked: Result, rerun: Result) -> Finding:
    how = "in the same way" if rerun.status == hooked.status else f"as {rerun.status}; see alone/output.txt"
    return Finding.of(Code.FAILS_ALONE, f"It was run a second time, without the hooks, and ended {how}.")


def with_rerun(hooked: Result, saved: SavedExecution, rerun: Result) -> Result:
    """Returns the failed result with a finding that says what the `rerun` showed."""
    if not rerun.ran_to_end:
        return hooked.adding(_failed_too(hooked, rerun))
    peak = DEFAULT.read(rerun)
    message = "A second run, without the hooks, went to its end" + (f" and took {size(peak)}." if peak else ".")
    if hooked.status == "out-of-memory":
        message += f" In the first, their table had taken {size(_table_bytes(saved))}."
    message += (
        " The cause may be the hooks, chance, or something that the first run left behind, so the failure stands. To "
        "measure without the hooks, start afresh with --no-hooks."
    )
    return hooked.adding(Finding.of(Code.MEASURED_ALONE, message))
