"""Estimates the instructions that layers take, to weigh the rows that bands compute twice against the memory saved.

The figures are rounded from callgrind's counts for Blueoil's kernels with AVX. Only their ratios matter.
"""

import math

from devprof.base.units import round_up
from devprof.engines.blueoil.shrink.planning.bands import Band
from devprof.engines.blueoil.shrink.planning.outline import Operation, Outline
from devprof.engines.blueoil.shrink.planning.requirements import COLUMN_BLOCK, ConvShape, KernelCall, KernelConfig
from devprof.engines.blueoil.shrink.planning.rows import band_heights

# Starting the threads, and the debug binary's timers.
_CALL = 4000
# A binary convolution computes whole tiles of so many rows, and reads its weights anew for each.
_TILE_ROWS = 20


def _float_convolution(shape: ConvShape, values: int, config: KernelConfig) -> float:
    if not (shape.is_pointwise or shape.keeps_its_size):
        return 10 * values * shape.kernel_area * shape.inputs
    rows, depth = shape.kernel_area * shape.outputs, round_up(shape.inputs, 4)
    product, packing = shape.pixels * rows * (0.3 * depth + 2), _CALL + 10 * rows * depth
    if shape.is_pointwise:
        return product + packing
    blocks = math.ceil(shape.pixels / (config.column_block or config.constants[COLUMN_BLOCK]))
    # After each block, it looks at every pixel that the block may add to.
    looking = 20 * shape.kernel_area * min(shape.pixels, 2 * shape.padding * shape.width)
    return product + shape.pixels * (60 * shape.kernel_area + 2 * rows) + blocks * (packing + looking)


def _binary_convolution(shape: ConvShape) -> float:
    rows: float = shape.pixels // shape.width
    if shape.kernel_area > 1:
        rows = math.ceil(rows / _TILE_ROWS) * (min(rows, _TILE_ROWS) + 2)
    words = shape.kernel_area * math.ceil(shape.inputs / 32)
    return _CALL + shape.outputs * (3 * words + 24) * (rows * shape.width + 2)


def _instructions(operation: Operation, call: KernelCall | None, config: KernelConfig) -> float:
    if call is None:
        return 0
    if call.convolution and operation.kind == "float-convolution":
        return _CALL + _float_convolution(call.convolution, call.values, config)
    if call.convolution and operation.kind == "binary-convolution":
        return _CALL + _binary_convolution(call.convolution)
    only_moves_bits = call.packed and operation.kind != "quantizer"
    return _CALL + call.values * (0.3 if only_moves_bits else 1)


def instructions(outline: Outline, config: KernelConfig) -> float:
    """Returns the instructions of an inference without bands. Unknown kernels count as none."""
    return sum(_instructions(operation, operation.call, config) for operation in outline.operations)


def added_instructions(outline: Outline, config: KernelConfig, band: Band) -> float:
    """Returns the instructions that a band's layers take beyond what they do on whole tensors."""
    added = 0.0
    for layer in band.layers:
        operation = outline.operations[layer.step]
        assert operation.call
        total = 0.0
        for (read, _), bands in band_heights(layer.reads, band.parts).items():
            written = min(layer.writes.most, math.ceil(read * layer.writes.most / layer.reads.most))
            total += bands * _instructions(
                operation, operation.call.on_rows(read, written, layer.writes.height), config
            )
        added += max(0, total - _instructions(operation, operation.call, config))
    return added
