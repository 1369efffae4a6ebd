"""What a table of single logins cannot show: people at prompts, many logins, odd shells, and no ssh at all."""

import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.boards import serving
from support.cli import measure, run_json, wait_until
from support.progress import RecordingProgress
from support.ssh_accounts import CODE, PASSWORD, take_offered
from support.ssh_lab import bench, devprof_login, ssh_logs_in
from support.ssh_table import PARAMIKO, SSH

from devprof.base.progress import Task
from devprof.board.transport import open_shell
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.login import trust_host_key
from devprof.errors import AccessError, BuildError, InputError

pytestmark = [pytest.mark.board, pytest.mark.compiler]

PINNED = "* {key_host}"
MANY = tuple(f"other{number}" for number in range(7))
both_clients = pytest.mark.parametrize(("client", "used"), [("paramiko", PARAMIKO), ("system", SSH)])


@pytest.fixture
def no_ssh(home, monkeypatch):
    """Call it once the servers run."""
    return lambda: monkeypatch.setenv("PATH", str(home / "empty"))


@both_clients
def test_a_person_is_asked_once_for_each_secret(configure, client, used):
    account, guest = configure("ProxyJump {guest}@localhost:{password}", server="either", user="coded", keys=("bad",))
    person = RecordingProgress(PASSWORD, PASSWORD, CODE, agrees=True)
    assert devprof_login(bench(client=client), person) == used
    gate, board, code = person.prompts
    assert "jump host" in gate and account.name in board and "Verification code" in code
    assert take_offered(account) == take_offered(guest) == [PASSWORD]


@pytest.mark.parametrize(
    ("client", "credentials"),
    [
        ("paramiko", {"keys": ("disowned",)}),
        ("paramiko", {"keys": (), "agent": MANY, "password": PASSWORD}),
        ("system", {"keys": (), "agent": MANY, "password": PASSWORD}),
    ],
)
def test_a_failed_connection_is_not_repeated_at_each_login(configure, lab, client, credentials):
    """OpenSSH counts each against the host, and soon turns it away."""
    configure(server="watched", user="plain", pins=PINNED, **credentials)
    assert devprof_login(bench(client=client)) == SSH
    before = lab.connections()
    assert devprof_login(bench(client=client)) == SSH
    assert lab.connections() == before + 1


def test_a_fallback_is_forgotten_once_it_fails(configure, lab, home):
    account, _ = configure("IdentityFile {home}/later", user="plain", keys=("disowned",))
    assert devprof_login(bench()) == SSH
    (account / ".ssh").rename(account / "away")
    assert isinstance(devprof_login(bench()), AccessError)
    (account / "away").rename(account / ".ssh")
    shutil.copy(lab.folder / "good", home / "later")
    assert devprof_login(bench()) == PARAMIKO


def test_a_person_can_unlock_a_key(configure):
    configure(keys=("locked",))
    assert devprof_login(bench(), RecordingProgress("open up")) == SSH


@both_clients
def test_many_targets_behind_one_jump_host_try_a_wrong_password_once(configure, monkeypatch, client, used):
    _, guest = configure("ProxyJump {guest}@localhost:{either}", keys=("bad",), pins=PINNED, jump_password="wrong")
    run = RecordingProgress()
    with ThreadPoolExecutor(4) as threads:
        errors = list(threads.map(lambda _: devprof_login(bench(client=client), run), range(4)))
    assert all("DEVPROF_JUMP_PASSWORD" in error.hint for error in errors)
    assert take_offered(guest) == ["wrong"]
    # The next run may try it again, since the account may have been mended.
    devprof_login(bench(client=client), RecordingProgress())
    assert take_offered(guest) == ["wrong"]


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_a_farm_does_not_retry_a_forced_change(configure, home, client):
    account, _ = configure(server="password", user="new", keys=("bad",), pins=PINNED, password=PASSWORD)
    (home / "bench.toml").write_text(f'url = "ssh://bench"\n[ssh]\nclient = "{client}"\n')
    jobs = "".join(f'[[job]]\nname = "{name}"\non_board = "true"\n' for name in "ab")
    (home / "plan.toml").write_text(f'targets = ["bench.toml"]\nretries = 3\n{jobs}')
    results = run_json("farm", home / "plan.toml", "--out", home / "out", code=2, cwd=home)["results"]
    assert ["must be changed" in result["error"]["message"] for result in results] == [True, True]
    assert take_offered(account) == [PASSWORD]


