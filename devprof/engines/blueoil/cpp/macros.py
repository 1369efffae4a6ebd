"""Macro definitions and their expansion."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from devprof.engines.blueoil.cpp.source import STRING
from devprof.errors import InputError

_TOKEN = re.compile(STRING + r"|\.?[0-9][\w.']*|([A-Za-z_]\w*)", re.ASCII)
_ARGUMENT_MARK = re.compile(STRING + r"|[(),]")
_OPENING = re.compile(r"\s*\(")
_BODY_TOKEN = re.compile(STRING + r"|\s*##\s*|#\s*\w+|\w+|[\s\S]", re.ASCII)
_MOST_TEXT = 1 << 20
_MOST_DEPTH = 100


class Macro(NamedTuple):
    parameters: tuple[str, ...] | None
    body: str


def parse_definition(text: str) -> tuple[str, Macro] | None:
    match = re.match(r"(\w+)(?:\(([^)]*)\))?([\s\S]*)", text)
    if not match:
        return None
    names = None if match[2] is None else tuple(re.findall(r"\w+|\.\.\.", match[2]))
    return match[1], Macro(names, match[3].strip())


def _arguments(text: str, start: int) -> tuple[list[str], int] | None:
    opening = _OPENING.match(text, start)
    if not opening:
        return None
    found, depth, at = [], 0, opening.end()
    for mark in _ARGUMENT_MARK.finditer(text, at):
        if depth == 0 and mark[0] in ",)":
            found.append(text[at : mark.start()].strip())
            at = mark.end()
            if mark[0] == ")":
                return found, at
        else:
            depth += (mark[0] == "(") - (mark[0] == ")")
    return None


class Expander:
    def __init__(self, macros: dict[str, Macro]) -> None:
        self._macros = macros
        self._work = 0

    def expansions(
        self, text: str, hidden: frozenset[str] = frozenset(), depth: int = 0
    ) -> Iterator[tuple[int, int, str]]:
        """The start, end and replacement of each use of a macro in `text`."""
        at = 0
        while match := _TOKEN.search(text, at):
            at, name = match.end(), match[1]
            macro = self._macros.get(name) if name not in hidden else None
            if macro is None:
                continue
            self._work = self._work + len(macro.body) + 16 if depth else 0
            if depth > _MOST_DEPTH or self._work > _MOST_TEXT:
                raise InputError(f"The macro {name} expands without a reasonable end.", "Check its definition.")
            body = macro.body
            if macro.parameters is not None:
                call = _arguments(text, at)
                if call is None:
                    continue
                body, at = self._substitute(macro.parameters, body, call[0], hidden, depth), call[1]
            yield match.start(), at, self.expand(body, hidden | {name}, depth + 1)

    def expand(self, text: str, hidden: frozenset[str] = frozenset(), depth: int = 0) -> str:
        parts, at = [], 0
        for start, end, replacement in self.expansions(text, hidden, depth):
            parts += [text[at:start], f" {replacement} "]
            at = end
        self._work += len(text)
        return "".join([*parts, text[at:]])

    def _substitute(
        self, names: tuple[str, ...], body: str, arguments: list[str], hidden: frozenset[str], depth: int
    ) -> str:
        given = dict(zip(names, arguments, strict=False))
        if "..." in names:
            given["__VA_ARGS__"] = ", ".join(arguments[len(names) - 1 :])
        tokens = _BODY_TOKEN.findall(body)
        parts = []
        for index, token in enumerate(tokens):
            if token.strip() == "##":
                continue
            if token[0] == "#":
                parts.append('"..."')  # the contents of a string never decide a size
            elif token in given:
                pasted = any(near.strip() == "##" for near in tokens[max(0, index - 1) : index + 2])
                parts.append(given[token] if pasted else self.expand(given[token], hidden, depth + 1))
            else:
                parts.append(token)
        return "".join(parts)
