"""The shapes that the engine's own operators write. Also the few standard ones with no rule in the library."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from devprof.base.units import round_up
from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.onnx.graph import ABSENT, NCHWC, OnnxNode

# The type and shape of each output.
Written = list[tuple[int, Shape]]
_Rule = Callable[[OnnxNode], Written]

# The widest block of channels that any processor has. A file does not say which it was saved for.
_WIDEST_BLOCK = 16


def _broadcast(*shapes: Shape) -> Shape:
    return tuple(np.broadcast_shapes(*shapes))


def _channels_first(shape: Shape) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1])


def _channels_last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


def _windows(node: OnnxNode, sizes: Shape, kernel: Sequence[int]) -> Shape:
    """Returns how often a kernel fits along each axis of an image."""
    rank = len(sizes)
    strides = node.attributes.get("strides") or [1] * rank
    dilations = node.attributes.get("dilations") or [1] * rank
    pads = node.attributes.get("pads") or [0] * 2 * rank
    rounded = math.ceil if node.attributes.get("ceil_mode") else math.floor
    counts = []
    for axis, size in enumerate(sizes):
        room = size + pads[axis] + pads[rank + axis] - (kernel[axis] - 1) * dilations[axis] - 1
        if node.attributes.get("auto_pad", b"").startswith(b"SAME"):
            counts.append(math.ceil(size / strides[axis]))
        else:
            counts.append(rounded(room / strides[axis]) + 1)
    return tuple(counts)


def _on_image(node: OnnxNode, change: Callable[[Shape], Shape]) -> Written:
    """Returns an image's type and changed shape. `change` is given the shape with its channels first."""
    image = node.inputs[0]
    if node.attributes.get("channels_last") or node.op.startswith("Nhwc"):
        return [(image.element, _channels_last(change(_channels_first(image.shape))))]
    return [(image.element, change(image.shape))]


def _convolution(node: OnnxNode) -> Written:
    filters = node.inputs[3 if node.op == "QLinearConv" else 1].shape
    return _on_image(node, lambda image: (image[0], filters[0], *_windows(node, image[2:], filters[2:])))


def _pooling(node: OnnxNode) -> Written:
    return _on_image(node, lambda image: (*image[:2], *_windows(node, image[2:], node.attributes["kernel_shape"])))


def _global_pooling(node: OnnxNode) -> Written:
    return _on_image(node, lambda image: (*image[:2], *[1] * len(image[2:])))


def _like_input(node: OnnxNode) -> Written:
    return [(node.inputs[0].element, node.inputs[0].shape)]


def _normalised(node: OnnxNode) -> Written:
    """Returns the outputs of a normalisation: the result, two statistics for each row, and the sum that went in."""
    data = node.inputs[0]
    statistic = (TensorProto.FLOAT, (*data.shape[: node.attributes.get("axis", -1)], 1))
    return [(data.element, data.shape), statistic, statistic, (data.element, data.shape)]


def _product(left: Shape, right: Shape) -> Shape:
    if len(right) == 1:
        return left[:-1]
    return (*_broadcast(left[:-2], right[:-2]), *left[-2:-1], right[-1])


