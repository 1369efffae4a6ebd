"""`shrink` on a model, and what it hands over used as its owner would."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support import onnx_models, tflite_models
from support.cli import codes, devprof, finding, measure, one
from support.runners import outputs_of, rss_alone, upstream_library

pytestmark = [pytest.mark.compiler, pytest.mark.engine]

ANY_TIME = ("--max-slowdown", "10000%")

# The lines that are handed over go where the comment is.
LITERT_PROGRAM = """
#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef void *LiteRtOpaqueOptions;
int main(void) {
  void *environment, *options, *model, *compiled;
  bool delegated;
  LiteRtCreateEnvironment(0, NULL, &environment);
  LiteRtCreateOptions(&options);
  LiteRtSetOptionsHardwareAccelerators(options, 1);
  /* settings */
  if (LiteRtCompiledModelIsFullyAccelerated(compiled, &delegated)) return 1;
  puts(delegated ? "XNNPACK" : "builtin");
}"""


@pytest.fixture
def segmenter(tmp_path):
    """A model for which XNNPACK's tables are larger than the tensors."""
    return tflite_models.conv_net(tmp_path / "net.tflite", size=256, channels=4)


def test_litert_saves_what_it_says_with_the_lines_that_it_gives(tmp_path, here, segmenter, compile_c):

    result = one("shrink", segmenter, "-t", here, "--threads", 1, "--out", tmp_path / "out", *ANY_TIME)
    shrink = result["shrink"]
    assert shrink["settings"]["kernel_mode"] == "builtin"
    assert all(check["passed"] for check in shrink["checks"])
    assert shrink["after"]["rss_bytes"] == pytest.approx(rss_alone(result, segmenter), rel=0.05)
    assert shrink["after"]["rss_bytes"] < 0.9 * shrink["before"]["rss_bytes"]
    chosen = [tried for tried in shrink["tried"] if tried["outcome"] == "taken"][-1]
    assert chosen["rss_bytes"] == shrink["after"]["rss_bytes"] == result["job"]["rss_bytes"]
    assert "builtin-kernels" in (tmp_path / "out/report.html").read_text()

    folder, library = Path(shrink["folder"]), upstream_library(".tflite")
    source = LITERT_PROGRAM.replace("/* settings */", (folder / "settings.c").read_text())
    # The engine's headers are not in its wheel, and only C89 may call what is not declared.
    program = compile_c(source, "-w", "-std=gnu89", library, f"-Wl,-rpath,{library.parent}")
    assert subprocess.run([program], cwd=folder, capture_output=True, text=True).stdout == "builtin\n"
    segmenter.unlink()
    script = folder.rename(tmp_path / "shipped") / "settings.py"
    script.write_text(script.read_text() + "print(model.is_fully_accelerated())")
    done = subprocess.run([sys.executable, script], cwd="/", capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr


@pytest.mark.matrix
def test_onnx_runtime_gets_a_converted_model_that_gives_the_same_output(tmp_path, here):
    model = onnx_models.encoder(tmp_path / "net.onnx", rows=20_000, width=256)
    inputs = {"tokens": np.arange(8).reshape(1, 8), "mask": np.ones((1, 8), np.int64)}
    np.savez(tmp_path / "x.npz", **inputs)
    given = ("-t", here, "--threads", 1, "--input", tmp_path / "x.npz")
    settled = ("--set", "graph_optimization_level=all", "--set", "enable_cpu_mem_arena=true")
    shrink = one("shrink", model, *given, *settled, "--out", tmp_path / "out", *ANY_TIME)["shrink"]
    steps = {step["name"]: step for step in shrink["steps"]}
    assert steps["external-data"]["bytes"] > 10 << 20
    assert steps["no-arena"]["not_taken"] == "--set has decided it"

    np.save(tmp_path / "y.npy", outputs_of(model, inputs)["encoded"])
    settings = [word for pair in shrink["settings"].items() for word in ("--set", "=".join(pair))]
    again = measure(shrink["project"], *given, *settings, "--expected", tmp_path / "y.npy")
    assert again["run"]["output_check"] == "passed"
    assert again["job"]["rss_bytes"] == pytest.approx(shrink["after"]["rss_bytes"], rel=0.05)


def test_nothing_is_handed_over_where_nothing_helps(tmp_path, here):
    model = tflite_models.one_operator(tmp_path / "net.tflite", "LOGISTIC")
    settled = ("--set", "kernel_mode=builtin")
    result = one("shrink", model, "-t", here, *settled, "--out", tmp_path / "out", code=1)
    assert "None of the settings" in finding(result, "not-shrunk")["message"]
    assert not (tmp_path / "out/net.shrunk").exists()
    assert "allocator-threshold" in devprof("report", tmp_path / "out").stdout


def test_a_model_whose_outputs_could_hide_any_change_is_refused(tmp_path, here):
    net = onnx_models.GraphBuilder()
    net.add("Floor", net.add("Sigmoid", net.input("image", [1, 64])), name="found")
    model = net.save(tmp_path / "net.onnx", helper.make_tensor_value_info("found", onnx_models.FLOAT, [1, 64]))
    result = one("shrink", model, "-t", here, "--out", tmp_path / "out", code=1)
    assert "Give an input that it responds to" in finding(result, "not-shrunk")["message"]


def noisy(path, width):
    """Writes a model that draws noise, as a VITS voice does. Its one weight is `width` squared."""
    net = onnx_models.GraphBuilder()
    hidden = net.add("MatMul", net.input("x", [1, width]), net.weights(width, width))
    net.add("Add", hidden, net.add("RandomNormalLike", hidden), name="y")
    return net.save(path, helper.make_tensor_value_info("y", onnx_models.FLOAT, [1, width]))


ONLY_CONVERSION = [
    word
    for setting in (
        *("graph_optimization_level=all", "enable_cpu_mem_arena=true", "enable_mem_pattern=true"),
        *("session.disable_prepacking=1", "malloc_mmap_threshold=1MiB"),
    )
    for word in ("--set", setting)
]


def test_a_model_that_draws_noise_and_has_no_weight_to_move_out(tmp_path, here):
    model = noisy(tmp_path / "net.onnx", 8)
    result = one("shrink", model, "-t", here, *ONLY_CONVERSION, "--out", tmp_path / "out", code=1)
    assert "differs-from-itself" in codes(result) and "output-mismatch" not in codes(result)
    assert [tried["outcome"] for tried in result["shrink"]["tried"]] in (
        ["start", "no-gain"],
        ["start", "not-compared"],
    )


@pytest.mark.matrix
def test_settings_for_a_model_that_draws_noise_are_taken_only_on_request(tmp_path, here):
    arguments = ("shrink", noisy(tmp_path / "net.onnx", 1536), "-t", here, *ONLY_CONVERSION, *ANY_TIME)
    offered = one(*arguments, "--out", tmp_path / "offered", code=1)
    assert "differs from itself" in finding(offered, "changed-output-offered")["message"]
    taken = one(*arguments, "--out", tmp_path / "taken", "--allow-changed-output")
    assert "output-changed" in codes(taken) and Path(taken["shrink"]["project"]).is_file()
