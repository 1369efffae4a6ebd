"""The target's built-in types, and C++ arithmetic on them, down to promotions and wrap-around."""

import functools
import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from devprof.engines.blueoil.cpp.values import (
    CppValue,
    Integer,
    Number,
    Pointer,
    Real,
    Type,
    Unknown,
    truth,
    why_unknown,
)


@functools.cache
def integer_type(size: int, signed: bool) -> Type:
    """The one object for the type of `size` bytes, so that integer types can be compared with `is`."""
    name = f"int{size * 8}_t"
    if not signed:
        name = "u" + name
    return Type("integer", name, size, size, signed)


BOOL = Type("integer", "bool", 1)
INT = integer_type(4, True)
FLOAT = Type("real", "float", 4, 4, True)
DOUBLE = Type("real", "double", 8, 8, True)
ZERO = Integer(0, INT)
ONE = Integer(1, INT)

_HALF = Type("other", "half", 2, 2)
_SAME_ON_EVERY_TARGET = {
    "bool": BOOL,
    "byte": integer_type(1, False),
    "float": FLOAT,
    "float32_t": FLOAT,
    "double": DOUBLE,
    "char16_t": integer_type(2, False),
    "char32_t": integer_type(4, False),
    "__fp16": _HALF,
    "_Float16": _HALF,
    "float16_t": _HALF,
    "void": Type("other", "void"),
}
_INTEGER_WORDS = {"unsigned", "signed", "long", "short", "int", "char"}
_INTEGER_LITERAL = r"(0x[0-9a-f]{1,20}|0b[01]{1,70}|0[0-7]{0,25}|[1-9][0-9]{0,22})(u?l{0,2}|l{1,2}u)"
_REAL_LITERAL = r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?)(f?)"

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
    """The sizes and signs that the target's compiler gives to built-in types and literals."""

    def __init__(self, pointer_bytes: int, char_is_signed: bool) -> None:
        self.pointer_bytes = pointer_bytes
        self.size_t = integer_type(pointer_bytes, False)
        self._char = integer_type(1, char_is_signed)
        # The bytes of int, long and long long.
        self._sizes_by_longs = (4, pointer_bytes, 8)

    def pointer_to(self, element: Type) -> Type:
        return Type("pointer", element.name + "*", self.pointer_bytes, self.pointer_bytes, element=element)

    def built_in(self, name: str) -> Type | None:
        """The type that the language, its standard headers or the SIMD headers call `name`."""
        words = name.split()
        if words and _INTEGER_WORDS.issuperset(words):
            return self._spelled_integer(words)
        if match := re.fullmatch(r"(u?)int(?:_least)?(8|16|32|64)_t", name):
            unsigned, bits = match.groups()
            return integer_type(int(bits) // 8, not unsigned)
        if name in ("size_t", "uintptr_t"):
            return self.size_t
        if name in ("ssize_t", "ptrdiff_t", "intptr_t"):
            return integer_type(self.pointer_bytes, True)
        return _SAME_ON_EVERY_TARGET.get(name) or self._simd_type(name)

    def _spelled_integer(self, words: list[str]) -> Type:
        if words == ["char"]:
            return self._char
        if "char" in words:
            size = 1
        elif "short" in words:
            size = 2
        else:
            size = self._sizes_by_longs[min(words.count("long"), 2)]
        return integer_type(size, "unsigned" not in words)

    def _simd_type(self, name: str) -> Type | None:
        if match := re.fullmatch(r"__m(64|128|256|512)[id]?", name):
            size = int(match[1]) // 8
            return Type("other", name, size, size)
        if match := re.fullmatch(r"(?:u?int|float|poly)(8|16|32|64)x(\d\d?)(?:x([234]))?_t", name):
            bits, lanes, registers = map(int, match.groups(default="1"))
            register_bytes = bits // 8 * lanes
            align = min(register_bytes, 2 * self.pointer_bytes) or 1
            return Type("other", name, register_bytes * registers, align)
        return None

    def literal(self, source: str) -> CppValue:
        if source.isdecimal() and len(source) < 10 and source[0] != "0":
            return Integer(int(source), INT)
        plain = source.replace("'", "").lower()
        if plain[:1] in ("-", "+"):
            return unary(plain[0], self.literal(plain[1:].strip()))
        number = self._integer_literal(plain) or _real_literal(plain)
        return number or Unknown(f"{source} is not a number that devprof can read")

    def _integer_literal(self, plain: str) -> Integer | None:
        """The number in the first type that its spelling allows and that holds it."""
        match = re.fullmatch(_INTEGER_LITERAL, plain)
        if not match:
            return None
        digits, suffix = match.groups()
        is_octal = digits.isdigit() and digits[0] == "0"
        value = int(digits, 8 if is_octal else 0)
        for size in self._sizes_by_longs[suffix.count("l") :]:
            for signed in _literal_signs(digits, suffix):
                kind = integer_type(size, signed)
                if _wrap(value, kind) == value:
                    return Integer(value, kind)
        return None


def _literal_signs(digits: str, suffix: str) -> tuple[bool, ...]:
    """Returns the signs that an integer literal may have, true for signed, in the order that C++ tries them."""
    if "u" in suffix:
        return (False,)
    if digits[0] != "0":
        return (True,)
    return (True, False)


def _real_literal(plain: str) -> CppValue | None:
    match = re.fullmatch(_REAL_LITERAL, plain)
    if not match:
        return None
    digits, suffix = match.groups()
    return convert(Real(float(digits), DOUBLE), FLOAT if suffix else DOUBLE)


def boolean(holds: bool) -> Integer:
    return Integer(int(holds), BOOL)


def _wrap(value: int, kind: Type) -> int:
    """Returns what is left of `value` in two's complement of the type's width."""
    bits = (kind.size or 8) * 8
    value &= (1 << bits) - 1
    if kind.signed and value >> (bits - 1):
        return value - (1 << bits)
    return value


def convert(value: CppValue, kind: Type) -> CppValue:
    """Converts a value to an integer or real type."""
    if isinstance(value, Integer) and value.type is kind:
        return value
    if kind is BOOL:
        holds = truth(value)
        if holds is not None:
            return boolean(holds)
    if not isinstance(value, Number):
        return Unknown(why_unknown(value).reason, kind)
    return _convert_number(value, kind) or Unknown("a number is out of range", kind)


def _convert_number(number: Number, kind: Type) -> Number | None:
    """Converts a number, or returns None if it is out of range.

    An integer wraps around, but a real that does not fit is undefined.
    """
    if not math.isfinite(number.value) or abs(number.value) > 1e38:
        return None
    if kind.kind == "real":
        real = float(number.value)
        if kind.size == 4:
            (real,) = struct.unpack("f", struct.pack("f", real))
        return Real(real, kind)
    wrapped = _wrap(int(number.value), kind)
    if isinstance(number, Real) and wrapped != int(number.value):
        return None
    return Integer(wrapped, kind)


def _promoted(kind: Type) -> Type:
    if kind.kind == "integer" and (kind.size or 0) < 4:
        return INT
    return kind


def common_type(a: Type, b: Type) -> Type:
    """The type that two operands are converted to: a real before an integer, then the wider, then the unsigned."""
    return max(_promoted(a), _promoted(b), key=lambda kind: (kind.kind == "real", kind.size, not kind.signed))


def _checked(value: int, kind: Type) -> CppValue:
    """The result of integer arithmetic. An unsigned one wraps around, but a signed overflow is undefined."""
    wrapped = _wrap(value, kind)
    if kind.signed and wrapped != value:
        bits = (kind.size or 0) * 8
        return Unknown(f"{value:,} overflows a signed {bits}-bit integer", kind)
    return Integer(wrapped, kind)


def unary(symbol: str, value: CppValue) -> CppValue:
    if symbol in ("!", "not"):
        holds = truth(value)
        if holds is None:
            return why_unknown(value)
        return boolean(not holds)
    if isinstance(value, Real):
        if symbol == "-":
            return Real(-value.value, value.type)
        return value
    if not isinstance(value, Integer):
        return why_unknown(value)
    kind = _promoted(value.type)
    if symbol == "-":
        return _checked(-value.value, kind)
    if symbol == "+":
        return _checked(value.value, kind)
    return _checked(~value.value, kind)


def binary(symbol: str, left: CppValue, right: CppValue) -> CppValue:
    """Applies any binary operator but `&&` and `||`, whose right side may not be evaluated at all."""
    if not isinstance(left, Number) or not isinstance(right, Number):
        return _on_pointer(symbol, left, right)
    if symbol in ("<<", ">>") and isinstance(left, Integer) and isinstance(right, Integer):
        return _shift(symbol, left, right.value)
    kind = common_type(left.type, right.type)
    a, b = convert(left, kind), convert(right, kind)
    if not isinstance(a, Number) or not isinstance(b, Number):
        return why_unknown(a, b)
    return _on_numbers(symbol, a, b, kind)


def _on_pointer(symbol: str, left: CppValue, right: CppValue) -> CppValue:
    if symbol in ("+", "-") and isinstance(left, Pointer) and not isinstance(right, Pointer):
        if not isinstance(right, Integer):
            return left.advanced(None)
        return left.advanced(right.value if symbol == "+" else -right.value)
    truths = (truth(left), truth(right))
    # Addresses are not known, so a pointer can be compared only with null.
    if symbol in ("==", "!=") and None not in truths and False in truths:
        return boolean(_COMPARISONS[symbol](*truths))
    return why_unknown(left, right)


def _shift(symbol: str, left: Integer, bits: int) -> CppValue:
    kind = _promoted(left.type)
    if not 0 <= bits < (kind.size or 0) * 8:
        return Unknown("a shift is wider than its type")
    if symbol == "<<":
        return Integer(_wrap(left.value << bits, kind), kind)
    return Integer(_wrap(left.value >> bits, kind), kind)


def _on_numbers(symbol: str, a: Number, b: Number, kind: Type) -> CppValue:
    """Applies an operator to two numbers that are already of type `kind`."""
    if symbol in _COMPARISONS:
        return boolean(_COMPARISONS[symbol](a.value, b.value))
    if symbol in ("/", "%") and not b.value:
        return Unknown("it divides by zero")
    if isinstance(a, Integer) and isinstance(b, Integer):
        if symbol in ("/", "%"):
            return _checked(_divide(symbol, a.value, b.value), kind)
        if symbol in _OPERATORS:
            return _checked(_OPERATORS[symbol](a.value, b.value), kind)
    elif symbol in ("+", "-", "*", "/"):
        operation = _OPERATORS.get(symbol, operator.truediv)
        return convert(Real(operation(a.value, b.value), DOUBLE), kind)
    return Unknown(f"devprof cannot evaluate the operator {symbol}")


def _divide(symbol: str, a: int, b: int) -> int:
    """The quotient or the remainder. C++ rounds towards zero, where Python rounds down."""
    quotient = abs(a) // abs(b)
    if (a < 0) != (b < 0):
        quotient = -quotient
    if symbol == "/":
        return quotient
    return a - quotient * b
