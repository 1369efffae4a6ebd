"""Reads and writes the header of `.npy` files, without ever unpickling.

`numpy.lib.format` could do it, but measuring a project reads these headers and needs numpy for nothing else.
"""

import ast
import re
from pathlib import Path
from typing import Any, NamedTuple

from devprof.errors import InputError

MAGIC = b"\x93NUMPY"
_MOST_HEADER = 10_000
_PLAIN = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


class Header(NamedTuple):
    """The header of a `.npy` file, whose data begin at `offset`.

    `fields` are the names and types of a record; a plain array has one, without a name.
    """

    fields: tuple[tuple[str, str], ...]
    shape: tuple[int, ...]
    fortran_order: bool
    offset: int

    @property
    def item_bytes(self) -> int:
        return sum(int(kind[-1]) for _, kind in self.fields)


class _UnusableError(Exception):
    """A header cannot be used. The text says why, in words for the user."""


def _fields(description: Any) -> tuple[tuple[str, str], ...]:
    pairs = [("", description)] if isinstance(description, str) else description
    fields = tuple((name, kind) for name, kind in pairs)
    if not fields or len(dict(fields)) < len(fields):
        raise _UnusableError("its fields are not valid")
    for name, kind in fields:
        if not isinstance(name, str) or not isinstance(kind, str) or not _PLAIN.fullmatch(kind):
            raise _UnusableError(f"it holds {kind!r}, not plain numbers")
    return fields


def _header_text(start: bytes) -> tuple[str, int]:
    """Returns the header as a Python literal that is safe to evaluate, and the offset at which the data begin."""
    if not start.startswith(MAGIC) or len(start) < 12 or start[6] not in (1, 2, 3):
        raise _UnusableError("it does not start as one")
    first = 10 if start[6] == 1 else 12
    end = first + int.from_bytes(start[8:first], "little")
    source = start[first:end].decode("latin-1").strip()
    if end > min(len(start), _MOST_HEADER) or source.count("(") + source.count("[") > 100 or "\\" in source:
        raise _UnusableError("its header is cut short or too long")
    return re.sub(r"(\d)L\b", r"\1", source), end  # Python 2 wrote long integers with an L


def _header(start: bytes) -> Header:
    source, offset = _header_text(start)
    try:
        table = ast.literal_eval(source)
        shape = tuple(table["shape"])
        if len(shape) > 32 or not all(type(extent) is int for extent in shape):
            raise _UnusableError("its shape is not valid")
        return Header(_fields(table["descr"]), shape, table["fortran_order"] is True, offset)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError) as error:
        raise _UnusableError("its header is damaged") from error


def parse_header(start: bytes, name: str) -> Header:
    """Returns the header in a file's first bytes. Raises InputError, with its `name`, unless it is usable."""
    try:
        return _header(start)
    except _UnusableError as error:
        raise InputError(f"{name} is not a usable .npy file: {error}.", "Save it again with numpy.save.") from error


def read_header(path: Path) -> Header:
    """Returns a file's header. Raises InputError if it cannot be read, or holds anything but plain numbers."""
    try:
        with path.open("rb") as file:
            return parse_header(file.read(_MOST_HEADER), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def float32_header(shape: tuple[int, ...]) -> bytes:
    """Returns the header for a float32 array, in format 1.0, the only one that every harness reads."""
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape!r}, }}"
    header += " " * (-(len(header) + 11) % 64) + "\n"
    return MAGIC + b"\x01\x00" + len(header).to_bytes(2, "little") + header.encode()
