"""Gives each slot the lowest offset that is free for its whole life, in the best of a few orders."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from devprof.base.ranges import Range
from devprof.base.units import round_up
from devprof.engines.simulation.arena.layout import ALIGNMENT, Layout, Slot, owners

_MOST_ROUNDS = 12
# The slots times the rounds, so that a very large network is still planned at once.
_EFFORT = 4000


def _steps(slot: Slot) -> range:
    return range(slot.first, slot.last + 1)


def _merged(slots: Sequence[Slot], owner_of: dict[str, str]) -> list[Slot]:
    """Returns one slot for each set of those that are the same memory."""
    groups: dict[str, list[Slot]] = defaultdict(list)
    for slot in slots:
        groups[owner_of[slot.name]].append(slot)
    return [
        Slot(
            name,
            bytes=max(slot.bytes for slot in group),
            first=min(slot.first for slot in group),
            last=max(slot.last for slot in group),
            per_thread=max(slot.per_thread for slot in group),
        )
        for name, group in groups.items()
    ]


def _live_bytes(slots: Sequence[Slot], threads: int) -> dict[int, int]:
    live: dict[int, int] = defaultdict(int)
    for slot in slots:
        for step in _steps(slot):
            live[step] += slot.bytes_for(threads)
    return live


def lower_bound(slots: Sequence[Slot], threads: int) -> int:
    """Returns the most bytes that are alive at once. No arena can be smaller."""
    return max(_live_bytes(_merged(slots, owners(slots)), threads).values(), default=0)


def _orders(slots: list[Slot], threads: int) -> Iterator[list[Slot]]:
    live = _live_bytes(slots, threads)

    def fullest_step(slot: Slot) -> int:
        return max(live[step] for step in _steps(slot))

    yield sorted(slots, key=lambda slot: -slot.bytes)
    yield sorted(slots, key=lambda slot: (-fullest_step(slot), -slot.bytes))
    yield sorted(slots, key=lambda slot: (-fullest_step(slot), -len(_steps(slot))))
    yield sorted(slots, key=lambda slot: slot.first)
    yield sorted(slots, key=lambda slot: -slot.bytes * len(_steps(slot)))


def _lowest_gap(taken: set[Range], size: int) -> int:
    offset = 0
    for start, end in sorted(taken):
        if offset + size <= start:
            break
        offset = max(offset, round_up(end, ALIGNMENT))
    return offset


def _placed(order: list[Slot]) -> dict[str, int]:
    """Returns the offset of each slot, when they are placed in this order.

    A slot that grows with the threads goes last, above all that is alive with it, so it has room for any number.
    """
    taken_at: dict[int, list[Range]] = defaultdict(list)
    offsets = {}
    for slot in sorted(order, key=lambda slot: slot.per_thread > 0):
        taken = {place for step in _steps(slot) for place in taken_at[step]}
        if slot.per_thread:
            offset = round_up(max((end for _, end in taken), default=0), ALIGNMENT)
        else:
            offset = _lowest_gap(taken, slot.bytes)
        offsets[slot.name] = offset
        for step in _steps(slot):
            taken_at[step].append((offset, offset + slot.bytes))
    return offsets


def _with_highest_first(order: list[Slot], offsets: dict[str, int], threads: int) -> list[Slot]:
    """Moves to the front the slot that ends highest, or the one that a growing slot there stands on."""

    def end(slot: Slot) -> int:
        return offsets[slot.name] + slot.bytes_for(threads)

    top = max(order, key=end)
    beside = [slot for slot in order if not slot.per_thread and slot.first <= top.last and top.first <= slot.last]
    highest = max(beside, key=end, default=top)
    return [highest, *(slot for slot in order if slot is not highest)]


def _attempts(slots: list[Slot], threads: int) -> Iterator[dict[str, int]]:
    """Yields the offsets for each order as it is, and then again and again with the slot that fared worst put first."""
    orders = list(_orders(slots, threads))
    for _ in range(max(1, min(_MOST_ROUNDS, _EFFORT // len(slots)))):
        for index, order in enumerate(orders):
            offsets = _placed(order)
            yield offsets
            orders[index] = _with_highest_first(order, offsets, threads)


def plan_arena(slots: Sequence[Slot], threads: int = 1) -> Layout:
    """The smallest layout that is found for so many threads. Of the slots that grow, one may be alive at a time."""
    if not slots:
        return Layout(slots, {})
    owner_of = owners(slots)
    merged = _merged(slots, owner_of)
    good_enough = lower_bound(merged, threads) + 4 * ALIGNMENT
    found = []
    for offsets in _attempts(merged, threads):
        found.append(Layout(slots, {name: offsets[owner] for name, owner in owner_of.items()}))
        if found[-1].bytes_for(threads) <= good_enough:
            break
    return min(found, key=lambda layout: layout.bytes_for(threads))
