"""The memory that the engine's kernels take besides their outputs: packed weights, and scratch while they run."""

import math
from collections.abc import Callable
from typing import NamedTuple

from onnx import TensorProto

from devprof.base.units import round_up
from devprof.engines.model_file.onnx.graph import ABSENT, NCHWC, OnnxNode, OnnxTensor

_FLOAT = 4
_POINTER = 8
_PACKED_COLUMNS = 16
_CONVOLUTION_SCRATCH = 64 * 1024

# Their output is their input under another shape.
RELABELLING = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Dropout"}
_IN_PLACE = {
    *("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid", "Elu", "Selu", "Celu", "Softplus", "Softsign"),
    *("ThresholdedRelu", "Softmax", "LogSoftmax", "Cast", "QLinearSigmoid"),
}
_WITHOUT_SCRATCH = {
    *RELABELLING,
    *_IN_PLACE,
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sin", "Cos", "Not"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "PRelu", "And", "Or", "Xor", "IsNaN", "IsInf"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Gelu", "FastGelu", "QuickGelu"),
    *("Shape", "Size", "Range", "ConstantOfShape", "Expand", "Tile", "Concat", "Split", "Slice", "Pad", "Trilu"),
    *("Transpose", "DepthToSpace", "SpaceToDepth", "ReorderInput", "ReorderOutput", "Resize", "Upsample"),
    *("Gather", "GatherND", "GatherElements", "ScatterND", "OneHot", "CumSum", "TopK", "ArgMax", "ArgMin", "STFT"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2", "ReduceSumSquare"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "NhwcMaxPool"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "SimplifiedLayerNormalization"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "EmbedLayerNormalization"),
    *("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulInteger", "MatMulIntegerToFloat", "QGemm"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearAdd", "QLinearMul", "QLinearConcat"),
    "QLinearGlobalAveragePool",
}
_ROUGHLY_KNOWN = {
    "Einsum",
    "Loop",
    "LSTM",
    "GRU",
    "RNN",
    "Attention",
    "QAttention",
    "MultiHeadAttention",
    "GroupQueryAttention",
}
# The places, among its inputs, of the weights that each kernel packs.
_PACKED_INPUTS = {
    **dict.fromkeys(("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Attention", "QAttention"), (1,)),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "MatMulNBits"), (1,)),
    **dict.fromkeys(("QLinearMatMul", "QGemm", "QLinearConv"), (3,)),
    **dict.fromkeys(("LSTM", "GRU", "DynamicQuantizeLSTM"), (1, 2)),
    "ConvTranspose": (1,),
}
_PACKING_MATRICES = {"MatMul", "FusedMatMul", "Gemm", "FusedGemm"}
_FIRST_MASK = {"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5}
_PACKING_IN_ARENA = {"ConvTranspose", "QLinearConv"}


class PackedWeights(NamedTuple):
    """A kernel's packed copy of a weight. Most have a block of their own, beside the arena."""

    source: OnnxTensor
    bytes: int
    in_arena: bool


def packed_by(node: OnnxNode) -> list[PackedWeights]:
    """Returns the copies that a kernel packs of its inputs, provided that those are constant."""
    found = []
    for tensor in (node.input(index) for index in _PACKED_INPUTS.get(node.op, ())):
        size = tensor.bytes
        if node.op in _PACKING_MATRICES:
            if len(tensor.shape) != 2 or tensor.element != TensorProto.FLOAT:
                continue
            depth, columns = reversed(tensor.shape) if node.attributes.get("transB") else tensor.shape
            size = _FLOAT * depth * round_up(columns, _PACKED_COLUMNS)
        found.append(PackedWeights(tensor, size, node.op in _PACKING_IN_ARENA))
    return found


def overwritable_input(node: OnnxNode) -> OnnxTensor:
    """Returns the input in whose place the kernel can write its output, or ABSENT."""
    if node.op in ("Conv", "FusedConv"):
        return node.input(3)
    return node.input(0) if node.op in _IN_PLACE else ABSENT


def _pixels(image: OnnxTensor, channels: int) -> int:
    """Returns the number of pixels in one image of the batch, wherever its channels are."""
    return math.prod(image.shape[1:]) // max(channels, 1)


def _is_pointwise(node: OnnxNode, filters: OnnxTensor) -> bool:
    steps = [*filters.shape[2:], *node.attributes.get("strides", ())]
    return all(step == 1 for step in steps) and not any(node.attributes.get("pads", ()))


def _convolution(node: OnnxNode) -> list[int]:
    """Returns the scratch in which the image is unrolled: in small pieces, unless filters outnumber pixels."""
    filters = node.inputs[1]
    if node.domain == NCHWC or _is_pointwise(node, filters):
        return []
    pixels = _pixels(node.output, filters.shape[0])
    if filters.shape[0] // node.attributes.get("group", 1) > pixels:
        return [_FLOAT * math.prod(filters.shape[1:]) * pixels]
    return [_CONVOLUTION_SCRATCH]


def _transposed_convolution(node: OnnxNode) -> list[int]:
    filters = node.inputs[1]
    return [_FLOAT * math.prod(filters.shape[1:]) * _pixels(node.inputs[0], filters.shape[0])]


def _integer_convolution(node: OnnxNode) -> list[int]:
    filters = node.inputs[1]
    if _is_pointwise(node, filters):
        return []
    return [math.prod(filters.shape[1:]) * _pixels(node.output, filters.shape[0])]


def _quantized_convolution(node: OnnxNode) -> list[int]:
    """Returns the scratch of QLinearConv.

    Signed filters are symmetric as a rule, and their kernel needs only a pointer to each tap.
    """
    filters = node.inputs[3]
    pixels, taps = _pixels(node.output, filters.shape[0]), math.prod(filters.shape[2:])
    pointers = [] if _is_pointwise(node, filters) else [_POINTER * taps * pixels]
    if filters.element == TensorProto.INT8:
        return pointers
    sums = _FLOAT * filters.shape[0] * pixels
    if filters.shape[1] == 1 or not pointers:
        return [sums, *pointers]
    return [sums, taps * filters.shape[1] * node.attributes.get("group", 1) * pixels]


def _recurrence(node: OnnxNode) -> list[int]:
    """Returns the scratch for the gates of every step, and for a second direction the sequence reversed."""
    steps = math.prod(node.inputs[0].shape[:2])
    state = _FLOAT * steps * node.attributes["hidden_size"]
    gates = state * {"GRU": 3, "RNN": 1}.get(node.op, 4)
    last_state = state // node.inputs[0].shape[0]
    if node.attributes.get("direction") == b"bidirectional":
        return [last_state, gates, gates, node.inputs[0].bytes, state]
    return [last_state, gates]


def _softmax(node: OnnxNode) -> list[int]:
    """Returns the scratch in which any axis but the last is moved there and back."""
    is_last = node.attributes.get("axis", -1) in (-1, len(node.output.shape) - 1)
    return [] if is_last else [node.output.bytes] * 2


def _selection(node: OnnxNode) -> list[int]:
    """Returns the scratch of Where, which picks from each side in turn, and then merges the two."""
    condition, value_bytes = node.inputs[0], node.output.bytes // max(node.output.count, 1)
    return [value_bytes * max(condition.count, side.count) for side in node.inputs[1:]]


def _attention(node: OnnxNode) -> list[int]:
    """Returns the scratch of an attention.

    It holds the queries, keys and values by head, a score for each pair in each head, the mask, and the result before
    it is merged.

    With no mask and no keys that are kept, MultiHeadAttention goes through the scores in small tiles.
    """
    query, result = node.inputs[0], node.output.bytes
    is_masked = any(tensor is not ABSENT for tensor in node.inputs[_FIRST_MASK[node.op] :])
    if node.op == "MultiHeadAttention" and not is_masked and len(node.outputs) == 1:
        return [tensor.bytes for tensor in node.inputs[:3]]
    batch, length = query.shape[0], query.shape[-2]
    if node.op == "MultiHeadAttention" or not node.domain:
        seen = node.inputs[1].shape[-2]
    else:
        seen = length
    heads = node.attributes.get("num_heads") or node.attributes.get("q_num_heads") or query.shape[1]
    pairs = _FLOAT * batch * length * max([seen, *(kept.shape[-2] for kept in node.outputs[1:] if kept.sized)])
    scores = [heads * pairs, pairs] if is_masked else [heads * pairs]
    if not node.domain and len(query.shape) == 4:
        return scores
    return [3 * result, *scores, result]


def _group_query_attention(node: OnnxNode) -> list[int]:
    """Returns the scratch of a GroupQueryAttention: its inputs by head, those again once rotated, and the scores.

    The plain float32 kernel goes through the scores in small tiles.
    """
    batch, length, _ = node.inputs[0].shape
    by_head = [tensor.bytes for tensor in node.inputs[:3]]
    rotated = by_head[:2] if node.attributes.get("do_rotary") else []
    is_plain = node.output.element == TensorProto.FLOAT and all(tensor is ABSENT for tensor in node.inputs[9:])
    if is_plain and not any(node.attributes.get(name, 0) > 0 for name in ("softcap", "smooth_softmax", "qk_output")):
        return [*by_head, *rotated]
    return [*by_head, *rotated, _FLOAT * batch * node.attributes["num_heads"] * length * node.outputs[1].shape[2]]


def _of_many(node: OnnxNode) -> list[int]:
    """Returns the scratch of an operator that combines its inputs two at a time."""
    return [node.output.bytes] * min(len(node.inputs) - 2, 2)


def _repetition(node: OnnxNode) -> list[int]:
    """Returns the scratch of a loop, which keeps what it gathers trip by trip, and joins that at the end."""
    return [tensor.bytes for tensor in node.outputs if tensor.bounded]


_SCRATCH: dict[str, Callable[[OnnxNode], list[int]]] = {
    **dict.fromkeys(("Conv", "FusedConv"), _convolution),
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"), _recurrence),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("Attention", "QAttention", "MultiHeadAttention"), _attention),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _of_many),
    "BiasGelu": lambda node: [node.output.bytes],
    "ConvInteger": _integer_convolution,
    "ConvTranspose": _transposed_convolution,
    "DynamicQuantizeMatMul": lambda node: [node.inputs[0].count],
    "Einsum": lambda node: [tensor.bytes for tensor in (*node.inputs, node.output)],
    "GroupQueryAttention": _group_query_attention,
    "Loop": _repetition,
    "LRN": lambda node: [node.output.bytes] * 2,
    "QLinearConv": _quantized_convolution,
    "Where": _selection,
}


def scratch_of(node: OnnxNode) -> list[int]:
    """Returns the sizes in bytes of the buffers that a kernel takes from the arena while it runs."""
    if node.op not in _SCRATCH or not node.output.sized:
        return []
    try:
        return [size for size in _SCRATCH[node.op](node) if isinstance(size, int) and size > 0]
    except (ArithmeticError, LookupError, TypeError):
        return []  # the engine would refuse such a node


def unmeasured_scratch(node: OnnxNode) -> int:
    """Returns an allowance in bytes for a kernel whose scratch is not known, or is known only roughly."""
    if node.op in _ROUGHLY_KNOWN or not (node.op in _SCRATCH or node.op in _WITHOUT_SCRATCH):
        return sum(tensor.bytes for tensor in (*node.inputs, *node.outputs))
    return 0
