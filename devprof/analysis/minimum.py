"""The fifth witness: the smallest limit under which the kernel lets the job end rightly, and how to search for it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from devprof.analysis.execution import analyse_execution
from devprof.base.units import KIB, MIB, round_up, size
from devprof.capture.folder import ExecutionFolder
from devprof.capture.trials import CgroupCounts, LimitedRun, Search, run_path
from devprof.model import Code, Execution, Finding, Minimum, Result, Trial

Outcome = Literal["ok", "killed", "failed", "thrashed"]

# A job thrashes once it has read again this share of the files that it uses, and at least this much. Each
# fault on a library reads far around it, so a few of them make a MiB; real thrashing soon passes any such amount.
_THRASHING_SHARE = 0.25
_THRASHING_BYTES = 4 * MIB
# The search ends when a limit that fails is this near to one that will do.
_PRECISION_SHARE = 0.025
_PRECISION_BYTES = 64 * KIB
# Every limit is a multiple of this, which the kernel then takes as it is, whatever its page size.
_STEP = 64 * KIB
# What a small process costs the kernel itself: its stack, its page tables and the records of its mappings.
_KERNELS_SHARE = 256 * KIB
_MOST_TRIALS = 14
# One run at the edge may have been lucky, so the answer is run again while the search has taken fewer than this.
_USUAL_TRIALS = 8
_RUNS_OF_THE_ANSWER = 2


# ---- one run


def _file_bytes(counts: CgroupCounts) -> int:
    """The cached pages of files that the kernel can drop."""
    cached = counts.stat.get("file" if counts.version == 2 else "cache", 0)
    return max(0, cached - counts.stat.get("shmem", 0))


def _loaded_bytes(counts: CgroupCounts) -> int:
    """A count that rises by each page of a file that comes into memory, and is otherwise the same for like runs."""
    stat = counts.stat
    if counts.version == 2:  # with no swap, all that was evicted is files, or memory that was given up with madvise
        evicted = stat.get("pgsteal", 0) - stat.get("pglazyfreed", 0)
        return _file_bytes(counts) + evicted * counts.page_bytes
    minor_faults = stat.get("pgfault", 0) - stat.get("pgmajfault", 0)
    return (stat.get("pgpgin", 0) - minor_faults) * counts.page_bytes


def reread_bytes(counts: CgroupCounts, unlimited: CgroupCounts) -> int:
    """How much of its files a run read again.

    The kernel's count of refaults is not enough: under a small limit it forgets which pages it has evicted.
    """
    refaults = counts.stat.get("workingset_refault_file", counts.stat.get("workingset_refault", 0))
    beyond_unlimited = _loaded_bytes(counts) - _loaded_bytes(unlimited) if counts.limit_hits else 0
    return max(refaults * counts.page_bytes, beyond_unlimited)


def is_thrashing(counts: CgroupCounts, unlimited: CgroupCounts) -> bool:
    return reread_bytes(counts, unlimited) > max(_THRASHING_BYTES, _THRASHING_SHARE * _file_bytes(unlimited))


def _execution(folder: Path, index: int) -> Execution:
    return analyse_execution(ExecutionFolder(run_path(folder, index)).load()).run or Execution()


def _ended_alike(run: Execution, other: Execution) -> bool:
    if other.stopped:
        return run.stopped
    if run.exit_status is None:  # it died of a signal, or was killed at the time limit
        return False
    return (run.exit_status, run.output_check) == (other.exit_status, other.output_check)


def _outcome(run: LimitedRun, unlimited: LimitedRun, *, ended_rightly: bool) -> Outcome:
    """A process that the kernel killed counts even if the job never noticed."""
    if run.counts.oom_kills:
        return "killed"
    if is_thrashing(run.counts, unlimited.counts):
        return "thrashed"
    return "ok" if ended_rightly and not run.overran else "failed"


def highest_input(sweep: Result) -> int:
    """The index of the input on which a sweep's minimum is sought."""
    peaks = [entry.job_peak_bytes or entry.rss_peak_bytes or 0 for entry in sweep.inputs]
    return peaks.index(max(peaks))


