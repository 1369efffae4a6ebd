"""Evaluates expressions, and stores values."""

import abc
import re
from collections.abc import Callable
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.arithmetic import BOOL, INT
from devprof.engines.blueoil.cpp.syntax import child, children, descendants, parse_expression, parse_type, text
from devprof.engines.blueoil.cpp.types import Types, name_parts
from devprof.engines.blueoil.cpp.values import (
    NULL,
    CppValue,
    Instance,
    Integer,
    Items,
    Pointer,
    Real,
    Type,
    Unknown,
    copied,
    element_of,
    truth,
    type_of,
    why_unknown,
)

_BRACKETED_NAME = re.compile(r"([\w>]\s*)?\(\s*([A-Za-z_][\w:]*(?:<[\w ]+>::\w+)?)\s*\)\s*([-+*&])")
_NAMES = ("identifier", "qualified_identifier", "template_function", "type_identifier")


class Lvalue(NamedTuple):
    """Somewhere that can be assigned to. It is `lasting` if it outlives the function."""

    holder: dict[str, CppValue]
    key: str
    lasting: bool
    type: Type | None = None


class Expressions(Types):
    @abc.abstractmethod
    def call(self, node: Node) -> CppValue: ...

    @abc.abstractmethod
    def new(self, node: Node) -> CppValue: ...

    @abc.abstractmethod
    def construct(self, kind: Type, node: Node, arguments: list[Node], *, braces: bool) -> CppValue: ...

    @abc.abstractmethod
    def static_lvalue(self, node: Node) -> Lvalue | None: ...

    @abc.abstractmethod
    def suspect(self, node: Node, reason: str) -> None:
        """Reports whatever `node` allocates as unresolved."""

    def evaluate(self, node: Node | None) -> CppValue:
        if node is None:
            return Unknown("it is missing")
        self.burn()
        if node.type in _NAMES:
            return self.meaning(name_parts(node))
        method: Callable[[Node], CppValue] | None = getattr(self, "_" + node.type, None)
        if method is not None and not node.has_error:
            return method(node)
        reason = f"devprof cannot evaluate `{' '.join(text(node).split())[:60]}`"
        self.suspect(node, reason)
        return Unknown(reason)

    def coerce(self, value: CppValue, kind: Type | None) -> CppValue:
        """The value that a variable of type `kind` takes from `value`."""
        if kind is None or (kind.kind == "unknown" and kind.name == "auto"):
            return copied(value)
        if isinstance(value, Items) and value.type and kind.kind == "pointer":
            return Pointer(element=kind.element)
        if isinstance(value, Items) and kind.kind in ("integer", "real", "pointer"):
            value = value.fields.get("0", Integer(0, INT))
        if kind.kind in ("integer", "real"):
            return arithmetic.convert(value, kind)
        if kind.kind in ("pointer", "owner", "vector"):
            holder = None if kind.kind == "pointer" else kind
            if isinstance(value, Pointer):
                return value._replace(holder=holder, element=kind.element)
            return (
                Pointer(None, not truth(value), holder)
                if truth(value) is not None
                else Unknown(why_unknown(value).reason, kind)
            )
        if isinstance(value, Items) and kind.kind == "array":
            return Items({key: self.coerce(item, kind.element) for key, item in value.fields.items()}, kind)
        if isinstance(value, Items) and kind.declaration:
            instance = Instance(kind)
            for member, item in zip(kind.declaration.members, value.fields.values(), strict=False):
                instance.fields[member.name] = self.coerce(item, self.member_type(instance, member.name))
            return instance
        if isinstance(value, Integer | Real):
            return Unknown(f"the type {kind.name} is not known", kind)
        return copied(value)

    def member_type(self, instance: Instance, name: str) -> Type | None:
        declaration, unit = instance.type.declaration, instance.type.unit
        key = (declaration, unit, name, instance.type.arguments)
        if declaration and unit and key not in self.known_types:
            for member in unit.named(name):
                if member.kind == "member" and member.scope == declaration.inner:
                    with self.inside(member, unit, instance.type.bindings):
                        self.known_types[key] = self.declared_type(member.node, member.declarator)
        known = self.known_types.get(key)
        return known if isinstance(known, Type) else None

    def instance_of(self, node: Node | None) -> Instance | None:
        value = self.evaluate(node)
        if isinstance(value, Pointer) and isinstance(value.target, Instance):
            return value.target
        return value if isinstance(value, Instance) else None

    def lvalue(self, node: Node | None) -> Lvalue | None:
        if node is None:
            return None
        if node.type == "parenthesized_expression":
            return self.lvalue(children(node)[0])
        if node.type == "field_expression":
            instance, name = self.instance_of(child(node, "argument")), text(child(node, "field"))
            known = type_of(instance.fields[name]) if instance and name in instance.fields else None
            return Lvalue(instance.fields, name, True, known or self.member_type(instance, name)) if instance else None
        if node.type == "subscript_expression":
            items, index = self.evaluate(child(node, "argument")), self._index(node)
            if isinstance(items, Items) and isinstance(index, Integer):
                return Lvalue(items.fields, str(index.value), True, items.type.element if items.type else None)
            if isinstance(items, Items):
                items.fields.clear()
            return None
        name, this = text(node), self.frame.this
        if (holder := self.local(name)) is not None:
            return Lvalue(holder, name, this is not None and holder is this.fields, type_of(holder[name]))
        return self.static_lvalue(node) if node.type in _NAMES else None

    def store(self, lvalue: Lvalue | None, value: CppValue, name: str) -> CppValue:
        self.christen(value, name, for_good=lvalue is None or lvalue.lasting)
        if lvalue is None:
            return value
        if self.doubt:
            lvalue.holder[lvalue.key] = Unknown(f"{name} may have changed: {self.doubt}", lvalue.type)
            return value
        old = lvalue.holder.get(lvalue.key)
        stored = self.coerce(value, lvalue.type)
        if isinstance(stored, Pointer) and lvalue.type is None:
            stored = stored._replace(holder=None)
        if isinstance(old, Pointer) and old.holder and not (isinstance(value, Pointer) and old.target is value.target):
            self.release(old)
        lvalue.holder[lvalue.key] = stored
        return stored

    def forget(self, node: Node | None, reason: str) -> None:
        """Makes a number unknown, since code that is not followed may change it."""
        lvalue = self.lvalue(node)
        if lvalue and not isinstance(lvalue.holder.get(lvalue.key), Instance | Items):
            old = lvalue.holder.get(lvalue.key)
            if not (isinstance(old, Pointer) and not old.null):
                lvalue.holder[lvalue.key] = Unknown(f"{text(node)} {reason}", lvalue.type)

    def _index(self, node: Node) -> CppValue:
        return self.evaluate(next(iter(children(child(node, "indices"))), None))

    def _number_literal(self, node: Node) -> CppValue:
        return self.model.literal(text(node))

    def _true(self, node: Node) -> CppValue:
        return Integer(1, BOOL)

    def _false(self, node: Node) -> CppValue:
        return Integer(0, BOOL)

    def _null(self, node: Node) -> CppValue:
        return NULL

    def _string_literal(self, node: Node) -> CppValue:
        return Pointer()

    def _this(self, node: Node) -> CppValue:
        return Pointer(self.frame.this)

    def _parenthesized_expression(self, node: Node) -> CppValue:
        return self.evaluate(children(node)[0])

    def _condition_clause(self, node: Node) -> CppValue:
        return self.evaluate(child(node, "value"))

    def _comma_expression(self, node: Node) -> CppValue:
        self.evaluate(child(node, "left"))
        return self.evaluate(child(node, "right"))

    def _initializer_list(self, node: Node) -> CppValue:
        return Items({str(index): self.evaluate(item) for index, item in enumerate(children(node))})

    def _unary_expression(self, node: Node) -> CppValue:
        return arithmetic.unary(text(child(node, "operator")), self.evaluate(child(node, "argument")))

    def _binary_expression(self, node: Node) -> CppValue:
        if fixed := self._reparsed(node):
            return self.evaluate(fixed)
        symbol, left = text(child(node, "operator")), self.evaluate(child(node, "left"))
        if symbol not in ("&&", "||", "and", "or"):
            return arithmetic.binary(symbol, left, self.evaluate(child(node, "right")))
        settles = symbol in ("||", "or")
        if truth(left) == settles:
            return Integer(int(settles), BOOL)
        with self.doubting(why_unknown(left).reason if truth(left) is None else ""):
            right = self.evaluate(child(node, "right"))
        if truth(left) is None and truth(right) != settles:
            return why_unknown(left)
        return arithmetic.convert(right, BOOL)

    def _reparsed(self, node: Node) -> Node | None:
        """The grammar cannot tell `(n) - 1` from `(T) - 1`. Rewrites such brackets to say which it is."""
        source = text(node)

        def settle(match: re.Match[str]) -> str:
            if match[1] or not (inner := parse_expression(match[2])):
                return match[0]
            if not isinstance(self.evaluate(inner), Type):
                return f" {match[2]} {match[3]}"
            return match[0] if match[3] != "-" else f"({match[2]} const){match[3]}"

        fixed = _BRACKETED_NAME.sub(settle, source) if ")" in source else source
        return parse_expression(fixed) if fixed != source and not self.program.may_allocate(source) else None

    def _conditional_expression(self, node: Node) -> CppValue:
        condition = self.evaluate(child(node, "condition"))
        chosen, other = child(node, "consequence"), child(node, "alternative")
        if truth(condition) is None:
            with self.doubting(why_unknown(condition).reason):
                self.evaluate(chosen)
                self.evaluate(other)
            return why_unknown(condition)
        if not truth(condition):
            chosen, other = other, chosen
        value = self.evaluate(chosen)
        if not isinstance(value, Integer | Real):
            return value
        kind = self._type_without_effect(other)  # the branch not taken still decides the type
        if kind and kind.kind in ("integer", "real"):
            return arithmetic.convert(value, arithmetic.common_type(value.type, kind))
        return value if value.value >= 0 else Unknown(f"the type of {text(other)} is not known")

    def _type_without_effect(self, node: Node | None) -> Type | None:
        if node is None or self.program.may_allocate(text(node)) or any(map(_has_effect, descendants(node))):
            return None
        outer = self.types_only, self.known_types
        self.types_only = True
        self.known_types = dict(self.known_types)  # what is worked out from stand-ins is not kept
        try:
            return type_of(self.evaluate(node))
        finally:
            self.types_only, self.known_types = outer

    def _sizeof_expression(self, node: Node) -> CppValue:
        operand = child(node, "type") or child(node, "value")
        source = text(operand) if child(node, "type") else text(operand).removeprefix("(").removesuffix(")")
        kind: Type | None = self.resolve(parse_type(source))
        if kind and kind.size is None and (expression := parse_expression(source)):
            value = self.evaluate(expression)
            kind = value if isinstance(value, Type) else type_of(value)
        if kind is None or kind.size is None:
            return Unknown(f"the size of {source} is not known", self.model.size_t)
        return Integer(kind.size, self.model.size_t)

    def _alignof_expression(self, node: Node) -> CppValue:
        kind = self.resolve(child(node, "type"))
        return Integer(kind.align, self.model.size_t) if kind.size else Unknown(f"{kind.name} is not known")

    def _cast_expression(self, node: Node) -> CppValue:
        if fixed := self._reparsed(node):
            return self.evaluate(fixed)
        return self.coerce(self.evaluate(child(node, "value")), self.resolve(child(node, "type")))

    def _compound_literal_expression(self, node: Node) -> CppValue:
        return self.construct(self.resolve(child(node, "type")), node, children(child(node, "value")), braces=True)

    def _field_expression(self, node: Node) -> CppValue:
        instance = self.instance_of(child(node, "argument"))
        value = instance.fields.get(text(child(node, "field"))) if instance else None
        return Unknown(f"{text(node)} is not known") if value is None else value

    def _subscript_expression(self, node: Node) -> CppValue:
        items, index = self.evaluate(child(node, "argument")), self._index(node)
        if isinstance(items, Items) and isinstance(index, Integer) and str(index.value) in items.fields:
            return items.fields[str(index.value)]
        return Unknown(f"{text(node)} is not known", element_of(items))

    def _pointer_expression(self, node: Node) -> CppValue:
        argument = child(node, "argument")
        instance = self.instance_of(argument)
        if text(child(node, "operator")) == "*":
            return instance or Unknown(f"{text(node)} is not known")
        if argument and argument.type != "subscript_expression":
            self.forget(argument, "may be changed through its address")
        return Pointer(instance)

    def _assignment_expression(self, node: Node) -> CppValue:
        left, symbol = child(node, "left"), text(child(node, "operator"))
        value = self.evaluate(child(node, "right"))
        if symbol != "=":
            value = arithmetic.binary(symbol[:-1], self.evaluate(left), value)
        return self.store(self.lvalue(left), value, text(left).removeprefix("this->"))

    def _update_expression(self, node: Node) -> CppValue:
        argument, symbol = child(node, "argument"), text(child(node, "operator"))
        old = self.evaluate(argument)
        new = self.store(self.lvalue(argument), arithmetic.binary(symbol[0], old, Integer(1, INT)), text(argument))
        return new if text(node).startswith(symbol) else old

    def _delete_expression(self, node: Node) -> CppValue:
        self.release(self.evaluate(children(node)[-1]))
        return NULL

    def _call_expression(self, node: Node) -> CppValue:
        return self.call(node)

    def _new_expression(self, node: Node) -> CppValue:
        return self.new(node)


def _has_effect(node: Node) -> bool:
    """Apart from those inside the project's functions."""
    if node.type == "call_expression":
        return re.search(r"\.|->|\b(move|forward|free|omp_set_\w+)\b", text(child(node, "function"))) is not None
    return node.type in ("assignment_expression", "update_expression", "new_expression", "delete_expression")
