"""Finds the arrays that are large, or of unknown size, and lie on a stack or inside an object."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter
from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.scan.suspects import Suspect
from devprof.engines.blueoil.cpp.source import identifiers, table_length
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    child,
    children,
    declarators,
    first_child,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import Integer, Type, Unknown

# A smaller one disappears in the estimate's tolerance.
LARGE_FROM = 32 * 1024
_MOST_SMALL_BYTES = 2 * LARGE_FROM
_LARGEST_ELEMENT = 16
# What may be the declarator of an array: a name after a type, a star or a comma, and then a bracket.
# It is spelled backwards, since a pattern that starts with the bracket is found many times sooner.
_DECLARED_BACKWARDS = re.compile(r"\[\s*\w+(?:\s+[\w>]|\s*[*,])")
_STANDARD_ARRAY = re.compile(r"array\s*<")
# The bracket before the length of a container.
_SIZED_CONTAINER = re.compile(r"(?:\bvector\s*<[^;(]*>\s*\w*|\b(?:resize|reserve|assign))\s*\(")
_CONSTANTS = ("alias_declaration", "type_definition")


def _declaration_at(code: Node, offset: int) -> Node | None:
    """The declaration of variables whose type or declarator lies at this offset."""
    node = code.descendant_for_byte_range(offset, offset + 1)
    while node is not None and node.type not in ("declaration", "field_declaration"):
        if node.type.endswith(("expression", "statement", "parameter_declaration")) or node == code:
            return None
        node = node.parent
    return node


def _earlier_constants(declaration: Node, function: Node) -> list[Node]:
    """The local constants and aliases that the declaration's size is written with, in their order."""
    found, needed = [], set(identifiers(text(declaration)))
    node: Node | None = declaration
    while node is not None and node != function:
        earlier = node.prev_named_sibling
        if earlier is None:
            node = node.parent
            continue
        if earlier.type in (*_CONSTANTS, "declaration"):
            names = {part.name for part in declarators(earlier)} | {text(child(earlier, "name"))}
            if not names.isdisjoint(needed):
                found.append(earlier)
                needed |= identifiers(text(earlier))
        node = earlier
    return found[::-1]


def _calls_itself(item: Declaration, unit: TranslationUnit) -> bool:
    """Whether a function is recursive. One with overloads is taken to call another of those."""
    if item.kind != "function" or item.name not in identifiers(text(item.body)):
        return False
    return len(unit.named(item.name)) == 1 and f"{item.name}(" in text(item.body)


class ArrayFinder:
    """Finds large arrays, with sizes worked out from constants alone. `aliases` are the names of array types."""

    def __init__(self, interpreter: Interpreter, aliases: set[str]) -> None:
        self._interpreter = interpreter
        self._aliases = aliases

    def suspects(self, item: Declaration, unit: TranslationUnit, excused: frozenset[str]) -> Iterator[Suspect]:
        """Yields the large arrays that a function, a member or a variable declares, unless they are `excused`."""
        small_bytes = 0
        for declaration in self._declarations(item.node):
            for part in declarators(declaration):
                if (
                    part.name in excused
                    or part.layer("reference")
                    or (part.layer("pointer") and not part.layer("array"))
                ):
                    continue
                size = self._size(item, unit, declaration, part)
                if size is None:
                    yield Suspect(part.layer("array") or declaration, f"the size of the array {part.name} is not known")
                elif size and _calls_itself(item, unit):
                    yield Suspect(
                        part.layer("array") or declaration, f"each level of a recursion has its own {part.name}"
                    )
                elif size >= LARGE_FROM:
                    reason = f"devprof does not know how much of the {size:,} bytes of {part.name} is used, or when"
                    yield Suspect(part.layer("array") or declaration, reason)
                elif size and (small_bytes := small_bytes + size) >= _MOST_SMALL_BYTES:
                    reason = f"with {part.name}, the arrays of {item.name} add up to {small_bytes:,} bytes"
                    yield Suspect(part.layer("array") or declaration, reason)

    def large_containers(self, item: Declaration, unit: TranslationUnit) -> Iterator[Suspect]:
        """Yields each place where a definition gives a container a large length that is a constant."""
        interpreter = self._interpreter
        for match in _SIZED_CONTAINER.finditer(text(item.node)):
            end = item.node.start_byte + match.end()
            bracket = item.node.descendant_for_byte_range(end - 1, end)
            length = first_child(bracket.parent) if bracket else None
            if length is None or interpreter.program.may_allocate(text(length)):
                continue
            value = None
            with interpreter.state.inside(item, unit, {}), interpreter.guarded(length):
                value = interpreter.evaluate(length)
            if isinstance(value, Integer) and value.value * _LARGEST_ELEMENT >= _MOST_SMALL_BYTES:
                yield Suspect(length, f"devprof does not follow this container of {value.value:,} elements")

    def _declarations(self, code: Node) -> list[Node]:
        source = text(code)
        offsets = [len(source) - 1 - match.start() for match in _DECLARED_BACKWARDS.finditer(source[::-1])][::-1]
        offsets += [match.start() for match in _STANDARD_ARRAY.finditer(source)]
        for alias in self._aliases & identifiers(source):
            offsets += [match.start() for match in re.finditer(rf"\b{alias}\b", source)]
        found = (_declaration_at(code, code.start_byte + offset) for offset in offsets)
        return [node for node in dict.fromkeys(found) if node is not None and "extern" not in specifiers(node)]

    def _size(self, item: Declaration, unit: TranslationUnit, declaration: Node, part: Declarator) -> int | None:
        brackets = part.layer("array")
        if brackets and not child(brackets, "size") and len(part.layers) <= 2:
            elements = children(part.value)
            return _LARGEST_ELEMENT * (table_length(text(elements[0]) if elements else "") or len(elements))
        interpreter = self._interpreter
        kind = Type("unknown", "")
        with interpreter.state.inside(item, unit, {}), interpreter.guarded(declaration):
            interpreter.state.frame.scopes.append({})
            if item.kind == "function":
                self._declare_constants(_earlier_constants(declaration, item.node))
            kind = interpreter.types.declared_type(declaration, part)
            if kind.size is None and brackets is not None and item.template is not None:
                return self._size_of_any_number(part)
        if kind.kind != "array":
            return 0
        return kind.size

    def _declare_constants(self, statements: list[Node]) -> None:
        interpreter = self._interpreter
        for statement in statements:
            is_constant = not specifiers(statement).isdisjoint(("const", "constexpr"))
            if (is_constant or statement.type in _CONSTANTS) and not interpreter.program.may_allocate(text(statement)):
                interpreter.execute(statement)
            else:
                for part in declarators(statement):
                    interpreter.state.frame.scopes[-1][part.name] = Unknown(f"{part.name} is not a constant")

    def _size_of_any_number(self, part: Declarator) -> int | None:
        """Returns the most bytes of a template's array, if its lengths are known and only its element is not."""
        size = _LARGEST_ELEMENT
        for layer in part.layers:
            if "array" in layer.type:
                length = getattr(self._interpreter.evaluate(child(layer, "size")), "value", None)
                if not isinstance(length, int):
                    return None
                size *= length
        return size
