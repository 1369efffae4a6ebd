"""Fits sentences, commands and table cells to the width of a terminal."""

import re
import shlex
from collections.abc import Iterable, Sequence

from devprof.base.text import printable

_NARROWEST_COLUMN = 16
# A word, with which a size keeps its unit, and a command between backticks stays in one piece.
_WORD = re.compile(r"(?:`[^`]*`|(?<=\d) (?=(?:[KMGT]i)?B\b)|\S)+")
_BETWEEN_CLAUSES = re.compile(r"(?<=[;,:]) | (?=\([^()]* [^()]*\)(?:;|$))")


def _filled(pieces: Iterable[str], width: int) -> list[str]:
    """Joins the pieces with spaces, into as few lines as `width` allows. A longer piece gets a line of its own."""
    lines: list[str] = []
    for piece in pieces:
        if lines and len(lines[-1]) + 1 + len(piece) <= width:
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    return lines


def _words(text: str, width: int) -> list[str]:
    return [part for word in _WORD.findall(text) for part in (word.split() if len(word) > width else [word])]


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Returns the lines of a text, each after `indent`. A path is never split, however long it is."""
    room = width - len(indent)
    return [indent + line for line in _filled(_words(text, room), room)]


def wrapped_at_clauses(text: str, width: int) -> list[str]:
    """Returns the lines of a sentence, broken between its clauses where those are short enough."""
    clauses = _BETWEEN_CLAUSES.split(text)
    return _filled((line for clause in clauses for line in wrapped(clause, width)), width)


def command_lines(command: str, width: int, indent: str) -> list[str]:
    """Returns a command as lines that a shell reads as one, with a backslash at the end of all but the last."""
    lines = [command]
    if len(indent + command) > width:
        try:
            lines = _filled(map(shlex.quote, shlex.split(command)), width - len(indent) - len("   \\"))
        except ValueError:  # a stored result may hold anything
            lines = [command]
    shown = [printable(line).replace("\n", "\\n") for line in lines]
    return (indent + f" \\\n{indent}  ".join(shown)).split("\n")


def shortened(text: str, width: int) -> str:
    """Returns the text with its middle left out if it is too wide. Names and paths differ most at their ends."""
    if len(text) <= width:
        return text
    start = (width - len("...")) // 2
    return f"{text[:start]}...{text[start + len('...') - width :]}"


def narrowed(widths: Sequence[int], room: int) -> list[int]:
    """Returns the widths of a table's columns, with the widest cut down until all fit in `room`, if they can."""
    most = max(widths, default=0)
    while most > _NARROWEST_COLUMN and sum(min(width, most) for width in widths) > room:
        most -= 1
    return [min(width, most) for width in widths]
