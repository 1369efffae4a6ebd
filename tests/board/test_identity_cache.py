"""A second session starts the agent at once, and only on a board that is as it was."""

import logging
import shutil
import subprocess
from pathlib import Path

import pytest
from support.boards import Sshd

from devprof.base.progress import Task
from devprof.board.agent import identity_cache
from devprof.board.agent.identity_cache import CachedIdentity, IdentityCache
from devprof.board.session import open_session
from devprof.target import load_target
from devprof.target.arch import Abi


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with (server := Sshd(tmp_path_factory.mktemp("sshd"))).running():
        yield server


@pytest.fixture(params=["paramiko", "system"])
def target(sshd, request, tmp_path):
    return load_target(sshd.target(f"{tmp_path.name} it's", ssh=f'client = "{request.param}"'))


@pytest.fixture
def connect(target, caplog):
    """Opens a session, and returns its folder and whether the shell was asked what the board is."""

    def run():
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "devprof"), open_session(target, Task("test")) as session:
            session.lock()
            assert Path(target.work_root, "devprof.lock").exists() and session.abi.isa == session.isa
            return Path(session.folder), "if=/bin/sh" in caplog.text

    return run


@pytest.mark.board
@pytest.mark.compiler
def test_the_shell_is_asked_again_only_when_something_has_changed(connect, target):
    folder, _ = connect()
    assert connect() == (folder, False)
    shutil.rmtree(target.work_root)
    assert [connect(), connect()] == [(folder, True), (folder, False)]
    with open_session(target, Task("test")) as session:
        IdentityCache(target.url, target.work_root).save(CachedIdentity(Abi(session.isa, "another"), str(folder)))
    assert [connect(), connect()] == [(folder, True), (folder, False)]
    IdentityCache(target.url, target.work_root)._file.write_text("{")
    assert connect() == (folder, True)


@pytest.mark.parametrize("shell", [["dash"], ["bash", "--posix"], ["busybox", "ash"]])
def test_the_folder_must_be_our_own_and_in_the_first_root(shell, tmp_path, monkeypatch):
    def holds(folder):
        script = IdentityCache("ssh://board", None)._condition(str(folder)) + "&&echo yes;echo end"
        done = subprocess.run([*shell, "-c", script], capture_output=True, text=True, check=True)
        assert done.stdout.endswith("end\n")
        return done.stdout == "yes\nend\n"

    usual, named = tmp_path / "usual/devprof-7", tmp_path / "named/devprof-7"
    usual.mkdir(parents=True)
    named.mkdir(parents=True)
    monkeypatch.setattr(identity_cache, "FIRST_ROOT", usual.parent)
    monkeypatch.setattr(identity_cache, "ROOT_FILE", tmp_path / "root")
    assert (holds(usual), holds(named)) == (True, False)
    (tmp_path / "root").write_text(f"{named.parent}/\n")
    assert (holds(usual), holds(named)) == (False, True)
    named.rmdir()
    named.symlink_to(usual)
    assert not holds(named)
