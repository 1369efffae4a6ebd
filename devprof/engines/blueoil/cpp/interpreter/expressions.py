"""Evaluates expressions."""

import abc
import re
from collections.abc import Callable

from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.arithmetic import BOOL, ONE, boolean
from devprof.engines.blueoil.cpp.interpreter.store import NAME_EXPRESSIONS, Storage
from devprof.engines.blueoil.cpp.interpreter.type_resolver import name_parts
from devprof.engines.blueoil.cpp.syntax import (
    child,
    children,
    descendants,
    on_one_line,
    parse_expression,
    parse_type,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    NULL,
    CppValue,
    Integer,
    Items,
    Number,
    Pointer,
    Type,
    Unknown,
    element_of,
    instance_behind,
    truth,
    type_of,
    why_unknown,
)

_BRACKETED_NAME = re.compile(r"([\w>]\s*)?\(\s*([A-Za-z_][\w:]*(?:<[\w ]+>::\w+)?)\s*\)\s*([-+*&])")


class Expressions(Storage):
    """The layer of the machine that gives an expression its value.

    A node of type `x` is evaluated by the method `_x`, so in no layer may another method be named after a type of node.
    """

    @abc.abstractmethod
    def _call_expression(self, node: Node) -> CppValue: ...

    @abc.abstractmethod
    def _new_expression(self, node: Node) -> CppValue: ...

    @abc.abstractmethod
    def construct(self, kind: Type, node: Node, arguments: list[Node], *, braces: bool) -> CppValue: ...

    @abc.abstractmethod
    def suspect(self, node: Node, reason: str) -> None:
        """Reports whatever `node` allocates as unresolved."""

    @abc.abstractmethod
    def forget_changes(self, node: Node, reason: str) -> None:
        """Makes unknown whatever `node` may assign to."""

    def evaluate(self, node: Node | None) -> CppValue:
        if node is None:
            return Unknown("it is missing")
        self.spend_fuel()
        if node.type in NAME_EXPRESSIONS:
            return self.look_up(name_parts(node))
        method: Callable[[Node], CppValue] | None = getattr(self, "_" + node.type, None)
        if method is not None and not node.has_error:
            return method(node)
        reason = f"devprof cannot evaluate `{on_one_line(text(node))[:60]}`"
        self.suspect(node, reason)
        self.forget_changes(node, reason)
        return Unknown(reason)

    def _number_literal(self, node: Node) -> CppValue:
        return self.model.literal(text(node))

    def _true(self, node: Node) -> CppValue:
        return boolean(True)

    def _false(self, node: Node) -> CppValue:
        return boolean(False)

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
        if reparsed := self._reparsed(node):
            return self.evaluate(reparsed)
        symbol, left = text(child(node, "operator")), self.evaluate(child(node, "left"))
        if symbol == ">>" and not isinstance(left, Number):
            self._may_read_into(child(node, "right"), left)
        if symbol not in ("&&", "||", "and", "or"):
            return arithmetic.binary(symbol, left, self.evaluate(child(node, "right")))
        settling = symbol in ("||", "or")  # the truth of one side that makes the other irrelevant
        if truth(left) == settling:
            self.coverage.skip(child(node, "right"))
            return boolean(settling)
        self.coverage.executed.add(child(node, "right") or node)
        if truth(left) is not None:
            return arithmetic.convert(self.evaluate(child(node, "right")), BOOL)
        with self.uncertain(why_unknown(left).reason):
            right = self.evaluate(child(node, "right"))
        if truth(right) != settling:
            return why_unknown(left)
        return arithmetic.convert(right, BOOL)

    def _may_read_into(self, operand: Node | None, source: CppValue) -> None:
        """`source >> operand` is input from a stream, unless the source is known to be a number."""
        kind = type_of(source)
        if kind is None or not kind.is_number:
            self.forget(operand, "may be read from a stream")

    def _reparsed(self, node: Node) -> Node | None:
        """The expression with brackets rewritten, if any need it: the grammar cannot tell `(n) - 1` from `(T) - 1`."""
        source = text(node)
        if ")" not in source:
            return None
        reparsed = _BRACKETED_NAME.sub(self._settle_brackets, source)
        if reparsed == source or self.program.may_allocate(source):
            return None
        return parse_expression(reparsed)

    def _settle_brackets(self, match: re.Match[str]) -> str:
        """Takes the brackets from a value, and makes a type before a minus one that cannot be taken for a value."""
        called, name, symbol = match.groups()
        if called:
            return match[0]
        inner = parse_expression(name)
        if inner is None:
            return match[0]
        if not isinstance(self.evaluate(inner), Type):
            return f" {name} {symbol}"
        if symbol == "-":
            return f"({name} const){symbol}"
        return match[0]

    def _conditional_expression(self, node: Node) -> CppValue:
        condition = self.evaluate(child(node, "condition"))
        chosen, other = child(node, "consequence"), child(node, "alternative")
        if truth(condition) is None:
            self.coverage.executed.update(filter(None, (chosen, other)))
            with self.uncertain(why_unknown(condition).reason):
                self.evaluate(chosen)
                self.evaluate(other)
            return why_unknown(condition)
        if not truth(condition):
            chosen, other = other, chosen
        self.coverage.skip(other)
        self.coverage.executed.add(chosen or node)
        value = self.evaluate(chosen)
        if not isinstance(value, Number):
            return value
        kind = self._type_without_effect(other)  # the branch not taken still decides the type
        if kind is not None and kind.is_number:
            return arithmetic.convert(value, arithmetic.common_type(value.type, kind))
        if value.value >= 0:
            return value
        return Unknown(f"the type of {text(other)} is not known")

    def _type_without_effect(self, node: Node | None) -> Type | None:
        if node is None or self.program.may_allocate(text(node)) or any(map(_has_effect, descendants(node))):
            return None
        types_only, known_types = self.types_only, self.known_types
        self.types_only = True
        self.known_types = dict(self.known_types)  # what is worked out from stand-ins is not kept
        try:
            return type_of(self.evaluate(node))
        finally:
            self.types_only, self.known_types = types_only, known_types

    def _sizeof_expression(self, node: Node) -> CppValue:
        source = _sizeof_operand(node)
        as_type = self.resolve(parse_type(source))
        kind: Type | None = as_type
        if as_type.size is None:
            value = self.evaluate(parse_expression(source))
            kind = value if isinstance(value, Type) else type_of(value)
        if kind is None or kind.size is None:
            return Unknown(f"the size of {source} is not known", self.model.size_t)
        return Integer(kind.size, self.model.size_t)

    def _alignof_expression(self, node: Node) -> CppValue:
        kind = self.resolve(child(node, "type"))
        if not kind.size:
            return Unknown(f"{kind.name} is not known")
        return Integer(kind.align, self.model.size_t)

    def _cast_expression(self, node: Node) -> CppValue:
        if reparsed := self._reparsed(node):
            return self.evaluate(reparsed)
        return self.coerce(self.evaluate(child(node, "value")), self.resolve(child(node, "type")))

    def _compound_literal_expression(self, node: Node) -> CppValue:
        kind = self.resolve(child(node, "type"))
        if kind.kind in ("class", "vector"):
            self.coverage.follow(child(node, "type"))
        return self.construct(kind, node, children(child(node, "value")), braces=True)

    def _field_expression(self, node: Node) -> CppValue:
        instance = instance_behind(self.evaluate(child(node, "argument")))
        name = text(child(node, "field"))
        if instance is None or name not in instance.fields:
            return Unknown(f"{text(node)} is not known")
        return instance.fields[name]

    def _subscript_expression(self, node: Node) -> CppValue:
        items, index = self.evaluate(child(node, "argument")), self._index(node)
        if isinstance(items, Items) and isinstance(index, Integer) and str(index.value) in items.fields:
            return items.fields[str(index.value)]
        return Unknown(f"{text(node)} is not known", element_of(items))

    def _pointer_expression(self, node: Node) -> CppValue:
        argument = child(node, "argument")
        if text(child(node, "operator")) == "&" and (address := self._address_of_element(argument)):
            return address
        instance = instance_behind(self.evaluate(argument))
        if text(child(node, "operator")) == "*":
            return instance or Unknown(f"{text(node)} is not known")
        if argument and argument.type != "subscript_expression":
            self.forget(argument, "may be changed through its address")
        return Pointer(instance)

    def _address_of_element(self, element: Node | None) -> Pointer | None:
        """The value of `&block[index]`, where `block` is the name of a pointer."""
        if element is None or element.type != "subscript_expression":
            return None
        name = child(element, "argument")
        if name is None or name.type != "identifier":
            return None
        block = self.evaluate(name)
        if not isinstance(block, Pointer):
            return None
        index = self._index(element)
        return block.advanced(index.value if isinstance(index, Integer) else None)

    def _assignment_expression(self, node: Node) -> CppValue:
        left, symbol = child(node, "left"), text(child(node, "operator"))
        value = self.evaluate(child(node, "right"))
        if symbol != "=":
            value = arithmetic.binary(symbol[:-1], self.evaluate(left), value)
        return self.store(self.lvalue(left), value, text(left).removeprefix("this->"))

    def _update_expression(self, node: Node) -> CppValue:
        argument, symbol = child(node, "argument"), text(child(node, "operator"))
        old = self.evaluate(argument)
        new = self.store(self.lvalue(argument), arithmetic.binary(symbol[0], old, ONE), text(argument))
        if text(node).startswith(symbol):
            return new
        return old

    def _delete_expression(self, node: Node) -> CppValue:
        pointer = self.evaluate(children(node)[-1])
        if isinstance(pointer, Pointer):
            self.coverage.follow(next(part for part in node.children if part.type == "delete"))
        self.release(pointer)
        return NULL


def _sizeof_operand(node: Node) -> str:
    """Its text, since the grammar cannot tell whether it is a type or a value."""
    if operand := child(node, "type"):
        return text(operand)
    return text(child(node, "value")).removeprefix("(").removesuffix(")")


def _has_effect(node: Node) -> bool:
    """Whether the node itself may change something; what the project's functions do inside is not counted."""
    if node.type == "call_expression":
        return re.search(r"\.|->|\b(move|forward|free|omp_set_\w+)\b", text(child(node, "function"))) is not None
    return node.type in ("assignment_expression", "update_expression", "new_expression", "delete_expression")
