"""The C++ interpreter on small programs whose allocations are known."""

import pytest
import tree_sitter_cpp
from support import projects
from tree_sitter import Language

from devprof.engines.blueoil.cpp.conditions import evaluate_condition
from devprof.engines.blueoil.cpp.interpreter.expressions import EVALUATORS
from devprof.engines.blueoil.cpp.interpreter.statements import EXECUTORS
from devprof.engines.blueoil.cpp.preprocess import Compilation
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.reader import trace
from devprof.target.arch import ARCHES


def kept(folder, top, init):
    """The sizes of what is still allocated after init(); None for one that is not known."""
    source = f"{top}\nstruct Network {{ char *a; void init(); }};\nvoid Network::init() {{ {init} }}\n"
    projects.write(folder, {"network.cpp": source})
    program = CppProgram(folder, [Compilation("network.cpp", {}, ())], evaluate_condition)
    traced = trace.set_up(program, folder, ARCHES["x86"], threads=3, cores=4)
    return [allocation.size for allocation in traced.allocations if allocation.persistent]


TRAIT = """
    template <typename T> struct Box { T v; };
    template <typename T> struct Trait { static constexpr int n = 1; };
    template <> struct Trait<float> { static constexpr int n = 2; };
    template <typename T> struct Trait<Box<T>> { static constexpr int n = 10 + sizeof(T); };"""
SUM = """int sum(int n) { int s = 0;
    for (int i = 0; i < n; ++i) { if (i == 2) continue; if (i > 4) break; s += i; } return s; }"""


@pytest.mark.parametrize(
    ("top", "length", "right"),
    [
        (TRAIT, "Trait<int>::n", 1),
        (TRAIT, "Trait<float>::n", 2),
        (TRAIT, "Trait<Box<short>>::n", 12),
        (TRAIT, "Trait<Mystery>::n", None),
        ("struct S { char c; int i; char d; };", "sizeof(S)", 12),
        ("union U { char c[5]; int i; };", "sizeof(U)", 8),
        ("struct S { int i : 3; };", "sizeof(S)", None),
        ("struct S { virtual void f(); };", "sizeof(S)", None),
        ("enum class E { x = 5, y, z };", "int(E::z)", 7),
        ("namespace n { const int k = 6; } using namespace n;", "k", 6),
        ("extern const int k;", "k", None),
        ("int f(int x, int y = 6) { return x * y; }", "f(2)", 12),
        ("struct P { int x; }; int f(P p) { return 1; } int f(float *p) { return 2; }", "f(P{3})", 1),
        ("int f(int) { return 4; } int f(long) { return 4; }", "f(1)", 4),
        ("int f(int) { return 4; } int f(long) { return 8; }", "f(1)", None),
        (SUM, "sum(9)", 8),
        ("", "omp_get_max_threads() * omp_get_num_procs()", 12),
        ("", "std::ceil(2.5) + std::min(4, 9)", 7),
        ("#define JOIN(a, b) a ## b\n#define B 9", "JOIN(1, 2) + B", 21),
    ],
)
def test_lengths(tmp_path, top, length, right):
    assert kept(tmp_path, top, f"a = new char[{length}];") == [right]


@pytest.mark.parametrize(
    ("top", "init", "right"),
    [
        ("void set(int &n) { n = 5; }", "int n = 1; set(n); a = new char[n];", [5]),
        ("struct P { int n; }; void set(P p) { p.n = 5; }", "P p = {2}; set(p); a = new char[p.n];", [2]),
        ("struct B { char *p; B(int n) : p(new char[n]) {} }; struct D : B { D() : B(7) {} };", "D d;", [7]),
        ("struct O { std::vector<int> v; O() : v(4) {} };", "O gone; new O;", [16]),
        ("", "auto p = std::make_unique<char[]>(4); p.reset(new char[6]); a = p.release();", [6]),
        ("", "a = (char *)malloc(4); a = (char *)realloc(a, 9);", [9]),
        ("", "int n[] = {1, 2}; n[rand()] = 3; a = new char[n[0]];", [None]),
        ("", "if (rand()) return; a = new char[4];", [None]),
        ("", "if (rand()) abort(); a = new char[4];", [4]),
    ],
)
def test_what_outlasts_init(tmp_path, top, init, right):
    assert kept(tmp_path, top, init) == right


def test_each_rule_is_for_a_type_of_node_that_the_grammar_has():
    language = Language(tree_sitter_cpp.language())
    kinds = {language.node_kind_for_id(index) for index in range(language.node_kind_count)}
    assert EVALUATORS.keys() | EXECUTORS.keys() <= kinds
