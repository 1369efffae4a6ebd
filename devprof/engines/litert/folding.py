"""Works out the small tensors from which a graph computes its own shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from devprof.engines.litert.operands import LiteOperands, Numbers, ValueOnlyAtRunTime
from devprof.engines.models.description import Shape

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


def folded(given: LiteOperands, element: str, shape: Shape) -> list[Numbers] | None:
    """The numbers of each output, if they follow from what is known. All have that type and that small shape."""
    kind = given.operator.kind
    if element not in _ELEMENTS or (kind not in _ELEMENTWISE and kind not in _FOLDS):
        return None
    try:
        with np.errstate(all="ignore"):
            if kind in _FOLDS:
                numbers = _FOLDS[kind](given)
            else:
                numbers = _ELEMENTWISE[kind](*_all_values(given))
            together = np.asarray(numbers).astype(element).reshape(given.output_count, *shape)
    except (ValueOnlyAtRunTime, ValueError, TypeError, LookupError, ArithmeticError):
        return None
    return [np.asarray(each) for each in together]
