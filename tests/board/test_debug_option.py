"""--debug shows what happened on the way to a board, and no password."""

import contextlib
import json
import logging
import re
import sys

import click
import pytest
from support.boards import Sshd, console
from support.cli import devprof
from support.farm import labgrid
from support.jump_host import JumpHost
from support.progress import RecordingProgress
from support.relay import Relay

from devprof.base.progress import Task
from devprof.board.transport import open_shell
from devprof.cli.dispatch import cli
from devprof.target import load_target

PASSWORD, VALUE = "Zq9 w$Xk\\7Jv", "Ty5mBn2=Lp8sVc"
RECORD = re.compile(r"^\d\d:\d\d:\d\d\.\d{3} \[.*?\] (.*)", re.MULTILINE)
# The terminal echoes the password. Then it comes back damaged, and later whole, a letter at a time.
LOGIN = """
import os, sys, time
while input("board login: ") != "pi": pass
password = input("Password: ")
print(password[:5] + "?" + password[6:], flush=True)
if password != sys.argv[1]: sys.exit("Login incorrect")
input()
for letter in f"<{password}>\\n":
    print(letter, end="", flush=True)
    time.sleep(0.12)
os.execvp("ash", ["ash", "-i"])"""


def assert_free_of(log, *secrets):
    joined = "".join(re.findall(r"console < (.*)", log))
    for secret in secrets:
        for start in range(len(secret) - 3):
            assert secret[start : start + 4] not in log + joined


@contextlib.contextmanager
def echoing_login(folder):
    with console([sys.executable, "-S", "-c", LOGIN, PASSWORD], folder) as board, Relay(board) as relay:
        yield f"{relay.url}&user=pi&work_root={folder}"
        assert relay.received.count(PASSWORD.encode()) == 2


@pytest.mark.board
@pytest.mark.compiler
def test_a_console_that_echoes_the_password(tmp_path):
    script = 'echo "token $TOKEN" >$(/bin/readlink /proc/$PPID/fd/1)'
    with echoing_login(tmp_path) as url:
        arguments = ["--on-board", "/bin/sh", "-t", url, "--env", f"TOKEN={VALUE}", "--json", "--", "-c", script]
        done = devprof("flash-and-measure", "--debug", *arguments, env={"DEVPROF_PASSWORD": PASSWORD})
    assert json.loads(done.stdout)["results"][0]["status"] == "ok"
    records = "\n".join(RECORD.findall(done.stderr))
    for expected in ("board login:", "console > pi\\n", "\\x1b[1;32m", "script ", "agent > SPAWN", "agent < HELLO"):
        assert expected in records
    assert "token ***=***" in records
    assert not re.search("[\x00-\x09\x0b-\x1f]", done.stderr)
    assert_free_of(done.stderr, PASSWORD, VALUE)


@pytest.mark.board
@pytest.mark.parametrize("source", ["prompt", "provider"])
def test_a_library_user_gets_the_log_without_the_password(tmp_path, caplog, monkeypatch, source):
    monkeypatch.setattr("devprof.base.debug_log._secrets", set())
    caplog.set_level(logging.DEBUG, "devprof")
    known = PASSWORD if source == "provider" else None
    with echoing_login(tmp_path) as url:
        open_shell(load_target(url), Task("test", RecordingProgress(PASSWORD)), known).close()
    assert "***" in caplog.text
    assert_free_of(caplog.text, PASSWORD)


@pytest.mark.board
@pytest.mark.compiler
@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_over_ssh_through_a_jump_host(tmp_path, client):
    sshd, gates = Sshd(tmp_path), "Hu3rFd6gWo"
    env = {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}
    env |= {"DEVPROF_PASSWORD": PASSWORD, "DEVPROF_JUMP_PASSWORD": gates}
    with sshd.running(), JumpHost(sshd.port, gates) as gate:
        (tmp_path / "pins").write_text(gate.known_hosts_line)
        (tmp_path / ".ssh").mkdir()
        (tmp_path / ".ssh/config").write_text(
            f"Host bench\nHostName 127.0.0.1\nProxyJump 127.0.0.1:{gate.port}\n"
            f"Host *\nUserKnownHostsFile {tmp_path}/pins\n"
        )
        sshd.url = f"ssh://bench:{sshd.port}"
        target = sshd.target(ssh=f'client = "{client}"')
        log = devprof("--debug", "flash-and-measure", "/bin/true", "-t", target, "--env", f"T={VALUE}", env=env).stderr
    assert gates in gate.offered
    for expected in (" -G ", "script dd if=/bin/sh", "output ", "agent > SPAWN"):
        assert expected in log
    assert_free_of(log, PASSWORD, gates, VALUE)


@pytest.mark.slow
def test_a_password_in_a_url():
    assert_free_of(
        devprof("targets", "check", "--debug", "ssh://root:Hu3rFd6gWo@127.0.0.1", code=2).stderr, "Hu3rFd6gWo"
    )


def test_every_command_has_the_option_once():
    def commands(command):
        yield command
        if isinstance(command, click.Group):
            for inner in command.commands.values():
                yield from commands(inner)

    assert {sum("--debug" in option.opts for option in command.params) for command in commands(cli)} == {1}


@pytest.mark.compiler
def test_where_the_option_may_stand(here):
    assert len(RECORD.findall(devprof("--debug", "targets", "--debug", "list", "--debug").stderr)) == 1
    done = devprof("flash-and-measure", "/bin/echo", "-t", here, "--json", "--", "--debug")
    assert not RECORD.search(done.stderr)
    assert json.loads(done.stdout)["results"][0]["run"]["output"] == "--debug\n"


@pytest.mark.board
@pytest.mark.compiler
@pytest.mark.matrix
def test_the_password_of_a_virtual_board_and_of_a_labgrid_place(arm_board, tmp_path):
    board = arm_board.running
    service = (
        f"NetworkService: {{address: 127.0.0.1, port: {board.port}, username: root, password: '{board.password}'}}"
    )
    with labgrid(tmp_path, {"pi": ("board=pi4", service)}) as farm:
        for target, expected in ((arm_board.target, "ssh login"), ("labgrid://pi", "--place=pi show")):
            log = devprof("flash-and-measure", "--on-board", "/bin/true", "-t", target, "--debug", env=farm.env).stderr
            assert expected in log and board.password not in log
