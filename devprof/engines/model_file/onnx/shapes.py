"""Goes through a model operator by operator, and gives every tensor its size for the inputs' shapes."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from devprof.base.text import one_line
from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.onnx.folding import fold
from devprof.engines.model_file.onnx.graph import ABSENT, OnnxNode, OnnxTensor, SizedGraph, SymbolicShape, is_numeric
from devprof.engines.model_file.onnx.initializers import (
    attributes_of,
    dense_tensor,
    initializer_tensor,
    tensor_of_constant,
)
from devprof.engines.model_file.onnx.parse import all_nodes, all_tensors, branches_of, initializer_names
from devprof.engines.model_file.onnx.shape_rules import NotSized, ShapeMismatch, ShapeRules, symbolic_shape_of
from devprof.model import Unresolved

_Scope = ChainMap[str, OnnxTensor]

# Larger attributes are tables, such as a forest's trees, from which a kernel builds structures of its own.
_MOST_ATTRIBUTE_BYTES = 64 * 1024
# A larger limit is how an exporter writes a loop that ends by its condition.
_MOST_TRIPS = 100_000
# From this version of the format on, a weight that is also listed as an input is only that input's default.
_IR_WITH_DEFAULTS = 4
# Before this version, a softmax takes all the axes from the given one on as a single last one.
_OPSET_WITH_SOFTMAX_AXIS = 13


def _declared(info: ValueInfoProto) -> SymbolicShape | None:
    symbolic_shape = symbolic_shape_of(info.type)
    if symbolic_shape is None:
        return None
    return tuple(None if isinstance(size, int) and size < 0 else size for size in symbolic_shape)


def _take_names(tensor: OnnxTensor, declared: SymbolicShape | None) -> None:
    """Adds to a tensor's symbolic shape what the file declares of it, which the engine also knows."""
    if declared is None or len(declared) != len(tensor.shape) or tensor.is_static:
        return
    inferred = tensor.symbolic_shape
    if inferred is None or len(inferred) != len(declared):
        inferred = declared
    tensor.symbolic_shape = tuple(
        found if isinstance(found, int) or given is None else given
        for found, given in zip(inferred, declared, strict=True)
    )


def _take_form(tensor: OnnxTensor, source: OnnxTensor) -> None:
    tensor.element, tensor.shape, tensor.sized = source.element, source.shape, source.sized
    tensor.bounded = source.bounded


def _is_bounded(tensors: Sequence[OnnxTensor]) -> bool:
    return any(tensor.sized and tensor.bounded for tensor in tensors)


def _number_in(tensor: OnnxTensor) -> int | None:
    if tensor.value is None or tensor.value.size != 1 or tensor.value.dtype.kind not in "biu":
        return None
    return int(tensor.value.item())


def _depth_inside(outer: _Scope) -> int:
    """Returns the depth of nesting of a graph that takes this scope. It is 0 for the main one."""
    return len(outer.maps) - 1


def _branch_named(proto: NodeProto, name: str) -> GraphProto:
    for attribute in proto.attribute:
        if attribute.name == name and attribute.HasField("g"):
            branch: GraphProto = attribute.g
            return branch
    raise NotSized(f"lacks its {name}")


