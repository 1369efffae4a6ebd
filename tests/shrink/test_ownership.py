"""Which buffers of a network of a few lines may go into the arena."""

import pytest

from devprof.engines.blueoil.cpp.conditions import evaluate_condition
from devprof.engines.blueoil.cpp.preprocess import Compilation
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.reader import trace
from devprof.engines.blueoil.shrink.planning.kernels import Recogniser
from devprof.engines.blueoil.shrink.planning.operations import StepReader
from devprof.engines.blueoil.shrink.planning.ownership import Ownership
from devprof.engines.blueoil.shrink.planning.requirements import KernelConfig
from devprof.target.arch import ARCHES

SOURCE = """
class Network {
 public:
  bool init();
  bool run();
 private:
  float *a_raw = 0;
  float *b_raw = 0;
};
void fill(const TensorView<float, MemoryLayout::NC> &output) { output(0, 0) = 1; }
void step(const TensorView<float, MemoryLayout::NC> &input, const TensorView<float, MemoryLayout::NC> &output) {
  output(0, 0) = input(0, 0);
}
bool Network::init() {
  a_raw = new float[4];
  b_raw = new float[4];
  return true;
}
bool Network::run() {
  TensorView<float, MemoryLayout::NC> a(a_raw, {1, 4});
  TensorView<float, MemoryLayout::NC> b(b_raw, {1, 4});
  fill(b);
  step(b, a);
}
"""
METHOD = "bool run();"


def decided(folder, old, new, source=SOURCE):
    assert old in source
    (folder / "network.cpp").write_text(source.replace(old, new))
    program = CppProgram(folder, [Compilation("network.cpp", {}, ())], evaluate_condition)
    traced = trace.set_up(program, folder, ARCHES["x86"], threads=1, cores=1)
    trace.follow_run(traced)
    recogniser, config = Recogniser(program), KernelConfig("plain", 1, {}, frozenset())
    steps = StepReader(traced, recogniser, set(traced.network.fields))
    operations = steps.operations()
    return Ownership(traced, recogniser, config, steps.outputs(operations), operations).decide()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (METHOD, METHOD),
        (METHOD, METHOD + " ~Network() { delete[] a_raw; a_raw = 0; }"),
        (METHOD, METHOD + " Network &self() { return *this; }"),
        ("  return true;", "#ifdef RUN_ON_FPGA\n  a_raw = device();\n#endif\n  return true;"),
        (METHOD, METHOD + " // a_raw is the last layer's"),
        ("a_raw = new", "this->a_raw = new"),
        ("float *a_raw = 0;", "float *a_raw{nullptr};"),
    ],
)
def test_a_buffer_moves_if_it_is_only_made_viewed_and_freed(tmp_path, old, new):
    movable, unmovable = decided(tmp_path, old, new)
    assert (movable.keys(), unmovable) == ({"a_raw", "b_raw"}, {})
    buffer = movable["a_raw"]
    assert (buffer.element, buffer.is_static) == ("float", False)
    assert buffer.file.text[slice(*buffer.made_at)].removeprefix("this->") == "a_raw = new float[4];"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (METHOD, METHOD + " float *peek() { return a_raw; }", "also used at network.cpp:5"),
        (METHOD, METHOD + " float *peek() { return this->a_raw; }", "also used"),
        (METHOD, METHOD + " float *of(Network &other) { return other.a_raw; }", "also used"),
        (METHOD, METHOD + " void lend(float *memory) { a_raw = memory; }", "also used"),
        ("a_raw = new", "kept = a_raw = new", "plain statement"),
        (METHOD, METHOD + " bool ready() { return a_raw == 0; }", "also used"),
        ("  return true;", "#ifdef DUMP\n  show(a_raw);\n#endif\n  return true;", "also used"),
        (" private:\n  float *a_raw = 0;", "  float *a_raw = 0;\n private:", "not private"),
        ("float *a_raw = 0;", "float *a_raw;", "no first value"),
        ("  float *a_raw = 0;\n", "", "not a member"),
        ("a_raw = new", "if (true) a_raw = new", "plain statement"),
        ("a_raw = new float[4]", "a_raw = new float[rand()]", "size is not known"),
        ("a_raw = new float[4];", "a_raw = new float[4]; a_raw = new float[8];", "size is not known"),
        ("a(a_raw,", "a(a_raw + 1,", "a is not simply a view"),
        ("a(a_raw, {1, 4})", "a(a_raw, {1, rand()})", "the size or the use of a is not known"),
        ("  step(b, a);", "  step(b, a);\n  show(a_raw);", "also used"),
    ],
)
def test_a_buffer_stays_for_any_other_use(tmp_path, old, new, reason):
    movable, unmovable = decided(tmp_path, old, new)
    assert (movable.keys(), unmovable.keys()) == ({"b_raw"}, {"a_raw"})
    assert reason in unmovable["a_raw"]


