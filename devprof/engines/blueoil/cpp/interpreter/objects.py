"""Makes objects by a constructor, from braces or member by member, and runs their destructors."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import ZERO
from devprof.engines.blueoil.cpp.interpreter.calls import CallArguments, invoke, methods
from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.interpreter.expressions import argument_values
from devprof.engines.blueoil.cpp.interpreter.heap import name_allocation
from devprof.engines.blueoil.cpp.interpreter.library import NOTICED_FROM, make_vector
from devprof.engines.blueoil.cpp.interpreter.type_resolver import unknown_type
from devprof.engines.blueoil.cpp.program import Callee
from devprof.engines.blueoil.cpp.source import table_length
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    child,
    children,
    children_of_type,
    first_child,
    name_parts,
    parameters,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    CppValue,
    Instance,
    Integer,
    Pointer,
    StaticArray,
    Type,
    copied,
    element_size,
    listed,
    target_of,
)

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter


def _initialisers(constructor: Declaration | None) -> dict[str, Node]:
    """The brackets that follow each member or base in the constructor's list, by its name."""
    if constructor is None:
        return {}
    lists = children_of_type(constructor.node, "field_initializer_list")
    if not lists:
        return {}
    return {text(children(item)[0]): children(item)[-1] for item in children(lists[0]) if children(item)}


def _inherit(instance: Instance, base: CppValue) -> None:
    """Adds those members of a base that the object's own do not hide."""
    inherited = base.fields if isinstance(base, Instance) else {}
    instance.fields = inherited | instance.fields


def _is_copy(kind: Type, values: list[CppValue]) -> bool:
    return len(values) == 1 and isinstance(values[0], Instance) and values[0].type.name == kind.name


def _note_view(values: list[CppValue]) -> None:
    """Notes how much of a static array is used by an object that is made from it, its rows and its columns."""
    if len(values) != 3:
        return
    array = target_of(values[0])
    if not isinstance(array, StaticArray):
        return
    # An extent that is not known may span all of it.
    extents = [value.value if isinstance(value, Integer) else array.size for value in values[1:]]
    spanned = min(array.size, math.prod(extents) * array.element_size)
    array.spanned = max(array.spanned or 0, spanned)


def construct(
    interp: Interpreter, kind: Type, node: Node, arguments: list[Node], *, braces: bool, name: str = ""
) -> CppValue:
    """The value of `kind(arguments)` or `kind{arguments}`. `name` is that of the member, if one is being made."""
    if kind.kind == "vector" and not braces:
        return make_vector(interp, kind, node, arguments, _element_text(interp, node, name))
    values = argument_values(interp, arguments)
    if kind.kind == "vector" and values:
        _list_elements(interp, kind, node, arguments, values)
    if kind.kind != "class":
        return _without_constructor(interp, kind, values, braces=braces)
    if _is_copy(kind, values):
        return copied(values[0])
    _note_view(values)
    return _make_object(interp, kind, node, CallArguments(arguments, values), braces=braces)


def _make_object(interp: Interpreter, kind: Type, node: Node, given: CallArguments, *, braces: bool) -> Instance:
    arguments, values, _ = given
    instance = Instance(kind)
    if kind.declaration and interp.stub(kind.declaration, node, len(arguments)):
        return instance
    taken = interp.memory_taken
    constructors = _constructors(interp, kind, empty_braces=braces and not values)
    if constructors:
        invoke(interp, constructors, given, instance)
    if not instance.fields:
        initialise_members(interp, instance, None)
        aggregate = coerce(interp.types, listed(values), kind)
        if isinstance(aggregate, Instance) and not constructors:
            instance.fields |= aggregate.fields
    if kind.declaration:
        interp.coverage.entered.setdefault(kind.declaration, interp.state.phase)
        if interp.memory_taken > taken:
            interp.coverage.took_memory.add(kind.declaration)
    return instance


def _list_elements(interp: Interpreter, kind: Type, node: Node, arguments: list[Node], values: list[CppValue]) -> None:
    """Accounts for a vector that is made from braces.

    A few values are too small to list as a buffer, but two iterators may span anything.
    """
    each = element_size(kind)
    is_range = len(values) == 2 and re.search(r"begin|end\b|\+", text(arguments[1])) is not None
    if is_range or table_length(text(arguments[0])):
        interp.coverage.abandon(node)
    interp.coverage.leave_unlisted(node, len(values) * (each or NOTICED_FROM))


def destruct(interp: Interpreter, instance: Instance) -> None:
    """Runs the object's destructor, once."""
    destructors = methods(interp.program, instance.type, "~" + instance.type.name)
    if destructors and instance.fields and instance not in interp.destructed:
        interp.destructed.add(instance)
        invoke(interp, destructors, CallArguments([], []), instance)


def _element_text(interp: Interpreter, node: Node, member: str) -> str:
    """Returns C++ text for the element type of the vector that `node` makes; empty if there is none."""
    spelled = name_parts(child(node, "type") or child(node, "function"))
    if spelled and spelled[-1].name == "vector":
        element = first_child(spelled[-1].arguments)
        if element:
            return interp.state.frame.document.source(element)
    if member:
        return f"typename decltype(this->{member})::value_type"
    return ""


def _without_constructor(interp: Interpreter, kind: Type, values: list[CppValue], *, braces: bool) -> CppValue:
    """Makes a value of any type but a class of the project."""
    if kind.kind == "vector":
        return Pointer(null=not values, holder=kind)
    if kind.kind == "array" and braces:
        return coerce(interp.types, listed(values), kind)
    if not values:
        return coerce(interp.types, ZERO, kind)
    return coerce(interp.types, values[0], kind)


def _constructors(interp: Interpreter, kind: Type, *, empty_braces: bool) -> list[Callee]:
    found = methods(interp.program, kind, kind.name)
    if empty_braces:
        return [callee for callee in found if not parameters(callee.function)]
    return found


def initialise_members(interp: Interpreter, instance: Instance, constructor: Declaration | None) -> None:
    """Gives each member the value in the constructor's list, or else the one in the class."""
    declaration, unit = instance.type.declaration, instance.type.unit
    if declaration is None or unit is None:
        return
    given = _initialisers(constructor)
    for member in declaration.members:
        if brackets := given.get(member.name):
            kind = interp.types.member_type(instance, member.name) or unknown_type("auto")
            braces = brackets.type == "initializer_list"
            interp.coverage.follow_type(child(member.node, "type"), kind)
            interp.coverage.follow_type(brackets.prev_named_sibling, kind)
            value = construct(interp, kind, brackets, children(brackets), braces=braces, name=member.name)
        else:
            assert member.declarator
            with interp.state.inside(member, unit, instance.type.bindings, instance):
                value = interp.initial_value(member.node, member.declarator)
        name_allocation(value, member.name, final=interp.state.phase != "run")
        instance.fields[member.name] = value
    for bases in children_of_type(declaration.node, "base_class_clause"):
        with interp.state.inside(declaration, unit, instance.type.bindings):
            for base in children(bases):
                kind, brackets = interp.types.resolve(base), given.get(text(base))
                interp.coverage.follow_type(base, kind)
                interp.coverage.follow_type(brackets.prev_named_sibling if brackets else None, kind)
                made = construct(interp, kind, base, children(brackets), braces=False)
                _inherit(instance, made)
