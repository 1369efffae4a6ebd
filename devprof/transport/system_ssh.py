"""SSH through the system's client, which can still speak to servers with old algorithms."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from devprof import host
from devprof.errors import BoardError
from devprof.progress import Task
from devprof.target import Target
from devprof.transport import host_keys
from devprof.transport.local import ProcessChannel
from devprof.transport.password import PasswordSource
from devprof.transport.shell import Channel, CommandShell
from devprof.transport.ssh_config import config_arguments, resolve

_LEGACY = {
    "HostKeyAlgorithms": "+ssh-rsa",
    "PubkeyAcceptedKeyTypes": "+ssh-rsa",
    "KexAlgorithms": "+diffie-hellman-group14-sha1,diffie-hellman-group1-sha1,diffie-hellman-group-exchange-sha1",
    "Ciphers": "+aes128-cbc",
}


class SystemSshShell(CommandShell):
    kind = "ssh"

    def __init__(self, target: Target, task: Task, passwords: PasswordSource, *, accept: bool = False) -> None:
        address = target.address
        ssh = host.find_tool("ssh", "openssh-client")
        endpoint = resolve(address.host, address.port, address.user)
        self._folder = Path(tempfile.mkdtemp(prefix="devprof-ssh-"))
        # ssh sees the keys that devprof knows for this host, in a file of its own.
        known, keys = self._folder / "known_hosts", [] if accept else host_keys.known_keys(endpoint.key_name)
        checked = target.ssh.host_key == "check"
        known.write_text("".join(f"{endpoint.key_name} {key.type} {key.base64}\n" for key in keys if checked))
        # ssh reads a password from a terminal or from a program; this one passes on a variable.
        host.write_atomically(self._folder / "askpass", b'#!/bin/sh\nprintf "%s\\n" "$DEVPROF_PASSWORD"\n', 0o700)
        options = {
            "UserKnownHostsFile": f'"{known}"',
            "GlobalKnownHostsFile": os.devnull,
            "StrictHostKeyChecking": "yes" if keys and checked else "accept-new",
            "HashKnownHosts": "no",
            "UpdateHostKeys": "no",
            "CheckHostIP": "no",
            "ControlPath": "none",
            "ConnectTimeout": str(max(1, round(target.connect_timeout))),
            "NumberOfPasswordPrompts": "1",
            "LogLevel": "INFO",
        } | (_LEGACY if target.ssh.legacy_algorithms else {})
        self._command = [ssh, *config_arguments(), "-T", *(f"-o{key}={value}" for key, value in options.items())]
        self._command += ["-i", target.ssh.identity_file] if target.ssh.identity_file else []
        self._command += ["-p", str(endpoint.port), "-l", endpoint.user, "--", address.host]
        self._passwords = passwords
        try:
            self._try_login(target, str(endpoint), endpoint.key_name)
            if checked and not keys and (words := known.read_text().split()):
                host_keys.verify(endpoint.key_name, host_keys.HostKey(*words[1:3]), target.name, task, accept=accept)
        except BaseException:
            self.close()
            raise

    def _environment(self) -> dict[str, str]:
        askpass = {"SSH_ASKPASS": str(self._folder / "askpass"), "SSH_ASKPASS_REQUIRE": "force"}
        return dict(os.environ) | askpass | {"DEVPROF_PASSWORD": self._passwords.known or "", "LC_ALL": "C"}

    def _try_login(self, target: Target, whose: str, key_name: str) -> None:
        done = host.run_tool([*self._command, "true"], env=self._environment(), seconds=target.connect_timeout + 60)
        if (
            "Permission denied" in done.stdout
            and self._passwords.known is None
            and self._passwords.get(whose) is not None
        ):
            self._try_login(target, whose, key_name)
        elif "Permission denied" in done.stdout:
            raise self._passwords.refusal(whose)
        elif "Host key verification failed" in done.stdout:
            raise host_keys.changed_key_error(key_name, target.origin)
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