def _ended_as_measured(run: Execution, measured: Result) -> bool:
    """A sweep keeps no exit status for each input. Those that it lets pass are 0, and a harness's verdict of 1."""
    if measured.inputs:
        return run.exit_status in (0, 1) and run.output_check == measured.inputs[highest_input(measured)].output_check
    return measured.run is not None and _ended_alike(run, measured.run)


def outcome_without_limit(measured: Result, unlimited: LimitedRun, folder: Path) -> Outcome:
    return _outcome(unlimited, unlimited, ended_rightly=_ended_as_measured(_execution(folder, 0), measured))


def trials_of(runs: Sequence[LimitedRun], folder: Path) -> list[Trial]:
    """Each run under a limit, held against the first, which had none."""
    trials, right = [], _execution(folder, 0)
    for index, run in enumerate(runs):
        if run.limit_bytes is not None:
            execution = _execution(folder, index)
            outcome = _outcome(run, runs[0], ended_rightly=_ended_alike(execution, right))
            seconds = execution.seconds or None  # a run that was cut short has no time
            trials.append(Trial(limit_bytes=run.limit_bytes, outcome=outcome, seconds=seconds))
    return trials


# ---- the search


class Guesses(NamedTuple):
    """Where the minimum is likely to lie: at `firm` if the job can do without its files, and else at `whole`."""

    firm: int
    whole: int


def guesses_of(measured: Result, unlimited: CgroupCounts) -> Guesses:
    """From the run without a limit, where the kernel kept its peak, and from the measurement."""
    job, files = measured.job, _file_bytes(unlimited)
    firm = _KERNELS_SHARE
    if job:
        firm += (job.anonymous_bytes or 0) + (job.page_table_bytes or 0)
    if unlimited.peak_bytes is None:
        return Guesses(firm, firm + files)
    # Files may have been read after the peak of the rest, so that this is too little; the measurement covers that.
    firm = max(firm, unlimited.peak_bytes - files)
    return Guesses(min(firm, unlimited.peak_bytes), unlimited.peak_bytes)


class _Bracket(NamedTuple):
    """The largest limit that failed, and the smallest above it that will do."""

    fails: int | None
    works: int | None


def _bracket(trials: Sequence[Trial]) -> _Bracket:
    fails = max((trial.limit_bytes for trial in trials if trial.outcome != "ok"), default=None)
    works = min((trial.limit_bytes for trial in trials if trial.limit_bytes > (fails or 0)), default=None)
    return _Bracket(fails, works)


