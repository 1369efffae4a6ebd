"""Evaluates literals, operators, casts and the other expressions that call nothing."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.arithmetic import BOOL, ONE, boolean
from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.syntax import (
    child,
    children,
    descendants,
    first_child,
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

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter


_BRACKETED_NAME = re.compile(r"([\w>]\s*)?\(\s*([A-Za-z_][\w:]*(?:<[\w ]+>::\w+)?)\s*\)\s*([-+*&])")


def argument_value(interp: Interpreter, node: Node) -> CppValue:
    """The value of an argument. In `T x(a, b);` the grammar takes the arguments for parameters."""
    if "parameter" in node.type:
        return interp.evaluate(parse_expression(text(node)))
    return interp.evaluate(node)


def argument_values(interp: Interpreter, nodes: list[Node]) -> list[CppValue]:
    values = []
    for node in nodes:  # a comprehension would take one more stack frame for each nested call
        values.append(argument_value(interp, node))
    return values


def _index(interp: Interpreter, node: Node) -> CppValue:
    return interp.evaluate(first_child(child(node, "indices")))


def _number_literal(interp: Interpreter, node: Node) -> CppValue:
    return interp.model.literal(text(node))


def _true(interp: Interpreter, node: Node) -> CppValue:
    return boolean(True)


def _false(interp: Interpreter, node: Node) -> CppValue:
    return boolean(False)


def _null(interp: Interpreter, node: Node) -> CppValue:
    return NULL


def _string_literal(interp: Interpreter, node: Node) -> CppValue:
    return Pointer()


def _this(interp: Interpreter, node: Node) -> CppValue:
    return Pointer(interp.state.frame.this)


def _parenthesized_expression(interp: Interpreter, node: Node) -> CppValue:
    return interp.evaluate(children(node)[0])


def _condition_clause(interp: Interpreter, node: Node) -> CppValue:
    return interp.evaluate(child(node, "value"))


def _comma_expression(interp: Interpreter, node: Node) -> CppValue:
    interp.evaluate(child(node, "left"))
    return interp.evaluate(child(node, "right"))


def _initializer_list(interp: Interpreter, node: Node) -> CppValue:
    return Items({str(index): interp.evaluate(item) for index, item in enumerate(children(node))})


def _unary_expression(interp: Interpreter, node: Node) -> CppValue:
    return arithmetic.unary(text(child(node, "operator")), interp.evaluate(child(node, "argument")))


def _binary_expression(interp: Interpreter, node: Node) -> CppValue:
    if reparsed := _reparsed(interp, node):
        return interp.evaluate(reparsed)
    symbol, left = text(child(node, "operator")), interp.evaluate(child(node, "left"))
    if symbol == ">>" and not isinstance(left, Number):
        _may_read_into(interp, child(node, "right"), left)
    if symbol not in ("&&", "||", "and", "or"):
        return arithmetic.binary(symbol, left, interp.evaluate(child(node, "right")))
    settling = symbol in ("||", "or")  # the truth of one side that makes the other irrelevant
    if truth(left) == settling:
        interp.coverage.skip(child(node, "right"))
        return boolean(settling)
    interp.coverage.executed.add(child(node, "right") or node)
    if truth(left) is not None:
        return arithmetic.convert(interp.evaluate(child(node, "right")), BOOL)
    with interp.state.uncertain(why_unknown(left).reason):
        right = interp.evaluate(child(node, "right"))
    if truth(right) != settling:
        return why_unknown(left)
    return arithmetic.convert(right, BOOL)


def _may_read_into(interp: Interpreter, operand: Node | None, source: CppValue) -> None:
    """Makes the operand of `source >> operand` unknown, as input from a stream, unless the source is a number."""
    kind = type_of(source)
    if kind is None or not kind.is_number:
        interp.store.forget(operand, "may be read from a stream")


def _reparsed(interp: Interpreter, node: Node) -> Node | None:
    """Returns the expression parsed again with its ambiguous brackets rewritten, or None if it has none.

    The grammar cannot tell `(n) - 1` from `(T) - 1`.
    """
    source = text(node)
    if ")" not in source:
        return None
    reparsed = _BRACKETED_NAME.sub(functools.partial(_settle_brackets, interp), source)
    if reparsed == source or interp.program.may_allocate(source):
        return None
    return parse_expression(reparsed)


def _settle_brackets(interp: Interpreter, match: re.Match[str]) -> str:
    """Takes the brackets from a value, and makes a type before a minus one that cannot be taken for a value."""
    called, name, symbol = match.groups()
    if called:
        return match[0]
    inner = parse_expression(name)
    if inner is None:
        return match[0]
    if not isinstance(interp.evaluate(inner), Type):
        return f" {name} {symbol}"
    if symbol == "-":
        return f"({name} const){symbol}"
    return match[0]


def _conditional_expression(interp: Interpreter, node: Node) -> CppValue:
    condition = interp.evaluate(child(node, "condition"))
    chosen, other = child(node, "consequence"), child(node, "alternative")
    if truth(condition) is None:
        interp.coverage.executed.update(filter(None, (chosen, other)))
        with interp.state.uncertain(why_unknown(condition).reason):
            interp.evaluate(chosen)
            interp.evaluate(other)
        return why_unknown(condition)
    if not truth(condition):
        chosen, other = other, chosen
    interp.coverage.skip(other)
    interp.coverage.executed.add(chosen or node)
    value = interp.evaluate(chosen)
    if not isinstance(value, Number):
        return value
    kind = _type_without_effect(interp, other)  # the branch not taken still decides the type
    if kind is not None and kind.is_number:
        return arithmetic.convert(value, arithmetic.common_type(value.type, kind))
    if value.value >= 0:
        return value
    return Unknown(f"the type of {text(other)} is not known")


def _type_without_effect(interp: Interpreter, node: Node | None) -> Type | None:
    """Returns the type of an expression that is not executed, or None if finding it could change something."""
    if node is None or interp.program.may_allocate(text(node)) or any(map(_has_effect, descendants(node))):
        return None
    with interp.types.types_only():
        return type_of(interp.evaluate(node))


def _sizeof_expression(interp: Interpreter, node: Node) -> CppValue:
    source = _sizeof_operand(node)
    as_type = interp.types.resolve(parse_type(source))
    kind: Type | None = as_type
    if as_type.size is None:
        value = interp.evaluate(parse_expression(source))
        kind = value if isinstance(value, Type) else type_of(value)
    if kind is None or kind.size is None:
        return Unknown(f"the size of {source} is not known", interp.model.size_t)
    return Integer(kind.size, interp.model.size_t)


def _alignof_expression(interp: Interpreter, node: Node) -> CppValue:
    kind = interp.types.resolve(child(node, "type"))
    if not kind.size:
        return Unknown(f"{kind.name} is not known")
    return Integer(kind.align, interp.model.size_t)


def _cast_expression(interp: Interpreter, node: Node) -> CppValue:
    if reparsed := _reparsed(interp, node):
        return interp.evaluate(reparsed)
    return coerce(interp.types, interp.evaluate(child(node, "value")), interp.types.resolve(child(node, "type")))


def _compound_literal_expression(interp: Interpreter, node: Node) -> CppValue:
    kind = interp.types.resolve(child(node, "type"))
    interp.coverage.follow_type(child(node, "type"), kind)
    return interp.construct(kind, node, children(child(node, "value")), braces=True)


def _field_expression(interp: Interpreter, node: Node) -> CppValue:
    instance = instance_behind(interp.evaluate(child(node, "argument")))
    name = text(child(node, "field"))
    if instance is None or name not in instance.fields:
        return Unknown(f"{text(node)} is not known")
    return instance.fields[name]


def _subscript_expression(interp: Interpreter, node: Node) -> CppValue:
    items, index = interp.evaluate(child(node, "argument")), _index(interp, node)
    if isinstance(items, Items) and isinstance(index, Integer) and str(index.value) in items.fields:
        return items.fields[str(index.value)]
    return Unknown(f"{text(node)} is not known", element_of(items))


def _pointer_expression(interp: Interpreter, node: Node) -> CppValue:
    argument = child(node, "argument")
    if text(child(node, "operator")) == "&" and (address := _address_of_element(interp, argument)):
        return address
    instance = instance_behind(interp.evaluate(argument))
    if text(child(node, "operator")) == "*":
        return instance or Unknown(f"{text(node)} is not known")
    if argument and argument.type != "subscript_expression":
        interp.store.forget(argument, "may be changed through its address")
    return Pointer(instance)


def _address_of_element(interp: Interpreter, element: Node | None) -> Pointer | None:
    """The value of `&block[index]`, where `block` is the name of a pointer."""
    if element is None or element.type != "subscript_expression":
        return None
    name = child(element, "argument")
    if name is None or name.type != "identifier":
        return None
    block = interp.evaluate(name)
    if not isinstance(block, Pointer):
        return None
    index = _index(interp, element)
    return block.advanced(index.value if isinstance(index, Integer) else None)


def _assignment_expression(interp: Interpreter, node: Node) -> CppValue:
    left, symbol = child(node, "left"), text(child(node, "operator"))
    value = interp.evaluate(child(node, "right"))
    if symbol != "=":
        value = arithmetic.binary(symbol[:-1], interp.evaluate(left), value)
    return interp.store.assign(interp.store.lvalue(left), value, text(left).removeprefix("this->"))


def _update_expression(interp: Interpreter, node: Node) -> CppValue:
    argument, symbol = child(node, "argument"), text(child(node, "operator"))
    old = interp.evaluate(argument)
    new = interp.store.assign(interp.store.lvalue(argument), arithmetic.binary(symbol[0], old, ONE), text(argument))
    if text(node).startswith(symbol):
        return new
    return old


def _delete_expression(interp: Interpreter, node: Node) -> CppValue:
    pointer = interp.evaluate(children(node)[-1])
    if isinstance(pointer, Pointer):
        interp.coverage.follow(next(part for part in node.children if part.type == "delete"))
    interp.heap.release(pointer)
    return NULL


def _sizeof_operand(node: Node) -> str:
    """Returns the operand of `sizeof` as text, since the grammar cannot tell whether it is a type or a value."""
    if operand := child(node, "type"):
        return text(operand)
    return text(child(node, "value")).removeprefix("(").removesuffix(")")


def _has_effect(node: Node) -> bool:
    """Whether the node itself may change something; what the project's functions do inside is not counted."""
    if node.type == "call_expression":
        return re.search(r"\.|->|\b(move|forward|free|omp_set_\w+)\b", text(child(node, "function"))) is not None
    return node.type in ("assignment_expression", "update_expression", "new_expression", "delete_expression")


# The function that evaluates each type of node, but for names, calls and `new`.
EVALUATORS: dict[str, Callable[[Interpreter, Node], CppValue]] = {
    "number_literal": _number_literal,
    "true": _true,
    "false": _false,
    "null": _null,
    "string_literal": _string_literal,
    "this": _this,
    "parenthesized_expression": _parenthesized_expression,
    "condition_clause": _condition_clause,
    "comma_expression": _comma_expression,
    "initializer_list": _initializer_list,
    "unary_expression": _unary_expression,
    "binary_expression": _binary_expression,
    "conditional_expression": _conditional_expression,
    "sizeof_expression": _sizeof_expression,
    "alignof_expression": _alignof_expression,
    "cast_expression": _cast_expression,
    "compound_literal_expression": _compound_literal_expression,
    "field_expression": _field_expression,
    "subscript_expression": _subscript_expression,
    "pointer_expression": _pointer_expression,
    "assignment_expression": _assignment_expression,
    "update_expression": _update_expression,
    "delete_expression": _delete_expression,
}
