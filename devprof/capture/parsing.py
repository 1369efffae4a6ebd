"""Reads records from lines of text.

The classes of the records are those in records.py, and in each module of this folder whose name ends in `_records.py`.
"""

import functools
import importlib
import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from devprof.capture.records import MARK, MalformedRecord, Record, UnknownRecord

_LINE = re.compile(r"devprof: ([a-z-]++(?: [a-z]++=[!-~]*+)*) crc=([0-9a-f]{8})")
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
    return int(text, 16 if "x" in text else 10)


def _flag(text: str) -> bool:
    return _number(text) != 0


_READERS: dict[object, Callable[[str], object]] = {
    int: _number,
    int | None: _number,
    bool: _flag,
    str: unquote,
    str | None: unquote,
}


class _Parser:
    """Makes the records of one type from their `key=value` words."""

    def __init__(self, type_name: str) -> None:
        self._name, self._type = type_name, RECORD_TYPES[type_name]
        self._fields = {field.encode_name: field for field in msgspec.structs.fields(self._type)}
        # Most words of a long stream repeat, as the sizes and the stacks of its blocks do.
        self._read = functools.lru_cache(maxsize=4096)(self._read_word)

    def _read_word(self, word: str) -> tuple[str, object] | None:
        """Returns a word's attribute and value, or None if the class has no such key."""
        key, _, text = word.partition("=")
        field = self._fields.get(key)
        try:
            return (field.name, _READERS[field.type](text)) if field else None
        except ValueError:
            raise ValueError(f"`{key}` of `{self._name}` is not a number") from None

    def record(self, words: list[str], line: str) -> Record:
        try:
            values: dict[str, Any] = dict(filter(None, map(self._read, words)), line=line)
            return self._type(**values)
        except ValueError as error:
            return MalformedRecord(problem=str(error), line=line)
        except TypeError:
            key = next(key for key, field in self._fields.items() if field.required and field.name not in values)
            return MalformedRecord(problem=f"`{self._name}` has no `{key}`", line=line)


_parser = functools.cache(_Parser)


def parse_record(line: str) -> Record | None:
    """Returns the record in `line`, whatever stands before or after it, or None if its checksum does not hold."""
    match = _LINE.match(line, max(0, line.rfind(MARK)))
    if match is None:
        return None
    whole, body, checksum = match.group(0, 1, 2)
    if zlib.crc32(body.encode()) != int(checksum, 16):
        return None
    type_name, *words = body.split(" ")
    if type_name not in RECORD_TYPES:
        return UnknownRecord(line=whole)
    return _parser(type_name).record(words, whole)


R = TypeVar("R", bound=Record)


class Records:
    """A list of records, which can also be looked up by type."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.in_order = list(records)
        self._by_type: dict[type[Record], list[Any]] = defaultdict(list)
        for kind, run in itertools.groupby(self.in_order, type):
            self._by_type[kind] += run

    def all(self, kind: type[R]) -> list[R]:
        return self._by_type.get(kind, [])

    def last(self, kind: type[R]) -> R | None:
        return next(reversed(self.all(kind)), None)


def parse_records(lines: Iterable[str]) -> list[Record]:
    """Returns the records in some lines, and skips every line that has none."""
    return list(filter(None, map(parse_record, lines)))


@functools.lru_cache(maxsize=8)
def parse_stream(text: str) -> tuple[Record, ...]:
    """Returns the records of a long stream, which several steps of one analysis read."""
    return tuple(parse_records(text.splitlines()))
