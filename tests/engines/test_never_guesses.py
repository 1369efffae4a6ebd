"""What the reader does not understand is unresolved, and what it resolves is what the compiled program takes."""

import subprocess

import pytest
from support import projects
from support.hosts import predict_for_this_host

from benchmarks import edits
from benchmarks.edit_kinds import KINDS
from devprof import api, engines
from devprof.engines.blueoil.cpp import system
from devprof.engines.interface import Machine
from devprof.options.request import EXAMPLE
from devprof.target.arch import ARCHES

MIB = 1 << 20
VECTORS = "std::vector<char> v, w;"
TIMER_WITH_SAMPLES = "struct Measurement { static void Start() { std::vector<long> samples(1 << 20); } };"
BY_MACRO = {"members": "char *a;", "init": "\n#if CONDITION\na = new char[9];\n#endif"}


def estimated(folder, flags="", rules="", files=None, **parts):
    root = projects.write(projects.project(folder, **parts), files or {})
    (root / "Makefile").write_text(f"{projects.MAKEFILE}FLAGS += {flags}\n{rules}")
    return api.estimate(root, ["x86"], budget="1GiB").results[0]


def by_macro(condition):
    return BY_MACRO | {"init": BY_MACRO["init"].replace("CONDITION", condition)}


@pytest.mark.parametrize(
    ("parts", "line"),
    [
        ({"members": VECTORS, "init": "v.insert(v.end(), 99999, 1);"}, "insert"),
        ({"members": VECTORS, "init": "v.resize(99999);\nw = v;"}, "w = v"),
        ({"members": VECTORS, "init": "v.resize(99999);\nv.push_back(1);"}, "push_back"),
        ({"members": "std::vector<std::vector<char>> v;", "init": "v.emplace_back(99999);"}, "emplace_back"),
        ({"members": "std::list<int> items;"}, "std::list"),
        ({"header": "struct S { std::vector<char> v = std::vector<char>(9); };", "members": "S s[4];"}, "s[4]"),
        ({"kernels": "void k() { mmap(0, 9, 3, 34, -1, 0); }", "run": "k();"}, "mmap"),
        ({"members": "float frame[1 << 20];"}, "frame"),
        ({"run": "constexpr int n = 1 << 20;\nfloat frame[n];"}, "frame"),
        ({"top": "void f(int n) { char page[4096]; if (n) f(n - 1); }", "run": "f(rand());"}, "page"),
        ({"run": "char a[30000];\nchar b[30000];\nchar third[30000];"}, "third"),
        ({"header": TIMER_WITH_SAMPLES, "announce": "Measurement::Start();"}, "samples"),
        ({"run": "std::string word;\nstd::cin >> word;"}, ">> word"),
        ({"run": "std::vector<char> passing(rand());"}, "passing"),
        ({"run": "some_library_call();"}, "some_library_call"),
        ({"members": "char *a;", "init": "int n = 1; int &m = n; m = 9;\na = new char[n];"}, "new char"),
        ({"members": "void widen() { v.resize(99); }" + VECTORS, "announce": "nn.widen();"}, "widen"),
        ({"announce": "Network other;"}, "other"),
        (by_macro("SIZE_MAX > 0xffffffffu"), "SIZE_MAX"),
        (by_macro("defined __AVX2__") | {"flags": "-march=haswell"}, "__AVX2__"),
        (by_macro("defined TUNED") | {"header": "\n#include <vendor/tuning.h>"}, "TUNED"),
        ({"flags": "-fpack-struct"}, "-fpack-struct"),
        ({"flags": "-ljemalloc"}, "-ljemalloc"),
        ({"rules": "src/kernels.o: src/kernels.cpp\n\tg++ -c $< -o $@\n"}, "g++ -c"),
    ],
)
def test_what_is_not_understood_is_unresolved_with_its_line(tmp_path, parts, line):
    result = estimated(tmp_path, **parts)
    (named, *_) = (item for item in result.estimate.unresolved if line in item.source)
    file, number = named.site.split(":")
    assert line in (tmp_path / file).read_text().splitlines()[int(number) - 1]
    assert (result.estimate.rss_bytes, result.fit.verdict) == (None, "unknown")


@pytest.mark.parametrize(
    ("parts", "size"),
    [
        (by_macro("defined TUNED"), 0),
        (by_macro("defined TUNED") | {"flags": "-include t.h", "files": {"t.h": "#define TUNED\n"}}, 9),
        (
            by_macro("defined TUNED")
            | {"header": "\n#include <t.h>", "flags": "-isystem v", "files": {"v/t.h": "#define TUNED\n"}},
            9,
        ),
        ({"members": VECTORS, "init": "if (sizeof(int) == 1) v.insert(v.end(), 99999, 1);"}, 0),
        ({"kernels": "void unused() { std::list<int> items(99999); }"}, 0),
        ({"header": "struct O { char *p = new char[9]; ~O() { delete[] p; } };", "init": "O gone;"}, 0),
        ({"header": "struct S { std::vector<char> v; };", "members": "S s;", "init": "S &r = s; r.v.resize(9);"}, 9),
    ],
)
def test_what_is_understood_stays_resolved(tmp_path, parts, size):
    estimate = estimated(tmp_path, **parts).estimate
    assert (estimate.unresolved, estimate.persistent_bytes) == ((), size)


