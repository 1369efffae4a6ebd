"""The resident memory of a simulated process, by row of the ledger, and its peak."""

from collections import Counter
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.engines.simulation.malloc import Block, Heap
from devprof.model import RowId

# With a page of a file that is touched, Linux maps the cached pages in a window of this size.
FAULT_AROUND_BYTES = 64 * KIB


class Peak(NamedTuple):
    """The resident bytes by row when their sum was highest, and the bytes of the arena that were not resident then."""

    rows: dict[RowId, int]
    unwritten_arena_bytes: int

    @property
    def total(self) -> int:
        return sum(self.rows.values())

    @property
    def requested(self) -> dict[RowId, int]:
        """The allocated bytes of the rows that are not all resident."""
        if not self.unwritten_arena_bytes:
            return {}
        return {RowId.ARENA: self.rows.get(RowId.ARENA, 0) + self.unwritten_arena_bytes}


class ProcessMemory:
    """A simulated heap, and the resident bytes `outside_heap`, such as code, mapped files and small blocks.

    The peak is looked for only before memory is given up. So blocks are freed here and not in the heap, and whoever
    lowers a row of `outside_heap` calls `note_peak` first.
    """

    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.outside_heap: Counter[RowId] = Counter()
        self._peak, self._peak_bytes = Peak({}, 0), 0

    def note_peak(self) -> None:
        """Records the present rows if their sum is the highest so far."""
        total = self.heap.resident_bytes + self.outside_heap.total()
        if total > self._peak_bytes:
            rows = dict(self.outside_heap + self.heap.rows())
            self._peak, self._peak_bytes = Peak(rows, self.heap.unwritten_bytes(RowId.ARENA)), total

    def free(self, *blocks: Block) -> None:
        self.note_peak()
        for block in blocks:
            self.heap.free(block)

    def take_peak(self) -> Peak:
        """Returns the peak since the last call, and starts to look for a new one."""
        self.note_peak()
        self._peak_bytes = 0
        return self._peak
