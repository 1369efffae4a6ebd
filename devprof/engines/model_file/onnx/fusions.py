"""The passes of the engine's optimiser that change how much memory a graph takes.

They match on the operators and not on their constants, since only the sizes of what remains are wanted.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto

from devprof.engines.model_file.onnx.editable_graph import EditableGraph
from devprof.engines.model_file.onnx.graph import ABSENT, NCHWC, OnnxNode, OnnxTensor

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid")
# Functions of one tensor as exporters decompose them, with the longer chains first.
_DECOMPOSITIONS = (
    ("Gelu", ("Div", "Erf", "Add", "Mul", "Mul")),
    ("Gelu", ("Div", "Erf", "Add", "Mul")),
    ("FastGelu", ("Pow", "Mul", "Add", "Mul", "Tanh", "Add", "Mul")),
    ("QuickGelu", ("Mul", "Sigmoid", "Mul")),
    ("QuickGelu", ("Sigmoid", "Mul")),
)
# Functions with no kernel, which the engine decomposes itself. Each ends by combining the result with its input.
_WITHOUT_KERNEL = {
    "HardSwish": ("HardSigmoid", "Mul"),
    "Swish": ("Mul", "Sigmoid", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "GroupNormalization": ("Mul", "Sub", "Div", "Mul"),
    "MeanVarianceNormalization": ("Pow", "Sub", "Div"),
}
_ROOT_MEAN_SQUARE = ("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul")


def decompose_functions(graph: EditableGraph) -> None:
    """Replaces each function that has no kernel with the operators that compute it."""
    for node in graph.nodes:
        if node.op in _WITHOUT_KERNEL:
            *first_ops, last_op = _WITHOUT_KERNEL[node.op]
            result = node.input(0)
            for op in first_ops:
                result = graph.put_op(op, [result], replace(node.output)).output
            graph.put_op(last_op, [result, *node.inputs], node.output)
    graph.resolve()


def _passes_through(node: OnnxNode) -> bool:
    if node.op == "Cast":
        return node.output.sized and node.input(0).element == node.output.element
    return node.op in ("Identity", "Dropout")


def drop_identities(graph: EditableGraph) -> None:
    """Removes the operators whose output is their input."""
    same: dict[OnnxTensor, OnnxTensor] = {}
    for node in graph.nodes:
        node.inputs = [same.get(tensor, tensor) for tensor in node.inputs]
        if _passes_through(node):
            same[node.output] = node.input(0)
    graph.resolve()


def fold_constants(graph: EditableGraph) -> None:
    """Replaces each operator that reads only weights with new weights."""
    for node in graph.nodes:
        sources = [] if node.op == "Shape" else [tensor for tensor in node.inputs if tensor is not ABSENT]
        if node.output.constant and all(map(graph.is_fixed, sources)):
            graph.make_weights(sources, node.outputs, transient_copies=0)
    graph.resolve()


def _other_input(node: OnnxNode, tensor: OnnxTensor) -> OnnxTensor:
    return node.input(1) if node.input(0) is tensor else node.input(0)


def _is_by_channel(graph: EditableGraph, node: OnnxNode, image: OnnxTensor) -> bool:
    """Returns whether the node only scales or shifts each channel of the image by a constant."""
    if node.input(0) is not image or not all(map(graph.is_fixed, node.inputs[1:])):
        return False
    if node.op == "BatchNormalization":
        return True
    shape = node.input(1).shape
    if not shape:
        return node.op == "Mul"
    by_channel = (*image.shape[1:2], *[1] * len(image.shape[2:]))
    return shape in (by_channel, (1, *by_channel))


def fold_into_convolutions(graph: EditableGraph) -> None:
    """Folds a batch normalisation or a scale into the convolution before it, which gets new filters."""
    for node in graph.nodes:
        if node.op != "Conv" or not node.output.sized or not all(map(graph.is_fixed, node.inputs[1:])):
            continue
        while follower := graph.only_reader(node.output, "BatchNormalization", "Mul", "Add"):
            if not _is_by_channel(graph, follower, node.output):
                break
            if follower.op != "Add":
                filters = replace(node.inputs[1], mapped=False)
                graph.make_weights([node.inputs[1]], [filters], transient_copies=1)
                node.inputs[1] = filters
            node.outputs = [follower.output]
            graph.writers[follower.output] = node
    graph.resolve()


def _as_matrix(tensor: OnnxTensor) -> OnnxTensor:
    shape = (math.prod(tensor.shape[:-1]), tensor.shape[-1])
    return replace(tensor, shape=shape, symbolic_shape=shape)


def fuse_biases(graph: EditableGraph) -> None:
    """Fuses a product and the sum after it into Gemm, if the rows can be counted while loading."""
    for node in graph.nodes:
        if node.op != "MatMul" or len(node.input(1).shape) != 2:
            continue
        rows, total = node.input(0), graph.only_reader(node.output, "Add")
        if not total or len(_other_input(total, node.output).shape) != 1:
            continue
        others = [node.input(1), _other_input(total, node.output)]
        if len(rows.shape) == 2:
            graph.put_op("Gemm", [rows, *others], total.output)
        elif rows.is_static and rows.shape and total.output.shape:
            flat_rows, flat_total = _as_matrix(rows), _as_matrix(total.output)
            graph.put_op("Reshape", [rows], flat_rows)
            graph.put_op("Gemm", [flat_rows, *others], flat_total)
            graph.put_op("Reshape", [flat_total], total.output)
    graph.resolve()


def _chain_from(graph: EditableGraph, first: OnnxNode, ops: Sequence[str]) -> list[OnnxNode]:
    """Returns the chain of these operators that starts at `first`, or an empty list.

    Each must be the only reader of the one before, and all must depend on nothing but the first's input.
    """
    if first.op != ops[0]:
        return []
    chain = [first]
    for op in ops[1:]:
        follower = graph.only_reader(chain[-1].output, op)
        if not follower:
            return []
        chain.append(follower)
    inside = {_variable_of(first), *(node.output for node in chain)}
    is_closed = all(_follows_from(graph, tensor, inside) for node in chain for tensor in node.inputs)
    return chain if is_closed else []


def _follows_from(graph: EditableGraph, tensor: OnnxTensor, inside: set[OnnxTensor]) -> bool:
    """Returns whether a tensor is constant or `inside` a chain, or is a side branch that halves its input."""
    if tensor.constant or tensor in inside:
        return True
    halving = graph.writer(tensor, "Mul")
    return halving is not None and all(source.constant or source in inside for source in halving.inputs)


def _variable_of(node: OnnxNode) -> OnnxTensor:
    return next((tensor for tensor in node.inputs if not tensor.constant), ABSENT)


def fuse_decomposed_functions(graph: EditableGraph) -> None:
    """Fuses the chains of operators that exporters write for GELU and its like."""
    fused: set[OnnxNode] = set()
    for node in graph.nodes:
        for name, ops in _DECOMPOSITIONS:
            if node not in fused and (chain := _chain_from(graph, node, ops)):
                fused.update(chain)
                graph.put_op(name, [_variable_of(node)], chain[-1].output)
    graph.resolve()


def _is_along_last_axis(mean: OnnxNode) -> bool:
    return mean.output.shape == (*mean.input(0).shape[:-1], 1)


def fuse_normalisations(graph: EditableGraph) -> None:
    """Fuses the chains of operators that exporters write for a layer normalisation."""
    for node in graph.nodes:
        chain = _chain_from(graph, node, _ROOT_MEAN_SQUARE)
        if not chain or not _is_along_last_axis(chain[1]):
            continue
        centring, shift = graph.writer(node.input(0), "Sub"), graph.only_reader(chain[-1].output, "Add")
        scale = _other_input(chain[-1], chain[-2].output)
        if centring and shift and graph.writer(centring.input(1), "ReduceMean"):
            inputs = [centring.input(0), scale, _other_input(shift, chain[-1].output)]
            graph.put_op("LayerNormalization", inputs, shift.output)
        else:
            graph.put_op("SimplifiedLayerNormalization", [node.input(0), scale], chain[-1].output)
    graph.resolve()


def _is_scaling(graph: EditableGraph, node: OnnxNode) -> bool:
    return node.op in ("Mul", "Div") and graph.is_fixed(node.input(1)) and node.input(1).count == 1


def _fuse_follower(graph: EditableGraph, node: OnnxNode) -> None:
    if node.op in ("Conv", "Gemm") and node.output.element == TensorProto.FLOAT:
        if activation := graph.only_reader(node.output, *_ACTIVATIONS):
            graph.put(replace(node, op=f"Fused{node.op}", outputs=[activation.output]))
    elif node.op == "MatMul":
        scaling = graph.only_reader(node.output, "Mul", "Div")
        if scaling and _is_scaling(graph, scaling):
            graph.put(replace(node, op="FusedMatMul", outputs=[scaling.output]))
    elif node.op == "Add" and any(len(tensor.shape) == 1 for tensor in node.inputs):
        gelu = graph.only_reader(node.output, "Gelu", "FastGelu")
        if gelu:
            graph.put_op("BiasGelu", node.inputs, gelu.output)


def fuse_followers(graph: EditableGraph) -> None:
    """Fuses an activation or a scale into the kernel before it, where that can apply it."""
    for node in graph.nodes:
        _fuse_follower(graph, node)
    graph.resolve()


def _swaps_last_axes(node: OnnxNode) -> bool:
    rank = len(node.output.shape)
    return node.op == "Transpose" and node.attributes.get("perm") == [*range(rank - 2), rank - 1, rank - 2]


def _operand_before(graph: EditableGraph, operand: OnnxTensor) -> OnnxTensor:
    while writer := graph.writer(operand, "Mul", "Div", "Transpose"):
        if not graph.is_read_once(operand) or not (_is_scaling(graph, writer) or _swaps_last_axes(writer)):
            break
        operand = writer.input(0)
    return operand


def fuse_operands(graph: EditableGraph) -> None:
    """Fuses the scaling and the transposition of a product's operands into the product."""
    for node in graph.nodes:
        if node.op in ("MatMul", "FusedMatMul"):
            node.inputs = [_operand_before(graph, tensor) for tensor in node.inputs]
    graph.resolve()


def fuse_residuals(graph: EditableGraph) -> None:
    """Fuses a sum with another tensor, and an activation after that, into a plain convolution."""
    taken = set()
    for node in graph.nodes:
        if node.op != "Conv" or node.domain == NCHWC or len(node.inputs) != 3:
            continue
        total = graph.only_reader(node.output, "Add")
        if not total or total in taken or not all(t.is_static and t.shape == total.output.shape for t in total.inputs):
            continue
        taken.add(total)
        last = graph.only_reader(total.output, *_ACTIVATIONS) or total
        inputs = [*node.inputs, _other_input(total, node.output)]
        graph.put(replace(node, op="FusedConv", inputs=inputs, outputs=[last.output]))
    graph.resolve()
