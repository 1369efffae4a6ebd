"""The rules of C++ for literals, built-in types and operators, on cases whose answers the standard gives."""

import pytest

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.conditions import evaluate_condition
from devprof.engines.blueoil.cpp.values import NULL, Pointer, Unknown

ARM = arithmetic.DataModel(4, char_is_signed=False)
X86 = arithmetic.DataModel(8, char_is_signed=True)


def described(value):
    if isinstance(value, Unknown):
        return value.reason
    return value.value, value.type.name


@pytest.mark.parametrize(
    ("model", "source", "right"),
    [
        (X86, "017", (15, "int32_t")),
        (X86, "0b101", (5, "int32_t")),
        (X86, "1'000u", (1000, "uint32_t")),
        (X86, "2147483647", (2**31 - 1, "int32_t")),
        (X86, "2147483648", (2**31, "int64_t")),
        (X86, "0x80000000", (2**31, "uint32_t")),
        (X86, "5L", (5, "int64_t")),
        (ARM, "5L", (5, "int32_t")),
        (ARM, "5ull", (5, "uint64_t")),
        (X86, "16777217.0f", (16777216.0, "float")),
        (X86, "1e2", (100.0, "double")),
        (X86, "18446744073709551616", "18446744073709551616 is not a number that devprof can read"),
    ],
)
def test_a_literal_takes_the_first_type_that_holds_it(model, source, right):
    assert described(model.literal(source)) == right


@pytest.mark.parametrize(
    ("name", "on_arm", "on_x86"),
    [
        ("char", "uint8_t", "int8_t"),
        ("signed char", "int8_t", "int8_t"),
        ("unsigned long", "uint32_t", "uint64_t"),
        ("long long int", "int64_t", "int64_t"),
        ("ptrdiff_t", "int32_t", "int64_t"),
        ("size_t", "uint32_t", "uint64_t"),
    ],
)
def test_built_in_types_follow_the_target(name, on_arm, on_x86):
    assert (ARM.built_in(name).name, X86.built_in(name).name) == (on_arm, on_x86)


def test_simd_types():
    pair, wide = ARM.built_in("uint8x16x2_t"), X86.built_in("__m256i")
    assert (pair.size, pair.align, wide.size, wide.align) == (32, 8, 32, 32)


@pytest.mark.parametrize(
    ("left", "symbol", "right", "result"),
    [
        ("-7", "/", "2", (-3, "int32_t")),
        ("-7", "%", "2", (-1, "int32_t")),
        ("7", "%", "-2", (1, "int32_t")),
        ("1u", "-", "2", (2**32 - 1, "uint32_t")),
        ("-1", "<", "1u", (0, "bool")),
        ("-8", ">>", "1", (-4, "int32_t")),
        ("3", "/", "2.0", (1.5, "double")),
        ("1", "<<", "32", "a shift is wider than its type"),
        ("1", "%", "0", "it divides by zero"),
        ("65536", "*", "32768", "2,147,483,648 overflows a signed 32-bit integer"),
    ],
)
def test_operators(left, symbol, right, result):
    assert described(arithmetic.binary(symbol, X86.literal(left), X86.literal(right))) == result


def test_a_pointer_is_compared_only_with_null():
    assert described(arithmetic.binary("==", NULL, NULL)) == (1, "bool")
    assert described(arithmetic.binary("!=", Pointer(), NULL)) == (1, "bool")
    assert isinstance(arithmetic.binary("==", Pointer(), Pointer()), Unknown)


@pytest.mark.parametrize(
    ("source", "right"),
    [("0 && 1 / 0", 0), ("2 || 1 / 0", 1), ("1 && 1 / 0", None), ("!0 ? (3) : 4", 3), ("1 +", None)],
)
def test_conditions_of_the_preprocessor(source, right):
    assert evaluate_condition(source) == right
