"""Decides where run() points each of the generated buffers into the arena, in as few places as may be."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.ranges import Range
from devprof.engines.blueoil.reader.layers import statements_of
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan, TargetPlan
from devprof.engines.blueoil.shrink.planning.slots import scratch_name
from devprof.engines.simulation.arena.planner import with_ties


class Use(NamedTuple):
    """An expression of run() that names a buffer, and the slot that it has to give."""

    place: Range
    buffer: str
    slot: str


class Pointing(NamedTuple):
    """The offsets that a buffer has on each target from one of its uses on; None where it is not used."""

    use: Use
    offsets: list[int | None]


def is_in_a_loop(target: TargetPlan, use: Use) -> bool:
    """Whether a use is an argument of a call that moves into a loop over bands."""
    calls = (target.outline.operations[layer.step] for band in target.changes.bands for layer in band.layers)
    return any(call.statement[0] <= use.place[0] < call.statement[1] for call in calls)


def uses_of(target: TargetPlan) -> list[Use]:
    """Returns all uses that have a slot, in the order of the text."""
    outline = target.outline
    found = [Use(output.start, output.buffer, output.name) for output in outline.outputs.values()]
    for operation in outline.operations:
        for buffer, requirement in operation.requirements(outline.config).items():
            if not requirement.static:
                place = operation.buffer_arguments[requirement.role].place
                found.append(Use(place, buffer, scratch_name(operation, requirement)))
    return sorted(use for use in found if use.slot in target.layout.offsets)


def _by_buffer(target: TargetPlan) -> dict[str, list[Use]]:
    found = defaultdict(list)
    for use in uses_of(target):
        if not is_in_a_loop(target, use):
            found[use.buffer].append(use)
    return found


def with_steady_pointers(plan: ShrinkPlan) -> ShrinkPlan:
    """Returns a plan with arenas no larger, in which buffers stay at one offset as far as they can."""
    targets = []
    for target in plan.targets:
        pairs = [pair for uses in _by_buffer(target).values() for pair in itertools.pairwise(use.slot for use in uses)]
        targets.append(replace(target, layout=with_ties(target.layout, pairs)))
    return replace(plan, targets=tuple(targets))


def _pointings(plan: ShrinkPlan, uses: list[Use], used_by: list[set[Use]]) -> Iterator[Pointing]:
    """Yields the first offsets of a buffer, and each change of them.

    A change may stand in code that only the targets with that use compile, so it holds for no other.
    """
    first = present = Pointing(uses[0], [None] * len(plan.targets))
    yield first
    for use in uses:
        wanted = [
            target.layout.offsets[use.slot] if use in used else None
            for target, used in zip(plan.targets, used_by, strict=True)
        ]
        if present is first:
            first.offsets[:] = [new if old is None else old for old, new in zip(first.offsets, wanted, strict=True)]
        if any(new is not None and new != old for old, new in zip(present.offsets, wanted, strict=True)):
            present = Pointing(use, wanted)
            yield present


def pointings(plan: ShrinkPlan) -> dict[str, list[Pointing]]:
    """Returns, for each buffer that run() uses, where it points at first and where that changes."""
    each = [_by_buffer(target) for target in plan.targets]
    found = {}
    for buffer in dict.fromkeys(buffer for uses in each for buffer in uses):
        used_by = [set(uses.get(buffer, ())) for uses in each]
        found[buffer] = list(_pointings(plan, sorted(set().union(*used_by)), used_by))
    return found


class Statements:
    """Finds the statement of run() that holds an expression, on whichever target compiles it."""

    def __init__(self, plan: ShrinkPlan) -> None:
        runs = [target.outline.trace.run.function for target in plan.targets if target.outline.trace.run]
        places = (run.document.original(statement) for run in runs for statement in statements_of(run.body))
        self._places = sorted({place for place in places if place})

    def around(self, place: Range) -> Range:
        return self._places[bisect.bisect_right(self._places, place[0], key=lambda statement: statement[0]) - 1]
