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


def decided(folder, old, new):
    assert old in SOURCE
    (folder / "network.cpp").write_text(SOURCE.replace(old, new))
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
        (METHOD, METHOD + " float *of(Other &other) { return other.a_raw; }"),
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
        ("fill(b)", "fill(b, a_raw)", "does not know fill"),
    ],
)
def test_a_buffer_stays_for_any_other_use(tmp_path, old, new, reason):
    movable, unmovable = decided(tmp_path, old, new)
    assert (movable.keys(), unmovable.keys()) == ({"b_raw"}, {"a_raw"})
    assert reason in unmovable["a_raw"]


def test_a_static_of_no_known_kernel_stays(tmp_path):
    _, unmovable = decided(tmp_path, "class Network", "static float *B_buf = new float[9];\nclass Network")
    assert unmovable.keys() == {"B_buf"} and "kernel's own file" in unmovable["B_buf"]
