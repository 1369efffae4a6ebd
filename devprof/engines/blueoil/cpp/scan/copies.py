"""Finds where an object that holds memory may be copied, which no call in the source shows."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.known_names import HOLDING_TYPES
from devprof.engines.blueoil.cpp.program import CppProgram, allocates
from devprof.engines.blueoil.cpp.scan.suspects import Suspect, is_scope, whole_name, words
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    child,
    children,
    declarators,
    name_parts,
    node_type,
    parameter_declarator,
    parameters,
    text,
)

_DECLARING = ("declaration", "field_declaration", "parameter_declaration", "optional_parameter_declaration")
# An expression in one of these is looked at, and not copied.
_LOOKING = (
    "binary_expression",
    "condition_clause",
    "decltype",
    "field_expression",
    "for_range_loop",
    "sizeof_expression",
    "subscript_expression",
    "unary_expression",
    "pointer_expression",
    "delete_expression",
)
_NOT_COPYING = ("move", "forward", "begin", "end", "size", "stoi", "stol", "stoul", "stof", "stod", "runtime_error")


def _declaration_around(word: Node) -> Node | None:
    """The declaration in whose type the word stands."""
    node = word
    while node.parent is not None and node.parent.type not in (*_DECLARING, "compound_statement"):
        node = node.parent
    if node == child(node.parent, "type"):
        return node.parent
    return None


def _is_returned_local(value: Node, function: Declaration) -> bool:
    declared = re.search(rf"[\w>]\s+{re.escape(text(value))}\s*[;=({{]", text(function.body))
    return value.type == "identifier" and declared is not None and "static" not in text(function.body)


class CopyFinder:
    """Finds the copies of objects that hold memory. A variable is one if its type's text names a type that does."""

    def __init__(self, program: CppProgram, declarations: Iterable[Declaration]) -> None:
        self._program = program
        self._types = set(HOLDING_TYPES)
        # The members, globals and functions whose values hold memory, and those among them whose elements do too.
        self._variables: set[str] = set()
        self._nested: set[str] = set()
        # The functions among them, which return a reference.
        self._getters: set[str] = set()
        listed = list(declarations)
        self._types |= {item.name for item in listed if self._allocates_when_made(item)}
        while self._add_holders(listed):
            pass

    @staticmethod
    def _allocates_when_made(item: Declaration) -> bool:
        return item.kind == "function" and item.scope[-1:] == (item.name,) and allocates(text(item.node))

    def _add_holders(self, declarations: list[Declaration]) -> bool:
        """Adds the types and variables that hold memory, and returns whether a type was new, as others may follow."""
        known = len(self._types)
        for item in declarations:
            if item.kind not in ("alias", "member", "variable", "function") or not self._holds(item.node):
                continue
            if item.kind == "alias":
                self._types.add(item.name)
                continue
            if item.kind == "member":
                self._types.add(item.scope[-1].split("<")[0])
            if item.kind != "function":
                self._add_variable(item.node, item.name, self._variables)
            elif item.declarator and item.declarator.layer("reference"):
                self._getters.add(item.name)
                self._variables.add(item.name)
        return len(self._types) > known

    def _holds(self, declaration: Node) -> bool:
        spelled = text(child(declaration, "type"))
        if spelled == "auto":
            spelled = " ".join(text(part.value) for part in declarators(declaration))
        return not self._types.isdisjoint(identifiers(spelled)) and "unique_ptr" not in spelled

    def _add_variable(self, declaration: Node, name: str, variables: set[str]) -> None:
        part = next((part for part in declarators(declaration) if part.name == name), None)
        if part is not None and part.layer("pointer"):
            variables.add("*" + name)
            return
        variables.add(name)
        inner = text(child(declaration, "type")).partition("<")[2]
        if not self._types.isdisjoint(identifiers(inner)) or (part is not None and part.layer("array")):
            self._nested.add(name)

    def _local_holders(self, function: Node) -> set[str]:
        found: set[str] = set()
        for word in words(function, identifiers(text(function)) & self._types):
            declaration = _declaration_around(word)
            if declaration is not None and not is_scope(word):
                for part in declarators(declaration):
                    self._add_variable(declaration, part.name, found)
        for name, value in re.findall(r"\bauto\s*&*\s*(\w+)\s*[=:]([^;]*)", text(function)):
            if self._gives_holder(value.strip(), found):
                found.add(name)
        return found

    def _gives_holder(self, value: str, local: set[str]) -> bool:
        """Whether an `auto` variable with this value holds memory."""
        if not self._types.isdisjoint(identifiers(value.partition("(")[0])) or "make_shared" in value:
            return True
        last = re.fullmatch(r"(?:.*\W)?(\w+)", value)
        if last and (last[1] in local or last[1] in self._variables):
            return True
        called = self._program.functions(value.partition("(")[0].strip())
        return any(self._holds(callee.function.node) for callee in called)

    def suspects(self, item: Declaration) -> Iterator[Suspect]:
        mentioned = identifiers(text(item.node))
        holders = self._variables
        if holders and item.kind == "function":
            holders = holders - {parameter_declarator(parameter).name for parameter in parameters(item)}
        if (
            item.kind == "function" and not (mentioned.isdisjoint(self._types) and mentioned.isdisjoint(holders))
        ) or "make_shared" in mentioned:
            holders = holders | self._local_holders(item.node)
        for word in words(item.node, {name.lstrip("*") for name in holders} & mentioned):
            value = self._whole_value(word, through_pointer=text(word) not in holders)
            if value is not None and self._may_grow_or_copy(value, item):
                yield Suspect(word, f"{text(word)} holds memory, and devprof does not follow what becomes of it here")

    def _whole_value(self, word: Node, *, through_pointer: bool) -> Node | None:
        """The expression that stands for the object itself, or for an element that holds memory."""
        value = whole_name(word)
        if value == child(value.parent, "field"):
            value = value.parent or value
        if value == child(value.parent, "function"):
            if text(word) not in self._getters:
                return None
            value = value.parent or value
        if through_pointer or (text(word) in self._nested and node_type(value.parent) == "subscript_expression"):
            if node_type(value.parent) not in ("pointer_expression", "subscript_expression"):
                return None
            value = value.parent or value
        while value.parent is not None and value.parent.type == "parenthesized_expression":
            value = value.parent
        return value

    def _may_grow_or_copy(self, value: Node, item: Declaration) -> bool:
        user = value.parent
        if user is None or value == child(user, "declarator") or user.type == "reference_declarator":
            return False
        if user.type in _DECLARING:
            return value == child(user, "default_value")
        if user.type in _LOOKING:
            return text(child(user, "operator")) in ("+", ">>")
        if user.type == "assignment_expression" and value == child(user, "left"):
            return text(child(user, "operator")) != "=" or "__devprof_table" in text(user)
        if user.type == "init_declarator":
            return "reference" not in node_type(child(user, "declarator"))
        if user.type == "return_statement":
            returns_reference = item.declarator is not None and item.declarator.layer("reference") is not None
            return not returns_reference and not _is_returned_local(value, item)
        if user.type == "argument_list":
            return not self._is_passed_by_reference(value, user)
        return True

    def _is_passed_by_reference(self, argument: Node, arguments: Node) -> bool:
        function = child(arguments.parent, "function")
        if function is None:
            return False
        name = name_parts(child(function, "field") or function)[-1].name
        if name in _NOT_COPYING:
            return True
        index = children(arguments).index(argument)
        taking = [parameters(item) for item, _ in self._program.definitions.get(name, ()) if item.kind == "function"]
        listed = [declared[index] for declared in taking if index < len(declared)]
        return bool(listed) and all(parameter_declarator(parameter).layer("reference") for parameter in listed)
