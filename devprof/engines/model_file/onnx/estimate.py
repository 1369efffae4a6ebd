"""A model's peak RSS under ONNX Runtime, and how far off that may be.

Much of the peak is chance: which freed blocks malloc can use again, and which region of the arena a tensor falls in.
So a run is simulated many times. The estimate is the middle outcome of the likeliest plan, and the
tolerance reaches past the outcomes of all the plans.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import KIB, MIB, size
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelEstimate
from devprof.engines.model_file.onnx.buffers import pattern_of
from devprof.engines.model_file.onnx.graph import SizedGraph
from devprof.engines.model_file.onnx.kernels import unmeasured_scratch
from devprof.engines.model_file.onnx.layers import layers_of
from devprof.engines.model_file.onnx.plan import RunPlan, likeliest_plan, other_plans, without_bounded
from devprof.engines.model_file.onnx.processors import OnnxSetup, setup_of
from devprof.engines.model_file.onnx.simulate import MemorySimulation
from devprof.engines.simulation.malloc import always_mapped_from
from devprof.engines.simulation.process import Peak
from devprof.engines.simulation.tolerance import ToleranceRules
from devprof.model import Code, Finding, RowId, Unresolved

# The chance that a fragment beside an aligned block stays in use: as a rule, and at the least and most that was seen.
_USUAL_FRAGMENTATION = 0.9
_EXTREME_FRAGMENTATIONS = (0.4, 1.0)
_SEEDS = 7
# With no arena, later inferences leave freed blocks that glibc cannot use again: it holds the fragments beside them in
# a cache with seven places for each size. These are the copies that stay as a rule, and the most that were seen.
_USUAL_STRANDED_COPIES, _MOST_STRANDED_COPIES = 1, 8
# An inference makes few small blocks that last, so as a rule none pins a tensor's hole. This is the most that was seen.
_MOST_TENSOR_FRAGMENTATION = 0.3
_TOLERANCE = ToleranceRules(
    title="ONNX Runtime",
    code_bytes=1500 * KIB,
    shares={
        RowId.WEIGHTS_MAPPED: 0.02,
        RowId.WEIGHTS_COPIED: 0.03,
        RowId.ARENA: 0.10,
        RowId.TENSORS: 0.15,
        RowId.ENGINE_STATE: 0.15,
        RowId.FREED_AFTER_LOADING: 0.15,
    },
    own_build_bytes=8 * MIB,
)
# If the data decide more of the peak than this, no figure is given.
_MOST_BOUNDED_SHARE = 0.5
_MODELLED_ENTRY = "session.disable_prepacking"


class _Outcome(NamedTuple):
    """The highest stage of one simulation, and the bounds that the tolerances of all its stages put on the peak."""

    peak: Peak
    least_bytes: int
    most_bytes: int


def _outcome(
    graph: SizedGraph, plan: RunPlan, setup: OnnxSetup, fragmentation: float, seed: int, of_tensors: float = 0
) -> _Outcome:
    stages = MemorySimulation(graph, plan, setup, fragmentation, seed, of_tensors).run()
    return _Outcome(
        peak=max(stages.all, key=lambda stage: stage.total),
        least_bytes=max(stage.total - _TOLERANCE.of_rows(stage.rows) for stage in stages.all),
        most_bytes=max(stage.total + _TOLERANCE.of_rows(stage.rows) for stage in stages.all),
    )


def _other_outcomes(graph: SizedGraph, plan: RunPlan, setup: OnnxSetup) -> Iterator[_Outcome]:
    for fragmentation in _EXTREME_FRAGMENTATIONS:
        for seed in range(_SEEDS // 2):
            yield _outcome(graph, plan, setup, fragmentation, seed, fragmentation * _MOST_TENSOR_FRAGMENTATION)
    for seed, other in enumerate(other_plans(graph, plan, setup), _SEEDS):
        yield _outcome(graph, other, setup, _USUAL_FRAGMENTATION, seed)


def _reach(total: int, outcomes: Sequence[_Outcome]) -> int:
    return max(max(outcome.most_bytes - total, total - outcome.least_bytes) for outcome in outcomes)


def _strandable_bytes(plan: RunPlan, setup: OnnxSetup) -> int:
    """Returns the bytes that one inference may leave in the heap, where the next cannot use them.

    That is the block of the memory pattern, or else the two largest tensors, as a layer's input and output.
    """
    if setup.has_arena:
        return 0
    sizes = [size for step in plan.steps for size in step.scratch]
    if setup.has_pattern:
        sizes.append(pattern_of(plan.steps).size)
    else:
        sizes += [size for step in plan.steps for size in step.allocated.values()]
    mapped_from = always_mapped_from(setup.pointer_bytes, setup.mmap_threshold)
    largest = sorted((size for size in sizes if size < mapped_from), reverse=True)
    return sum(largest[: 1 if setup.has_pattern else 2])


def _in_service(graph: SizedGraph, plan: RunPlan, setup: OnnxSetup, strandable_bytes: int) -> _Outcome:
    """Returns the outcome of many inferences, which strand copies of so many bytes."""
    first = MemorySimulation(graph, plan, setup, _USUAL_FRAGMENTATION).run().running
    freed = first.rows.get(RowId.FREED_DURING_INFERENCE, 0) + _USUAL_STRANDED_COPIES * strandable_bytes
    rows = {**first.rows, RowId.FREED_DURING_INFERENCE: freed}
    most = first.total + _TOLERANCE.of_rows(first.rows) + _MOST_STRANDED_COPIES * strandable_bytes
    return _Outcome(first._replace(rows=rows), least_bytes=first.total, most_bytes=most)


def _caveats(machine: Machine, settings: Mapping[str, str]) -> Iterator[Finding]:
    yield from _TOLERANCE.caveats(machine.arch.isa)
    if entries := [key for key in settings if "." in key and key != _MODELLED_ENTRY]:
        message = f"The estimate and its tolerance take no account of {listing(entries)}. A run measures the effect."
        yield Finding.of(Code.ESTIMATE_IGNORES_SETTING, message)


def _bounded_finding(places: Sequence[Unresolved], amount: int) -> Finding:
    names = [place.name for place in places]
    message = (
        f"The data decide the size of {listing(names)}. The estimate takes the largest that they can be, "
        f"and its tolerance allows for {size(amount)} less."
    )
    return Finding.of(Code.ESTIMATE_DEPENDS_ON_DATA, message, bytes=amount, buffers=tuple(names[:100]))


def _estimate_of(graph: SizedGraph, peak: Peak, findings: Sequence[Finding]) -> ModelEstimate:
    """Builds the estimate from one simulated peak. The caller sets `tolerance_bytes`."""
    layers, activations = layers_of(graph)
    return ModelEstimate(
        parts=peak.rows,
        tolerance_bytes=0,
        weights_bytes=sum(tensor.bytes for tensor in graph.initializers),
        layers=layers,
        requested=peak.requested,
        activations=activations,
        unresolved=tuple(graph.unresolved),
        findings=tuple(findings),
    )


def estimate_model(graph: SizedGraph, machine: Machine, settings: Mapping[str, str]) -> ModelEstimate:
    """Estimates a model's memory as the median of several simulated runs."""
    setup = setup_of(machine, settings)
    plan, findings = likeliest_plan(graph, setup), list(_caveats(machine, settings))
    if graph.unresolved:
        return _estimate_of(graph, _outcome(graph, plan, setup, 0, 0).peak, findings)

    outcomes = [_outcome(graph, plan, setup, _USUAL_FRAGMENTATION, seed) for seed in range(_SEEDS)]
    peak = sorted((outcome.peak for outcome in outcomes), key=lambda stage: stage.total)[_SEEDS // 2]
    if graph.bounded:
        emptiest = _outcome(graph, without_bounded(plan), setup, _USUAL_FRAGMENTATION, 0)
        by_data = outcomes[0].peak.total - emptiest.peak.total
        if by_data > _MOST_BOUNDED_SHARE * peak.total:
            return _estimate_of(graph, emptiest.peak, findings)._replace(unresolved=tuple(graph.bounded))
        if by_data > _TOLERANCE.code_bytes:
            findings.append(_bounded_finding(graph.bounded, by_data))
        outcomes.append(emptiest)

    outcomes += _other_outcomes(graph, plan, setup)
    if strandable := _strandable_bytes(plan, setup):
        in_service = _in_service(graph, plan, setup, strandable)
        outcomes.append(in_service)
        peak = max(peak, in_service.peak, key=lambda stage: stage.total)
    tolerance = _reach(peak.total, outcomes) + max(map(unmeasured_scratch, plan.graph.nodes), default=0)
    tolerance += _TOLERANCE.of_own_build(machine.arch.isa, peak.total)
    return _estimate_of(graph, peak, findings)._replace(tolerance_bytes=tolerance)
