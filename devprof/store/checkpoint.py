"""The checkpoint of a job that iterates: a line that identifies the job, then one for each finished iteration."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from devprof.base.documents import MOST_BYTES, StoredFile
from devprof.base.files import naming, read_limited, write_atomically
from devprof.model import Value
from devprof.store import migrations

T = TypeVar("T")

_FILE_NAME = "checkpoint.jsonl"


class Fingerprint(Value, frozen=True, kw_only=True):
    """What must not change between the sessions of a job, as hashes.

    `program` is of the binary. `source` is of what the user gave, for a program that devprof builds; it stays the
    same when the hooks change. One `from_format_1` has none, and its data files were hashed in another way.
    """

    program: str
    source: str | None
    inputs: dict[str, str]
    settings: str
    from_format_1: bool = False


FINGERPRINT = StoredFile("checkpoint", Fingerprint, (migrations.mark_fingerprint_of_format_1,))


def _whole_lines(path: Path) -> list[bytes]:
    """Returns the file's whole lines. What follows the last line end is a write that a kill cut short."""
    *lines, _ = read_limited(path, MOST_BYTES, "checkpoint").split(b"\n")
    return lines or [b""]


def _decode_entries(lines: list[bytes], kind: type[T], path: Path) -> list[T]:
    entry = StoredFile("checkpoint", kind)
    return [entry.decode(line, path) for line in lines]


def read_entries(folder: Path, kind: type[T]) -> list[T]:
    path = folder / _FILE_NAME
    if not path.exists():
        return []
    return _decode_entries(_whole_lines(path)[1:], kind, path)


class Checkpoint(Generic[T]):
    """The finished iterations of a job, as `entries`. Each is on disk before the next iteration starts."""

    def __init__(
        self, folder: Path, kind: type[T], fingerprint: Fingerprint, check_unchanged: Callable[[Fingerprint], None]
    ) -> None:
        """Opens or begins a checkpoint. `check_unchanged` gets a stored fingerprint, and raises if it will not do."""
        self._path = folder / _FILE_NAME
        lines: list[bytes] = []
        if self._path.exists():
            first, *lines = _whole_lines(self._path)
            check_unchanged(FINGERPRINT.decode(first, self._path))
        self.entries = _decode_entries(lines, kind, self._path)
        first = msgspec.json.encode(FINGERPRINT.stamped(fingerprint))
        write_atomically(self._path, b"".join(line + b"\n" for line in (first, *lines)), durable=True)

    def append(self, entry: T) -> None:
        with naming(self._path), self._path.open("ab") as file:
            file.write(msgspec.json.encode(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries.append(entry)
