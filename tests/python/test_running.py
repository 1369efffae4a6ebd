"""Python applications on this machine, over SSH and on a virtual board."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support.boards import Sshd
from support.cli import devprof
from support.wheels import index, isolate_pip, make_wheel, write_files

from devprof import api
from devprof.board import deploy
from devprof.build import wheels
from devprof.errors import ResumeRefused

pytestmark = pytest.mark.compiler

MIB = 1 << 20
MAIN = """import json, os, sys, helper
from pkg import tool
block = b"x" * (20 << 20)
data = [open(path).read() for path in ("data/labels.txt", os.path.dirname(helper.__file__) + "/data/labels.txt")]
open("new.txt", "w").close()
print(json.dumps({"data": data, "arguments": sys.argv[1:], "prefix": sys.prefix, "helper": helper.__file__}))
"""
# It fails if the package has to be compiled, or is not the target's.
NEEDS_PACKAGE = """import os, sys, importlib.machinery
importlib.machinery.SourceFileLoader.source_to_code = None
import native
assert native.machine == os.uname().machine and "/site-packages/" in native.__file__
print(sorted(os.listdir()))
"""


@pytest.fixture
def app(tmp_path):
    files = {"app.py": MAIN, "helper.py": "", "pkg/tool.py": "", "pkg/__main__.py": MAIN, "data/labels.txt": "cat"}
    return write_files(tmp_path / "my app", files)


@pytest.fixture
def ssh_board(tmp_path):
    server = Sshd(tmp_path)
    with server.running():
        yield server.target(ssh='host_key = "ignore"')


def with_package(app, monkeypatch):
    """Makes the script need a package of many files, which is in `app`/../wheels for two architectures."""
    isolate_pip(monkeypatch)
    (app / "app.py").write_text(NEEDS_PACKAGE)
    for machine in ("x86_64", "aarch64"):
        files = {"native/__init__.py": f"machine = {machine!r}"} | {f"native/m{n}.py": "" for n in range(30)}
        make_wheel(app.parent / "wheels/native", "native", files, tag=f"py3-none-manylinux2014_{machine}")
    (app / "deps.txt").write_text(f"--no-index\n-f ../wheels/native\nnative  # {app}\n")


def measure(target, program, **keywords):
    run = api.flash_and_measure(api.make_request(program, **keywords), [target])
    (result,) = run.results
    assert result.status == "ok", (result.error, result.run)
    return result, Path(run.run_dir, result.folder)


def test_a_script_runs_in_place_and_leaves_no_trace(app, here):
    before = sorted(app.rglob("*"))
    result, _ = measure(here, app / "app.py", arguments=["data/labels.txt", "a b"], folder=app)
    printed = json.loads(result.run.output)
    assert (printed["data"], printed["arguments"]) == (["cat", "cat"], ["data/labels.txt", "a b"])
    assert printed["helper"] == str(app / "helper.py") and 20 * MIB < result.heap.peak_bytes < 30 * MIB
    assert result.heap.sites[0].source == "app.py:3"
    # The next job clears the links away, and must not follow them.
    assert measure(here, "ls")[0].run.output == ""
    assert sorted(app.rglob("*")) == before


def test_a_virtual_environment_is_kept(app, here, tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    by_path, _ = measure(here, "../env/bin/python", arguments=["-I", "-c", "import sys; print(sys.prefix)"], folder=app)
    assert by_path.run.output.strip() == str(tmp_path / "env")
    write_files(tmp_path, {"shims/python3": f'#!/bin/sh\ncat /dev/null\n{tmp_path}/env/bin/python "$@"\n'})
    (tmp_path / "shims/python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/shims:{os.environ['PATH']}")
    result, _ = measure(here, "python3", arguments=["-m", "pkg", "a"], folder=app)
    printed = json.loads(result.run.output)
    assert (printed["prefix"], printed["arguments"], result.program) == (str(tmp_path / "env"), ["a"], "pkg")
    assert len(result.processes) <= 1 and not list(app.rglob("__pycache__"))


@pytest.mark.matrix
def test_a_changed_module_or_package_is_not_resumed(app, here, tmp_path, monkeypatch):
    with_package(app, monkeypatch)
    request = api.make_request(app / "app.py", requirements=app / "deps.txt")
    api.leak(request, [here], runs=3, out=tmp_path / "run")
    (app / "helper.py").write_text("changed = True")
    make_wheel(tmp_path / "wheels/native", "native", {"native.py": ""}, version="2")
    with pytest.raises(ResumeRefused, match=r"helper\.py, site-packages/native-1\.0"):
        api.leak(None, [], runs=4, resume=tmp_path / "run")


@pytest.mark.board
@pytest.mark.parametrize("first_line", ["", f"#!{sys.executable}\n"], ids=["plain", "shebang"])
def test_a_board_gets_the_folder_and_each_file_once(app, ssh_board, first_line):
    write_files(app, {"app.py": first_line + MAIN, ".env": "KEY=1"})
    result, folder = measure(ssh_board, "my app/app.py", arguments=["my app/data/labels.txt"], folder=app.parent)
    printed, facts = json.loads(result.run.output), json.loads((folder / "facts.json").read_text())
    assert (printed["data"], printed["arguments"]) == (["cat", "cat"], ["data/labels.txt"])
    assert printed["helper"] == f"{result.board.work_folder}/run/helper.py"
    assert result.heap.sites[0].source == f"app.py:{4 if first_line else 3}"
    assert sorted(path for path in facts["uploads"] if path.startswith("run/")) == [
        *("run/app.py", "run/data/labels.txt", "run/helper.py", "run/pkg/__main__.py", "run/pkg/tool.py")
    ]
    assert "files-left-out" in {finding.code for finding in result.findings}


@pytest.mark.board
def test_requirements_are_sent_once_and_their_password_nowhere(app, ssh_board, tmp_path, monkeypatch):
    with_package(app, monkeypatch)
    with index(tmp_path / "wheels", "me:hunter2") as address:
        (app / "deps.txt").write_text(f"--index-url http://me:hunter2@{address}/\nnative\n")
        words = ("app.py", "--requirements", "deps.txt", "-t", ssh_board, "--out", tmp_path / "run", "--debug")
        done = devprof("flash-and-measure", *words, cwd=app)
    assert "sending 71 files" in done.stderr and "hunter2" not in done.stdout + done.stderr
    found = subprocess.run(["grep", "-rl", "hunter2", tmp_path], capture_output=True, text=True)
    assert found.stdout == f"{app}/deps.txt\n"
    again, _ = measure(ssh_board, app / "app.py", requirements=app / "deps.txt")
    assert again.transfer.files_sent == 0


@pytest.mark.board
def test_a_board_compiles_what_no_python_here_can(app, ssh_board, monkeypatch):
    with_package(app, monkeypatch)
    monkeypatch.setattr(wheels, "_host_python", lambda python: None)
    result, _ = measure(ssh_board, app / "app.py", requirements=app / "deps.txt", env={"PYTHONPATH": "/more"})
    assert "deps.txt" not in result.run.output


@pytest.mark.board
def test_a_board_without_python_says_what_to_do(app, arm_board):
    error = api.flash_and_measure(api.make_request(app / "app.py"), [arm_board.target]).results[0].error
    assert (error.message, error.exit_code) == ("The board has no python3.", 2) and "packages" in error.hint


@pytest.mark.board
def test_a_virtual_board_takes_many_files_from_its_disk(arm_board, tmp_path, monkeypatch):
    uploaded, upload = [], deploy.upload
    monkeypatch.setattr(deploy, "upload", lambda *words, **more: uploaded.append(words[2]) or upload(*words, **more))
    for text in ("first", "second"):
        write_files(tmp_path, {f"many/a b/{number}": text * 10_000 for number in range(60)})
        result, _ = measure(arm_board.target, "head", arguments=["-c5", "many/a b/59"], files=[tmp_path / "many"])
        assert result.run.output == text[:5]
    assert uploaded == [] and Path(arm_board.running.folder, "own").stat().st_blocks * 512 < MIB


@pytest.mark.board
@pytest.mark.matrix
def test_a_virtual_board_gets_python_and_its_own_wheels(app, monkeypatch):
    with_package(app, monkeypatch)
    result, _ = measure("aarch64-neon", app / "app.py", requirements=app / "deps.txt")
    assert "helper.py" in result.run.output and result.job.total_bytes < 16 * MIB
