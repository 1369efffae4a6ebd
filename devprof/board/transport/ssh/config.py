"""Resolves an address as `ssh` would."""

import contextlib
import getpass
import itertools
import os
import pwd
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.text import one_line
from devprof.base.tools import run_tool
from devprof.errors import InputError
from devprof.target import Address

# The values of each keyword, which is in lower case.
Settings = Mapping[str, list[str]]

_DEFAULT_KEYS = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"]
_DEFAULT_USER_FILES = "~/.ssh/known_hosts ~/.ssh/known_hosts2"
_DEFAULT_GLOBAL_FILES = "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"
_YES, _NO = ("yes", "true"), ("no", "false", "off")


class Endpoint(NamedTuple):
    """An SSH server, and what the user's configuration says about reaching it.

    `ssh` is the program that read the configuration; None if none did.
    """

    address: Address
    settings: Settings
    ssh: str | None = None

    def setting(self, keyword: str) -> str | None:
        """Returns the value of a keyword, or None if it is unset or set to `none`."""
        value = self.settings.get(keyword, ["none"])[0]
        if value == "none":
            return None
        return value

    def says_yes(self, keyword: str) -> bool:
        return (self.setting(keyword) or "").lower() in _YES

    def says_no(self, keyword: str) -> bool:
        return (self.setting(keyword) or "").lower() in _NO

    @property
    def host(self) -> str:
        return self.setting("hostname") or self.address.host

    @property
    def port(self) -> int:
        return self.address.port or int(self.setting("port") or 22)

    @property
    def user(self) -> str:
        return self.address.user or self.setting("user") or getpass.getuser()

    @property
    def key_name(self) -> str:
        """The server's name in a known_hosts file."""
        if alias := self.setting("hostkeyalias"):
            return alias
        if self.port == 22:
            return self.host
        return f"[{self.host}]:{self.port}"

    @property
    def identity_files(self) -> list[str]:
        """The paths of the keys, with the home folder filled in from $HOME. Other tokens are left for ssh to expand."""
        paths = self.settings.get("identityfile", _DEFAULT_KEYS)
        return [os.path.expanduser(re.sub(r"^%d/", "~/", path)) for path in paths if path != "none"]

    @property
    def checking(self) -> Literal["strict", "first-use", "off"]:
        """How host keys are checked, according to StrictHostKeyChecking."""
        if self.says_yes("stricthostkeychecking"):
            return "strict"
        if self.says_no("stricthostkeychecking"):
            return "off"
        return "first-use"

    @property
    def accepts_new_keys(self) -> bool:
        """Whether StrictHostKeyChecking lets ssh take an unknown host key without asking."""
        return self.checking == "off" or (self.setting("stricthostkeychecking") or "").lower() == "accept-new"

    @property
    def _user_files(self) -> str:
        listed = self.settings.get("userknownhostsfile", [_DEFAULT_USER_FILES])[0]
        if listed == _DEFAULT_USER_FILES.replace("~", str(_account_home())):
            return _DEFAULT_USER_FILES  # which then follow $HOME
        return listed

    @property
    def remembers_host_keys(self) -> bool:
        return self.checking == "first-use" and self._user_files.split(" ")[0] not in (os.devnull, "none")

    @property
    def known_hosts(self) -> list[Path]:
        """The user's and the system's files, as far as they exist."""
        global_files = self.settings.get("globalknownhostsfile", [_DEFAULT_GLOBAL_FILES])[0]
        return [*_existing_files(self._user_files), *_existing_files(global_files)]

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


def has_config() -> bool:
    """Whether ssh is to read any file at all."""
    return os.devnull not in config_arguments()


def destination_arguments(address: Address) -> list[str]:
    """The arguments that name a host to ssh. They come last, before any command."""
    arguments = []
    if address.port:
        arguments += ["-p", str(address.port)]
    if address.user:
        arguments += ["-l", address.user]
    return [*arguments, "--", address.host]


def _existing_files(listed: str) -> list[Path]:
    """Returns the files in a list from `ssh -G`, which quotes no path, by trying each run of words as one."""
    words = listed.split(" ")
    found = []
    for start, end in itertools.combinations(range(len(words) + 1), 2):
        path = os.path.expanduser(" ".join(words[start:end]).strip('"'))
        if os.path.isfile(path):
            found.append(Path(path))
    return found


def _dump(ssh: str, config: list[str], address: Address) -> str:
    """Returns the output of `ssh -G`.

    It is given a command, as at a login, since some settings are refused without one.
    """
    command = [ssh, *config, "-T", "-G", "-oRemoteCommand=none", *destination_arguments(address), "true"]
    done = run_tool(command, seconds=30)
    if done.returncode:
        raise InputError(f"ssh cannot read its configuration: {one_line(done.stdout, 300)}", "Correct ~/.ssh/config.")
    return done.stdout


def parse_dump(dump: str) -> Settings:
    """Reads the settings in the output of `ssh -G`, without the warnings that ssh prints among them."""
    settings: dict[str, list[str]] = {}
    for keyword, value in re.findall(r"^([a-z][a-zA-Z0-9]*) (.*)$", dump, re.MULTILINE):
        settings.setdefault(keyword.lower(), []).append(value)
    return settings


def default_settings(ssh: str) -> Settings:
    """Returns the settings that this ssh has with no configuration. They are asked for once for each build of it."""
    build = os.stat(ssh)
    cached = cache_dir() / "ssh" / cache_key(ssh, build.st_ino, build.st_size, build.st_mtime_ns)
    with contextlib.suppress(OSError):
        return parse_dump(os.fsdecode(cached.read_bytes()))
    dump = _dump(ssh, ["-F", os.devnull], Address("ssh", "board"))
    with contextlib.suppress(OSError):
        write_atomically(cached, os.fsencode(dump))
    return parse_dump(dump)


def _ask_paramiko(config: Path, alias: str) -> Settings:
    import paramiko

    try:
        found = paramiko.SSHConfig.from_path(str(config)).lookup(alias)
        int(found.get("port", 22))
    except (paramiko.SSHException, ValueError, ImportError) as error:  # it imports a library for `Match exec`
        hint = "Install openssh-client, which reads all of it."
        raise InputError(f"Cannot read {config}: {error}.", hint) from error
    return {key: [value] if isinstance(value, str) else value for key, value in found.items() if value}


def resolve(address: Address) -> Endpoint:
    """The server that `ssh` would reach for an address, whose host may be an alias."""
    if ssh := shutil.which("ssh"):
        return Endpoint(address, parse_dump(_dump(ssh, config_arguments(), address)), ssh)
    config = Path.home() / ".ssh/config"
    if config.is_file():
        return Endpoint(address, _ask_paramiko(config, address.host))
    return Endpoint(address, {})
