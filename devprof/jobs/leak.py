"""Runs the leak test."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.execution import analyse_execution
from devprof.analysis.faults.seen_failures import failures_of
from devprof.analysis.growth.leak.in_process import Repeats, inside_process
from devprof.analysis.growth.leak.outputs import with_wrong_outputs
from devprof.analysis.growth.leak.result import judge_leak
from devprof.analysis.measurement import analyse_measurement
from devprof.base.deadline import pause
from devprof.base.files import write_atomically
from devprof.base.text import log_lines, natural_key
from devprof.board.execute import BoardProcess
from devprof.board.sample import take_sample
from devprof.capture.evidence import Reading, ReadingKind
from devprof.capture.folder import ExecutionFolder, SavedExecution, Stream
from devprof.capture.names import Names
from devprof.engines.output_patterns import OutputPatterns
from devprof.jobs.context import JobContext, RunMode, SentCase, execute, launch_of, save_evidence, send
from devprof.jobs.fingerprint import open_checkpoint
from devprof.jobs.measure import measure_case, relative_to_job
from devprof.jobs.procedure import Procedure
from devprof.model import Code, Finding, Result
from devprof.store import run_folder
from devprof.store.checkpoint import Checkpoint, read_entries

# The folders of the measured run, of the one that repeats its work inside the process, and of a run that failed.
_FIRST, _REPEATS, _FAILURE = "first", "repeats", "failure"
# The folder that keeps what each run printed whose output was wrong.
_WRONG_OUTPUTS = "wrong-outputs"
_WARM_UP_RUNS = 3
_IDLE_READINGS = 10
# The kernel frees a dead process's structures after a grace period.
_SETTLE_SECONDS = 0.1


def _finished_runs(readings: Sequence[Reading]) -> int:
    return sum(reading.kind == "run" for reading in readings)


def _repeat_inside_process(context: JobContext, first: Result, folder: Path) -> None:
    is_quick = first.run is not None and (first.run.seconds or 0) < 2
    repeats = 32 if is_quick else 8
    (sent,) = send(context, context.cases[:1])
    mode = RunMode(variables={"DEVPROF_REPEAT": str(repeats)}, timeout_factor=2 * repeats)
    evidence = execute(context, sent, mode, folder, f"repeating inference and set-up {repeats} times in one process")
    if evidence.lost:
        raise evidence.lost.as_error()


def _saved_repeats(folder: Path) -> Repeats | None:
    repeats = ExecutionFolder(folder / _REPEATS)
    if not repeats.is_whole:
        return None
    saved = repeats.load()
    return Repeats(saved, analyse_execution(saved))


def _leak_verdict(first: Result, readings: Sequence[Reading], folder: Path) -> Result:
    """Returns the result of the run that failed if one did, and else the first run's with the test's verdict."""
    failure = ExecutionFolder(folder / _FAILURE)
    if failure.is_whole:
        done = _finished_runs(readings)
        message = f"That was in run {done + 1} of the leak test."
        stopped = Finding.of(Code.LEAK_TEST_STOPPED, message)
        return replace(analyse_execution(failure.load()), stacks_file=None).adding(stopped)
    return judge_leak(first, readings, inside_process(first, _saved_repeats(folder)))


def _verdict(first: Result, readings: Sequence[Reading], folder: Path, patterns: OutputPatterns) -> Result:
    """Returns the test's result, with the runs whose output was wrong."""
    result = _leak_verdict(first, readings, folder)
    wrong = sorted((folder / _WRONG_OUTPUTS).glob("*.txt"), key=lambda path: natural_key(path.name))
    if not wrong:
        return result
    return with_wrong_outputs(result, [path.stem for path in wrong], log_lines(wrong[0]), patterns)


