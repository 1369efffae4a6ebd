"""A model's peak RSS under LiteRT, and how far off that may be."""

from collections.abc import Iterator, Mapping

from devprof.base import ranges
from devprof.base.text import listing
from devprof.base.units import KIB, MIB
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelEstimate, Shape
from devprof.engines.model_file.litert.graph import LiteFile
from devprof.engines.model_file.litert.layers import activations_of, layers_of
from devprof.engines.model_file.litert.packing import CONVOLUTIONS
from devprof.engines.model_file.litert.processors import LiteSetup, setup_of
from devprof.engines.model_file.litert.shapes import size_graph
from devprof.engines.model_file.litert.simulate import MemorySimulation
from devprof.model import Code, Finding, RowId
from devprof.target.arch import ARM

_CONVOLUTION_CODE_BYTES = 220 * KIB
# Which pages of the libraries are resident varies with the kernels that run, and with how the files are cached.
_CODE_DOUBT_BYTES = 800 * KIB
# The share of each row by which it may be off, beside the doubts that have a known cause.
_SHARE_IN_DOUBT = {
    RowId.WEIGHTS_MAPPED: 0.01,
    RowId.WEIGHTS_COPIED: 0.03,
    RowId.ARENA: 0.10,
    RowId.TENSORS: 0.10,
    RowId.KERNEL_SCRATCH: 0.05,
    RowId.ENGINE_STATE: 0.30,
    RowId.FREED_AFTER_LOADING: 1.0,
}
# For a library of the user's own building.
_OWN_BUILD_DOUBT_BYTES = 3 * MIB
_OWN_BUILD_SHARE_IN_DOUBT = 0.10


def _fixed_parts(file: LiteFile, setup: LiteSetup) -> dict[RowId, int]:
    build = setup.build
    code = build.code_bytes
    if setup.uses_xnnpack:
        code += build.xnnpack_code_bytes
    if any(operator.kind in CONVOLUTIONS for operator in file.main.operators):
        code += _CONVOLUTION_CODE_BYTES
    return {
        RowId.ENGINE_CODE: code,
        RowId.LIBRARIES: build.libraries_bytes,
        RowId.RUNTIME_DATA: build.data_bytes,
    }


def _tolerance(simulation: MemorySimulation, machine: Machine) -> int:
    peak = simulation.heap.peak
    tolerance = _CODE_DOUBT_BYTES + simulation.uncertainties.total()
    tolerance += sum(round(peak[row] * share) for row, share in _SHARE_IN_DOUBT.items())
    if machine.arch.isa is ARM:
        tolerance += _OWN_BUILD_DOUBT_BYTES + round(peak.total() * _OWN_BUILD_SHARE_IN_DOUBT)
    return tolerance


def _findings(file: LiteFile, machine: Machine, setup: LiteSetup) -> Iterator[Finding]:
    variables = [tensor.name for graph in file.graphs for tensor in graph.tensors if tensor.is_variable]
    if variables:
        message = (
            f"The model keeps its state in variable tensors ({listing(variables)}), as a fused LSTM or SVDF does. "
            "LiteRT 2.4 refuses to load those through its C interface, so this estimate cannot be held against a run."
        )
        yield Finding.of(Code.VARIABLE_TENSORS, message)
    if machine.arch.isa is ARM:
        message = (
            "LiteRT's makers ship no library for ARMv7, and devprof's figures were not measured on one. "
            "The size of the engine's code is scaled from AArch64, and the tolerance is wider."
        )
        yield Finding.of(Code.ESTIMATE_UNMEASURED_ENGINE, message)
    if setup.has_weight_cache:
        message = (
            "The estimate is for a run that finds the weight cache already there. "
            "The first run, which writes it, may lie outside the tolerance."
        )
        yield Finding.of(Code.ESTIMATE_WEIGHT_CACHE, message)


def estimate_model(
    file: LiteFile, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]
) -> ModelEstimate:
    setup = setup_of(machine, settings)
    main, unresolved = size_graph(file, file.entry, [shapes[name] for name in file.input_names])
    simulation = MemorySimulation(file, main, setup)
    simulation.run()
    parts = _fixed_parts(file, setup) | {row: amount for row, amount in simulation.heap.peak.items() if amount}
    requested = {}
    if simulation.unwritten_arena_bytes:
        requested[RowId.ARENA] = simulation.heap.peak[RowId.ARENA] + simulation.unwritten_arena_bytes
    plan = simulation.plans[file.entry]
    return ModelEstimate(
        parts=parts,
        tolerance_bytes=_tolerance(simulation, machine),
        weights_bytes=ranges.length(ranges.union(file.weights)),
        layers=layers_of(plan),
        requested=requested,
        activations=None if unresolved else activations_of(plan),
        unresolved=tuple(unresolved),
        findings=tuple(_findings(file, machine, setup)),
    )
