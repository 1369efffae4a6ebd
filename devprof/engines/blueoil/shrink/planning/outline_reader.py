"""Makes the outline of a traced project."""

import re
from collections.abc import Mapping

from devprof.engines.blueoil.cpp.macros import Macro
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.reader.shrunk_copy import HEADER
from devprof.engines.blueoil.reader.summarise import Reading
from devprof.engines.blueoil.reader.summary import SourceSummary
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.kernels import (
    BINARY_CONVOLUTION,
    FLOAT_CONVOLUTION,
    KnownKernel,
    Recogniser,
    may_work_in_place,
)
from devprof.engines.blueoil.shrink.planning.operations import StepReader
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, Outline
from devprof.engines.blueoil.shrink.planning.ownership import Ownership
from devprof.engines.blueoil.shrink.planning.requirements import CONSTANTS, KernelConfig, Simd

_ISA_MACROS = ("__x86_64__", "__aarch64__", "__arm__")
_SIMD_MACROS: dict[str, Simd] = {"USE_NEON": "neon", "USE_AVX": "avx"}
_CONSTANT = re.compile(rf"\b({'|'.join(CONSTANTS)})\b[ \t]*=?[ \t]*(\d+)[ \t]*;?[ \t\r]*$", re.MULTILINE)


def _constants(program: CppProgram) -> dict[str, int]:
    """Returns the kernels' constants that are given once, as a plain number.

    Older releases give them by a macro, and newer ones by a variable.
    """
    values: dict[str, set[int]] = {}
    for file in {document.view.file for document in program.documents.values()}:
        if not any(name in file.code for name in CONSTANTS):
            continue  # much quicker than the pattern
        for name, value in _CONSTANT.findall(file.code):
            values.setdefault(name, set()).add(int(value))
    return {name: found.pop() for name, found in values.items() if len(found) == 1}


class _RecogniserWithConstants(Recogniser):
    """A recogniser that knows a convolution only if the constants on which its scratch rests were found too."""

    def __init__(self, program: CppProgram, constants: Mapping[str, int]) -> None:
        super().__init__(program)
        self._lacking = [name for name in CONSTANTS if name not in constants]

    def knows(self, kernel: KnownKernel) -> bool:
        return super().knows(kernel) and not (self._lacking and kernel in (FLOAT_CONVOLUTION, BINARY_CONVOLUTION))


def _simd(macros: Mapping[str, Macro]) -> Simd:
    return next((simd for name, simd in _SIMD_MACROS.items() if name in macros), "plain")


def _condition(isa_macro: str, macros: Mapping[str, Macro]) -> str:
    tests = [f"defined({isa_macro})"]
    for name in (*_SIMD_MACROS, "RUN_ON_FPGA"):
        tests.append(f"defined({name})" if name in macros else f"!defined({name})")
    return " && ".join(tests)


def _check_shape_of_source(trace: Trace, macros: Mapping[str, Macro]) -> None:
    if any(name.endswith(HEADER) for name, _ in trace.program.documents):
        raise CannotShrink(
            f"It has been shrunk already, as its {HEADER} shows. Give the original project, or revert the patch."
        )
    if "RUN_ON_FPGA" in macros:
        raise CannotShrink("This is a build for the FPGA, whose buffers lie in the device's memory.")
    if trace.run is None or not trace.graph.steps:
        raise CannotShrink("Network::run() has no layers that devprof can read: views over its buffers, and calls.")
    if trace.run.function.document is not trace.init.function.document or trace.network.type.declaration is None:
        raise CannotShrink("devprof needs the class Network, with init() and run() in one file.")


def read_outline(reading: Reading) -> Outline:
    """Returns the outline of a project for one target. Raises CannotShrink for a source that has none."""
    arch, threads, build, trace, summary = reading
    macros = next(unit.macros for unit in build.compilations if unit.source == "src/network.cpp")
    _check_shape_of_source(trace, macros)
    buffers = tuple(buffer for buffer in summary.buffers if buffer.persistent)
    config = KernelConfig(
        _simd(macros),
        (summary.own_threads or threads) if summary.uses_openmp else 1,
        _constants(trace.program),
        statics=frozenset(buffer.name for buffer in buffers if buffer.phase == "static"),
    )
    recogniser = _RecogniserWithConstants(trace.program, config.constants)
    steps = StepReader(trace, recogniser, set(trace.network.fields) - _tables(summary))
    operations = steps.operations()
    outputs = steps.outputs(operations)
    movable, unmovable = Ownership(trace, recogniser, config, outputs, operations).decide()
    unknown = [step.function for step in operations if step.kernel is None and may_work_in_place(step.function)]
    isa_macro = next(name for name in _ISA_MACROS if name in macros)
    return Outline(
        trace=trace,
        network=trace.init.function.document.view.file,
        arch=arch.name,
        condition=_condition(isa_macro, macros),
        config=config,
        threads_can_vary=summary.uses_openmp and not summary.own_threads,
        outputs=outputs,
        operations=operations,
        buffers=buffers,
        movable=movable,
        unmovable=unmovable,
        not_in_place=tuple(map(recogniser.why_unknown, dict.fromkeys(unknown))),
        macros=macros,
        result_copy=steps.result_copy(operations, outputs),
    )


def _tables(summary: SourceSummary) -> set[str]:
    return {buffer.name for buffer in summary.buffers if buffer.kind == "table"}
