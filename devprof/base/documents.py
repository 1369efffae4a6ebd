"""The JSON files that devprof stores. Each states its format, and an older one is migrated as it is read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from devprof.base.files import read_limited, write_atomically
from devprof.base.units import MIB
from devprof.errors import InputError

MOST_BYTES = 512 * MIB

T = TypeVar("T")
JsonObject = dict[str, Any]
Migration = Callable[[JsonObject], JsonObject]


def _mend(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_mend(key): _mend(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mend(item) for item in value]
    return value


def to_json(value: object, *, indent: int = 1) -> bytes:
    """Returns JSON that is safe to print: a terminal or a LAVA shell finds nothing in it to act on."""
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        data = msgspec.json.encode(_mend(msgspec.to_builtins(value)))
    data = msgspec.json.format(data, indent=indent).replace(b"<LAVA", b"\\u003cLAVA")
    data = data.replace(b"\x7f", b"\\u007f")
    return re.sub(rb"\xc2([\x80-\x9f])", lambda match: b"\\u%04x" % match[1][0], data) + b"\n"


class _Versions(msgspec.Struct):
    """The versions that a file states. One that it leaves out is the first."""

    format: int = 1
    # Only a result has one. It is raised only if a key changes its meaning, which no release has done.
    schema: int = 1


@dataclass(frozen=True)
class FillIn(Generic[T]):
    """A migration that only gives values to new keys. It runs on the decoded file, after all other kinds."""

    step: Callable[[T], T]


@dataclass(frozen=True)
class StoredFile(Generic[T]):
    """One kind of stored file.

    The first of `migrations` takes format 1 to format 2, and so on; adding one raises the format that is written. A
    large file that only programs read `is_compact`, and has no white space.
    """

    what: str
    contents: type[T]
    migrations: tuple[Migration | FillIn[T], ...] = ()
    is_compact: bool = False

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamped(self, value: T) -> JsonObject:
        return {"format": self.version, **msgspec.to_builtins(value, str_keys=True)}

    def save(self, path: Path, value: T, *, durable: bool = False) -> None:
        write_atomically(path, to_json(self.stamped(value), indent=-1 if self.is_compact else 1), durable=durable)

    def load(self, path: Path) -> T:
        return self.decode(read_limited(path, MOST_BYTES, self.what), path)

    def decode(self, data: bytes, path: Path) -> T:
        try:
            return self._migrated(data, self.migrations[self._format_of(data, path) - 1 :])
        except (msgspec.DecodeError, RecursionError, UnicodeError, LookupError, TypeError, AttributeError) as error:
            raise damaged(path, error) from error

    def _format_of(self, data: bytes, path: Path) -> int:
        stated = msgspec.json.decode(data, type=_Versions)
        if stated.format > self.version or stated.schema > 1:
            raise InputError(f"{path} was written in a newer format.", "Upgrade devprof.")
        if stated.format < 1 or stated.schema < 1:
            raise damaged(path, f"there is no format {min(stated.format, stated.schema)}")
        return stated.format

    def _migrated(self, data: bytes, steps: Sequence[Migration | FillIn[T]]) -> T:
        for step in steps:
            if not isinstance(step, FillIn):
                data = msgspec.json.encode(step(msgspec.json.decode(data)))
        value = msgspec.json.decode(data, type=self.contents)
        for step in steps:
            if isinstance(step, FillIn):
                value = step.step(value)
        return value


def damaged(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is damaged, or is not devprof's: {reason}.", "Give a folder that devprof wrote.")
