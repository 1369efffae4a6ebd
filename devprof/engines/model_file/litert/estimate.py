"""A model's peak RSS under LiteRT, and how far off that may be."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from devprof.base import ranges
from devprof.base.units import KIB, MIB
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelEstimate, Shape
from devprof.engines.model_file.litert.graph import LiteFile
from devprof.engines.model_file.litert.layers import activations_of, layers_of
from devprof.engines.model_file.litert.packing import CONVOLUTIONS
from devprof.engines.model_file.litert.plan import GraphPlan
from devprof.engines.model_file.litert.processors import LiteSetup, setup_of
from devprof.engines.model_file.litert.shapes import size_graph
from devprof.engines.model_file.litert.simulate import MemorySimulation
from devprof.engines.simulation.tolerance import ToleranceRules
from devprof.model import Code, Finding, Layer, RowId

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
    if any(operator.kind in CONVOLUTIONS for index in file.entries for operator in file.graphs[index].operators):
        code += _CONVOLUTION_CODE_BYTES
    return {
        RowId.ENGINE_CODE: code,
        RowId.LIBRARIES: build.libraries_bytes,
        RowId.RUNTIME_DATA: build.data_bytes,
    }


def _findings(machine: Machine, setup: LiteSetup) -> Iterator[Finding]:
    yield from _TOLERANCE.caveats(machine.arch.isa)
    if setup.has_weight_cache:
        message = (
            "The estimate is for a run that finds the weight cache already there. "
            "The first run, which writes it, may lie outside the tolerance."
        )
        yield Finding.of(Code.ESTIMATE_WEIGHT_CACHE, message)


def _layers_in_turn(plans: Sequence[GraphPlan]) -> Iterator[Layer]:
    """Yields the layers of the signatures, with their steps counted on from one to the next."""
    before = 0
    for plan in plans:
        for layer in layers_of(plan):
            assert layer.first_step is not None and layer.last_step is not None
            yield replace(layer, first_step=before + layer.first_step, last_step=before + layer.last_step)
        before += len(plan.sized.graph.operators)


def estimate_model(
    file: LiteFile, machine: Machine, shapes: Sequence[Sequence[Shape]], settings: Mapping[str, str]
) -> ModelEstimate:
    """Estimates a model's memory from one simulated run. `shapes` has those of each signature's inputs."""
    setup = setup_of(machine, settings)
    sized = [size_graph(file, signature.graph, given) for signature, given in zip(file.signatures, shapes, strict=True)]
    unresolved = [place for _, places in sized for place in places]
    simulation = MemorySimulation(file, [entry for entry, _ in sized], setup)
    peak, uncertainty = simulation.run()
    tolerance = uncertainty + _TOLERANCE.of_rows(peak.rows) + _TOLERANCE.of_own_build(machine.arch.isa, peak.total)
    plans = [simulation.plans[signature.graph] for signature in file.signatures]
    activations = None if unresolved else max(map(activations_of, plans), key=lambda each: each.reused_bytes or 0)
    return ModelEstimate(
        parts=_fixed_parts(file, setup) | peak.rows,
        tolerance_bytes=tolerance,
        weights_bytes=ranges.length(ranges.union(file.weights)),
        layers=tuple(_layers_in_turn(plans)),
        requested=peak.requested,
        activations=activations,
        unresolved=tuple(unresolved),
        findings=tuple(_findings(machine, setup)),
    )
