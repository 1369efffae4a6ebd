"""The shapes of each operator's outputs, from those of its inputs.

A rule raises ValueError, LookupError or ArithmeticError if the inputs do not suit the operator.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.litert.operands import LiteOperands
from devprof.engines.model_file.litert.operators import DETECTION, TRANSPOSE_CONV_WITH_BIAS

SAME_PADDING = 0

UNARY = (
    *("ABS", "CEIL", "COS", "DEQUANTIZE", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC"),
    *("NEG", "QUANTIZE", "RELU", "RELU6", "RELU_N1_TO_1", "ROUND", "RSQRT", "SIN", "SQRT", "SQUARE", "TANH"),
)
BINARY = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
_OTHERS_THAT_KEEP_SHAPE = (
    *("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION", "CAST", "DENSIFY", "LOGICAL_NOT"),
    *("RELU_0_TO_1", "SIGN", "ZEROS_LIKE", "CUMSUM", "REVERSE_V2", "REVERSE_SEQUENCE", "DYNAMIC_UPDATE_SLICE"),
    *("COMPLEX_ABS", "REAL", "IMAG", "FAKE_QUANT", "ADD_N"),
)
_OTHERS_THAT_BROADCAST = (
    *("POW", "FLOOR_DIV", "FLOOR_MOD", "ATAN2", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR", "SELECT_V2", "BITWISE_XOR", "RIGHT_SHIFT"),
)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the inputs do not suit the operator")


def _axis(axis: int, rank: int) -> int:
    return range(rank)[axis]


def _replaced(shape: Shape, axis: int, extents: Iterable[int]) -> Shape:
    axis = _axis(axis, len(shape))
    return *shape[:axis], *extents, *shape[axis + 1 :]


def _inserted(shape: Shape, axis: int, extent: int) -> Shape:
    axis = _axis(axis, len(shape) + 1)
    return *shape[:axis], extent, *shape[axis:]


def _broadcast(operands: LiteOperands) -> Shape:
    return np.broadcast_shapes(*map(operands.shape, operands.positions))


def _after_window(operands: LiteOperands, window: Shape) -> Shape:
    """Returns the batch, height and width that are left when a window slides over the first input."""
    batch, height, width, _ = operands.shape(0)
    extents = [batch]
    for extent, taps, letter in zip((height, width), window, "HW", strict=True):
        stride, dilation = (
            operands.option(f"Stride{letter}"),
            operands.operator.options.get(f"Dilation{letter}Factor", 1),
        )
        _require(min(taps, stride, dilation) > 0)
        reach = 1 if operands.option("Padding") == SAME_PADDING else (taps - 1) * dilation + 1
        extents.append((extent - reach) // stride + 1)
    return tuple(extents)


def _convolution(operands: LiteOperands) -> Shape:
    outputs, height, width, depth = operands.shape(1)
    _require(operands.shape(0)[3] >= depth and operands.shape(0)[3] % depth == 0)
    return *_after_window(operands, (height, width)), outputs


def _depthwise(operands: LiteOperands) -> Shape:
    _, height, width, outputs = operands.shape(1)
    _require(outputs % operands.shape(0)[3] == 0)
    return *_after_window(operands, (height, width)), outputs


def _pooling(operands: LiteOperands) -> Shape:
    return *_after_window(operands, (operands.option("FilterHeight"), operands.option("FilterWidth"))), operands.shape(
        0
    )[3]


def _transpose_convolution(operands: LiteOperands) -> Shape:
    batch, height, width, depth = operands.integers(0)
    _require(len(operands.shape(1)) == len(operands.shape(2)) == 4)
    _require(min(operands.option("StrideH"), operands.option("StrideW")) > 0)
    return batch, height, width, depth


def _fully_connected(operands: LiteOperands) -> Shape:
    outputs, depth = operands.shape(1)
    rows, left_over = divmod(math.prod(operands.shape(0)), depth)
    _require(not left_over)
    if operands.option("KeepNumDims"):
        return *operands.shape(0)[:-1], outputs
    return rows, outputs


def _batch_matmul(operands: LiteOperands) -> Shape:
    *left_batch, rows, depth = operands.shape(0)
    *right_batch, right_depth, columns = operands.shape(1)
    if operands.option("AdjX"):
        rows, depth = depth, rows
    if operands.option("AdjY"):
        right_depth, columns = columns, right_depth
    _require(depth == right_depth)
    return *np.broadcast_shapes(left_batch, right_batch), rows, columns


def _resize(operands: LiteOperands) -> Shape:
    batch, _, _, depth = operands.shape(0)
    height, width = operands.integers(1)
    return batch, height, width, depth


def _reshape(operands: LiteOperands) -> Shape:
    if operands.has(1) and len(operands.shape(1)) == 1:
        wanted = operands.integers(1)
    else:
        wanted = operands.operator.lists.get("NewShape", ())
    count = math.prod(operands.shape(0))
    if -1 in wanted:
        wanted = _replaced(wanted, wanted.index(-1), [count // -math.prod(wanted)])
    _require(math.prod(wanted) == count)
    return wanted


def _squeeze(operands: LiteOperands) -> Shape:
    shape = operands.shape(0)
    named = {_axis(axis, len(shape)) for axis in operands.operator.lists.get("SqueezeDims", ())}
    dropped = named or {axis for axis, extent in enumerate(shape) if extent == 1}
    return tuple(extent for axis, extent in enumerate(shape) if axis not in dropped)


def _concatenation(operands: LiteOperands) -> Shape:
    axis = operands.option("Axis")
    return _replaced(operands.shape(0), axis, [sum(operands.shape(position)[axis] for position in operands.positions)])


def _pad(operands: LiteOperands) -> Shape:
    margins = operands.integers(1)
    return tuple(map(sum, zip(operands.shape(0), margins[::2], margins[1::2], strict=True)))


def _reduction(operands: LiteOperands) -> Shape:
    shape = operands.shape(0)
    axes = {_axis(axis, len(shape)) for axis in operands.integers(1)} if shape else set()
    if operands.option("KeepDims"):
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _slice(operands: LiteOperands) -> Shape:
    bounds = zip(operands.shape(0), operands.integers(1), operands.integers(2), strict=True)
    return tuple(extent - begin if size == -1 else size for extent, begin, size in bounds)


def _strided_slice(operands: LiteOperands) -> Shape:
    takes_no_memory = np.broadcast_to(np.int8(0), operands.shape(0))
    return tuple(takes_no_memory[operands.slices()].shape)


def _gather(operands: LiteOperands) -> Shape:
    return _replaced(operands.shape(0), operands.option("Axis"), operands.shape(1)[operands.option("BatchDims") :])


def _depth_to_space(operands: LiteOperands) -> Shape:
    (batch, height, width, depth), block = operands.shape(0), operands.option("BlockSize")
    return batch, height * block, width * block, depth // block**2


def _space_to_depth(operands: LiteOperands) -> Shape:
    (batch, height, width, depth), block = operands.shape(0), operands.option("BlockSize")
    return batch, height // block, width // block, depth * block**2


def _space_to_batch(operands: LiteOperands) -> Shape:
    shape, blocks, margins = operands.shape(0), operands.integers(1), operands.integers(2)
    space = [(shape[1 + axis] + sum(margins[2 * axis : 2 * axis + 2])) // block for axis, block in enumerate(blocks)]
    return shape[0] * math.prod(blocks), *space, *shape[1 + len(blocks) :]


def _batch_to_space(operands: LiteOperands) -> Shape:
    shape, blocks, crops = operands.shape(0), operands.integers(1), operands.integers(2)
    space = [shape[1 + axis] * block - sum(crops[2 * axis : 2 * axis + 2]) for axis, block in enumerate(blocks)]
    return shape[0] // math.prod(blocks), *space, *shape[1 + len(blocks) :]


def _range(operands: LiteOperands) -> Shape:
    start, limit, step = (operands.value(position).item() for position in range(3))
    return (math.ceil((limit - start) / step),)


def _real_fourier(operands: LiteOperands) -> Shape:
    height, width = operands.integers(1)
    return *operands.shape(0)[:-2], height, width // 2 + 1


def _split(operands: LiteOperands) -> Shape:
    (axis,), shape = operands.integers(0), operands.shape(1)
    return _replaced(shape, axis, [shape[axis] // operands.output_count])


def _uneven_split(operands: LiteOperands) -> list[Shape]:
    shape, sizes, (axis,) = operands.shape(0), operands.integers(1), operands.integers(2)
    rest = shape[axis] - sum(size for size in sizes if size != -1)
    return [_replaced(shape, axis, [rest if size == -1 else size]) for size in sizes]


def _detection(operands: LiteOperands) -> list[Shape]:
    _require(len(operands.shape(0)) == len(operands.shape(1)) == 3)
    boxes = operands.option("max_detections") * operands.option("max_classes_per_detection")
    return [(1, boxes, 4), (1, boxes), (1, boxes), (1,)]


def _transpose_convolution_with_bias(operands: LiteOperands) -> Shape:
    (batch, height, width, _), (outputs, taps_down, taps_across, _) = operands.shape(0), operands.shape(1)
    extents = []
    for extent, taps, letter in ((height, taps_down, "H"), (width, taps_across, "W")):
        stride = operands.option(f"Stride{letter}")
        _require(stride > 0)
        last = stride if operands.option("Padding") == SAME_PADDING else taps
        extents.append((extent - 1) * stride + last)
    return batch, *extents, outputs


# Those whose outputs all have one shape.
_RULES: dict[str, Callable[[LiteOperands], Shape]] = {
    **dict.fromkeys((*UNARY, *_OTHERS_THAT_KEEP_SHAPE), lambda operands: operands.shape(0)),
    **dict.fromkeys((*BINARY, *_OTHERS_THAT_BROADCAST), _broadcast),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), _pooling),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), lambda operands: _replaced(operands.shape(0), operands.integers(1)[0], [])),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transpose_convolution,
    TRANSPOSE_CONV_WITH_BIAS: _transpose_convolution_with_bias,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda operands: _inserted(operands.shape(0), operands.integers(1)[0], 1),
    "TRANSPOSE": lambda operands: tuple(operands.shape(0)[axis] for axis in operands.integers(1)),
    "CONCATENATION": _concatenation,
    "PACK": lambda operands: _inserted(operands.shape(0), operands.option("Axis"), len(operands.positions)),
    "UNPACK": lambda operands: _replaced(operands.shape(0), operands.option("Axis"), []),
    "SPLIT": _split,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SELECT": lambda operands: operands.shape(1),
    "GATHER": _gather,
    "GATHER_ND": lambda operands: operands.shape(1)[:-1] + operands.shape(0)[operands.shape(1)[-1] :],
    "EMBEDDING_LOOKUP": lambda operands: operands.shape(0) + operands.shape(1)[1:],
    "ONE_HOT": lambda operands: _inserted(operands.shape(0), operands.option("Axis"), operands.integers(1)[0]),
    "TOPK_V2": lambda operands: _replaced(operands.shape(0), -1, operands.integers(1)),
    "TILE": lambda operands: tuple(map(math.prod, zip(operands.shape(0), operands.integers(1), strict=True))),
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "SHAPE": lambda operands: (len(operands.shape(0)),),
    "RANK": lambda operands: (),
    "FILL": lambda operands: operands.integers(0),
    "BROADCAST_TO": lambda operands: operands.integers(1),
    "BROADCAST_ARGS": lambda operands: max(operands.shape(0), operands.shape(1)),
    "SCATTER_ND": lambda operands: operands.integers(2),
    "RANGE": _range,
    "RFFT2D": _real_fourier,
}
_UNEVEN_RULES: dict[str, Callable[[LiteOperands], list[Shape]]] = {"SPLIT_V": _uneven_split, DETECTION: _detection}


def has_rule(kind: str) -> bool:
    return kind in _RULES or kind in _UNEVEN_RULES


def output_shapes(operands: LiteOperands) -> list[Shape]:
    """Returns the shape of each output of an operator that has a rule."""
    kind = operands.operator.kind
    if kind in _UNEVEN_RULES:
        shapes = _UNEVEN_RULES[kind](operands)
    else:
        shapes = [_RULES[kind](operands)] * operands.output_count
    _require(0 < len(shapes) == operands.output_count)
    _require(all(extent >= 0 for shape in shapes for extent in shape))
    return shapes
