"""Finds what an expression assigns to, and converts and stores the value."""

import abc

from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.interpreter.type_resolver import Types, name_parts
from devprof.engines.blueoil.cpp.syntax import child, children, first_child, specifiers, text
from devprof.engines.blueoil.cpp.values import (
    Aggregate,
    CppValue,
    Instance,
    Integer,
    Items,
    Number,
    Pointer,
    Type,
    Unknown,
    borrowed,
    copied,
    instance_behind,
    is_owner,
    truth,
    type_of,
    why_unknown,
)

NAME_EXPRESSIONS = ("identifier", "qualified_identifier", "template_function", "type_identifier")


class Lvalue(Struct, frozen=True):
    """Somewhere that can be assigned to. It is `lasting` if it outlives the function."""

    holder: dict[str, CppValue]
    key: str
    lasting: bool
    type: Type | None = None


def _as_pointer(value: CppValue, kind: Type) -> CppValue:
    """Converts to a pointer, a smart pointer or a vector."""
    holder = None if kind.kind == "pointer" else kind
    if isinstance(value, Pointer):
        element = kind.element
        if holder and element and element.kind == "array" and kind.kind == "owner":
            element = element.element  # unique_ptr<T[]> points at T
        return replace(value, holder=holder, element=element)
    holds = truth(value)
    if holds is None:
        return Unknown(why_unknown(value).reason, kind)
    return Pointer(null=not holds, holder=holder)


def _same_target(pointer: Pointer, value: CppValue) -> bool:
    return isinstance(value, Pointer) and pointer.target is value.target


class Storage(Types):
    """The layer of the machine that changes variables."""

    @abc.abstractmethod
    def static_lvalue(self, node: Node) -> Lvalue | None: ...

    def coerce(self, value: CppValue, kind: Type | None) -> CppValue:
        """The value that a variable of type `kind` takes from `value`."""
        if kind is None or (kind.kind, kind.name) == ("unknown", "auto"):
            return copied(value)
        if isinstance(value, Items) and kind.kind in ("integer", "real", "pointer"):
            if value.type and kind.kind == "pointer":
                return Pointer(element=kind.element)  # an array decays
            value = value.fields.get("0", arithmetic.ZERO)  # braces around one value, or none
        if kind.is_number:
            return arithmetic.convert(value, kind)
        if kind.kind in ("pointer", "owner", "vector"):
            return _as_pointer(value, kind)
        if isinstance(value, Items):
            return self._filled_from(value, kind)
        if isinstance(value, Number):
            return Unknown(f"the type {kind.name} is not known", kind)
        return copied(value)

    def _filled_from(self, items: Items, kind: Type) -> CppValue:
        """An array or an object whose elements or members are given in braces."""
        if kind.kind == "array":
            array = Items({}, kind)
            for key, item in items.fields.items():
                array.fields[key] = self.coerce(item, kind.element)
            return array
        if kind.declaration is None:
            return copied(items)
        instance = Instance(kind)
        for member, item in zip(kind.declaration.members, items.fields.values(), strict=False):
            instance.fields[member.name] = self.coerce(item, self.member_type(instance, member.name))
        return instance

    def member_type(self, instance: Instance, name: str) -> Type | None:
        declaration, unit = instance.type.declaration, instance.type.unit
        key = (declaration, unit, name, instance.type.arguments)
        if declaration and unit and key not in self.known_types:
            for member in unit.named(name):
                if member.kind == "member" and member.scope == declaration.inner:
                    with self.inside(member, unit, instance.type.bindings):
                        self.known_types[key] = self.declared_type(member.node, member.declarator)
        known = self.known_types.get(key)
        if isinstance(known, Type):
            return known
        return None

    def _index(self, node: Node) -> CppValue:
        return self.evaluate(first_child(child(node, "indices")))

    def lvalue(self, node: Node | None) -> Lvalue | None:
        """What `node` names as the left side of an assignment; None if the machine keeps no such variable."""
        if node is None:
            return None
        if node.type == "parenthesized_expression":
            return self.lvalue(children(node)[0])
        if node.type == "field_expression":
            return self._member_lvalue(node)
        if node.type == "subscript_expression":
            return self._element_lvalue(node)
        name = text(node)
        holder = self.local(name)
        if holder is not None:
            return Lvalue(holder, name, lasting=self.is_this(holder), type=type_of(holder[name]))
        if node.type in NAME_EXPRESSIONS:
            return self.static_lvalue(node)
        return None

    def is_this(self, holder: dict[str, CppValue]) -> bool:
        """Whether `holder` holds the members of the present object, and not local variables."""
        return self.frame.this is not None and holder is self.frame.this.fields

    def _member_lvalue(self, node: Node) -> Lvalue | None:
        instance = instance_behind(self.evaluate(child(node, "argument")))
        if instance is None:
            return None
        name, kind = text(child(node, "field")), None
        if name in instance.fields:
            kind = type_of(instance.fields[name])
        return Lvalue(instance.fields, name, lasting=True, type=kind or self.member_type(instance, name))

    def _element_lvalue(self, node: Node) -> Lvalue | None:
        items, index = self.evaluate(child(node, "argument")), self._index(node)
        if not isinstance(items, Items):
            return None
        if not isinstance(index, Integer):
            items.fields.clear()  # any of them may be the one that changes
            return None
        element = items.type.element if items.type else None
        return Lvalue(items.fields, str(index.value), lasting=True, type=element)

    def store(self, lvalue: Lvalue | None, value: CppValue, name: str) -> CppValue:
        """Assigns to what the source calls `name`, and frees what that owned. Returns the value of the assignment."""
        self.name_allocation(value, name, final=lvalue is None or lvalue.lasting)
        if lvalue is None:
            return value
        if self.uncertainty:
            lvalue.holder[lvalue.key] = Unknown(f"{name} may have changed: {self.uncertainty}", lvalue.type)
            return value
        old = lvalue.holder.get(lvalue.key)
        stored = self.coerce(value, lvalue.type)
        if lvalue.type is None:
            stored = borrowed(stored)
        if is_owner(old) and not _same_target(old, value):
            self.release(old)
        lvalue.holder[lvalue.key] = stored
        return stored

    def _is_static_constant(self, node: Node | None) -> bool:
        if node is None or node.type not in NAME_EXPRESSIONS or self.local(text(node)) is not None:
            return False
        found = self.frame.unit.named(name_parts(node)[-1].name)
        return any(not specifiers(item.node).isdisjoint(("const", "constexpr")) for item in found)

    def forget(self, node: Node | None, reason: str) -> None:
        """Makes a number or a null pointer unknown, since code that is not followed may change it."""
        lvalue = self.lvalue(node)
        if lvalue is None or self._is_static_constant(node):
            return
        old = lvalue.holder.get(lvalue.key)
        if isinstance(old, Type | Aggregate) or (isinstance(old, Pointer) and not old.null):
            return
        lvalue.holder[lvalue.key] = Unknown(f"{text(node)} {reason}", lvalue.type)