def _operand(node: OnnxNode, index: int, letter: str) -> Shape:
    shape = node.inputs[index].shape
    if node.attributes.get(f"transBatch{letter}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    if node.attributes.get(f"trans{letter}") and len(shape) > 1:
        shape = (*shape[:-2], shape[-1], shape[-2])
    return shape


def _matrix_product(node: OnnxNode) -> Written:
    element = node.inputs[2 if node.op == "MatMulIntegerToFloat" else 0].element
    return [(element, _product(_operand(node, 0, "A"), _operand(node, 1, "B")))]


def _quantized_gemm(node: OnnxNode) -> Written:
    element = node.input(8).element or TensorProto.FLOAT
    return [(element, _product(_operand(node, 0, "A"), _operand(node, 3, "B")))]


def _quantized_concat(node: OnnxNode) -> Written:
    parts, axis = node.inputs[2::3], node.attributes["axis"]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return [(parts[0].element, tuple(shape))]


def _quantized_lstm(node: OnnxNode) -> Written:
    steps, batch, _ = node.inputs[0].shape
    state = (node.inputs[1].shape[0], batch, node.attributes["hidden_size"])
    return [(TensorProto.FLOAT, (steps, *state)), (TensorProto.FLOAT, state), (TensorProto.FLOAT, state)]


def _attention(node: OnnxNode) -> Written:
    """Returns the outputs of an attention: the result, and the keys and values that it keeps."""
    batch, length, _ = node.inputs[0].shape
    width = node.attributes.get("qkv_hidden_sizes", [node.inputs[1].shape[1] // 3])[-1]
    heads, element = node.attributes["num_heads"], node.input(2).element or node.inputs[0].element
    past = node.input(8 if node.op == "QAttention" else 4)
    seen = length if past is ABSENT else length + past.shape[3]
    return [(element, (batch, length, width)), (element, (2, batch, heads, seen, width // heads))]


def _multi_head_attention(node: OnnxNode) -> Written:
    query, values, past = node.inputs[0], node.inputs[2], node.input(6)
    batch, length, _ = query.shape
    heads = node.attributes["num_heads"]
    if len(values.shape) == 4:
        _, _, seen, head_width = values.shape
    else:
        seen, head_width = values.shape[1], values.shape[2] // heads
    if past is not ABSENT:
        seen += past.shape[2]
    kept = (query.element, (batch, heads, seen, head_width))
    return [(query.element, (batch, length, heads * head_width)), kept, kept]


def _group_query_attention(node: OnnxNode) -> Written:
    """Returns the outputs of a GroupQueryAttention: the result, and the keys and values that it keeps.

    The query may have the new keys and values packed with it. Those that were kept may have room for the new ones.
    """
    query, past, total = node.inputs[0], node.input(3), node.input(6).value
    batch, length, width = query.shape
    heads, kept_heads = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    head_width = width // (heads + 2 * kept_heads if node.input(1) is ABSENT else heads)
    before = 0 if past is ABSENT else past.shape[2]
    seen = before + length if total is None else max(before, int(total.item()))
    kept = (query.element, (batch, kept_heads, seen, head_width))
    return [(query.element, (batch, length, heads * head_width)), kept, kept]


def _embedding(node: OnnxNode) -> Written:
    tokens = node.inputs[0].shape
    element = TensorProto.FLOAT if node.op.startswith("Q") else node.inputs[2].element
    embedded = (element, (*tokens, node.inputs[2].shape[1]))
    return [embedded, (TensorProto.INT32, tokens[:1]), embedded]


def _reorder_input(node: OnnxNode) -> Written:
    shape = node.inputs[0].shape
    if node.attributes.get("channels_last"):
        shape = _channels_first(shape)
    return [(TensorProto.FLOAT, (shape[0], round_up(shape[1], _WIDEST_BLOCK), *shape[2:]))]


def _reorder_output(node: OnnxNode) -> Written:
    batch, _, *sizes = node.inputs[0].shape
    shape = (batch, node.attributes["channels"], *sizes)
    return [(TensorProto.FLOAT, _channels_last(shape) if node.attributes.get("channels_last") else shape)]


def _upsampled(node: OnnxNode) -> Written:
    scaled = zip(node.inputs[0].shape, node.attributes["scales"], strict=True)
    return [(TensorProto.FLOAT, tuple(size * scale for size, scale in scaled))]


def _quantized_binary(node: OnnxNode) -> Written:
    return [(node.inputs[0].element, _broadcast(node.inputs[0].shape, node.inputs[3].shape))]


_SAME_SHAPE = (
    *("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "BiasSoftmax", "BiasAdd", "RotaryEmbedding", "GroupNorm"),
    *("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "Trilu", "Inverse"),
    *("GroupNormalization", "MeanVarianceNormalization"),
)
_NORMALISING = (
    *("LayerNormalization", "SimplifiedLayerNormalization"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
)
_PRODUCTS = ("FusedMatMul", "TransposeMatMul", "FusedGemm", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_SAME_SHAPE, _like_input),
    **dict.fromkeys(_NORMALISING, _normalised),
    **dict.fromkeys(_PRODUCTS, _matrix_product),
    **dict.fromkeys(("FusedConv", "NhwcFusedConv", "QLinearConv"), _convolution),
    **dict.fromkeys(("NhwcMaxPool", "QLinearAveragePool"), _pooling),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _quantized_binary),
    **dict.fromkeys(("Attention", "QAttention"), _attention),
    **dict.fromkeys(("EmbedLayerNormalization", "QEmbedLayerNormalization"), _embedding),
    "DequantizeLinear": lambda node: [(node.inputs[1].element, node.inputs[0].shape)],
    "DynamicQuantizeLSTM": _quantized_lstm,
    "GroupQueryAttention": _group_query_attention,
    "MatMulNBits": lambda node: [(node.inputs[0].element, (*node.inputs[0].shape[:-1], node.attributes["N"]))],
    "MultiHeadAttention": _multi_head_attention,
    "QGemm": _quantized_gemm,
    "QLinearConcat": _quantized_concat,
    "QLinearGlobalAveragePool": _global_pooling,
    "QuantizeLinear": lambda node: [(node.input(2).element or TensorProto.UINT8, node.inputs[0].shape)],
}
_NCHWC_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), _pooling),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAveragePool"), _global_pooling),
    "Conv": _convolution,
    "ReorderInput": _reorder_input,
    "ReorderOutput": _reorder_output,
    "Upsample": _upsampled,
}


def contrib_rule(node: OnnxNode) -> _Rule | None:
    """Returns the rule for a node's outputs, if there is one.

    A rule raises LookupError, ValueError or the like for a node that is not as it should be.
    """
    return (_NCHWC_RULES if node.domain == NCHWC else _RULES).get(node.op)
