"""Decides what is changed, the same for every target, and lays out each target's arena."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from devprof.engines.blueoil.shrink.planning.bands import Band, NoBands, find_band
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, LayerOutput, Operation, Outline
from devprof.engines.blueoil.shrink.planning.requirements import ScratchRequirement
from devprof.engines.simulation.arena.layout import Layout, Slot
from devprof.engines.simulation.arena.planner import plan_arena

StepName = Literal["scratch", "arena", "in-place", "bands", "staging"]
STEPS: tuple[StepName, ...] = ("scratch", "arena", "in-place", "bands", "staging")
# These are taken only where they make the arena smaller.
REFINEMENTS: tuple[StepName, ...] = ("in-place", "bands", "staging")


class Changes(Struct, frozen=True):
    """The buffers that the arena replaces, and the refinements that are made. `band` is set if that is one."""

    moved: frozenset[str]
    refinements: frozenset[StepName] = frozenset()
    band: Band | None = None

    def without(self, *steps: StepName) -> "Changes":
        return Changes(self.moved, self.refinements.difference(steps), None if "bands" in steps else self.band)

    def parts_at(self, step: int) -> int:
        """Returns the number of parts in which a step is computed."""
        return self.band.parts if self.band and self.band.holds(step) else 1


def scratch_name(operation: Operation, requirement: ScratchRequirement) -> str:
    return f"{operation.name}_{requirement.role}"


def _lies_as_staged(output: LayerOutput) -> bool:
    """Whether an output is in the order that the AVX and NEON kernels work in.

    With one word of channels, both orders are.
    """
    return output.layout == "ChHWBCl" or (output.layout == "HWChBCl" and output.shape[2] == 1)


class _SlotMaker:
    def __init__(self, outline: Outline, changes: Changes) -> None:
        self._outline, self._changes = outline, changes
        self._slots: dict[str, Slot] = {}

    def _output_slot(self, output: LayerOutput) -> Slot:
        slot, band = Slot(output.name, output.bytes, output.first, output.last), self._changes.band
        if band is None:
            return slot
        if output.first == band.last:  # each band adds its rows
            return slot._replace(first=band.first)
        if band.holds(output.first):
            return slot._replace(bytes=output.bytes // band.parts)
        if band.holds(output.last):  # each band reads its rows
            return slot._replace(last=band.last)
        return slot

    def _dying_input(self, operation: Operation, step: int) -> str | None:
        """An input that the layer may overwrite as it goes."""
        if "in-place" not in self._changes.refinements or operation.kind not in ("pixelwise", "elementwise"):
            return None
        outputs = self._outline.outputs
        for name in operation.inputs:
            is_alike = name in self._slots and outputs[name].shape == outputs[operation.name].shape
            if is_alike and self._slots[name].last == step:
                return name
        return None

    def _staged(self, operation: Operation, requirement: ScratchRequirement) -> str | None:
        """The layer's own input or output, if the kernel can work there instead of in a copy."""
        if "staging" not in self._changes.refinements or self._outline.config.simd == "plain":
            return None
        names = {"device_input": operation.inputs, "device_output": operation.outputs}.get(requirement.role, ())
        for name in names:
            is_alike = name in self._slots and self._slots[name].bytes == requirement.bytes
            if is_alike and _lies_as_staged(self._outline.outputs[name]):
                return name
        return None

    def _scratch_slots(self, operation: Operation, step: int) -> Iterator[Slot]:
        for buffer, requirement in operation.requirements(self._outline.config, self._changes.parts_at(step)).items():
            if buffer in self._changes.moved and requirement.bytes:
                name, shares = scratch_name(operation, requirement), self._staged(operation, requirement)
                yield Slot(name, requirement.bytes, step, step, requirement.per_thread, shares)

    def slots(self) -> list[Slot]:
        for step, operation in enumerate(self._outline.operations):
            for name in operation.outputs:
                output = self._outline.outputs.get(name)
                if output and output.buffer in self._changes.moved:
                    self._slots[name] = self._output_slot(output)._replace(shares=self._dying_input(operation, step))
            self._slots |= {slot.name: slot for slot in self._scratch_slots(operation, step)}
        return list(self._slots.values())


