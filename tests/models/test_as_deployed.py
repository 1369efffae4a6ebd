"""The run that a service will have: many inputs in one process, tables that are read whole, and real values."""

import json
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper
from support.cli import codes, finding, measure, one
from support.onnx_models import FLOAT, INT64, GraphBuilder, conv_net, encoder, from_text
from support.runners import run_bare, upstream_library
from support.tflite_models import Net, two_inputs

from devprof import api, engines
from devprof.base.progress import Task
from devprof.engines.interface import Case, Machine, ModelOptions
from devprof.engines.model_file.litert.reader import read_model as read_tflite
from devprof.engines.model_file.onnx.reader import read_model as read_onnx
from devprof.errors import InputError
from devprof.target.arch import ARCHES

MIB = 1 << 20


def runs(test):
    """Marks a test that runs an engine."""
    return pytest.mark.compiler(pytest.mark.engine(test))


def estimated(model, **options):
    (result,) = api.estimate(model, ["x86-avx"], threads=1, **options).results
    return result


def message(result, code):
    return next(finding.message for finding in result.findings if finding.code == code)


# ---- tables


def with_table(folder, suffix, rows):
    """Writes a model that looks one row up in a mapped table, whose rows take 1 KiB."""
    table = np.ones((rows, 256), np.float32)
    if suffix == ".onnx":
        net = GraphBuilder()
        net.add("Gather", net.constant(table, np.float32), net.input("ids", [1], INT64), name="y")
        return net.save(folder / f"{rows}.onnx", helper.make_tensor_value_info("y", FLOAT, [1, 256]), external=True)
    net = Net()
    operands = [net.constant(table), net.input("ids", [1], "int64")]
    looked_up = net.operator("GATHER", operands, [net.tensor("y", [1, 256])], schema.GatherOptionsT())
    return net.save(folder / f"{rows}.tflite", looked_up)


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@runs
def test_a_mapped_table_counts_whole_though_one_row_is_given(tmp_path, suffix):
    models = [with_table(tmp_path, suffix, rows) for rows in (16, 24 * 1024)]
    small, large = (run_bare(model, {"ids": np.array([3])}).statistics["peak_rss_bytes"] for model in models)
    assert large - small == pytest.approx(24 * MIB, abs=1.5 * MIB)
    small, large = (estimated(model).estimate.rss_bytes for model in models)
    assert large - small == pytest.approx(24 * MIB, abs=MIB / 2)


@runs
def test_a_table_counts_whole_without_the_formats_package(tmp_path, monkeypatch):
    model = with_table(tmp_path, ".onnx", 24 * 1024)
    with_package = run_bare(model, {"ids": np.array([3])}).statistics["peak_rss_bytes"]
    monkeypatch.setitem(sys.modules, "devprof.engines.model_file.onnx.reader", None)
    without = run_bare(model, {"ids": np.array([3])})
    assert "python-adds" in without.findings, "only a model that was not read has that from its program"
    assert without.statistics["peak_rss_bytes"] == pytest.approx(with_package, abs=MIB)


# ---- many inputs

ATTENTION = """(float[8,n,4] x) => (float[8,n,4] y)
{ t = Transpose<perm=[0,2,1]>(x)\n s = MatMul(x, t)\n p = Softmax(s)\n y = MatMul(p, x) }"""


def test_only_inputs_that_can_differ_in_memory_are_run_together(tmp_path):
    def parts(graph, *arrays):
        for number, array in enumerate(arrays):
            np.save(tmp_path / f"{number}.npy", array)
        cases = [Case(str(number), tmp_path / f"{number}.npy") for number in range(len(arrays))]
        options = ModelOptions(inputs=tuple(case.input for case in cases))
        together = (
            engines.open_network(from_text(tmp_path / "net.onnx", graph)).configure(options).feeder.together(cases)
        )
        return len(together.parts) if together else 0

    short, long = np.zeros((8, 2, 4), np.float32), np.zeros((8, 3, 4), np.float32)
    assert (parts(ATTENTION, short, short), parts(ATTENTION, short, long, short)) == (0, 2)
    assert parts(STRETCH, *[np.array([1])] * 3) == 3


