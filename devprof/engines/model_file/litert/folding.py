"""Constant folding of LiteRT's operators, for the small tensors from which a graph computes its own shapes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.litert.graph import MOST_VALUES
from devprof.engines.model_file.litert.operands import LiteOperands
from devprof.engines.simulation.folding import Numbers, divide, evaluate, progression, split

_ELEMENTS = ("int32", "int64", "float32", "bool")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": divide,
    "NEG": np.negative,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "SELECT": np.where,
    "SELECT_V2": np.where,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "GREATER": np.greater,
    "LESS_EQUAL": np.less_equal,
    "GREATER_EQUAL": np.greater_equal,
}


def _all_values(operands: LiteOperands) -> list[Numbers]:
    return [operands.value(position) for position in operands.positions]


def _slice(operands: LiteOperands) -> Any:
    bounds = zip(operands.integers(1), operands.integers(2), strict=True)
    return operands.value(0)[tuple(slice(begin, None if size == -1 else begin + size) for begin, size in bounds)]


_FOLDS: dict[str, Callable[[LiteOperands], Any]] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST"), lambda operands: operands.value(0)),
    "SHAPE": lambda operands: operands.shape(0),
    "RANK": lambda operands: len(operands.shape(0)),
    "STRIDED_SLICE": lambda operands: operands.value(0)[operands.slices()],
    "SLICE": _slice,
    "PACK": lambda operands: np.stack(_all_values(operands), operands.option("Axis")),
    "CONCATENATION": lambda operands: np.concatenate(_all_values(operands), operands.option("Axis")),
    "GATHER": lambda operands: np.take(operands.value(0), operands.integers(1), operands.option("Axis")),
    "TRANSPOSE": lambda operands: np.transpose(operands.value(0), operands.integers(1)),
    "REDUCE_PROD": lambda operands: np.prod(operands.value(0), operands.integers(1)),
    "SUM": lambda operands: np.sum(operands.value(0), operands.integers(1)),
    "BROADCAST_ARGS": lambda operands: np.broadcast_shapes(operands.integers(0), operands.integers(1)),
    "FILL": lambda operands: np.full(operands.integers(0), operands.value(1)),
}
# These are also given the shapes of the outputs, and return the numbers of each.
_FOLDS_BY_SHAPES: dict[str, Callable[[LiteOperands, list[Shape]], Any]] = {
    "RANGE": lambda operands, shapes: [progression(operands.value(0), operands.value(2), shapes[0][0])],
    "SPLIT": lambda operands, shapes: split(operands.value(1), operands.integers(0)[0], shapes),
    "SPLIT_V": lambda operands, shapes: split(operands.value(0), operands.integers(2)[0], shapes),
    "UNPACK": lambda operands, shapes: np.moveaxis(operands.value(0), operands.option("Axis"), 0),
}


def _results(operands: LiteOperands, shapes: list[Shape]) -> Any:
    kind = operands.operator.kind
    if kind in _ELEMENTWISE:
        return [_ELEMENTWISE[kind](*_all_values(operands))]
    if kind in _FOLDS:
        return [_FOLDS[kind](operands)]
    return _FOLDS_BY_SHAPES[kind](operands, shapes) if kind in _FOLDS_BY_SHAPES else []


def folded(operands: LiteOperands, element: str, shapes: list[Shape]) -> list[Numbers]:
    """Returns the numbers of each output, or an empty list unless they are few and follow from what is known."""
    if element not in _ELEMENTS or sum(map(math.prod, shapes)) > MOST_VALUES:
        return []
    return evaluate(lambda: _results(operands, shapes), [(element, shape) for shape in shapes])
