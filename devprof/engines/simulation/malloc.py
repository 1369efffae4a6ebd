"""Simulates glibc's malloc, to learn which pages of a process's heap are resident.

It has one arena with best fit, a top chunk that grows and is trimmed, and a mapping for each block over the mmap
threshold. It leaves out the caches of blocks under about 1 KiB, and of equal free chunks it takes the lowest, where
glibc goes by the order in which they were freed.
"""

import random
from bisect import bisect_left, insort
from collections import Counter
from dataclasses import dataclass

from devprof.base.ranges import RangeSet
from devprof.base.units import KIB, MIB, round_up
from devprof.model import RowId

PAGE_BYTES = 4 * KIB

# The defaults of M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_TOP_PAD.
_MMAP_THRESHOLD = _TRIM_THRESHOLD = _TOP_PAD = 128 * KIB
# The mmap threshold rises only to sizes below this, by the size of a word.
_HIGHEST_MMAP_THRESHOLD = {4: 512 * KIB, 8: 32 * MIB}
# What both engines ask of posix_memalign.
_ALIGNMENT = 64
# Mappings lie above the heap, each below the one before. Here their addresses are never used twice.
_LOWEST_MAPPING = 1 << 100


@dataclass(eq=False, slots=True)
class Block:
    """An allocated chunk with its header, or a whole mapping. Its `resident_bytes` count in the ledger's `row`."""

    start: int
    size: int
    row: RowId
    resident_bytes: int = 0

    @property
    def is_mapped(self) -> bool:
        return self.start >= _LOWEST_MAPPING


def always_mapped_from(word_bytes: int, mmap_threshold: int | None) -> int:
    """Returns the bytes from which a new block gets a mapping of its own, however far the threshold has risen."""
    return _HIGHEST_MMAP_THRESHOLD[word_bytes] if mmap_threshold is None else mmap_threshold


