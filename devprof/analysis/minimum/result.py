"""Adds what a search for the minimum found to the measurement's result."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.fit.demand import bytes_of, held_by_drivers
from devprof.analysis.minimum.outcome import cached_file_bytes, highest_input, outcome_without_limit, trials_of
from devprof.analysis.minimum.search import KERNEL_OVERHEAD, bracket_of, is_narrow
from devprof.base.units import MIB, size
from devprof.capture.trials import CgroupCounts, Search
from devprof.model import Code, Finding, JobMemory, Minimum, Result, Trial


def not_found(measured: Result, why: str) -> Result:
    """Returns the measurement with a warning that says why it has no minimum."""
    message = f"The minimum was not found: {why}"
    return measured.adding(Finding.of(Code.MINIMUM_NOT_FOUND, message))


def _counted_by_cgroup(job: JobMemory, unlimited: CgroupCounts, trials: Sequence[Trial]) -> int:
    """Returns the least bytes of the job's unreclaimable memory that its cgroup is known to have counted.

    The kernel drops files before it kills or refuses, so a limit under which it did either was full without them.
    """
    full_limits = [trial.limit_bytes for trial in trials if trial.outcome in ("killed", "failed")]
    at_peak = (unlimited.peak_bytes or 0) - cached_file_bytes(unlimited)
    return max(job.anonymous_bytes or 0, at_peak, *full_limits)


def _beside_the_limit(measured: Result, unlimited: CgroupCounts, trials: Sequence[Trial], limit_bytes: int) -> int:
    """Returns the job's unreclaimable bytes that its cgroup did not count. `limit_bytes` is a limit that was enough.

    Cgroups count some drivers' memory and not that of others, and on some kernels no sockets or slab. A small
    difference is the noise between two runs, unless drivers explain it.
    """
    job, fit = measured.job, measured.fit
    if job is None or fit is None or fit.firm_bytes is None:
        return 0
    uncounted = fit.firm_bytes - min(limit_bytes, _counted_by_cgroup(job, unlimited, trials))
    huge_pages, may_escape = bytes_of(job.outside_rss, "huge-pages"), held_by_drivers(job)
    if uncounted >= MIB + fit.firm_bytes // 32:
        may_escape += bytes_of(job.outside_rss, "kernel") + huge_pages
    return max(min(uncounted, may_escape), huge_pages)


def _minimum_finding(measured: Result, minimum: Minimum, limit_bytes: int) -> Finding:
    beside = minimum.bytes - limit_bytes
    message = f"The job ends rightly under a limit of {size(limit_bytes)}, with no swap"
    if minimum.fails_at_bytes is not None:
        message += f", and not under {size(minimum.fails_at_bytes - beside)}"
    message += (
        ". The limit covers its own memory, the kernel's for it, and the files that it brings into memory. It leaves "
        "out files that are there anyway: those in a file system in RAM, and libraries that other programs are using."
    )
    if beside:
        message += f" The minimum adds {size(beside)} that the job takes, and that no cgroup counts."
    if measured.has(Code.INPUTS_IN_ONE_PROCESS):
        message += " That is for all the inputs in one process."
    elif measured.inputs:
        message += f" That is for {measured.inputs[highest_input(measured)].name}, the input with the highest peak."
    return Finding.of(Code.MINIMUM, message, bytes=minimum.bytes)


def _mapped_from_ram(measured: Result, unlimited: CgroupCounts) -> int:
    """Returns the bytes of shared memory and files in RAM that the job used, but that another cgroup paid for.

    The system's libraries do not count: they are there anyway, and the user cannot move them.
    """
    job = measured.job
    if job is None or not job.shared_bytes or unlimited.peak_bytes is None:
        return 0
    charged = unlimited.peak_bytes - cached_file_bytes(unlimited)
    beyond = min(job.shared_bytes, (job.anonymous_bytes or 0) + job.shared_bytes - charged)
    if measured.rss:
        beyond -= sum(row.shared_bytes for row in measured.rss.ledger if row.group == "libraries")
    return beyond if beyond > KERNEL_OVERHEAD else 0


def _uncharged(measured: Result, search: Search) -> list[Finding]:
    """Returns warnings on what the job needs beyond its limit, which the kernel had charged to another cgroup."""
    findings = []
    if in_ram := max(search.ram_file_bytes, _mapped_from_ram(measured, search.runs[0].counts)):
        message = (
            f"The job's files lie in a file system in RAM, where they take {size(in_ram)} on top of the minimum. "
            "Put them on a disk, with work_root for those that are sent, to see how much of them it needs at once."
        )
        findings.append(Finding.of(Code.MINIMUM_WITHOUT_FILES, message, bytes=in_ram))
    if not all(run.cold for run in search.runs):
        job, mapped = measured.job, None
        if job and job.peak_bytes is not None and job.anonymous_bytes is not None:
            mapped = max(0, job.peak_bytes - job.anonymous_bytes)
        message = (
            "Only root can empty the board's cache, so files that were in it are not in the minimum. The job needs up "
            f"to {size(mapped)} more for those that it maps. Log in as root, or use a virtual board."
        )
        findings.append(Finding.of(Code.MINIMUM_WITH_WARM_CACHE, message, bytes=mapped))
    return findings


def with_minimum(measured: Result, search: Search, folder: Path) -> Result:
    """Returns the measurement with what the search in its `folder` found."""
    if search.obstacle:
        return not_found(measured, search.obstacle)
    if not search.runs:
        return not_found(measured, "the search has no runs.")
    if (outcome := outcome_without_limit(measured, search.runs[0], folder)) != "ok":
        why = {
            "killed": "the kernel killed it, so the board cannot hold it without swap",
            "thrashed": "it thrashed, so the board itself is too small for it",
            "failed": "it ended otherwise than the measured run",
        }[outcome]
        return not_found(measured, f"even with no limit, {why}. See minimum/0/output.txt.")
    trials = trials_of(search.runs, folder)
    fails, works = bracket_of(trials)
    if works is None:
        return not_found(measured, f"the job did not end rightly under any limit up to {size(fails)}. See minimum/.")
    if fails is None and not any(run.counts.limit_hits for run in search.runs):
        return not_found(
            measured, f"no limit down to {size(works)} had any effect, so the cgroup does not hold the job."
        )
    beside = _beside_the_limit(measured, search.runs[0].counts, trials, works)
    minimum = Minimum(bytes=works + beside, fails_at_bytes=fails and fails + beside, trials=tuple(trials))
    findings = [_minimum_finding(measured, minimum, works), *_uncharged(measured, search)]
    if fails is None or not is_narrow(fails, works):
        message = f"The search ended after {len(trials)} runs, so less than {size(minimum.bytes)} may do."
        findings.append(Finding.of(Code.MINIMUM_ROUGH, message))
    return replace(measured, minimum=minimum).adding(*findings)