@pytest.mark.parametrize(
    ("parts", "least", "most"),
    [
        ({"run": "std::vector<char> early(8 << 20); out[0] = early[5];"}, 8, 8),
        ({"run": "static std::vector<char> cache(8 << 20); out[0] = cache[5];"}, 8, 8),
        ({"init": "std::vector<char> staging(8 << 20); if (staging[5]) return false;"}, 8, 8),
        ({"members": "char *a;", "init": "a = new char[8 << 20]; std::fill(a, a + (2 << 20), 1);"}, 2, 8),
        ({"announce": "std::vector<char> frame(8 << 20); frame[0] = 1;"}, 0, 8),
    ],
)
def test_the_range_of_mebibytes_that_is_added_to_rss(tmp_path, parts, least, most):
    plain, edited = estimated(tmp_path / "a").estimate, estimated(tmp_path / "b", **parts).estimate
    spread = edited.tolerance_bytes - 0.05 * edited.rss_bytes
    assert round((edited.rss_bytes - plain.rss_bytes) / MIB) == most
    assert round(spread / MIB) == most - least


@pytest.mark.parametrize(("may_have_huge_pages", "mebibytes"), [(False, 0), (True, 4)])
def test_an_unused_buffer_counts_only_as_far_as_huge_pages_may_reach_into_it(tmp_path, may_have_huge_pages, mebibytes):
    machine = Machine(ARCHES["x86"], may_have_huge_pages=may_have_huge_pages)
    plain, edited = (
        engines.open_project(root).estimator.estimate(machine).estimate
        for root in (
            projects.project(tmp_path / "a"),
            projects.project(tmp_path / "b", members="char *a;", init="a = new char[8 << 20];"),
        )
    )
    assert round((edited.rss_bytes - plain.rss_bytes) / MIB) == 0
    assert round((edited.tolerance_bytes - plain.tolerance_bytes) / MIB) == mebibytes


def test_an_aarch64_board_that_was_never_checked_may_have_larger_pages():
    estimate = engines.open_project(EXAMPLE).estimator.estimate(Machine(ARCHES["aarch64-neon"], threads=4)).estimate
    # The example's RSS on Debian 13 with pages of 16 KiB.
    assert estimate.rss_bytes + estimate.tolerance_bytes > 4.41 * MIB


def test_an_arena_with_offsets(tmp_path):
    view = "TensorView<float, MemoryLayout::NC>"
    run = f"""
        float *local = &arena[2000];
        {view} one(arena, {{1, 1000}}), two(b, {{1, 1000}}), three(local, {{1, 500}}), four(arena + 10, {{1, 10}});
        fill(one); step(one, two); step(two, three); step(three, four);"""
    result = estimated(
        tmp_path, members="float *arena, *b;", init="arena = new float[2500]; b = arena + 1000;", run=run
    )
    assert [(x.buffer, x.reuses) for x in result.layers] == [("arena", False)] * 3 + [("arena", True)]
    assert result.estimate.activations.reused_bytes == 10_000


@pytest.mark.compiler
def test_every_macro_of_the_systems_headers_is_listed():
    source = "".join(f"#include <{name}>\n" for name in ("cstdint", "climits", "cmath", "unistd.h", "sys/mman.h"))
    done = subprocess.run(["g++", "-dM", "-E", "-xc++", "-"], input=source, capture_output=True, text=True, check=True)
    names = {line.split()[1].split("(")[0] for line in done.stdout.splitlines()}
    assert {name for name in names if not name.startswith("_")} <= system.macros()


@pytest.mark.compiler
def test_a_static_link_is_predicted_as_one(tmp_path):
    def predicted(root, **settings):
        return engines.open_project(root).estimator.estimate(Machine(ARCHES["x86"], **settings)).estimate

    root = projects.example_copy(tmp_path / "p")
    projects.edit(root / "Makefile", "$(LDFLAGS)", "-static")
    estimate = predicted(root)
    assert estimate.rss_bytes == predicted(EXAMPLE, static=True).rss_bytes
    # The kernel's figure, read by the program itself as it ends.
    report = 'std::cout << std::ifstream("/proc/self/smaps_rollup").rdbuf();'
    projects.edit(root / "mains/main.cpp", "  return 0;", report)
    subprocess.run(["make", "-j2", "build", "ARCH=x86", "CXX=g++ -g0"], cwd=root, check=True, capture_output=True)
    output = subprocess.check_output(["./lm_x86.elf", "sample/input.npy", "sample/expected.npy"], cwd=root, text=True)
    rss = 1024 * int(output.partition("Rss:")[2].split()[0])
    assert abs(estimate.rss_bytes - rss) <= estimate.tolerance_bytes


@pytest.mark.compiler
def test_seeded_edits_against_the_compiled_program(tmp_path, monkeypatch):
    predict_for_this_host("x86", tmp_path, monkeypatch)
    bench = edits.example_bench(tmp_path)
    chosen = [*edits.seeded_edits(seed=1, count=4), ("unused", edits.sized(KINDS["new, never used"], 1 << 20, 2))]
    outcomes = [bench.judge(kind, edit, run_unresolved=False) for kind, edit in chosen]
    assert {outcome.verdict for outcome in outcomes} == {"right", "unresolved"}, outcomes
