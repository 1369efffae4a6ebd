"""Explains each term of a document once, where a format first shows it."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Definition(NamedTuple):
    """A term and its meaning. `pattern` finds the term, in any of its forms."""

    term: str
    meaning: str
    pattern: str


class Glossary:
    """Remembers which terms one report has yet to explain."""

    def __init__(self, definitions: Sequence[Definition]) -> None:
        self._waiting = definitions

    def new_in(self, text: str) -> list[Definition]:
        """Returns the definitions of the terms in `text` that no earlier call has returned."""
        found = [definition for definition in self._waiting if re.search(rf"\b({definition.pattern})\b", text)]
        self._waiting = [definition for definition in self._waiting if definition not in found]
        return found

    def aside(self, text: str) -> str:
        """Returns those definitions as one remark in brackets, which is empty if there are none."""
        meanings = [f"{definition.term}: {definition.meaning}" for definition in self.new_in(text)]
        return f"({'; '.join(meanings)})" if meanings else ""