def _precision(limit: int) -> int:
    return max(_PRECISION_BYTES, int(limit * _PRECISION_SHARE) // _STEP * _STEP)


def _downwards(works: int, tried: int) -> int | None:
    """Nothing has failed yet. Each step is longer than the last."""
    limit = max(works - _precision(works) * 3 ** (tried - 1), works // 2) // _STEP * _STEP
    return limit or None


def _upwards(fails: int, tried: int, guesses: Guesses) -> int | None:
    """Nothing has worked yet: a little more, then all that it took without a limit, then up to twice that."""
    if tried == 1:
        return round_up(fails + max(_precision(fails), 512 * KIB), _STEP)
    if fails < guesses.whole:
        return round_up(guesses.whole, _STEP)
    if fails > 2 * guesses.whole + 4 * MIB:
        return None
    return round_up(fails + _precision(fails) * 2 ** (tried - 1), _STEP)


def _between(fails: int, works: int, guesses: Guesses) -> int:
    if works == round_up(guesses.whole, _STEP):  # a job that keeps using its files needs nearly all of them
        return works - _precision(works)
    middle = round(math.sqrt(fails * works) / _STEP) * _STEP
    return min(max(middle, fails + _STEP), works - _STEP)


def _is_narrow(fails: int, works: int) -> bool:
    return works - fails <= _precision(works)


def next_limit(trials: Sequence[Trial], guesses: Guesses) -> int | None:
    """The limit to try next; None when the search is over."""
    if len(trials) >= _MOST_TRIALS:
        return None
    fails, works = _bracket(trials)
    if fails is None:
        return _downwards(works, len(trials)) if works else round_up(guesses.firm, _STEP)
    if works is None:
        return _upwards(fails, len(trials), guesses)
    if not _is_narrow(fails, works):
        return _between(fails, works, guesses)
    runs_of_the_answer = sum(trial.limit_bytes == works for trial in trials)
    if runs_of_the_answer < _RUNS_OF_THE_ANSWER and len(trials) < _USUAL_TRIALS:
        return works
    return None


# ---- the result


def not_found(measured: Result, why: str) -> Result:
    message = f"The minimum was not found: {why}"
    return measured.adding(Finding.of(Code.MINIMUM_NOT_FOUND, message))


def _about_the_limit(measured: Result, search: Search, minimum: Minimum) -> Finding:
    message = f"The job ends rightly under a limit of {size(minimum.bytes)}, with no swap"
    if minimum.fails_at_bytes is not None:
        message += f", and not under {size(minimum.fails_at_bytes)}"
    message += (
        ". The limit covers its own memory, the kernel's for it, and the files that it brings into memory. It leaves "
        "out files that are there anyway: those in a file system in RAM, and libraries that other programs are using."
    )
    if measured.inputs:
        message += f" That is for {measured.inputs[highest_input(measured)].name}, the input with the highest peak."
    return Finding.of(Code.MINIMUM, message, bytes=minimum.bytes)


def _mapped_from_ram(measured: Result, unlimited: CgroupCounts) -> int:
    """Files in RAM and shared memory that the job used, but that were made, and so paid for, by somebody else.

    The system's libraries do not count: they are there anyway, and the user cannot move them.
    """
    job = measured.job
    if job is None or not job.shared_bytes or unlimited.peak_bytes is None:
        return 0
    charged = unlimited.peak_bytes - _file_bytes(unlimited)
    beyond = min(job.shared_bytes, (job.anonymous_bytes or 0) + job.shared_bytes - charged)
    if measured.rss:
        beyond -= sum(row.shared_bytes for row in measured.rss.ledger if row.group == "libraries")
    return beyond if beyond > _KERNELS_SHARE else 0


def _uncharged(measured: Result, search: Search) -> list[Finding]:
    """What the job needs beyond its limit, because the kernel had charged it to another cgroup."""
    findings = []
    if in_ram := max(search.ram_file_bytes, _mapped_from_ram(measured, search.runs[0].counts)):
        message = (
            f"The job's files lie in a file system in RAM, where they take {size(in_ram)} on top of the minimum. "
            "Put them on a disk, with work_root for those that are sent, to see how much of them it needs at once."
        )
        findings.append(Finding.of(Code.MINIMUM_WITHOUT_FILES, message, bytes=in_ram))
    if not all(run.cold for run in search.runs):
        job, mapped = measured.job, None
        if job and job.rss_bytes is not None and job.anonymous_bytes is not None:
            mapped = max(0, job.rss_bytes + (job.swap_bytes or 0) - job.anonymous_bytes)
        message = (
            "Only root can empty the board's cache, so files that were in it are not in the minimum. The job needs up "
            f"to {size(mapped)} more for those that it maps. Log in as root, or use a virtual board."
        )
        findings.append(Finding.of(Code.MINIMUM_WITH_WARM_CACHE, message, bytes=mapped))
    return findings


def with_minimum(measured: Result, search: Search, folder: Path) -> Result:
    """The measurement, with what the search in its `folder` found."""
    if search.obstacle:
        return not_found(measured, search.obstacle)
    if (outcome := outcome_without_limit(measured, search.runs[0], folder)) != "ok":
        why = {
            "killed": "the kernel killed it, so the board cannot hold it without swap",
            "thrashed": "it thrashed, so the board itself is too small for it",
            "failed": "it ended otherwise than the measured run",
        }[outcome]
        return not_found(measured, f"even with no limit, {why}. See minimum/0/output.txt.")
    trials = trials_of(search.runs, folder)
    fails, works = _bracket(trials)
    if works is None:
        return not_found(measured, f"the job did not end rightly under any limit up to {size(fails)}. See minimum/.")
    minimum = Minimum(bytes=works, fails_at_bytes=fails, trials=tuple(trials))
    findings = [_about_the_limit(measured, search, minimum), *_uncharged(measured, search)]
    if fails is None or not _is_narrow(fails, works):
        message = f"The search ended after {len(trials)} runs, so less than {size(works)} may do."
        findings.append(Finding.of(Code.MINIMUM_ROUGH, message))
    return replace(measured, minimum=minimum).adding(*findings)
