"""Runs that each release began are resumed by this devprof, also once its hooks have changed."""

import json
import os
import shutil
import time

import pytest
from support import projects
from support.cli import devprof, measure, one, start, wait_until
from support.copies import copy_of_devprof
from support.projects import write_pairs
from support.releases import FIRST, RELEASES

pytestmark = pytest.mark.compiler


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def released(code_of, release):
    return code_of[release]


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Variables that run this devprof with other hooks, and so with another binary for every project."""
    folder = copy_of_devprof(tmp_path_factory.mktemp("later"))
    with (folder / "firmware_hooks/hooks/allocator.c").open("a") as source:
        source.write('__attribute__((used)) const char dp_added_later[] = "a change to the hooks";\n')
    return {"PYTHONPATH": str(folder)}


def checkpoint_of(run):
    return [json.loads(line) for path in run.glob("*/checkpoint.jsonl") for line in path.read_text().split("\n")[:-1]]


def begin(code, run, *arguments, until):
    """Kills the run as soon as its checkpoint is far enough, and returns that."""
    process = start(*arguments, "--out", run, env={"PYTHONPATH": str(code)})
    wait_until(lambda: process.poll() is not None or until(checkpoint_of(run)), 200)
    process.kill()
    assert process.wait() == -9, process.communicate()
    process.communicate()
    return checkpoint_of(run)


def test_a_sweep(release, released, later, tmp_path, here):
    root, inputs, run = projects.example_copy(tmp_path / "p"), write_pairs(tmp_path / "in", 14), tmp_path / "run"
    (tmp_path / "notes").write_bytes(b"it's data\x00\xff")
    command = ("flash-and-measure", root, "-t", here, "--inputs", inputs, "--file", tmp_path / "notes")
    first, *done = begin(released, run, *command, until=lambda lines: len(lines) > 3)
    assert first["format"] == RELEASES.index(release) + 1 and len(done) < 14

    (tmp_path / "notes").write_bytes(b"other data")
    assert "notes" in devprof("flash-and-measure", "--resume", run, env=later, code=2).stderr
    (tmp_path / "notes").write_bytes(b"it's data\x00\xff")
    original = shutil.copy2(root / "src/network.cpp", tmp_path)
    time.sleep(1)  # the first release stored its start in whole seconds
    projects.edit(root / "src/network.cpp", "1.0f / 64", "1.0f / 32")
    assert ("src/network.cpp" if release == FIRST else "program has changed") in devprof(
        "flash-and-measure", "--resume", run, env=later, code=2
    ).stderr
    shutil.copy2(original, root / "src/network.cpp")

    resumed = devprof("flash-and-measure", "--resume", run, "--json", env=later)
    (result,) = json.loads(resumed.stdout)["results"]
    assert checkpoint_of(run)[0]["program"] != first["program"]
    assert resumed.stderr.count("running img") == 14 - len(done)
    assert result["inputs"][: len(done)] == [{"job_peak_bytes": None, "job_total_bytes": None} | item for item in done]
    assert [(item["name"], item["output_check"]) for item in result["inputs"]] == [
        (f"img{n}", "passed") for n in range(14)
    ]

    # It is now known by its source, so neither other hooks nor a file's time matter, and an edit still does.
    os.utime(root / "src/network.cpp")
    assert measure("--resume", run)["inputs"] == result["inputs"]
    projects.edit(root / "src/network.cpp", "1.0f / 64", "1.0f / 32")
    assert "program has changed" in devprof("flash-and-measure", "--resume", run, code=2).stderr


def test_a_command_or_plan_that_is_given_again_keeps_its_budget_on_rss(released, tmp_path, here):
    (tmp_path / "plan.toml").write_text(f'[[job]]\nprogram = "/bin/true"\ntargets = ["{here}"]\nbudget = "64MiB"\n')
    for command in (("flash-and-measure", "/bin/true", "-t", here, "--budget", "64MiB"), ("farm", "plan.toml")):
        run = tmp_path / command[0]
        devprof(*command, "--out", run, env={"PYTHONPATH": str(released)})
        next(run.glob("*/job.json")).unlink()
        assert one(*command, "--resume", run)["budget_on"] == "rss"


def test_an_older_file_of_another_network_is_noticed_by_its_layers(code_of, later, tmp_path, here):
    root, run = projects.chain(tmp_path / "p", [(1, 2, 2, 4)]), tmp_path / "run"
    other = projects.chain(tmp_path / "other", [(1, 2, 2, 8)])
    begin(code_of[FIRST], run, "leak", root, "-t", here, until=lambda lines: len(lines) > 1)
    shutil.rmtree(root)
    other.rename(root)
    assert "program has changed" in devprof("leak", "--resume", run, env=later, code=2).stderr


def test_a_leak_test_of_the_example_after_its_installation_is_gone(released, later, tmp_path, here):
    def runs(lines):
        return [line for line in lines if line.get("kind") == "run"]

    installed, run = shutil.copytree(released, tmp_path / "installed"), tmp_path / "run"
    command = ("leak", "--example", "-t", here, "--runs", 20)
    before = begin(installed, run, *command, until=lambda lines: len(runs(lines)) >= 3)
    assert len(runs(before)) < 20
    shutil.rmtree(installed)
    result = one("leak", "--resume", run, env=later, code=None)  # other tests disturb this machine's memory
    assert result["error"] is None
    assert (result["leak"]["runs"], len(result["leak"]["segments"])) == (20, 2)
    assert result["leak"]["in_process"] == [] and result["heap"]["complete"]
    assert checkpoint_of(run)[1 : len(before)] == before[1:]
    assert checkpoint_of(run)[0]["program"] != before[0]["program"]


def test_a_farm_of_a_prebuilt_program_and_a_target_that_the_release_added(released, tmp_path):
    env = {"PYTHONPATH": str(released), "XDG_CONFIG_HOME": str(tmp_path / "config")}
    devprof("targets", "add", "bench", f"local://?work_root={tmp_path}", "--extends", "x86", "--tag", "läb", env=env)
    (tmp_path / "plan.toml").write_text(
        f'tags = ["läb"]\n[[job]]\nprogram = "/bin/true"\n[[job]]\non_board = "sh"\n'
        f'args = ["-c", "until [ -d {tmp_path}/go ]; do sleep 0.1; done"]\n'
    )
    process = start("farm", tmp_path / "plan.toml", "--out", tmp_path / "run", env=env)
    wait_until(lambda: (tmp_path / "run/true-bench/job.json").exists())
    process.kill()
    process.communicate()
    (tmp_path / "go").mkdir()
    resumed = devprof("farm", "--resume", tmp_path / "run", "--json", env=env | {"PYTHONPATH": ""})
    assert [result["status"] for result in json.loads(resumed.stdout)["results"]] == ["ok", "ok"]
    assert resumed.stderr.count("running") == 1
