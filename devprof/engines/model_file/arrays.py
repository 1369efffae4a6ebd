"""The user's arrays for a model: one in a .npy file, or several in a .npz file."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from devprof.base.text import listing
from devprof.base.units import plural
from devprof.engines.model_file.bundle import MOST_RANK
from devprof.engines.model_file.description import TensorSpec
from devprof.engines.model_file.input_shapes import check_suits
from devprof.errors import InputError

_PLAIN = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
# What numpy.savez calls an array that was given without a name.
_POSITIONAL = re.compile(r"arr_\d+")


class GivenArray(NamedTuple):
    """One of the user's arrays. Its `name` is empty if it goes by its position."""

    name: str
    array: NDArray[Any]


def _load(path: Path) -> list[GivenArray]:
    loaded = numpy.load(path, allow_pickle=False)
    if isinstance(loaded, numpy.ndarray):
        return [GivenArray("", loaded)]
    with loaded:
        return [GivenArray("" if _POSITIONAL.fullmatch(name) else name, loaded[name]) for name in loaded.files]


def read_arrays(path: Path) -> list[GivenArray]:
    """Returns the arrays in a .npy or .npz file. Raises InputError unless they are all of plain numbers."""
    hint = "Save one array of numbers with numpy.save, or several with numpy.savez."
    try:
        arrays = _load(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.", hint) from error
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a .npy or .npz file of plain numbers, or is cut short.", hint) from error
    if not arrays:
        raise InputError(f"{path} holds no array.", hint)
    for _, array in arrays:
        if not isinstance(array, numpy.ndarray) or not _PLAIN.fullmatch(array.dtype.name) or array.ndim > MOST_RANK:
            raise InputError(f"{path} holds something other than numbers in up to {MOST_RANK} dimensions.", hint)
    return arrays


def _savez_hint(specs: Sequence[TensorSpec]) -> str:
    names = ", ".join(f"{spec.name!r}: ..." for spec in specs[:4])
    return f"Save them by name, as in numpy.savez('x.npz', **{{{names}}})."


def with_names(arrays: Sequence[GivenArray], specs: Sequence[TensorSpec], path: Path, role: str) -> list[GivenArray]:
    """Returns the arrays under the names of the model's inputs or outputs.

    `role` is "input" or "output". Some outputs may be left out, but no input.
    """
    names = [spec.name for spec in specs]
    if any(not array.name for array in arrays):
        if len(arrays) > len(specs) or (role == "input" and len(arrays) < len(specs)):
            message = f"The model has {plural(len(specs), role)}, {listing(names, 12)}, and {path} holds {len(arrays)}."
            raise InputError(message, _savez_hint(specs))
        if any(array.name for array in arrays):
            raise InputError(f"Only some of the arrays in {path} have names.", _savez_hint(specs))
        return [GivenArray(name, given.array) for name, given in zip(names, arrays, strict=False)]
    given_names = [array.name for array in arrays]
    if unknown := [name for name in given_names if name not in names]:
        raise InputError(f"The model has no {role} named {listing(unknown)}, which {path} holds.", _savez_hint(specs))
    if role == "input" and (missing := [name for name in names if name not in given_names]):
        raise InputError(f"{path} has nothing for the input {listing(missing)}.", _savez_hint(specs))
    return list(arrays)


def checked_inputs(path: Path, specs: Sequence[TensorSpec]) -> list[GivenArray]:
    """Returns the named arrays in a file. Raises InputError unless they suit the inputs' types and shapes."""
    arrays = with_names(read_arrays(path), specs, path, "input")
    by_name = {spec.name: spec for spec in specs}
    for name, array in arrays:
        spec = by_name[name]
        if array.dtype.name != spec.element:
            raise InputError(
                f"The input {name} takes {spec.element}, and {path} holds {array.dtype.name}.",
                f"Save it as x.astype('{spec.element}'), scaled as the model expects.",
            )
        check_suits(spec, array.shape, f"the array in {path}")
    return arrays
