"""No password reaches a host whose key nobody has accepted. The servers' PAM notes each one that arrives."""

import os
import pty
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import COMMAND, devprof, measure
from support.progress import RecordingProgress
from support.ssh_accounts import PASSWORD, take_offered
from support.ssh_lab import bench, devprof_login
from support.ssh_table import PARAMIKO, SSH

from devprof.base.progress import Task
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.login import trust_host_key
from devprof.errors import AccessError

pytestmark = [pytest.mark.board, pytest.mark.compiler]

both_clients = pytest.mark.parametrize(("client", "used"), [("paramiko", PARAMIKO), ("system", SSH)])
BY_PASSWORD = {"server": "password", "user": "plain", "keys": ("bad",), "password": PASSWORD}


def is_withheld(outcome):
    return isinstance(outcome, AccessError) and "No password was sent" in outcome.message


@both_clients
@pytest.mark.parametrize("server", ["password", "interactive"])
def test_an_unknown_host_gets_no_password_however_often_it_is_seen(configure, server, client, used):
    account, _ = configure(**BY_PASSWORD | {"server": server})
    for _ in range(2):
        error = devprof_login(bench(client=client))
        assert is_withheld(error) and "SHA256:" in error.message and "devprof targets trust" in error.hint
    assert take_offered(account) == []
    trust_host_key(bench(client=client), Task("bench"))
    assert devprof_login(bench(client=client)) == used
    assert take_offered(account) == [PASSWORD]


@both_clients
def test_a_login_with_a_key_does_not_make_the_host_fit_for_a_password(configure, client, used):
    configure(**BY_PASSWORD | {"keys": ("good",)})
    assert devprof_login(bench(client=client), person := RecordingProgress(agrees=False)) == used
    assert not person.questions
    account, _ = configure(**BY_PASSWORD)
    assert is_withheld(devprof_login(bench(client=client))) and take_offered(account) == []


@both_clients
def test_a_key_that_the_first_release_stored_may_never_have_been_accepted(lab, configure, client, used):
    account, _ = configure(**BY_PASSWORD)
    host_keys.replace_key(f"[127.0.0.1]:{lab.port('password')}", host_keys.HostKey(*lab.public("host").split()))
    assert is_withheld(devprof_login(bench(client=client))) and take_offered(account) == []


@pytest.mark.parametrize(
    "settings",
    [
        {"keys": ("ed25519_sk",)},
        {"server": "key_then_password", "keys": ("good",)},
        {"keys": (), "agent": tuple(f"other{number}" for number in range(7))},
        {"config": "UserKnownHostsFile /dev/null"},
        {"config": "HostKeyAlias Rack | HashKnownHosts yes | CheckHostIP yes | LogLevel QUIET"},
    ],
    ids=["handed to ssh", "after a key", "after too many keys", "no file", "an alias"],
)
def test_no_other_way_in_sends_it(configure, settings):
    account, _ = configure(**BY_PASSWORD | settings)
    assert is_withheld(devprof_login(bench())) and take_offered(account) == []


@both_clients
@pytest.mark.parametrize(
    ("settings", "target"),
    [
        ({"config": "StrictHostKeyChecking accept-new"}, {}),
        ({"config": "StrictHostKeyChecking no"}, {}),
        ({"pins": "127.0.0.1 {key_host}"}, {}),
        ({}, {"host_key": "ignore"}),
    ],
    ids=["accept-new", "no checking", "pinned without a port", "ignored by the target"],
)
def test_the_configuration_can_accept_a_key(configure, settings, target, client, used):
    configure(**BY_PASSWORD | settings)
    assert devprof_login(bench(client=client, **target)) == used


@both_clients
def test_a_person_who_says_no_is_not_asked_for_the_password_and_a_yes_lasts(configure, client, used):
    account, _ = configure(**BY_PASSWORD | {"password": None})
    person = RecordingProgress(PASSWORD, agrees=False)
    assert is_withheld(devprof_login(bench(client=client), person)) and not person.prompts
    assert is_withheld(devprof_login(bench(client=client), RecordingProgress(PASSWORD)))
    assert take_offered(account) == []
    assert devprof_login(bench(client=client), RecordingProgress(PASSWORD, agrees=True)) == used
    assert devprof_login(bench(client=client), RecordingProgress(PASSWORD)) == used


@both_clients
def test_a_jump_host_is_accepted_on_its_own_and_asked_about_once(configure, client, used):
    _, guest = configure("ProxyJump {guest}@localhost:{either}", keys=("good",), jump_password=PASSWORD)
    (guest / ".ssh").rename(guest / "away")
    error = devprof_login(bench(client=client, host_key="ignore"))
    assert is_withheld(error) and f"trust ssh://{guest.name}@localhost" in error.hint
    assert take_offered(guest) == []
    person = RecordingProgress(agrees=True)
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(lambda _: devprof_login(bench(client=client), person), range(3))) == {used}
    assert len(person.questions) == 1


def test_the_ssh_of_a_proxy_command_sends_none_either(configure):
    command = "ProxyCommand ssh -F {config} -oPubkeyAuthentication=no -p {either} -W %h:%p {guest}@localhost"
    _, guest = configure(command, jump_password=PASSWORD)
    assert "accept its key" in devprof_login(bench()).hint and take_offered(guest) == []


def test_the_command_in_the_hint_lets_a_job_in(configure):
    account, _ = configure(**BY_PASSWORD)
    job = ("--on-board", "/bin/true", "-t", f"ssh://bench?work_root={account}")
    hint = measure(*job, code=2)["error"]["hint"]
    assert take_offered(account) == []
    devprof(*shlex.split(hint.partition("devprof ")[2]))
    assert measure(*job)["status"] == "ok"


@pytest.mark.parametrize(("typed", "code", "offered"), [(b"yes\n", 0, [PASSWORD]), (b"\n", 2, [])])
def test_a_terminal_is_asked(configure, typed, code, offered):
    account, _ = configure(**BY_PASSWORD)
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    job = ("flash-and-measure", "--on-board", "/bin/true", "-t", f"ssh://bench?work_root={account}")
    done = subprocess.run(
        ["setsid", "--ctty", "--wait", *COMMAND, *job], stdin=theirs, capture_output=True, timeout=200
    )
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (done.returncode, take_offered(account)) == (code, offered) and b"SHA256:" in shown


def test_a_virtual_board_is_accepted_only_for_the_user_who_started_it(arm_board, tmp_path, monkeypatch):
    monkeypatch.setenv("DEVPROF_PASSWORD", arm_board.running.password)
    assert devprof_login(bench(arm_board.running.ssh)) == PARAMIKO
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert is_withheld(devprof_login(bench(arm_board.running.ssh)))
