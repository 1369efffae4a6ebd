"""The machine that a job is for: as far as the host knows it, and as the board tells it."""

import os
import re
import shlex

from devprof.engines.interface import Machine
from devprof.errors import InputError
from devprof.model import Board
from devprof.target import Target
from devprof.target.arch import ARCHES, Arch, Isa, best_arch, host_arch, host_cpu_features
from devprof.target.baseline import Baseline, saved_baseline
from devprof.target.catalog import spec_of


def _known_page_bytes(target: Target, baseline: Baseline | None) -> int:
    if target.capabilities.is_this_machine:
        return os.sysconf("SC_PAGESIZE")
    return baseline.page_bytes if baseline else target.page_bytes


def _known_cpu_features(target: Target, baseline: Baseline | None) -> tuple[str, ...]:
    if target.capabilities.is_this_machine:
        return host_cpu_features()
    if baseline and baseline.cpu_features:
        return baseline.cpu_features
    # A line of /proc/cpuinfo may have been pasted whole, and compilers have their own name for dot products.
    return tuple(re.findall(r"\w+", " ".join(target.cpu_features).lower().replace("dotprod", "asimddp")))


def _machine(target: Target, arch: Arch, threads: int, cores: int | None, baseline: Baseline | None) -> Machine:
    static, page_bytes = target.runtime == "static", _known_page_bytes(target, baseline)
    machine = Machine(arch, threads, cores, target.toolchain, static, baseline, page_bytes=page_bytes)
    return machine._replace(
        cpu_features=_known_cpu_features(target, baseline), is_host=target.capabilities.is_this_machine
    )


def _known_arch(target: Target, baseline: Baseline | None) -> Arch | None:
    if target.arch:
        return ARCHES[target.arch]
    if target.capabilities.is_this_machine:
        return host_arch()
    return ARCHES.get(baseline.arch) if baseline else None


def _known_cores(target: Target, baseline: Baseline | None) -> int | None:
    if target.capabilities.is_this_machine:
        return len(os.sched_getaffinity(0))
    if baseline and baseline.cores:
        return baseline.cores
    return target.cores


def expected_machine(target: Target, threads: int | None) -> Machine | None:
    """Returns the machine that the target's file and its last check describe. None if they name no architecture."""
    baseline = saved_baseline(target)
    arch, cores = _known_arch(target, baseline), _known_cores(target, baseline)
    if arch is None:
        return None
    return _machine(target, arch, threads or cores or 1, cores, baseline)


def require_machine(target: Target, threads: int | None) -> Machine:
    """Returns the expected machine for a command that does not connect, or raises InputError."""
    if machine := expected_machine(target, threads):
        return machine
    raise InputError(
        f"The architecture of {target.name} is not known, and this command does not connect to it.",
        f"Run `devprof targets check {shlex.quote(spec_of(target))}` once, or use a target file with `arch`.",
    )


def examined_machine(target: Target, isa: Isa, board: Board, threads: int | None) -> Machine:
    """Returns the machine that a board has turned out to be."""
    arch = ARCHES[target.arch] if target.arch else best_arch(isa, board.cpu_features)
    if threads is None and board.emulation == "user":
        threads = target.cores  # the board's cores are this machine's
    machine = _machine(target, arch, threads or board.cores, board.cores, saved_baseline(target))
    return machine._replace(
        may_have_huge_pages=board.huge_pages == "always", page_bytes=board.page_bytes, cpu_features=board.cpu_features
    )
