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
from devprof.engines.simulation.tolerance import ToleranceRules
from devprof.model import Code, Finding, RowId

_CONVOLUTION_CODE_BYTES = 220 * KIB
_TOLERANCE = ToleranceRules(
    title="LiteRT",
    code_bytes=800 * KIB,
    shares={
        RowId.WEIGHTS_MAPPED: 0.01,
        RowId.WEIGHTS_COPIED: 0.03,
        RowId.ARENA: 0.10,
        RowId.TENSORS: 0.10,
        RowId.KERNEL_SCRATCH: 0.05,
        RowId.ENGINE_STATE: 0.30,
        RowId.FREED_AFTER_LOADING: 1.0,
    },
    own_build_bytes=3 * MIB,
)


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


def _findings(file: LiteFile, machine: Machine, setup: LiteSetup) -> Iterator[Finding]:
    variables = [tensor.name for graph in file.graphs for tensor in graph.tensors if tensor.is_variable]
    if variables:
        message = (
            f"The model keeps its state in variable tensors ({listing(variables)}), as a fused LSTM or SVDF does. "
            "LiteRT 2.4 refuses to load those through its C interface, so this estimate cannot be held against a run."
        )
        yield Finding.of(Code.VARIABLE_TENSORS, message)
    yield from _TOLERANCE.caveats(machine.arch.isa)
    if setup.has_weight_cache:
        message = (
            "The estimate is for a run that finds the weight cache already there. "
            "The first run, which writes it, may lie outside the tolerance."
        )
        yield Finding.of(Code.ESTIMATE_WEIGHT_CACHE, message)


def estimate_model(
    file: LiteFile, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]
) -> ModelEstimate:
    """Estimates a model's memory from one simulated run. `shapes` has every input's."""
    setup = setup_of(machine, settings)
    main, unresolved = size_graph(file, file.entry, [shapes[name] for name in file.input_names])
    simulation = MemorySimulation(file, main, setup)
    peak, uncertainty = simulation.run()
    tolerance = uncertainty + _TOLERANCE.of_rows(peak.rows) + _TOLERANCE.of_own_build(machine.arch.isa, peak.total)
    plan = simulation.plans[file.entry]
    return ModelEstimate(
        parts=_fixed_parts(file, setup) | peak.rows,
        tolerance_bytes=tolerance,
        weights_bytes=ranges.length(ranges.union(file.weights)),
        layers=layers_of(plan),
        requested=peak.requested,
        activations=None if unresolved else activations_of(plan),
        unresolved=tuple(unresolved),
        findings=tuple(_findings(file, machine, setup)),
    )
