"""Resolves an address as `ssh` would."""

import getpass
import itertools
import os
import pwd
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from devprof.base.tools import run_tool
from devprof.errors import InputError
from devprof.target import Address

_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_DEFAULT_USER_FILES = "~/.ssh/known_hosts ~/.ssh/known_hosts2"
_DEFAULT_GLOBAL_FILES = "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"


class Endpoint(NamedTuple):
    """An SSH server, and what the user's configuration says about reaching it.

    `strict` is StrictHostKeyChecking yes. `other_key_sources` says that a command or a list of revoked keys
    has a say in the host key, beside the `known_hosts` files.
    """

    host: str
    port: int
    user: str
    identity_files: tuple[str, ...]
    jump: str | None
    proxy_command: str | None
    key_alias: str | None
    known_hosts: tuple[Path, ...]
    strict: bool
    other_key_sources: bool

    @property
    def key_name(self) -> str:
        """Its name in a known_hosts file."""
        return self.key_alias or (self.host if self.port == 22 else f"[{self.host}]:{self.port}")

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


def _account_home() -> Path | None:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return None


def config_arguments() -> list[str]:
    """ssh looks in the account's home folder; devprof follows $HOME."""
    if _account_home() == Path.home():
        return []
    config = Path.home() / ".ssh/config"
    return ["-F", str(config) if config.is_file() else os.devnull]


def _existing_files(listed: str) -> list[Path]:
    """`ssh -G` joins paths with spaces and quotes none, so each run of words is tried as one path."""
    words = listed.split(" ")
    found = []
    for start, end in itertools.combinations(range(len(words) + 1), 2):
        path = os.path.expanduser(" ".join(words[start:end]).strip('"'))
        if os.path.isfile(path):
            found.append(Path(path))
    return found


def _settings(alias: str, port: int | None, user: str | None) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    if ssh := shutil.which("ssh"):
        given = []
        if port:
            given += ["-p", str(port)]
        if user:
            given += ["-l", user]
        done = run_tool([ssh, *config_arguments(), "-T", "-G", *given, "--", alias], seconds=30)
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


def jump_url(jump: str) -> str:
    """One entry of ProxyJump as a URL. `ssh -G` puts an IPv4 address in brackets, which a URL keeps for IPv6."""
    jump = re.sub(r"\[([^:\]]*)\]", r"\1", jump)
    return jump if "://" in jump else f"ssh://{jump}"


def resolve(address: Address) -> Endpoint:
    alias, port, user = address.host, address.port, address.user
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

    user_files = settings.get("userknownhostsfile", [_DEFAULT_USER_FILES])[0]
    if user_files == _DEFAULT_USER_FILES.replace("~", str(_account_home())):
        user_files = _DEFAULT_USER_FILES
    global_files = settings.get("globalknownhostsfile", [_DEFAULT_GLOBAL_FILES])[0]
    command = first("proxycommand")
    return Endpoint(
        host=name,
        port=port,
        user=user,
        identity_files=tuple(os.path.expanduser(expand(path)) for path in settings.get("identityfile", _DEFAULT_KEYS)),
        jump=first("proxyjump"),
        proxy_command=command and expand(command),
        key_alias=first("hostkeyalias"),
        known_hosts=(*_existing_files(expand(user_files)), *_existing_files(global_files)),
        strict=(first("stricthostkeychecking") or "").lower() in ("yes", "true"),
        other_key_sources=bool(first("knownhostscommand") or first("revokedhostkeys")),
    )
