"""Constant folding of ONNX's operators, for the small tensors from which a graph computes its own shapes.

The format's own reference operators would do it, but importing them takes longer than all the rest of an estimate.
Each function here is called once its output's shape and type are known.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from devprof.engines.model_file.onnx.graph import ABSENT, OnnxNode, is_numeric
from devprof.engines.simulation.folding import Numbers, divide, evaluate, progression, split

MOST_FOLDED_VALUES = 4096

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.float_power,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}
_OF_MANY: dict[str, Callable[..., Any]] = {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}
_REDUCING: dict[str, Callable[..., Any]] = {
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}
# The same values in the same order.
_RELABELLING = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def argument(node: OnnxNode, name: str, index: int) -> list[Any] | None:
    """Returns an argument that older versions of an operator take as an attribute, and newer ones as an input."""
    value = node.attributes.get(name, node.input(index).value)
    return None if value is None else list(np.ravel(value).tolist())


def _remainder(node: OnnxNode, values: list[Numbers]) -> Any:
    dividend, divisor = values
    return np.fmod(dividend, divisor) if node.attributes.get("fmod") else np.mod(dividend, divisor)


def _sliced(node: OnnxNode, values: list[Numbers]) -> Any:
    starts, ends = argument(node, "starts", 1) or [], argument(node, "ends", 2) or []
    axes = argument(node, "axes", 3) or range(len(starts))
    steps = argument(node, "steps", 4) or [1] * len(starts)
    parts = [slice(None)] * values[0].ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        parts[axis] = slice(start, end, step)
    return values[0][tuple(parts)]


def _clipped(node: OnnxNode, values: list[Numbers]) -> Any:
    low, high = argument(node, "min", 1), argument(node, "max", 2)
    return np.clip(values[0], low[0] if low else None, high[0] if high else None)


def _filled(node: OnnxNode, values: list[Numbers]) -> Any:
    return np.full(node.output.shape, np.ravel(node.attributes.get("value", 0))[0])


def _scattered(node: OnnxNode, values: list[Numbers]) -> Any:
    data, indexes, updates = values
    if node.attributes.get("reduction", b"none") != b"none":
        raise ValueError("a reduction is not folded")
    changed = data.copy()
    changed[tuple(np.moveaxis(indexes, -1, 0))] = updates
    return changed


_OTHERS: dict[str, Callable[[OnnxNode, list[Numbers]], Any]] = {
    "Clip": _clipped,
    "Concat": lambda node, values: np.concatenate(values, node.attributes.get("axis", 0)),
    "ConstantOfShape": _filled,
    "Expand": lambda node, values: np.broadcast_to(values[0], node.output.shape),
    "Gather": lambda node, values: np.take(values[0], values[1], node.attributes.get("axis", 0)),
    "Mod": _remainder,
    "NonZero": lambda node, values: np.array(np.nonzero(values[0])),
    "Range": lambda node, values: progression(values[0], values[2], node.output.count),
    "ScatterND": _scattered,
    "Slice": _sliced,
    "Tile": lambda node, values: np.tile(values[0], values[1]),
    "Transpose": lambda node, values: np.transpose(values[0], node.attributes.get("perm")),
}


def measured_axes(node: OnnxNode) -> slice:
    """Returns the axes whose extents a Shape operator gives."""
    return slice(node.attributes.get("start"), node.attributes.get("end"))


def _from_values(node: OnnxNode, values: list[Numbers]) -> list[Any]:
    if node.op in _RELABELLING:
        return [values[0]]
    if node.op in _ELEMENTWISE:
        return [_ELEMENTWISE[node.op](*values)]
    if node.op in _OF_MANY:
        return [functools.reduce(_OF_MANY[node.op], values)]
    if node.op in _REDUCING:
        return [_REDUCING[node.op](values[0], axis=tuple(argument(node, "axes", 1) or ()) or None)]
    if node.op == "Split":
        return split(values[0], node.attributes.get("axis", 0), [part.shape for part in node.outputs])
    if node.op in _OTHERS:
        return [_OTHERS[node.op](node, values)]
    return []


def _results(node: OnnxNode) -> list[Any]:
    if node.op == "Shape":
        return [node.inputs[0].shape[measured_axes(node)]]
    if node.op == "Size":
        return [node.inputs[0].count]
    values = [tensor.value for tensor in node.inputs if tensor is not ABSENT]
    known = [value for value in values if value is not None]
    return _from_values(node, known) if len(known) == len(values) else []


def fold(node: OnnxNode) -> None:
    """Gives the outputs their values, if those are small and can be known."""
    if node.domain or any(t.count > MOST_FOLDED_VALUES or not is_numeric(t.element) for t in node.outputs):
        return
    outputs = [(helper.tensor_dtype_to_np_dtype(tensor.element), tensor.shape) for tensor in node.outputs]
    for tensor, value in zip(node.outputs, evaluate(lambda: _results(node), outputs), strict=False):
        tensor.value = value
