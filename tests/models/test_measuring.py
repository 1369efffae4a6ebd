"""A model of each format on its official library, held against the same runner alone."""

import json
import os
import subprocess
from typing import NamedTuple

import pytest
from support import onnx_models, tflite_models
from support.cli import COMMAND, codes, devprof, ledger, measure, one
from support.runners import BUILDERS, ENGINES, command_alone, rss_alone, upstream_library
from support.stripenet import target_here

pytestmark = [pytest.mark.compiler, pytest.mark.engine]

MIB = 1 << 20
SIZE, CHANNELS = 96, 128
# Both builders' networks have two 3x3 convolutions from CHANNELS, and several tensors of the full size.
FILTER_BYTES = 9 * CHANNELS * CHANNELS * 4
TENSOR_BYTES = SIZE * SIZE * CHANNELS * 4


class Measured(NamedTuple):
    model: object
    target: str
    folder: object
    result: dict


@pytest.fixture(scope="module", params=[".tflite", ".onnx"])
def measured(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    model = BUILDERS[request.param].conv_net(folder / f"net{request.param}", SIZE, CHANNELS)
    target = target_here(folder)
    result = measure(model, "-t", target, "--threads", 2, "--out", folder / "run")
    return Measured(model, target, folder / "run", result)


def test_the_job_takes_what_the_runner_takes_alone(measured):
    engine = ENGINES[measured.model.suffix]
    assert (measured.result["engine"]["name"], measured.result["engine"]["version"]) == (engine.name, engine.version)
    assert measured.result["job"]["rss_bytes"] == pytest.approx(rss_alone(measured.result, measured.model), rel=0.05)
    phases = [phase["name"] for phase in measured.result["heap"]["phases"]]
    assert phases[-3:] == ["loading", "first inference", "steady inference"]


def test_the_ledger_is_in_the_engines_words(measured):
    rows = ledger(measured.result)
    assert rows["engine code"] > 4 * MIB
    assert rows["weights copied or repacked"] >= FILTER_BYTES
    assert TENSOR_BYTES <= rows["arena"] <= 8 * TENSOR_BYTES
    assert rows.get("other heap", 0) + abs(rows["unexplained"]) < measured.result["job"]["rss_bytes"] / 10
    if measured.model.suffix == ".tflite":
        assert rows["weights mapped"] == pytest.approx(measured.model.stat().st_size, abs=8192)
        assert rows["kernel scratch and tables"] >= 9 * 8 * SIZE * SIZE


def test_the_run_folder_gives_the_same_result_again(measured):
    assert one("analyse", measured.folder) == measured.result


@pytest.mark.parametrize("form", ["text", "html", "markdown", "csv"])
def test_reports_have_the_engines_rows(measured, form):
    assert "weights copied or repacked" in devprof("report", measured.folder, "--format", form).stdout


def test_threads_are_applied(measured):
    """The count is the kernel's."""
    result = measure(measured.model, "-t", measured.target, "--threads", 5)
    assert (measured.result["engine"]["statistics"]["threads"], result["engine"]["statistics"]["threads"]) == (2, 5)


def network_calls(folder, command):
    trace = folder / "trace"
    traced = ["env", "-u", "ORT_DISABLE_TELEMETRY", "strace", "-f", "-o", trace, "-e", "trace=%network,execve"]
    subprocess.run([*traced, *map(str, command)], check=True, capture_output=True, cwd=folder)
    lines = trace.read_text().splitlines()
    assert any("execve(" in line and "devprof-" in line for line in lines)
    return [line for line in lines if "AF_INET" in line or "connect(" in line]


def test_a_run_makes_no_network_call_whatever_the_environment_says(measured, tmp_path):
    """The run has no route out, so that a fault here would still send nothing."""
    cut_off = ["unshare", "--map-root-user", "--net"]
    alone = command_alone(measured.result, measured.model)
    assert network_calls(tmp_path, [*cut_off, "env", "ORT_DISABLE_TELEMETRY=0", *alone]) == []
    whole = [*COMMAND, "flash-and-measure", measured.model, "-t", measured.target]
    assert network_calls(tmp_path, [*cut_off, *whole]) == []


def test_litert_settings_have_their_effect(tmp_path, here):
    model = tflite_models.conv_net(tmp_path / "net.tflite", 48, CHANNELS)
    usual = measure(model, "-t", here)
    builtin = measure(model, "-t", here, "--set", "kernel_mode=builtin")
    assert builtin["engine"]["settings"] == {"kernel_mode": "builtin"}
    assert (usual["engine"]["statistics"]["steady_nodes"], builtin["engine"]["statistics"]["steady_nodes"]) == (1, 5)
    assert "layers-not-timed" in codes(usual) - codes(builtin)
    timed = {layer["name"]: layer["seconds"] for layer in builtin["layers"]}
    assert list(timed) == ["first", "halved", "depthwise", "resized", "mask"]
    assert all(timed.values())
    cached = measure(model, "-t", here, "--set", "weight_cache_file_path=packed.cache")
    assert "cache-made-in-run" in codes(cached)
    packed = [ledger(result).get("weights copied or repacked", 0) for result in (usual, cached)]
    assert packed[0] - packed[1] > FILTER_BYTES / 2


def test_onnx_runtime_settings_have_their_effect(tmp_path, here):
    model = onnx_models.conv_net(tmp_path / "net.onnx", 64, 32)
    usual = measure(model, "-t", here, "--deep")
    settings = ["--set", "enable_cpu_mem_arena=off", "--set", "graph_optimization_level=ORT_DISABLE_ALL"]
    plain = measure(model, "-t", here, "--deep", *settings)
    assert plain["engine"]["settings"] == {"enable_cpu_mem_arena": "false", "graph_optimization_level": "disable"}
    assert usual["engine"]["statistics"]["steady_arena_size_bytes"] > 64 * 64 * 32 * 4
    assert "steady_arena_size_bytes" not in plain["engine"]["statistics"]
    assert "arena" in ledger(usual).keys() - ledger(plain).keys()
    kinds = [[layer["type"] for layer in result["layers"]] for result in (usual, plain)]
    assert [kind.count("Relu") for kind in kinds] == [0, 3]
    assert all(layer["seconds"] is not None for layer in plain["layers"])


def test_rss_does_not_depend_on_the_agent_having_read_the_library(measured):
    """After a reboot, the agent's check of the board's copy is what brings that into the page cache."""
    (library,) = measured.folder.parent.rglob(ENGINES[measured.model.suffix].library)
    with library.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    again = measure(measured.model, "-t", measured.target, "--threads", 2)
    assert ledger(again)["engine code"] <= ledger(measured.result)["engine code"] + MIB / 2


def test_external_data_goes_along(tmp_path, here):
    model = onnx_models.encoder(tmp_path / "two words.onnx", rows=20_000, external=True)
    result = measure(model, "-t", here, "--shape", "batch=1", "--shape", "length=64")
    assert ledger(result)["weights mapped"] > 20_000 * 64 * 4 / 2, "varied tokens read most of the table"
    (tmp_path / "two words.onnx.data").unlink()
    assert "two words.onnx.data" in devprof("flash-and-measure", model, "-t", here, code=2).stderr


def test_a_service_is_stopped_and_a_budget_is_held(measured):
    result = measure(measured.model, "-t", measured.target, "--duration", 2, "--budget", "8MiB", code=1)
    assert result["run"]["stopped"]
    assert "over-budget" in codes(result)


def test_a_leak_test_of_a_sound_engine(tmp_path, here):
    result = one("leak", tflite_models.conv_net(tmp_path / "net.tflite"), "-t", here, "--runs", 6, code=None)
    assert not codes(result) & {"leak-in-process", "in-process-not-tested"}
    assert sum(site["bytes"] for site in result["heap"]["at_exit"]) < 256 << 10, "the model is unloaded"


LEAKING_ENGINE = """
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
typedef void *any;
enum { RUN = 9, FUNCTIONS = 350 };
static struct { any *(*table)(unsigned); any release; } real, own;
static any table[FUNCTIONS], (*real_run)(any, any, any, any, any, any, any, any);
static any leaking_run(any a, any b, any c, any d, any e, any f, any g, any h) {
  memset(malloc(30000), 1, 30000);
  return real_run(a, b, c, d, e, f, g, h);
}
static any *own_table(unsigned version) {
  real_run = ((any *)memcpy(table, real.table(version), sizeof table))[RUN];
  table[RUN] = leaking_run;
  return table;
}
any OrtGetApiBase(void) {
  memcpy(&real, ((any (*)(void))dlsym(dlopen(REAL, RTLD_NOW), "OrtGetApiBase"))(), sizeof real);
  own = real;
  own.table = own_table;
  return &own;
}
"""


def test_a_leak_test_of_a_build_that_leaks_in_each_inference(tmp_path, here, compile_c):
    library = compile_c(LEAKING_ENGINE, "-shared", "-fPIC", f'-DREAL="{upstream_library(".onnx")}"', name="leaks.so")
    model = onnx_models.conv_net(tmp_path / "net.onnx")
    result = one("leak", model, "-t", here, "--engine-library", library, "--runs", 6, code=1)
    grown = {(item["work"], item["bytes_each"]) for item in result["leak"]["in_process"]}
    assert grown == {("inference", 30000), ("cycle", 30000)}


def test_a_farm_takes_shapes_and_settings_from_its_plan(tmp_path, here):
    tflite_models.conv_net(tmp_path / "a.tflite")
    onnx_models.conv_net(tmp_path / "b.onnx", dynamic=True)
    (tmp_path / "plan.toml").write_text(
        f"""
        targets = ["{here}"]
        [[job]]
        model = "a.tflite"
        set = {{ kernel_mode = "builtin" }}
        [[job]]
        model = "b.onnx"
        shape = {{ image = [1, 3, 40, 24] }}
        set = {{ enable_mem_pattern = false, session.disable_prepacking = 1 }}
        """
    )
    devprof("farm", tmp_path / "plan.toml", "--out", tmp_path / "run")
    first, second = json.loads((tmp_path / "run/result.json").read_text())["results"]
    assert first["engine"]["settings"] == {"kernel_mode": "builtin"}
    assert second["engine"]["settings"] == {"enable_mem_pattern": "false", "session.disable_prepacking": "1"}
    assert "1x3x40x24" in second["run"]["arguments"]
    assert "weights copied or repacked" in (tmp_path / "run/reports/report.txt").read_text()
