"""Gives variables their first values: locals where they are declared, and statics when they are first needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import ZERO
from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.interpreter.expressions import argument_value, argument_values
from devprof.engines.blueoil.cpp.interpreter.heap import name_allocation
from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.source import identifiers, table_length
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    Document,
    child,
    children,
    declarators,
    first_child,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    NULL,
    CppValue,
    Integer,
    Items,
    Pointer,
    StaticArray,
    Type,
    Unknown,
    borrowed,
)

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter


_SINGLE_OBJECTS = frozenset({"new", "make_unique"})
_ROUND_BRACKETS = ("argument_list", "parameter_list")


def _is_defined_elsewhere(variable: Declaration) -> bool:
    return "extern" in specifiers(variable.node) and variable.initialiser is None


def _initialiser(part: Declarator) -> Node | None:
    """Returns what follows the variable's name. The grammar takes `T x(a);` for the declaration of a function."""
    if brackets := part.layer("function"):
        return child(brackets, "parameters")
    return part.value


def _referred(given: Node) -> Node:
    """The expression that a reference is bound to."""
    if given.type in _ROUND_BRACKETS:
        return first_child(given) or given
    return given


def _are_weights(elements: list[Node]) -> bool:
    """Whether a list is so long that its numbers are data, which decide no size."""
    if not elements:
        return False
    return len(elements) > 64 or bool(table_length(text(elements[0])))


def _is_zeroed_array(part: Declarator) -> bool:
    """Whether a static is an array with no value, or with one as short as `{0}`."""
    return part.layer("array") is not None and len(text(part.value)) < 5


def _unset(name: str, kind: Type) -> CppValue:
    if kind.kind == "array":
        return Items({}, kind)
    return Unknown(f"{name} is not set", kind)


def declare(interp: Interpreter, node: Node) -> None:
    """Executes a declaration or a typedef inside a function."""
    for part in declarators(node):
        if node.type == "type_definition":
            value: CppValue = interp.types.declared_type(node, part)
        elif specifiers(node).isdisjoint(("static", "thread_local")):
            value = initial_value(interp, node, part)
            name_allocation(value, part.name, final=False)
        else:
            slot = interp.store.local_static_slot(node)
            if part.name not in slot:
                slot[part.name] = _static_variable(interp, node, part)
            interp.state.frame.scopes[0] = interp.state.frame.scopes[0] | {part.name: slot[part.name]}
            continue
        interp.state.frame.scopes[-1][part.name] = value
        if part.layer("reference"):
            interp.state.frame.references.add(part.name)


def initial_value(interp: Interpreter, node: Node, part: Declarator) -> CppValue:
    """The value that the declaration `node` gives to one of its variables."""
    kind, given = interp.types.declared_type(node, part), _initialiser(part)
    interp.coverage.follow_type(child(node, "type"), kind)
    if given is None:
        if kind.kind in ("class", "owner", "vector"):
            return interp.construct(kind, node, [], braces=False)
        return _unset(part.name, kind)
    arguments = children(given)
    if kind.kind == "array" and _are_weights(arguments):
        return Items({}, kind)
    if part.layer("reference"):
        return _bind_reference(interp, node, _referred(given))
    if given.type in (*_ROUND_BRACKETS, "initializer_list") and kind.kind != "unknown":
        return interp.construct(kind, node, arguments, braces=given.type == "initializer_list")
    if given.type in _ROUND_BRACKETS:
        return _of_unknown_type(interp, kind, argument_values(interp, arguments))
    return coerce(interp.types, interp.evaluate(given), kind)


def _bind_reference(interp: Interpreter, declaration: Node, referred: Node) -> CppValue:
    """Returns the value of a new reference.

    A reference to a number or a pointer gets a copy, so the original becomes unknown unless the reference is const.
    """
    value = argument_value(interp, referred)
    if "const" not in specifiers(declaration):
        interp.store.forget(referred, "may be changed through a reference")
    return borrowed(value)


def _of_unknown_type(interp: Interpreter, kind: Type, values: list[CppValue]) -> CppValue:
    if len(values) == 1:
        return coerce(interp.types, values[0], kind)
    return Unknown(f"{kind.name} is not known", kind)


