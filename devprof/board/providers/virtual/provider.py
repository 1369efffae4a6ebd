"""Supplies a session with a virtual board."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from devprof.base.preload import importing
from devprof.base.progress import Task
from devprof.board.agent.transfer import HostFile
from devprof.board.providers import Provider
from devprof.board.providers.virtual import shared_disk
from devprof.board.providers.virtual.machine import VirtualBoard, on_demand, running_board
from devprof.board.transport import open_shell
from devprof.board.transport.shell import Shell
from devprof.target import Target
from devprof.target.schema import SshSettings


class VirtualProvider(Provider):
    """Uses the board that is up under the target's name, or else boots one for the session."""

    _board: VirtualBoard

    def has_board(self, target: Target) -> bool:
        return running_board(target.name) is not None

    def acquire(self, target: Target, task: Task, stack: contextlib.ExitStack) -> Target:
        with importing(["devprof.board.transport.ssh.paramiko_shell"]):
            self._board = stack.enter_context(on_demand(target, task))
        # Its key is new at each boot, and its port leads to devprof's own child.
        ssh = SshSettings(host_key="ignore", use_config=False)
        return replace(target, url=self._board.ssh, ssh=ssh, connect_timeout=60)

    def connect(self, target: Target, task: Task) -> Shell:
        return open_shell(target, task, self._board.password)

    def console_log(self) -> str:
        return self._board.console_log()

    def offering(self, files: Mapping[str, HostFile]) -> contextlib.AbstractContextManager[str | None]:
        return shared_disk.offering(Path(self._board.folder), files)
