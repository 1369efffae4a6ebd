"""One source file, split into directives and code. Text is Latin-1, so that offsets are bytes."""

import bisect
import functools
import os
import re
from pathlib import Path

from msgspec import Struct

from devprof.base.files import read_limited
from devprof.base.units import GIB

IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*", re.ASCII)
# A table for `bytes.translate` that leaves only the characters of words, and makes a blank of every other.
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
# A pattern is found many times sooner if each of its alternatives starts with a fixed character, as these do.
STRING = r'"(?:[^"\\\n]|\\[\s\S])*"' + r"|'(?<![0-9]')(?:[^'\\\n]|\\.){1,8}'"
_REST_OF_LINE = r"[^\n\\]*(?:\\(?:\r?\n)?[^\n\\]*)*"

CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "else", "endif")

_COMMENT = re.compile("//" + _REST_OF_LINE + r"|/\*[^*]*(?:\*(?!/)[^*]*)*(?:\*/|\Z)|" + STRING)
_DIRECTIVE = re.compile(rf"\n[ \t]*#[ \t]*(\w*)({_REST_OF_LINE})")
_CONTINUATION = re.compile(r"\\\r?\n")
# The compiler takes it for a line end, so it ends a comment or a directive.
_LONE_RETURN = re.compile(r"\r(?!\n)")
_TABLE_START = re.compile(r"\{[-+0-9.,a-fA-FxXuUlL\s]{256}")
_TABLE = re.compile(r"__devprof_table_(\d+)_(\d+)_\n*")


class Piece(Struct, frozen=True):
    """A directive with the text after its name, or code, which has no `directive`."""

    directive: str | None
    text: str
    start: int
    end: int


def blank(text: str) -> str:
    return "\n".join([" " * len(line) for line in text.split("\n")])


def _blank_comment(match: re.Match[str]) -> str:
    """Returns blanks for a comment. A string is matched too, and kept, as it may hold what looks like a comment."""
    if match[0].startswith("/"):
        return blank(match[0])
    return match[0]


@functools.lru_cache(maxsize=8192)
def identifiers(text: str) -> frozenset[str]:
    words = text.encode("latin-1", "replace").translate(_ONLY_WORDS).decode().split()
    return frozenset(filter(str.isidentifier, set(words)))


def table_length(identifier: str) -> int | None:
    """Returns how many numbers a table's placeholder stands for, or None if this is no placeholder."""
    match = _TABLE.match(identifier)
    if match is None:
        return None
    return int(match[2])


class SourceFile:
    """A source file: its `text`, the same without comments as `code`, and the `pieces` of that.

    Long lists of numbers, which are most of a project's text, become one placeholder each.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self.folder = os.path.dirname(name)
        self._tables: list[str] = []
        text = read_limited(path, GIB, "source file").removeprefix(b"\xef\xbb\xbf").decode("latin-1")
        if "\r" in text:
            text = _LONE_RETURN.sub("\n", text)
        self.text = self._fold_tables(text)
        self.code = _COMMENT.sub(_blank_comment, self.text)
        self.pieces: list[Piece] = []
        at = 0
        for match in _DIRECTIVE.finditer("\n" + self.code):
            # The line end before the directive is part of the match, and makes up for the one that was put first.
            start, end = match.start(), match.end() - 1
            self._add_code(at, start)
            self.pieces.append(Piece(match[1], _CONTINUATION.sub(" ", match[2]).strip(), start, end))
            at = end
        self._add_code(at, len(self.code))

    def _add_code(self, start: int, end: int) -> None:
        text = self.code[start:end]
        if text and not text.isspace():
            self.pieces.append(Piece(None, text, start, end))

    def _fold_tables(self, text: str) -> str:
        parts, at, search = [], 0, 0
        while match := _TABLE_START.search(text, search):
            end = text.find("}", match.end())
            if end < 0:
                break
            body, search = text[match.start() + 1 : end], end
            if any(mark in body for mark in '{(#/"'):
                continue
            count = body.rstrip().removesuffix(",").count(",") + 1
            parts += [text[at : match.start() + 1], f"__devprof_table_{len(self._tables)}_{count}_"]
            parts.append("\n" * body.count("\n"))
            self._tables.append(body)
            at = end
        return "".join([*parts, text[at:]])

    def unfold(self, text: str) -> bytes:
        """Turns an edited copy of `self.text` back into a file's contents."""
        return _TABLE.sub(lambda match: self._tables[int(match[1])], text).encode("latin-1")

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_number(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    def site(self, offset: int) -> str:
        return f"{self.name}:{self.line_number(offset)}"

    def line_from(self, offset: int) -> str:
        """Returns the rest of the line from an offset, comments included."""
        end = self.text.find("\n", offset)
        if end < 0:
            end = len(self.text)
        return self.text[offset:end].strip()

    def line_at(self, offset: int) -> str:
        return self.line_from(self._line_starts[self.line_number(offset) - 1])
