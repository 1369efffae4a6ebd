"""Works out what each step of a plan saves, what the plan leaves, and where the original overruns its buffers."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from devprof.base.text import listing
from devprof.base.units import KIB, exact, plural, size
from devprof.engines.blueoil.shrink.planning.outline import Outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan, TargetPlan
from devprof.engines.blueoil.shrink.planning.slots import REFINEMENTS, STEPS, StepName
from devprof.model import Buffer, Code, Finding, Saving, SavingKind, ShrinkStep

_WORTH_MENTIONING = 4 * KIB
_WHAT_IT_DOES: dict[StepName, str] = {
    "scratch": "scratch sized for what each layer needs",
    "arena": "one arena for activations and scratch, planned by lifetime",
    "in-place": "elementwise layers in place",
    "bands": "the largest layers in bands of rows",
    "staging": "no staging copies",
}
_KINDS: dict[StepName, SavingKind] = {
    "scratch": "never-touched",
    "arena": "reuse",
    "in-place": "in-place",
    "bands": "bands",
    "staging": "staging",
}


def _moved_buffers(plan: TargetPlan) -> list[Buffer]:
    return [buffer for buffer in plan.outline.buffers if buffer.name in plan.changes.moved]


def _unneeded_scratch(plan: TargetPlan) -> dict[Buffer, int]:
    """Returns the bytes by which each scratch buffer is larger than the most that a layer needs of it."""
    outline, needs = plan.outline, defaultdict[str, int](int)
    for step, operation in enumerate(outline.operations):
        for buffer, requirement in operation.requirements(plan.changes.config(outline)).items():
            needs[buffer] = max(needs[buffer], plan.changes.scratch_bytes(outline, step, requirement))
    scratch = [buffer for buffer in _moved_buffers(plan) if buffer.kind != "activation"]
    return {buffer: max(0, (buffer.estimated_bytes or 0) - needs[buffer.name]) for buffer in scratch}


def saved_bytes(plan: TargetPlan) -> int:
    """Returns the bytes of the buffers that the arena replaces, less those of the arena."""
    return sum(buffer.estimated_bytes or 0 for buffer in _moved_buffers(plan)) - plan.arena_bytes


def bytes_by_step(plan: TargetPlan) -> dict[StepName, int]:
    """Returns the bytes that each step saves once those before it are taken. They add up to `saved_bytes`."""
    saved = dict.fromkeys(STEPS, 0)
    saved["scratch"] = sum(_unneeded_scratch(plan).values())
    later = plan
    for step in reversed(REFINEMENTS):
        if step in plan.changes.refinements:
            earlier = TargetPlan.of(plan.outline, later.changes.without(step))
            saved[step], later = earlier.arena_bytes - later.arena_bytes, earlier
    saved["arena"] = saved_bytes(later) - saved["scratch"]
    return saved


def steps_of(plan: ShrinkPlan, target: TargetPlan) -> tuple[ShrinkStep, ...]:
    return tuple(
        ShrinkStep(name=step, bytes=saved, description=_WHAT_IT_DOES[step], not_taken=plan.not_taken.get(step))
        for step, saved in bytes_by_step(target).items()
    )


def _why_it_stays(plan: ShrinkPlan, buffer: str) -> str:
    reasons = [exclusion.reason for exclusion in plan.exclusions if buffer in exclusion.buffers]
    reasons += [target.outline.unmovable[buffer] for target in plan.targets if buffer in target.outline.unmovable]
    return reasons[0]


def what_is_left(plan: ShrinkPlan, target: TargetPlan) -> tuple[str, ...]:
    """Returns a sentence for each reason why something is as it was.

    Tables are needed all the time, and are not mentioned.
    """
    excluded = {name for exclusion in plan.exclusions for name in exclusion.buffers}
    by_reason: dict[str, list[Buffer]] = defaultdict(list)
    for buffer in target.outline.buffers:
        if buffer.name not in plan.changes.moved and (buffer.kind != "table" or buffer.name in excluded):
            by_reason[_why_it_stays(plan, buffer.name)].append(buffer)
    sentences = []
    for reason, buffers in by_reason.items():
        total = sum(buffer.estimated_bytes or 0 for buffer in buffers)
        sentences.append(f"{listing([buffer.name for buffer in buffers])} ({size(total)}): {reason}.")
    return (*sentences, *(f"Not in place: {reason}." for reason in target.outline.not_in_place))


def _saving(step: StepName, name: str, saved: int, site: str | None) -> Saving:
    advice = f"devprof shrink makes this change and proves it: {_WHAT_IT_DOES[step]}."
    return Saving(kind=_KINDS[step], name=name, bytes=saved, site=site, advice=advice, step=step)


def savings_of(plan: TargetPlan) -> tuple[Saving, ...]:
    """Returns the savings that an estimate lists, which add up to what the plan saves; none if that is little."""
    if saved_bytes(plan) < _WORTH_MENTIONING:
        return ()
    saved, moved = bytes_by_step(plan), _moved_buffers(plan)
    found = [_saving("scratch", buffer.name, idle, buffer.site) for buffer, idle in _unneeded_scratch(plan).items()]
    first_site = next((buffer.site for buffer in moved if buffer.kind == "activation"), None)
    found.append(_saving("arena", plural(len(moved), "buffer"), saved["arena"], first_site))
    found += [_saving(step, "the arena", saved[step], None) for step in REFINEMENTS]
    return tuple(saving for saving in found if saving.bytes)


class PredictedOverrun(Struct, frozen=True):
    """A layer that goes `reach` bytes into a buffer that is smaller."""

    buffer: Buffer
    layer: str
    function: str
    reach: int


def _reaches(outline: Outline) -> Iterator[tuple[str, str, str, int]]:
    """Yields each buffer that a layer uses, the layer, its function, and how many bytes into the buffer it goes."""
    for operation in outline.operations:
        for buffer, requirement in operation.requirements(outline.config).items():
            yield (
                buffer,
                operation.name,
                operation.function,
                requirement.bytes if requirement.reach is None else requirement.reach,
            )
        for output in filter(None, map(outline.outputs.get, operation.outputs)):
            offset = outline.trace.tensors[output.name].offset or 0
            yield output.buffer, output.name, operation.function or "run()", offset + output.bytes


def predicted_overruns(outline: Outline) -> list[PredictedOverrun]:
    """Returns the worst overrun of each buffer that is too small for a layer."""
    buffers = {buffer.name: buffer for buffer in outline.buffers}
    worst = {}
    for name, layer, function, reach in sorted(_reaches(outline), key=lambda use: use[-1]):
        given = buffers[name].estimated_bytes if name in buffers else None
        if given is not None and reach > given:
            worst[name] = PredictedOverrun(buffers[name], layer, function, reach)
    return list(worst.values())


def mends_an_overrun(plan: TargetPlan) -> bool:
    return any(overrun.buffer.name in plan.changes.moved for overrun in predicted_overruns(plan.outline))


def overrun_finding(overrun: PredictedOverrun, *, shrink_mends_it: bool) -> Finding:
    buffer = overrun.buffer
    excess = overrun.reach - (buffer.estimated_bytes or 0)
    cure = "`devprof shrink` gives each layer what it needs." if shrink_mends_it else "Make the buffer larger."
    message = (
        f"In the layer {overrun.layer}, {overrun.function} needs {exact(overrun.reach)} of {buffer.name} "
        f"({buffer.site}), which has {exact(buffer.estimated_bytes)}. It will overrun that by {exact(excess)}, and "
        f"may crash or give wrong output. {cure}"
    )
    return Finding.of(Code.OVERRUN_PREDICTED, message, bytes=excess, buffers=(buffer.name,))