class TargetPlan(Struct, frozen=True):
    """The arena of one target."""

    outline: Outline
    changes: Changes
    layout: Layout

    @classmethod
    def of(cls, outline: Outline, changes: Changes) -> "TargetPlan":
        return cls(outline, changes, plan_arena(_SlotMaker(outline, changes).slots(), outline.config.threads))

    @property
    def arena_bytes(self) -> int:
        return self.layout.bytes_for(self.outline.config.threads)

    def buffer_of(self, slot: Slot) -> str:
        """The buffer in which the original keeps what the slot holds."""
        if slot.name in self.outline.outputs:
            return self.outline.outputs[slot.name].buffer
        operation = self.outline.operations[slot.first]
        requirements = operation.requirements(self.outline.config)
        return next(
            buffer for buffer, requirement in requirements.items() if scratch_name(operation, requirement) == slot.name
        )


class Exclusion(Struct, frozen=True):
    """The buffers or the step that a failed check has ruled out of the plan."""

    reason: str
    buffers: frozenset[str] = frozenset()
    step: StepName | None = None


class ShrinkPlan(Struct, frozen=True):
    """A plan for each architecture. `not_taken` says why, for each refinement that is not among the changes."""

    changes: Changes
    targets: tuple[TargetPlan, ...]
    not_taken: dict[StepName, str]
    exclusions: tuple[Exclusion, ...]

    def target(self, outline: Outline) -> TargetPlan:
        """Returns the plan for one target.

        Targets of one architecture have one layout, made for the first one's number of threads.
        """
        layout = next(target.layout for target in self.targets if target.outline.condition == outline.condition)
        return TargetPlan(outline, self.changes, layout)


def _moved(outlines: Sequence[Outline], exclusions: Sequence[Exclusion]) -> frozenset[str]:
    """Returns the buffers that go into the arena. One source serves all targets, so each moves on all or on none."""
    movable = {name for outline in outlines for name in outline.movable}
    unmovable = {name for outline in outlines for name in outline.unmovable}
    return frozenset(movable - unmovable - {name for exclusion in exclusions for name in exclusion.buffers})


def _common_band(outlines: Sequence[Outline], moved: frozenset[str]) -> Band:
    band, *others = map(find_band, outlines)
    if any(other != band for other in others):
        raise NoBands("the targets' first layers differ")
    for outline in outlines:
        for operation in outline.operations[band.first : band.last]:
            if (buffer := outline.outputs[operation.name].buffer) not in moved:
                raise NoBands(f"{buffer} stays as it is")
    return band


def _all_changes(
    outlines: Sequence[Outline], exclusions: Sequence[Exclusion], not_taken: dict[StepName, str]
) -> Changes:
    """Returns all changes that are possible and not excluded. The reasons for the rest are added to `not_taken`."""
    moved, band = _moved(outlines, exclusions), None
    try:
        band = _common_band(outlines, moved)
    except NoBands as reason:
        not_taken["bands"] = str(reason)
    not_taken |= {exclusion.step: exclusion.reason for exclusion in exclusions if exclusion.step}
    return Changes(moved, frozenset(REFINEMENTS), band).without(*not_taken)


def _refuse_sums(outline: Outline) -> None:
    for operation in outline.operations:
        if operation.kind == "sum":
            raise CannotShrink(
                f"{operation.function} adds into its output, {operation.name}, and never clears it. So the "
                "network's output depends on what was in that memory, and no copy can be shown to give the same. "
                f"Set the output to zero at the start of {operation.function}, and then shrink the project."
            )


def make_plan(outlines: Sequence[Outline], exclusions: Sequence[Exclusion] = ()) -> ShrinkPlan:
    """Plans the arena of each architecture, with every refinement that makes one smaller. Raises CannotShrink."""
    by_architecture: dict[str, Outline] = {}
    for outline in outlines:
        _refuse_sums(outline)
        by_architecture.setdefault(outline.condition, outline)
    outlines = list(by_architecture.values())
    not_taken: dict[StepName, str] = {}
    changes = _all_changes(outlines, exclusions, not_taken)
    targets = [TargetPlan.of(outline, changes) for outline in outlines]
    for step in reversed(REFINEMENTS):
        if step in not_taken:
            continue
        simpler = [TargetPlan.of(outline, changes.without(step)) for outline in outlines]
        if all(new.arena_bytes <= old.arena_bytes for new, old in zip(simpler, targets, strict=True)):
            changes, targets = changes.without(step), simpler
            not_taken[step] = "the arena would be no smaller"
    return ShrinkPlan(changes, tuple(targets), not_taken, tuple(exclusions))
