"""The plan by which the engine most likely runs a graph, and others that it may follow instead."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from devprof.engines.model_file.onnx.buffers import KernelStep, plan_steps
from devprof.engines.model_file.onnx.editable_graph import EditableGraph
from devprof.engines.model_file.onnx.graph import OnnxTensor, SizedGraph
from devprof.engines.model_file.onnx.optimiser import optimised
from devprof.engines.model_file.onnx.processors import OnnxSetup

# The arena's regions are powers of two, so a few more or fewer bytes can decide whether it takes another.
_SCALE_FACTORS = (0.9, 1.1)
_SMALL_ALLOCATION_BYTES = 256


class RunPlan(NamedTuple):
    """The optimised graph, and what each of its kernels allocates and frees."""

    graph: EditableGraph
    steps: list[KernelStep]


def _plan_of(graph: EditableGraph) -> RunPlan:
    return RunPlan(graph, plan_steps(graph))


def likeliest_plan(graph: SizedGraph, setup: OnnxSetup) -> RunPlan:
    return _plan_of(optimised(graph, setup.level, setup.build.processors[0]))


def _resized(plan: RunPlan, factor_of: Callable[[OnnxTensor], float]) -> RunPlan:
    steps = []
    for step in plan.steps:
        allocated = {tensor: round(size * factor_of(tensor)) for tensor, size in step.allocated.items()}
        scratch = [round(size * factor_of(step.node.output)) for size in step.scratch]
        steps.append(step._replace(allocated=allocated, scratch=scratch))
    return plan._replace(steps=steps)


def without_bounded(plan: RunPlan) -> RunPlan:
    """Returns the plan for data that leave empty every tensor whose size they decide."""
    return _resized(plan, lambda tensor: 0 if tensor.bounded else 1)


def _scaled(plan: RunPlan, factor: float) -> RunPlan:
    return _resized(plan, lambda tensor: factor)


def _with_small_allocations(plan: RunPlan) -> RunPlan:
    """Returns the plan with a few bytes more for each kernel. If no chunk is free, those open a region."""
    return plan._replace(steps=[step._replace(scratch=[_SMALL_ALLOCATION_BYTES, *step.scratch]) for step in plan.steps])


def other_plans(graph: SizedGraph, likeliest: RunPlan, setup: OnnxSetup) -> Iterator[RunPlan]:
    """Yields the plans that the engine may follow in place of the likeliest.

    Its passes have more conditions than are followed here, and it knows more or less of the shapes.
    """
    usual, *others = setup.build.processors
    for processor in others:
        yield _plan_of(optimised(graph, setup.level, processor))
    yield _plan_of(optimised(graph, setup.level, usual, fuses_patterns=False))
    yield likeliest._replace(steps=plan_steps(likeliest.graph, knows_all_shapes=True))
    yield _with_small_allocations(likeliest)
    for factor in _SCALE_FACTORS:
        yield _scaled(likeliest, factor)
