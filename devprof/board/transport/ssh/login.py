"""Chooses the SSH client for a target, and logs in with it. paramiko is slow to import, so that waits for its turn."""

from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.shell import Shell
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.config import Endpoint, resolve
from devprof.board.transport.ssh.system_shell import SystemSshShell
from devprof.errors import InputError
from devprof.target import Target


def _needs_system_client(target: Target, endpoint: Endpoint) -> bool:
    """Whether the target asks for the system's client, or its host key can be checked by that alone."""
    if target.ssh.client == "system" or target.ssh.legacy_algorithms:
        return True
    return target.ssh.host_key == "check" and host_keys.only_ssh_can_verify(endpoint)


def connect(target: Target, task: Task, passwords: PasswordSource) -> Shell:
    endpoint = resolve(target.address)
    if _needs_system_client(target, endpoint):
        return SystemSshShell(target, endpoint, task, passwords)
    from devprof.board.transport.ssh.paramiko_shell import SshShell

    return SshShell(target, endpoint, task, passwords)


def trust_host_key(target: Target, task: Task) -> None:
    """Accepts whichever key the board's SSH server has now."""
    if target.address.scheme != "ssh":
        raise InputError(f"{target.name} is not an SSH target.", "Give the board's ssh:// URL.")
    endpoint = resolve(target.address)
    if _needs_system_client(target, endpoint):
        SystemSshShell(target, endpoint, task, PasswordSource.for_board(target, task), accept=True).close()
        return
    from devprof.board.transport.ssh.paramiko_shell import SshShell

    SshShell(target, endpoint, task, None).close()
