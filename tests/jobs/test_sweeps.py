"""Sweeps over many inputs: their pairing, their failures, and resuming them."""

import random
import time

import numpy as np
import pytest
from support import projects
from support.cli import devprof, finding, measure, start, wait_until
from support.projects import write_pairs

from devprof.engines.blueoil.example import reference
from devprof.jobs.cases import pair_inputs


@pytest.mark.parametrize(
    "forms",
    [
        ("{}.input", "{}.expected"),
        ("input_{}", "expected_{}"),
        ("inputs/{}", "expected/{}"),
        ("{}/input", "{}/output"),
        ("{}", "{}-expected"),
    ],
)
def test_pairs_go_by_name(tmp_path, forms):
    projects.write(tmp_path, {form.format(name) + ".npy": name for form in forms for name in ("cat10", "cat9")})
    assert [(c.name, c.input.read_text(), c.expected.read_text()) for c in pair_inputs(tmp_path)] == [
        ("cat9",) * 3,
        ("cat10",) * 3,
    ]


@pytest.mark.compiler
def test_failed_inputs_are_named_and_unpaired_ones_stop_everything(tmp_path, here):
    inputs = write_pairs(tmp_path / "inputs", 3)
    np.save(inputs / "img1.expected.npy", np.load(inputs / "img2.expected.npy"))
    result = measure("--example", "-t", here, "--inputs", inputs, code=1)
    assert [item["output_check"] for item in result["inputs"]] == ["passed", "failed", "passed"]
    assert "img1" in finding(result, "output-mismatch")["message"]
    assert result["job"]["rss_bytes"] == max(item["job_peak_bytes"] for item in result["inputs"])
    (inputs / "img0.expected.npy").unlink()
    result = measure("--example", "-t", here, "--inputs", inputs, code=2)
    assert "img0.input.npy has no expected output" in result["error"]["message"] and result["board"] is None


@pytest.mark.compiler
@pytest.mark.parametrize("points", [8, pytest.param(50, marks=pytest.mark.matrix)])
def test_killed_at_random_points_a_sweep_records_each_input_once(tmp_path, here, points):
    inputs, run, moments = write_pairs(tmp_path / "inputs", 3 * points), tmp_path / "run", random.Random(0)
    process = start("flash-and-measure", "--example", "-t", here, "--inputs", inputs, "--out", run)
    kills = 0
    while kills < points:
        for line in process.stderr:
            if "running" in line:
                break
        else:
            raise AssertionError("the sweep ended early")
        time.sleep(moments.random() * 0.04)
        process.kill()
        process.communicate()
        kills += 1
        process = start("flash-and-measure", "--resume", run)
    process.communicate()
    result = measure("--resume", run)
    assert [(item["name"], item["output_check"]) for item in result["inputs"]] == [
        (f"img{n}", "passed") for n in range(3 * points)
    ]


@pytest.mark.compiler
def test_resuming_refuses_changes_and_survives_a_torn_line(tmp_path, here):
    root, inputs, run = projects.example_copy(tmp_path / "p"), write_pairs(tmp_path / "inputs", 3), tmp_path / "run"
    measure(root, "-t", here, "--inputs", inputs, "--out", run)
    checkpoint = wait_until(lambda: next(run.glob("*/checkpoint.jsonl")))
    checkpoint.write_bytes(checkpoint.read_bytes()[:-20])
    assert devprof("flash-and-measure", "--resume", run).stderr.count("running") == 1
    before, original = (run / "result.json").read_bytes(), (inputs / "img0.input.npy").read_bytes()
    np.save(inputs / "img0.input.npy", reference.image(99))
    assert "img0" in devprof("flash-and-measure", "--resume", run, code=2).stderr
    (inputs / "img0.input.npy").write_bytes(original)
    projects.edit(root / "src/network.cpp", "1.0f / 64", "1.0f / 32")
    assert "program has changed" in devprof("flash-and-measure", "--resume", run, code=2).stderr
    assert (run / "result.json").read_bytes() == before


@pytest.mark.compiler
def test_a_page_that_any_input_touches_is_touched(tmp_path, here):
    root = projects.project(
        tmp_path / "p",
        members="char *table;",
        top="#include <cstdio>\n#include <cstring>\nextern char **arguments;",
        init="table = (char *)aligned_alloc(4096, 4 << 16);\nmemset(table, 1, 4 << 16);",
        run='FILE *file = fopen(arguments[1], "r");\nfseek(file, 128, SEEK_SET);\n'
        "float quarter = 0;\nif (fread(&quarter, 4, 1, file)) memset(table + ((int)quarter << 16), 2, 1 << 16);",
    )
    projects.edit(
        root / "mains/main.cpp",
        "int main(int, char **) {",
        "char **arguments;\nint main(int, char **v) {arguments = v;",
    )
    (inputs := tmp_path / "inputs").mkdir()
    for quarter in (0, 2):
        for side in ("input", "expected"):
            np.save(inputs / f"q{quarter}.{side}.npy", np.full(4, quarter, np.float32))
    result = measure(root, "-t", here, "--inputs", inputs, "--deep")
    (table,) = result["buffers"]
    assert (table["touched_bytes"], table["idle_ranges"]) == (2 << 16, [[1 << 16, 2 << 16], [3 << 16, 4 << 16]])
    assert finding(result, "never-touched")["bytes"] == 2 << 16
