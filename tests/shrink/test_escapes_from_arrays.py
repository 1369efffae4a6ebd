"""A layer that goes past the end of an array of fixed size in its kernel."""

import subprocess

import pytest
from support import projects
from support.cli import devprof

from devprof import api
from devprof.report.content.verdict import verdict_of

KERNELS = """
static const auto buf_flg = std::make_unique<short[]>(MAX_IN_C);
static void QuantizedConv2DTiling(const Parameters &p) {
  constexpr unsigned word_bits = 32;
  if (p.kernel_height == 1) {
    volatile unsigned nk[KERNEL_WORDS];
    volatile unsigned in_buf[MAX_IN_C / word_bits][2];
    for (unsigned i = 0; i < 2 * p.output_channels * (p.input_channels / word_bits); i++) nk[i] = i;
    for (unsigned i = 0; i < p.input_channels / word_bits; i++) in_buf[i][1] = i;
  }
  for (unsigned i = 0; i < p.output_channels; i++) buf_flg[i] = 1;
}
void func_QuantizedConv2DWithThreshold(const View &output, const Parameters &p) {
  QuantizedConv2DTiling(p);
  output.data()[0] = 1;
}
"""
HEADER = """
#define MAX_IN_C 128
constexpr unsigned KERNEL_WORDS = 256;
using View = TensorView<float, MemoryLayout::NC>;
struct Parameters { unsigned input_channels, output_channels, kernel_height, kernel_width; };
void func_QuantizedConv2DWithThreshold(const View &output, const Parameters &p);
"""
RUN = """
Parameters p;
p.input_channels = {inputs}; p.output_channels = {outputs}; p.kernel_height = {side}; p.kernel_width = {side};
TensorView<float, MemoryLayout::NC> conv(conv_raw, {{1, 4}});
func_QuantizedConv2DWithThreshold(conv, p);
"""
CASES = pytest.mark.parametrize(
    ("inputs", "outputs", "side", "array"),
    [(128, 32, 1, None), (128, 33, 1, "nk"), (128, 64, 3, None), (160, 16, 1, "in_buf"), (32, 129, 3, "buf_flg")],
)


def network(folder, inputs, outputs, side):
    run = RUN.format(inputs=inputs, outputs=outputs, side=side)
    members, init = "private: float *conv_raw = 0;", "conv_raw = new float[1 << 16]();"
    return projects.project(folder, header=HEADER, kernels=KERNELS, run=run, members=members, init=init)


@CASES
def test_an_overrun_is_predicted_and_is_no_pass(tmp_path, inputs, outputs, side, array):
    (result,) = api.estimate(network(tmp_path, inputs, outputs, side), ["armv7-neon"]).results
    overruns = [finding for finding in result.findings if finding.code == "overrun-predicted"]
    assert [finding.buffers for finding in overruns] == ([(array,)] if array else [])
    assert verdict_of(result).word == ("FIT UNKNOWN" if array else "SHOULD FIT") and result.estimate.rss_bytes
    advice = " ".join([*(saving.advice for saving in result.savings), *(finding.message for finding in overruns)])
    assert ("devprof shrink" in advice) == (array is None)


@pytest.mark.compiler
def test_shrink_refuses_a_project_whose_copy_would_overrun_the_array_too(tmp_path, here):
    project = network(tmp_path / "net.prj", 128, 33, 1)
    shapes = "const int input_shape[2] = {1, 4}; const int output_shape[2] = {1, 4};"
    projects.edit(project / "include/network.h", "private:", f"private: {shapes}")
    (result,) = api.shrink(project, [here], out=tmp_path / "out").results
    (refusal,) = [finding.message for finding in result.findings if finding.code == "not-shrunk"]
    assert "264 elements of the array nk" in refusal
    assert result.exit_code == 1 and not (tmp_path / "out/net.prj").exists()


@pytest.mark.matrix
@pytest.mark.compiler
@CASES
def test_the_sanitizer_finds_the_same(tmp_path, inputs, outputs, side, array):
    project = network(tmp_path, inputs, outputs, side)
    subprocess.run(["make", "lm_x86", "CXX=g++ -fsanitize=address"], cwd=project, check=True, capture_output=True)
    report = subprocess.run(project / "lm_x86.elf", capture_output=True, text=True).stderr
    assert ("buffer-overflow" in report) == (array is not None)


@pytest.mark.matrix
@pytest.mark.compiler
def test_the_report_of_the_crash_names_the_array_and_does_not_advise_shrink(tmp_path, here):
    project = network(tmp_path / "net.prj", 128, 128, 1)
    report = devprof("flash-and-measure", project, "-t", here, "--out", tmp_path / "out", code=5).stdout
    assert "CRASHED" in report and "array nk" in " ".join(report.split()) and "devprof shrink" not in report
