"""The estimator against the targets' own compilers, on random size expressions."""

import random
import re
import subprocess

import pytest
from support import projects

from devprof import api

pytestmark = pytest.mark.compiler

HEADER = """
#define SUM 3 + 4
#define TWICE(x) ((x) * 2)
constexpr std::size_t big = 70000;
namespace a { namespace b { constexpr int n = 9;
constexpr unsigned up(unsigned v, unsigned m) { return v + (m - v % m) % m; } } }
typedef short T16;
template <typename W> class Word { W w;
public: static constexpr std::size_t bits = sizeof(W) * CHAR_BIT; } __attribute__((packed));
struct Mixed { char c; long l; short s[3]; };
constexpr int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
enum Level { low = 2, high };
"""
ATOMS = [
    "7",
    "3u",
    "0x100",
    "5L",
    "big",
    "(big)",
    "(a::b::n)",
    "SUM",
    "high",
    "sizeof(T16)",
    "sizeof(long)",
    "sizeof(Mixed)",
    "sizeof(Word<T16>)",
    "Word<long>::bits",
    "sizeof(void *)",
]
# The branch that is not taken changes the type of the one that is.
MIXED_BRANCHES = [
    "1 ? -5 : a::b::up(7, 8)",
    "(0 ? std::max<long long>(4, 2) : 16u) - 20",
    "(1 ? 3 : std::size_t(2)) - 4",
    "factorial(5)",
]


def expression(generator, depth):
    if not depth:
        return generator.choice(ATOMS)
    a, b = (expression(generator, generator.randrange(depth)) for _ in range(2))
    return generator.choice(
        [
            *(f"{a} {symbol} {b}" for symbol in "+-*/%&|"),
            f"({a}) - ({b})",
            f"(({a}) << 2)",
            f"TWICE({a})",
            f"(T16)({a})",
            f"static_cast<unsigned char>({a})",
            f"std::max<long long>({a}, {b})",
            f"std::max({{std::size_t({a}), big, std::size_t({b})}})",
            f"(({a}) > ({b}) ? {a} : {b})",
            f"a::b::up({a}, 8)",
            f"int(1.5 * ({a}))",
        ]
    )


@pytest.mark.parametrize(("target", "compiler"), [("x86", "g++"), ("armv7-neon", "arm-linux-gnueabihf-g++")])
def test_every_resolved_size_is_the_compilers(tmp_path, target, compiler):
    generator = random.Random(1)
    sizes = [f"(unsigned long long)({expression(generator, 3)}) % 1000003" for _ in range(400)]
    sizes += [f"(unsigned long long)({mixed}) % 1000003" for mixed in MIXED_BRANCHES]
    members = "".join(f"char *b{i};\n" for i in range(len(sizes)))
    root = projects.project(
        tmp_path,
        header=HEADER,
        members=members,
        init="".join(f"b{i} = new char[{size}];\n" for i, size in enumerate(sizes)),
    )
    buffers = api.estimate(root, [target]).results[0].buffers
    resolved = [
        (size, buffer.estimated_bytes)
        for size, buffer in zip(sizes, buffers, strict=True)
        if buffer.estimated_bytes is not None
    ]
    checks = "".join(f"static_assert({size} == {value});\n" for size, value in resolved)
    done = subprocess.run(
        [compiler, "-std=c++17", "-w", "-fsyntax-only", f"-I{root}/include", "-xc++", "-"],
        input=f'#include "network.h"\n{checks}',
        text=True,
        capture_output=True,
    )
    assert [resolved[int(line) - 2] for line in re.findall(r"<stdin>:(\d+):\d+: error", done.stderr)] == []
    assert done.returncode == 0
    assert all(buffer.estimated_bytes is not None for buffer in buffers[-len(MIXED_BRANCHES) :])
    assert len(resolved) > 0.9 * len(sizes)  # the rest overflow or divide by zero