@runs
def test_inputs_of_many_lengths_take_more_in_one_process(tmp_path, here):
    model = from_text(tmp_path / "net.onnx", ATTENTION)
    (tmp_path / "in").mkdir()
    for name, length in (("a", 600), ("b", 500)):
        for role in ("input", "expected"):
            np.save(tmp_path / f"in/{name}.{role}.npy", np.zeros((8, length, 4), np.float32))
    result = measure(model, "-t", here, "--threads", 1, "--inputs", tmp_path / "in", "--out", tmp_path / "run")
    assert [entry["name"] for entry in result["inputs"]] == ["a", "b"]
    # The arena keeps the region for the scores of the shorter input, which is too small for those of the longer.
    assert result["job"]["rss_bytes"] > max(entry["job_peak_bytes"] for entry in result["inputs"]) + 2 * MIB
    assert result["run"]["output_check"] == "passed"
    assert codes(result) & {"inputs-in-one-process", "output-not-checked"} == {"inputs-in-one-process"}
    assert one("analyse", tmp_path / "run") == result


@pytest.mark.matrix
@pytest.mark.board
@runs
def test_the_minimum_is_for_all_inputs_in_one_process(tmp_path):
    net = Net()
    model = net.save(
        tmp_path / "net.tflite", net.operator("ABS", [net.input("x", [-1, 8])], [net.tensor("y", [-1, 8])])
    )
    (tmp_path / "in").mkdir()
    for batch in (2, 3):
        for role in ("input", "expected"):
            np.save(tmp_path / f"in/{batch}.{role}.npy", np.ones((batch, 8), np.float32))
    result = measure(model, "-t", "aarch64-neon", "--inputs", tmp_path / "in", "--find-minimum")
    assert "all the inputs in one process" in finding(result, "minimum")["message"]


# ---- sizes that depend on values

STRETCH = "(int64[1] x) => (float y) { wide = ConstantOfShape(x)\n y = ReduceSum<keepdims=0>(wide) }"
BRANCH = """(bool x, float[2] z) => (float[n] y) { y = If(x) <
then_branch = a () => (float[n] r) { r = Abs(z) }, else_branch = b () => (float[n] s) { s = Concat<axis=0>(z, z) }> }"""
DURATIONS = """(float[1] x, float[4] z) => (float[n] y)
{ frames = Ceil(x)\n count = Cast<to=7>(frames)\n y = Tile(z, count) }"""


@pytest.mark.parametrize(
    ("graph", "deciding"),
    [
        (STRETCH, ("x",)),
        (BRANCH, ("x",)),
        (DURATIONS, ("x",)),
        ("(float[4] x) => (float[4] y) { s = Shape(x)\n y = Reshape(x, s) }", ()),
        ("(float[100000] x) => (int64[1,n] y) { y = NonZero(x) }", ("x",)),
        ("(float[100] x) => (int64[1,n] y) { y = NonZero(x) }", ()),
    ],
    ids=["a count", "a branch", "durations", "only a shape", "many places", "a few places"],
)
def test_the_inputs_whose_values_decide_a_size_in_onnx(tmp_path, graph, deciding):
    model = read_onnx(from_text(tmp_path / "net.onnx", graph))
    assert model.sized_by_values({spec.name: spec.shape for spec in model.inputs}) == deciding


def tiling(path):
    """Writes a model that repeats 1 KiB so many "times", and adds that up."""
    net = Net()
    source, times = net.input("x", [256]), net.input("times", [1], "int32")
    tiled = net.operator("TILE", [source, times], [net.tensor("tiled", [-1])])
    return net.save(path, net.operator("SUM", [tiled, net.constant([0])], [net.tensor("y", [])]))


def test_the_inputs_whose_values_decide_a_size_in_litert(tmp_path):
    assert read_tflite(tiling(tmp_path / "net.tflite")).sized_by_values({}) == ("times",)
    assert read_tflite(two_inputs(tmp_path / "tokens.tflite")).sized_by_values({}) == ()


@runs
def test_made_up_values_that_decide_a_size_give_no_verdict_either_way(tmp_path, here):
    model = tiling(tmp_path / "net.tflite")
    for budget in ("32MiB", "4MiB"):
        result = measure(model, "-t", here, "--budget", budget, code=1)
        assert result["fit"]["verdict"] == "unknown" and "--input" in finding(result, "budget-unchecked")["message"]
    assert "values of times" in finding(result, "sizes-from-made-up-values")["message"]
    real = run_bare(model, {"x": np.ones(256, np.float32), "times": np.array([32 * 1024], np.int32)})
    assert real.statistics["peak_rss_bytes"] > 32 * MIB and not real.findings


