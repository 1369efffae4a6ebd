"""The result of measuring one input: the measured execution, and the passes of --deep that lie beside it."""

from pathlib import Path

from msgspec.structs import replace

from devprof.analysis import touch
from devprof.analysis.execution import analyse_execution
from devprof.analysis.faults import guards, unhooked_rerun
from devprof.analysis.fit.fit import with_measured_fit
from devprof.analysis.growth.steady_growth import with_time_until_full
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
CONTROL_PASS, TOUCH_PASS, ALONE_PASS, LAYERS_PASS = "control", "touch", "alone", "layers"
_NOT_MEASURED = {
    CONTROL_PASS: Code.CONTROL_NOT_MEASURED,
    TOUCH_PASS: Code.TOUCH_NOT_MEASURED,
    LAYERS_PASS: Code.LAYERS_NOT_MEASURED,
}


def ran_through(result: Result) -> bool:
    return result.error is None and result.status in ("ok", "failed")


def has_measured_buffers(result: Result) -> bool:
    """A model's are sums of many blocks, and have no address at which to watch them."""
    return result.engine is None and any(buffer.measured_bytes for buffer in result.buffers)


def _ended_alike(ending: Ending, measured: Execution) -> bool:
    if measured.stopped:
        return ending.timed_out
    return ending.exit_status == measured.exit_status


def _with_unusable_pass(result: Result, name: str, evidence: Evidence) -> Result | None:
    """None if the pass ended as the measured execution did, and so may be believed."""
    if evidence.lost:
        return result.failing(evidence.lost.as_error(), "run")
    if evidence.ending and result.run and _ended_alike(evidence.ending, result.run):
        return None
    message = f"The {name} pass ended differently from the measured run, and is left out; see {name}/output.txt."
    return result.adding(Finding.of(_NOT_MEASURED[name], message, severity="warning"))


def _with_passes(result: Result, folder: Path) -> Result:
    if (control := ExecutionFolder(folder / CONTROL_PASS)).is_whole:
        evidence = control.load().evidence
        unusable = _with_unusable_pass(result, CONTROL_PASS, evidence)
        result = unusable or with_control(result, Snapshot.parse(evidence.snapshot))
    if (profiled := ExecutionFolder(folder / LAYERS_PASS)).is_whole:
        evidence = profiled.load().evidence
        unusable = _with_unusable_pass(result, LAYERS_PASS, evidence)
        result = unusable or replace(result, layers=profiled_layers(evidence.output) or result.layers)
    if result.engine:
        return result
    if (touched := ExecutionFolder(folder / TOUCH_PASS)).is_whole:
        evidence = touched.load().evidence
        unusable = _with_unusable_pass(result, TOUCH_PASS, evidence)
        return unusable or touch.with_touch_pass(result, Capture.parse(evidence.capture))
    return result.adding(touch.NOT_MEASURED)


def analyse_first_pass(saved: SavedExecution) -> Result:
    """The measured execution alone, with its verdict."""
    result = with_time_until_full(with_measured_fit(analyse_execution(saved), saved))
    return result.adding(*prediction_findings(result))


def _with_run_alone(hooked: Result, saved: SavedExecution, second: ExecutionFolder) -> Result:
    if not second.is_whole:
        if not saved.metadata.rerun and unhooked_rerun.may_be_the_hooks_doing(hooked, saved):
            return unhooked_rerun.not_tried_alone(hooked)
        return hooked
    result = analyse_first_pass(second.load())
    if ran_through(result):
        return unhooked_rerun.measured_alone(hooked, saved, result)
    return unhooked_rerun.failed_alone_too(hooked, result)


def analyse_measurement(folder: Path, *, suggest_deep: bool = True) -> Result:
    saved = ExecutionFolder(folder).load()
    result = first = analyse_first_pass(saved)
    if not ran_through(first):
        result = _with_run_alone(first, saved, ExecutionFolder(folder / ALONE_PASS))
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
    return with_savings(result)
