"""Macro definitions and their expansion."""

import functools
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
    """A macro's definition. `parameters` is None for one that is used without brackets."""

    parameters: tuple[str, ...] | None
    body: str


@functools.lru_cache(maxsize=4096)
def parse_definition(text: str) -> tuple[str, Macro] | None:
    """The name and macro that the text after `#define` gives."""
    match = re.match(r"(\w+)(?:\(([^)]*)\))?([\s\S]*)", text)
    if not match:
        return None
    name, parameters, body = match.groups()
    if parameters is None:
        return name, Macro(None, body.strip())
    return name, Macro(tuple(re.findall(r"\w+|\.\.\.", parameters)), body.strip())


def _arguments(text: str, start: int) -> tuple[list[str], int] | None:
    """The arguments in the brackets at `start`, and the offset after them; None if there are no brackets."""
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
        elif mark[0] == "(":
            depth += 1
        elif mark[0] == ")":
            depth -= 1
    return None


def _is_pasted(tokens: list[str], index: int) -> bool:
    return any(near.strip() == "##" for near in tokens[max(0, index - 1) : index + 2])


class Expander:
    """Replaces the macros in a text. `hidden` names those being replaced, which do not expand in themselves."""

    def __init__(self, macros: dict[str, Macro]) -> None:
        self._macros = macros
        self._work = 0

    def expansions(
        self, text: str, hidden: frozenset[str] = frozenset(), depth: int = 0
    ) -> Iterator[tuple[int, int, str]]:
        """The start, end and replacement of each use of a macro in `text`."""
        at = 0
        for match in _TOKEN.finditer(text):
            name = match[1]
            if name not in self._macros or name in hidden or match.start() < at:
                continue
            at, macro = match.end(), self._macros[name]
            self._count_work(name, macro, depth)
            body = macro.body
            if macro.parameters is not None:
                call = _arguments(text, at)
                if call is None:
                    continue
                arguments, at = call
                body = self._substitute(macro.parameters, body, arguments, hidden, depth)
            yield match.start(), at, self.expand(body, hidden | {name}, depth + 1)

    def _count_work(self, name: str, macro: Macro, depth: int) -> None:
        """Raises InputError if one use of a macro in the source expands to too much text, or too deeply."""
        if depth == 0:
            self._work = 0
        else:
            self._work += len(macro.body) + 16
        if depth > _MOST_DEPTH or self._work > _MOST_TEXT:
            raise InputError(f"The macro {name} expands without a reasonable end.", "Check its definition.")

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
            elif token not in given:
                parts.append(token)
            elif _is_pasted(tokens, index):
                parts.append(given[token])
            else:
                parts.append(self.expand(given[token], hidden, depth + 1))
        return "".join(parts)
