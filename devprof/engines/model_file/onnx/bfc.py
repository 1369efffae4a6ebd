"""The engine's arena: best fit with coalescing, in regions that double and are never given back."""

from bisect import bisect_left, insort
from typing import NamedTuple

from devprof.base.units import round_up
from devprof.engines.simulation.malloc import Block, Heap
from devprof.model import RowId

_GRANULE = 256
_FIRST_REGION = 1 << 20
_MOST_DOUBLED_REGION = 1 << 30
# A free chunk is split if it is twice what is asked for, or if this much would be wasted.
_MOST_WASTE = 128 << 20
# Each region has a table with a word for each grain.
_HANDLE_BYTES = 8


class BfcChunk(NamedTuple):
    """A part of one of the arena's regions. Chunks sort as the arena prefers them."""

    size: int
    start: int
    region: int


class BfcArena:
    """A simulation of ONNX Runtime's BFC arena, whose `regions` come from a heap."""

    def __init__(self, heap: Heap) -> None:
        self.regions: list[Block] = []
        self._heap = heap
        self._next_region = _FIRST_REGION
        self._free: list[BfcChunk] = []
        self._starting_at: dict[int, BfcChunk] = {}
        self._ending_at: dict[int, BfcChunk] = {}

    def _add_free(self, chunk: BfcChunk) -> None:
        insort(self._free, chunk)
        self._starting_at[chunk.start] = self._ending_at[chunk.start + chunk.size] = chunk

    def _remove_free(self, chunk: BfcChunk) -> BfcChunk:
        del self._free[bisect_left(self._free, chunk)]
        del self._starting_at[chunk.start], self._ending_at[chunk.start + chunk.size]
        return chunk

    def _extend(self, needed: int) -> None:
        size = self._next_region
        while size < needed:
            size *= 2
        if size == self._next_region and size < _MOST_DOUBLED_REGION:
            self._next_region = 2 * size
        else:
            self._next_region = size
        region = self._heap.allocate(size, RowId.ARENA, aligned=True)
        self._heap.allocate_written(size // _GRANULE * _HANDLE_BYTES, RowId.ARENA)
        self._add_free(BfcChunk(size, region.start, len(self.regions)))
        self.regions.append(region)

    def allocate(self, size: int) -> BfcChunk:
        """Returns the best free chunk, in a new region if need be, with its first `size` bytes written."""
        rounded = round_up(max(size, 1), _GRANULE)
        if not self._free or self._free[-1].size < rounded:
            self._extend(rounded)
        chunk = self._remove_free(self._free[bisect_left(self._free, (rounded,))])
        if chunk.size >= 2 * rounded or chunk.size - rounded >= _MOST_WASTE:
            self._add_free(BfcChunk(chunk.size - rounded, chunk.start + rounded, chunk.region))
            chunk = chunk._replace(size=rounded)
        region = self.regions[chunk.region]
        self._heap.write(region, chunk.start - region.start, size)
        return chunk

    def free(self, chunk: BfcChunk) -> None:
        """Frees a chunk, and joins it with its free neighbours.

        Regions never adjoin, since each block of the heap has a header.
        """
        start, size = chunk.start, chunk.size
        if start + size in self._starting_at:
            size += self._remove_free(self._starting_at[start + size]).size
        if start in self._ending_at:
            before = self._remove_free(self._ending_at[start])
            start, size = before.start, before.size + size
        self._add_free(BfcChunk(size, start, chunk.region))
