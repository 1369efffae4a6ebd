"""Gives one operator's outputs their types and shapes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from devprof.base.text import one_line
from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.onnx.contrib import contrib_rule
from devprof.engines.model_file.onnx.folding import argument, measured_axes
from devprof.engines.model_file.onnx.graph import MICROSOFT, NCHWC, OnnxNode, OnnxTensor, SymbolicShape, is_numeric

# A tensor's type, and as much of its shape as is known.
_Inferred = tuple[int, SymbolicShape | None]

# A longer tensor is no shape and no list of axes or sizes.
_MOST_ARGUMENT_VALUES = 128
_MOST_RANK = 32
_MOST_VALUES = 1 << 48
# The library divides by these without looking.
_POSITIVE_ATTRIBUTES = ("strides", "dilations", "kernel_shape", "group", "blocksize", "num_outputs")
_MISMATCH_ERRORS = (
    *(shape_inference.InferenceError, checker.ValidationError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


class NotSized(Exception):
    """An operator's outputs cannot be sized. The text is the reason, as a clause."""


class ShapeMismatch(NotSized):
    """The operator cannot run on inputs of these shapes."""


def symbolic_shape_of(kind: TypeProto) -> SymbolicShape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        dimension.dim_value if dimension.HasField("dim_value") else dimension.dim_param or None
        for dimension in kind.tensor_type.shape.dim
    )


def _fixed(symbolic_shape: SymbolicShape | None) -> Shape | None:
    shape = tuple(size for size in symbolic_shape or () if isinstance(size, int))
    return shape if shape == symbolic_shape else None


def _most_non_zero(node: OnnxNode) -> list[Shape]:
    data = node.inputs[0]
    return [(len(data.shape), data.count if data.value is None else int(np.count_nonzero(data.value)))]


def _most_boxes(node: OnnxNode) -> list[Shape]:
    batches, classes, boxes = node.inputs[1].shape
    [limit] = argument(node, "", 2) or [boxes]
    return [(batches * classes * min(boxes, limit), 3)]


def _most_chosen(node: OnnxNode) -> list[Shape]:
    """Returns the largest outputs of an operator that picks some values, and may say where they were."""
    data, axis = node.inputs[0], node.attributes.get("axis")
    if axis is None:
        return [(data.count,)] * 4
    return [data.shape, *[(data.shape[axis],)] * 3]


# The largest shapes of those outputs that depend on the data.
_BOUNDS: dict[str, Callable[[OnnxNode], list[Shape]]] = {
    "Compress": _most_chosen,
    "NonMaxSuppression": _most_boxes,
    "NonZero": _most_non_zero,
    "Slice": lambda node: [node.inputs[0].shape],
    "TopK": lambda node: [node.inputs[0].shape] * 2,
    "Unique": _most_chosen,
}
BOUNDED_OPERATORS = frozenset(_BOUNDS)


def _is_constant(node: OnnxNode) -> bool:
    source = node.input(0)
    if node.op == "Shape" and source.symbolic_shape is not None:
        return _fixed(source.symbolic_shape[measured_axes(node)]) is not None
    # Weights stay quantized, so that their readers can be replaced by quantized kernels.
    if node.op in _RANDOM or node.op == "DequantizeLinear":
        return False
    return all(tensor.constant for tensor in node.inputs)


def _carried_symbolic_shape(source: OnnxTensor, result: OnnxTensor) -> SymbolicShape | None:
    """Returns an output's symbolic shape for an operator that the library does not know.

    An axis that keeps its size keeps its name.
    """
    if source.symbolic_shape is None or not len(source.symbolic_shape) == len(source.shape) == len(result.shape):
        return None
    symbolic_shape: list[int | str | None] = []
    for known, before, after in zip(source.symbolic_shape, source.shape, result.shape, strict=True):
        if isinstance(known, int):
            symbolic_shape.append(after)
        else:
            symbolic_shape.append(known if before == after else None)
    return tuple(symbolic_shape)