class _Runner:
    """Runs the program again and again with its hooks disabled, and adds one session's readings to the checkpoint."""

    def __init__(
        self, context: JobContext, runs: int, checkpoint: Checkpoint[Reading], folder: Path, first: Result
    ) -> None:
        self._context, self._runs, self._checkpoint, self._folder = context, runs, checkpoint, folder
        self._task = context.session.task
        self._cases = send(context, context.cases[:runs])
        self._first_status = first.run.exit_status if first.run else None

    def _ended_well(self, result: Result, sent: SentCase) -> bool:
        """Says whether a run ended as it should.

        Some harnesses exit with 1 when they have no expected output. Only the measured run could tell that.
        """
        if result.ran_to_end:
            return True
        status = result.run.exit_status if result.run else None
        return not sent.metadata.checked and status == self._first_status == 1

    def _run(self, index: int, name: str) -> bool:
        """Runs the program once, and returns whether the test can go on.

        The evidence of a run that failed is saved. So is a wrong output, after which the test goes on.
        """
        sent = self._cases[index % len(self._cases)]
        streams: dict[Stream, bytes] = {}
        launch = launch_of(self._context, sent, RunMode(hooks_disabled=True))
        process = BoardProcess(self._context.session, launch, streams.__setitem__)
        evidence = process.collect(process.wait(follow=False))
        result = analyse_execution(SavedExecution(sent.metadata, evidence, Names()))
        if not self._ended_well(result, sent):
            failure = ExecutionFolder(self._folder / _FAILURE)
            failure.begin(sent.metadata)
            for stream, data in streams.items():
                failure.keep(stream, data)
            save_evidence(self._context, evidence, failure)
            return False
        if result.run and result.run.output_check == "failed":
            write_atomically(self._folder / _WRONG_OUTPUTS / f"{name}.txt", evidence.output.encode(), durable=True)
        pause(_SETTLE_SECONDS)
        return True

    def _read(self, kind: ReadingKind) -> None:
        sample = take_sample(self._context.session)
        self._checkpoint.append(Reading(kind=kind, boot_id=self._context.boot_id, sample=sample))

    def _watch_idle_board(self, period: float) -> None:
        self._task.stage("run", "watching the idle board, as a control")
        self._read("idle-start")
        pause(period)
        for _ in range(_IDLE_READINGS):
            self._read("idle")
            pause(period)

    def run_the_rest(self) -> None:
        """Warms up, watches the idle board in the first session, and makes the runs that the checkpoint lacks."""
        done = _finished_runs(self._checkpoint.entries)
        self._task.stage("run", "warming up")
        started = time.monotonic()
        for number in range(1, _WARM_UP_RUNS + 1):
            if not self._run(done, f"warm-up-{number}"):
                return
        if not any(reading.kind == "start" for reading in self._checkpoint.entries):
            self._watch_idle_board(min((time.monotonic() - started) / _WARM_UP_RUNS, 1))
        self._read("start")
        self._task.stage("run", f"running {self._runs} times")
        for index in range(done, self._runs):
            self._task.advance(index, self._runs, "runs")
            if not self._run(index, f"run-{index + 1}"):
                return
            self._read("run")


class LeakTest(Procedure):
    """Measures one run, looks for growth inside the process, and then watches the board over many runs."""

    iterates = True

    def __init__(self, runs: int) -> None:
        self._runs = runs

    def perform(self, context: JobContext, folder: Path) -> Result:
        checkpoint = open_checkpoint(context, folder, Reading, folder / _FIRST)
        failure = ExecutionFolder(folder / _FAILURE)
        # A run that the program itself failed stands. One that timed out, or met a full disk, is made again.
        if not (failure.is_whole and failures_of(analyse_execution(failure.load()))):
            failure.clear()
        first = run_folder.saved_result(folder / _FIRST)
        if first is None:
            first = measure_case(context, context.cases[0], folder / _FIRST, "measuring one run", suggest_deep=False)
            first = relative_to_job(folder, folder / _FIRST, first)
            if not first.ran_to_end:
                return first
            if first.debug_info is not None or context.network.preparer.repeats:  # only devprof's own builds can
                _repeat_inside_process(context, first, folder / _REPEATS)
            run_folder.save_result(folder / _FIRST, first)
        if _finished_runs(checkpoint.entries) < self._runs and not failure.is_whole:
            _Runner(context, self._runs, checkpoint, folder, first).run_the_rest()
        return _verdict(first, checkpoint.entries, folder, context.metadata.patterns)

    def conclude(self, folder: Path) -> Result | None:
        if not ExecutionFolder(folder / _FIRST).is_whole:
            return None
        first = relative_to_job(folder, folder / _FIRST, analyse_measurement(folder / _FIRST, suggest_deep=False))
        if not first.ran_to_end:
            return first
        patterns = ExecutionFolder(folder / _FIRST).load().metadata.patterns
        return _verdict(first, read_entries(folder, Reading), folder, patterns)
