"""A run folder alone gives its results again: with no project, no cache and no tool, and wherever it lies."""

import json
import shutil

import pytest
from support import projects
from support.cli import codes, devprof, run_json
from support.emulated import with_own_lock
from support.projects import write_pairs

HOARDER = "#include <stdlib.h>\nvoid *hoard(void) { return calloc(1, 70000); }\nint main() { return !hoard(); }"


@pytest.fixture
def lab(tmp_path):
    """Holds all that the runs are made from."""
    (tmp_path / "lab").mkdir()
    return tmp_path / "lab"


def without_suggestions(value):
    """Suggested commands come from the command line and not from the evidence, so they are copied from job.json."""
    key = "command" if "severity" in value else "shrink_command"
    return value | {key: None} if key in value else value


def analysed_again(tmp_path, code=0):
    saved = json.loads((tmp_path / "run/result.json").read_text(), object_hook=without_suggestions)["results"]
    shutil.rmtree(tmp_path / "lab")
    moved = (tmp_path / "run").rename(tmp_path / "elsewhere")
    for derived in moved.glob("**/job.json"):  # so that nothing can be copied from them
        derived.write_text("{}")
    nothing = {"PATH": "", "XDG_CACHE_HOME": str(tmp_path / "no cache")}
    again = run_json("analyse", moved, env=nothing, code=code)["results"]
    assert again == saved and not (tmp_path / "no cache").exists()
    return again[0]


@pytest.mark.compiler
def test_a_deep_sweep(tmp_path, lab, here):
    root, inputs = projects.example_copy(lab / "p"), write_pairs(lab / "inputs", 2)
    devprof("flash-and-measure", root, "-t", here, "--inputs", inputs, "--deep", "--out", tmp_path / "run")
    result = analysed_again(tmp_path)
    assert "weights" in [row["name"] for row in result["rss"]["ledger"]]
    assert "never-touched" in codes(result) and result["rss"]["control_peak_bytes"]


@pytest.mark.compiler
def test_a_crash(tmp_path, lab):
    root = projects.chain(lab / "p", [(1, 2, 2, 4)], run="*(volatile int *)8 = 1;")
    devprof(
        "flash-and-measure", root, "-t", with_own_lock(tmp_path, "armv7-neon-user"), "--out", tmp_path / "run", code=5
    )
    assert "at src/network.cpp:" in analysed_again(tmp_path, code=5)["findings"][0]["message"]


@pytest.mark.compiler
def test_a_leak_test(tmp_path, lab, here):
    root = projects.project(lab / "p", top="char *volatile lost;", run="lost = new char[100];")
    devprof("leak", root, "-t", here, "--runs", 3, "--out", tmp_path / "run", code=1)
    (growth,) = analysed_again(tmp_path, code=1)["leak"]["in_process"]
    assert (growth["bytes_each"], growth["site"]["source"]) == (100, "src/network.cpp:8")


@pytest.mark.compiler
def test_a_farm_with_a_baseline(tmp_path, lab, here, compile_c):
    plan = f'targets = ["{here}"]\n[[job]]\nprogram = "program"\n'
    for size, baseline, out, code in (("7", "", lab / "old", 0), ("70000", 'baseline = "old"\n', tmp_path / "run", 1)):
        shutil.move(compile_c(HOARDER.replace("70000", size)), lab / "program")
        (lab / "plan.toml").write_text(baseline + plan)
        devprof("farm", lab / "plan.toml", "--out", out, code=code)
    result = analysed_again(tmp_path, code=1)
    assert "growth" in codes(result) and result["heap"]["sites"][0]["function"] == "hoard"


def test_a_folder_that_is_no_run(tmp_path):
    assert "run.json" in devprof("analyse", tmp_path, code=2).stderr
