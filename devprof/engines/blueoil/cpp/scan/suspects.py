"""Finds, without executing anything, each place in a definition that could take memory.

A name is taken to take memory unless the project defines it or `known_names` says that it does not.
"""

import functools
import itertools
import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.known_names import ALLOCATORS, GROWING_METHODS, HOLDING_TYPES, is_harmless
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, child, children, declarators, node_type, on_one_line, text

# A name that is called, qualified, or followed by what it declares.
_IN_USE = re.compile(r"\b(\w++)(?= ?(?:[({]|::|<[^;]*>)| [A-Za-z_])", re.ASCII)
# A variable or a parameter, which may be something that can be called.
_LOCAL_VARIABLE = re.compile(r"[\w>]\s*[\s&*]\s*(\w++)\s*(?=[=,;)])|\(\s*\*\s*(\w+)\s*\)")
_FROM_STD = re.compile(r"std\s*::\s*(\w+)")
_LOCAL_TYPE = re.compile(r"(?:using|typename|class|struct|enum|namespace)[\s.]+(\w+)|typedef\s[^;]*?(\w+)\s*;")
_LETTERS = frozenset(string.ascii_letters)
_ALWAYS = ALLOCATORS | {"delete", "free"}
_FOUND_OTHERWISE = _ALWAYS | GROWING_METHODS | HOLDING_TYPES
_NAME_WRAPPERS = ("qualified_identifier", "template_type", "template_function", "template_method")
_DECLARATIONS = ("declaration", "field_declaration")


class Suspect(NamedTuple):
    """A word that could take memory, and what to tell the user unless the interpreter has accounted for it."""

    word: Node
    reason: str


def words(within: Node, names: frozenset[str] | set[str]) -> Iterator[Node]:
    """Yields each place where one of the names stands in the code, outside strings."""
    source = text(within)
    for name in sorted(names):
        at = source.find(name)
        while at >= 0:
            end = at + len(name)
            # A short name lies inside many longer ones, and the text shows that sooner than the tree.
            if source[at - 1 : at] not in _LETTERS and source[end : end + 1] not in _LETTERS:
                place = (within.start_byte + at, within.start_byte + end)
                word = within.descendant_for_byte_range(*place)
                if word is not None and word.byte_range == place and word.type != "string_content":
                    yield word
            at = source.find(name, end)


def whole_name(word: Node) -> Node:
    """The word with its qualifiers and template arguments."""
    while word.parent is not None and word.parent.type in _NAME_WRAPPERS:
        word = word.parent
    return word


def is_scope(word: Node) -> bool:
    """Whether `::` follows the word and its template arguments."""
    if word.parent is not None and word.parent.type == "template_type":
        word = word.parent
    return word == child(word.parent, "scope")


def only_refers(spelled: Node) -> bool:
    """Whether a type's name is that of a pointer or a reference here, so that no object is made."""
    owner = spelled.parent
    if owner is None:
        return False
    parts = declarators(owner)
    return bool(parts) and all(part.layer("pointer") or part.layer("reference") for part in parts)


def _is_called(name: Node) -> bool:
    if node_type(name.parent) == "field_expression" and name == child(name.parent, "field"):
        name = name.parent or name
    return name == child(name.parent, "function")


def _is_type(word: Node) -> bool:
    if word.type == "namespace_identifier":
        return True
    # In `T x(a);` and `T<a>` the grammar takes `a` for a type, though it may be a variable.
    is_bare = node_type(word.parent) in ("parameter_declaration", "type_descriptor")
    return word.type == "type_identifier" and not is_bare


def _fills(spelled: Node, name: str) -> bool:
    """Whether a vector or a string is made here with contents of any length."""
    owner = spelled.parent
    if owner is None or name == "shared_ptr":
        return False
    if owner.type in _DECLARATIONS:
        given = [part.value or child(part.layer("function"), "parameters") for part in declarators(owner)]
    elif owner.type in ("call_expression", "compound_literal_expression", "new_expression"):
        given = [child(owner, "arguments") or child(owner, "value")]
    else:
        return False
    fewest = 2 if name == "string" else 1
    return any(node_type(value).endswith("_list") and len(children(value)) >= fewest for value in given)


class SuspectFinder:
    """Finds the words that could take memory in the definitions of one program."""

    def __init__(self, program: CppProgram) -> None:
        self._program = program

    @functools.cached_property
    def _own_names(self) -> set[str]:
        """The names that the project declares outside functions, and those of its scopes."""
        names: set[str] = set()
        for document in self._program.documents.values():
            for item in document.declarations:
                names.update(item.scope)
                names.add(item.name)
                if item.template is not None:
                    names |= identifiers(text(item.template))
            # A function that is declared and not defined comes from a library, which the Makefile has to name.
            names.update(part.name for node in document.prototypes for part in declarators(node))
        return names

    def raw_allocations(self, code: Node) -> Iterator[Suspect]:
        """Yields only the calls of the allocators themselves, and no uses of containers or unknown names."""
        for word in words(code, identifiers(text(code)) & ALLOCATORS):
            is_single = text(word) == "new" and not child(word.parent, "declarator")
            if not is_single and not text(word).startswith("make_"):
                yield _unfollowed(word)

    def suspects(self, item: Declaration) -> Iterator[Suspect]:
        """Yields each word of a definition that allocates, frees, grows a container or is not known."""
        source = text(item.node)
        mentioned = identifiers(source)
        for word in words(item.node, mentioned & _ALWAYS):
            if word.type != "field_identifier" and node_type(word.parent) != "delete_method_clause":
                yield _unfollowed(word)
        for word in words(item.node, mentioned & GROWING_METHODS):
            if word.type == "field_identifier" and _is_called(whole_name(word)):
                yield _unfollowed(word)
        for word in words(item.node, mentioned & HOLDING_TYPES):
            if not is_scope(word) and not only_refers(whole_name(word)) and _fills(whole_name(word), text(word)):
                yield _unfollowed(word)
        yield from self._unknown_names(item.node, source)

    def _unknown_names(self, code: Node, source: str) -> Iterator[Suspect]:
        """Yields the uses of functions and types that are neither the project's nor known."""
        from_std = set(_FROM_STD.findall(source))
        source = on_one_line(source)  # the patterns are slow on the blanks that stand for comments
        candidates = ((identifiers(text(code)) - self._own_names) | from_std) - _FOUND_OTHERWISE
        candidates = frozenset(itertools.filterfalse(is_harmless, candidates))
        if candidates:
            candidates &= from_std.union(_IN_USE.findall(source))
        for word in words(code, candidates):
            name, spelled = text(word), whole_name(word)
            if name in from_std and _FROM_STD.findall(text(spelled))[:1] == [name]:
                if not (name == "thread" and is_scope(word)):
                    yield _unknown(word)
            elif name not in self._own_names and _makes_or_calls(word, spelled) and name not in _local_names(source):
                yield _unknown(word)


def _makes_or_calls(word: Node, spelled: Node) -> bool:
    return _is_called(spelled) or (_is_type(word) and not only_refers(spelled))


@functools.lru_cache(maxsize=8)
def _local_names(source: str) -> set[str]:
    """The types and variables that a definition itself declares."""
    return {name for pattern in (_LOCAL_TYPE, _LOCAL_VARIABLE) for match in pattern.findall(source) for name in match}


def _unfollowed(word: Node) -> Suspect:
    return Suspect(word, f"devprof does not follow this use of {text(word)}")


def _unknown(word: Node) -> Suspect:
    return Suspect(word, f"devprof does not know what {text(word)} does to memory")
