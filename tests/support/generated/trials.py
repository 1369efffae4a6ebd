"""Holds devprof's verdicts on a generated job against the truth."""

import shutil
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof import api
from devprof.analysis.measurement import analyse_measurement
from devprof.capture.folder import METADATA
from devprof.errors import BoardError, InputError
from devprof.model import Result
from support.generated.boards import Cost, QuietBoard, WitnessError
from support.generated.jobs import MIB, Ending, Job, Timing


class Fault(StrEnum):
    """A way in which a trial can go wrong. Without a truth, a trial says nothing of devprof."""

    FALSE_PASS = "false pass"
    FALSE_FAILURE = "false failure"
    UNKNOWN = "unknown"
    WRONG_TOTAL = "wrong total"
    WRONG_BOUNDS = "wrong bounds"
    NO_TRUTH = "no truth"


class Trial(NamedTuple):
    """The outcome for one job: each fault with what shows it, and the figures of the kernel and of devprof.

    `has_bounds` says whether devprof gave its total as a range.
    """

    job: Job
    faults: dict[Fault, str]
    figures: str = ""
    has_bounds: bool = False

    def __str__(self) -> str:
        lines = [str(self.job), self.figures, *(f"{fault}: {detail}" for fault, detail in self.faults.items())]
        return "\n    ".join(filter(None, lines))


def in_mib(size: float | None) -> str:
    return "none" if size is None else f"{size / MIB:.2f} MiB"


def allowed_error(truth: int) -> float:
    """Returns the bytes by which a total may differ from the truth."""
    return max(0.03 * truth, MIB)


