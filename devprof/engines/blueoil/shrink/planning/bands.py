"""Finds the first layers that can work on a few rows at a time: a 1x1 convolution, and on to its quantizer."""

import math
import re

from msgspec import Struct

from devprof.engines.blueoil.shrink.planning.outline import LayerOutput, Operation, Outline

_FEWEST_ROWS = 8
# The kernels work on blocks of up to so many pixels or values, and sum or round otherwise in what is left over.
_BLOCK = 32


class Band(Struct, frozen=True):
    """The steps from `first` to `last`, which run on `rows` rows at a time, in so many `parts` in all."""

    first: int
    last: int
    rows: int
    parts: int

    def holds(self, step: int) -> bool:
        return self.first <= step <= self.last


class NoBands(Exception):
    """The network cannot work in bands. The text says why."""


def height_axis(output: LayerOutput) -> int:
    return re.findall(r"[A-Z][a-z]?", output.layout).index("H")


def _is_pointwise(operation: Operation) -> bool:
    if operation.kind != "float-convolution" or operation.call is None or operation.call.convolution is None:
        return False
    return operation.call.convolution.is_pointwise


def _end_of_chain(outline: Outline, first: int) -> int | None:
    """Returns the step of the quantizer that `first` leads to, through layers that each feed only the next; or None."""
    for step in range(first + 1, len(outline.operations)):
        operation, given = outline.operations[step], outline.outputs.get(outline.operations[step - 1].name)
        if given is None or given.last != step or given.height is None:
            return None
        if operation.inputs != (given.name,) or not operation.follows_directly:
            return None
        if operation.kind == "quantizer" and operation.call and operation.call.packed:
            return step
        if operation.kind != "pixelwise":
            return None
    return None


def _rows(height: int, width: int) -> int:
    for rows in range(_FEWEST_ROWS, height // 2 + 1):
        if height % rows == 0 and rows * width % _BLOCK == 0:
            return rows
    raise NoBands(f"{height} rows of {width} pixels do not divide into equal bands of a multiple of {_BLOCK} pixels")


def find_band(outline: Outline) -> Band:
    for first, operation in enumerate(outline.operations):
        last = _end_of_chain(outline, first) if _is_pointwise(operation) else None
        if last is None:
            continue
        packed = outline.outputs[outline.operations[last].name]
        if math.prod(packed.shape[: height_axis(packed)]) != 1:
            raise NoBands(f"the rows of {packed.name} do not lie together, as it has over 32 channels")
        _, height, width, _ = outline.outputs[operation.name].shape
        rows = _rows(height, width)
        return Band(first, last, rows, height // rows)
    raise NoBands("no known 1x1 float convolution leads straight to a quantizer")
