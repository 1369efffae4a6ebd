"""LiteRT's own allocators, each of which takes one growing block from malloc."""

from devprof.base.ranges import Range
from devprof.engines.simulation.malloc import Block
from devprof.engines.simulation.process import ProcessMemory
from devprof.model import RowId


class GrowingArena:
    """A block that grows by a copy of the whole, which makes even its unwritten parts resident."""

    def __init__(self, process: ProcessMemory) -> None:
        self._process = process
        self._block: Block | None = None
        self._size = 0

    def grow(self, size: int, *, is_cleared: bool = False) -> None:
        """Makes it hold at least `size` bytes. The new block is written before the old one is freed."""
        if size <= self._size:
            return
        outgrown, self._block = self._block, self._process.heap.allocate(size, RowId.ARENA)
        self.write([(0, size if is_cleared else self._size)])
        self._size = size
        if outgrown:
            self._process.free(outgrown)

    def write(self, places: list[Range]) -> None:
        if self._block:
            for start, end in places:
                self._process.heap.write(self._block, start, end - start)


class RuyBuffer:
    """The scratch memory of ruy, which multiplies matrices.

    What does not fit in its buffer gets blocks of its own, and afterwards the buffer is made anew, larger by those.
    So it ends up larger than any one product needs, and only its start is written.
    """

    def __init__(self, process: ProcessMemory) -> None:
        self._process = process
        self._block: Block | None = None
        self._capacity = 0

    def multiply(self, sizes: tuple[int, ...]) -> None:
        """Simulates one product, which asks for scratch blocks of these sizes."""
        heap, used, overflow = self._process.heap, 0, []
        for size in sizes:
            if used + size <= self._capacity:
                used += size
            else:
                overflow.append(size)
        if self._block:
            heap.write(self._block, 0, used)
        if overflow:
            blocks = [heap.allocate_written(size, RowId.KERNEL_SCRATCH) for size in overflow]
            self._process.free(*filter(None, [self._block, *blocks]))
            self._capacity += sum(overflow)
            self._block = heap.allocate(self._capacity, RowId.KERNEL_SCRATCH)
