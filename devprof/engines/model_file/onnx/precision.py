"""The optimiser's passes for quantized and half-precision operators."""

from dataclasses import replace

from onnx import TensorProto

from devprof.engines.model_file.onnx.editable_graph import EditableGraph
from devprof.engines.model_file.onnx.graph import ABSENT, OnnxNode, OnnxTensor

# They move values without computing, and so take any type.
_MOVING = {
    *("Reshape", "Transpose", "Gather", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split", "Expand", "Tile"),
    *("Identity", "DepthToSpace", "GatherElements"),
}
_ANY_TYPE = {*_MOVING, "Cast", "Shape", "Size", "Concat", "ConstantOfShape", "If", "Loop"}
_QUANTIZED_IN_FIRST_INPUT = {*_MOVING, "MaxPool", "Resize"}
_WITH_QUANTIZED_KERNEL = {
    *("Conv", "MatMul", "Gemm", "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool"),
    *("LeakyRelu", "Sigmoid", "Softmax"),
}
_BYTES = (TensorProto.INT8, TensorProto.UINT8)


def _suits_kernels(graph: EditableGraph, tensor: OnnxTensor, *, takes_signed: bool) -> bool:
    """Returns whether a quantized kernel can take a tensor.

    Where the kernels take only unsigned activations, a signed one is converted if one operator reads it.
    """
    if tensor.element != TensorProto.INT8 or takes_signed or tensor in graph.weights:
        return tensor.element in _BYTES or tensor in graph.weights
    restoring = graph.only_reader(tensor, "DequantizeLinear")
    return restoring is not None and len(graph.readers[restoring.output]) <= 1


def _quantized_result(graph: EditableGraph, node: OnnxNode) -> OnnxTensor | None:
    """Returns the quantized form of a node's output, if nothing else reads that. A clip may come between."""
    last = graph.only_reader(node.output, "Relu", "Clip") or node
    quantizing = graph.only_reader(last.output, "QuantizeLinear")
    return quantizing.output if quantizing else None


def _fuse_quantized(graph: EditableGraph, node: OnnxNode, *, takes_signed: bool) -> None:
    operands = node.inputs[:1] if node.op in _QUANTIZED_IN_FIRST_INPUT else node.inputs
    restoring = [graph.writer(tensor, "DequantizeLinear") for tensor in operands if tensor is not ABSENT]
    sources = [writer.input(0) for writer in restoring if writer]
    if node.op == "MatMul" and len(restoring) == 2 and not restoring[0] and restoring[1]:
        if restoring[1].attributes.get("block_size") and graph.is_fixed(sources[0]):
            graph.put_op("MatMulNBits", [node.input(0), *restoring[1].inputs], node.output)
        return
    result = _quantized_result(graph, node)
    quantized = [*sources, result] if result else sources
    if not sources or len(sources) < len(restoring) or len(node.outputs) > 1:
        return
    if not all(_suits_kernels(graph, tensor, takes_signed=takes_signed) for tensor in quantized):
        return
    if node.op in ("MatMul", "Gemm"):
        graph.put_op("MatMulInteger", sources, result or node.output)
    elif result and node.op == "Conv" and len(sources) > 1:
        graph.put_op("QLinearConv", [sources[0], ABSENT, ABSENT, *sources[1:]], result, **node.attributes)
    elif result:
        op = node.op if node.op in _QUANTIZED_IN_FIRST_INPUT else f"QLinear{node.op}"
        graph.put_op(op, [*sources, *node.inputs[len(operands) :]], result)


def fuse_quantized_operators(graph: EditableGraph, *, takes_signed: bool) -> None:
    """Fuses an operator between DequantizeLinear and QuantizeLinear into one that works on the bytes."""
    for node in graph.nodes:
        if node.op in _WITH_QUANTIZED_KERNEL or node.op in _QUANTIZED_IN_FIRST_INPUT:
            _fuse_quantized(graph, node, takes_signed=takes_signed)
    graph.resolve()


def fuse_integer_products(graph: EditableGraph) -> None:
    """Fuses the scale and the bias of a product of bytes into the kernel that makes it."""
    for node in graph.nodes:
        cast = graph.only_reader(node.output, "Cast") if node.op == "MatMulInteger" else None
        scaling = graph.only_reader(cast.output, "Mul") if cast else None
        if not scaling:
            continue
        bias = graph.only_reader(scaling.output, "Add")
        last = bias if bias and any(map(graph.is_fixed, bias.inputs)) else scaling
        quantizing = graph.writer(node.input(0), "DynamicQuantizeLinear")
        if quantizing and graph.is_read_once(node.input(0)):
            graph.put_op("DynamicQuantizeMatMul", [quantizing.input(0), node.input(1)], last.output)
        else:
            graph.put_op("MatMulIntegerToFloat", node.inputs, last.output)
    graph.resolve()


def _is_half(tensor: OnnxTensor) -> bool:
    return tensor.element == TensorProto.FLOAT16


def widen_half_precision(graph: EditableGraph) -> bool:
    """Puts casts around the float16 operators, which compute in float32. Returns whether there was any."""
    wide: dict[OnnxTensor, OnnxTensor] = {}
    computed: set[OnnxTensor] = set()

    def widened(tensor: OnnxTensor) -> OnnxTensor:
        if tensor not in wide:
            wide[tensor] = replace(tensor, element=TensorProto.FLOAT, mapped=False)
            cast = graph.writer(tensor, "Cast")
            graph.put_op("Cast", [cast.input(0) if cast else tensor], wide[tensor])
        return wide[tensor]

    for node in graph.nodes:
        if node.op == "Cast" and node.input(0) in computed:
            node.inputs = [wide[node.input(0)]]
        if node.op in _ANY_TYPE and node.input(0) not in computed:
            continue
        node.inputs = [widened(tensor) if _is_half(tensor) else tensor for tensor in node.inputs]
        for tensor in filter(_is_half, node.outputs):
            wide[tensor] = replace(tensor, element=TensorProto.FLOAT)
            computed.add(tensor)
            graph.writers[wide[tensor]] = node
            graph.put_op("Cast", [wide[tensor]], tensor)
        node.outputs = [wide.get(tensor, tensor) for tensor in node.outputs]
    graph.resolve()
    return bool(wide)
