"""What an empty program costs on a target: measured once by `targets check`, or else a stated default."""

from pathlib import Path

import msgspec

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.units import KIB
from devprof.model import Value
from devprof.target import Target
from devprof.target.arch import Arch


class Footprint(Value, frozen=True, kw_only=True):
    anonymous_bytes: int
    file_bytes: int


class Baseline(Value, frozen=True, kw_only=True):
    """`openmp` is with two threads. The rest is what the board had when it was checked."""

    arch: str
    plain: Footprint | None
    openmp: Footprint | None
    page_bytes: int = 4096
    cores: int | None = None
    available_bytes: int | None = None
    measured: bool = True


# Anonymous and file-backed KiB without and with OpenMP: Debian 12, linked dynamically.
_DEFAULTS_KIB = {"x86_64": (248, 3392, 272, 3652), "arm": (176, 2388, 192, 2616), "aarch64": (240, 3016, 256, 3344)}


def default_baseline(arch: Arch) -> Baseline:
    kib = _DEFAULTS_KIB[arch.isa.machine]
    plain, openmp = (Footprint(anonymous_bytes=a * KIB, file_bytes=f * KIB) for a, f in (kib[:2], kib[2:]))
    return Baseline(arch=arch.name, plain=plain, openmp=openmp, measured=False)


def _path(target: Target) -> Path:
    return (
        cache_dir()
        / "baselines"
        / f"{cache_key(target.url, target.arch, target.memory, target.toolchain, target.runtime)}.json"
    )


def saved_baseline(target: Target) -> Baseline | None:
    try:
        return msgspec.json.decode(_path(target).read_bytes(), type=Baseline)
    except (OSError, msgspec.DecodeError):
        return None


def save_baseline(target: Target, baseline: Baseline) -> None:
    write_atomically(_path(target), msgspec.json.encode(baseline))
