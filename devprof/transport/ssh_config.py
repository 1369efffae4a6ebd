"""Resolves an address as `ssh` would."""

import getpass
import os
import pwd
import shutil
from pathlib import Path
from typing import NamedTuple

from devprof import host
from devprof.errors import InputError

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Endpoint(NamedTuple):
    host: str
    port: int
    user: str
    identity_files: tuple[str, ...]
    jump: str | None
    proxy_command: str | None
    key_alias: str | None

    @property
    def key_name(self) -> str:
        """Its name in a known_hosts file."""
        return self.key_alias or (self.host if self.port == 22 else f"[{self.host}]:{self.port}")

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


def config_arguments() -> list[str]:
    """ssh looks in the account's home folder; devprof follows $HOME."""
    try:
        usual = Path(pwd.getpwuid(os.getuid()).pw_dir) == Path.home()
    except KeyError:
        usual = False
    config = Path.home() / ".ssh/config"
    return [] if usual else ["-F", str(config) if config.is_file() else os.devnull]


def _settings(alias: str, port: int | None, user: str | None) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    if ssh := shutil.which("ssh"):
        given = ["-p", str(port)] * bool(port) + ["-l", str(user)] * bool(user)
        done = host.run_tool([ssh, *config_arguments(), "-T", "-G", *given, "--", alias], seconds=30)
        if done.returncode:
            raise InputError(
                f"ssh cannot read its configuration: {done.stdout.strip()[:300]}", "Correct ~/.ssh/config."
            )
        for line in done.stdout.splitlines():
            key, _, value = line.partition(" ")
            settings.setdefault(key, []).append(value)
    elif (config := Path.home() / ".ssh/config").is_file():
        import paramiko

        try:
            found = paramiko.SSHConfig.from_path(str(config)).lookup(alias)
        except (paramiko.SSHException, ValueError) as error:
            raise InputError(
                f"Cannot read {config}: {error}.", "Install openssh-client, which reads all of it."
            ) from error
        settings = {key: [value] if isinstance(value, str) else value for key, value in found.items() if value}
    return settings


def resolve(alias: str, port: int | None, user: str | None) -> Endpoint:
    settings = _settings(alias, port, user)

    def first(key: str) -> str | None:
        value = settings.get(key, ["none"])[0]
        return None if value == "none" else value

    name, user = first("hostname") or alias, user or first("user") or getpass.getuser()
    port = port or int(first("port") or 22)

    def expand(text: str) -> str:
        for token, value in {
            "%h": name,
            "%p": str(port),
            "%r": user,
            "%n": alias,
            "%d": str(Path.home()),
            "%%": "%",
        }.items():
            text = text.replace(token, value)
        return text

    keys = tuple(os.path.expanduser(expand(path)) for path in settings.get("identityfile", _DEFAULT_KEYS))
    command = first("proxycommand")
    return Endpoint(name, port, user, keys, first("proxyjump"), command and expand(command), first("hostkeyalias"))
