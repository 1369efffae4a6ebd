"""Files of tensors, as firmware_hooks/runner/bundles.c has them: each a header, a name and the data."""

import hashlib
import itertools
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from devprof.base.files import write_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIX = ".tensors"
MOST_RANK = 8
TEXT = "string"
# The inference, the length of the name, the type, the rank, the ties of each label, the bytes of strings, the shape.
_HEADER = struct.Struct(f"<II16sIIQ{MOST_RANK}q")


class BundleEntry(NamedTuple):
    """One tensor of a bundle. `span` is where the whole entry lies in the file, and `digest` is of its data.

    It `is_uniform` if it does not have two different values.
    """

    inference: int
    span: range
    digest: bytes
    is_uniform: bool


def _packed_strings(array: "NDArray[Any]") -> bytes:
    """Returns strings as the runner has them: their count, the offset of each and of their end, and their letters."""
    texts = [text.encode() if isinstance(text, str) else text for text in array.reshape(-1).tolist()]
    offsets = itertools.accumulate(map(len, texts), initial=4 * (len(texts) + 2))
    return struct.pack(f"<{len(texts) + 2}i", len(texts), *offsets) + b"".join(texts)


def write_array(file: IO[bytes], name: str, array: "NDArray[Any]", inference: int = 0, ties: int = 0) -> None:
    """Appends an array as a tensor of one inference. One without a name goes by its position.

    With `ties`, the array has a further axis, with that many more labels after each expected one.
    """
    encoded, shape = name.encode(), array.shape[:-1] if ties else array.shape
    text = _packed_strings(array) if array.dtype.kind in "SU" else b""
    element, extents = TEXT if text else array.dtype.name, [*shape, *[0] * (MOST_RANK - len(shape))]
    file.write(_HEADER.pack(inference, len(encoded), element.encode(), len(shape), ties, len(text), *extents) + encoded)
    file.write(text or array.astype(array.dtype.newbyteorder("<"), order="C", copy=False).reshape(-1).data)


def _element_bits(name: bytes) -> int:
    digits = re.search(rb"\d+", name)
    return int(digits[0]) if digits else 8


def _is_uniform(data: bytes, count: int, element: bytes) -> bool:
    if element.startswith(TEXT.encode()):
        offsets = struct.unpack_from(f"<{count + 1}i", data, 4)
        return len({data[start:end] for start, end in itertools.pairwise(offsets)}) <= 1
    each = max(1, _element_bits(element) // 8)
    return data == data[:each] * (len(data) // each)


def entries(path: Path) -> Iterator[BundleEntry]:
    """Yields the tensors of a bundle that the runner has saved."""
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            start = file.tell() - _HEADER.size
            inference, name_bytes, element, rank, _, text_bytes, *extents = _HEADER.unpack(header)
            file.read(name_bytes)
            count = math.prod(extents[:rank])
            data = file.read(text_bytes or (count * _element_bits(element) + 7) // 8)
            digest = hashlib.sha256(data).digest()
            yield BundleEntry(inference, range(start, file.tell()), digest, _is_uniform(data, count, element))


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
