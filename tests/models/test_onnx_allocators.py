"""ONNX Runtime's arena and its memory pattern."""

import random
from itertools import pairwise

import pytest

from devprof.base.units import KIB, MIB
from devprof.engines.model_file.onnx.bfc import BfcArena
from devprof.engines.model_file.onnx.pattern import MemoryPattern
from devprof.engines.simulation.malloc import Heap

SEEDS = range(10)


def are_apart(spans):
    return all(end <= start for (_, end), (start, _) in pairwise(sorted(spans)))


def test_the_arenas_regions_double():
    arena = BfcArena(Heap(8))
    for size in (600 * KIB, 600 * KIB, 7 * MIB):
        arena.allocate(size)
    assert [region.size // MIB for region in arena.regions] == [1, 2, 8]


@pytest.mark.parametrize(("asked", "given"), [(MIB // 2, MIB // 2), (MIB // 2 + 1, MIB), (1, 256)])
def test_a_free_chunk_is_split_only_if_it_is_twice_what_is_asked_for(asked, given):
    assert BfcArena(Heap(8)).allocate(asked).size == given


@pytest.mark.parametrize("seed", SEEDS)
def test_the_arenas_chunks_are_apart_and_join_again(seed):
    chance, arena, live = random.Random(seed), BfcArena(Heap(8)), []
    for _ in range(200):
        if live and chance.random() < 0.45:
            arena.free(live.pop(chance.randrange(len(live))))
        else:
            live.append(arena.allocate(chance.randrange(MIB)))
        assert are_apart((chunk.start, chunk.start + chunk.size) for chunk in live)
    for chunk in live:
        arena.free(chunk)
    regions = list(arena.regions)
    for region in regions:
        arena.allocate(region.size // MIB * MIB)
    assert arena.regions == regions


@pytest.mark.parametrize("seed", SEEDS)
def test_tensors_that_live_together_are_apart_in_the_pattern(seed):
    chance, pattern, live = random.Random(seed), MemoryPattern(), {}
    for key in range(200):
        if live and chance.random() < 0.45:
            dead = chance.choice(list(live))
            pattern.release(dead)
            del live[dead]
        else:
            size = chance.randrange(1, 10_000)
            pattern.place(key, size)
            live[key] = (pattern.offsets[key], pattern.offsets[key] + size)
            assert live[key][1] <= pattern.size
        assert are_apart(live.values())