class Heap:
    """The malloc of one process, whose `word_bytes` are 4 or 8. Addresses count from the start of the heap.

    The mmap threshold rises to the size of any mapping that is freed, unless `mmap_threshold` fixes it.

    An aligned block is cut from a larger chunk. Small blocks, which are not simulated, soon take the fragments on
    either side, and those then keep the freed block from joining its neighbours. That happens with the probability
    `fragmentation`, and `seed` decides where.
    """

    def __init__(
        self, word_bytes: int, mmap_threshold: int | None = None, fragmentation: float = 0, seed: int = 0
    ) -> None:
        self.resident_bytes = 0
        self._resident_pages = RangeSet()
        self._resident_by_row: Counter[RowId] = Counter()
        self._allocated_by_row: Counter[RowId] = Counter()

        self._word = word_bytes
        self._header = 2 * word_bytes  # also the step of chunks' sizes
        self._least_chunk = 4 * word_bytes
        self._mmap_threshold = _MMAP_THRESHOLD if mmap_threshold is None else mmap_threshold
        self._highest_threshold = _HIGHEST_MMAP_THRESHOLD[word_bytes] if mmap_threshold is None else 0
        self._trim_threshold = _TRIM_THRESHOLD

        self._alignment_padding = _ALIGNMENT + self._least_chunk + self._header
        self._fragments = sorted(map(self._fragments_for, range(0, _ALIGNMENT, self._header)))
        self.fragmentation, self._random = fragmentation, random.Random(seed)

        self._free_chunks: list[tuple[int, int]] = []  # size and start
        self._free_ends: dict[int, int] = {}  # by start
        self._free_starts: dict[int, int] = {}  # by end
        self._top = self._break = 0
        self._last_mapping = 2 * _LOWEST_MAPPING

    def _fragments_for(self, misalignment: int) -> tuple[int, int]:
        """Returns the bytes that memalign cuts off before and after a block. Neither may be too small for a chunk."""
        before = misalignment + _ALIGNMENT if 0 < misalignment < self._least_chunk else misalignment
        after = self._alignment_padding - before
        return before, after if after > self._least_chunk else 0

    def rows(self) -> Counter[RowId]:
        """Returns the resident bytes by row. What lies in no live block counts as freed."""
        freed = self.resident_bytes - self._resident_by_row.total()
        return Counter({**self._resident_by_row, RowId.FREED_AFTER_LOADING: freed})

    def unwritten_bytes(self, row: RowId) -> int:
        """Returns the bytes of a row's live blocks that are not resident."""
        return self._allocated_by_row[row] - self._resident_by_row[row]

    def _touch(self, start: int, end: int) -> int:
        """Makes the pages of a range resident, and returns the bytes that this adds."""
        added = self._resident_pages.add(start - start % PAGE_BYTES, end + -end % PAGE_BYTES)
        self.resident_bytes += added
        return added

    def _add_free_chunk(self, start: int, end: int) -> None:
        insort(self._free_chunks, (end - start, start))
        self._free_ends[start], self._free_starts[end] = end, start

    def _remove_free_chunk(self, start: int) -> int:
        """Takes the free chunk at `start` off the lists, and returns its end."""
        end = self._free_ends.pop(start)
        del self._free_starts[end]
        del self._free_chunks[bisect_left(self._free_chunks, (end - start, start))]
        return end

    def _find_chunk(self, size: int) -> tuple[int, int]:
        """Returns the start and size of a new chunk: the best that is free, a part of the top, or a mapping."""
        best = bisect_left(self._free_chunks, (size, 0))
        if best < len(self._free_chunks):
            room, start = self._free_chunks[best]
            end = self._remove_free_chunk(start)
            if room - size < self._least_chunk:
                return start, room
            self._add_free_chunk(start + size, end)
            return start, size
        if self._top + size + self._least_chunk > self._break:
            if size >= self._mmap_threshold:
                size = round_up(size + self._word, PAGE_BYTES)
                self._last_mapping -= size
                return self._last_mapping, size
            self._break = round_up(self._top + size + self._least_chunk + _TOP_PAD, PAGE_BYTES)
        self._top += size
        return self._top - size, size

    def _new_block(self, size: int, row: RowId, aligned: bool) -> Block:
        size = max(round_up(size + self._word, self._header), self._least_chunk)
        start, size = self._find_chunk(size + self._alignment_padding if aligned else size)
        if aligned and start < _LOWEST_MAPPING and self._random.random() < self.fragmentation:
            before, after = self._random.choice(self._fragments)
            start, size = start + before, size - before - after
        self._allocated_by_row[row] += size
        return Block(start, size, row)

    def _recount(self, block: Block) -> None:
        resident = self._resident_pages.length_within(block.start, block.start + block.size)
        self._resident_by_row[block.row] += resident - block.resident_bytes
        block.resident_bytes = resident

    def allocate(self, size: int, row: RowId, *, aligned: bool = False) -> Block:
        """Allocates a block and leaves it unwritten. malloc itself writes its header, and that of the next chunk."""
        block = self._new_block(size, row, aligned)
        self._touch(block.start, block.start + self._header)
        if not block.is_mapped:
            self._touch(block.start + block.size, block.start + block.size + self._header)
        self._recount(block)
        return block

    def allocate_written(self, size: int, row: RowId, *, aligned: bool = False) -> Block:
        """Allocates a block and writes all of it."""
        block = self._new_block(size, row, aligned)
        self._touch(block.start, block.start + block.size + (0 if block.is_mapped else self._header))
        block.resident_bytes = block.size
        self._resident_by_row[row] += block.size
        return block

    def write(self, block: Block, offset: int, size: int) -> None:
        """Writes `size` bytes of a block, from `offset` on."""
        start = block.start + self._header + offset
        if size and self._touch(start, start + size):
            self._recount(block)

    def _unmap(self, block: Block) -> None:
        self.resident_bytes -= self._resident_pages.remove(block.start, block.start + block.size)
        if self._mmap_threshold < block.size < self._highest_threshold:
            self._mmap_threshold, self._trim_threshold = block.size, 2 * block.size

    def _trim(self) -> None:
        """Gives a large top chunk back to the kernel, except for its padding."""
        kept = round_up(self._top + self._least_chunk + 1 + _TOP_PAD, PAGE_BYTES)
        if self._break - self._top >= self._trim_threshold and kept < self._break:
            self.resident_bytes -= self._resident_pages.remove(kept, self._break)
            self._break = kept

    def free(self, block: Block) -> None:
        """Frees a block. Its pages stay resident unless it is a mapping, or joins a top chunk that is then trimmed."""
        self._resident_by_row[block.row] -= block.resident_bytes
        self._allocated_by_row[block.row] -= block.size
        if block.is_mapped:
            self._unmap(block)
            return
        start, end = block.start, block.start + block.size
        if start in self._free_starts:
            start = self._free_starts[start]
            self._remove_free_chunk(start)
        if end in self._free_ends:
            end = self._remove_free_chunk(end)
        if end < self._top:
            self._add_free_chunk(start, end)
        else:
            self._top = start
            self._trim()
