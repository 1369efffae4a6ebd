"""The rows of a tensor that each band covers, and those that a layer reads and writes to compute them."""

import functools
from collections import Counter
from typing import NamedTuple

from devprof.base.ranges import Range
from devprof.engines.blueoil.shrink.planning.outline import Operation


class Rows(NamedTuple):
    """Band n covers the rows from `step * n + start` up to `step * n + end`, as far as they lie within `height`."""

    step: int
    start: int
    end: int
    height: int

    @property
    def most(self) -> int:
        """The most rows that one band has."""
        return min(self.end - self.start, self.height)

    def of_band(self, band: int) -> Range:
        return max(0, self.step * band + self.start), min(self.height, self.step * band + self.end)

    def times(self, factor: int) -> "Rows":
        return Rows(*(factor * number for number in self))

    def cover_all(self, bands: int) -> bool:
        """Whether so many bands leave no row out."""
        return self.start <= 0 and self.end - self.start >= self.step and self.of_band(bands - 1)[1] == self.height


@functools.lru_cache(maxsize=4096)
def band_heights(rows: Rows, bands: int) -> Counter[tuple[int, bool]]:
    """Counts the bands by their number of rows, and by whether they reach the last row."""
    return Counter((end - start, end == rows.height) for start, end in map(rows.of_band, range(bands)))


class RowsOfCall(NamedTuple):
    """The rows that a kernel is given of its input, and those that it then writes."""

    reads: Rows
    writes: Rows


def _convolution(operation: Operation, needed: Rows) -> RowsOfCall | None:
    """Returns the rows of a convolution, with the halo.

    The kernel pads a band as it would an image. The rows that this spoils are written, and not used.
    """
    assert operation.call and operation.call.convolution
    shape = operation.call.convolution
    step, start, end, height = needed
    given, stride, padding = shape.pixels // shape.width, shape.stride, shape.padding
    if stride == 1 and given == height and shape.kernel_height == 2 * padding + 1:
        rows = Rows(step, start - padding, end + padding, height)
        return RowsOfCall(rows, rows)
    if operation.kind != "float-convolution" or shape.is_pointwise or shape.keeps_its_size or stride < 1:
        return None  # these kernels take no notice of a stride
    start -= -(-padding // stride)
    reads = Rows(step * stride, start * stride, (end - 1) * stride - padding + shape.kernel_height, given)
    return RowsOfCall(reads, Rows(step, start, end, height))


def rows_of_call(operation: Operation, needed: Rows) -> RowsOfCall | None:
    """Returns the rows to call a layer on for the `needed` rows of its output, or None if it cannot work in bands."""
    if operation.call is None:
        return None
    kind, block = operation.kind, operation.call.block
    if kind in ("float-convolution", "binary-convolution"):
        return _convolution(operation, needed)
    if kind in ("pixelwise", "elementwise", "quantizer", "cast"):
        return RowsOfCall(needed, needed)
    if kind == "space-to-depth" and block:
        return RowsOfCall(needed.times(block), needed)
    if kind == "depth-to-space" and block and needed.step % block == needed.height % block == 0:
        reads = Rows(needed.step // block, needed.start // block, -(-needed.end // block), needed.height // block)
        return RowsOfCall(reads, reads.times(block))
    return None
