import subprocess

import pytest
from support.boards import Sshd, free_port, serving
from support.cli import devprof, measure, wait_until


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / ".ssh").mkdir()
    return Sshd(tmp_path)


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


def test_the_users_known_hosts_is_honoured_and_never_written(sshd, tmp_path):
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
