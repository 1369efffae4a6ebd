"""The target's built-in types, and C++ arithmetic on them, down to promotions and wrap-around."""

import functools
import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from devprof.engines.blueoil.cpp.values import CppValue, Integer, Pointer, Real, Type, Unknown, truth, why_unknown


@functools.cache
def integer_type(size: int, signed: bool) -> Type:
    return Type("integer", f"{'' if signed else 'u'}int{size * 8}_t", size, size, signed)


BOOL = Type("integer", "bool", 1)
INT = integer_type(4, True)
FLOAT = Type("real", "float", 4, 4, True)
DOUBLE = Type("real", "double", 8, 8, True)

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


class DataModel:
    def __init__(self, pointer_bytes: int, char_is_signed: bool) -> None:
        self.pointer_bytes = pointer_bytes
        self.size_t = integer_type(pointer_bytes, False)
        self._char = integer_type(1, char_is_signed)

    def pointer_to(self, element: Type) -> Type:
        return Type("pointer", element.name + "*", self.pointer_bytes, self.pointer_bytes, element=element)

    def built_in(self, name: str) -> Type | None:
        words = name.split()
        if words and set(words) <= {"unsigned", "signed", "long", "short", "int", "char"}:
            if words == ["char"]:
                return self._char
            longs = words.count("long")
            size = 1 if "char" in words else 2 if "short" in words else (4, self.pointer_bytes, 8)[min(longs, 2)]
            return integer_type(size, "unsigned" not in words)
        if match := re.fullmatch(r"(u?)int(?:_least)?(8|16|32|64)_t", name):
            return integer_type(int(match[2]) // 8, not match[1])
        if name in ("size_t", "uintptr_t", "ssize_t", "ptrdiff_t", "intptr_t"):
            return integer_type(self.pointer_bytes, name not in ("size_t", "uintptr_t"))
        if match := re.fullmatch(r"__m(64|128|256|512)[id]?", name):
            return Type("other", name, int(match[1]) // 8, int(match[1]) // 8)
        if match := re.fullmatch(r"(?:u?int|float|poly)(8|16|32|64)x(\d\d?)(?:x([234]))?_t", name):
            size = int(match[1]) // 8 * int(match[2])
            return Type("other", name, size * int(match[3] or 1), min(size, 2 * self.pointer_bytes) or 1)
        return {
            "bool": BOOL,
            "byte": integer_type(1, False),
            "float": FLOAT,
            "float32_t": FLOAT,
            "double": DOUBLE,
            "char16_t": integer_type(2, False),
            "char32_t": integer_type(4, False),
            "__fp16": Type("other", "half", 2, 2),
            "_Float16": Type("other", "half", 2, 2),
            "float16_t": Type("other", "half", 2, 2),
            "void": Type("other", "void"),
        }.get(name)

    def literal(self, source: str) -> CppValue:
        if source.isdecimal() and len(source) < 10 and source[0] != "0":
            return Integer(int(source), INT)
        plain = source.replace("'", "").lower()
        if plain[:1] in ("-", "+"):
            return unary(plain[0], self.literal(plain[1:].strip()))
        if match := re.fullmatch(
            r"(0x[0-9a-f]{1,20}|0b[01]{1,70}|0[0-7]{0,25}|[1-9][0-9]{0,22})(u?l{0,2}|l{1,2}u)", plain
        ):
            digits, suffix = match[1], match[2]
            value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
            signs = (False,) if "u" in suffix else (True,) if digits[0] != "0" else (True, False)
            for size in (4, self.pointer_bytes, 8)[suffix.count("l") :]:
                for signed in signs:
                    if value < 1 << size * 8 - signed:
                        return Integer(value, integer_type(size, signed))
        elif match := re.fullmatch(r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)(f?)", plain):
            return convert(Real(float(match[1]), DOUBLE), FLOAT if match[2] else DOUBLE)
        return Unknown(f"{source} is not a number that devprof can read")


def _wrap(value: int, kind: Type) -> int:
    bits = (kind.size or 8) * 8
    value &= (1 << bits) - 1
    return value - (1 << bits) if kind.signed and value >> bits - 1 else value


def convert(value: CppValue, kind: Type) -> CppValue:
    """Converts to an integer or real type."""
    if isinstance(value, Integer) and value.type is kind:
        return value
    if kind is BOOL and (holds := truth(value)) is not None:
        return Integer(int(holds), BOOL)
    if not isinstance(value, Integer | Real):
        return Unknown(why_unknown(value).reason, kind)
    if not math.isfinite(value.value) or abs(value.value) > 1e38:
        return Unknown("a number is out of range", kind)
    if kind.kind == "real":
        exact = float(value.value)
        return Real(struct.unpack("f", struct.pack("f", exact))[0] if kind.size == 4 else exact, kind)
    wrapped = _wrap(int(value.value), kind)
    if isinstance(value, Real) and wrapped != int(value.value):
        return Unknown("a number is out of range", kind)
    return Integer(wrapped, kind)


def _promoted(kind: Type) -> Type:
    return INT if kind.kind == "integer" and (kind.size or 0) < 4 else kind


def common_type(a: Type, b: Type) -> Type:
    return max(_promoted(a), _promoted(b), key=lambda kind: (kind.kind == "real", kind.size, not kind.signed))


def _checked(value: int, kind: Type) -> CppValue:
    if kind.signed and _wrap(value, kind) != value:
        return Unknown(f"{value:,} overflows a signed {(kind.size or 0) * 8}-bit integer", kind)
    return Integer(_wrap(value, kind), kind)


def unary(symbol: str, value: CppValue) -> CppValue:
    if symbol in ("!", "not"):
        holds = truth(value)
        return why_unknown(value) if holds is None else Integer(int(not holds), BOOL)
    if isinstance(value, Real):
        return Real(-value.value if symbol == "-" else value.value, value.type)
    if not isinstance(value, Integer):
        return why_unknown(value)
    result = -value.value if symbol == "-" else value.value if symbol == "+" else ~value.value
    return _checked(result, _promoted(value.type))


def _on_pointer(symbol: str, left: CppValue, right: CppValue) -> CppValue:
    if symbol in ("+", "-") and isinstance(left, Pointer) and not isinstance(right, Pointer):
        return Pointer(left.target, left.null)
    a, b = truth(left), truth(right)
    if symbol in ("==", "!=") and a is not None and b is not None and not (a and b):
        return Integer(int((a == b) == (symbol == "==")), BOOL)
    return why_unknown(left, right)


def binary(symbol: str, left: CppValue, right: CppValue) -> CppValue:
    if not isinstance(left, Integer | Real) or not isinstance(right, Integer | Real):
        return _on_pointer(symbol, left, right)
    if symbol in ("<<", ">>") and isinstance(left, Integer) and isinstance(right, Integer):
        kind = _promoted(left.type)
        if not 0 <= right.value < (kind.size or 0) * 8:
            return Unknown("a shift is wider than its type")
        return Integer(_wrap(left.value << right.value if symbol == "<<" else left.value >> right.value, kind), kind)
    kind = common_type(left.type, right.type)
    a, b = convert(left, kind), convert(right, kind)
    if not isinstance(a, Integer | Real) or not isinstance(b, Integer | Real):
        return why_unknown(a, b)
    if symbol in _COMPARISONS:
        return Integer(int(_COMPARISONS[symbol](a.value, b.value)), BOOL)
    if symbol in ("/", "%") and not b.value:
        return Unknown("it divides by zero")
    if isinstance(a, Integer) and isinstance(b, Integer):
        if symbol in ("/", "%"):
            quotient = abs(a.value) // abs(b.value) * (1 if (a.value < 0) == (b.value < 0) else -1)
            return _checked(quotient if symbol == "/" else a.value - quotient * b.value, kind)
        if symbol in _OPERATORS:
            return _checked(_OPERATORS[symbol](a.value, b.value), kind)
    elif symbol in ("+", "-", "*", "/"):
        return convert(Real(_OPERATORS.get(symbol, operator.truediv)(a.value, b.value), DOUBLE), kind)
    return Unknown(f"devprof cannot evaluate the operator {symbol}")
