"""The values of a run's environment stay out of its folder, and it can still be resumed. The jobs are made up."""

import json
import os
import shutil
import stat

import pytest

from devprof import api
from devprof.base.folders import state_dir
from devprof.engines.blueoil.output import PATTERNS
from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import BoardError, InputError, ResumeRefused
from devprof.jobs.masking import OutputMask
from devprof.model import Result
from devprof.runs import schedule

ENV = {"API_TOKEN": "Vq7-planted", "MODE": "fast"}


@pytest.fixture(autouse=True)
def given(monkeypatch, tmp_path):
    """Stands in for a measurement that loses its board, and lists the environment of each."""
    environments = []

    def run_job(request, target, *_):
        environments.append(request.variables)
        return Result(target=target.name, program=request.name).failing(BoardError("Lost.", "Try again."), "run")

    monkeypatch.setattr(schedule, "run_job", run_job)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return environments


def request(env):
    return api.make_request(on_board="true", env=env)


@pytest.fixture
def run(tmp_path, here):
    api.leak(request(ENV), here, out=tmp_path / "run")
    return tmp_path / "run"


def move_to_another_machine():
    shutil.rmtree(state_dir())


def test_the_values_are_in_a_private_file_from_which_the_run_resumes(run, given):
    assert not any(b"Vq7" in file.read_bytes() for file in run.rglob("*") if file.is_file())
    (private,) = state_dir().glob("variables/*")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (private, private.parent)] == [0o600, 0o700]
    api.leak(None, resume=run.rename(run.with_name("moved")))
    assert given == [ENV, ENV]


def test_elsewhere_the_variables_are_named_and_taken_again(run, given):
    move_to_another_machine()
    with pytest.raises(ResumeRefused, match=r"none for API_TOKEN, MODE\..*the whole command"):
        api.leak(None, resume=run)
    api.leak(request(ENV), resume=run)
    assert given == [ENV, ENV]


@pytest.mark.parametrize("is_elsewhere", [False, True])
@pytest.mark.parametrize("changed", [ENV | {"API_TOKEN": "Vq7-other"}, {"MODE": "fast"}])
def test_a_changed_value_is_refused_and_not_shown(tmp_path, here, monkeypatch, changed, is_elsewhere):
    with monkeypatch.context() as patch:
        patch.setattr(os, "urandom", bytes)  # with one key in 65,536, the two would have the same check
        api.leak(request(ENV), here, out=tmp_path / "run")
    if is_elsewhere:
        move_to_another_machine()
    with pytest.raises(ResumeRefused, match=r"have changed.*API_TOKEN") as refused:
        api.leak(request(changed), resume=tmp_path / "run")
    assert "Vq7" not in str(refused.value)


def test_two_runs_do_not_show_that_their_values_are_the_same(run, tmp_path, here):
    api.leak(request(ENV), here, out=tmp_path / "second")
    first, second = (json.loads((path / "run.json").read_text())["withheld"] for path in (run, tmp_path / "second"))
    assert first["key"] != second["key"] and len(first["check"]) == 4


def test_a_farm_keeps_each_jobs_own_and_takes_them_from_its_plan_elsewhere(tmp_path, here, given):
    jobs = "".join(f'[[job]]\nname = "{name}"\non_board = "true"\nenv = {{ T = "Vq7-{name}" }}\n' for name in "ab")
    (plan := tmp_path / "plan.toml").write_text(f'targets = ["{here}"]\nretries = 0\n{jobs}')
    api.farm(plan, out=tmp_path / "run")
    api.farm(None, resume=tmp_path / "run")
    move_to_another_machine()
    with pytest.raises(ResumeRefused, match=r"none for T\..*the plan"):
        api.farm(None, resume=tmp_path / "run")
    api.farm(plan, resume=tmp_path / "run")
    assert given == [{"T": "Vq7-a"}, {"T": "Vq7-b"}] * 3
    plan.write_text(plan.read_text().replace("Vq7-b", "Vq7-c"))
    with pytest.raises(ResumeRefused, match=r"have changed.*: T\."):
        api.farm(plan, resume=tmp_path / "run")


def test_a_value_that_is_not_utf8_comes_back_the_same(tmp_path, here, given):
    env = {"NAME": os.fsdecode(b"caf\xe9")}
    api.leak(request(env), here, out=tmp_path / "run")
    api.leak(None, resume=tmp_path / "run")
    assert given == [env, env]


def test_a_run_file_cannot_name_another_file_for_its_values(run):
    manifest = json.loads((run / "run.json").read_text())
    manifest["withheld"]["key"] = "../boards/x"
    (run / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="damaged"):
        api.leak(None, resume=run)


def test_private_files_of_long_ago_are_removed(run, tmp_path, here):
    (old,) = state_dir().glob("variables/*")
    os.utime(old, (0, 0))
    api.leak(request(ENV), here, out=tmp_path / "second")
    assert not old.exists() and len(list(old.parent.iterdir())) == 1


@pytest.mark.parametrize(
    ("env", "printed", "kept"),
    [
        ({"X": "hunter2"}, "is hunter2, hunter2!", "is *******, *******!"),
        ({"X": "swordfish", "Y": "swordfish-two"}, "swordfish-two swordfish", "************* *********"),
        ({"DB_PASSWORD": "root"}, "as root", "as ****"),
        ({"PIN": "123"}, "PIN=123 of 1234", "******* of 1234"),
        ({"PEM": "first line\nsecond line"}, "first line\r\nsecond line", "**********\r\n***********"),
        ({"X": "pass\u00e9word"}, "pass\u00e9word", "**********"),
    ],
)
def test_a_value_is_masked_in_the_output(env, printed, kept):
    assert OutputMask(request(env), OutputPatterns())(printed.encode()) == kept.encode()


@pytest.mark.parametrize(
    ("env", "printed"),
    [
        ({"OMP_NUM_THREADS": "2", "MODE": "fast"}, "OMP_NUM_THREADS=2 is fast, 2 of 20"),
        ({"MAX_TOKENS": "4096", "POOL": "16777216", "LIMIT": "128MiB"}, "4096 16777216 128MiB"),
        ({"EXPECT": "succeeded"}, "Comparison: test succeeded!!!"),
        ({"SECRET": "failed"}, "Comparison: a failed, b succeeded"),
        ({"KEY": "1234"}, "will try to allocate 1234 MB"),
        ({"THROW": "bad_alloc"}, "what(): std::bad_alloc"),
    ],
)
def test_ordinary_output_and_what_devprof_reads_stay(env, printed):
    assert OutputMask(request(env), PATTERNS)(printed.encode()) == printed.encode()
