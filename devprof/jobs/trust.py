"""Accepts the host key that a board has now."""

from devprof.base.progress import Task
from devprof.target import Target


def trust_target(target: Target, task: Task) -> None:
    """For an SSH address, or a labgrid place that has one."""
    if target.address.scheme == "labgrid":
        from devprof.board.providers.labgrid.board import trust_place

        trust_place(target, task)
    else:
        from devprof.board.transport.ssh.login import trust_host_key

        trust_host_key(target, task)
