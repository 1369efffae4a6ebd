"""Hand edits of whole projects that read, keep or pass on a buffer."""

import pytest
from support.projects import edit, example_copy
from support.stripenet import STRIPENET, outline_of, recognising, stripenet

from benchmarks.escape_kinds import KINDS
from benchmarks.escapes import Bench
from devprof.options.request import EXAMPLE

pytestmark = pytest.mark.slow

SAMPLE = [EXAMPLE / "sample/input.npy", EXAMPLE / "sample/expected.npy"]


def newly_staying(project, original):
    return outline_of(project).unmovable.keys() - outline_of(original).unmovable.keys()


def test_only_the_buffers_that_escape_stay(tmp_path):
    project = example_copy(tmp_path / "net.prj")
    members = "const float *features_;\n const float *embedding() const;\n friend unsigned bits(const Network &);\n"
    edit(project / "include/network.h", " private:\n", f"{members} private:\n")
    edit(project / "src/network.cpp", "(conv3, relu3);", "(conv3, relu3);\n  features_ = relu3.data();")
    (project / "src/library.cpp").write_text(
        "const float *Network::embedding() const { return pool3_raw; }\n"
        "unsigned bits(const Network &n) { return n.pool2_raw->bits; }\n"
    )
    assert newly_staying(project, EXAMPLE) == {"norm1_raw", "pool3_raw", "pool2_raw"}
    assert outline_of(project).unmovable["pool3_raw"] == "it is also used at src/library.cpp:1"


def test_an_edited_kernel_keeps_only_the_buffers_that_it_may_keep(tmp_path):
    project = example_copy(tmp_path / "net.prj")
    edit(project / "src/func/float_layers.cpp", "  float sum = 0;", "  float sum = 0;\n  kept = output.data();")
    assert newly_staying(project, EXAMPLE) == {"softmax_raw"}


@pytest.mark.parametrize(
    ("old", "new"),
    [("data_(data), shape_(shape) {}", "data_(data), shape_(shape) { last = data; }"), ("shape_[axis]", "(long)data_")],
)
def test_no_view_moves_if_its_class_gives_the_pointer_away(tmp_path, old, new):
    project = example_copy(tmp_path / "net.prj")
    edit(project / "include/tensor_view.h", old, new)
    assert outline_of(project).movable.keys() == {"device_output_buf"}


@pytest.mark.parametrize(
    ("statement", "staying"),
    [
        ("kept = binary.device_output_buf;", {"device_output_buf"}),
        ("note(conv);", {"conv_tmp_buffer"}),
        ("saved.normal_conv_params = conv;", {"conv_tmp_buffer"}),
        ("\n#ifdef LIBRARY\nconv.input_height = 128;\n#endif", {"conv_tmp_buffer"}),
        ("rows = conv.input_height;", set()),
    ],
)
def test_scratch_stays_if_the_parameters_that_hold_it_escape(tmp_path, statement, staying):
    project = stripenet(tmp_path)
    edit(project / "src/network.cpp", "  std::copy(sum", f"  {statement}\n  std::copy(sum")
    with recognising():
        found = newly_staying(project, STRIPENET)
    assert staying <= found and bool(found) == bool(staying) and not any(name.endswith("_raw") for name in found)


def test_a_buffer_stays_if_another_build_may_give_its_view_another_shape(tmp_path):
    project = example_copy(tmp_path / "net.prj")
    shape = "pool3_shape = {1, 1, 1, 32};"
    edit(project / "src/network.cpp", shape, f"{shape}\n#ifdef WIDE\npool3_shape[3] = 64;\n#endif")
    assert newly_staying(project, EXAMPLE) == {"pool3_raw"}


def test_a_kernel_is_not_known_if_another_product_has_its_own(tmp_path):
    project = stripenet(tmp_path)
    (project / "src/library.cpp").write_text("void func_Relu(const Floats &in, const Floats &out) { other(in, out); }")
    with recognising():
        assert newly_staying(project, STRIPENET) == {"conv1_raw", "norm1_raw"}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(EXAMPLE, tmp_path_factory.mktemp("escapes"), SAMPLE)


@pytest.mark.matrix
@pytest.mark.compiler
@pytest.mark.parametrize("kind", ["member", "getter of the libraries", "friend", "kernel that keeps", "last frame"])
def test_the_copy_of_an_edited_project_behaves_as_that_does(bench, kind):
    seed = next(seed for seed in range(len(KINDS)) if bench.seeded_edit(seed)[0] == kind)
    outcome = bench.judge(*bench.seeded_edit(seed), before=True)
    assert outcome.verdict == "same" and outcome.moved > 0.5