def test_a_model_that_cannot_be_sized_says_how_to_measure_it(tmp_path):
    result = estimated(from_text(tmp_path / "net.onnx", STRETCH))
    assert f"devprof flash-and-measure {tmp_path}/net.onnx --input" in message(result, "estimate-unresolved")


# ---- an open batch


@pytest.mark.parametrize("batch", ["batch_size", "N", "?", "unk__606"])
def test_an_open_batch_is_1_and_the_report_says_so(tmp_path, batch):
    model = from_text(tmp_path / "net.onnx", f"(float[{batch},65536] x) => (float[{batch},65536] y) {{ y = Relu(x) }}")
    assumed, given = estimated(model), estimated(model, shapes={"x": "1x65536"})
    assert assumed.estimate == given.estimate and "x is 1x65536" in message(assumed, "batch-assumed")
    assert "batch-assumed" not in [finding.code for finding in given.findings]


def test_only_a_batch_is_assumed(tmp_path):
    assert estimated(encoder(tmp_path / "net.onnx"), shapes={"length": 4}).layers[0].shape == (1, 4, 64)
    for shape in ("points,3", "n"):
        model = from_text(tmp_path / "net.onnx", f"(float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")
        with pytest.raises(InputError, match="dynamic dimensions"):
            engines.open_network(model).estimator.estimate(Machine(ARCHES["x86"]))


# ---- .ort files


def in_ort_format(model, shape):
    """Has the engine save a model in its own format."""
    runner = (
        engines.open_network(from_text(model.with_name("any.onnx"), STRETCH))
        .preparer.prepare(Machine(ARCHES["x86"]), Task("test"))
        .executable
    )
    saving = [
        "--set",
        "optimized_model_filepath",
        model.with_suffix(".ort"),
        "--set",
        "graph_optimization_level",
        "basic",
    ]
    subprocess.run(
        [runner, upstream_library(".onnx"), model, *saving, "--shape", *shape], check=True, capture_output=True
    )
    return model.with_suffix(".ort")


@runs
def test_an_ort_file_is_measured_with_its_dimensions_by_name(tmp_path, here):
    model = in_ort_format(conv_net(tmp_path / "net.onnx", dynamic=True), ("image", "1x3x8x8"))
    result = measure(model, "-t", here, "--shape", "height=32", "--shape", "width=16", "--budget", "100MiB")
    assert result["fit"]["verdict"] == "fits" and "batch-assumed" in codes(result)
    assert "needs --shape" in run_bare(model).output
    assert f"devprof flash-and-measure {tmp_path}/net.ort" in json.dumps(result["findings"])
    with pytest.raises(InputError, match="own format"):
        engines.open_network(model.rename(tmp_path / "renamed.onnx"))


@runs
def test_an_ort_file_shows_that_values_decide_its_sizes(tmp_path):
    graph = "(float[512] x) => (int64[1,n] y) { r = Round(x)\n y = NonZero(r) }"
    assert run_bare(in_ort_format(from_text(tmp_path / "a.onnx", graph), ("x", "512"))).statistics["output_size_varies"]
    assert run_bare(in_ort_format(from_text(tmp_path / "b.onnx", STRETCH), ("x", "1"))).statistics[
        "seeded_discrete_inputs"
    ]


# ---- from Python

IN_PYTHON = """
import sys, numpy
from ai_edge_litert.interpreter import Interpreter
model = Interpreter(sys.argv[1])
model.allocate_tensors()
for tensor in model.get_input_details():  # an input that is not set has whatever the heap held, and GATHER refuses that
    model.set_tensor(tensor["index"], numpy.zeros(tensor["shape"], tensor["dtype"]))
model.invoke()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@runs
def test_the_report_says_about_what_python_adds(tmp_path):
    model = two_inputs(tmp_path / "net.tflite")
    in_python = 1024 * int(subprocess.check_output([sys.executable, "-c", IN_PYTHON, model]))
    (said,) = (finding.bytes for finding in estimated(model).findings if finding.code == "python-adds")
    # Builds of Python and numpy differ by some MiB.
    assert said == pytest.approx(in_python - run_bare(model).statistics["peak_rss_bytes"], rel=0.3)
    (unmeasured,) = api.estimate(model, ["armv7-neon"]).results
    assert "python-adds" not in [finding.code for finding in unmeasured.findings]
