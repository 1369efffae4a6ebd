"""Judges a run under a memory limit: it ended well, was killed, failed or thrashed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from devprof.analysis.execution import analyse_execution
from devprof.analysis.fit.judgement import failure_in
from devprof.base.units import MIB
from devprof.capture.folder import ExecutionFolder
from devprof.capture.trials import CgroupCounts, LimitedRun, run_path
from devprof.model import Code, Execution, Result, Trial

Outcome = Literal["ok", "killed", "failed", "thrashed"]

# A job thrashes once it has read again this share of the files that it uses, and at least this much. Each
# fault on a library reads far around it, so a few of them make a MiB; real thrashing soon passes any such amount.
_THRASHING_SHARE = 0.25
_THRASHING_BYTES = 4 * MIB


def cached_file_bytes(counts: CgroupCounts) -> int:
    """Returns the bytes of cached files that the kernel can drop."""
    cached = counts.stat.get("file" if counts.version == 2 else "cache", 0)
    return max(0, cached - counts.stat.get("shmem", 0))


def _loaded_bytes(counts: CgroupCounts) -> int:
    """Returns a count of bytes that rises with each file page that is loaded, and is otherwise alike in like runs."""
    stat = counts.stat
    if counts.version == 2:  # with no swap, all that was evicted is files, or memory that was given up with madvise
        evicted = stat.get("pgsteal", 0) - stat.get("pglazyfreed", 0)
        return cached_file_bytes(counts) + evicted * counts.page_bytes
    minor_faults = stat.get("pgfault", 0) - stat.get("pgmajfault", 0)
    return (stat.get("pgpgin", 0) - minor_faults) * counts.page_bytes


def reread_bytes(counts: CgroupCounts, unlimited: CgroupCounts) -> int:
    """Returns the bytes of its files that a run read again.

    The kernel's count of refaults is not enough: under a small limit it forgets which pages it has evicted.
    """
    refaults = counts.stat.get("workingset_refault_file", counts.stat.get("workingset_refault", 0))
    beyond_unlimited = _loaded_bytes(counts) - _loaded_bytes(unlimited) if counts.limit_hits else 0
    return max(refaults * counts.page_bytes, beyond_unlimited)


def is_thrashing(counts: CgroupCounts, unlimited: CgroupCounts) -> bool:
    """Says whether a run read too much of its files again, beside the run that had no limit."""
    return reread_bytes(counts, unlimited) > max(_THRASHING_BYTES, _THRASHING_SHARE * cached_file_bytes(unlimited))


def _execution(folder: Path, index: int) -> Execution:
    """Returns how one of the runs ended. If any part of it failed, it has no ending that could match another's."""
    result = analyse_execution(ExecutionFolder(run_path(folder, index)).load())
    run = result.run or Execution()
    if result.ran_to_end and not failure_in(result):
        return run
    return Execution(seconds=run.seconds)


def _ended_alike(run: Execution, other: Execution) -> bool:
    if other.stopped:
        return run.stopped
    if run.exit_status is None:  # it died of a signal, or was killed at the time limit
        return False
    return (run.exit_status, run.output_check) == (other.exit_status, other.output_check)


def _outcome(run: LimitedRun, unlimited: LimitedRun, *, ended_as_expected: bool) -> Outcome:
    """Returns the outcome of a run. A process that the kernel killed counts even if the job never noticed."""
    if run.counts.oom_kills:
        return "killed"
    if is_thrashing(run.counts, unlimited.counts):
        return "thrashed"
    return "ok" if ended_as_expected and not run.overran else "failed"


def highest_input(sweep: Result) -> int:
    """Returns the index of the input with the highest peak, on which a sweep's minimum is sought."""
    peaks = [entry.job_total_bytes or entry.job_peak_bytes or entry.rss_peak_bytes or 0 for entry in sweep.inputs]
    return peaks.index(max(peaks))


def _ended_as_measured(run: Execution, measured: Result) -> bool:
    """Says whether a run ended as the measured one did.

    A sweep keeps no exit status for each input. Those that it lets pass are 0, and a harness's verdict of 1.
    """
    if measured.has(Code.INPUTS_IN_ONE_PROCESS):  # that run compares no output
        return run.exit_status == 0
    if measured.inputs:
        return run.exit_status in (0, 1) and run.output_check == measured.inputs[highest_input(measured)].output_check
    return measured.run is not None and _ended_alike(run, measured.run)


def outcome_without_limit(measured: Result, unlimited: LimitedRun, folder: Path) -> Outcome:
    """Returns the outcome of the search's first run, which had no limit."""
    return _outcome(unlimited, unlimited, ended_as_expected=_ended_as_measured(_execution(folder, 0), measured))


def trials_of(runs: Sequence[LimitedRun], folder: Path) -> list[Trial]:
    """Returns the outcome of each run under a limit, held against the first run, which had none."""
    trials, unlimited = [], _execution(folder, 0)
    for index, run in enumerate(runs):
        if run.limit_bytes is not None:
            execution = _execution(folder, index)
            outcome = _outcome(run, runs[0], ended_as_expected=_ended_alike(execution, unlimited))
            seconds = execution.seconds or None  # a run that was cut short has no time
            trials.append(Trial(limit_bytes=run.limit_bytes, outcome=outcome, seconds=seconds))
    return trials
