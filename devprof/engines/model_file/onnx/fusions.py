"""The passes of the engine's optimiser that change how much memory a graph takes.

They match on the operators and not on their constants, since only the sizes of what remains are wanted.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto

from devprof.engines.model_file.onnx.editable_graph import GraphDraft
from devprof.engines.model_file.onnx.graph import ABSENT, NCHWC, OnnxNode, OnnxTensor

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid")
# Functions of one tensor that exporters spell out, with the longer spellings first.
_SPELLINGS = (
    ("Gelu", ("Div", "Erf", "Add", "Mul", "Mul")),
    ("Gelu", ("Div", "Erf", "Add", "Mul")),
    ("FastGelu", ("Pow", "Mul", "Add", "Mul", "Tanh", "Add", "Mul")),
    ("QuickGelu", ("Mul", "Sigmoid", "Mul")),
    ("QuickGelu", ("Sigmoid", "Mul")),
)
# Functions with no kernel, which the engine spells out itself. Each ends by combining the result with its input.
_WITHOUT_KERNEL = {
    "HardSwish": ("HardSigmoid", "Mul"),
    "Swish": ("Mul", "Sigmoid", "Mul"),
    "Mish": ("Softplus", "Tanh", "Mul"),
    "GroupNormalization": ("Mul", "Sub", "Div", "Mul"),
    "MeanVarianceNormalization": ("Pow", "Sub", "Div"),
}
_ROOT_MEAN_SQUARE = ("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul")


def spell_out_functions(draft: GraphDraft) -> None:
    for node in draft.nodes:
        if node.op in _WITHOUT_KERNEL:
            *first_ops, last_op = _WITHOUT_KERNEL[node.op]
            result = node.input(0)
            for op in first_ops:
                result = draft.put_op(op, [result], replace(node.output)).output
            draft.put_op(last_op, [result, *node.inputs], node.output)
    draft.settle()


def _passes_through(node: OnnxNode) -> bool:
    if node.op == "Cast":
        return node.output.sized and node.input(0).element == node.output.element
    return node.op in ("Identity", "Dropout")


def drop_idle_operators(draft: GraphDraft) -> None:
    same: dict[OnnxTensor, OnnxTensor] = {}
    for node in draft.nodes:
        node.inputs = [same.get(tensor, tensor) for tensor in node.inputs]
        if _passes_through(node):
            same[node.output] = node.input(0)
    draft.settle()


def fold_constants(draft: GraphDraft) -> None:
    for node in draft.nodes:
        sources = [] if node.op == "Shape" else [tensor for tensor in node.inputs if tensor is not ABSENT]
        if node.output.constant and all(map(draft.is_fixed, sources)):
            draft.make_weights(sources, node.outputs, passing_copies=0)
    draft.settle()


def _other_input(node: OnnxNode, tensor: OnnxTensor) -> OnnxTensor:
    return node.input(1) if node.input(0) is tensor else node.input(0)


def _is_by_channel(draft: GraphDraft, node: OnnxNode, image: OnnxTensor) -> bool:
    """Whether the node only scales or shifts each channel of the image by a constant."""
    if node.input(0) is not image or not all(map(draft.is_fixed, node.inputs[1:])):
        return False
    if node.op == "BatchNormalization":
        return True
    shape = node.input(1).shape
    if not shape:
        return node.op == "Mul"
    by_channel = (*image.shape[1:2], *[1] * len(image.shape[2:]))
    return shape in (by_channel, (1, *by_channel))


def fold_into_convolutions(draft: GraphDraft) -> None:
    """A batch normalisation or a scale gives the convolution before it new filters."""
    for node in draft.nodes:
        if node.op != "Conv" or not node.output.sized or not all(map(draft.is_fixed, node.inputs[1:])):
            continue
        while follower := draft.only_reader(node.output, "BatchNormalization", "Mul", "Add"):
            if not _is_by_channel(draft, follower, node.output):
                break
            if follower.op != "Add":
                filters = replace(node.inputs[1], mapped=False)
                draft.make_weights([node.inputs[1]], [filters], passing_copies=1)
                node.inputs[1] = filters
            node.outputs = [follower.output]
            draft.writers[follower.output] = node
    draft.settle()


def _as_matrix(tensor: OnnxTensor) -> OnnxTensor:
    shape = (math.prod(tensor.shape[:-1]), tensor.shape[-1])
    return replace(tensor, shape=shape, outline=shape)


def fuse_biases(draft: GraphDraft) -> None:
    """A product and the sum after it become Gemm, if the rows can be counted while loading."""
    for node in draft.nodes:
        if node.op != "MatMul" or len(node.input(1).shape) != 2:
            continue
        rows, total = node.input(0), draft.only_reader(node.output, "Add")
        if not total or len(_other_input(total, node.output).shape) != 1:
            continue
        others = [node.input(1), _other_input(total, node.output)]
        if len(rows.shape) == 2:
            draft.put_op("Gemm", [rows, *others], total.output)
        elif rows.is_static and rows.shape and total.output.shape:
            flat_rows, flat_total = _as_matrix(rows), _as_matrix(total.output)
            draft.put_op("Reshape", [rows], flat_rows)
            draft.put_op("Gemm", [flat_rows, *others], flat_total)
            draft.put_op("Reshape", [flat_total], total.output)
    draft.settle()


def _chain_from(draft: GraphDraft, first: OnnxNode, ops: Sequence[str]) -> list[OnnxNode]:
    """The nodes, if each is the only reader of the one before, and all depend on nothing but the first's input."""
    if first.op != ops[0]:
        return []
    chain = [first]
    for op in ops[1:]:
        follower = draft.only_reader(chain[-1].output, op)
        if not follower:
            return []
        chain.append(follower)
    inside = {_variable_of(first), *(node.output for node in chain)}
    is_closed = all(_follows_from(draft, tensor, inside) for node in chain for tensor in node.inputs)
    return chain if is_closed else []


