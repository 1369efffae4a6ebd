"""The JSON files that devprof stores. Each states its format, and an older one is migrated as it is read."""

import re
from collections.abc import Callable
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


def to_json(value: object) -> bytes:
    """Indented JSON that is safe to print: a terminal or a LAVA shell finds nothing in it to act on."""
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        data = msgspec.json.encode(_mend(msgspec.to_builtins(value)))
    data = msgspec.json.format(data, indent=1).replace(b"<LAVA", b"\\u003cLAVA")
    return re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda match: b"\\u%04x" % match[0][-1], data) + b"\n"


class _Versions(msgspec.Struct):
    """A file that states no version is of the first."""

    format: int = 1
    schema: int = 1


@dataclass(frozen=True)
class StoredFile(Generic[T]):
    """One kind of stored file.

    The first of `migrations` takes format 1 to format 2, and so on; adding one raises the format that is written.
    """

    what: str
    contents: type[T]
    migrations: tuple[Migration, ...] = ()
    version_key: str = "format"

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamped(self, value: T) -> JsonObject:
        return {self.version_key: self.version, **msgspec.to_builtins(value, str_keys=True)}

    def save(self, path: Path, value: T, *, durable: bool = False) -> None:
        write_atomically(path, to_json(self.stamped(value)), durable=durable)

    def load(self, path: Path) -> T:
        return self.decode(read_limited(path, MOST_BYTES, self.what), path)

    def decode(self, data: bytes, path: Path) -> T:
        try:
            return msgspec.json.decode(self._current(data, path), type=self.contents)
        except (msgspec.DecodeError, RecursionError, UnicodeError, LookupError, TypeError, AttributeError) as error:
            raise damaged(path, error) from error

    def _current(self, data: bytes, path: Path) -> bytes:
        version = getattr(msgspec.json.decode(data, type=_Versions), self.version_key)
        if version == self.version:
            return data
        if version > self.version:
            raise InputError(f"{path} was written in a newer format.", "Upgrade devprof.")
        if version < 1:
            raise damaged(path, f"there is no {self.version_key} {version}")
        table = msgspec.json.decode(data)
        for migrate in self.migrations[version - 1 :]:
            table = migrate(table)
        return msgspec.json.encode(table | {self.version_key: self.version})


def damaged(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is damaged, or is not devprof's: {reason}.", "Give a folder that devprof wrote.")
