"""Reconciles a saved console log, with an estimate for the target that it is from."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from devprof import engines
from devprof.analysis.growth.leak.log import leak_of_process
from devprof.analysis.growth.leak.status_log import resident_readings
from devprof.analysis.reconcile import log
from devprof.analysis.reconcile.transcript import Transcript
from devprof.analysis.savings import with_savings
from devprof.capture.metadata import JobMetadata
from devprof.engines.interface import Machine, Network
from devprof.errors import DevprofError, InputError
from devprof.jobs.estimate import estimated_metadata
from devprof.jobs.machine import require_machine
from devprof.model import Code, Finding, Result
from devprof.target import Target, default_target, load_target
from devprof.target.arch import ARCHES


def _likely_target(network: Network, transcript: Transcript, threads: int) -> Target:
    """Returns the target whose buffers lie at exactly the log's source lines, or else this machine.

    NEON builds for 32 and 64 bits cannot be told apart.
    """
    sites = log.buffer_sites_in(transcript)
    if not sites or network.estimator is None:
        return default_target()
    for name, arch in ARCHES.items():
        with contextlib.suppress(DevprofError):
            buffers = network.estimator.estimate(Machine(arch, threads)).buffers
            if sites == {buffer.site for buffer in buffers if buffer.persistent}:
                return load_target(name)
    return default_target()


def _with_estimate(network: Network, transcript: Transcript, target: Target | None, threads: int | None) -> JobMetadata:
    if target:
        return estimated_metadata(network, target, require_machine(target, threads))
    likely = _likely_target(network, transcript, threads or 1)
    message = f"No target was given, so the estimate is for {likely.name}. If the log is another's, give -t."
    metadata = estimated_metadata(network, likely, require_machine(likely, threads))
    return replace(metadata, findings=(Finding.of(Code.TARGET_ASSUMED, message),))


def _of_readings_alone(saved: log.SavedLog, path: Path) -> Result:
    """Returns the leak test of a log that tells of no run, with each reading of a process taken for one."""
    if len(resident_readings(saved.status)) < 2:
        raise InputError(
            f"{path} holds no announcement, debug-info string or comparison, no report of the kernel's that memory "
            "ran out, and no series of VmRSS lines.",
            "Save the whole console output of a binary from `devprof build`, or that of `dmesg` after a kill. For a "
            "log of `free`, use `devprof leak --from-log`.",
        )
    return leak_of_process(saved.status, path, runs=None)


def reconcile_saved_log(path: Path, project: Path | None, target: Target | None, threads: int | None) -> Result:
    """Returns the result of the log at `path`, held against the estimate of `project` if that is given."""
    network = engines.open_project(project) if project else None
    patterns = network.patterns if network else engines.default_patterns()
    saved = log.read_log(path, patterns)
    if not saved.tells_of_a_run:
        return replace(_of_readings_alone(saved, path), target=target.name if target else None)
    transcript = saved.transcript
    threads = threads or log.threads_in(transcript)
    if network:
        metadata = _with_estimate(network, transcript, target, threads)
    else:
        metadata = JobMetadata(
            target=target.name if target else None, program=path.name, threads=threads, patterns=patterns
        )
    return with_savings(log.reconcile_log(metadata, saved))