def test_a_static_of_no_known_kernel_stays(tmp_path):
    _, unmovable = decided(tmp_path, "class Network", "static float *B_buf = new float[9];\nclass Network")
    assert unmovable.keys() == {"B_buf"} and "kernel's own file" in unmovable["B_buf"]


def with_function(folder, function, statement):
    """Returns what stays when run() ends with a statement that may call a function. `V` is the type of a view."""
    top = f"using V = TensorView<float, MemoryLayout::NC>;\nconst float *kept;\n{function}\nclass Network"
    return decided(folder, "step(b, a);", f"step(b, a);\n{statement}", SOURCE.replace("class Network", top))[1]


@pytest.mark.parametrize(
    ("function", "statement"),
    [
        ("", 'if (verbose) printf("%f", a(0, 1));'),
        ("", "std::copy(a.data(), a.data() + a.size(), reinterpret_cast<float *>(result));"),
        ("", "for (int i = 0; i < 4; i++) a.data()[i] = std::max(a.data()[i], 0.0f);"),
        ("float top(V v) { const float *p = v.data(), *q; q = p + 1; return *p > *q ? *p : q[0]; }", "top(a);"),
        ("template <class T> T sum(const T *p) { T s = 0; while (s < 1) s += *p++; return s; }", "x = sum(a.data());"),
        ("float &first(const V &v) { return v(0, 0); }", "first(a) += 1;"),
        ("void log(float value) { static float last; last = value; }", "log(a(0, 0));"),
    ],
)
def test_a_view_may_be_read_and_written_while_no_pointer_to_it_lasts(tmp_path, function, statement):
    assert with_function(tmp_path, function, statement) == {}


@pytest.mark.parametrize(
    ("function", "statement"),
    [
        ("", "kept = a.data();"),
        ("", "kept = &a(0, 0) + 1;"),
        ("", "kept = std::max_element(a.data(), a.data() + 4);"),
        ("", "kept = &std::max(a(0, 0), a(0, 1));"),
        ("", "kept = (x, a.data());"),
        ("", "kept = x ? nullptr : a.data();"),
        ("", "std::fill(&kept, &kept + 1, a.data());"),
        ("", "x = (long)a.data();"),
        ("", "auto p = a.data();"),
        ("", "V other(a);"),
        ("", "if (x) { static const float *p = a.data(); }"),
        ("", "later = [=] { return a(0, 0); };"),
        ("", "list.push_back(a.data());"),
        ("", "declared_elsewhere(a);"),
        ("", "declared_elsewhere(a(0, 0));"),
        ("#define KEEP kept = a.data()", "KEEP;"),
        ("", "#ifdef LIBRARY\nkept = a.data();\n#endif"),
        ("void f(const V &v) { kept = v.data(); }", "f(a);"),
        ("void f(const V &v) { static auto copy = v; }", "f(a);"),
        ("void f(const V &v) { const float *&same = kept; same = v.data(); }", "f(a);"),
        ("void f(const V &v) { { const float *kept; } kept = v.data(); }", "f(a);"),
        ("void f(const V &v) { float *p = 0; for (;;) { kept = p; p = v.data(); } }", "f(a);"),
        ("void f(const V &v) { Keeper keeper(v); }", "f(a);"),
        ("void f(const V &v) { Keeper keeper{v.data()}; }", "f(a);"),
        ("void f(const V &v) { Keeper keeper(v.data()[0]); }", "f(a);"),
        ("void f(const V &v) { throw v.data(); }", "f(a);"),
        ("void f(const V &v) {\n#ifdef LIBRARY\nkept = v.data();\n#endif\n}", "f(a);"),
        ("#ifdef X\n#define TAP kept = v.data()\n#else\n#define TAP\n#endif\nvoid f(const V &v) { TAP; }", "f(a);"),
        ("void f(const V &v, const float *&to) { to = v.data(); }", "f(a, kept);"),
        ("void f(const float &x) { kept = &x; }", "f(a(0, 0));"),
        ("void f(Keeper keeper) {}", "f(a);"),
        ("void f(int) {} void f(V v) { kept = v.data(); }", "f(a);"),
        ("void g(const float *p) { kept = p; } void f(V v) { g(v.data()); }", "f(a);"),
        ("const float *f(V v) { return v.data(); }", "kept = f(a);"),
        ("template <class... T> void f(T... all) { g(all...); }", "f(a);"),
        ("__attribute__((weak)) void f(V v) {}", "f(a);"),
    ],
)
def test_a_buffer_stays_if_a_pointer_to_it_may_last(tmp_path, function, statement):
    assert with_function(tmp_path, function, statement).keys() == {"a_raw"}


