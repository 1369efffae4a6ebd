"""The terms of a report, each explained once, where it first appears."""

import re
from typing import NamedTuple


class Definition(NamedTuple):
    """`pattern` finds the term, in any of its forms."""

    term: str
    meaning: str
    pattern: str


_DEFINITIONS = (
    Definition("RSS or resident", "really in RAM", r"RSS|[Rr]esident"),
    Definition("heap", "what malloc and new hand out", r"[Hh]eap"),
    Definition("requested", "asked for, whether in RAM or not", r"[Rr]equested"),
    Definition("anonymous", "with no file behind it, so the kernel cannot drop it", r"[Aa]nonymous"),
    Definition("mapping", "memory taken with mmap", r"mappings?"),
    Definition("site", "the function that asked for the memory", r"sites?"),
    Definition("ledger", "every resident byte, under one label each", r"[Ll]edger"),
    Definition("hooks", "devprof's code inside the program", r"hooks"),
    Definition("activations", "the outputs of the layers", r"[Aa]ctivations?"),
    Definition("arena", "one block that the layers take turns in", r"arena"),
    Definition("slot", "a place in the arena", r"slots?"),
    Definition("touched", "read or written by an inference", r"touched"),
    Definition("page tables", "the kernel's map of a process's memory", r"page tables"),
    Definition("CMA", "memory set aside for devices", r"CMA"),
)


class Glossary:
    """Remembers which terms one report has explained."""

    def __init__(self) -> None:
        self._waiting = list(_DEFINITIONS)

    def new_in(self, *texts: str) -> list[Definition]:
        """The terms of `texts` that no earlier call has returned."""
        text = "\n".join(texts)
        found = [definition for definition in self._waiting if re.search(rf"\b({definition.pattern})\b", text)]
        self._waiting = [definition for definition in self._waiting if definition not in found]
        return found

    def aside(self, *texts: str) -> str:
        """The same, as a remark in brackets; empty if there are none."""
        meanings = [f"{definition.term}: {definition.meaning}" for definition in self.new_in(*texts)]
        return f"({'; '.join(meanings)})" if meanings else ""
