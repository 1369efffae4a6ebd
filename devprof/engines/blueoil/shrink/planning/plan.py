"""Decides what is changed, the same for every target, and lays out each target's arena."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from devprof.base.units import KIB, round_up
from devprof.engines.blueoil.shrink.planning.band_search import BUDGET, BandSearch, is_worth_it
from devprof.engines.blueoil.shrink.planning.costs import instructions
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, Outline
from devprof.engines.blueoil.shrink.planning.requirements import COLUMN_BLOCK
from devprof.engines.blueoil.shrink.planning.slots import REFINEMENTS, Changes, SlotMaker, StepName, scratch_name
from devprof.engines.simulation.arena.layout import Layout, Slot
from devprof.engines.simulation.arena.planner import live_bytes, plan_arena

# The arena is allocated as an array of one buffer's elements, of which none is larger.
_LARGEST_ELEMENT = 8
# Multiples of the pixels that the matrix products take together.
_COLUMN_BLOCKS = (512, 128, 64, 32, 16)
# A layer gets the scratch for any number of threads if that takes no more than this beyond the planned ones'.
_LITTLE = 8 * KIB


def arena_bytes(layout: Layout) -> int:
    return round_up(layout.least_bytes, _LARGEST_ELEMENT)


class TargetPlan(Struct, frozen=True):
    """The arena of one target."""

    outline: Outline
    changes: Changes
    layout: Layout

    @classmethod
    def of(cls, outline: Outline, changes: Changes) -> "TargetPlan":
        return cls(outline, changes, plan_arena(SlotMaker(outline, changes).slots()))

    @property
    def arena_bytes(self) -> int:
        return arena_bytes(self.layout)

    def buffer_of(self, slot: Slot) -> str:
        """The buffer in which the original keeps what the slot holds."""
        if slot.name in self.outline.outputs:
            return self.outline.outputs[slot.name].buffer
        operation = self.outline.operations[slot.first]
        for buffer, requirement in operation.requirements(self.outline.config).items():
            if scratch_name(operation, requirement) == slot.name:
                return buffer
        return self.outline.outputs[operation.name].buffer  # it holds some rows for a band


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


def _all_arenas(outlines: Sequence[Outline], changes: Changes) -> int:
    return sum(TargetPlan.of(outline, changes).arena_bytes for outline in outlines)


def _for_more_threads(outline: Outline, moved: frozenset[str]) -> dict[int, int]:
    """Returns, for each step, the scratch that any number of threads needs beyond that for the planned number."""
    return {
        step: sum(
            requirement.bytes_for(requirement.most_threads) - requirement.bytes_for(outline.config.threads)
            for buffer, requirement in operation.requirements(outline.config).items()
            if buffer in moved
        )
        for step, operation in enumerate(outline.operations)
    }


def _with_fewer_limits(outlines: Sequence[Outline], changes: Changes) -> Changes:
    """Lifts the limit on threads from the steps at which the arena has room to spare."""
    needed = set()
    for outline in outlines:
        live, more = live_bytes(SlotMaker(outline, changes).slots()), _for_more_threads(outline, changes.moved)
        needed |= {step for step in changes.limited if live[step] + more[step] > max(live.values())}
    lifted = replace(changes, limited=frozenset(needed))
    if lifted == changes or _all_arenas(outlines, lifted) > _all_arenas(outlines, changes) + _LITTLE:
        return changes
    return lifted


def _can_write_to_caller(outline: Outline, moved: frozenset[str]) -> bool:
    """Whether a known kernel writes all of the result, from nothing that the caller could have in the same array."""
    last = outline.operations[-1]
    if outline.result_copy is None or last.kernel is None or last.has_other_tensors:
        return False
    return outline.outputs[last.name].buffer in moved


def _column_blocks(outlines: Sequence[Outline], moved: frozenset[str]) -> Iterator[int]:
    """Yields the other blocks of pixels that the float convolutions could take at a time.

    A smaller one cuts their partial sums. A larger one takes fewer instructions, which pays for the halos of bands.
    """
    has_sums = False
    for outline in outlines:
        for operation in outline.operations:
            if operation.kind == "float-convolution" and operation.call and operation.call.convolution:
                scratch = operation.requirements(outline.config)
                if not scratch or any(buffer not in moved or scratch[buffer].static for buffer in scratch):
                    return
                has_sums |= operation.call.convolution.keeps_its_size
    if has_sums:
        generated = outlines[0].config.constants[COLUMN_BLOCK]
        yield from (block for block in _COLUMN_BLOCKS if block != generated and block <= 2 * generated)


def _with_bands(outlines: Sequence[Outline], changes: Changes) -> Changes | None:
    """Returns the changes with the best bands, or None if they are over the budget of instructions without any."""
    budget = BUDGET
    if changes.column_block:
        added = max(instructions(one, changes.config(one)) / instructions(one, one.config) for one in outlines) - 1
        budget -= max(added, added / 2)  # an estimated saving is not spent in full
    if budget < 0:
        return None
    if "bands" not in changes.refinements:
        return changes
    return replace(changes, bands=BandSearch(outlines, changes, budget).bands())


def _all_changes(outlines: Sequence[Outline], moved: frozenset[str], excluded: Sequence[StepName]) -> Changes:
    """Returns the changes that give the smallest arena, with no step that is excluded."""
    limited = {step for one in outlines for step, more in _for_more_threads(one, moved).items() if more > _LITTLE}
    are_alike = len({tuple(operation.statement for operation in one.operations) for one in outlines}) == 1
    to_caller = are_alike and all(_can_write_to_caller(outline, moved) for outline in outlines)
    plain = Changes(
        moved, frozenset(REFINEMENTS), limited=frozenset(limited if are_alike else ()), writes_to_caller=to_caller
    )
    best = plain = plain.without(*excluded)
    for block in (None, *_column_blocks(outlines, moved)):
        changes = _with_bands(outlines, replace(plain, column_block=block))
        if changes is None:
            break
        if block is None or is_worth_it(_all_arenas(outlines, changes), _all_arenas(outlines, best)):
            best = changes
    copying = replace(best, writes_to_caller=False)
    if best != copying and not is_worth_it(_all_arenas(outlines, best), _all_arenas(outlines, copying)):
        return copying
    return best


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
    not_taken = {exclusion.step: exclusion.reason for exclusion in exclusions if exclusion.step}
    changes = _all_changes(outlines, _moved(outlines, exclusions), list(not_taken))
    if not changes.bands:
        changes = changes.without("bands")
        not_taken.setdefault("bands", BandSearch(outlines, changes).why_none())
    targets = [TargetPlan.of(outline, changes) for outline in outlines]
    for step in reversed(REFINEMENTS):
        if step in not_taken:
            continue
        simpler = [TargetPlan.of(outline, changes.without(step)) for outline in outlines]
        if all(new.arena_bytes <= old.arena_bytes for new, old in zip(simpler, targets, strict=True)):
            changes, targets = changes.without(step), simpler
            not_taken[step] = "the arena would be no smaller"
    if (lifted := _with_fewer_limits(outlines, changes)) != changes:
        changes, targets = lifted, [TargetPlan.of(outline, lifted) for outline in outlines]
    return ShrinkPlan(changes, tuple(targets), not_taken, tuple(exclusions))
