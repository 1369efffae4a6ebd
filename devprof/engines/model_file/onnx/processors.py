"""The figures that differ between the builds of ONNX Runtime, and between the processors under one build."""

from collections.abc import Mapping
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.engines.interface import Machine
from devprof.engines.model_file.settings import THRESHOLD


class Processor(NamedTuple):
    """The features of a processor that the optimiser asks about."""

    # The channels that a convolution takes at once, or None if images keep their layout.
    block: int | None
    # Whether the quantized kernels take signed activations.
    takes_signed: bool
    computes_in_half: bool = False


class OnnxBuild(NamedTuple):
    """The library for an instruction set, as measured on Debian 12 with a model of one operator.

    The library picks its kernels as it starts, so a target's name does not say which of the `processors` it is. The
    first is taken for the estimate, and the others widen the tolerance.
    """

    parsing_code_bytes: int
    code_bytes: int
    libraries_bytes: int
    data_bytes: int
    state_bytes: int
    processors: tuple[Processor, ...]


_AVX512, _AVX2 = Processor(16, takes_signed=False), Processor(8, takes_signed=False)
_NEON = Processor(None, takes_signed=True)
_NEON_WITH_HALF = _NEON._replace(computes_in_half=True)
_BUILDS = {
    "x86_64": OnnxBuild(
        parsing_code_bytes=8900 * KIB,
        code_bytes=15900 * KIB,
        libraries_bytes=3400 * KIB,
        data_bytes=1100 * KIB,
        state_bytes=7700 * KIB,
        processors=(_AVX512, _AVX2),
    ),
    "aarch64": OnnxBuild(9300 * KIB, 16600 * KIB, 3400 * KIB, 1100 * KIB, 7700 * KIB, (_NEON, _NEON_WITH_HALF)),
    # There is no official library for ARMv7. These are AArch64's figures, scaled as an empty C++ program is.
    "arm": OnnxBuild(7400 * KIB, 13300 * KIB, 2450 * KIB, 700 * KIB, 5400 * KIB, (_NEON,)),
}


class OnnxSetup(NamedTuple):
    """The build and the settings with which a model is run."""

    build: OnnxBuild
    pointer_bytes: int
    threads: int = 1
    level: str = "all"
    has_arena: bool = True
    has_pattern: bool = True
    packs_weights: bool = True
    mmap_threshold: int | None = None


def setup_of(machine: Machine, settings: Mapping[str, str]) -> OnnxSetup:
    threshold = settings.get(THRESHOLD)
    return OnnxSetup(
        build=_BUILDS[machine.arch.isa.machine],
        pointer_bytes=machine.arch.isa.pointer_bytes,
        threads=machine.threads,
        level=settings.get("graph_optimization_level", "all"),
        has_arena=settings.get("enable_cpu_mem_arena") != "false",
        has_pattern=settings.get("enable_mem_pattern") != "false",
        packs_weights=settings.get("session.disable_prepacking") != "1",
        mmap_threshold=None if threshold is None else int(threshold),
    )