class ShapeRules:
    """The rules of shape inference for the operators' versions that a model names."""

    def __init__(self, model: ModelProto) -> None:
        self.versions = {entry.domain: entry.version for entry in model.opset_import}
        self.versions.setdefault("", self.versions.get("ai.onnx", 0))
        self._imports = [helper.make_opsetid("", self.versions[""])]
        self._answers: dict[object, list[_Inferred]] = {}

    def _schema(self, node: OnnxNode) -> defs.OpSchema | None:
        version = self.versions.get(node.domain, 0)
        if not 0 < version < 1 << 31 or not defs.has(node.op, version, node.domain):
            return None
        # Some operators were given their rule only in a later version.
        schemas = (defs.get_schema(node.op, version, node.domain), defs.get_schema(node.op, node.domain))
        return next((schema for schema in schemas if schema.has_type_and_shape_inference_function), None)

    def _ask_library(self, proto: NodeProto, node: OnnxNode, *, while_loading: bool) -> list[_Inferred]:
        """Returns the types and shapes that the format's library infers for a node's outputs.

        Layers repeat, so the answers are kept.
        """
        given = {name: tensor for name, tensor in zip(proto.input, node.inputs, strict=True) if name}
        shapes = {name: tensor.symbolic_shape if while_loading else tensor.shape for name, tensor in given.items()}
        values = {
            name: tensor.value
            for name, tensor in given.items()
            if tensor.value is not None and tensor.count <= _MOST_ARGUMENT_VALUES
            if tensor.constant or not while_loading
        }
        question = (
            (node.domain, node.op, *map(bool, proto.output)),
            tuple(attribute.SerializeToString() for attribute in proto.attribute),
            tuple((tensor.element, shapes.get(name)) for name, tensor in zip(proto.input, node.inputs, strict=True)),
            tuple(values[name].tobytes() if name in values else None for name in proto.input),
        )
        if question not in self._answers:
            schema = self._schema(node)
            assert schema
            kinds = {name: helper.make_tensor_type_proto(given[name].element, shapes[name]) for name in given}
            data = {name: numpy_helper.from_array(value) for name, value in values.items()}
            found = shape_inference.infer_node_outputs(
                schema, proto, {"": TypeProto(), **kinds}, data, opset_imports=self._imports
            )
            written = [found.get(name, TypeProto()) for name in proto.output]
            self._answers[question] = [(kind.tensor_type.elem_type, symbolic_shape_of(kind)) for kind in written]
        return self._answers[question]

    def _inferred(self, proto: NodeProto, node: OnnxNode) -> Sequence[_Inferred]:
        for name in _POSITIVE_ATTRIBUTES:
            if name in node.attributes and min(np.ravel(node.attributes[name]), default=1) < 1:
                raise ValueError(f"its {name} must be positive")
        if node.op == "Dropout" and not node.domain:  # before version 10, the library gives its mask no type
            return [(element, node.inputs[0].shape) for element in (node.inputs[0].element, TensorProto.BOOL)]
        if self._schema(node):
            return self._ask_library(proto, node, while_loading=False)
        rule = contrib_rule(node) if node.domain in ("", MICROSOFT, NCHWC) else None
        if not rule:
            raise NotSized("is an operator that devprof does not know")
        return rule(node)

    def _give_shapes(self, proto: NodeProto, node: OnnxNode) -> None:
        inferred = self._inferred(proto, node)
        for index, tensor in enumerate(node.outputs):
            if not tensor.name:
                continue
            tensor.element, symbolic_shape = inferred[index]
            shape = _fixed(symbolic_shape)
            tensor.bounded = any(source.bounded for source in node.inputs)
            if not is_numeric(tensor.element):
                raise NotSized("writes something other than an array of numbers")
            if shape is None:
                if node.op not in _BOUNDS:
                    raise NotSized("writes a shape that depends on the data")
                shape = _BOUNDS[node.op](node)[index]
                tensor.bounded |= node.op != "NonZero" or node.inputs[0].value is None
            if len(shape) > _MOST_RANK or not all(isinstance(size, int) and size >= 0 for size in shape):
                raise ValueError("an output would have no proper shape")
            if math.prod(max(size, 1) for size in shape) > _MOST_VALUES:
                raise ValueError("an output would be larger than any memory")
            tensor.shape, tensor.sized = shape, True

    def _symbolic_shapes(self, proto: NodeProto, node: OnnxNode) -> list[SymbolicShape | None]:
        """Returns the outputs' shapes as far as the engine knows them before it has an input."""
        exact: list[SymbolicShape | None] = [None if tensor.bounded else tensor.shape for tensor in node.outputs]
        if all(tensor.is_static and (tensor.constant or tensor.value is None) for tensor in node.inputs):
            return exact
        if not self._schema(node):
            return [_carried_symbolic_shape(node.input(0), tensor) for tensor in node.outputs]
        try:
            return [symbolic_shape for _, symbolic_shape in self._ask_library(proto, node, while_loading=True)]
        except _MISMATCH_ERRORS:
            return [None] * len(node.outputs)

    def size_outputs(self, proto: NodeProto, node: OnnxNode) -> None:
        """Gives a node's outputs their types and shapes, or raises NotSized. Every input must be sized."""
        try:
            self._give_shapes(proto, node)
            constant = _is_constant(node)
        except _MISMATCH_ERRORS as error:
            raise ShapeMismatch(f"cannot take its inputs: {one_line(str(error), 160)}") from None
        for tensor, symbolic_shape in zip(node.outputs, self._symbolic_shapes(proto, node), strict=True):
            tensor.constant = constant
            tensor.symbolic_shape = tensor.shape if constant else symbolic_shape
