"""Whether a failure is the program's own. A second run, without the hooks, tells."""

from msgspec.structs import replace

from devprof.base.units import KIB, size
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.records import ProcessRecord
from devprof.model import Code, Finding, Result

WITHOUT_HOOKS = "the program fails with the hooks, and was measured without them"
# A smaller table is within what a board's free memory varies by from one run to the next.
_TABLE_THAT_MATTERS = 512 * KIB


def _table_bytes(saved: SavedExecution) -> int:
    return sum(process.table for process in Capture.parse(saved.evidence.capture).all(ProcessRecord))


def may_be_the_hooks_doing(result: Result, saved: SavedExecution) -> bool:
    if result.error or saved.metadata.unhooked:
        return False
    if result.status == "out-of-memory":
        return _table_bytes(saved) >= _TABLE_THAT_MATTERS
    return result.status == "crashed"


def not_tried_alone(result: Result) -> Result:
    message = "The hooks may be the cause. It was not run again without them, since --no-rerun was given."
    return result.adding(Finding.of(Code.NOT_RUN_ALONE, message))


def failed_alone_too(hooked: Result, alone: Result) -> Result:
    if alone.status == hooked.status:
        message = "It was run a second time, without the hooks, and ended in the same way."
    else:
        message = f"It was run a second time, without the hooks, and ended as {alone.status}; see alone/output.txt."
    return hooked.adding(Finding.of(Code.FAILS_ALONE, message))


def measured_alone(hooked: Result, saved: SavedExecution, alone: Result) -> Result:
    """The result of the second run, which went well, with what happened in the first."""
    if hooked.status == "out-of-memory":
        what = f"With the hooks it ran out of memory; their table had taken {size(_table_bytes(saved))}."
    else:
        failure = next(finding for finding in hooked.findings if finding.code in (Code.SIGNAL, Code.EXIT_STATUS))
        what = f"With the hooks it failed, which may also have been chance: {failure.message}"
    message = f"These are the figures of a second run, without the hooks. {what}"
    alone = replace(alone, transfer=hooked.transfer)
    return alone.adding(Finding.of(Code.MEASURED_ALONE, message))
