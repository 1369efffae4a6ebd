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


def _broadcast(given: LiteOperands) -> Shape:
    return np.broadcast_shapes(*map(given.shape, given.positions))


def _slid(given: LiteOperands, window: Shape) -> Shape:
    """The batch, height and width that are left when a window slides over the first input."""
    batch, height, width, _ = given.shape(0)
    extents = [batch]
    for extent, taps, letter in zip((height, width), window, "HW", strict=True):
        stride, dilation = given.option(f"Stride{letter}"), given.operator.options.get(f"Dilation{letter}Factor", 1)
        _require(min(taps, stride, dilation) > 0)
        reach = 1 if given.option("Padding") == SAME_PADDING else (taps - 1) * dilation + 1
        extents.append((extent - reach) // stride + 1)
    return tuple(extents)


def _convolution(given: LiteOperands) -> Shape:
    outputs, height, width, depth = given.shape(1)
    _require(given.shape(0)[3] >= depth and given.shape(0)[3] % depth == 0)
    return *_slid(given, (height, width)), outputs


def _depthwise(given: LiteOperands) -> Shape:
    _, height, width, outputs = given.shape(1)
    _require(outputs % given.shape(0)[3] == 0)
    return *_slid(given, (height, width)), outputs


def _pooling(given: LiteOperands) -> Shape:
    return *_slid(given, (given.option("FilterHeight"), given.option("FilterWidth"))), given.shape(0)[3]


def _transpose_convolution(given: LiteOperands) -> Shape:
    batch, height, width, depth = given.integers(0)
    _require(len(given.shape(1)) == len(given.shape(2)) == 4)
    _require(min(given.option("StrideH"), given.option("StrideW")) > 0)
    return batch, height, width, depth


def _fully_connected(given: LiteOperands) -> Shape:
    outputs, depth = given.shape(1)
    rows, left_over = divmod(math.prod(given.shape(0)), depth)
    _require(not left_over)
    if given.option("KeepNumDims"):
        return *given.shape(0)[:-1], outputs
    return rows, outputs


def _batch_matmul(given: LiteOperands) -> Shape:
    *left_batch, rows, depth = given.shape(0)
    *right_batch, right_depth, columns = given.shape(1)
    if given.option("AdjX"):
        rows, depth = depth, rows
    if given.option("AdjY"):
        right_depth, columns = columns, right_depth
    _require(depth == right_depth)
    return *np.broadcast_shapes(left_batch, right_batch), rows, columns


def _resize(given: LiteOperands) -> Shape:
    batch, _, _, depth = given.shape(0)
    height, width = given.integers(1)
    return batch, height, width, depth


def _reshape(given: LiteOperands) -> Shape:
    if given.has(1) and len(given.shape(1)) == 1:
        wanted = given.integers(1)
    else:
        wanted = given.operator.lists.get("NewShape", ())
    count = math.prod(given.shape(0))
    if -1 in wanted:
        wanted = _replaced(wanted, wanted.index(-1), [count // -math.prod(wanted)])
    _require(math.prod(wanted) == count)
    return wanted


def _squeeze(given: LiteOperands) -> Shape:
    shape = given.shape(0)
    named = {_axis(axis, len(shape)) for axis in given.operator.lists.get("SqueezeDims", ())}
    dropped = named or {axis for axis, extent in enumerate(shape) if extent == 1}
    return tuple(extent for axis, extent in enumerate(shape) if axis not in dropped)


def _concatenation(given: LiteOperands) -> Shape:
    axis = given.option("Axis")
    return _replaced(given.shape(0), axis, [sum(given.shape(position)[axis] for position in given.positions)])


def _pad(given: LiteOperands) -> Shape:
    margins = given.integers(1)
    return tuple(map(sum, zip(given.shape(0), margins[::2], margins[1::2], strict=True)))


def _reduction(given: LiteOperands) -> Shape:
    shape = given.shape(0)
    axes = {_axis(axis, len(shape)) for axis in given.integers(1)} if shape else set()
    if given.option("KeepDims"):
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _slice(given: LiteOperands) -> Shape:
    bounds = zip(given.shape(0), given.integers(1), given.integers(2), strict=True)
    return tuple(extent - begin if size == -1 else size for extent, begin, size in bounds)


def _strided_slice(given: LiteOperands) -> Shape:
    takes_no_memory = np.broadcast_to(np.int8(0), given.shape(0))
    return tuple(takes_no_memory[given.slices()].shape)


def _gather(given: LiteOperands) -> Shape:
    return _replaced(given.shape(0), given.option("Axis"), given.shape(1)[given.option("BatchDims") :])


def _depth_to_space(given: LiteOperands) -> Shape:
    (batch, height, width, depth), block = given.shape(0), given.option("BlockSize")
    return batch, height * block, width * block, depth // block**2


def _space_to_depth(given: LiteOperands) -> Shape:
    (batch, height, width, depth), block = given.shape(0), given.option("BlockSize")
    return batch, height // block, width // block, depth * block**2


def _space_to_batch(given: LiteOperands) -> Shape:
    shape, blocks, margins = given.shape(0), given.integers(1), given.integers(2)
    space = [(shape[1 + axis] + sum(margins[2 * axis : 2 * axis + 2])) // block for axis, block in enumerate(blocks)]
    return shape[0] * math.prod(blocks), *space, *shape[1 + len(blocks) :]


def _batch_to_space(given: LiteOperands) -> Shape:
    shape, blocks, crops = given.shape(0), given.integers(1), given.integers(2)
    space = [shape[1 + axis] * block - sum(crops[2 * axis : 2 * axis + 2]) for axis, block in enumerate(blocks)]
    return shape[0] // math.prod(blocks), *space, *shape[1 + len(blocks) :]


def _range(given: LiteOperands) -> Shape:
    start, limit, step = (given.value(position).item() for position in range(3))
    return (math.ceil((limit - start) / step),)


def _real_fourier(given: LiteOperands) -> Shape:
    height, width = given.integers(1)
    return *given.shape(0)[:-2], height, width // 2 + 1


def _split(given: LiteOperands) -> Shape:
    (axis,), shape = given.integers(0), given.shape(1)
    return _replaced(shape, axis, [shape[axis] // given.output_count])


def _uneven_split(given: LiteOperands) -> list[Shape]:
    shape, sizes, (axis,) = given.shape(0), given.integers(1), given.integers(2)
    rest = shape[axis] - sum(size for size in sizes if size != -1)
    return [_replaced(shape, axis, [rest if size == -1 else size]) for size in sizes]


def _detection(given: LiteOperands) -> list[Shape]:
    _require(len(given.shape(0)) == len(given.shape(1)) == 3)
    boxes = given.option("max_detections") * given.option("max_classes_per_detection")
    return [(1, boxes, 4), (1, boxes), (1, boxes), (1,)]


def _transpose_convolution_with_bias(given: LiteOperands) -> Shape:
    (batch, height, width, _), (outputs, taps_down, taps_across, _) = given.shape(0), given.shape(1)
    extents = []
    for extent, taps, letter in ((height, taps_down, "H"), (width, taps_across, "W")):
        stride = given.option(f"Stride{letter}")
        _require(stride > 0)
        last = stride if given.option("Padding") == SAME_PADDING else taps
        extents.append((extent - 1) * stride + last)
    return batch, *extents, outputs


# Those whose outputs all have one shape.
_RULES: dict[str, Callable[[LiteOperands], Shape]] = {
    **dict.fromkeys((*UNARY, *_OTHERS_THAT_KEEP_SHAPE), lambda given: given.shape(0)),
    **dict.fromkeys((*BINARY, *_OTHERS_THAT_BROADCAST), _broadcast),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), _pooling),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), lambda given: _replaced(given.shape(0), given.integers(1)[0], [])),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transpose_convolution,
    TRANSPOSE_CONV_WITH_BIAS: _transpose_convolution_with_bias,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda given: _inserted(given.shape(0), given.integers(1)[0], 1),
    "TRANSPOSE": lambda given: tuple(given.shape(0)[axis] for axis in given.integers(1)),
    "CONCATENATION": _concatenation,
    "PACK": lambda given: _inserted(given.shape(0), given.option("Axis"), len(given.positions)),
    "UNPACK": lambda given: _replaced(given.shape(0), given.option("Axis"), []),
    "SPLIT": _split,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SELECT": lambda given: given.shape(1),
    "GATHER": _gather,
    "GATHER_ND": lambda given: given.shape(1)[:-1] + given.shape(0)[given.shape(1)[-1] :],
    "EMBEDDING_LOOKUP": lambda given: given.shape(0) + given.shape(1)[1:],
    "ONE_HOT": lambda given: _inserted(given.shape(0), given.option("Axis"), given.integers(1)[0]),
    "TOPK_V2": lambda given: _replaced(given.shape(0), -1, given.integers(1)),
    "TILE": lambda given: tuple(map(math.prod, zip(given.shape(0), given.integers(1), strict=True))),
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "SHAPE": lambda given: (len(given.shape(0)),),
    "RANK": lambda given: (),
    "FILL": lambda given: given.integers(0),
    "BROADCAST_TO": lambda given: given.integers(1),
    "BROADCAST_ARGS": lambda given: max(given.shape(0), given.shape(1)),
    "SCATTER_ND": lambda given: given.integers(2),
    "RANGE": _range,
    "RFFT2D": _real_fourier,
}
_UNEVEN_RULES: dict[str, Callable[[LiteOperands], list[Shape]]] = {"SPLIT_V": _uneven_split, DETECTION: _detection}


def has_rule(kind: str) -> bool:
    return kind in _RULES or kind in _UNEVEN_RULES


def output_shapes(given: LiteOperands) -> list[Shape]:
    kind = given.operator.kind
    if kind in _UNEVEN_RULES:
        shapes = _UNEVEN_RULES[kind](given)
    else:
        shapes = [_RULES[kind](given)] * given.output_count
    _require(0 < len(shapes) == given.output_count)
    _require(all(extent >= 0 for shape in shapes for extent in shape))
    return shapes
