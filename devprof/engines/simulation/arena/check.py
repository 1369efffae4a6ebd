"""Checks a layout pair by pair. It uses nothing of the planner, so that one mistake cannot pass both."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from devprof.engines.simulation.arena.layout import Layout, Slot


def _overlap(layout: Layout, one: Slot, other: Slot) -> bool:
    start = max(layout.offsets[one.name], layout.offsets[other.name])
    return start < min(layout.offsets[slot.name] + slot.bytes for slot in (one, other))


def _are_a_listed_pair(layout: Layout, one: Slot, other: Slot) -> bool:
    """Whether one slot shares the other and they match exactly, as a layer that works in place cannot bear a shift."""
    if one.shares != other.name and other.shares != one.name:
        return False
    return (layout.offsets[one.name], one.bytes) == (layout.offsets[other.name], other.bytes)


def clashes(layout: Layout) -> Iterator[tuple[Slot, Slot]]:
    """Yields each pair of slots that are alive together and overlap, unless it is listed."""
    alive: dict[int, list[Slot]] = defaultdict(list)
    for slot in layout.slots:
        for step in range(slot.first, slot.last + 1):
            alive[step].append(slot)
    for step, slots in sorted(alive.items()):
        for one, other in itertools.combinations(slots, 2):
            meet_here = step == max(one.first, other.first)
            if meet_here and _overlap(layout, one, other) and not _are_a_listed_pair(layout, one, other):
                yield one, other
