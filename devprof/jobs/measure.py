"""Measures a program on one input."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.execution import ProfiledExecution, stacks_of
from devprof.analysis.faults import guards, unhooked_rerun
from devprof.analysis.faults.seen_failures import failures_of
from devprof.analysis.measurement import (
    CONTROL_PASS,
    EARLIER_ATTEMPT,
    LAYERS_PASS,
    PASSES,
    TOUCH_PASS,
    UNHOOKED_PASS,
    analyse_first_pass,
    analyse_measurement,
    has_measured_buffers,
    with_further_passes,
)
from devprof.base.files import write_atomically
from devprof.board.execute import fetch_folder
from devprof.capture.evidence import Evidence
from devprof.capture.folder import DUMP_ORDER, DUMPS, STACKS_FILE, ExecutionFolder, SavedExecution
from devprof.engines.interface import Case
from devprof.errors import BoardError
from devprof.jobs.context import JobContext, RunMode, execute, send
from devprof.jobs.procedure import Procedure
from devprof.model import STACKS, Result, Stacks

_CONTROL = RunMode(hooks_disabled=True, watched=True)
_LAYERS = RunMode(hooks_disabled=True, variables={"DEVPROF_LAYERS": "1"})
_TOUCH = RunMode(variables={"DEVPROF_TOUCH": "1"})


def _fetch_dumps(context: JobContext, folder: Path) -> None:
    prediction = context.metadata.prediction
    if prediction and prediction.dumps and fetch_folder(context.session, prediction.dumps.folder, folder / DUMPS):
        write_atomically(folder / DUMPS / DUMP_ORDER, "".join(name + "\n" for name in prediction.dumps.order).encode())


def _run_again(context: JobContext, case: Case, mode: RunMode, folder: Path, activity: str) -> Evidence:
    (sent,) = send(context, [case])  # the last run may have changed its files
    return execute(context, sent, mode, folder, activity)


def _deep_passes(first: Result, saved: SavedExecution) -> Iterator[tuple[RunMode, str, str]]:
    """Yields the passes that are worth running after the `first`, each with its folder and its line of progress."""
    if first.ran_to_end and first.rss:
        yield _CONTROL, CONTROL_PASS, "running with the hooks disabled"
    if first.ran_to_end and saved.metadata.ledger_spec and saved.metadata.ledger_spec.profiles_layers:
        yield _LAYERS, LAYERS_PASS, "running with the engine's own profile"
    if first.ran_to_end and has_measured_buffers(first):
        yield _TOUCH, TOUCH_PASS, "finding memory that is never touched"
    if guards.why_not_run(first, saved) is None:
        for side, name in guards.PASSES.items():
            yield RunMode(variables={"DEVPROF_GUARD": side}), name, f"guarding the {side} of each buffer"


def _run_deep_passes(context: JobContext, case: Case, folder: Path, first: Result, saved: SavedExecution) -> None:
    for mode, name, activity in _deep_passes(first, saved):
        if _run_again(context, case, mode, folder / name, activity).lost:
            return


def _rerun_unhooked(context: JobContext, case: Case, folder: Path) -> Evidence:
    """Runs the program again without the hooks, and returns that evidence."""
    context.session.agent.kill_all()  # what the first run left would take the second one's memory
    (sent,) = send(context, [case])
    sent = sent._replace(metadata=replace(sent.metadata, unhooked=unhooked_rerun.WITHOUT_HOOKS))
    return execute(context, sent, _CONTROL, folder / UNHOOKED_PASS, "running again, without the hooks")


def relative_to_job(job_folder: Path, place: Path, result: Result) -> Result:
    """Returns a result that was measured in `place`, with the path of its stacks relative to the job's folder."""
    if result.stacks_file is None:
        return result
    return replace(result, stacks_file=str(place.relative_to(job_folder) / result.stacks_file))


def _is_of_this_program(context: JobContext, execution: ExecutionFolder) -> bool:
    if not execution.is_whole:
        return False
    earlier = execution.load().metadata
    return earlier.build is not None and earlier.build.sha256 == context.staged.build.sha256


def _keep_earlier_failure(context: JobContext, folder: Path) -> None:
    """Sets the evidence of an earlier attempt aside if it shows a failure, unless the program has changed since."""
    aside = folder / EARLIER_ATTEMPT
    if _is_of_this_program(context, ExecutionFolder(aside)):
        return
    shutil.rmtree(aside, ignore_errors=True)
    if _is_of_this_program(context, ExecutionFolder(folder)) and failures_of(analyse_measurement(folder)):
        for name in (*PASSES, "."):
            ExecutionFolder(folder / name).copy_to(aside / name)


def measure_case(context: JobContext, case: Case, folder: Path, activity: str, *, suggest_deep: bool = True) -> Result:
    """Measures one input in `folder`, with the further passes that are asked for or needed.

    `activity` is shown as progress meanwhile.
    """
    if context.keeps_failures:
        _keep_earlier_failure(context, folder)
    for name in PASSES:
        ExecutionFolder(folder / name).clear()
    (sent,) = send(context, [case])
    evidence = execute(context, sent, RunMode(outlasts_interrupt=True), folder, activity)
    saved = ExecutionFolder(folder).load()
    parsed = ProfiledExecution(saved)
    STACKS.save(folder / STACKS_FILE, Stacks.of(stacks_of(parsed)))
    first = analyse_first_pass(saved, parsed)
    if evidence.interrupted:
        return with_further_passes(first, saved, folder, suggest_deep=False)
    try:
        if not evidence.lost:
            _fetch_dumps(context, folder)
        if context.metadata.rerun and unhooked_rerun.may_be_caused_by_hooks(first, saved):
            evidence = _rerun_unhooked(context, case, folder)
        if context.request.deep and not evidence.lost and not context.staged.unhooked:
            _run_deep_passes(context, case, folder, first, saved)
    except BoardError as error:
        result = with_further_passes(first, saved, folder, suggest_deep=False)
        # A program that has failed keeps its status, whatever becomes of the board afterwards.
        return result.failing(error, context.session.task.current) if result.ran_to_end else result
    return with_further_passes(first, saved, folder, suggest_deep=suggest_deep)


class Measurement(Procedure):
    """Runs the program once on one input; with --deep, up to four times more."""

    def __init__(self, *, suggest_deep: bool = True) -> None:
        self._suggest_deep = suggest_deep

    def perform(self, context: JobContext, folder: Path) -> Result:
        return measure_case(context, context.cases[0], folder, "running", suggest_deep=self._suggest_deep)

    def conclude(self, folder: Path) -> Result | None:
        if not ExecutionFolder(folder).is_whole:
            return None
        return analyse_measurement(folder)
