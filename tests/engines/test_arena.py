"""The planner and the static check, each against a simulation that marks every byte."""

import random

import pytest

from devprof.engines.simulation.arena.check import clashes
from devprof.engines.simulation.arena.layout import ALIGNMENT, Layout, Slot, owners
from devprof.engines.simulation.arena.planner import live_bytes, plan_arena, with_ties


def network(seed):
    """A chain with skip connections, scratch, and layers in place."""
    chance = random.Random(seed)
    slots, steps = [], chance.randint(1, 14)
    for step in range(steps):
        last = min(steps, step + chance.choice([1, 1, 1, 1, 2, 5]))
        dying = [slot for slot in slots if slot.last == step and slot.name.startswith("layer")]
        if dying and chance.random() < 0.3:
            slots.append(Slot(f"layer{step}", dying[0].bytes, step, last, shares=dying[0].name))
        else:
            slots.append(Slot(f"layer{step}", chance.randint(1, 900), step, last))
        if chance.random() < 0.5:
            slots.append(Slot(f"scratch{step}", chance.randint(1, 900), step, step))
    return slots


def spoilt(layout):
    """The slots that lose a byte to another, or that reach past the arena's end."""
    owner_of, found = owners(layout.slots), set()
    for step in range(max(slot.last for slot in layout.slots) + 1):
        memory = {}
        for slot in layout.slots:
            start = layout.offsets[slot.name]
            if not slot.first <= step <= slot.last:
                continue
            for at in range(start, start + slot.bytes):
                mark = (owner_of[slot.name], start)
                if memory.setdefault(at, mark) != mark or at >= layout.least_bytes:
                    found.add(slot.name)
    return found


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_loses_no_byte_and_ties_make_it_no_larger(seed):
    free, chance = plan_arena(network(seed)), random.Random(seed)
    tied = with_ties(free, [tuple(slot.name for slot in chance.choices(free.slots, k=2)) for _ in range(8)])
    assert tied.least_bytes <= free.least_bytes
    for layout in (free, tied):
        assert (spoilt(layout), list(clashes(layout))) == (set(), [])
        assert all(offset % ALIGNMENT == 0 for offset in layout.offsets.values())


def test_plans_come_near_the_bytes_that_are_alive_at_once():
    ratios = []
    for seed in range(200):
        slots = [slot._replace(bytes=slot.bytes * 64) for slot in network(seed)]
        ratios.append(plan_arena(slots).least_bytes / max(live_bytes(slots).values()))
    assert min(ratios) == 1 and max(ratios) < 1.4 and sum(ratios) / len(ratios) < 1.01


@pytest.mark.parametrize("seed", range(60))
def test_the_check_objects_to_a_moved_slot_exactly_when_bytes_are_lost(seed):
    layout, chance = plan_arena(network(seed)), random.Random(seed)
    moved = chance.choice(layout.slots).name
    broken = Layout(layout.slots, {**layout.offsets, moved: chance.randrange(layout.least_bytes)})
    assert bool(list(clashes(broken))) == bool(spoilt(broken))


def test_a_chain_takes_two_slots_and_in_place_one():
    chain = [Slot(f"layer{step}", 640, step, step + 1) for step in range(6)]
    assert plan_arena(chain).least_bytes == 1280
    in_place = [chain[0], *(slot._replace(shares=f"layer{slot.first - 1}") for slot in chain[1:])]
    assert plan_arena(in_place).least_bytes == 640


def test_slots_are_tied_where_that_costs_nothing():
    layout = plan_arena([Slot("a", 640, 0, 0), Slot("b", 64, 0, 0), Slot("c", 64, 1, 1), Slot("d", 704, 2, 2)])
    assert layout.offsets == {"a": 0, "b": 640, "c": 0, "d": 0}
    offsets = with_ties(layout, [("b", "c"), ("c", "d"), ("a", "d")]).offsets
    assert offsets == {"a": 64, "b": 0, "c": 0, "d": 0}


def test_no_slots_take_no_memory():
    assert plan_arena([]).least_bytes == 0
