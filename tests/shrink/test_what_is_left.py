"""Projects that can be shrunk only in part, or not at all."""

import socket

import pytest
from support.cli import devprof, one
from support.projects import edit, example_copy
from support.stripenet import contents, recognising, stripenet, target_here

from devprof import api

pytestmark = pytest.mark.compiler


def shrink(project, **options):
    folder = project.parent
    (result,) = api.shrink(project, [target_here(folder)], out=folder / "out", threads=2, **options).results
    return result


def message(result, code):
    return " ".join(finding.message for finding in result.findings if finding.code == code)


def assert_nothing_was_handed_over(result, folder):
    assert (result.exit_code, result.shrink.project, result.shrink.patch) == (1, None, None)
    assert not [path for path in (folder / "out").rglob("*") if path.suffix in (".prj", ".patch", ".cpp")]


@pytest.mark.matrix
def test_unknown_kernels_get_an_arena_for_their_activations_alone(tmp_path):
    result = shrink(stripenet(tmp_path))
    assert [step.name for step in result.shrink.steps if step.bytes] == ["arena"]
    assert {slot.kind for slot in result.shrink.arena} == {"activation"}
    left = " ".join(result.shrink.left)
    assert "conv_tmp_buffer" in left and "func_Conv2D as src/conv.cpp has it" in left and "func_Relu" in left
    assert [check.passed for check in result.shrink.checks] == [True] * 6


@pytest.mark.matrix
def test_a_kernel_that_relies_on_zeros_keeps_its_own_buffer(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "src/elementwise.cpp", "void func_Matmul", "void unused")
    edit(project / "src/subsample.cpp", '"basics.h"', '"basics.h"\n' + PADDING)
    edit(
        project / "include/basics.h", "void func_Relu", "void func_Pad(const Floats &, const Floats &);\nvoid func_Relu"
    )
    edit(project / "include/network.h", "  float *conv5_raw = 0;", "  float *conv5_raw = 0;\n  float *pad_raw = 0;")
    edit(project / "src/network.cpp", "  conv5_raw = new", "  pad_raw = new float[512]();\n  conv5_raw = new")
    padded = "TensorView<float, MemoryLayout::NHWC> pad(pad_raw, {1, 8, 8, 8});\n  func_Pad(conv5, pad);\n"
    edit(project / "src/network.cpp", "  func_Add(conv4, conv5, sum);", f"  {padded}  func_Add(conv4, pad, sum);")
    with recognising(project):
        result = shrink(project)
    assert result.exit_code == 0 and all(step.bytes for step in result.shrink.steps)
    assert "pad_raw was dropped" in message(result, "step-dropped") and "pad differs" in result.shrink.left[0]
    assert "pad" not in {slot.name for slot in result.shrink.arena}


PADDING = """
void func_Pad(const Floats &input, const Floats &output) {
  for (std::size_t i = 1; i < input.size(); i++) output.data()[i] = input.data()[i];
}
"""


def test_a_step_that_fails_a_check_is_dropped_and_the_others_stay(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "src/elementwise.cpp", "std::max(input.data()[i], 0.0f)", "std::max(input.data()[i / 2], 0.0f)")
    with recognising(project):  # wrongly, as if it were elementwise
        result = shrink(project)
    steps = {step.name: step for step in result.shrink.steps}
    assert result.exit_code == 0 and steps["bands"].bytes > 0 and steps["in-place"].bytes == 0
    assert "relu3 differs" in steps["in-place"].not_taken and "in-place was dropped" in message(result, "step-dropped")


@pytest.mark.parametrize("known", [True, pytest.param(False, marks=pytest.mark.matrix)])
def test_a_layer_that_adds_into_its_output_is_refused(tmp_path, known):
    project = stripenet(tmp_path)
    call = "func_Conv2D(conv3, Floats(weights, {8, 1, 1, 32}), conv4, conv);"
    edit(project / "src/network.cpp", call, "func_Matmul(conv3, conv4);")
    if known:
        with recognising():
            result = shrink(project)
    else:
        result = shrink(project)
    assert_nothing_was_handed_over(result, tmp_path)
    assert "conv4" in message(result, "not-shrunk") and "adds into its output" in message(result, "not-shrunk")


