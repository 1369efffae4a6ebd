"""Gives each slot the lowest offset that is free for its whole life, in the best of a few orders."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from devprof.base.ranges import Range
from devprof.base.units import round_up
from devprof.engines.simulation.arena.layout import ALIGNMENT, Layout, Slot, owners

# Slots that are never alive together, and have to start at one offset.
_Group = tuple[Slot, ...]

_MOST_ROUNDS = 12
# The slots times the rounds, so that a very large network is still planned at once.
_EFFORT = 4000
# The same for all attempts to give slots one offset.
_EFFORT_FOR_TIES = 200_000


def _steps(slot: Slot) -> range:
    return range(slot.first, slot.last + 1)


def _merged(slots: Sequence[Slot]) -> list[Slot]:
    """Returns one slot for each set of those that are the same memory."""
    owner_of = owners(slots)
    same: dict[str, list[Slot]] = defaultdict(list)
    for slot in slots:
        same[owner_of[slot.name]].append(slot)
    return [
        Slot(
            name,
            bytes=max(slot.bytes for slot in each),
            first=min(slot.first for slot in each),
            last=max(slot.last for slot in each),
        )
        for name, each in same.items()
    ]


def live_bytes(slots: Sequence[Slot]) -> dict[int, int]:
    """Returns the bytes that are alive at each step. No arena can be smaller than the most of them."""
    live: dict[int, int] = defaultdict(int)
    for slot in _merged(slots):
        for step in _steps(slot):
            live[step] += slot.bytes
    return live


def _orders(groups: list[_Group], live: dict[int, int]) -> Iterator[list[_Group]]:
    def size(group: _Group) -> int:
        return max(slot.bytes for slot in group)

    def steps(group: _Group) -> int:
        return sum(len(_steps(slot)) for slot in group)

    def fullest_step(group: _Group) -> int:
        return max(live[step] for slot in group for step in _steps(slot))

    yield sorted(groups, key=lambda group: -size(group))
    yield sorted(groups, key=lambda group: (-fullest_step(group), -size(group)))
    yield sorted(groups, key=lambda group: (-fullest_step(group), -steps(group)))
    yield sorted(groups, key=lambda group: min(slot.first for slot in group))
    yield sorted(groups, key=lambda group: -size(group) * steps(group))


def _lowest_offset(group: _Group, taken_at: dict[int, list[Range]]) -> int:
    """Returns the lowest offset at which each slot of the group is clear of all that is alive with it."""
    barred = {(start - slot.bytes, end) for slot in group for step in _steps(slot) for start, end in taken_at[step]}
    offset = 0
    for after, end in sorted(barred):
        if offset <= after:
            break
        offset = max(offset, round_up(end, ALIGNMENT))
    return offset


def _placed(order: list[_Group]) -> dict[str, int]:
    """Returns the offset of each slot, when the groups are placed in this order."""
    taken_at: dict[int, list[Range]] = defaultdict(list)
    offsets = {}
    for group in order:
        offset = _lowest_offset(group, taken_at)
        for slot in group:
            offsets[slot.name] = offset
            for step in _steps(slot):
                taken_at[step].append((offset, offset + slot.bytes))
    return offsets


def _attempts(slots: Sequence[Slot], groups: list[_Group]) -> Iterator[Layout]:
    """Yields a layout for each order as it is, and then again and again with the group that ended highest put first."""
    owner_of, orders = owners(slots), list(_orders(groups, live_bytes(slots)))
    for _ in range(max(1, min(_MOST_ROUNDS, _EFFORT // len(slots)))):
        for order in orders:
            offsets = _placed(order)
            yield Layout(slots, {name: offsets[owner] for name, owner in owner_of.items()})
            ends = [max(offsets[slot.name] + slot.bytes for slot in group) for group in order]
            order.insert(0, order.pop(ends.index(max(ends))))


def plan_arena(slots: Sequence[Slot]) -> Layout:
    """Returns the smallest layout that is found."""
    if not slots:
        return Layout(slots, {})
    good_enough = max(live_bytes(slots).values()) + 4 * ALIGNMENT
    found = []
    for layout in _attempts(slots, [(slot,) for slot in _merged(slots)]):
        found.append(layout)
        if layout.least_bytes <= good_enough:
            break
    return min(found, key=lambda layout: layout.least_bytes)


def _meet(one: _Group, other: _Group) -> bool:
    return any(a.first <= b.last and b.first <= a.last for a, b in itertools.product(one, other))


def with_ties(layout: Layout, pairs: Iterable[tuple[str, str]]) -> Layout:
    """Returns a layout that is no larger, in which the two slots of a pair have one offset wherever that is found."""
    slots, owner_of = layout.slots, owners(layout.slots)
    group_of: dict[str, _Group] = {slot.name: (slot,) for slot in _merged(slots)}
    effort = _EFFORT_FOR_TIES
    for pair in pairs:
        one, other = (group_of[owner_of[name]] for name in pair)
        if _meet(one, other):
            continue
        tied = group_of | {slot.name: one + other for slot in one + other}
        attempts = _attempts(slots, list(dict.fromkeys(tied.values())))
        for attempt in itertools.chain([layout], itertools.islice(attempts, max(0, effort) // len(slots))):
            effort -= len(slots)
            if attempt.least_bytes <= layout.least_bytes and len({attempt.offsets[name] for name in pair}) == 1:
                layout, group_of = attempt, tied
                break
    return layout
