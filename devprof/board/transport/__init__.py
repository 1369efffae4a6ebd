"""Ways to reach a board.

A transport is a `Shell`: it runs a short script, stores one small file, and opens a byte channel to
a program. That is enough to start the agent, through which all further work goes.
"""

from devprof.base.progress import Task
from devprof.board.transport.shell import Shell
from devprof.target import Target


def open_shell(target: Target, task: Task, password: str | None = None) -> Shell:
    """Connects and logs in. `password` is one that devprof itself knows, such as a virtual board's."""
    from devprof.board.transport.password import PasswordSource

    passwords = PasswordSource.for_board(target, task, password)
    scheme = target.address.scheme
    if scheme == "ssh":
        from devprof.board.transport.ssh import system_shell as system_ssh

        if system_ssh.is_needed(target):
            return system_ssh.SystemSshShell(target, task, passwords)
        from devprof.board.transport.ssh.paramiko_shell import SshShell

        return SshShell(target, task, passwords)
    if scheme.startswith("serial"):
        from devprof.board.transport.serial.shell import SerialShell

        return SerialShell(target, task, passwords)
    from devprof.board.transport.local import LocalShell

    return LocalShell()
