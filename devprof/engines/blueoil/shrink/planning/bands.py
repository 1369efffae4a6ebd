"""Works out how a run of layers can compute its last output a few rows at a time, with the same bits."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from devprof.engines.blueoil.shrink.planning.outline import Operation, Outline
from devprof.engines.blueoil.shrink.planning.requirements import pixels_computed_alike
from devprof.engines.blueoil.shrink.planning.rows import Rows, band_heights, rows_of_call

# The quantizer's vector loop takes up to so many values, and its tail rounds exact halves differently.
_VECTOR = 32


class BandedLayer(NamedTuple):
    """One layer of a band: the rows that it `reads` and `writes`, and those of them that are `needed` later.

    A packed input has to start its own memory. So it is `gathered` into a slot if it lies in several planes of a whole
    tensor, and `compacted` where it is if its band has more rows. The last layer's rows are `scattered` into the whole
    output if the kernel cannot write them there.
    """

    step: int
    reads: Rows
    writes: Rows
    needed: Rows
    gathered: bool = False
    compacted: bool = False
    scattered: bool = False


class Band(Struct, frozen=True):
    """Consecutive layers that run in a loop of so many `parts`. Only the last one's output is ever held whole."""

    layers: tuple[BandedLayer, ...]
    parts: int

    @property
    def first(self) -> int:
        return self.layers[0].step

    @property
    def last(self) -> int:
        return self.layers[-1].step

    def holds(self, step: int) -> bool:
        return self.first <= step <= self.last

    def layer(self, step: int) -> BandedLayer:
        return self.layers[step - self.first]


def why_not_in_bands(outline: Outline, operation: Operation, moved: frozenset[str]) -> str | None:
    """Returns the reason why a layer cannot work on some of its rows, or None if it can."""
    tensors = [outline.outputs.get(name) for name in (*operation.outputs, *operation.inputs)]
    if len(operation.outputs) != 1 or any(tensor is None or tensor.height_axis is None for tensor in tensors):
        return "it does not make one image from others"
    height = outline.outputs[operation.name].height
    if rows_of_call(operation, Rows(height, 0, height, height)) is None:
        return f"devprof does not know which rows {operation.function or 'it'} reads"
    for tensor in filter(None, tensors):
        if tensor.buffer not in moved:
            return f"{tensor.buffer} stays as it is"
    takes_floats = operation.kind in ("float-convolution", "quantizer", "pixelwise") or (
        operation.kind == "space-to-depth" and outline.outputs[operation.name].layout == "NHWC"
    )
    arguments = set(map(outline.text, operation.arguments))
    if operation.has_other_tensors and (operation.inputs or not takes_floats):
        return "devprof does not know the rows of one of its operands"
    if not arguments.issuperset((operation.name, *operation.inputs)):
        return "its views are not passed as they are"
    return None


def _computes_alike(outline: Outline, layer: BandedLayer, parts: int) -> bool:
    """Whether each value takes the same way through the kernel as it does in the whole tensor."""
    operation = outline.operations[layer.step]
    assert operation.call
    if operation.kind == "quantizer":
        per_row, together = operation.call.values // layer.reads.height, _VECTOR
    elif operation.kind == "float-convolution" and (shape := operation.call.convolution):
        per_row, together = shape.width, pixels_computed_alike(shape, outline.config.simd)
    else:
        return True
    left_over = layer.reads.height * per_row % together
    return all(
        rows * per_row % together == (left_over if is_last else 0) for rows, is_last in band_heights(layer.reads, parts)
    )


def _backwards(outline: Outline, first: int, last: int, rows: int) -> list[BandedLayer] | None:
    """Returns the layers with the rows that the later ones need of each, or None if those do not fit together."""
    result = outline.outputs[outline.operations[last].name]
    needed, layers = {result.name: Rows(rows, 0, rows, result.height)}, []
    for step in range(last, first - 1, -1):
        operation = outline.operations[step]
        call = rows_of_call(operation, needed[operation.name]) if operation.name in needed else None
        if call is None or (step < last and outline.outputs[operation.name].last > last):
            return None
        for name in operation.inputs:
            earlier = needed.get(name, call.reads)
            if (earlier.step, outline.outputs[name].height) != (call.reads.step, call.reads.height):
                return None
            start, end = min(earlier.start, call.reads.start), max(earlier.end, call.reads.end)
            needed[name] = earlier._replace(start=start, end=end)
        layers.append(BandedLayer(step, *call, needed[operation.name]))
    return layers[::-1]


def _with_its_input(outline: Outline, layer: BandedLayer, held: Mapping[str, Rows], last: int) -> BandedLayer | None:
    """Returns the layer with the way in which it gets at its input, or None if there is none."""
    operation = outline.operations[layer.step]
    inputs = [outline.outputs[name] for name in operation.inputs]
    if operation.kind in ("pixelwise", "elementwise"):
        if any(given.shape != outline.outputs[operation.name].shape for given in inputs):
            return None
        # On all the rows that its inputs hold, it can work in place.
        rows, *others = {held.get(given.name) for given in inputs} or [None]
        return layer._replace(reads=rows, writes=rows) if rows and not others and layer.step < last else layer
    for given in inputs:
        if given.name not in held:
            return layer._replace(gathered=given.planes > 1)
        if given.layout != "NHWC" and held[given.name] != layer.reads:
            return layer._replace(compacted=True) if given.last == layer.step else None
    return layer


def make_band(outline: Outline, first: int, last: int, rows: int) -> Band | None:
    """Returns the band that computes so many rows of step `last` at a time, or None if there can be none.

    `why_not_in_bands` must have passed each of the layers.
    """
    result = outline.outputs[outline.operations[last].name]
    parts = math.ceil(result.height / rows)
    held: dict[str, Rows] = {}
    layers = []
    for planned in _backwards(outline, first, last, rows) or ():
        layer = _with_its_input(outline, planned, held, last)
        if layer is None or not layer.needed.cover_all(parts) or not _computes_alike(outline, layer, parts):
            return None
        held[outline.operations[layer.step].name] = layer.writes
        layers.append(layer)
    if not layers:
        return None
    layers[-1] = layers[-1]._replace(scattered=result.planes > 1 or layers[-1].writes != layers[-1].needed)
    return Band(tuple(layers), parts)
