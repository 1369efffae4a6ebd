"""Ways to reach a board.

A transport is a `Shell`: it runs a short script, stores one small file, and opens a byte channel to
a program. That is enough to start the agent, through which all further work goes.
"""

from devprof.base.progress import Task
from devprof.target import Target
from devprof.transport.shell import Shell


def open_shell(target: Target, task: Task, password: str | None = None) -> Shell:
    """Connects and logs in. `password` is one that devprof itself knows, such as a virtual board's."""
    from devprof.transport.password import PasswordSource

    passwords = PasswordSource.for_board(target, task, password)
    scheme = target.address.scheme
    if scheme == "ssh":
        from devprof.transport import system_ssh

        if system_ssh.is_needed(target):
            return system_ssh.SystemSshShell(target, task, passwords)
        from devprof.transport.ssh import SshShell

        return SshShell(target, task, passwords)
    if scheme.startswith("serial"):
        from devprof.transport.serial_shell import SerialShell

        return SerialShell(target, task, passwords)
    from devprof.transport.local import LocalShell

    return LocalShell()