@pytest.mark.matrix
def test_an_output_that_hides_faults_is_refused(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "src/subsample.cpp", "^= input.data()[word].bits", "|= input.data()[word].bits | ~0u")
    result = shrink(project)
    assert_nothing_was_handed_over(result, tmp_path)
    assert "one output for 3 different inputs" in message(result, "not-shrunk")


@pytest.mark.matrix
def test_an_overrun_of_the_original_is_predicted_and_mended(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "include/basics.h", "BUFFER_PER_LAYER = 30000", "BUFFER_PER_LAYER = 2304")
    with recognising():
        (estimate,) = api.estimate(project, ["x86-avx"], threads=2).results
        result = shrink(project)
    # 65,536 B of packed input and two threads' rows, where there are 17,408 B and 4,096 B for each thread.
    assert "conv1, func_Conv2D needs 149,888 B of conv_tmp_buffer" in message(estimate, "overrun-predicted")
    assert (result.exit_code, result.run.exit_status, result.run.output_check) == (0, 0, "passed")
    assert "conv_tmp_buffer" in message(result, "overrun-mended")


def test_an_overrun_of_a_buffer_that_has_to_stay_is_refused(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "include/basics.h", "BUFFER_PER_LAYER = 30000", "BUFFER_PER_LAYER = 2304")
    edit(project / "include/network.h", "bool init();", "bool init(); BYTE *tmp() { return conv_tmp_buffer.get(); }")
    with recognising(project):
        result = shrink(project)
    assert_nothing_was_handed_over(result, tmp_path)
    assert "would keep an overrun" in message(result, "not-shrunk") and "conv_tmp" in message(result, "not-shrunk")


class TestTheCommand:
    @pytest.mark.matrix
    def test_the_example_is_shrunk_and_a_second_run_keeps_the_first(self, here, tmp_path):
        out = tmp_path / "out"
        shrink = one("shrink", "--example", "-t", here, "--out", out, "--max-slowdown", "900%")["shrink"]
        assert "static and shared" in shrink["checks"][-1]["detail"]
        assert shrink["after"]["heap_bytes"] < 0.6 * shrink["before"]["heap_bytes"]
        assert shrink["after"]["rss_bytes"] < shrink["before"]["rss_bytes"]
        first = contents(out / "tinynet.prj")
        again = devprof("shrink", out / "tinynet.prj", "-t", here, "--out", tmp_path / "twice", code=1)
        assert "NOT SHRUNK" in again.stdout and "shrunk already" in again.stdout
        broken = example_copy(tmp_path / "tinynet.prj")
        edit(broken / "src/func/float_layers.cpp", "const int height", "const int int height")
        assert "float_layers.cpp" in devprof("shrink", broken, "-t", here, "--out", out, code=3).stderr
        (kept,) = out.glob("earlier/*/tinynet.prj")
        assert contents(kept) == first and not (out / "tinynet.prj").exists()

    @pytest.mark.parametrize(
        ("out", "more", "complaint"),
        [
            ("net.prj/small", (), "lies in the project"),
            (".", (), "take the place of"),
            ("taken", (), "already holds net.prj"),
            ("out", ("--max-slowdown", "fast"), "such as 5%"),
            ("out", ("--input", "missing.npy"), "does not exist"),
        ],
    )
    def test_bad_usage_loses_nothing(self, here, tmp_path, out, more, complaint):
        project = example_copy(tmp_path / "net.prj")
        example_copy(tmp_path / "taken/net.prj")
        before = contents(project)
        assert complaint in devprof("shrink", project, "-t", here, "--out", out, *more, cwd=tmp_path, code=2).stderr
        assert contents(project) == before == contents(tmp_path / "taken/net.prj")

    def test_a_target_that_cannot_be_reached_leaves_no_copy(self, tmp_path):
        with socket.socket() as closed:  # bound, so that it is no one else's, and not listening
            closed.bind(("127.0.0.1", 0))
            target = f"ssh://nobody@127.0.0.1:{closed.getsockname()[1]}"
            result = one("shrink", "--example", "-t", target, "--out", tmp_path / "out", code=4)
        assert result["status"] == "unreachable" and not (tmp_path / "out/tinynet.prj").exists()