@both_clients
@pytest.mark.parametrize("shell", ["zsh", "tcsh", "fish", "bash"])
def test_any_login_shell_with_a_noisy_start(configure, shell, client, used):
    account, _ = configure(user=shell)
    noise = "/bin/sh -c 'seq 30000; seq 30000 >&2; printf unfinished; (sleep 0.01; echo late >&2) >/dev/null &'\n"
    for name in (".zshenv", ".tcshrc", ".config/fish/config.fish", ".bashrc"):
        (account / name).parent.mkdir(parents=True, exist_ok=True)
        (account / name).write_text(noise)
    with contextlib.closing(open_shell(bench(client=client), Task("bench"))) as opened:
        script = r"""sleep 0.03; printf "%s\n" "!! !x \\\\ it's" `echo \\$0` {a,b} ~none"""
        assert opened.query(script) == subprocess.check_output(["/bin/sh", "-c", script], text=True)


def test_a_measurement_through_the_systems_ssh_logs_in_once(configure, home):
    account, _ = configure(
        "IdentitiesOnly yes | RequestTTY force | RemoteCommand exit | "
        "PermitLocalCommand yes | LocalCommand touch {home}/ran",
        server="password",
        user="tcsh",
        keys=("bad",),
        pins=PINNED,
        password=PASSWORD,
    )
    assert measure("--on-board", "/bin/true", "-t", f"ssh://bench?work_root={account}")["status"] == "ok"
    assert take_offered(account) == [PASSWORD]
    assert not (home / "ran").exists()


def test_only_the_variables_that_the_user_names_are_sent(configure, monkeypatch):
    configure("SendEnv LAB_SENT LANG | SetEnv LAB_SET=2", password=PASSWORD)
    monkeypatch.setenv("LAB_SENT", "1")
    monkeypatch.setenv("LAB_KEPT", "3")
    with contextlib.closing(open_shell(bench(), Task("bench"))) as shell:
        assert shell.query("echo $LAB_SENT$LAB_SET$LAB_KEPT") == "12\n"


def test_the_users_open_connection_is_used_and_left_open(lab, configure, home):
    control = Path(f"/tmp/devprof-test-master-{os.getpid()} %")
    configure(f'ControlPath "{control}%"', keys=("bad",), pins="* {key_host}")
    assert isinstance(devprof_login(bench()), AccessError)
    master = ["ssh", "-F", home / ".ssh/config", "-i", lab.folder / "good", "-MN", "bench"]
    with serving(master, None) as process:
        wait_until(control.exists)
        assert devprof_login(bench()) == SSH
        assert ssh_logs_in(home)
        process.terminate()
        process.wait()


def processes_that_name(path):
    found = []
    for arguments in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if os.fsencode(path) in arguments.read_bytes():
                found.append(arguments.parent)
    return found


def test_ssh_holds_no_password_and_ends_with_a_killed_devprof(configure, home):
    configure("ProxyJump 127.0.0.1:{gate} | Host 127.0.0.1 | IdentityFile {lab}/good", password="Zq8hunter")
    program = (
        "from support.ssh_lab import *; s = open_shell(bench(client='system'), Task('')); print(s._folder); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-u", "-c", program], env=variables, **pipes) as process:
        folder = Path(process.stdout.readline().strip())
        running = processes_that_name(folder)
        assert len(running) >= 3
        assert not any(
            b"Zq8hunter" in (each / name).read_bytes() for each in running for name in ("cmdline", "environ")
        )
        process.kill()
    wait_until(lambda: not processes_that_name(folder) and not folder.exists())


@both_clients
def test_keys_in_their_usual_place_beside_security_keys(lab, configure, home, client, used):
    configure(keys=())
    for name, key in {
        "id_ecdsa_sk": "ecdsa_sk",
        "id_ed25519_sk": "ed25519_sk",
        "id_rsa": "junk",
        "id_ed25519": "good",
    }.items():
        shutil.copy(lab.folder / key, home / ".ssh" / name)
    assert devprof_login(bench(client=client)) == used


