"""What an empty program costs on a target: measured once by `targets check`, or else a stated default."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.units import KIB
from devprof.model import Share, Value
from devprof.model.memory import LimitedResource
from devprof.target import Target
from devprof.target.arch import Arch


class Footprint(Value, frozen=True, kw_only=True):
    """The resident memory of an empty program."""

    anonymous_bytes: int
    file_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.anonymous_bytes + self.file_bytes


class Baseline(Value, frozen=True, kw_only=True):
    """An empty program without OpenMP and with two threads, and what the board had when it was checked.

    `gives` are the parts of the memory that a job could count on, and `limit` is their name. A check may lack both.
    `cma_bytes` of that memory lie in CMA, and `stranded_cma_bytes` more were left out of it. `limits` are the bytes of
    the other resources that the login could have.
    """

    arch: str
    plain: Footprint | None
    openmp: Footprint | None
    page_bytes: int = 4096
    cores: int | None = None
    available_bytes: int | None = None
    measured: bool = True
    limit: str = ""
    gives: tuple[Share, ...] = ()
    swap_bytes: int = 0
    work_in_ram: bool = False
    static: bool = False
    cma_bytes: int = 0
    stranded_cma_bytes: int = 0
    limits: dict[LimitedResource, int] = {}
    cpu_features: tuple[str, ...] = ()


def _kib(anonymous: int, from_files: int) -> Footprint:
    return Footprint(anonymous_bytes=anonymous * KIB, file_bytes=from_files * KIB)


# Debian 12, linked dynamically, without the hooks.
_DEFAULT_PLAIN = {"x86_64": _kib(184, 3368), "arm": _kib(112, 2364), "aarch64": _kib(176, 2992)}
_DEFAULT_OPENMP = {"x86_64": _kib(208, 3628), "arm": _kib(128, 2592), "aarch64": _kib(192, 3320)}


def default_baseline(arch: Arch) -> Baseline:
    machine = arch.isa.machine
    return Baseline(arch=arch.name, plain=_DEFAULT_PLAIN[machine], openmp=_DEFAULT_OPENMP[machine], measured=False)


def _path(target: Target) -> Path:
    return (
        cache_dir()
        / "baselines"
        / f"{cache_key(target.board_url, target.arch, target.memory, target.toolchain, target.runtime)}.json"
    )


def _with_supply(baseline: Baseline, target: Target) -> Baseline:
    """Migrates a baseline of the first release, which kept only the kernel's own figure for what is available."""
    if baseline.gives or not baseline.available_bytes:
        return baseline
    parts = {"available, as the kernel states it": baseline.available_bytes, "CMA": -target.cma_bytes}
    gives = tuple(Share(name=name, bytes=amount) for name, amount in parts.items() if amount)
    return replace(baseline, limit="the memory available at the last check", gives=gives)


def saved_baseline(target: Target) -> Baseline | None:
    try:
        return _with_supply(msgspec.json.decode(_path(target).read_bytes(), type=Baseline), target)
    except (OSError, msgspec.DecodeError):
        return None


def save_baseline(target: Target, baseline: Baseline) -> None:
    write_atomically(_path(target), msgspec.json.encode(baseline))
