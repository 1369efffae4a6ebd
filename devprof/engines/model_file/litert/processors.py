"""The figures that differ between the builds of LiteRT, and between the processors under one build."""

from collections.abc import Mapping
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.engines.interface import Machine
from devprof.engines.model_file.settings import THRESHOLD


class PackingTile(NamedTuple):
    """The tile to which XNNPACK pads packed weights: `outputs` channels, `depth` inputs, or depthwise `channels`.

    Floats with fewer output channels than a tile has get a kernel for `few_outputs`.
    """

    outputs: int
    depth: int
    channels: int
    few_outputs: int | None = None


class LiteBuild(NamedTuple):
    """The library for an instruction set.

    The resident code was measured on Debian 12: with the builtin kernels, and what XNNPACK adds to that. The tiles
    are those of a usual processor, and then of the ones that pad least and most.
    """

    code_bytes: int
    xnnpack_code_bytes: int
    libraries_bytes: int
    data_bytes: int
    float_tiles: tuple[PackingTile, ...]
    integer_tiles: tuple[PackingTile, ...]
    # Which library multiplies floats in the builtin kernels. Integers always go to ruy.
    floats_by_eigen: bool
    # Whether XNNPACK may keep a float32 copy of each float16 filter. A Cortex-A53 does, and a Cortex-A76 does not.
    may_keep_widened_filters: bool = True


_NEON_FLOAT = (PackingTile(8, 1, 8, 2), PackingTile(8, 1, 4, 2), PackingTile(8, 1, 16, 8))
_NEON_INTEGER = (PackingTile(16, 4, 16), PackingTile(8, 1, 8), PackingTile(16, 8, 16))
_BUILDS = {
    "x86_64": LiteBuild(
        code_bytes=4840 * KIB,
        xnnpack_code_bytes=520 * KIB,
        libraries_bytes=3430 * KIB,
        data_bytes=240 * KIB,
        float_tiles=(PackingTile(16, 1, 16, 8), PackingTile(8, 1, 8, 8), PackingTile(32, 1, 32, 16)),
        integer_tiles=(PackingTile(16, 8, 32), PackingTile(4, 8, 8), PackingTile(64, 4, 32)),
        floats_by_eigen=True,
        may_keep_widened_filters=False,
    ),
    "aarch64": LiteBuild(4400 * KIB, 500 * KIB, 3100 * KIB, 240 * KIB, _NEON_FLOAT, _NEON_INTEGER, False),
    # There is no official library for ARMv7. These are AArch64's figures, scaled as an empty C++ program is.
    "arm": LiteBuild(3500 * KIB, 400 * KIB, 2450 * KIB, 160 * KIB, _NEON_FLOAT, _NEON_INTEGER, False),
}


class LiteSetup(NamedTuple):
    """The build and the settings with which a model is run. `mode` is delegate (XNNPACK), builtin or reference."""

    build: LiteBuild
    pointer_bytes: int
    page_bytes: int
    threads: int
    mode: str
    has_weight_cache: bool
    mmap_threshold: int | None

    @property
    def uses_xnnpack(self) -> bool:
        return self.mode == "delegate"


def setup_of(machine: Machine, settings: Mapping[str, str]) -> LiteSetup:
    mode, threshold = settings.get("kernel_mode", "delegate"), settings.get(THRESHOLD)
    return LiteSetup(
        build=_BUILDS[machine.arch.isa.machine],
        pointer_bytes=machine.arch.isa.pointer_bytes,
        page_bytes=machine.page_bytes,
        threads=machine.threads,
        mode=mode,
        has_weight_cache=mode == "delegate" and "weight_cache_file_path" in settings,
        mmap_threshold=None if threshold is None else int(threshold),
    )
