"""Places tensors in an arena as LiteRT and XNNPACK both do, which is not always the best way."""

import bisect
from collections.abc import Sequence

import numpy as np

from devprof.base import ranges
from devprof.base.units import round_up
from devprof.engines.simulation.arena.layout import ALIGNMENT, Layout, Slot, owners


def _merged(slots: Sequence[Slot], owner_of: dict[str, str]) -> list[Slot]:
    """Returns the slots that own memory, each alive until the last that shares it ends."""
    merged = {slot.name: slot for slot in slots if not slot.shares}
    for slot in slots:
        owner = merged[owner_of[slot.name]]
        merged[owner.name] = owner._replace(last=max(owner.last, slot.last))
    return list(merged.values())


def _tightest_gap(taken: list[ranges.Range], size: int) -> int:
    """Returns the start of the smallest gap that holds `size` bytes, or else the end of all that is taken."""
    gaps, reached = [], 0
    for start, end in sorted(taken):
        if start - reached >= size:
            gaps.append((start - reached, reached))
        reached = max(reached, end)
    return min(gaps)[1] if gaps else reached


def place_largest_first(slots: Sequence[Slot], cuts: Sequence[int] = ()) -> Layout:
    """Places each slot, the largest first, in the tightest gap among those that are alive with it.

    Slots of one size keep their order. Those that begin before a step of `cuts` are all placed before any later one is
    known.
    """
    owner_of = owners(slots)
    order = sorted(_merged(slots, owner_of), key=lambda slot: (bisect.bisect(cuts, slot.first), -slot.bytes))
    firsts, lasts = np.array([slot.first for slot in order]), np.array([slot.last for slot in order])
    places: list[ranges.Range] = []
    for count, slot in enumerate(order):
        neighbours = np.flatnonzero((firsts[:count] <= slot.last) & (lasts[:count] >= slot.first)).tolist()
        size = round_up(slot.bytes, ALIGNMENT)
        start = _tightest_gap([places[neighbour] for neighbour in neighbours], size)
        places.append((start, start + size))
    starts = {slot.name: start for slot, (start, _) in zip(order, places, strict=True)}
    return Layout(slots, {name: starts[owner] for name, owner in owner_of.items()})