def budgets_around(truth: int) -> tuple[int, int]:
    """Returns a budget that is too small and one that is enough, in bytes."""
    distance = max(truth // 10, 2 * MIB)
    return max(truth - distance, 1), truth + distance


def summary_of(result: Result) -> str:
    """Returns the exit code, the status, the verdict and the warnings and errors, for people."""
    codes = [finding.code for finding in result.findings if finding.severity != "info"]
    error = f" ({result.error.message})" if result.error else ""
    return f"exit {result.exit_code}, {result.status}, {result.fit and result.fit.verdict} {codes}{error}"


def _verdict_faults(job: Job, under: Result, over: Result) -> dict[Fault, str]:
    faults = {}
    for is_enough, result in ((False, under), (True, over)):
        verdict = result.fit and result.fit.verdict
        said = f"with a budget {'over' if is_enough else 'under'} the truth, {summary_of(result)}"
        must_fail = not (is_enough and job.ends_well)
        if (must_fail and result.exit_code == 0) or (not is_enough and verdict == "fits"):
            faults[Fault.FALSE_PASS] = said
        elif job.ends_well and verdict == "unknown" and result.ran_to_end:
            faults[Fault.UNKNOWN] = said
        elif not must_fail and result.exit_code != 0:
            faults[Fault.FALSE_FAILURE] = said
    return faults


def _growth_faults(job: Job, result: Result) -> dict[Fault, str]:
    if job.timing is Timing.LEAK and result.growth and result.growth.verdict == "no-growth":
        return {Fault.FALSE_PASS: "a leak is called no-growth"}
    return {}


def faults_of(job: Job, truth: int, under: Result, over: Result) -> dict[Fault, str]:
    """Returns what is wrong with a job's results for a budget `under` the `truth` and one `over` it."""
    faults = _verdict_faults(job, under, over) | _growth_faults(job, over)
    total, bounds = (over.job.total_bytes, over.job.total_bounds) if over.job else (None, None)
    error = allowed_error(truth)
    if bounds and not bounds.least_bytes - error <= truth <= bounds.most_bytes + error:
        faults[Fault.WRONG_BOUNDS] = f"{in_mib(bounds.least_bytes)} to {in_mib(bounds.most_bytes)}"
    if job.has_hidden_buffers:
        return {fault: said for fault, said in faults.items() if fault is not Fault.UNKNOWN}
    if job.may_hide_buffers and under.fit and under.fit.verdict == "does-not-fit":
        faults.pop(Fault.UNKNOWN, None)
    if total is None or abs(total - truth) > error:
        faults[Fault.WRONG_TOTAL] = "there is none" if total is None else f"off by {in_mib(total - truth)}"
    return faults


def figures_of(cost: Cost, result: Result) -> str:
    """Returns the kernel's figure and devprof's, for people."""
    text = f"truth {in_mib(cost.bytes)} (files {in_mib(cost.file_bytes)})"
    if not (memory := result.job):
        return text
    parts = [f"RSS {in_mib(memory.rss_bytes)}", *(f"{part.name} {in_mib(part.bytes)}" for part in memory.outside_rss)]
    text += f"; total {in_mib(memory.total_bytes)} ({', '.join(parts)})"
    if bounds := memory.total_bounds:
        text += f", from {in_mib(bounds.least_bytes)} to {in_mib(bounds.most_bytes)}: {bounds.reason}"
    return text


def truth_of(job: Job, board: QuietBoard) -> Cost:
    """Returns the cost of an unprofiled run, which must agree with the job's construction."""
    least, most = job.constructed_bytes()
    cost = board.cost_of_job([job.launcher, *job.arguments(witnessed=True)], as_root=job.as_root)
    if not least <= cost.bytes <= most:
        raise WitnessError(f"it cost {in_mib(cost.bytes)}, and was built for {in_mib(least)} to {in_mib(most)}")
    return cost


def _duration(job: Job, cost: Cost) -> float | None:
    """Returns the seconds after which a service is stopped, which leave it time to reach its peak."""
    if job.ending is not Ending.STOPPED:
        return None
    if job.timing is Timing.LEAK:
        return 1.2 * job.leak_seconds
    return 3 * cost.seconds + 0.8 + 0.3 * job.workers


def _analysed_with(budget: int, measured: Path) -> Result:
    """Returns the result of a job's evidence, had it been given another budget. The job's own folder stays as it is."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(measured, Path(scratch, "job"))
        for path in copy.rglob("facts.json"):
            METADATA.save(path, replace(METADATA.load(path), budget=budget))
        return analyse_measurement(copy)


def _launched(job: Job, board: QuietBoard, cost: Cost, budget: int, run: Path) -> Result:
    duration = _duration(job, cost)
    request = api.make_request(
        board.folder / job.launcher, arguments=job.arguments(), budget=budget, duration=duration, timeout=240
    )
    (measured,) = api.flash_and_measure(request, board.target(as_root=job.as_root), out=run).results
    if measured.run and ("broken: " in measured.run.output or "peak" not in measured.run.output):
        said = f"{summary_of(measured)}, {measured.run.output[-200:]!r}"
        raise WitnessError(f"the measured run did not reach its peak: {said}")
    return measured


def _attached(job: Job, board: QuietBoard, budget: int, run: Path) -> Result:
    process = board.start_service([job.launcher, *job.arguments()], as_root=job.as_root)
    (measured,) = api.attach(process, board.target(as_root=job.as_root), duration=1, budget=budget, out=run).results
    return measured


def _measure(job: Job, board: QuietBoard, cost: Cost, run: Path) -> tuple[Result, Result]:
    """Returns the results for both budgets. The seed chooses the one with which the job is run."""
    low, high = budgets_around(cost.bytes)
    first, second = (low, high) if job.seed % 2 else (high, low)
    if job.neighbour:
        board.start_neighbour(str(job.neighbour))
    measured = _attached(job, board, first, run) if job.is_attached else _launched(job, board, cost, first, run)
    analysed = measured if measured.error else _analysed_with(second, run / (measured.folder or ""))
    return (measured, analysed) if first == low else (analysed, measured)


def try_job(job: Job, board: QuietBoard, runs: Path) -> Trial:
    """Finds a job's truth, and measures it. The run's folder is left in `runs`, under the seed."""
    try:
        cost = truth_of(job, board)
        # On a slow board a leak is drawn out, so that it lasts for nearly all of the watch and is whole at its end.
        job = job._replace(leak_seconds=max(job.leak_seconds, 3 * cost.seconds))
        under, over = _measure(job, board, cost, runs / str(job.seed))
    except (WitnessError, BoardError) as error:
        return Trial(job, {Fault.NO_TRUTH: str(error)})
    except InputError as error:
        return Trial(job, {Fault.FALSE_FAILURE: str(error)})
    has_bounds = bool(over.job and over.job.total_bounds)
    return Trial(job, faults_of(job, cost.bytes, under, over), figures_of(cost, over), has_bounds)
