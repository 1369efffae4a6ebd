"""A farm with a baseline says which jobs it did not compare, and fails if it compared none."""

import json

import pytest
from support.cli import codes, devprof, finding, run_json

pytestmark = pytest.mark.compiler

HOARDER = '#include <stdlib.h>\nint main(int n, char **v) { return !calloc(atoi(getenv("KIB")), 1024); }'


@pytest.fixture
def farm(tmp_path, here, compile_c):
    """Writes a plan whose jobs are each a name, a heap in KiB and any arguments, and gives its command line."""
    program = compile_c(HOARDER)

    def command(out, *jobs, baseline=None):
        text = f'targets = ["{here}"]\n' + (f'baseline = "{baseline}"\n' if baseline else "")
        for name, kib, *arguments in jobs:
            text += f'[[job]]\nname = "{name}"\nprogram = "{program}"\nenv = {{KIB = "{kib}"}}\n'
            text += f"args = {json.dumps(arguments)}\n"
        (tmp_path / "plan.toml").write_text(text)
        return "farm", tmp_path / "plan.toml", "--out", tmp_path / out

    return command


def test_renamed_jobs_fail_the_farm_and_are_named(farm, tmp_path):
    devprof(*farm("old", ("north", 1000), ("south", 1000)))
    run = run_json(*farm("new", ("east", 1120), ("west", 1120), baseline="old"), code=1)
    message = finding(run["results"][0], "nothing-to-compare")["message"]
    assert all(name in message for name in ("north", "south", "east", "west"))
    assert "<failure" in (tmp_path / "new/reports/junit.xml").read_text()
    assert json.loads((tmp_path / "new/result.json").read_text())["results"] == run["results"]
    assert run_json("farm", "--resume", tmp_path / "new", code=1)["results"] == run["results"]


def test_jobs_that_only_one_side_has_are_named(farm, tmp_path):
    devprof(*farm("old", *((name, 1000) for name in ("kept", "north", "south", "west"))))
    said = devprof(*farm("new", ("kept", 1000), ("east", 1000), baseline="old")).stdout
    assert "of the baseline: north on here" in said and "of this run: east" in said
    assert "south" in said and "west" in said
    saved = json.loads((tmp_path / "new/result.json").read_text())["results"]
    (tmp_path / "old/result.json").unlink()
    assert run_json("analyse", tmp_path / "new")["results"] == saved


def test_jobs_of_one_name_are_each_held_against_their_own(farm):
    devprof(*farm("old", ("net", 9000, "large"), ("net", 1000, "small")))
    run = run_json(*farm("new", ("net", 2000, "small"), ("net", 9000, "large"), baseline="old"), code=1)
    assert [codes(result) & {"growth", "not-compared"} for result in run["results"]] == [{"growth"}, set()]


def test_a_farm_that_is_its_own_baseline_is_resumed_against_the_earlier_run(farm, tmp_path):
    devprof(*farm("run", ("net", 1000)))
    devprof(*farm("run", ("net", 2000), baseline="run"), code=1)
    (tmp_path / "run/net-here/job.json").unlink()
    (result,) = run_json("farm", "--resume", tmp_path / "run", code=1)["results"]
    assert "growth" in codes(result)
