"""Reads records from lines of text.

The classes of the records are those in records.py, and in each module of this folder whose name ends in `_records.py`.
"""

import functools
import importlib
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec

from devprof.capture.records import MARK, MalformedRecord, Record, UnknownRecord

_LINE = re.compile(r"devprof: ([a-z-]+(?: [a-z]+=[!-~]*)*) crc=([0-9a-f]{8})")
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|[0-9]{1,20}")


def _record_types() -> dict[str, type[Record]]:
    """Returns the class of each TYPE of record."""
    for path in sorted(Path(__file__).parent.glob("*_records.py")):
        importlib.import_module(f"{__package__}.{path.stem}")
    return {
        str(kind.__struct_config__.tag): kind
        for kind in Record.__subclasses__()
        if kind not in (UnknownRecord, MalformedRecord)
    }


RECORD_TYPES = _record_types()


def _number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return int(text, 16 if text.startswith("0x") else 10)


def _flag(text: str) -> bool:
    return _number(text) != 0


_READERS: dict[object, Callable[[str], object]] = {
    int: _number,
    int | None: _number,
    bool: _flag,
    str: unquote,
    str | None: unquote,
}


class _Key(NamedTuple):
    """A key of a record: its name in the line and in the class, and the function that reads its value."""

    written: str
    attribute: str
    read: Callable[[str], object]
    required: bool


@functools.cache
def _keys(type_name: str) -> list[_Key]:
    return [
        _Key(field.encode_name, field.name, _READERS[field.type], field.required)
        for field in msgspec.structs.fields(RECORD_TYPES[type_name])
        if field.name != "line"
    ]


def _typed(type_name: str, written: dict[str, str], line: str) -> Record:
    values: dict[str, Any] = {}
    for key in _keys(type_name):
        if key.written in written:
            try:
                values[key.attribute] = key.read(written[key.written])
            except ValueError:
                return MalformedRecord(problem=f"`{key.written}` of `{type_name}` is not a number", line=line)
        elif key.required:
            return MalformedRecord(problem=f"`{type_name}` has no `{key.written}`", line=line)
    return RECORD_TYPES[type_name](line=line, **values)


def parse_record(line: str) -> Record | None:
    """Returns the record in `line`, whatever stands before or after it, or None if its checksum does not hold."""
    start = line.rfind(MARK)
    match = _LINE.match(line, start) if start >= 0 else None
    if match is None or zlib.crc32(match[1].encode()) != int(match[2], 16):
        return None
    type_name, *pairs = match[1].split(" ")
    if type_name not in RECORD_TYPES:
        return UnknownRecord(line=match[0])
    return _typed(type_name, dict(pair.split("=", 1) for pair in pairs), match[0])


R = TypeVar("R", bound=Record)


class Records:
    """A list of records, which can also be looked up by type."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.in_order = list(records)
        self._by_type: dict[type[Record], list[Any]] = defaultdict(list)
        for record in self.in_order:
            self._by_type[type(record)].append(record)

    def all(self, kind: type[R]) -> list[R]:
        return self._by_type.get(kind, [])

    def last(self, kind: type[R]) -> R | None:
        return next(reversed(self.all(kind)), None)


def parse_records(lines: Iterable[str]) -> list[Record]:
    """Returns the records in some lines, and skips every line that has none."""
    return [record for record in map(parse_record, lines) if record is not None]


@functools.lru_cache(maxsize=3)
def parse_stream(text: str) -> tuple[Record, ...]:
    """Returns the records of a long stream, which several steps of one analysis read."""
    return tuple(parse_records(text.splitlines()))
