"""The planner and the static check, each against a simulation that marks every byte."""

import random

import pytest

from devprof.engines.simulation.arena.check import clashes
from devprof.engines.simulation.arena.layout import ALIGNMENT, Layout, Slot, owners
from devprof.engines.simulation.arena.planner import lower_bound, plan_arena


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
            slots.append(Slot(f"scratch{step}", chance.randint(1, 900), step, step, chance.choice([0, 128])))
    return slots


def spoilt(layout, threads):
    """The slots that lose a byte to another, or that reach past the arena's end."""
    owner_of, size = owners(layout.slots), layout.bytes_for(threads)
    found = set()
    for step in range(max(slot.last for slot in layout.slots) + 1):
        memory = {}
        for slot in layout.slots:
            start = layout.offsets[slot.name]
            if not slot.first <= step <= slot.last:
                continue
            for at in range(start, start + slot.bytes_for(threads)):
                mark = (owner_of[slot.name], start)
                if memory.setdefault(at, mark) != mark or at >= size:
                    found.add(slot.name)
    return found


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_holds_for_any_number_of_threads(seed):
    layout = plan_arena(network(seed), threads=2)
    assert [spoilt(layout, threads) for threads in (1, 2, 9)] == [set()] * 3
    assert list(clashes(layout)) == []
    assert all(offset % ALIGNMENT == 0 for offset in layout.offsets.values())


def test_plans_come_near_the_bytes_that_are_alive_at_once():
    ratios = []
    for seed in range(200):
        slots = [slot._replace(bytes=slot.bytes * 64, per_thread=slot.per_thread * 64) for slot in network(seed)]
        ratios.append(plan_arena(slots, 2).bytes_for(2) / lower_bound(slots, 2))
    assert min(ratios) == 1 and max(ratios) < 1.4 and sum(ratios) / len(ratios) < 1.01


@pytest.mark.parametrize("seed", range(60))
def test_the_check_objects_to_a_moved_slot_exactly_when_bytes_are_lost(seed):
    layout, chance = plan_arena(network(seed)), random.Random(seed)
    moved = chance.choice(layout.slots).name
    broken = Layout(layout.slots, {**layout.offsets, moved: chance.randrange(layout.least_bytes)})
    assert bool(list(clashes(broken))) == bool(spoilt(broken, 40))


def test_a_chain_takes_two_slots_and_in_place_one():
    chain = [Slot(f"layer{step}", 640, step, step + 1) for step in range(6)]
    assert plan_arena(chain).least_bytes == 1280
    in_place = [chain[0], *(slot._replace(shares=f"layer{slot.first - 1}") for slot in chain[1:])]
    assert plan_arena(in_place).least_bytes == 640


def test_only_the_end_moves_with_the_threads():
    layout = plan_arena([Slot("wide", 6400, 0, 0), Slot("input", 64, 1, 1), Slot("scratch", 64, 1, 1, per_thread=1000)])
    assert [layout.bytes_for(threads) for threads in (1, 7, 8)] == [6400, 6400, 7128]


def test_no_slots_take_no_memory():
    assert plan_arena([]).bytes_for(4) == 0
