"""Decides what to leave out of a plan after a check has failed."""

from collections.abc import Iterator

from devprof.engines.blueoil.shrink.planning.plan import Exclusion, TargetPlan
from devprof.engines.blueoil.shrink.planning.slots import REFINEMENTS, StepName
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed


def _refinements_at(plan: TargetPlan, step: int) -> Iterator[StepName]:
    if plan.changes.band_at(step):
        yield "bands"
    for slot in plan.layout.slots:
        if slot.shares and slot.first == step:
            yield "in-place" if slot.name in plan.outline.outputs else "staging"


def _buffers_at(plan: TargetPlan, step: int, named: str | None) -> Iterator[frozenset[str]]:
    """Yields the buffers of the slot that was hit, then of the layer's scratch, its outputs, and its inputs."""
    operation, slots = plan.outline.operations[step], plan.layout.slots
    scratch = [slot.name for slot in slots if slot.first == step and slot.name not in plan.outline.outputs]
    for names in ([named], scratch, operation.outputs, operation.inputs):
        yield frozenset(plan.buffer_of(slot) for slot in slots if slot.name in names)


def _all_scratch(plan: TargetPlan) -> frozenset[str]:
    return plan.changes.moved - {output.buffer for output in plan.outline.outputs.values()}


def blame(plan: TargetPlan, failure: CheckFailed) -> Exclusion | None:
    """Returns the least that may be at fault and is still in the plan, or None once there is nothing more to try."""
    reason = f"the {failure.check.name} check failed on {plan.outline.arch}: {failure.check.detail}"
    steps: list[StepName] = []
    buffers: list[frozenset[str]] = []
    if failure.step is not None:
        steps += _refinements_at(plan, failure.step)
        buffers += filter(None, _buffers_at(plan, failure.step, failure.slot))
    if not steps and not buffers:
        steps += [step for step in reversed(REFINEMENTS) if step in plan.changes.refinements]
        buffers += filter(None, [_all_scratch(plan)])
    if steps:
        return Exclusion(reason, step=steps[0])
    return Exclusion(reason, buffers=buffers[0]) if buffers else None
