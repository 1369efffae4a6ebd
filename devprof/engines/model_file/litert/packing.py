"""The memory that XNNPACK keeps for an operator: packed weights, and tables of pointers to pixels."""

import math
from typing import NamedTuple

from devprof.base.units import round_up
from devprof.engines.model_file.litert.delegation import FLOATS, data_input, pools_one_pixel
from devprof.engines.model_file.litert.graph import BITS, LiteOperator, SizedSubgraph
from devprof.engines.model_file.litert.operators import TRANSPOSE_CONV_WITH_BIAS
from devprof.engines.model_file.litert.processors import LiteSetup, PackingTile
from devprof.engines.model_file.litert.shape_rules import SAME_PADDING

TRANSPOSED = ("TRANSPOSE_CONV", TRANSPOSE_CONV_WITH_BIAS)
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
WITH_FILTERS = (*CONVOLUTIONS, *TRANSPOSED, "FULLY_CONNECTED", "BATCH_MATMUL")
# The depthwise kernels have these numbers of taps. A larger window is run as a grouped convolution.
_DEPTHWISE_TAPS = (3, 9, 25)


class _Filter(NamedTuple):
    """A filter's shape: in each of its `groups`, each of `outputs` channels has `depth` weights at each tap."""

    groups: int
    outputs: int
    taps: int
    depth: int

    @property
    def is_depthwise(self) -> bool:
        return self.outputs == self.depth == 1 and self.taps <= _DEPTHWISE_TAPS[-1]


def _filter_of(sized: SizedSubgraph, operator: LiteOperator) -> _Filter:
    shape = sized.shapes[operator.inputs[1]]
    if operator.kind == "FULLY_CONNECTED":
        return _Filter(1, shape[0], 1, shape[1])
    if operator.kind == "BATCH_MATMUL":
        depth, outputs = reversed(shape[-2:]) if operator.options.get("AdjY") else shape[-2:]
        return _Filter(math.prod(shape[:-2]), outputs, 1, depth)
    outputs, height, width, depth = shape
    channels = sized.shapes[data_input(operator)][3]
    if operator.kind == "DEPTHWISE_CONV_2D":
        return _Filter(channels, depth // channels, height * width, 1)
    groups = channels // depth if operator.kind == "CONV_2D" else 1
    return _Filter(groups, outputs // groups, height * width, depth)


def _bytes_beside_each_channel(sized: SizedSubgraph, operator: LiteOperator) -> int:
    """Returns the bytes that are packed with each channel's weights.

    They hold a bias; for signed weights a scale too; and for those that meet floats, their sum as well.
    """
    weights = sized.element(operator.inputs[1])
    if weights in (*FLOATS, "uint8"):
        return 4
    return 12 if sized.element(data_input(operator)) in FLOATS else 8


def _packed_for(sized: SizedSubgraph, operator: LiteOperator, tile: PackingTile) -> int:
    shape, element = _filter_of(sized, operator), sized.element(operator.inputs[1])
    bits, beside = BITS[element], _bytes_beside_each_channel(sized, operator)
    if shape.is_depthwise:
        taps = min(taps for taps in _DEPTHWISE_TAPS if taps >= shape.taps)
        return round_up(shape.groups, tile.channels) * (taps * bits // 8 + beside)
    width = tile.outputs
    if tile.few_outputs and shape.outputs < width:
        width = tile.few_outputs
    channel_bytes = shape.taps * round_up(shape.depth, tile.depth) * bits // 8 + beside
    return shape.groups * round_up(shape.outputs, width) * channel_bytes


def packed_bytes(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> tuple[int, int]:
    """Returns the bytes of an operator's packed weights, and by how many another processor's may differ.

    The operator is one of `WITH_FILTERS`.
    """
    is_float = sized.element(operator.inputs[1]) in FLOATS
    tiles = setup.build.float_tiles if is_float else setup.build.integer_tiles
    usual, *others = (_packed_for(sized, operator, tile) for tile in tiles)
    uncertainty = max(abs(other - usual) for other in others)
    if BITS[sized.element(operator.inputs[1])] < 8:  # each block of such weights may have a scale of its own
        uncertainty += usual // 4
    return usual, uncertainty


def is_pointwise(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    """Returns whether a convolution has one tap and no stride, and so is a plain product of matrices."""
    strides = operator.options["StrideH"], operator.options["StrideW"]
    return sized.shapes[operator.inputs[1]][1:3] == strides == (1, 1)


def _pointers_in_a_row(operator: LiteOperator, window: tuple[int, ...], outputs: int) -> int:
    """Returns the number of pointers for a row of outputs. Windows that overlap share theirs, unless dilated."""
    height, width = window
    step = min(operator.options["StrideW"], width) if operator.options.get("DilationWFactor", 1) == 1 else width
    return height * width + max(outputs - 1, 0) * step * height


def _convolution_pointers(sized: SizedSubgraph, operator: LiteOperator) -> int:
    _, height, width, _ = sized.shapes[operator.outputs[0]]
    shape = _filter_of(sized, operator)
    if operator.kind in TRANSPOSED:
        # With a stride, an output pixel meets only some of the taps.
        strides = operator.options["StrideH"] * operator.options["StrideW"]
        return height * width * shape.taps // (strides if strides <= shape.taps else 1)
    if is_pointwise(sized, operator) and (shape.groups == 1 or shape.is_depthwise):
        return 0
    if shape.is_depthwise:
        return height * _pointers_in_a_row(operator, sized.shapes[operator.inputs[1]][1:3], width)
    return height * width * shape.taps


def _pooling_tables(sized: SizedSubgraph, operator: LiteOperator, pointer_bytes: int) -> list[int]:
    _, height, width, _ = sized.shapes[operator.outputs[0]]
    window = operator.options["FilterHeight"], operator.options["FilterWidth"]
    row_bytes = _pointers_in_a_row(operator, window, width) * pointer_bytes
    if operator.kind == "MAX_POOL_2D":
        return [height * row_bytes]
    # The rows that meet no padding share their pointers. With padding, each pixel has a divisor of its own.
    if operator.options["Padding"] != SAME_PADDING:
        return [row_bytes]
    return [min(height, window[0]) * row_bytes, 4 * height * width]


def table_bytes(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> list[int]:
    """Returns the sizes of the tables that are filled once the shapes are known. They serve a whole batch."""
    if operator.kind in (*CONVOLUTIONS, *TRANSPOSED):
        return [_convolution_pointers(sized, operator) * setup.pointer_bytes]
    if operator.kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D") and not pools_one_pixel(operator):
        return _pooling_tables(sized, operator, setup.pointer_bytes)
    if operator.kind == "RESIZE_BILINEAR":
        pixels = math.prod(sized.shapes[operator.outputs[0]][1:3])
        fraction_bytes = 4 if sized.element(operator.outputs[0]) == "float32" else 2
        return [4 * pixels * setup.pointer_bytes, 2 * pixels * fraction_bytes]
    return []
