"""Constant folding with numpy: works out the small tensors from which a graph computes its own shapes.

Each engine has a table from its operators' names to numpy's functions, or to those here where numpy has none.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Numbers = NDArray[Any]


def divide(dividend: Numbers, divisor: Numbers) -> Any:
    """Divides as C does, which rounds integers towards zero."""
    if dividend.dtype.kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor


def progression(start: Numbers, step: Numbers, count: int) -> Any:
    """Returns `count` numbers, from `start` on and `step` apart."""
    return start + step * np.arange(count)


def split(values: Numbers, axis: int, shapes: Sequence[Sequence[int]]) -> list[Numbers]:
    """Cuts an array along an axis into parts of these shapes."""
    return np.split(values, np.cumsum([shape[axis] for shape in shapes[:-1]], dtype=int), axis)


def evaluate(compute: Callable[[], Iterable[Any]], outputs: Sequence[tuple[DTypeLike, Sequence[int]]]) -> list[Numbers]:
    """Returns an operator's results, each in the type and shape of its output.

    The list is empty if they cannot be computed, as in a damaged model. Whatever needs them is then reported as
    unsized.
    """
    try:
        with np.errstate(all="ignore"):
            pairs = zip(compute(), outputs, strict=True)
            return [np.asarray(result).astype(dtype).reshape(shape) for result, (dtype, shape) in pairs]
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return []