WRITE = "output(0, 0) = input(0, 0);"


@pytest.mark.parametrize(
    ("old", "new", "stays"),
    [
        (WRITE, "output(0, 0) = 0; output(0, 0) += input(0, 0);", False),
        (WRITE, "std::fill(output.data(), output.data() + 4, 0); output(0, 0)++;", False),
        (WRITE, f"if (x) {WRITE} else output(0, 0) = 0;", False),
        (WRITE, f"for (;;) {{ if (x) break; }} {WRITE}", False),
        (WRITE, "output(0, 0) += input(0, 0);", True),
        (WRITE, "output(0, 0) = x ? output(0, 0) : input(0, 0);", True),
        (WRITE, f"if (x) {WRITE}", True),
        (WRITE, f"if (x) return; {WRITE}", True),
        (WRITE, f"for (;;) {{ if (x) continue; {WRITE} }}", True),
        (WRITE, f"while (x) {WRITE}", True),
        (WRITE, "x && (output(0, 0) = 1);", True),
        ("step(b, a);", "if (x) step(b, a);", True),
        ("step(b, a);", "step(a, b); step(b, a);", True),
        ("  step(b, a);", "#ifndef LIBRARY\n  step(b, a);\n#endif", True),
    ],
)
def test_a_buffer_stays_if_it_may_carry_values_to_the_next_inference(tmp_path, old, new, stays):
    assert decided(tmp_path, old, new)[1].keys() == ({"a_raw"} if stays else set())


def test_a_buffer_stays_if_a_view_is_read_after_another_has_taken_its_place(tmp_path):
    reuse = "step(b, a); TensorView<float, MemoryLayout::NC> c(b_raw, {1, 4}); step(a, c);"
    assert decided(tmp_path, "step(b, a);", reuse)[1] == {}
    assert decided(tmp_path, "step(b, a);", reuse + " x = b(0, 0);")[1] == {
        "b_raw": "b is used after c has taken its place"
    }


@pytest.mark.parametrize(
    ("declaration", "elsewhere", "staying"),
    [
        ("float *peek();", "float *Network::peek() { return a_raw; }", {"a_raw"}),
        ("float *peek();", "#define RAW(x) x##_raw\nfloat *Network::peek() { return RAW(a); }", {"a_raw"}),
        ("friend float *peek(Network &);", "float *peek(Network &n) { return n.a_raw; }", {"a_raw"}),
        ("friend struct Test;", "struct Test { float *f(Network &n) { return n.a_raw; } };", {"a_raw"}),
        ("int version();", "int Network::version() { return 1; }", set()),
        ("void tell() { note(this); }", "void note(Network *) {}", set()),
        ("float *peek();", "", {"a_raw", "b_raw"}),
        ("friend struct Test;", "", {"a_raw", "b_raw"}),
        ("void tell() { note(this); }", "void note(void *) {}", {"a_raw", "b_raw"}),
    ],
)
def test_a_file_that_this_build_does_not_compile_counts_too(tmp_path, declaration, elsewhere, staying):
    (tmp_path / "library.cpp").write_text(elsewhere)
    assert decided(tmp_path, METHOD, f"{METHOD} {declaration}")[1].keys() == staying


@pytest.mark.parametrize("new", ["again: fill(b); if (x) goto again;", "#if X\nif (x)\n#endif\nfill(b);"])
def test_all_buffers_stay_if_the_order_of_the_layers_is_in_doubt(tmp_path, new):
    assert decided(tmp_path, "  fill(b);", new)[1].keys() == {"a_raw", "b_raw"}
