"""A model's inputs and outputs, as ONNX Runtime offers them."""

from collections import defaultdict

from onnx import GraphProto, NodeProto, TensorShapeProto, TypeProto, ValueInfoProto

from devprof.engines.model_file.description import TensorSpec
from devprof.engines.model_file.onnx.graph import element_name
from devprof.engines.model_file.onnx.parse import all_graphs, all_nodes, initializer_names

# Operators whose output holds only values of their first input.
_PASSING_ON = {
    *("Reshape", "Cast", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Transpose", "Slice", "Expand", "Tile"),
    *("Gather", "Split"),
}
_KEEPING_SCALE = {*_PASSING_ON, "Concat", "MaxPool", "Pad", "Resize", "DepthToSpace", "SpaceToDepth"} - {"Cast"}
# Those that give a table another type.
_CONVERTING = {"Cast", "DequantizeLinear", "Identity"}
# For each operator that looks rows up: the places of the indexes and of their table among its inputs.
_LOOK_UPS = {
    "Gather": [(1, 0)],
    "GatherBlockQuantized": [(1, 0)],
    "EmbedLayerNormalization": [(0, 2), (1, 4), (8, 3)],
    "QEmbedLayerNormalization": [(0, 2), (1, 4)],
}


def _dimension(dimension: TensorShapeProto.Dimension) -> int | str:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    if dimension.dim_param and isinstance(dimension.dim_param, str):
        return dimension.dim_param
    return "?"


def _tensor_spec(name: str, kind: TypeProto, outer: tuple[str, ...] = ()) -> TensorSpec:
    which = kind.WhichOneof("value") or "undefined"
    if which != "tensor_type":
        return TensorSpec(name, which.removesuffix("_type"), None)
    tensor = kind.tensor_type
    shape = (*outer, *map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorSpec(name, element_name(tensor.elem_type), shape)


def _arrays_for(name: str, kind: TypeProto) -> list[TensorSpec]:
    """Returns the arrays as which the runner takes an input.

    A sequence is one array whose first axis counts its items, and a map is two.
    """
    length = (f"{name}.length",)
    if kind.HasField("optional_type"):
        return _arrays_for(name, kind.optional_type.elem_type)
    if kind.HasField("sequence_type"):
        return [_tensor_spec(name, kind.sequence_type.elem_type, length)]
    if kind.HasField("map_type"):
        values = _tensor_spec(f"{name}.values", kind.map_type.value_type)._replace(shape=length)
        return [TensorSpec(f"{name}.keys", element_name(kind.map_type.key_type), length), values]
    return [_tensor_spec(name, kind)]


def _quantized(graph: GraphProto) -> set[str]:
    """Returns the names of the tensors whose integers stand for real numbers."""
    found: set[str] = set()
    for node in graph.node:
        keeps_scale = node.op_type in _KEEPING_SCALE and node.input and node.input[0] in found
        if keeps_scale or node.op_type.startswith(("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")):
            found.update(node.output if node.op_type == "Split" else node.output[:1])
    return found


def output_specs(graph: GraphProto) -> tuple[TensorSpec, ...]:
    quantized = _quantized(graph)
    return tuple(
        _tensor_spec(info.name, info.type)._replace(is_quantized=info.name in quantized) for info in graph.output
    )


def _table_shapes(main: GraphProto) -> dict[str, list[int]]:
    shapes = {tensor.name: list(tensor.dims) for graph in all_graphs(main) for tensor in graph.initializer}
    for node in all_nodes(main.node):
        if node.op_type == "Constant" and node.attribute and node.output:
            shapes[node.output[0]] = list(node.attribute[0].t.dims)
        elif node.op_type in _CONVERTING and node.input and node.output and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes


def _look_ups(node: NodeProto, tables: dict[str, list[int]]) -> list[tuple[str, int]]:
    """Returns the name of each tensor of indexes, with the number of rows that they choose from."""
    axis = next((attribute.i for attribute in node.attribute if attribute.name in ("axis", "gather_axis")), 0)
    found = []
    for indexes, table in _LOOK_UPS.get(node.op_type, ()):
        if max(indexes, table) < len(node.input):
            shape = tables.get(node.input[table], [])
            if -len(shape) <= axis < len(shape) and shape[axis]:
                found.append((node.input[indexes], shape[axis]))
    return found


def _index_limits(graph: GraphProto) -> dict[str, int]:
    tables = _table_shapes(graph)
    origins = {spec.name: spec.name for spec in graph.input}
    rows = defaultdict(list)
    for node in all_nodes(graph.node):
        for indexes, count in _look_ups(node, tables):
            if indexes in origins:
                rows[origins[indexes]].append(count)
        if node.op_type in _PASSING_ON and node.input and node.input[0] in origins:
            origins.update(dict.fromkeys(node.output, origins[node.input[0]]))
    return {name: min(counts) for name, counts in rows.items()}


def _is_integer(info: ValueInfoProto) -> bool:
    return element_name(info.type.tensor_type.elem_type).startswith(("int", "uint"))


def input_specs(graph: GraphProto) -> tuple[TensorSpec, ...]:
    initializers, rows = initializer_names(graph), _index_limits(graph)
    return tuple(
        spec._replace(index_limit=rows.get(info.name) if _is_integer(info) else None)
        for info in graph.input
        if info.name not in initializers
        for spec in _arrays_for(info.name, info.type)
    )
