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


def _all_values(given: LiteOperands) -> list[Numbers]:
    return [given.value(position) for position in given.positions]


def _vector(numbers: Numbers) -> Numbers:
    """The pieces of a vector keep its order, which is not so with more dimensions."""
    if numbers.ndim != 1:
        raise ValueOnlyAtRunTime
    return numbers


def _slice(given: LiteOperands) -> Any:
    bounds = zip(given.integers(1), given.integers(2), strict=True)
    return given.value(0)[tuple(slice(begin, None if size == -1 else begin + size) for begin, size in bounds)]


# Each gives the numbers of all the outputs, in order.
_FOLDS: dict[str, Callable[[LiteOperands], Any]] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST"), lambda given: given.value(0)),
    "SHAPE": lambda given: given.shape(0),
    "RANK": lambda given: len(given.shape(0)),
    "STRIDED_SLICE": lambda given: given.value(0)[given.slices()],
    "SLICE": _slice,
    "SPLIT": lambda given: _vector(given.value(1)),
    "SPLIT_V": lambda given: _vector(given.value(0)),
    "PACK": lambda given: np.stack(_all_values(given), given.option("Axis")),
    "UNPACK": lambda given: np.moveaxis(given.value(0), given.option("Axis"), 0),
    "CONCATENATION": lambda given: np.concatenate(_all_values(given), given.option("Axis")),
    "GATHER": lambda given: np.take(given.value(0), given.integers(1), given.option("Axis")),
    "TRANSPOSE": lambda given: np.transpose(given.value(0), given.integers(1)),
    "REDUCE_PROD": lambda given: np.prod(given.value(0), given.integers(1)),
    "SUM": lambda given: np.sum(given.value(0), given.integers(1)),
    "BROADCAST_ARGS": lambda given: np.broadcast_shapes(given.integers(0), given.integers(1)),
    "FILL": lambda given: np.full(given.integers(0), given.value(1)),
    "RANGE": lambda given: np.arange(*(value.item() for value in _all_values(given))),
}


def _numbers(given: LiteOperands) -> Any:
    """Those of all the outputs, one after the other."""
    kind = given.operator.kind
    if kind in _FOLDS:
        return _FOLDS[kind](given)
    return _ELEMENTWISE[kind](*_all_values(given))


def folded(given: LiteOperands, element: str, shapes: list[Shape]) -> list[Numbers]:
    """The numbers of each output, if they are few and follow from what is known. Otherwise the list is empty."""
    kind = given.operator.kind
    if element not in _ELEMENTS or (kind not in _ELEMENTWISE and kind not in _FOLDS):
        return []
    counts = [math.prod(shape) for shape in shapes]
    if sum(counts) > MOST_VALUES:
        return []
    try:
        with np.errstate(all="ignore"):
            numbers = np.asarray(_numbers(given)).astype(element).ravel()
        pieces = np.split(numbers, np.cumsum(counts[:-1], dtype=int))
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
    except (ValueOnlyAtRunTime, ValueError, TypeError, LookupError, ArithmeticError):
        return []
