"""An option of a measurement is one declaration."""

import json
import subprocess
import sys

import pytest
from support.cli import devprof
from support.copies import copy_of_devprof

pytestmark = pytest.mark.slow

# The target is a profile, so each job is saved and then ends with exit code 2, before anything is built.
PROFILE = "de10-nano"
NEIGHBOUR = "    announce_sum: Option["
DECLARATION = """\
    toy_count: Option[int | None, int | None] = Option(values.count(1, 9), default=None, help="How many toys.")
"""
SCRIPT = f"""
import inspect, sys
from devprof import api

print(inspect.signature(api.make_request).parameters["toy_count"])
api.flash_and_measure(api.make_request(on_board="true", toy_count=5), {PROFILE!r}, out=sys.argv[1])
try:
    api.make_request(on_board="true", toy_count=10)
except api.DevprofError as error:
    print(error)
"""
REASON = "10 is out of range."


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = copy_of_devprof(tmp_path_factory.mktemp("copy"))
    declarations = folder / "devprof/options/measurement.py"
    assert declarations.read_text().count(NEIGHBOUR) == 1
    declarations.write_text(declarations.read_text().replace(NEIGHBOUR, DECLARATION + NEIGHBOUR))
    return folder


def saved_count(run):
    (job,) = json.loads((run / "run.json").read_text())["jobs"]
    return job["request"]["toy_count"]


def test_it_is_in_the_help_of_its_commands(copy):
    for command, belongs in (("flash-and-measure", True), ("leak", True), ("estimate", False)):
        words = " ".join(devprof(command, "--help", cwd=copy).stdout.split())
        assert ("--toy-count INTEGER How many toys." in words) == belongs


def test_it_is_a_flag(copy, tmp_path):
    command = ("flash-and-measure", "--on-board", "true", "-t", PROFILE, "--out", tmp_path, "--toy-count")
    devprof(*command, 3, cwd=copy, code=2)
    assert saved_count(tmp_path) == 3
    assert f"--toy-count: {REASON}" in devprof(*command, 10, cwd=copy, code=2).stderr


def test_it_is_a_key_of_a_plan(copy, tmp_path, here):
    def farm(count):
        # The plan is no program, so this job too ends before anything is built.
        (tmp_path / "plan.toml").write_text(
            f'[[job]]\nprogram = "plan.toml"\ntargets = ["{here}"]\ntoy_count = {count}'
        )
        return devprof("farm", tmp_path / "plan.toml", "--out", tmp_path / "run", cwd=copy, code=2)

    farm(4)
    assert saved_count(tmp_path / "run") == 4
    assert f"job 1: toy_count: {REASON}" in farm(10).stderr


def test_it_is_a_keyword_of_the_api(copy, tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], cwd=copy, text=True)
    assert printed.startswith(f"toy_count: int | None = None\ntoy_count: {REASON}")
    assert saved_count(tmp_path) == 5
