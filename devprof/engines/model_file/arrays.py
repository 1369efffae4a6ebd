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
from devprof.engines.model_file.bundle import MOST_RANK, TEXT
from devprof.engines.model_file.description import TensorSpec
from devprof.engines.model_file.input_shapes import check_suits
from devprof.errors import InputError

_PLAIN = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|(str|bytes)\d*")
# The types that numpy lacks, and those of the arrays that stand for each: their bits, or a small integer in a byte.
_STAND_INS = {
    "bfloat16": ("uint16",),
    r"float8\w+": ("uint8",),
    r"float4\w+|u?int[24]": ("uint8", "int8"),
}
# What numpy.savez calls an array that was given without a name.
_POSITIONAL = re.compile(r"arr_\d+")


class GivenArray(NamedTuple):
    """One of the user's arrays. Its `name` is empty if it goes by its position."""

    name: str
    array: NDArray[Any]


def _as_plain(array: Any) -> Any:
    """Returns an array of ml_dtypes, which numpy saves without its type, as the integers that have its bits."""
    is_untyped = isinstance(array, numpy.ndarray) and array.dtype.name in ("void8", "void16") and not array.dtype.names
    return array.view(f"<u{array.itemsize}") if is_untyped else array


def _load(path: Path) -> list[GivenArray]:
    loaded = numpy.load(path, allow_pickle=False)
    if isinstance(loaded, numpy.ndarray):
        return [GivenArray("", _as_plain(loaded))]
    with loaded:
        return [
            GivenArray("" if _POSITIONAL.fullmatch(name) else name, _as_plain(loaded[name])) for name in loaded.files
        ]


def read_arrays(path: Path) -> list[GivenArray]:
    """Returns the arrays in a .npy or .npz file. Raises InputError unless they are of plain numbers or strings."""
    hint = "Save one array of numbers or of type str with numpy.save, or several with numpy.savez."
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
            raise InputError(
                f"{path} holds something other than numbers or strings in up to {MOST_RANK} dimensions.", hint
            )
    return arrays


def _savez_hint(specs: Sequence[TensorSpec]) -> str:
    names = ", ".join(f"{spec.name!r}: ..." for spec in specs[:4])
    return f"Save them by name, as in numpy.savez('x.npz', **{{{names}}})."


def _left_out(names: Sequence[str], specs: Sequence[TensorSpec]) -> list[str]:
    """Returns the inputs that are missing from the signatures that these names belong to."""
    begun = {spec.signature for spec in specs if spec.name in names}
    return [spec.name for spec in specs if spec.signature in begun and spec.name not in names]


def with_names(arrays: Sequence[GivenArray], specs: Sequence[TensorSpec], path: Path, role: str) -> list[GivenArray]:
    """Returns the arrays under the names of the model's inputs or outputs.

    `role` is "input" or "output". Some outputs may be left out, and inputs only by whole signatures.
    """
    names = [spec.name for spec in specs]
    if any(not array.name for array in arrays):
        if len(arrays) > len(specs) or (role == "input" and _left_out(names[: len(arrays)], specs)):
            message = f"The model has {plural(len(specs), role)}, {listing(names, 12)}, and {path} holds {len(arrays)}."
            raise InputError(message, _savez_hint(specs))
        if any(array.name for array in arrays):
            raise InputError(f"Only some of the arrays in {path} have names.", _savez_hint(specs))
        return [GivenArray(name, given.array) for name, given in zip(names, arrays, strict=False)]
    given_names = [array.name for array in arrays]
    if unknown := [name for name in given_names if name not in names]:
        raise InputError(f"The model has no {role} named {listing(unknown)}, which {path} holds.", _savez_hint(specs))
    if role == "input" and (missing := _left_out(given_names, specs)):
        raise InputError(f"{path} has nothing for the input {listing(missing)}.", _savez_hint(specs))
    return list(arrays)


def _check_type(spec: TensorSpec, array: NDArray[Any], path: Path) -> None:
    given = TEXT if array.dtype.kind in "SU" else array.dtype.name
    stand_ins = next((types for pattern, types in _STAND_INS.items() if re.fullmatch(pattern, spec.element)), ())
    if given in (spec.element, *stand_ins):
        return
    hint = f"Save it as x.astype('{'str' if spec.element == TEXT else spec.element}'), scaled as the model expects."
    if stand_ins:
        hint = f"numpy has no such type, so save the bits of each value as {stand_ins[0]}."
    raise InputError(f"The input {spec.name} takes {spec.element}, and {path} holds {given}.", hint)


def checked_inputs(path: Path, specs: Sequence[TensorSpec]) -> list[GivenArray]:
    """Returns the named arrays in a file. Raises InputError unless they suit the inputs' types and shapes."""
    arrays = with_names(read_arrays(path), specs, path, "input")
    by_name = {spec.name: spec for spec in specs}
    for name, array in arrays:
        _check_type(by_name[name], array, path)
        check_suits(by_name[name], array.shape, f"the array in {path}")
    return arrays


def with_ties(expected: NDArray[Any], tied: NDArray[Any]) -> NDArray[Any] | None:
    """Returns expected labels with a further axis, on which each is followed by those that may stand in its place.

    `tied` has a row for each label. One that is not in its row is wrong whatever the rounding, and gets no others.
    Returns None if the two do not match in size or type.
    """
    if expected.size != len(tied) or expected.dtype.kind not in "iu" or not expected.size:
        return None
    column = expected.reshape(-1, 1)
    others = numpy.where((tied == column).any(axis=1, keepdims=True), tied, column)
    choices = numpy.concatenate([column, others], axis=1).astype(numpy.int64)
    narrowest = numpy.result_type(*map(numpy.min_scalar_type, (choices.min(), choices.max())))
    return choices.astype(narrowest).reshape(*expected.shape, -1)
