"""Evaluates the integer expression of an `#if`."""

import functools

from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.syntax import child, children, node_type, parse_expression, text
from devprof.engines.blueoil.cpp.values import CppValue, Integer, Unknown, truth

_MODEL = arithmetic.DataModel(8, True)


def _value(node: Node | None) -> CppValue:
    kind = node_type(node)
    symbol = text(child(node, "operator"))
    if kind == "number_literal":
        return _MODEL.literal(text(node))
    if kind == "parenthesized_expression":
        return _value(children(node)[0])
    if kind == "unary_expression":
        return arithmetic.unary(symbol, _value(child(node, "argument")))
    if kind == "conditional_expression":
        holds = truth(_value(child(node, "condition")))
        if holds is not None:
            return _value(child(node, "consequence" if holds else "alternative"))
    if kind == "binary_expression":
        left = _value(child(node, "left"))
        if symbol not in ("&&", "||"):
            return arithmetic.binary(symbol, left, _value(child(node, "right")))
        settling = symbol == "||"
        if truth(left) in (None, settling):
            return arithmetic.convert(left, arithmetic.BOOL)
        return arithmetic.convert(_value(child(node, "right")), arithmetic.BOOL)
    return Unknown("")


@functools.lru_cache(maxsize=1024)
def evaluate_condition(source: str) -> int | None:
    """The value of an expression of numbers and operators; None if it has none."""
    try:
        value = _value(parse_expression(source))
    except RecursionError:
        return None
    if isinstance(value, Integer):
        return value.value
    return None
