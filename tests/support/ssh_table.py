"""Sets `ssh HOST` and devprof side by side for one configuration."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from devprof.errors import DevprofError
from support.ssh_accounts import take_offered
from support.ssh_lab import bench, devprof_login, ssh_logs_in

PARAMIKO, SSH = "paramiko", "ssh"


class Refused(NamedTuple):
    words: str
    exit_code: int = 2


class Row(NamedTuple):
    """One configuration, and how a login with it ends. `outcome` is the client that logs in, or how devprof refuses.

    `config` holds the lines of `Host bench`, parted by " | ". In it and in `pins`, which is known_hosts, {port} and
    {name} are the server's, {gate} and the like other servers' ports, and {key_bad} and the like public keys. {guest}
    is a second account, and `user` the kind of the first. `offered` is what PAM may be given. `by_hand` is what ssh
    needs if it is to run a command, as scp gives it.
    """

    outcome: str | Refused
    config: str = ""
    server: str = "keys"
    user: str | None = None
    keys: tuple[str, ...] = ("good",)
    agent: tuple[str, ...] = ()
    pins: str = ""
    password: str | None = None
    jump_password: str | None = None
    offered: tuple[str, ...] | None = None
    by_hand: tuple[str, ...] = ()


class Words(dict):
    """What stands in braces in a row."""

    def __init__(self, lab, home, row):
        port = lab.port(row.server)
        super().__init__(lab=lab.folder, home=home, config=home / ".ssh/config", port=port, name=f"[127.0.0.1]:{port}")
        self.lab = lab
        self["user"] = lab.accounts.new(row.user) if row.user else "plain"
        self["guest"] = lab.accounts.new("german")

    def __missing__(self, word):
        if word.startswith("key_"):
            return self.lab.public(word.removeprefix("key_"))
        if word == "agent":
            return self.lab.agent(("good",))
        if word == "hashed":
            (file := self["home"] / "hashed").write_text(f"{self['name']} {self['key_host']}\n")
            subprocess.run(["ssh-keygen", "-H", "-f", file], check=True, capture_output=True)
            return file.read_text().split()[0]
        return self.lab.port(word)

    def lines(self, text):
        return text.format_map(self).replace(" | ", "\n") + "\n"


class Trial(NamedTuple):
    """A row whose files are written and whose servers run. It can be tried in another process."""

    row: Row
    home: Path
    variables: dict[str, str]
    accounts: list[Path]

    def check(self):
        """Fails unless each of devprof's clients, and ssh, does what the row says."""
        row, pinned = self.row, (self.home / "known_hosts").read_text()
        expected = {"paramiko": row.outcome}
        if row.outcome != SSH:
            expected["system"] = SSH if row.outcome == PARAMIKO else row.outcome
        with mock.patch.dict(os.environ, self.variables):
            for client, outcome in expected.items():
                os.environ["XDG_STATE_HOME"] = str(self.home / client)
                found = devprof_login(bench(client=client))
                assert _is_outcome(found, outcome), f"with client = {client}: {found!r}"
                offered = tuple(password for account in self.accounts for password in take_offered(account))
                assert row.offered in (None, offered), f"with client = {client}, PAM was given {offered}"
            assert (self.home / "known_hosts").read_text() == pinned, "known_hosts was written"
            admitted = ssh_logs_in(self.home, *row.by_hand, password=row.password, jump_password=row.jump_password)
        assert admitted != isinstance(row.outcome, Refused), f"ssh logs in: {admitted}"


def _is_outcome(found, expected):
    if isinstance(expected, Refused):
        return (
            isinstance(found, DevprofError) and expected.words in str(found) and found.exit_code == expected.exit_code
        )
    return found == expected


def prepare(lab, home, row):
    (home / ".ssh").mkdir(parents=True, exist_ok=True)
    words = Words(lab, home, row)
    usual = (
        "Host bench | HostName 127.0.0.1 | Port {port} | Host * | User {user} | UserKnownHostsFile {home}/known_hosts"
    )
    keys = "".join(f" | IdentityFile {{lab}}/{key}" for key in row.keys)
    words["config"].write_text(words.lines(f"Host bench | {row.config} | {usual}{keys}"))
    # Files that single rows name.
    (home / "included").write_text(words.lines("IdentityFile {lab}/good"))
    shutil.copy(lab.folder / "good", home / f"{getpass.getuser()}-{os.getuid()}-plain")
    for name in ("known_hosts", "bench-%h"):
        (home / name).write_text(words.lines(row.pins))
    variables = {
        "HOME": str(home),
        "SSH_AUTH_SOCK": lab.agent(row.agent) if row.agent else None,
        "DEVPROF_PASSWORD": row.password,
        "DEVPROF_JUMP_PASSWORD": row.jump_password,
    }
    variables = {name: value for name, value in variables.items() if value is not None}
    return Trial(row, home, variables, [lab.accounts.home(words[name]) for name in ("user", "guest")])
