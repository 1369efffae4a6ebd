"""Runs the leak test."""

import time
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.assemble import assemble
from devprof.analysis.leak.growth import growth_by_site
from devprof.analysis.leak.system import judge_leak
from devprof.base.deadline import pause
from devprof.board.sample import take_sample
from devprof.capture.evidence import Reading
from devprof.jobs.bench import Bench
from devprof.jobs.measure import fingerprint, measure_case, ran_through
from devprof.model import Finding, Growth, Result
from devprof.runs import store

_WARM_UP_RUNS = 3
_IDLE_READINGS = 10
# The kernel frees a dead process's structures after a grace period.
_SETTLE_SECONDS = 0.1


def _inside_process(bench: Bench, first: Result, folder: Path) -> tuple[tuple[Growth, ...], list[Finding]]:
    if first.debug_info is None:
        return (), []
    case = bench.cases[0]
    repeats = 32 if first.run and (first.run.seconds or 0) < 2 else 8
    (arguments,) = bench.send(case)
    execution = bench.execution(
        case, arguments, folder / "repeats", extra={"DEVPROF_REPEAT": str(repeats)}, repeats=2 * repeats
    )
    evidence = bench.run(execution, f"repeating inference and set-up {repeats} times in one process")
    if evidence.lost:
        raise evidence.lost
    growth, tested = growth_by_site(evidence.capture, bench.context.locate)
    if missing := [work for work in ("inference", "cycle") if work not in tested]:
        message = f"Repeating the {' and the '.join(missing)} inside one process did not work; see repeats/output.txt."
        return growth, [Finding(code="in-process-not-tested", severity="warning", message=message)]
    return growth, []


def leak_test(bench: Bench, folder: Path, runs: int) -> Result:
    checkpoint = store.Checkpoint(folder, Reading, fingerprint(bench))
    first = store.saved_result(folder / "first")
    if first is None:
        first = measure_case(bench, bench.cases[0], folder / "first", doing="measuring one run")
        if not ran_through(first):
            return first
        growth, findings = _inside_process(bench, first, folder)
        first = judge_leak(
            replace(first, findings=tuple(f for f in first.findings if f.code != "deep-suggested")), [], growth
        ).adding(*findings)
        store.save_result(folder / "first", first)
    growth = first.leak.in_process if first.leak else ()
    if (done := sum(reading.kind == "run" for reading in checkpoint.entries)) < runs and (
        failed := _repeat(bench, checkpoint, done, runs, folder)
    ):
        return failed
    return judge_leak(first, checkpoint.entries, growth)


def _repeat(bench: Bench, checkpoint: store.Checkpoint[Reading], done: int, runs: int, folder: Path) -> Result | None:
    """Adds one session's readings to the checkpoint. Returns a result only if the program fails."""
    arguments = bench.send(*bench.cases[:runs])
    boot_id = bench.result.board.boot_id if bench.result.board else None
    normal = None

    def run(index: int) -> Result | None:
        nonlocal normal
        case = bench.cases[index % len(arguments)]
        execution = bench.execution(case, arguments[index % len(arguments)], folder / "failure", dormant=True)
        ending = execution.wait(follow=False)
        normal = ending.exit_status if normal is None and ending.exit_status in (0, 1) else normal
        if ending.exit_status is None or ending.exit_status != normal:
            failed = assemble(bench.result, execution.collect(ending), bench.context_for(case))
            message = f"That was in run {index + 1} of the leak test; {max(0, index)} runs are kept for --resume."
            return failed.adding(Finding(code="leak-test-stopped", severity="error", message=message))
        execution.clear()
        pause(_SETTLE_SECONDS)
        return None

    def read(kind: str) -> None:
        checkpoint.append(Reading(kind=kind, boot_id=boot_id, sample=take_sample(bench.session)))

    bench.task.stage("run", "warming up")
    started = time.monotonic()
    for _ in range(_WARM_UP_RUNS):
        if failed := run(done):
            return failed
    period = (time.monotonic() - started) / _WARM_UP_RUNS
    if not any(reading.kind == "start" for reading in checkpoint.entries):
        bench.task.stage("run", "watching the idle board, as a control")
        for index in range(_IDLE_READINGS + 1):
            read("idle" if index else "idle-start")
            pause(min(period, 1))
    read("start")
    bench.task.stage("run", f"running {runs} times")
    for index in range(done, runs):
        bench.task.advance(index, runs, "runs")
        if failed := run(index):
            return failed
        read("run")
    return None
