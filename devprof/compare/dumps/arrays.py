"""Loads dumps: plain `.npy` files, and records of `data` and `scale` whose header may state no real length."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from devprof.errors import InputError
from devprof.formats import npy

Array = np.ndarray[Any, np.dtype[Any]]

# A writer that does not know the length in advance leaves this there, as a signed or unsigned number.
_UNKNOWN_LENGTH = 1 << 31
_LONGEST_AXIS = 1 << 40


def is_record(header: npy.Header) -> bool:
    return "data" in dict(header.fields)


def _true_shape(path: Path, header: npy.Header) -> tuple[int, ...]:
    """Returns the shape of what the file holds, checked against its size."""
    count, spare_bytes = divmod(path.stat().st_size - header.offset, header.item_bytes)
    shape = header.shape
    if is_record(header) and shape in ((_UNKNOWN_LENGTH,), (-_UNKNOWN_LENGTH,)):
        shape = (count,)
    plausible = all(0 <= extent <= _LONGEST_AXIS for extent in shape)
    if spare_bytes or not plausible or math.prod(shape) != count:
        message = f"{path} is cut short, or does not hold the shape {header.shape} that it states."
        raise InputError(message, "Dump it again.")
    return shape


def _read(path: Path, header: npy.Header, kind: np.dtype[Any]) -> Array:
    shape = _true_shape(path, header)
    try:
        flat = np.fromfile(path, kind, math.prod(shape), offset=header.offset)
        return flat.reshape(shape, order="F" if header.fortran_order else "C")
    except ValueError as error:
        raise InputError(f"{path} states an impossible shape, {header.shape}.", "Dump it again.") from error


def load_array(path: Path) -> Array:
    """Returns the values of a dump. Those of records are `data` times `scale`, as float64."""
    header = npy.read_header(path)
    if not is_record(header):
        if len(header.fields) > 1:
            raise InputError(f"{path} holds records without a `data` field.", "Dump plain arrays.")
        _, kind = header.fields[0]
        return _read(path, header, np.dtype(kind))
    records = _read(path, header, np.dtype(list(header.fields)))
    scale = records["scale"] if "scale" in dict(header.fields) else 1
    with np.errstate(all="ignore"):
        values: Array = records["data"].astype(np.float64) * scale
    return values
