"""Whole measurements over a real OpenSSH server: host keys, jump hosts and agents."""

import os
import shutil
import subprocess

import pytest
from support.boards import Sshd, free_port, make_key, serving
from support.cli import devprof, measure, wait_until
from support.jump_host import JumpHost

pytestmark = [pytest.mark.board, pytest.mark.compiler]


@pytest.fixture
def sshd(home):
    return Sshd(home)


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_a_host_key_is_remembered_refused_when_changed_and_accepted_on_request(sshd, client):
    target = sshd.target(ssh=f'client = "{client}"')
    with sshd.running():
        assert "SHA256:" in devprof("flash-and-measure", "/bin/true", "-t", target).stderr
        assert "SHA256:" not in devprof("flash-and-measure", "/bin/true", "-t", target).stderr
    with sshd.running():
        hint = measure("/bin/true", "-t", target, code=2)["error"]["hint"]
        devprof(*hint.partition("devprof ")[2].split())
        assert measure("/bin/true", "-t", target)["status"] == "ok"


def test_the_users_known_hosts_is_obeyed_and_never_written(sshd, tmp_path):
    known = tmp_path / ".ssh/known_hosts"
    known.write_text(
        f"@cert-authority *  ssh-rsa AAAA\n# note\n[127.0.0.1]:{sshd.port} {sshd.key.with_suffix('.pub').read_text()}"
    )
    before = known.read_text()
    with sshd.running():
        assert "has changed" in measure("/bin/true", "-t", sshd.target(), code=2)["error"]["message"]
    assert known.read_text() == before


def test_an_alias_behind_a_jump_host(sshd, tmp_path):
    common = f"  HostName 127.0.0.1\n  Port {sshd.port}\n  IdentityFile {sshd.key}\n"
    (tmp_path / ".ssh/config").write_text(f"Host Gate\n{common}Host bench\n{common}  ProxyJump Gate\n")
    with sshd.running():
        assert measure("/bin/true", "-t", f"ssh://bench?work_root={tmp_path}")["status"] == "ok"
    with sshd.running("AllowTcpForwarding=no"):  # which shows that the jump is really made
        devprof("targets", "trust", "ssh://Gate")
        measure("/bin/true", "-t", "ssh://bench", code=4)


