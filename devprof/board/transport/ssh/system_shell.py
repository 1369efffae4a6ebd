"""SSH through the system's client, which can still speak to servers with old algorithms."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.base.progress import Task
from devprof.base.tools import find_tool, run_tool
from devprof.board.transport.local import ProcessChannel
from devprof.board.transport.password import BOARD_VARIABLE, JUMP_VARIABLE, PasswordSource
from devprof.board.transport.shell import Channel, CommandShell
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.config import Endpoint, config_arguments
from devprof.errors import AccessError, BoardError
from devprof.target import Target

_LEGACY = {
    "HostKeyAlgorithms": "+ssh-rsa",
    "PubkeyAcceptedKeyTypes": "+ssh-rsa",
    "KexAlgorithms": "+diffie-hellman-group14-sha1,diffie-hellman-group1-sha1,diffie-hellman-group-exchange-sha1",
    "Ciphers": "+aes128-cbc",
}
# The ssh that reaches a jump host inherits this program, and a prompt's text is the server's to choose.
# So the board's password goes only to the process that devprof itself started.
_ASKPASS = f"""#!/bin/sh
case $1 in *yes/no*) exit 1 ;; esac
[ "$PPID" != "$DEVPROF_SSH_PID" ] || exec printenv {BOARD_VARIABLE}
exec printenv {JUMP_VARIABLE}
""".encode()
_NOTING_PID = ("/bin/sh", "-c", 'export DEVPROF_SSH_PID=$$; exec "$@"', "sh")


def _failed_at_jump_host(said: str) -> bool:
    """A refusal from the inner ssh, after which the outer one loses its connection before any key exchange."""
    refused = "Permission denied" in said or "Host key verification failed" in said
    return refused and ("_exchange_identification" in said or "closed by UNKNOWN" in said)


class SystemSshShell(CommandShell):
    """Runs `ssh` once for each command."""

    kind = "ssh"

    def __init__(
        self, target: Target, endpoint: Endpoint, task: Task, passwords: PasswordSource, *, accept: bool = False
    ) -> None:
        """With `accept`, the host's present key replaces the one that devprof knows."""
        ssh = find_tool("ssh", "openssh-client")
        self._target, self._passwords = target, passwords
        self._endpoint = endpoint
        self._folder = Path(tempfile.mkdtemp(prefix="devprof-ssh-"))
        try:
            # ssh reads a password from a terminal or from a program; this one passes on a variable.
            write_atomically(self._folder / "askpass", _ASKPASS, 0o700)
            key_options = self._host_key_options(accept=accept)
            self._command = [*_NOTING_PID, ssh, *self._arguments(key_options)]
            self._try_login()
            if target.ssh.host_key == "check" and key_options.get("StrictHostKeyChecking") == "accept-new":
                self._remember_host_key(task, accept=accept)
        except BaseException:
            self.close()
            raise

    @property
    def _is_pinned(self) -> bool:
        return self._target.ssh.host_key == "check" and self._endpoint.strict

    def _host_key_options(self, *, accept: bool) -> dict[str, str]:
        """ssh sees the keys that devprof knows for this host, in a file of its own. Strict checking is left to ssh."""
        if self._is_pinned:
            return {}
        keys = []
        if self._target.ssh.host_key == "check" and not accept:
            keys = host_keys.known_keys(self._endpoint)
        known = self._folder / "known_hosts"
        known.write_text("".join(f"{self._endpoint.key_name} {key.type} {key.base64}\n" for key in keys))
        return {
            "UserKnownHostsFile": f'"{known}"',
            "GlobalKnownHostsFile": os.devnull,
            "StrictHostKeyChecking": "yes" if keys else "accept-new",
            "HashKnownHosts": "no",
            "CheckHostIP": "no",
        }

    def _arguments(self, key_options: dict[str, str]) -> list[str]:
        target, endpoint = self._target, self._endpoint
        options = key_options | {
            "UpdateHostKeys": "no",
            "ControlPath": "none",
            "ConnectTimeout": str(max(1, round(target.connect_timeout))),
            "NumberOfPasswordPrompts": "1",
            "LogLevel": "INFO",
        }
        if target.ssh.legacy_algorithms:
            options |= _LEGACY
        arguments = [*config_arguments(), "-T", *(f"-o{key}={value}" for key, value in options.items())]
        if target.ssh.identity_file:
            arguments += ["-i", target.ssh.identity_file]
        return [*arguments, "-p", str(endpoint.port), "-l", endpoint.user, "--", target.address.host]

    def _remember_host_key(self, task: Task, *, accept: bool) -> None:
        if words := (self._folder / "known_hosts").read_text().split():
            host_keys.verify(self._endpoint, host_keys.HostKey(*words[1:3]), self._target.name, task, accept=accept)

    def _environment(self) -> dict[str, str]:
        askpass = {"SSH_ASKPASS": str(self._folder / "askpass"), "SSH_ASKPASS_REQUIRE": "force"}
        return dict(os.environ) | askpass | {BOARD_VARIABLE: self._passwords.known or "", "LC_ALL": "C"}

    def _try_login(self) -> None:
        whose, seconds = str(self._endpoint), self._target.connect_timeout + 60
        done = run_tool([*self._command, "true"], env=self._environment(), seconds=seconds)
        if self._endpoint.jump and _failed_at_jump_host(done.stdout):
            message = f"ssh cannot log in to the jump host {self._endpoint.jump}: {done.stdout.strip().splitlines()[0]}"
            hint = f"Log in there once with ssh, to accept its key. If it wants a password, set {JUMP_VARIABLE}."
            raise AccessError(message, hint)
        if "Permission denied" in done.stdout:
            if self._passwords.known is not None or self._passwords.get(whose) is None:
                raise self._passwords.refusal(whose)
            self._try_login()
        elif "Host key verification failed" in done.stdout:
            if self._is_pinned:
                raise host_keys.unpinned_key_error(self._endpoint)
            raise host_keys.changed_key_error(self._endpoint.key_name, self._target.origin)
        elif done.returncode:
            said = (done.stdout.strip().splitlines() or ["no message"])[-1]
            raise BoardError(f"ssh cannot reach {whose}: {said}", "Check that the board is up, and its address.")

    def spawn(self, script: str) -> Channel:
        return ProcessChannel([*self._command, f"sh -c {shlex.quote(script)}"], self._environment())

    def end_input(self, channel: Channel) -> None:
        assert isinstance(channel, ProcessChannel)
        channel.end_input()

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
