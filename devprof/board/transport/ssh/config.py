"""Resolves an address as `ssh` would."""

import getpass
import itertools
import os
import pwd
import re
import shutil
from collections.abc import Sequence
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
        if self.key_alias:
            return self.key_alias
        if self.port == 22:
            return self.host
        return f"[{self.host}]:{self.port}"

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


def _account_home() -> Path | None:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return None


def config_arguments() -> list[str]:
    """The arguments that make ssh read the configuration in $HOME; by itself it looks in the account's home folder."""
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


class _HostSettings:
    """What the SSH configuration says of one host: the values of each keyword, which is in lower case."""

    def __init__(self, values: dict[str, list[str]]) -> None:
        self._values = values

    def every(self, keyword: str, default: Sequence[str]) -> Sequence[str]:
        return self._values.get(keyword, default)

    def text(self, keyword: str, default: str) -> str:
        return self.every(keyword, [default])[0]

    def get(self, keyword: str) -> str | None:
        """None if it is unset, or set to `none`."""
        value = self.text(keyword, "none")
        if value == "none":
            return None
        return value


def _ask_ssh(ssh: str, address: Address) -> _HostSettings:
    command = [ssh, *config_arguments(), "-T", "-G"]
    if address.port:
        command += ["-p", str(address.port)]
    if address.user:
        command += ["-l", address.user]
    done = run_tool([*command, "--", address.host], seconds=30)
    if done.returncode:
        raise InputError(f"ssh cannot read its configuration: {done.stdout.strip()[:300]}", "Correct ~/.ssh/config.")
    values: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        values.setdefault(keyword, []).append(value)
    return _HostSettings(values)


def _ask_paramiko(config: Path, alias: str) -> _HostSettings:
    import paramiko

    try:
        found = paramiko.SSHConfig.from_path(str(config)).lookup(alias)
    except (paramiko.SSHException, ValueError) as error:
        hint = "Install openssh-client, which reads all of it."
        raise InputError(f"Cannot read {config}: {error}.", hint) from error
    return _HostSettings({key: [value] if isinstance(value, str) else value for key, value in found.items() if value})


def _settings(address: Address) -> _HostSettings:
    if ssh := shutil.which("ssh"):
        return _ask_ssh(ssh, address)
    config = Path.home() / ".ssh/config"
    if config.is_file():
        return _ask_paramiko(config, address.host)
    return _HostSettings({})


def jump_url(jump: str) -> str:
    """One entry of ProxyJump as a URL. `ssh -G` puts an IPv4 address in brackets, which a URL keeps for IPv6."""
    jump = re.sub(r"\[([^:\]]*)\]", r"\1", jump)
    return jump if "://" in jump else f"ssh://{jump}"


def _expand(text: str, tokens: dict[str, str]) -> str:
    for token, value in tokens.items():
        text = text.replace(token, value)
    return text


def _known_hosts(settings: _HostSettings, tokens: dict[str, str]) -> tuple[Path, ...]:
    user_files = settings.text("userknownhostsfile", _DEFAULT_USER_FILES)
    if user_files == _DEFAULT_USER_FILES.replace("~", str(_account_home())):
        user_files = _DEFAULT_USER_FILES  # which then follow $HOME
    global_files = settings.text("globalknownhostsfile", _DEFAULT_GLOBAL_FILES)
    return (*_existing_files(_expand(user_files, tokens)), *_existing_files(global_files))


def resolve(address: Address) -> Endpoint:
    """The server that `ssh` would reach for an address, whose host may be an alias."""
    settings = _settings(address)
    host = settings.get("hostname") or address.host
    user = address.user or settings.get("user") or getpass.getuser()
    port = address.port or int(settings.get("port") or 22)
    tokens = {"%h": host, "%p": str(port), "%r": user, "%n": address.host, "%d": str(Path.home()), "%%": "%"}
    keys = settings.every("identityfile", _DEFAULT_KEYS)
    proxy_command = settings.get("proxycommand")
    if proxy_command:
        proxy_command = _expand(proxy_command, tokens)
    return Endpoint(
        host=host,
        port=port,
        user=user,
        identity_files=tuple(os.path.expanduser(_expand(path, tokens)) for path in keys),
        jump=settings.get("proxyjump"),
        proxy_command=proxy_command,
        key_alias=settings.get("hostkeyalias"),
        known_hosts=_known_hosts(settings, tokens),
        strict=settings.text("stricthostkeychecking", "no").lower() in ("yes", "true"),
        other_key_sources=bool(settings.get("knownhostscommand") or settings.get("revokedhostkeys")),
    )