def test_a_key_from_the_agent(sshd, tmp_path):
    env, url = {"SSH_AUTH_SOCK": f"/tmp/devprof-test-agent-{sshd.port}"}, f"{sshd.url}?work_root={tmp_path}"
    with sshd.running(), serving(["ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]], None) as agent:
        assert "refused" in measure("/bin/true", "-t", url, code=2)["error"]["message"]
        wait_until(lambda: subprocess.run(["ssh-add", "-q", sshd.key], env=env).returncode == 0)
        assert measure("/bin/true", "-t", url, env=env)["status"] == "ok"
        agent.terminate()
        agent.wait()


def test_a_server_with_only_old_algorithms(sshd):
    with sshd.running("HostKeyAlgorithms=ssh-rsa", host_key="rsa"):
        error = measure("/bin/true", "-t", sshd.target(), code=2)["error"]
        assert "OpenSSH" in error["message"] and "legacy_algorithms" in error["hint"]
        assert measure("/bin/true", "-t", sshd.target(ssh="legacy_algorithms = true"))["status"] == "ok"


def test_a_dead_host():
    result = measure("--example", "-t", f"ssh://root@127.0.0.1:{free_port()}", code=4)
    assert (result["status"], result["error"]["stage"]) == ("unreachable", "connect")


def write_config(tmp_path, sshd, *lines):
    settings = [f"Port {sshd.port}", "HostName 127.0.0.1", f"IdentityFile {sshd.key}", *lines]
    (tmp_path / ".ssh/config").write_text("Host bench\n" + "".join(f"  {line}\n" for line in settings))


def bench_target(tmp_path, *ssh_keys):
    path = tmp_path / "bench.toml"
    path.write_text(f'url = "ssh://bench"\nwork_root = "{tmp_path}/root"\n[ssh]\n' + "\n".join(ssh_keys))
    return path


def ssh_logs_in(tmp_path):
    command = ["ssh", "-F", tmp_path / ".ssh/config", "-oBatchMode=yes", "-oUpdateHostKeys=no", "bench", "true"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_strict_checking_admits_only_the_pinned_key_as_ssh_does(sshd, tmp_path, client):
    pins, target = tmp_path / "lab pins", bench_target(tmp_path, f'client = "{client}"')
    name = f"[127.0.0.1]:{sshd.port}"
    with sshd.running():
        right, wrong = (tmp_path / "host_key.pub").read_text(), sshd.key.with_suffix(".pub").read_text()
        # Neither a key that was trusted on first use, nor one in a file that ssh no longer reads, may count.
        write_config(tmp_path, sshd)
        measure("/bin/true", "-t", target)
        (tmp_path / ".ssh/known_hosts").write_text(f"{name} {right}")
        write_config(tmp_path, sshd, "StrictHostKeyChecking yes", f'UserKnownHostsFile /nowhere "{pins}"')
        for pinned in ("", f"{name} {wrong}"):
            pins.write_text(pinned)
            assert not ssh_logs_in(tmp_path)
            assert str(pins) in measure("/bin/true", "-t", target, code=2)["error"]["message"]
        devprof("targets", "trust", target, code=2)
        pins.write_text(f"{name} {right}")
        assert ssh_logs_in(tmp_path)
        assert measure("/bin/true", "-t", target)["status"] == "ok"


def test_a_key_in_a_named_file_counts_without_strict_checking_too(sshd, tmp_path):
    (tmp_path / "pins").write_text(f"[127.0.0.1]:{sshd.port} {sshd.key.with_suffix('.pub').read_text()}")
    write_config(tmp_path, sshd, f"GlobalKnownHostsFile {tmp_path}/pins")
    with sshd.running():
        assert "has changed" in measure("/bin/true", "-t", bench_target(tmp_path), code=2)["error"]["message"]


def test_strict_checking_by_a_certificate_authority(sshd, tmp_path):
    authority, host_key = make_key(tmp_path / "authority"), make_key(tmp_path / "certified")
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "board", "-h", f"{host_key}.pub"], check=True)
    (tmp_path / "pins").write_text(f"@cert-authority * {authority.with_suffix('.pub').read_text()}")
    write_config(tmp_path, sshd, "StrictHostKeyChecking yes", f"UserKnownHostsFile {tmp_path}/pins")
    with sshd.running(f"HostKey={host_key}", f"HostCertificate={host_key}-cert.pub"):
        assert ssh_logs_in(tmp_path)
        assert measure("/bin/true", "-t", bench_target(tmp_path))["status"] == "ok"
    with sshd.running():
        assert not ssh_logs_in(tmp_path)
        measure("/bin/true", "-t", bench_target(tmp_path), code=2)


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_a_jump_host_is_never_offered_the_boards_password(sshd, tmp_path, client):
    target, board = bench_target(tmp_path, f'client = "{client}"'), {"DEVPROF_PASSWORD": "the board's"}
    with sshd.running(), JumpHost(sshd.port, "the gate's") as gate:
        (tmp_path / "pins").write_text(gate.known_hosts_line)
        write_config(tmp_path, sshd, f"ProxyJump 127.0.0.1:{gate.port}")
        with (tmp_path / ".ssh/config").open("a") as config:
            config.write(f"Host *\n  UserKnownHostsFile {tmp_path}/pins\n")
        assert "DEVPROF_JUMP_PASSWORD" in measure("/bin/true", "-t", target, env=board, code=2)["error"]["hint"]
        both = board | {"DEVPROF_JUMP_PASSWORD": gate.password}
        assert measure("/bin/true", "-t", target, env=both)["status"] == "ok"
    assert set(gate.offered) - {""} == {"the gate's"}


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_ignoring_the_boards_key_does_not_cover_a_jump_host(sshd, tmp_path, client):
    target = bench_target(tmp_path, f'client = "{client}"', 'host_key = "ignore"')
    with sshd.running(), JumpHost(sshd.port, "the gate's") as gate:
        (tmp_path / "pins").write_text(f"[127.0.0.1]:{gate.port} {sshd.key.with_suffix('.pub').read_text()}")
        write_config(tmp_path, sshd, f"ProxyJump 127.0.0.1:{gate.port}")
        with (tmp_path / ".ssh/config").open("a") as config:
            config.write(f"Host *\n  UserKnownHostsFile {tmp_path}/pins\n")
        error = measure("/bin/true", "-t", target, env={"DEVPROF_JUMP_PASSWORD": gate.password}, code=2)["error"]
    assert str(gate.port) in error["message"] and gate.offered == []


def test_the_system_client_gives_the_board_its_own_password(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with JumpHost(free_port(), "never right") as board:
        url = f"ssh://root@127.0.0.1:{board.port}"
        (target := tmp_path / "t.toml").write_text(f'url = "{url}"\n[ssh]\nclient = "system"\n')
        env = {"DEVPROF_PASSWORD": "the board's", "DEVPROF_JUMP_PASSWORD": "the gate's"}
        devprof("targets", "trust", target)
        assert "wrong user or password" in measure("/bin/true", "-t", target, env=env, code=2)["error"]["message"]
    assert board.offered == ["the board's"]


@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_the_configuration_is_read_once(sshd, tmp_path, client):
    (spy := tmp_path / "bin/ssh").parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\nexec {shutil.which("ssh")} "$@"\n')
    spy.chmod(0o755)
    with sshd.running():
        target = sshd.target(ssh=f'client = "{client}"')
        measure("/bin/true", "-t", target, env={"PATH": f"{spy.parent}:{os.environ['PATH']}"})
    assert (tmp_path / "calls").read_text().count(" -G ") == 1