@both_clients
def test_the_targets_key_and_the_password_get_their_turn_among_many_keys(lab, configure, client, used):
    configure(keys=("bad",), agent=MANY)
    assert devprof_login(bench(client=client, identity_file=str(lab.folder / "good"))) == used
    account, _ = configure(server="password", user="plain", keys=("bad",), agent=MANY, pins=PINNED, password=PASSWORD)
    assert devprof_login(bench(client=client)) == SSH
    assert take_offered(account) == [PASSWORD]


@both_clients
def test_a_missing_key_of_the_target_is_named(configure, client, used):
    configure(keys=("bad",))
    assert "/no/key does not exist" in devprof_login(bench(client=client, identity_file="/no/key")).message


@both_clients
def test_a_key_trusted_on_first_use_gives_way_to_the_users_file(lab, configure, client, used):
    target, name = bench(client=client), f"[127.0.0.1]:{lab.port('keys')}"
    stale = host_keys.HostKey(*lab.public("bad").split())
    configure()
    assert devprof_login(target, person := RecordingProgress()) == used and "SHA256:" in person.notes[0]
    configure(pins="{name} {key_bad}")
    assert "has changed" in devprof_login(target).message
    trust_host_key(target, Task("bench"))
    assert devprof_login(target) == used

    host_keys.replace_key(name, stale)
    configure()
    assert "has changed" in devprof_login(target).message
    for lenient in ({"pins": "{name} {key_host}"}, {"config": "UserKnownHostsFile /dev/null"}):
        configure(**lenient)
        assert devprof_login(target) == used


@both_clients
def test_trust_sends_no_password_and_serves_batch_mode(configure, client, used):
    account, _ = configure(server="either", user="plain", keys=("bad",), password=PASSWORD)
    trust_host_key(bench(client=client), Task("bench"))
    assert take_offered(account) == []
    configure("BatchMode yes", server="either")
    assert devprof_login(bench(client=client)) == SSH


@both_clients
def test_trust_does_not_take_a_revoked_key(configure, client, used):
    configure(pins="@revoked * {key_host}")
    with pytest.raises(AccessError, match="revoked"):
        trust_host_key(bench(client=client), Task("bench"))


@both_clients
def test_ignoring_the_host_key_overrides_the_configuration(configure, client, used):
    configure("StrictHostKeyChecking yes", pins="{name} {key_bad}")
    assert devprof_login(bench(client=client, host_key="ignore")) == used


@both_clients
def test_a_target_can_do_without_the_configuration(lab, configure, client, used):
    configure("Host * | PasswordAuthentication no | ProxyCommand false", password=PASSWORD)
    url = f"ssh://plain@127.0.0.1:{lab.port('password')}"
    assert devprof_login(bench(url, client=client, use_config=False), RecordingProgress(agrees=True)) == used


def test_a_loop_of_jump_hosts(configure):
    """ssh is not run beside it, since it would call itself without end."""
    configure("ProxyJump gate | Host gate | ProxyJump bench")
    assert "form a loop" in devprof_login(bench()).message


def test_with_no_ssh_paramiko_does_what_it_can(configure, no_ssh):
    configure(
        "ProxyJump {guest}@localhost:{password} | Compression yes",
        server="password",
        keys=("ed25519_sk", *MANY),
        pins=PINNED,
        password=PASSWORD,
        jump_password=PASSWORD,
    )
    no_ssh()
    assert devprof_login(bench(), person := RecordingProgress()) == PARAMIKO
    assert "compression" in person.notes[0]


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"config": "StrictHostKeyChecking yes"}, AccessError, "not pinned"),
        ({"config": "RevokedHostKeys {lab}/host.pub"}, BuildError, "openssh-client"),
        ({"config": "Port eighty"}, InputError, "Cannot read"),
        ({"server": "chacha"}, InputError, "algorithms"),
    ],
)
def test_with_no_ssh_it_refuses_what_it_must(configure, no_ssh, settings, kind, words):
    configure(**settings)
    no_ssh()
    error = devprof_login(bench())
    assert isinstance(error, kind) and words in str(error)


def test_the_usual_login_runs_ssh_once_to_read_the_configuration(configure, home, monkeypatch):
    configure()
    (spy := home / "bin/ssh").parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$*" >>{home}/calls\nexec {shutil.which("ssh")} "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{spy.parent}:{os.environ['PATH']}")
    devprof_login(bench())
    (home / "calls").unlink()
    assert devprof_login(bench()) == PARAMIKO
    assert len((home / "calls").read_text().splitlines()) == 1