class _GraphSizer:
    """Builds a `SizedGraph` from a model's nodes, following its branches and loops."""

    def __init__(self, model: ModelProto, path: Path) -> None:
        self.rules = ShapeRules(model)
        self.path = path
        self.overridable = {info.name for info in model.graph.input if model.ir_version >= _IR_WITH_DEFAULTS}
        # Those of the unresolved at which the engine itself would stop.
        self.mismatches: set[Unresolved] = set()
        self.graph = SizedGraph(
            file_nodes=sum(1 for _ in all_nodes(model.graph.node)),
            file_bytes=path.stat().st_size,
            text_bytes=model.ByteSize() - sum(tensor.ByteSize() for tensor in all_tensors(model.graph)),
            opset=self.rules.versions[""],
        )

    def _initializers_in(self, graph: GraphProto, depth: int) -> dict[str, OnnxTensor]:
        folder = self.path.parent
        in_nodes = [tensor_of_constant(node, folder) for node in graph.node if _is_constant_operator(node)]
        listed = [initializer_tensor(proto.name, proto, folder) for proto in graph.initializer]
        listed += [dense_tensor(proto.values.name, proto) for proto in graph.sparse_initializer]
        for tensor in listed:
            tensor.constant = depth > 0 or tensor.name not in self.overridable
        self.graph.initializers += in_nodes + listed
        self.graph.in_nodes.update(in_nodes)
        if depth:
            self.graph.depths.update(dict.fromkeys(in_nodes + listed, depth))
        return {tensor.name: tensor for tensor in in_nodes + listed}

    def _only_load(self, graph: GraphProto, depth: int) -> None:
        """Adds the weights of a branch that is not taken, which the engine loads all the same."""
        self._initializers_in(graph, depth)
        for node in graph.node:
            for branch in branches_of(node):
                self._only_load(branch, depth + 1)

    def walk(
        self, graph: GraphProto, outer: _Scope, inputs: Mapping[str, OnnxTensor], step: int | None
    ) -> list[OnnxTensor]:
        """Sizes a graph's nodes, and returns its outputs. A branch or body is given the `step` of its operator."""
        scope = outer.new_child({**self._initializers_in(graph, _depth_inside(outer)), **inputs})
        declared = {info.name: info for info in (*graph.value_info, *graph.output)}
        for index, proto in enumerate(graph.node):
            if _is_constant_operator(proto):
                continue
            node = self._node_of(proto, scope, index if step is None else step)
            self._size(proto, node, scope)
            self.graph.nodes.append(node)
            if _is_bounded(node.outputs) and not _is_bounded(node.inputs):
                self.graph.bounded.append(self._at_operator(node, "writes a shape that depends on the data"))
            for tensor in node.outputs:
                scope[tensor.name] = tensor
                if tensor.name in declared:
                    _take_names(tensor, _declared(declared[tensor.name]))
        return [scope.get(info.name, ABSENT) for info in graph.output]

    def _node_of(self, proto: NodeProto, scope: _Scope, step: int) -> OnnxNode:
        if proto.domain == "ai.onnx":
            proto.domain = ""
        attributes = attributes_of(proto, self.path.parent)
        if proto.op_type in ("Softmax", "LogSoftmax") and self.graph.opset < _OPSET_WITH_SOFTMAX_AXIS:
            attributes["axis"] = -1
        return OnnxNode(
            proto.op_type,
            inputs=[scope.get(name, ABSENT) if name else ABSENT for name in proto.input],
            outputs=[OnnxTensor(name, sized=False) for name in proto.output or [""]],
            attributes=attributes,
            domain=proto.domain,
            step=step,
        )

    def _size(self, proto: NodeProto, node: OnnxNode, scope: _Scope) -> None:
        """Sizes a node's outputs. Only the operator at which sizes are lost is reported, not all that follow it."""
        if not all(tensor.sized for tensor in node.inputs):
            return
        try:
            if node.op == "If":
                self._size_choice(proto, node, scope)
            elif node.op == "Loop":
                self._size_loop(proto, node, scope)
            elif branches_of(proto):
                raise NotSized("runs a graph of its own, which devprof does not follow")
            elif proto.ByteSize() - len(proto.doc_string) > _MOST_ATTRIBUTE_BYTES:
                raise NotSized("builds tables of its own from its attributes")
            else:
                self.rules.size_outputs(proto, node)
                fold(node)
        except NotSized as reason:
            for tensor in node.outputs:
                tensor.sized = False
            self.graph.unresolved.append(self._at_operator(node, str(reason)))
            if isinstance(reason, ShapeMismatch):
                self.mismatches.add(self.graph.unresolved[-1])

    def _at_operator(self, node: OnnxNode, reason: str) -> Unresolved:
        return self.at(node.output.name or node.op, f"operator {node.step}", node.op, f"{node.op} {reason}")

    def at(self, name: str, place: str, source: str, reason: str) -> Unresolved:
        site = f"{self.path.name}: {place}"
        return Unresolved(
            name=one_line(name, 200), site=site, source=one_line(source, 200), reason=one_line(reason, 300)
        )

    def _size_choice(self, proto: NodeProto, node: OnnxNode, scope: _Scope) -> None:
        branches = [_branch_named(proto, "then_branch"), _branch_named(proto, "else_branch")]
        if any(len(branch.output) != len(node.outputs) for branch in branches):
            raise NotSized("has branches that do not match its outputs")
        condition = _number_in(node.input(0))
        if condition is not None:
            self._only_load(branches.pop(1 if condition else 0), _depth_inside(scope))
        results = self._possible_results(branches, node, scope)
        for tensor, choices in zip(node.outputs, zip(*results, strict=True), strict=True):
            node.inputs += choices
            _take_form(tensor, max(choices, key=lambda choice: (not choice.sized, choice.bytes)))
            tensor.bounded |= len({choice.shape for choice in choices}) > 1
            if len(choices) == 1:
                tensor.value = choices[0].value

    def _possible_results(
        self, branches: Sequence[GraphProto], node: OnnxNode, scope: _Scope
    ) -> list[list[OnnxTensor]]:
        """Returns the outputs of each branch, less one that cannot take these shapes while the other can."""
        results, mismatches = [], []
        for branch in branches:
            before = len(self.graph.unresolved)
            outputs = self.walk(branch, scope, {}, node.step)
            problems = self.graph.unresolved[before:]
            if problems and all(problem in self.mismatches for problem in problems):
                mismatches.append((outputs, problems))
            else:
                results.append(outputs)
        if not results:
            return [outputs for outputs, _ in mismatches]
        for _, problems in mismatches:
            self.graph.unresolved = [item for item in self.graph.unresolved if item not in problems]
        return results

    def _size_loop(self, proto: NodeProto, node: OnnxNode, scope: _Scope) -> None:
        """Sizes a loop's body once, which holds if what it carries from trip to trip keeps its shape."""
        body, trips, carried = _branch_named(proto, "body"), _number_in(node.input(0)), node.inputs[2:]
        if trips is None or not 0 <= trips <= _MOST_TRIPS:
            raise NotSized("repeats a number of times that depends on the data")
        if len(body.input) != 2 + len(carried) or not len(carried) < len(body.output) == 1 + len(node.outputs):
            raise NotSized("has a body that does not match it")
        given = [OnnxTensor("trip", TensorProto.INT64), OnnxTensor("condition", TensorProto.BOOL)]
        given += [replace(tensor, value=None, constant=False, symbolic_shape=None) for tensor in carried]
        self.graph.nodes.append(OnnxNode("Loop", list(carried), given, step=node.step))
        inputs = {info.name: tensor for info, tensor in zip(body.input, given, strict=True)}
        results = self.walk(body, scope, inputs, node.step)[1:]
        node.inputs += results
        if any(new.sized and new.shape != old.shape for old, new in zip(carried, results, strict=False)):
            raise NotSized("carries a tensor whose shape changes")
        for index, (tensor, result) in enumerate(zip(node.outputs, results, strict=True)):
            _take_form(tensor, result)
            if index >= len(carried):
                tensor.shape, tensor.bounded = (trips, *result.shape), True


def _is_constant_operator(node: NodeProto) -> bool:
    return node.op_type == "Constant" and len(node.attribute) == len(node.output) == 1


def size_graph(model: ModelProto, path: Path, shapes: Mapping[str, Shape]) -> SizedGraph:
    """Returns the model with a size for every tensor that can have one. `shapes` has every input's."""
    sizer, initializers = _GraphSizer(model, path), initializer_names(model.graph)
    inputs = {}
    for info in model.graph.input:
        if info.name in initializers:
            continue
        element = info.type.tensor_type.elem_type
        sized = is_numeric(element) and info.name in shapes
        inputs[info.name] = OnnxTensor(info.name, element, shapes.get(info.name, ()), sized, _declared(info))
        if not sized:
            reason = "the input is not an array of numbers with a shape"
            sizer.graph.unresolved.append(sizer.at(info.name, "inputs", "input", reason))
    sizer.graph.inputs = list(inputs.values())
    sizer.graph.outputs = sizer.walk(model.graph, ChainMap(), inputs, None)
    return sizer.graph
