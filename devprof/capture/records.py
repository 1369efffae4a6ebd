"""Reads the records that the hooks write: `devprof: TYPE key=value ... crc=HEX`. See docs/formats.md."""

import re
import zlib
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

MARK = "devprof: "

_RECORD = re.compile(r"devprof: ([a-z-]+(?: [a-z]+=[!-~]*)*) crc=([0-9a-f]{8})")
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|[0-9]{1,20}")


class Record:
    """Asking for a field that is missing or malformed gives a default, never an error."""

    __slots__ = ("fields", "line", "type")

    def __init__(self, body: str, line: str) -> None:
        self.type, *pairs = body.split(" ")
        self.fields = dict(pair.split("=", 1) for pair in pairs)
        self.line = line

    def text(self, key: str) -> str:
        return unquote(self.fields.get(key, ""))

    def maybe(self, key: str) -> int | None:
        value = self.fields.get(key, "")
        return int(value, 16 if "x" in value else 10) if _NUMBER.fullmatch(value) else None

    def number(self, key: str) -> int:
        return self.maybe(key) or 0


def parse_record(line: str) -> Record | None:
    """The record in `line`, whatever stands before or after it, if its checksum holds."""
    match = _RECORD.match(line, max(0, line.rfind(MARK)))
    if match and zlib.crc32(match[1].encode()) == int(match[2], 16):
        return Record(match[1], match[0])
    return None


def parse_records(lines: Iterable[str]) -> Iterator[Record]:
    for line in lines:
        if MARK in line and (record := parse_record(line)):
            yield record
