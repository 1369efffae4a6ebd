"""The three allocators that a rehearsal follows: glibc's, the engine's arena, and its memory pattern."""

import random
from itertools import pairwise

import pytest

from devprof.base.units import KIB, MIB
from devprof.engines.model_file.onnx.bfc import BfcArena
from devprof.engines.model_file.onnx.heap import PagedHeap, TouchedRanges
from devprof.engines.model_file.onnx.pattern import MemoryPattern
from devprof.model import RowId

SEEDS = range(10)


def are_apart(spans):
    return all(end <= start for (_, end), (start, _) in pairwise(sorted(spans)))


@pytest.mark.parametrize("seed", SEEDS)
def test_touched_ranges_are_a_set(seed):
    chance, ranges, truth = random.Random(seed), TouchedRanges(), set()
    for _ in range(200):
        start, end = sorted(chance.sample(range(60), 2))
        span = set(range(start, end))
        assert ranges.within(start, end) == len(span & truth)
        if chance.random() < 0.5:
            assert ranges.add(start, end) == len(span - truth)
            truth |= span
        else:
            assert ranges.remove(start, end) == len(span & truth)
            truth -= span


@pytest.mark.parametrize("seed", SEEDS)
def test_the_heaps_blocks_are_apart_and_all_resident(seed):
    chance, heap, live = random.Random(seed), PagedHeap(pinning=0.5, seed=seed), []
    for _ in range(200):
        if live and chance.random() < 0.45:
            heap.free(live.pop(chance.randrange(len(live))))
        else:
            live.append(heap.fill(2 ** chance.randrange(8, 23), RowId.TENSORS, aligned=chance.random() < 0.5))
        assert are_apart((block.start, block.end) for block in live)
        assert heap.rows()[RowId.TENSORS] == sum(block.size for block in live) <= heap.resident


@pytest.mark.parametrize(("threshold", "kept"), [(None, MIB), (64 * KIB, 0)])
def test_a_freed_mapping_raises_the_threshold_unless_that_is_set(threshold, kept):
    heap = PagedHeap(threshold)
    heap.free(heap.fill(4 * MIB, RowId.TENSORS))
    assert heap.resident == 0
    heap.free(heap.fill(MIB, RowId.TENSORS))
    assert heap.resident == pytest.approx(kept, abs=KIB)


def test_the_arenas_regions_double():
    arena = BfcArena(PagedHeap())
    for size in (600 * KIB, 600 * KIB, 7 * MIB):
        arena.allocate(size)
    assert [region.size // MIB for region in arena.regions] == [1, 2, 8]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_arenas_chunks_are_apart_and_join_again(seed):
    chance, arena, live = random.Random(seed), BfcArena(PagedHeap()), []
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
