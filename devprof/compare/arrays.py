"""Loads dumps: plain `.npy` files, and records of `data` and `scale` whose header may state no real length."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from devprof.errors import InputError
from devprof.formats import npy

Array = np.ndarray[Any, np.dtype[Any]]


def is_record(header: npy.Header) -> bool:
    return "data" in dict(header.fields)


def load_array(path: Path) -> Array:
    header = npy.read_header(path)
    if len(header.fields) > 1 and not is_record(header):
        raise InputError(f"{path} holds records without a `data` field.", "Dump plain arrays.")
    count, rest = divmod(path.stat().st_size - header.offset, header.item_bytes)
    # A writer that does not know the length in advance leaves 2^31 there, as a signed or unsigned number.
    open_ended = is_record(header) and len(header.shape) == 1 and abs(header.shape[0]) == 1 << 31
    shape = (count,) if open_ended else header.shape
    if rest or min(shape, default=0) < 0 or math.prod(shape) != count or max(shape, default=0) > 1 << 40:
        raise InputError(
            f"{path} is cut short, or does not hold the shape {header.shape} that it states.", "Dump it again."
        )
    kind = np.dtype(list(header.fields)) if is_record(header) else np.dtype(header.fields[0][1])
    try:
        array: Array = np.fromfile(path, kind, count, offset=header.offset).reshape(
            shape, order="F" if header.fortran_order else "C"
        )
    except ValueError as error:
        raise InputError(f"{path} states an impossible shape, {header.shape}.", "Dump it again.") from error
    if not is_record(header):
        return array
    with np.errstate(all="ignore"):
        values: Array = array["data"].astype(np.float64) * (array["scale"] if "scale" in dict(header.fields) else 1)
    return values
