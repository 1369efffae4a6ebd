"""Real SSH servers on loopback, and the two ways to log in to one: with `ssh`, and with devprof."""

import base64
import contextlib
import os
import shutil
import struct
import subprocess
import textwrap

from devprof.base.progress import Task
from devprof.board.transport import open_shell
from devprof.errors import DevprofError
from devprof.target import Target
from devprof.target.schema import SshSettings
from support.boards import free_port, make_key, no_penalties, serving
from support.cli import wait_until
from support.ssh_accounts import Accounts

_PASSWORDS = ("UsePAM=yes", "PasswordAuthentication=yes")
# What each OpenSSH server has other than keys alone. `{lab}` is the lab's folder.
_OPENSSH = {
    "keys": ("ListenAddress=::1", "TrustedUserCAKeys={lab}/authority.pub", "AcceptEnv=LAB_*"),
    "gate": ("ListenAddress=::1",),
    "certified": ("HostCertificate={lab}/host-cert.pub",),
    "password": _PASSWORDS,
    "interactive": ("UsePAM=yes", "KbdInteractiveAuthentication=yes"),
    "either": (*_PASSWORDS, "KbdInteractiveAuthentication=yes"),
    "no_pam": ("PasswordAuthentication=yes", "KbdInteractiveAuthentication=yes", "PermitEmptyPasswords=yes"),
    "one_try": (*_PASSWORDS, "MaxAuthTries=1"),
    "key_then_password": (*_PASSWORDS, "AuthenticationMethods=publickey,password"),
    "password_then_key": (*_PASSWORDS, "AuthenticationMethods=password,publickey"),
    "chacha": ("Ciphers=chacha20-poly1305@openssh.com",),
    "curve": ("KexAlgorithms=curve25519-sha256",),
    "umac": ("MACs=umac-64-etm@openssh.com",),
    "cbc": ("Ciphers=aes256-cbc",),
    "sha1": ("KexAlgorithms=diffie-hellman-group14-sha1",),
    "banner": (*_PASSWORDS, "Banner={lab}/banner"),
    "one_session": ("MaxSessions=1",),
    "no_tunnels": ("AllowTcpForwarding=no",),
    "watched": (*_PASSWORDS, "LogLevel=VERBOSE"),
    "kerberos": ("GSSAPIAuthentication=yes",),
}
_COMMON = (
    *("ListenAddress=127.0.0.1", "PidFile=none", "StrictModes=no", "MaxStartups=200"),
    *("PasswordAuthentication=no", "KbdInteractiveAuthentication=no"),
    "KexAlgorithms=curve25519-sha256@libssh.org",  # the default takes ten times as long
)
# Dropbear knows nothing of expiry, so an image that wants a new password has to ask for it by itself.
_DROPBEAR = {
    "dropbear": ("-B",),
    "dropbear_new": ("-c", "echo You are required to change your password >&2; printf 'New password: '; read x"),
}
_BANNER = "Permission denied (publickey).\nHost key verification failed.\nCall us if your password has expired.\n"


def _field(data):
    return struct.pack(">I", len(data)) + data


def write_security_key(path, kind):
    """The files that `ssh-keygen -t ed25519-sk` or `ecdsa-sk` makes. There is no token that could sign for them."""
    name = {"ed25519": b"sk-ssh-ed25519@openssh.com", "ecdsa": b"sk-ecdsa-sha2-nistp256@openssh.com"}[kind]
    plain = base64.b64decode(make_key(path, kind).with_suffix(".pub").read_text().split()[1])
    public = _field(name) + plain[4 + struct.unpack_from(">I", plain)[0] :] + _field(b"ssh:")
    private = bytes(8) + public + b"\1" + _field(b"handle") + _field(b"") + _field(b"token")
    private += bytes(range(1, 1 + -len(private) % 8))
    header = b"openssh-key-v1\0" + _field(b"none") + _field(b"none") + _field(b"") + struct.pack(">I", 1)
    body = textwrap.fill(base64.b64encode(header + _field(public) + _field(private)).decode(), 70)
    path.write_text(f"-----BEGIN OPENSSH PRIVATE KEY-----\n{body}\n-----END OPENSSH PRIVATE KEY-----\n")
    path.with_suffix(".pub").write_text(f"{name.decode()} {base64.b64encode(public).decode()}\n")


def _keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)


