"""Follows glibc's malloc through the large blocks of a process, to learn which pages are resident."""

import random
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from dataclasses import dataclass

from devprof.base.units import round_up
from devprof.model import RowId

PAGE = 4096

_FIRST_THRESHOLD = 128 * 1024
_HIGHEST_THRESHOLD = 32 * 1024 * 1024
_TOP_PAD = 128 * 1024
_HEADER = 8
_GRAIN = 16
# An aligned block is cut from a larger one. The scraps before and after it are one of these, by where that starts.
_ALIGNMENT_SLACK = 112
_SCRAPS = ((0, 112), (32, 80), (48, 64), (80, 0))
# Mappings lie above the heap, each below the one before. Here their addresses are never used twice.
_LOWEST_MAPPING = 1 << 100


class TouchedRanges:
    """A set of addresses."""

    def __init__(self) -> None:
        # A start, its end, the next start, and so on.
        self._edges: list[int] = []

    def within(self, start: int, end: int) -> int:
        low, high = bisect_right(self._edges, start), bisect_left(self._edges, end)
        edges = self._edges[low:high]
        if low % 2:
            edges.insert(0, start)
        if len(edges) % 2:
            edges.append(end)
        return sum(edges[1::2]) - sum(edges[::2])

    def _set(self, start: int, end: int, *, touched: bool) -> None:
        low, high = bisect_left(self._edges, start), bisect_right(self._edges, end)
        places = ((start, low), (end, high))
        self._edges[low:high] = [edge for edge, index in places if bool(index % 2) != touched]

    def add(self, start: int, end: int) -> int:
        """Returns how many are new."""
        new = end - start - self.within(start, end)
        if new:
            self._set(start, end, touched=True)
        return new

    def remove(self, start: int, end: int) -> int:
        """Returns how many there were."""
        old = self.within(start, end)
        if old:
            self._set(start, end, touched=False)
        return old


@dataclass(eq=False)
class MallocBlock:
    """`row` is its row of the ledger."""

    start: int
    size: int
    row: RowId

    @property
    def end(self) -> int:
        return self.start + self.size


class PagedHeap:
    """One arena of malloc: best fit, a top that grows and is trimmed, and mappings for what is over the threshold.

    The threshold rises to the size of any mapping that is freed, unless it was set. The scraps that are cut off to
    align a block are soon taken by small blocks, and then keep its hole from joining the next. That is a matter of
    chance, which `pinning` gives and `seed` decides.
    """

    def __init__(self, threshold: int | None = None, pinning: float = 0, seed: int = 0) -> None:
        self.resident = 0
        self._rows: Counter[RowId] = Counter()
        self._touched = TouchedRanges()
        self._threshold = _FIRST_THRESHOLD if threshold is None else threshold
        self._is_adaptive = threshold is None
        self._trim_threshold = _FIRST_THRESHOLD
        self._pinning = pinning
        self._chance = random.Random(seed)
        self._holes: list[tuple[int, int]] = []  # size and start
        self._end_of_hole: dict[int, int] = {}
        self._start_of_hole: dict[int, int] = {}
        self._top = 0
        self._break = 0
        self._last_mapping = 2 * _LOWEST_MAPPING

    def rows(self) -> Counter[RowId]:
        """They add up to `resident`."""
        return Counter({**self._rows, RowId.FREED_AFTER_LOADING: self.resident - self._rows.total()})

    def resident_in(self, block: MallocBlock) -> int:
        return self._touched.within(block.start, block.end)

    def _add_hole(self, start: int, end: int) -> None:
        if start < end:
            insort(self._holes, (end - start, start))
            self._end_of_hole[start], self._start_of_hole[end] = end, start

    def _take_hole(self, start: int) -> int:
        end = self._end_of_hole.pop(start)
        del self._start_of_hole[end]
        del self._holes[bisect_left(self._holes, (end - start, start))]
        return end

    def _find_room(self, size: int) -> int:
        best = bisect_left(self._holes, (size, 0))
        if best < len(self._holes):
            start = self._holes[best][1]
            self._add_hole(start + size, self._take_hole(start))
            return start
        if self._top + size > self._break:
            if size >= self._threshold:
                self._last_mapping -= size + _GRAIN
                return self._last_mapping
            self._break = self._top + size + _TOP_PAD
        self._top += size
        return self._top - size

    def reserve(self, size: int, row: RowId, *, aligned: bool = True) -> MallocBlock:
        """A block to which nothing is written yet."""
        size = round_up(size + _HEADER, _GRAIN)
        if aligned:
            size += _ALIGNMENT_SLACK
        start, before, after = self._find_room(size), 0, 0
        if aligned and start < _LOWEST_MAPPING and self._chance.random() < self._pinning:
            before, after = self._chance.choice(_SCRAPS)
        block = MallocBlock(start + before, size - before - after, row)
        self._rows[row] += self.resident_in(block)
        return block

    def touch(self, block: MallocBlock, offset: int, size: int) -> None:
        new = self._touched.add(block.start + offset, block.start + offset + size)
        self.resident += new
        self._rows[block.row] += new

    def fill(self, size: int, row: RowId, *, aligned: bool = True) -> MallocBlock:
        """A block that is written from end to end."""
        block = self.reserve(size, row, aligned=aligned)
        self.touch(block, 0, block.size)
        return block

    def free(self, block: MallocBlock) -> None:
        start, end = block.start, block.end
        self._rows[block.row] -= self._touched.within(start, end)
        if start >= _LOWEST_MAPPING:
            self.resident -= self._touched.remove(start, end)
            if self._is_adaptive and self._threshold <= block.size < _HIGHEST_THRESHOLD:
                self._threshold = round_up(block.size + _HEADER, PAGE)
                self._trim_threshold = 2 * self._threshold
            return
        if start in self._start_of_hole:
            start = self._start_of_hole[start]
            self._take_hole(start)
        if end in self._end_of_hole:
            end = self._take_hole(end)
        if end < self._top:
            self._add_hole(start, end)
            return
        self._top = start
        if self._break - self._top >= max(self._trim_threshold, _TOP_PAD):
            self.resident -= self._touched.remove(self._top + _TOP_PAD, self._break)
            self._break = self._top + _TOP_PAD