def _follows_from(draft: GraphDraft, tensor: OnnxTensor, inside: set[OnnxTensor]) -> bool:
    """Some spellings halve the input on a side branch."""
    if tensor.constant or tensor in inside:
        return True
    halving = draft.writer(tensor, "Mul")
    return halving is not None and all(source.constant or source in inside for source in halving.inputs)


def _variable_of(node: OnnxNode) -> OnnxTensor:
    return next((tensor for tensor in node.inputs if not tensor.constant), ABSENT)


def fuse_spelled_out_functions(draft: GraphDraft) -> None:
    fused: set[OnnxNode] = set()
    for node in draft.nodes:
        for name, ops in _SPELLINGS:
            if node not in fused and (chain := _chain_from(draft, node, ops)):
                fused.update(chain)
                draft.put_op(name, [_variable_of(node)], chain[-1].output)
    draft.settle()


def _is_along_last_axis(mean: OnnxNode) -> bool:
    return mean.output.shape == (*mean.input(0).shape[:-1], 1)


def fuse_normalisations(draft: GraphDraft) -> None:
    for node in draft.nodes:
        chain = _chain_from(draft, node, _ROOT_MEAN_SQUARE)
        if not chain or not _is_along_last_axis(chain[1]):
            continue
        centring, shift = draft.writer(node.input(0), "Sub"), draft.only_reader(chain[-1].output, "Add")
        scale = _other_input(chain[-1], chain[-2].output)
        if centring and shift and draft.writer(centring.input(1), "ReduceMean"):
            inputs = [centring.input(0), scale, _other_input(shift, chain[-1].output)]
            draft.put_op("LayerNormalization", inputs, shift.output)
        else:
            draft.put_op("SimplifiedLayerNormalization", [node.input(0), scale], chain[-1].output)
    draft.settle()


def _is_scaling(draft: GraphDraft, node: OnnxNode) -> bool:
    return node.op in ("Mul", "Div") and draft.is_fixed(node.input(1)) and node.input(1).count == 1


def _fuse_follower(draft: GraphDraft, node: OnnxNode) -> None:
    if node.op in ("Conv", "Gemm") and node.output.element == TensorProto.FLOAT:
        if activation := draft.only_reader(node.output, *_ACTIVATIONS):
            draft.put(replace(node, op=f"Fused{node.op}", outputs=[activation.output]))
    elif node.op == "MatMul":
        scaling = draft.only_reader(node.output, "Mul", "Div")
        if scaling and _is_scaling(draft, scaling):
            draft.put(replace(node, op="FusedMatMul", outputs=[scaling.output]))
    elif node.op == "Add" and any(len(tensor.shape) == 1 for tensor in node.inputs):
        gelu = draft.only_reader(node.output, "Gelu", "FastGelu")
        if gelu:
            draft.put_op("BiasGelu", node.inputs, gelu.output)


def fuse_followers(draft: GraphDraft) -> None:
    """Some kernels apply the activation or the scale that follows them."""
    for node in draft.nodes:
        _fuse_follower(draft, node)
    draft.settle()


def _swaps_last_axes(node: OnnxNode) -> bool:
    rank = len(node.output.shape)
    return node.op == "Transpose" and node.attributes.get("perm") == [*range(rank - 2), rank - 1, rank - 2]


def _operand_before(draft: GraphDraft, operand: OnnxTensor) -> OnnxTensor:
    while writer := draft.writer(operand, "Mul", "Div", "Transpose"):
        if not draft.is_read_once(operand) or not (_is_scaling(draft, writer) or _swaps_last_axes(writer)):
            break
        operand = writer.input(0)
    return operand


def fuse_operands(draft: GraphDraft) -> None:
    """A product can scale its operands, and read them transposed."""
    for node in draft.nodes:
        if node.op in ("MatMul", "FusedMatMul"):
            node.inputs = [_operand_before(draft, tensor) for tensor in node.inputs]
    draft.settle()


def fuse_residuals(draft: GraphDraft) -> None:
    """A plain convolution can add its result to another tensor, and then apply an activation."""
    taken = set()
    for node in draft.nodes:
        if node.op != "Conv" or node.domain == NCHWC or len(node.inputs) != 3:
            continue
        total = draft.only_reader(node.output, "Add")
        if not total or total in taken or not all(t.is_static and t.shape == total.output.shape for t in total.inputs):
            continue
        taken.add(total)
        last = draft.only_reader(total.output, *_ACTIVATIONS) or total
        inputs = [*node.inputs, _other_input(total, node.output)]
        draft.put(replace(node, op="FusedConv", inputs=inputs, outputs=[last.output]))
    draft.settle()
