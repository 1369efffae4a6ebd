"""Chooses the operators that are delegated to XNNPACK, and gathers them into the nodes that LiteRT runs."""

import heapq
from collections import defaultdict
from typing import NamedTuple

from devprof.engines.model_file.litert.graph import ABSENT, LiteOperator, SizedSubgraph
from devprof.engines.model_file.litert.operators import TRANSPOSE_CONV_WITH_BIAS
from devprof.engines.model_file.litert.shape_rules import BINARY, UNARY
from devprof.engines.model_file.litert.shapes import POOLING_WITH_INDEXES

FLOATS = ("float32", "float16")
_BYTES = ("int8", "uint8")
_MOST_RANK = 6

_FOR_FLOATS = {*UNARY, *BINARY, "AVERAGE_POOL_2D", "SOFTMAX", TRANSPOSE_CONV_WITH_BIAS, *POOLING_WITH_INDEXES}
_FOR_FLOATS_AND_BYTES = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "MAX_POOL_2D"),
    *("ADD", "SUB", "MUL", "ELU", "LEAKY_RELU", "LOGISTIC", "TANH", "QUANTIZE", "DEQUANTIZE"),
    *("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "RESIZE_BILINEAR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("CONCATENATION", "SPLIT", "PAD", "RESHAPE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE"),
}
# Every input of these is data. The others have one such input, and the rest must be constants.
_ALL_DATA = {*BINARY, "CONCATENATION", "BATCH_MATMUL", *POOLING_WITH_INDEXES} - {"PRELU"}
_DATA_POSITION = {"SPLIT": 1, "TRANSPOSE_CONV": 2}


class LiteNode(NamedTuple):
    """One builtin operator, or a partition of the graph that XNNPACK runs."""

    operators: tuple[LiteOperator, ...]
    is_delegated: bool


def data_input(operator: LiteOperator) -> int:
    """Returns the tensor that an operator works on, as against its weights and parameters."""
    return operator.inputs[_DATA_POSITION.get(operator.kind, 0)]


def pools_one_pixel(operator: LiteOperator) -> bool:
    """Returns whether a pooling has a window of one pixel. XNNPACK runs that as a clamp, if it has no stride."""
    return operator.options.get("FilterHeight") == operator.options.get("FilterWidth") == 1


def _has_constant_parameters(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    if operator.kind in _ALL_DATA:
        return True
    return all(sized.graph.is_weight(index) for index in operator.given_inputs if index != data_input(operator))


def _is_plain_slice(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    masks = [operator.options.get(name) for name in ("EllipsisMask", "NewAxisMask", "ShrinkAxisMask")]
    strides = sized.graph.tensors[operator.inputs[3]].values
    return not any(masks) and strides == (1,) * len(sized.shapes[operator.inputs[0]])


def _are_quantized_alike(sized: SizedSubgraph, tensors: tuple[int, ...]) -> bool:
    return len({sized.graph.tensors[index].quantization for index in tensors}) == 1


def _meets_own_conditions(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    source, target = sized.element(data_input(operator)), sized.element(operator.outputs[0])
    has_bias = len(operator.inputs) == 3 and ABSENT not in operator.inputs
    match operator.kind:
        case "QUANTIZE":
            return source in FLOATS or source == target
        case "DEQUANTIZE":
            return source in _BYTES
        case "CONV_2D":
            return has_bias and source == target
        case "DEPTHWISE_CONV_2D":
            return has_bias and source == sized.element(operator.inputs[1])
        case "CONCATENATION":
            return source in FLOATS or _are_quantized_alike(sized, (*operator.given_inputs, *operator.outputs))
        case "RESHAPE":
            return source in FLOATS or _are_quantized_alike(sized, (operator.inputs[0], *operator.outputs))
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D" if pools_one_pixel(operator):
            return operator.options["StrideH"] == operator.options["StrideW"] == 1
        case "STRIDED_SLICE":
            return _is_plain_slice(sized, operator)
        case "PAD" | "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN":
            return sized.element(operator.inputs[1]) == "int32"
    return source == target


def _is_supported(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    if operator.kind in _FOR_FLOATS_AND_BYTES:
        elements: tuple[str, ...] = (*FLOATS, *_BYTES)
    elif operator.kind in _FOR_FLOATS:
        elements = FLOATS
    else:
        return False
    ends = (data_input(operator), operator.outputs[0])
    if any(sized.element(index) not in elements or len(sized.shapes[index]) > _MOST_RANK for index in ends):
        return False
    return _has_constant_parameters(sized, operator) and _meets_own_conditions(sized, operator)


def expands_weights(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    """Returns whether an operator only dequantizes a weight, or makes it dense."""
    return bool(operator.outputs) and operator.outputs[0] in sized.graph.expanded_weights


def _delegated(sized: SizedSubgraph) -> set[int]:
    """Returns the indexes of the operators that XNNPACK takes. It expands weights if it has all their readers."""
    taken: set[int] = set()
    for operator in reversed(sized.operators):
        if expands_weights(sized, operator):
            is_taken = all(reader.index in taken for reader in sized.graph.readers.get(operator.outputs[0], ()))
        else:
            is_taken = _is_supported(sized, operator)
        if is_taken:
            taken.add(operator.index)
    return taken


def _partitions(operators: tuple[LiteOperator, ...], taken: set[int]) -> list[LiteNode]:
    """Cuts a graph into partitions, which XNNPACK and the builtin kernels run in turn.

    Each side runs all that it can, which may be far ahead in the file.
    """
    written = {index for operator in operators for index in operator.outputs}
    awaited = [written.intersection(operator.inputs) for operator in operators]
    waiting: dict[int, list[int]] = defaultdict(list)
    ready: dict[bool, list[int]] = {True: [], False: []}
    for place, operator in enumerate(operators):
        for index in awaited[place]:
            waiting[index].append(place)
        if not awaited[place]:
            ready[operator.index in taken].append(place)
    partitions = []
    while sides := [side for side, places in ready.items() if places]:
        side, members = min(sides, key=lambda side: ready[side][0]), []
        while ready[side]:
            members.append(operators[heapq.heappop(ready[side])])
            for index in members[-1].outputs:
                for place in waiting.pop(index, ()):
                    awaited[place].remove(index)
                    if not awaited[place]:
                        heapq.heappush(ready[operators[place].index in taken], place)
        partitions.append(LiteNode(tuple(members), side))
    return partitions


def nodes_of(sized: SizedSubgraph, *, with_xnnpack: bool) -> list[LiteNode]:
    """Returns a graph's nodes in the order in which they run."""
    nodes = []
    for partition in _partitions(sized.operators, _delegated(sized) if with_xnnpack else set()):
        if partition.is_delegated:
            nodes.append(partition)
        else:
            nodes += [LiteNode((operator,), is_delegated=False) for operator in partition.operators]
    return nodes
