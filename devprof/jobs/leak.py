"""Runs the leak test."""

import time
from collections.abc import Sequence
from pathlib import Path

from devprof.analysis.execution import analyse_execution
from devprof.analysis.leak.growth import growth_by_site
from devprof.analysis.leak.system import judge_leak
from devprof.analysis.measurement import analyse_measurement, ran_through
from devprof.base.deadline import pause
from devprof.board.execute import BoardProcess
from devprof.board.sample import take_sample
from devprof.capture.evidence import Ending, Reading, ReadingKind
from devprof.capture.folder import ExecutionFolder
from devprof.capture.hooks import Capture
from devprof.jobs.fingerprint import open_checkpoint
from devprof.jobs.measure import measure_case
from devprof.jobs.procedure import Procedure
from devprof.jobs.ready import Pass, Ready, execute, launch_of, save_evidence, send
from devprof.model import Finding, Result
from devprof.runs import store
from devprof.runs.checkpoint import Checkpoint, read_entries

# The folders of the measured run, of the one that repeats its work inside the process, and of a run that failed.
_FIRST, _REPEATS, _FAILURE = "first", "repeats", "failure"
_REPEATED_WORK = ("inference", "cycle")
_WARM_UP_RUNS = 3
_IDLE_READINGS = 10
# The kernel frees a dead process's structures after a grace period.
_SETTLE_SECONDS = 0.1


def _finished_runs(readings: Sequence[Reading]) -> int:
    return sum(reading.kind == "run" for reading in readings)


def _repeat_inside_process(ready: Ready, first: Result, folder: Path) -> None:
    is_quick = first.run is not None and (first.run.seconds or 0) < 2
    repeats = 32 if is_quick else 8
    (sent,) = send(ready, ready.cases[:1])
    how = Pass(variables={"DEVPROF_REPEAT": str(repeats)}, lengths=2 * repeats)
    evidence = execute(ready, sent, how, folder, f"repeating inference and set-up {repeats} times in one process")
    if evidence.lost:
        raise evidence.lost.as_error()


def _with_growth_inside_process(first: Result, repeats: ExecutionFolder) -> Result:
    if not repeats.is_whole:
        return judge_leak(first, [], ())
    saved = repeats.load()
    growth, tested = growth_by_site(Capture.parse(saved.evidence.capture), saved.names)
    result = judge_leak(first, [], growth)
    if missing := [work for work in _REPEATED_WORK if work not in tested]:
        message = f"Repeating the {' and the '.join(missing)} inside one process did not work; see repeats/output.txt."
        return result.adding(Finding(code="in-process-not-tested", severity="warning", message=message))
    return result


def _verdict(first: Result, readings: Sequence[Reading], failure: ExecutionFolder) -> Result:
    if failure.is_whole:
        done = _finished_runs(readings)
        message = f"That was in run {done + 1} of the leak test; {done} runs are kept for --resume."
        stopped = Finding(code="leak-test-stopped", severity="error", message=message)
        return analyse_execution(failure.load()).adding(stopped)
    return judge_leak(first, readings, first.leak.in_process if first.leak else ())


class _Runner:
    """Runs the program again and again with its hooks dormant, and adds one session's readings to the checkpoint."""

    def __init__(self, ready: Ready, runs: int, checkpoint: Checkpoint[Reading], failure: ExecutionFolder) -> None:
        self._ready, self._runs, self._checkpoint, self._failure = ready, runs, checkpoint, failure
        self._task = ready.session.task
        self._cases = send(ready, ready.cases[:runs])
        self._usual_status: int | None = None

    def _is_usual(self, ending: Ending) -> bool:
        """Some harnesses exit with 1 for a wrong output, which is fine if they do so every time."""
        if self._usual_status is None and ending.exit_status in (0, 1):
            self._usual_status = ending.exit_status
        return ending.exit_status is not None and ending.exit_status == self._usual_status

    def _run(self, index: int) -> bool:
        """False if the program failed; its evidence is then saved."""
        sent = self._cases[index % len(self._cases)]
        process = BoardProcess(
            self._ready.session, launch_of(self._ready, sent, Pass(dormant=True)), self._failure.keep
        )
        ending = process.wait(follow=False)
        if not self._is_usual(ending):
            self._failure.begin(sent.facts)
            save_evidence(self._ready, process.collect(ending), self._failure)
            return False
        process.clear()
        pause(_SETTLE_SECONDS)
        return True

    def _read(self, kind: ReadingKind) -> None:
        sample = take_sample(self._ready.session)
        self._checkpoint.append(Reading(kind=kind, boot_id=self._ready.boot_id, sample=sample))

    def _watch_idle_board(self, period: float) -> None:
        self._task.stage("run", "watching the idle board, as a control")
        self._read("idle-start")
        pause(period)
        for _ in range(_IDLE_READINGS):
            self._read("idle")
            pause(period)

    def run_the_rest(self) -> None:
        done = _finished_runs(self._checkpoint.entries)
        self._task.stage("run", "warming up")
        started = time.monotonic()
        for _ in range(_WARM_UP_RUNS):
            if not self._run(done):
                return
        if not any(reading.kind == "start" for reading in self._checkpoint.entries):
            self._watch_idle_board(min((time.monotonic() - started) / _WARM_UP_RUNS, 1))
        self._read("start")
        self._task.stage("run", f"running {self._runs} times")
        for index in range(done, self._runs):
            self._task.advance(index, self._runs, "runs")
            if not self._run(index):
                return
            self._read("run")


class LeakTest(Procedure):
    """Measures one run, looks for growth inside the process, and then watches the board over many runs."""

    iterates = True
    takes_turns = True

    def __init__(self, runs: int) -> None:
        self._runs = runs

    def perform(self, ready: Ready, folder: Path) -> Result:
        checkpoint = open_checkpoint(ready, folder, Reading, folder / _FIRST)
        failure = ExecutionFolder(folder / _FAILURE)
        failure.clear()
        first = store.saved_result(folder / _FIRST)
        if first is None:
            first = measure_case(ready, ready.cases[0], folder / _FIRST, "measuring one run", suggest_deep=False)
            if not ran_through(first):
                return first
            if first.debug_info is not None:  # only a program that devprof built can repeat its work
                _repeat_inside_process(ready, first, folder / _REPEATS)
            first = _with_growth_inside_process(first, ExecutionFolder(folder / _REPEATS))
            store.save_result(folder / _FIRST, first)
        if _finished_runs(checkpoint.entries) < self._runs:
            _Runner(ready, self._runs, checkpoint, failure).run_the_rest()
        return _verdict(first, checkpoint.entries, failure)

    def conclude(self, folder: Path) -> Result | None:
        if not ExecutionFolder(folder / _FIRST).is_whole:
            return None
        first = analyse_measurement(folder / _FIRST, suggest_deep=False)
        if not ran_through(first):
            return first
        first = _with_growth_inside_process(first, ExecutionFolder(folder / _REPEATS))
        return _verdict(first, read_entries(folder, Reading), ExecutionFolder(folder / _FAILURE))