class SshLab(contextlib.ExitStack):
    """A set of real SSH servers.

    Servers start when they are first asked for. All have the host key `host`, and admit the user key `good`.
    """

    def __init__(self, folder):
        super().__init__()
        self.folder, self._ports, self._agents = folder, {}, {}
        self._make_keys()
        self.accounts = Accounts(folder / "accounts", folder / "good")
        (folder / "banner").write_text(_BANNER)

    def _make_keys(self):
        folder = self.folder
        for name in ("host", "good", "bad", "authority", "signed", *(f"other{number}" for number in range(7))):
            make_key(folder / name)
        _keygen("-s", folder / "authority", "-I", "board", "-h", "-n", "127.0.0.1", folder / "host.pub")
        _keygen("-s", folder / "authority", "-I", "user", "-n", "plain", folder / "signed.pub")
        for copy, original in {
            "locked": "good",
            "loose": "good",
            "100%": "good",
            "disowned": "good",
            "bare": "signed",
        }.items():
            shutil.copy(folder / original, folder / copy)
            shutil.copy(folder / f"{original}.pub", folder / f"{copy}.pub")
        _keygen("-s", folder / "bad", "-I", "user", "-n", "plain", folder / "disowned.pub")
        _keygen("-p", "-a", "1", "-P", "", "-N", "open up", "-f", folder / "locked")
        (folder / "loose").chmod(0o644)
        (folder / "junk").touch(0o600)
        (folder / "junk").write_bytes(bytes(range(256)))
        for kind in ("ed25519", "ecdsa"):
            write_security_key(folder / f"{kind}_sk", kind)

    def public(self, name):
        return " ".join((self.folder / f"{name}.pub").read_text().split()[:2])

    def connections(self):
        """How many have been made to the server `watched`."""
        return (self.folder / "watched.log").read_text().count("Connection from ")

    def port(self, server):
        if server not in self._ports:
            port = self._ports[server] = free_port()
            command = self._dropbear(server, port) if server in _DROPBEAR else self._openssh(server, port)
            self.enter_context(serving([*self.accounts.enter, *command], port))
        return self._ports[server]

    def _openssh(self, server, port):
        settings = (*_OPENSSH[server], *_COMMON, *no_penalties())
        options = [f"-o{setting.format(lab=self.folder)}" for setting in settings]
        options += ["-E", self.folder / f"{server}.log"]
        return ["/usr/sbin/sshd", "-D", "-f", os.devnull, "-h", self.folder / "host", "-p", str(port), *options]

    def _dropbear(self, server, port):
        key = self.folder / f"{server}.key"
        subprocess.run(["dropbearconvert", "openssh", "dropbear", self.folder / "host", key], capture_output=True)
        listen = ["-p", f"127.0.0.1:{port}", "-P", self.folder / f"{server}.pid"]
        return ["/usr/sbin/dropbear", "-F", "-E", "-r", key, *listen, *_DROPBEAR[server]]

    def agent(self, keys):
        """The socket of an agent that holds these keys, in this order."""
        if keys not in self._agents:
            path = self._agents[keys] = f"/tmp/devprof-test-agent-{os.getpid()}-{len(self._agents)}"
            self.callback(os.unlink, path)
            self.enter_context(serving(["ssh-agent", "-D", "-a", path], None))
            command = ["ssh-add", "-q", *(self.folder / key for key in keys)]
            wait_until(lambda: subprocess.run(command, env=os.environ | {"SSH_AUTH_SOCK": path}).returncode == 0)
        return self._agents[keys]


def bench(url="ssh://bench", **ssh):
    return Target(name="bench", url=url, ssh=SshSettings(**ssh))


def devprof_login(target, progress=None):
    """The client that logged in and ran a command, `paramiko` or `ssh`; or else the error."""
    try:
        with contextlib.closing(open_shell(target, Task("bench", progress))) as shell:
            assert shell.query("echo $((6 * 7))") == "42\n"
            return {"ParamikoShell": "paramiko", "SystemSshShell": "ssh"}[type(shell).__name__]
    except DevprofError as error:
        return error


def ssh_logs_in(home, *options, password=None, jump_password=None):
    """Whether `ssh bench COMMAND` runs the command, for a user who types the passwords and accepts a new host."""
    askpass = home / "askpass"
    askpass.write_text(
        '#!/bin/sh\ncase $1 in *yes/no*) echo yes ;; *@localhost*) echo "$GATE" ;; *) echo "$BOARD" ;; esac\n'
    )
    askpass.chmod(0o700)
    variables = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "BOARD": password or ""}
    done = subprocess.run(
        [
            "timeout",
            "60",
            "ssh",
            "-F",
            home / ".ssh/config",
            "-oNumberOfPasswordPrompts=1",
            *options,
            "bench",
            "echo I am in",
        ],
        env=os.environ | variables | {"GATE": jump_password or ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
    )
    return b"I am in" in done.stdout
