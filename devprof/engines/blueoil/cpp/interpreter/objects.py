"""Makes objects: by a constructor, from braces, or member by member."""

import abc
import functools
import math
import re

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import ZERO
from devprof.engines.blueoil.cpp.interpreter.calls import CallArguments, Calls, parameters
from devprof.engines.blueoil.cpp.interpreter.library import NOTICED_FROM
from devprof.engines.blueoil.cpp.interpreter.type_resolver import name_parts, unknown_type
from devprof.engines.blueoil.cpp.program import Callee
from devprof.engines.blueoil.cpp.source import table_length
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    child,
    children,
    children_of_type,
    first_child,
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
    """An object made from a static array, rows and columns uses that much of the array."""
    if len(values) != 3:
        return
    array = target_of(values[0])
    if not isinstance(array, StaticArray):
        return
    # An extent that is not known may span all of it.
    extents = [value.value if isinstance(value, Integer) else array.size for value in values[1:]]
    spanned = min(array.size, math.prod(extents) * array.element_size)
    array.spanned = max(array.spanned or 0, spanned)


class Objects(Calls):
    """The layer of the machine that constructs values of a given type."""

    @abc.abstractmethod
    def initial_value(self, node: Node, part: Declarator) -> CppValue: ...

    def construct(self, kind: Type, node: Node, arguments: list[Node], *, braces: bool, name: str = "") -> CppValue:
        """The value of `kind(arguments)` or `kind{arguments}`. `name` is that of the member, if one is being made."""
        if kind.kind == "vector" and not braces:
            return self.make_vector(kind, node, arguments, self._element_text(node, name))
        values = self.argument_values(arguments)
        if kind.kind == "vector" and values:
            self._list_elements(kind, node, arguments, values)
        if kind.kind != "class":
            return self._without_constructor(kind, values, braces=braces)
        if _is_copy(kind, values):
            return copied(values[0])
        _note_view(values)
        return self._make_object(kind, node, CallArguments(arguments, values), braces=braces)

    def _make_object(self, kind: Type, node: Node, given: CallArguments, *, braces: bool) -> Instance:
        arguments, values, _ = given
        instance = Instance(kind)
        if kind.declaration and self.stub(kind.declaration, node, len(arguments)):
            return instance
        taken = self.memory_taken
        constructors = self._constructors(kind, empty_braces=braces and not values)
        if constructors:
            self.invoke(constructors, given, instance)
        if not instance.fields:
            self.initialise_members(instance, None)
            aggregate = self.coerce(listed(values), kind)
            if isinstance(aggregate, Instance) and not constructors:
                instance.fields |= aggregate.fields
        if kind.declaration:
            self.coverage.entered.setdefault(kind.declaration, self.phase)
            if self.memory_taken > taken:
                self.coverage.took_memory.add(kind.declaration)
        return instance

    def _list_elements(self, kind: Type, node: Node, arguments: list[Node], values: list[CppValue]) -> None:
        """A vector of a few values in braces is too small to list. Two iterators may span anything."""
        each = element_size(kind)
        is_range = len(values) == 2 and re.search(r"begin|end\b|\+", text(arguments[1])) is not None
        if is_range or table_length(text(arguments[0])):
            self.coverage.abandon(node)
        self.coverage.leave_unlisted(node, len(values) * (each or NOTICED_FROM))

    def destruct(self, instance: Instance) -> None:
        """Runs the object's destructor, once."""
        destructors = self.methods(instance.type, "~" + instance.type.name)
        if destructors and instance.fields and instance not in self._destructed:
            self._destructed.add(instance)
            self.invoke(destructors, CallArguments([], []), instance)

    @functools.cached_property
    def _destructed(self) -> set[Instance]:
        return set()

    def _element_text(self, node: Node, member: str) -> str:
        """C++ text for the element type of the vector that `node` makes; empty if there is none."""
        spelled = name_parts(child(node, "type") or child(node, "function"))
        if spelled and spelled[-1].name == "vector":
            element = first_child(spelled[-1].arguments)
            if element:
                return self.frame.document.source(element)
        if member:
            return f"typename decltype(this->{member})::value_type"
        return ""

    def _without_constructor(self, kind: Type, values: list[CppValue], *, braces: bool) -> CppValue:
        """A value of any type but a class of the project."""
        if kind.kind == "vector":
            return Pointer(null=not values, holder=kind)
        if kind.kind == "array" and braces:
            return self.coerce(listed(values), kind)
        if not values:
            return self.coerce(ZERO, kind)
        return self.coerce(values[0], kind)

    def _constructors(self, kind: Type, *, empty_braces: bool) -> list[Callee]:
        found = self.methods(kind, kind.name)
        if empty_braces:
            return [callee for callee in found if not parameters(callee.function)]
        return found

    def initialise_members(self, instance: Instance, constructor: Declaration | None) -> None:
        """Gives each member the value in the constructor's list, or else the one in the class."""
        declaration, unit = instance.type.declaration, instance.type.unit
        if declaration is None or unit is None:
            return
        given = _initialisers(constructor)
        for member in declaration.members:
            if brackets := given.get(member.name):
                kind = self.member_type(instance, member.name) or unknown_type("auto")
                braces = brackets.type == "initializer_list"
                self.follow_type(child(member.node, "type"), kind)
                self.follow_type(brackets.prev_named_sibling, kind)
                value = self.construct(kind, brackets, children(brackets), braces=braces, name=member.name)
            else:
                assert member.declarator
                with self.inside(member, unit, instance.type.bindings, instance):
                    value = self.initial_value(member.node, member.declarator)
            self.name_allocation(value, member.name, final=self.phase != "run")
            instance.fields[member.name] = value
        for bases in children_of_type(declaration.node, "base_class_clause"):
            with self.inside(declaration, unit, instance.type.bindings):
                for base in children(bases):
                    kind, brackets = self.resolve(base), given.get(text(base))
                    self.follow_type(base, kind)
                    self.follow_type(brackets.prev_named_sibling if brackets else None, kind)
                    made = self.construct(kind, base, children(brackets), braces=False)
                    _inherit(instance, made)
