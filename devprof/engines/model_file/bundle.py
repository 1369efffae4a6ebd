"""Files of tensors, as firmware_hooks/runner/bundles.c has them: each a header, a name and the data."""

import hashlib
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from devprof.base.files import write_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIX = ".tensors"
MOST_RANK = 8
# The inference, the length of the name, the type, the rank and the shape.
_HEADER = struct.Struct(f"<II12sI{MOST_RANK}q")


class BundleEntry(NamedTuple):
    """One tensor of a bundle. `span` is where the whole entry lies in the file, and `digest` is of its data.

    It `is_uniform` if it does not have two different values.
    """

    inference: int
    span: range
    digest: bytes
    is_uniform: bool


def write_array(file: IO[bytes], name: str, array: "NDArray[Any]") -> None:
    """Appends an array as a tensor of the first inference. One without a name goes by its position."""
    encoded, extents = name.encode(), [*array.shape, *[0] * (MOST_RANK - array.ndim)]
    file.write(_HEADER.pack(0, len(encoded), array.dtype.name.encode(), array.ndim, *extents) + encoded)
    file.write(array.astype(array.dtype.newbyteorder("<"), order="C", copy=False).reshape(-1).data)


def _element_bytes(name: bytes) -> int:
    return int(bytes(filter(lambda letter: chr(letter).isdigit(), name)) or b"8") // 8


def entries(path: Path) -> Iterator[BundleEntry]:
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            start = file.tell() - _HEADER.size
            inference, name_bytes, element, rank, *extents = _HEADER.unpack(header)
            file.read(name_bytes)
            count, each = math.prod(extents[:rank]), _element_bytes(element)
            data = file.read(count * each)
            is_uniform = data == data[:each] * count
            yield BundleEntry(inference, range(start, file.tell()), hashlib.sha256(data).digest(), is_uniform)


def copy_first_inference(source: Path, destination: Path) -> None:
    """Writes a bundle that has only the tensors of another's first inference."""
    length = max((entry.span.stop for entry in entries(source) if entry.inference == 0), default=0)
    with source.open("rb") as file:
        write_file(destination, file.read(length))


def distinct_inferences(path: Path) -> int:
    """Returns the number of different results that a bundle holds."""
    results: dict[int, bytes] = {}
    for entry in entries(path):
        results[entry.inference] = results.get(entry.inference, b"") + entry.digest
    return len(set(results.values()))


def is_blank(path: Path) -> bool:
    """Says whether a bundle's results could hide any fault: they are all alike, and no tensor has two values."""
    return distinct_inferences(path) <= 1 and all(entry.is_uniform for entry in entries(path))
