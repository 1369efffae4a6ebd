"""Reads the header of a GGUF file, and of its other parts if it is split.

The `gguf` package's reader makes several arrays for each token, which takes seconds and up to a gigabyte for a large
vocabulary. So the header is walked here, and only the sizes of the tensor types come from that package.
"""

import math
import mmap
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from devprof.base.text import decode_output
from devprof.base.units import round_up
from devprof.errors import InputError

# struct's letter for each type of number, by the format's own code.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_VERSIONS = (2, 3)
_USUAL_ALIGNMENT = 32
# Longer lists of numbers have one for each token, and are not kept.
MOST_LAYERS = 4096
_LENGTH = struct.Struct("<Q")
_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.DOTALL)
DOWNLOAD_AGAIN = "Copy or download it again."


class Strings:
    """A list of strings in the header, which stay packed as they are there."""

    def __init__(self, packed: bytes, count: int) -> None:
        self._packed, self._count = packed, count

    def __len__(self) -> int:
        return self._count

    def __contains__(self, text: object) -> bool:
        return isinstance(text, bytes) and _LENGTH.pack(len(text)) + text in self._packed

    def at(self, index: int) -> bytes:
        start = _after_strings(self._packed, 0, index)
        return self._packed[start + _LENGTH.size : _after_strings(self._packed, start, 1)]


Field = int | float | str | tuple[int | float, ...] | Strings | None


class Tensor(NamedTuple):
    """A tensor of the model. `shape` begins with the length of a row, and `offset` counts from its part's data."""

    name: str
    shape: tuple[int, ...]
    type: int
    offset: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Part(NamedTuple):
    """One file of a model. Its tensors lie in `data_bytes`, after `header_bytes`."""

    path: Path
    fields: Mapping[str, Field]
    tensors: tuple[Tensor, ...]
    header_bytes: int
    data_bytes: int


def _after_strings(data: bytes | mmap.mmap, offset: int, count: int) -> int:
    length_at = _LENGTH.unpack_from
    for _ in range(count):
        offset += length_at(data, offset)[0] + 8
    return offset


class _Cursor:
    """Reads one value after another. A damaged file raises struct.error, ValueError, KeyError or OverflowError."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self.offset = data, 0

    def _take(self, count: int) -> bytes:
        if self.offset + count > len(self._data):
            raise ValueError
        self.offset += count
        return self._data[self.offset - count : self.offset]

    def integers(self, letters: str) -> tuple[int, ...]:
        return struct.unpack(f"<{letters}", self._take(struct.calcsize(f"<{letters}")))

    def text(self) -> str:
        return decode_output(self._take(*self.integers("Q")))

    def field(self) -> Field:
        (kind,) = self.integers("I")
        if kind == _STRING:
            return self.text()
        if kind != _ARRAY:
            return self.integers(_NUMBERS[kind])[0]
        kind, count = self.integers("IQ")
        if kind == _STRING:
            return Strings(self._take(_after_strings(self._data, self.offset, count) - self.offset), count)
        packed = self._take(count * struct.calcsize(_NUMBERS[kind]))
        return struct.unpack(f"<{count}{_NUMBERS[kind]}", packed) if count <= MOST_LAYERS else None

    def tensor(self) -> Tensor:
        name, (rank,) = self.text(), self.integers("I")
        shape = self.integers(f"{rank}Q")
        return Tensor(name, shape, *self.integers("IQ"))


def _parse(path: Path, data: mmap.mmap) -> Part:
    cursor = _Cursor(data)
    _, version, tensor_count, field_count = cursor.integers("IIQQ")
    if version not in _VERSIONS:
        kind = "for a big-endian machine" if version % 0x10000 == 0 else f"of version {version}"
        raise InputError(f"{path} is a GGUF file {kind}, which devprof cannot read.", "Convert the model again.")
    fields = {cursor.text(): cursor.field() for _ in range(field_count)}
    tensors = tuple(cursor.tensor() for _ in range(tensor_count))
    alignment = fields.get("general.alignment", _USUAL_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1 or not all(tensor.shape for tensor in tensors):
        raise ValueError
    header_bytes = round_up(cursor.offset, alignment)
    return Part(path, fields, tensors, header_bytes, max(0, len(data) - header_bytes))


def _read_part(path: Path) -> Part:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(path, data)
    except (struct.error, ValueError, KeyError, OverflowError) as error:
        raise InputError(f"The header of {path} is damaged or cut short.", DOWNLOAD_AGAIN) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def _paths_of_parts(path: Path, count: int) -> list[Path]:
    named = _PART.fullmatch(path.name)
    if named is None or int(named[3]) != count:
        raise InputError(
            f"{path} is one of {count} parts of a model, and llama.cpp finds the others by its name.",
            f"Give the parts their own names, as in NAME-00001-of-{count:05}.gguf.",
        )
    paths = [path.with_name(f"{named[1]}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)]
    for part in paths:
        if not part.is_file():
            raise InputError(f"{part} is missing: the model has {count} parts.", "Put them all in one folder.")
    return paths


def read_parts(path: Path) -> list[Part]:
    """Returns the parts of the model that a file belongs to, in order. The first has its hyperparameters."""
    given = _read_part(path)
    count = given.fields.get("split.count")
    if not isinstance(count, int) or count < 2:
        return [given]
    return [given if part == path else _read_part(part) for part in _paths_of_parts(path, count)]


def model_name(path: Path) -> str:
    """Returns a file's name without its suffix, or the number of its part."""
    named = _PART.fullmatch(path.name)
    return named[1] if named else path.name.removesuffix(".gguf")
