"""The result of measuring one input: the measured execution, and the passes of --deep that lie beside it."""

from pathlib import Path

from msgspec.structs import replace

from devprof.analysis import touch
from devprof.analysis.execution import ProfiledExecution, analyse_execution
from devprof.analysis.faults import guards, unhooked_rerun
from devprof.analysis.faults.seen_failures import failures_of, with_failures
from devprof.analysis.fit.fit import with_measured_fit
from devprof.analysis.growth.time_until_full import with_time_until_full
from devprof.analysis.ledger.rss import with_control
from devprof.analysis.reconcile.rss_prediction import prediction_findings
from devprof.analysis.savings import with_savings
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.folder import ExecutionFolder, SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.snapshot import Snapshot
from devprof.engines.runner_output import profiled_layers
from devprof.model import Code, Execution, Finding, Result

# The folders of the extra passes, inside that of the measured execution.
CONTROL_PASS, TOUCH_PASS, LAYERS_PASS, UNHOOKED_PASS = "control", "touch", "layers", "alone"
PASSES = (CONTROL_PASS, TOUCH_PASS, LAYERS_PASS, UNHOOKED_PASS, *guards.PASSES.values())
# The folder of an attempt that had failed when it was cut short, before a retry or --resume.
EARLIER_ATTEMPT = "earlier-attempt"
_NOT_MEASURED = {
    CONTROL_PASS: Code.CONTROL_NOT_MEASURED,
    TOUCH_PASS: Code.TOUCH_NOT_MEASURED,
    LAYERS_PASS: Code.LAYERS_NOT_MEASURED,
}


def has_measured_buffers(result: Result) -> bool:
    """Says whether there are buffers that the touch pass can watch.

    A model's buffers are sums of many blocks, and have no address at which to watch them.
    """
    return result.engine is None and any(buffer.measured_bytes for buffer in result.buffers)


def _ended_alike(ending: Ending, measured: Execution) -> bool:
    if measured.stopped:
        return ending.timed_out
    return ending.exit_status == measured.exit_status


def _with_unusable_pass(result: Result, name: str, evidence: Evidence) -> Result | None:
    """Returns the result with the reason why a pass cannot be used, or None if it ended as the measured run did."""
    if evidence.lost:
        return result.failing(evidence.lost.as_error(), "run")
    if evidence.ending and result.run and _ended_alike(evidence.ending, result.run):
        return None
    message = f"The {name} pass ended differently from the measured run, and is left out; see {name}/output.txt."
    return result.adding(Finding.of(_NOT_MEASURED[name], message, severity="warning"))


def _with_failures_of_pass(result: Result, name: str, saved: SavedExecution) -> Result:
    """Returns the result with the failures of a pass in which nothing of devprof's stood in the program's way.

    Its exit status is left aside: a program may well refuse to do its work twice.
    """
    failures = [failure for failure in failures_of(analyse_execution(saved)) if failure.code != Code.EXIT_STATUS]
    return with_failures(result, failures, f"the {name} pass")


def _with_passes(result: Result, folder: Path) -> Result:
    """Returns the result with the figures of the control, layers and touch passes in `folder`."""
    if (control := ExecutionFolder(folder / CONTROL_PASS)).is_whole:
        evidence = (saved := control.load()).evidence
        result = _with_failures_of_pass(result, CONTROL_PASS, saved)
        unusable = _with_unusable_pass(result, CONTROL_PASS, evidence)
        result = unusable or with_control(result, Snapshot.parse(evidence.snapshot))
    if (profiled := ExecutionFolder(folder / LAYERS_PASS)).is_whole:
        evidence = (saved := profiled.load()).evidence
        result = _with_failures_of_pass(result, LAYERS_PASS, saved)
        unusable = _with_unusable_pass(result, LAYERS_PASS, evidence)
        result = unusable or replace(result, layers=profiled_layers(evidence.output) or result.layers)
    if result.engine:
        return result
    if (touched := ExecutionFolder(folder / TOUCH_PASS)).is_whole:
        evidence = touched.load().evidence
        unusable = _with_unusable_pass(result, TOUCH_PASS, evidence)
        return unusable or touch.with_touch_pass(result, Capture.parse(evidence.capture))
    return result.adding(touch.NOT_MEASURED)


def analyse_first_pass(saved: SavedExecution, parsed: ProfiledExecution | None = None) -> Result:
    """Returns the result of the measured execution, with its verdict and without any further pass."""
    result = with_time_until_full(with_measured_fit(analyse_execution(saved, parsed), saved))
    return result.adding(*prediction_findings(result))


def _with_unhooked_rerun(hooked: Result, saved: SavedExecution, folder: ExecutionFolder) -> Result:
    """Returns the result of a failed run, given its rerun without the hooks if `folder` holds one."""
    if not folder.is_whole:
        if not saved.metadata.rerun and unhooked_rerun.may_be_caused_by_hooks(hooked, saved):
            return unhooked_rerun.without_rerun(hooked)
        return hooked
    return unhooked_rerun.with_rerun(hooked, saved, analyse_first_pass(folder.load()))


def _with_earlier_attempt(result: Result, folder: Path) -> Result:
    """Returns the result with the failures of the earlier attempt in `folder`.

    If the measured execution of that one had failed, its figures stand too.
    """
    first = analyse_first_pass(ExecutionFolder(folder).load())
    if failures_of(first) and not (first.error or result.error):
        stacks_file = first.stacks_file and f"{EARLIER_ATTEMPT}/{first.stacks_file}"
        result = with_failures(replace(first, stacks_file=stacks_file), failures_of(result), "the later attempt")
    result = with_failures(result, failures_of(analyse_measurement(folder)), "an earlier attempt")
    message = f"The job had failed in an earlier attempt, and that stands. Its evidence is in {EARLIER_ATTEMPT}/."
    return result.adding(Finding.of(Code.FAILED_EARLIER, message))


def analyse_measurement(folder: Path, *, suggest_deep: bool = True) -> Result:
    """Returns the result of the execution in `folder`, with all the passes that lie beside it."""
    saved = ExecutionFolder(folder).load()
    return with_further_passes(analyse_first_pass(saved), saved, folder, suggest_deep=suggest_deep)


def with_further_passes(first: Result, saved: SavedExecution, folder: Path, *, suggest_deep: bool) -> Result:
    """Returns the result of the `first` pass, with all the passes that lie beside it in `folder`."""
    result = first
    if not first.ran_to_end:
        result = _with_unhooked_rerun(first, saved, ExecutionFolder(folder / UNHOOKED_PASS))
    elif saved.metadata.deep and not saved.metadata.unhooked:
        result = _with_passes(first, folder)
    elif suggest_deep and not saved.metadata.deep and has_measured_buffers(first):
        message = "Add --deep to find the memory that inference never touches."
        result = first.adding(Finding.of(Code.DEEP_SUGGESTED, message))
    elif suggest_deep and saved.metadata.ledger_spec and saved.metadata.ledger_spec.profiles_layers:
        message = "Add --deep for the layers as the engine runs them, each with its time."
        result = first.adding(Finding.of(Code.LAYERS_NOT_TIMED, message))
    if saved.metadata.deep and result.error is None and not result.engine:
        result = guards.with_guard_passes(result, first, saved, folder)
    if ExecutionFolder(folder / EARLIER_ATTEMPT).is_whole:
        result = _with_earlier_attempt(result, folder / EARLIER_ATTEMPT)
    return with_savings(result)
