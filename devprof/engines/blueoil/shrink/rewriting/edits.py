"""Changes to source files that leave the original lines in place, for the builds that keep them."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from devprof.base.ranges import Range
from devprof.engines.blueoil.cpp.source import SourceFile

SWITCH = "NETWORK_ARENA"
_COMMENT_WIDTH = 110
_REST_OF_LINE = re.compile(r"[ \t]*(//[^\n\\]*)?\r?(\n|\Z)")


class TextEdit(NamedTuple):
    """A replacement of a range of text; an insertion if the range is empty."""

    start: int
    end: int
    text: str


def applied(text: str, edits: Iterable[TextEdit], within: Range | None = None) -> str:
    """The text, or a range of it, with those of the edits that lie there."""
    at, end = within or (0, len(text))
    parts = []
    for edit in sorted(edits):
        if at <= edit.start and edit.end <= end:
            parts += [text[at : edit.start], edit.text]
            at = edit.end
    return "".join([*parts, text[at:end]])


def comment(text: str, indent: str = "") -> str:
    prefix = f"{indent}// "
    return textwrap.fill(text, _COMMENT_WIDTH, initial_indent=prefix, subsequent_indent=prefix) + "\n"


def indented(lines: str, indent: str) -> str:
    return "".join(indent + line for line in lines.splitlines(keepends=True))


def indent_at(file: SourceFile, offset: int) -> str:
    line = file.text[file.text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip())]


def lines_before(file: SourceFile, offset: int, lines: str) -> TextEdit:
    """Returns an edit that inserts whole lines before the code at `offset`."""
    line_start = file.text.rfind("\n", 0, offset) + 1
    if file.text[line_start:offset].strip():
        return TextEdit(offset, offset, "\n" + lines)
    return TextEdit(line_start, line_start, lines)


def lines_after(file: SourceFile, offset: int, lines: str) -> TextEdit:
    """Returns an edit that inserts whole lines after the code that ends at `offset`."""
    rest = _REST_OF_LINE.match(file.text, offset)
    if rest is None or not rest[2]:
        return TextEdit(offset, offset, "\n" + lines)
    return TextEdit(rest.end(), rest.end(), lines)


def with_arena(lines: str) -> str:
    return f"#if {SWITCH}\n{lines}#endif\n"


def instead_of(file: SourceFile, place: Range, lines: str) -> list[TextEdit]:
    """Returns the edits by which `lines` take the place of the code in builds that have the arena."""
    opening = f"#if {SWITCH}\n{lines}#else\n" if lines else f"#if !{SWITCH}\n"
    return [lines_before(file, place[0], opening), lines_after(file, place[1], "#endif\n")]


def include(file: SourceFile, header: str) -> TextEdit:
    """Returns an edit that includes a header after the file's opening comment and its include guard."""
    directives = [piece.directive for piece in file.pieces[:2]]
    line = f"#include {header}\n"
    if directives == ["ifndef", "define"]:
        return lines_after(file, file.pieces[1].end, line)
    if directives[:1] == ["pragma"]:
        return lines_after(file, file.pieces[0].end, line)
    return lines_before(file, len(file.code) - len(file.code.lstrip()), line)


class Rewrites:
    """The edits of several files. One that is asked for twice, as for two targets, is made once."""

    def __init__(self) -> None:
        self._files: dict[str, SourceFile] = {}
        self._edits: dict[str, dict[TextEdit, None]] = defaultdict(dict)

    def add(self, file: SourceFile, *edits: TextEdit) -> None:
        self._files.setdefault(file.name, file)
        self._edits[file.name] |= dict.fromkeys(edits)

    def add_first(self, file: SourceFile, edit: TextEdit) -> None:
        """Adds an insertion that goes before any other at its place."""
        self.add(file)
        self._edits[file.name] = {edit: None} | self._edits[file.name]

    def adds(self, file: SourceFile, word: str) -> bool:
        return any(word in edit.text for edit in self._edits[file.name])

    def added_text(self) -> str:
        return "".join(edit.text for edits in self._edits.values() for edit in edits)

    @property
    def files(self) -> list[SourceFile]:
        return list(self._files.values())

    def _content(self, file: SourceFile) -> bytes:
        """Returns a file with its edits made.

        Insertions at one place keep the order in which they came. New lines end as the file's own do.
        """
        line_end = "\r\n" if "\r\n" in file.text else "\n"
        joined: dict[Range, str] = defaultdict(str)
        for edit in self._edits[file.name]:
            joined[edit.start, edit.end] += re.sub(r"\r?\n", line_end, edit.text)
        return file.unfold(applied(file.text, (TextEdit(*place, text) for place, text in joined.items())))

    def contents(self) -> dict[str, bytes]:
        return {name: self._content(file) for name, file in self._files.items()}
