"""Follows glibc's allocator through a list of large blocks, to learn how much stays resident."""

import bisect
from collections import Counter
from typing import NamedTuple

from devprof.base import ranges
from devprof.base.ranges import Range
from devprof.base.units import KIB, MIB, round_up
from devprof.model import RowId

_PAGE_BYTES = 4 * KIB
_FIRST_THRESHOLD = 128 * KIB
_TOP_PAD = 128 * KIB
# The threshold rises no further than this, by the size of a pointer.
_MOST_THRESHOLD = {4: 512 * KIB, 8: 32 * MIB}


class GlibcBlock(NamedTuple):
    """`bytes` of its `size` are resident. `start` is its place in the heap, or None if it has a mapping of its own."""

    row: RowId
    size: int = 0
    bytes: int = 0
    start: int | None = None


class GlibcHeap:
    """The resident bytes of a process by row, now and at their peak.

    A large block gets a mapping, which goes back to the kernel when it is freed. That raises the threshold to its
    size, unless the threshold was set; and smaller blocks come from the heap, where a freed one leaves a hole.
    """

    def __init__(self, pointer_bytes: int, threshold: int | None = None) -> None:
        self._threshold = _FIRST_THRESHOLD if threshold is None else threshold
        self._most_threshold = _MOST_THRESHOLD[pointer_bytes] if threshold is None else 0
        self._trim_threshold = _FIRST_THRESHOLD
        self._holes: list[Range] = []
        # The end of the last block in the heap, and of the heap's resident pages.
        self._top = self._end = 0
        self.rows: Counter[RowId] = Counter()
        self.peak: Counter[RowId] = Counter()

    def add(self, row: RowId, amount: int) -> None:
        """Counts pages that become resident, such as those of a file."""
        self.rows[row] += amount
        if self.rows.total() > self.peak.total():
            self.peak = self.rows.copy()

    def _from_hole(self, size: int) -> int | None:
        fitting = [(end - start, place) for place, (start, end) in enumerate(self._holes) if end - start >= size]
        if not fitting:
            return None
        room, place = min(fitting)
        start, end = self._holes.pop(place)
        if room > size:
            self._holes.insert(place, (start + size, end))
        self.rows[RowId.FREED_AFTER_LOADING] -= size
        return start

    def _from_top(self, size: int) -> int | None:
        start, spare = self._top, self._end - self._top
        if size >= self._threshold and size > spare:
            return None
        self.rows[RowId.FREED_AFTER_LOADING] -= min(size, spare)
        self._top += size
        self._end = max(self._end, self._top)
        return start

    def allocate(self, row: RowId, size: int, written: int | None = None) -> GlibcBlock:
        """`written` is how much of it is written now, if not all. That spares only a block with its own mapping."""
        start = self._from_hole(size) if size else None
        if start is None and size:
            start = self._from_top(size)
        resident = size
        if start is None:
            resident = round_up(size if written is None else written, _PAGE_BYTES)
        self.add(row, resident)
        return GlibcBlock(row, size, resident, start)

    def write(self, block: GlibcBlock, written: int) -> GlibcBlock:
        """The block once so many of its bytes have been written in all."""
        resident = max(block.bytes, written)
        self.add(block.row, resident - block.bytes)
        return block._replace(bytes=resident)

    def _leave_hole(self, start: int, end: int) -> None:
        place = bisect.bisect(self._holes, (start, end))
        if place < len(self._holes) and self._holes[place][0] == end:
            end = self._holes.pop(place)[1]
        if place and self._holes[place - 1][1] == start:
            place -= 1
            start = self._holes.pop(place)[0]
        if end == self._top:
            self._top = start
        else:
            self._holes.insert(place, (start, end))

    def free(self, block: GlibcBlock) -> None:
        self.rows[block.row] -= block.bytes
        if block.start is None:
            if self._threshold < block.size <= self._most_threshold:
                self._threshold, self._trim_threshold = block.size, 2 * block.size
            return
        self.rows[RowId.FREED_AFTER_LOADING] += block.bytes
        self._leave_hole(block.start, block.start + block.bytes)
        spare = self._end - self._top
        if spare >= self._trim_threshold and spare > _TOP_PAD:
            self.rows[RowId.FREED_AFTER_LOADING] -= spare - _TOP_PAD
            self._end = self._top + _TOP_PAD


class GrowingArena:
    """LiteRT's arena. It grows by a copy of the whole, which makes even the unwritten parts resident."""

    def __init__(self, heap: GlibcHeap) -> None:
        self._heap = heap
        self._block = GlibcBlock(RowId.ARENA)
        self._written: list[Range] = []

    @property
    def unwritten_bytes(self) -> int:
        return max(0, self._block.size - self._block.bytes)

    def grow(self, size: int) -> None:
        outgrown = self._block
        if size > outgrown.size:
            self._block = self._heap.allocate(RowId.ARENA, size, written=outgrown.size)
            self._written = [(0, outgrown.size)]
            self._heap.free(outgrown)

    def write(self, places: list[Range]) -> None:
        self._written = ranges.union([*self._written, *places])
        self._block = self._heap.write(self._block, ranges.length(self._written))


class RuyBuffer:
    """The scratch memory of ruy, which multiplies matrices.

    What does not fit in its buffer gets blocks of its own, and afterwards the buffer is made anew, larger by those.
    So it ends up larger than any one product needs, and only its start is written.
    """

    def __init__(self, heap: GlibcHeap) -> None:
        self._heap = heap
        self._block = GlibcBlock(RowId.KERNEL_SCRATCH)
        self._capacity = 0

    def multiply(self, sizes: tuple[int, ...]) -> None:
        used, overflow = 0, []
        for size in sizes:
            if used + size <= self._capacity:
                used += size
            else:
                overflow.append(size)
        self._block = self._heap.write(self._block, used)
        if overflow:
            blocks = [self._heap.allocate(RowId.KERNEL_SCRATCH, size) for size in overflow]
            self._capacity += sum(overflow)
            outgrown = self._block
            for block in (outgrown, *blocks):
                self._heap.free(block)
            self._block = self._heap.allocate(RowId.KERNEL_SCRATCH, self._capacity, written=0)
