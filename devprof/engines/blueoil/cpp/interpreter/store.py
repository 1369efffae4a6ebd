"""The variables of the interpreted program: finds what an expression names, and assigns to it."""

import re

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.interpreter.heap import Heap, name_allocation
from devprof.engines.blueoil.cpp.interpreter.state import Evaluator, ExecutionState
from devprof.engines.blueoil.cpp.interpreter.type_resolver import TypeResolver
from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    child,
    children,
    first_child,
    memoized,
    name_parts,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    Aggregate,
    CppValue,
    Instance,
    Integer,
    Items,
    Pointer,
    StaticArray,
    Type,
    Unknown,
    borrowed,
    instance_behind,
    is_owner,
    type_of,
)

NAME_EXPRESSIONS = ("identifier", "qualified_identifier", "template_function", "type_identifier")
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*)((?:\.\w+|\[[^\]]*\])*)\s*(?:[-+*/%&|^]?=(?!=)|<<=|>>=|\+\+|--)")


class Lvalue(Struct, frozen=True):
    """A variable, member or element that can be assigned to. It is `lasting` if it outlives the function."""

    holder: dict[str, CppValue]
    key: str
    lasting: bool
    type: Type | None = None


def _same_target(pointer: Pointer, value: CppValue) -> bool:
    return isinstance(value, Pointer) and pointer.target is value.target


@memoized
def _changes(node: Node) -> set[tuple[str, str]]:
    """The variables that `node` may change, each with the member or index after its name."""
    source = text(node)
    stepped = re.findall(r"(?:\+\+|--|[(,]\s*&)\s*([A-Za-z_]\w*)", source)
    return {*_ASSIGNED.findall(source), *((name, "") for name in stepped)}


class Store:
    """Changes local variables, members and statics, and makes unknown those that unfollowed code may change."""

    def __init__(self, state: ExecutionState, types: TypeResolver, heap: Heap, evaluator: Evaluator) -> None:
        self._state, self._types, self._heap, self._evaluator = state, types, heap, evaluator
        self.static_arrays: list[StaticArray] = []
        self._statics: dict[object, dict[str, CppValue]] = {}

    def static_slot(
        self, declaration: Declaration, unit: TranslationUnit, bindings: dict[str, CppValue]
    ) -> dict[str, CppValue]:
        """Returns the scope that holds a static variable, which is empty until that is initialised."""
        if bindings:
            return self._statics.setdefault((declaration, unit, *bindings.items()), {})
        # A static or const variable in a header exists once in each unit that includes it.
        own = declaration.private or not specifiers(declaration.node).isdisjoint(("static", "const", "constexpr"))
        return self._statics.setdefault((declaration, unit if own else None), {})

    def local_static_slot(self, declaration: Node) -> dict[str, CppValue]:
        """Returns the scope that holds the static variables of one declaration inside the present function."""
        return self._statics.setdefault((self._state.frame.document, declaration.start_byte), {})

    def lvalue(self, node: Node | None) -> Lvalue | None:
        """Returns what `node` names as the left side of an assignment, or None if no such variable is kept."""
        if node is None:
            return None
        if node.type == "parenthesized_expression":
            return self.lvalue(children(node)[0])
        if node.type == "field_expression":
            return self._member_lvalue(node)
        if node.type == "subscript_expression":
            return self._element_lvalue(node)
        name = text(node)
        holder = self._state.local(name)
        if holder is not None:
            return Lvalue(holder, name, lasting=self._state.is_this(holder), type=type_of(holder[name]))
        if node.type in NAME_EXPRESSIONS:
            return self._static_lvalue(node)
        return None

    def _member_lvalue(self, node: Node) -> Lvalue | None:
        instance = instance_behind(self._evaluator.evaluate(child(node, "argument")))
        if instance is None:
            return None
        name, kind = text(child(node, "field")), None
        if name in instance.fields:
            kind = type_of(instance.fields[name])
        return Lvalue(instance.fields, name, lasting=True, type=kind or self._types.member_type(instance, name))

    def _element_lvalue(self, node: Node) -> Lvalue | None:
        items = self._evaluator.evaluate(child(node, "argument"))
        index = self._evaluator.evaluate(first_child(child(node, "indices")))
        if not isinstance(items, Items):
            return None
        if not isinstance(index, Integer):
            items.fields.clear()  # any of them may be the one that changes
            return None
        element = items.type.element if items.type else None
        return Lvalue(items.fields, str(index.value), lasting=True, type=element)

    def _static_lvalue(self, node: Node) -> Lvalue | None:
        path, frame = tuple(part.name for part in name_parts(node)), self._state.frame
        found = [item for item in frame.unit.look_up(path, frame.namespace) if item.kind == "variable"]
        if not found:
            return None
        value = self._evaluator.static_value(found[-1], frame.unit, {})
        slot = self.static_slot(found[-1], frame.unit, {})
        if path[-1] not in slot:
            return None
        return Lvalue(slot, path[-1], lasting=True, type=type_of(value))

    def assign(self, lvalue: Lvalue | None, value: CppValue, name: str) -> CppValue:
        """Assigns to what the source calls `name`, and frees what that owned. Returns the value of the assignment."""
        name_allocation(value, name, final=lvalue is None or lvalue.lasting)
        if lvalue is None:
            return value
        if self._state.uncertainty:
            lvalue.holder[lvalue.key] = Unknown(f"{name} may have changed: {self._state.uncertainty}", lvalue.type)
            return value
        old = lvalue.holder.get(lvalue.key)
        stored = coerce(self._types, value, lvalue.type)
        if lvalue.type is None:
            stored = borrowed(stored)
        if is_owner(old) and not _same_target(old, value):
            self._heap.release(old)
        lvalue.holder[lvalue.key] = stored
        return stored

    def move_from(self, node: Node | None) -> CppValue:
        """Returns the value of an expression as `std::move` does: a smart pointer or a vector is left empty."""
        value, lvalue = self._evaluator.evaluate(node), self.lvalue(node)
        if lvalue and is_owner(value):
            lvalue.holder[lvalue.key] = Pointer(null=True, holder=value.holder)
        return value

    def move_out(self, variable: Node) -> CppValue:
        """Takes a returned variable's value, so that the end of its scope does not free what it owns."""
        value = self.move_from(variable)
        if not isinstance(value, Instance):
            return value
        moved = Instance(value.type, dict(value.fields))
        holder = self._state.local(text(variable))
        if holder is not None and not self._state.is_this(holder):
            holder[text(variable)] = Unknown("it was returned")
        return moved

    def _is_static_constant(self, node: Node | None) -> bool:
        if node is None or node.type not in NAME_EXPRESSIONS or self._state.local(text(node)) is not None:
            return False
        found = self._state.frame.unit.named(name_parts(node)[-1].name)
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

    def forget_changes(self, node: Node, reason: str) -> None:
        """Makes unknown every local variable and member that the code of `node` may assign to."""
        for name, access in _changes(node):
            holder = self._state.local(name)
            if holder is None:
                continue
            old = holder[name]
            if isinstance(old, Items):
                old.fields.clear()
            elif isinstance(old, Instance):
                if access.startswith("."):
                    old.fields.pop(access.split(".")[1], None)
            elif not isinstance(old, Pointer | Type):
                holder[name] = Unknown(f"{name} is not known: {reason}", type_of(old))