def static_value(
    interp: Interpreter, declaration: Declaration, unit: TranslationUnit, bindings: dict[str, CppValue]
) -> CppValue:
    """The present value of a static variable or an enumerator, which is initialised on first use."""
    name = declaration.name
    if _is_defined_elsewhere(declaration):
        definition = _definition_of(interp, declaration)
        if definition is None:
            return Unknown(f"{name} is defined elsewhere")
        declaration, unit = definition
    slot = interp.store.static_slot(declaration, unit, bindings)
    if name not in slot:
        slot[name] = Unknown(f"{name} depends on itself")
        with interp.state.as_at_start_up(), interp.state.inside(declaration, unit, bindings):
            if declaration.kind == "enumerator":
                slot[name] = _value_in_enum(interp, declaration.node)
            else:
                slot[name] = _first_value(interp, declaration)
    return slot[name]


def _definition_of(interp: Interpreter, extern: Declaration) -> tuple[Declaration, TranslationUnit] | None:
    for other, home in interp.program.definitions.get(extern.name, ()):
        if other.kind == "variable" and other.scope == extern.scope and not _is_defined_elsewhere(other):
            return other, home
    return None


def _value_in_enum(interp: Interpreter, node: Node) -> CppValue:
    """Returns an enumerator's value, counted on from the last one that is given a value."""
    offset = 0
    while not child(node, "value") and node.prev_named_sibling:
        node, offset = node.prev_named_sibling, offset + 1
    given = child(node, "value")
    first = interp.evaluate(given) if given else ZERO
    if isinstance(first, Integer):
        return Integer(first.value + offset, first.type)
    return first


def _first_value(interp: Interpreter, variable: Declaration) -> CppValue:
    assert variable.declarator
    value = _static_variable(interp, variable.node, variable.declarator)
    constant = not specifiers(variable.node).isdisjoint(("const", "constexpr"))
    if isinstance(value, Integer) and not constant and interp.program.is_assigned(variable.name):
        return Unknown(f"{variable.name} is changed at run time", value.type)
    return value


def _static_variable(interp: Interpreter, node: Node, part: Declarator) -> CppValue:
    if _is_zeroed_array(part):
        kind = interp.types.declared_type(node, part)
        element = interp.types.resolve(child(node, "type"))
        if kind.size and element.size:
            interp.store.static_arrays.append(StaticArray(part.name, kind.size, element.size))
            if "thread_local" not in specifiers(node):
                interp.coverage.follow(part.layer("array"))
            return Pointer(interp.store.static_arrays[-1], element=element)
    uncertainty = ""
    if "thread_local" in specifiers(node):
        uncertainty = "each thread has its own"
    with interp.state.uncertain(uncertainty):
        value = initial_value(interp, node, part)
    name_allocation(value, part.name, final=True)
    if isinstance(value, Unknown) and part.value is None and part.layer("pointer"):
        return NULL
    return value


def start_up(interp: Interpreter) -> None:
    """Runs the initialisers of the static variables that may allocate, in link order."""
    for unit in interp.program.units:
        for document in unit.documents:
            for item in _made_at_start_up(interp, document):
                with interp.state.inside(item, unit, {}), interp.guarded(item.node):
                    static_value(interp, item, unit, {})


def _made_at_start_up(interp: Interpreter, document: Document) -> list[Declaration]:
    known = interp.program.made_at_start_up
    if document not in known:
        known[document] = [item for item in document.declarations if _matters_at_start_up(interp, item)]
    return known[document]


def _may_take_memory(interp: Interpreter, code: str) -> bool:
    """Whether the code may allocate. Unlike `may_allocate`, it counts single objects too."""
    return interp.program.may_allocate(code) or not _SINGLE_OBJECTS.isdisjoint(identifiers(code))


def _matters_at_start_up(interp: Interpreter, item: Declaration) -> bool:
    part = item.declarator
    if item.kind != "variable" or part is None or item.template or "extern" in specifiers(item.node):
        return False
    if part.layer("array") and text(part.value) in ("", "{}", "{0}"):
        return True
    return _may_take_memory(interp, text(item.node))
