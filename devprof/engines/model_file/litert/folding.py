"""Works out the small tensors from which a graph computes its own shapes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.litert.graph import MOST_VALUES
from devprof.engines.model_file.litert.operands import LiteOperands, Numbers, ValueOnlyAtRunTime

_ELEMENTS = ("int32", "int64", "float32", "bool")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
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


def _vector(numbers: Numbers) -> Numbers:
    """The pieces of a vector keep its order, which is not so with more dimensions."""
    if numbers.ndim != 1:
        raise ValueOnlyAtRunTime
    return numbers


def _slice(operands: LiteOperands) -> Any:
    bounds = zip(operands.integers(1), operands.integers(2), strict=True)
    return operands.value(0)[tuple(slice(begin, None if size == -1 else begin + size) for begin, size in bounds)]


# Each gives the numbers of all the outputs, in order.
_FOLDS: dict[str, Callable[[LiteOperands], Any]] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST"), lambda operands: operands.value(0)),
    "SHAPE": lambda operands: operands.shape(0),
    "RANK": lambda operands: len(operands.shape(0)),
    "STRIDED_SLICE": lambda operands: operands.value(0)[operands.slices()],
    "SLICE": _slice,
    "SPLIT": lambda operands: _vector(operands.value(1)),
    "SPLIT_V": lambda operands: _vector(operands.value(0)),
    "PACK": lambda operands: np.stack(_all_values(operands), operands.option("Axis")),
    "UNPACK": lambda operands: np.moveaxis(operands.value(0), operands.option("Axis"), 0),
    "CONCATENATION": lambda operands: np.concatenate(_all_values(operands), operands.option("Axis")),
    "GATHER": lambda operands: np.take(operands.value(0), operands.integers(1), operands.option("Axis")),
    "TRANSPOSE": lambda operands: np.transpose(operands.value(0), operands.integers(1)),
    "REDUCE_PROD": lambda operands: np.prod(operands.value(0), operands.integers(1)),
    "SUM": lambda operands: np.sum(operands.value(0), operands.integers(1)),
    "BROADCAST_ARGS": lambda operands: np.broadcast_shapes(operands.integers(0), operands.integers(1)),
    "FILL": lambda operands: np.full(operands.integers(0), operands.value(1)),
    "RANGE": lambda operands: np.arange(*(value.item() for value in _all_values(operands))),
}


def _numbers(operands: LiteOperands) -> Any:
    """Those of all the outputs, one after the other."""
    kind = operands.operator.kind
    if kind in _FOLDS:
        return _FOLDS[kind](operands)
    return _ELEMENTWISE[kind](*_all_values(operands))


def folded(operands: LiteOperands, element: str, shapes: list[Shape]) -> list[Numbers]:
    """The numbers of each output, if they are few and follow from what is known. Otherwise the list is empty."""
    kind = operands.operator.kind
    if element not in _ELEMENTS or (kind not in _ELEMENTWISE and kind not in _FOLDS):
        return []
    counts = [math.prod(shape) for shape in shapes]
    if sum(counts) > MOST_VALUES:
        return []
    try:
        with np.errstate(all="ignore"):
            numbers = np.asarray(_numbers(operands)).astype(element).ravel()
        pieces = np.split(numbers, np.cumsum(counts[:-1], dtype=int))
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
    except (ValueOnlyAtRunTime, ValueError, TypeError, LookupError, ArithmeticError):
        return []
