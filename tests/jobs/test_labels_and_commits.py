"""A run says when it was made, under which label, and of which commit."""

import os
import shutil
import subprocess

import pytest
from support.cli import run_json

from devprof import api
from devprof.errors import InputError
from devprof.runs.commit import Checkout, checkout_of


def git(folder, *words):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def program(tmp_path):
    path = shutil.copy("/bin/true", tmp_path / "program")
    (tmp_path / "program.c").write_text("int main(void) { return 0; }")
    git(tmp_path, "init")
    assert checkout_of(api.make_request(path)) == Checkout()  # there is no commit yet
    git(tmp_path, "add", "program.c")
    git(tmp_path, "commit", "-m", "first")
    return path


@pytest.mark.compiler
def test_a_run_keeps_its_label_and_commit(tmp_path, here, program):
    run = run_json("flash-and-measure", program, "-t", here, "--label", "v1 <rc>", "--out", tmp_path / "run")
    (result,) = run["results"]
    head = git(tmp_path, "rev-parse", "HEAD").strip()
    assert (run["label"], result["label"], result["commit"], result["uncommitted"]) == (
        "v1 <rc>",
        "v1 <rc>",
        head,
        False,
    )
    git(tmp_path, "commit", "--allow-empty", "-m", "second")
    (again,) = api.analyse(tmp_path / "run").results
    assert (again.label, again.commit) == ("v1 <rc>", head)


def test_changed_files_are_told_and_the_repository_is_not_written(tmp_path, program, monkeypatch):
    head, index = git(tmp_path, "rev-parse", "HEAD").strip(), (tmp_path / ".git/index").read_bytes()
    monkeypatch.setenv("GIT_DIR", "/another/repository")
    os.utime(tmp_path / "program.c", (1, 1))
    assert checkout_of(api.make_request(program)) == Checkout(head, uncommitted=False)
    (tmp_path / "program.c").write_text("changed")
    assert checkout_of(api.make_request(program)) == Checkout(head, uncommitted=True)
    assert (tmp_path / ".git/index").read_bytes() == index


def test_without_a_repository_or_git_there_is_no_commit(tmp_path, program, monkeypatch):
    assert checkout_of(api.make_request(example=True)) == checkout_of(api.make_request("/bin/true")) == Checkout()
    (tmp_path / ".git/HEAD").write_text("damaged")
    assert checkout_of(api.make_request(program)) == Checkout()
    monkeypatch.setenv("PATH", "")
    assert checkout_of(api.make_request(program)) == Checkout()


@pytest.mark.compiler
def test_a_farm_takes_labels_from_its_plan_or_its_command(tmp_path, here):
    plan = tmp_path / "plan.toml"
    plan.write_text(
        f'targets = ["{here}"]\nlabel = "all"\n[[job]]\non_board = "true"\n[[job]]\non_board = "true"\nlabel = "own"\n'
    )
    run = api.farm(plan)
    assert (run.label, [result.label for result in run.results]) == (None, ["all", "own"])
    run = api.farm(plan, label="tonight")
    assert (run.label, [result.label for result in run.results]) == ("tonight", ["tonight", "tonight"])
    assert api.farm(plan, resume=run.run_dir).label == "tonight"
    with pytest.raises(InputError, match="label has 1,001 characters"):
        api.farm(plan, label="x" * 1001)
