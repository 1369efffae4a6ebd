"""Supplies a session with the board of a labgrid place."""

import contextlib

from devprof.base.progress import Task
from devprof.board.providers import Provider
from devprof.board.providers.labgrid.acquire import acquire_place
from devprof.board.providers.labgrid.board import PlaceBoard
from devprof.board.transport.shell import Shell
from devprof.target import Target


class LabgridProvider(Provider):
    """Leases a place for the session, and reaches its board through the place's resources."""

    _board: PlaceBoard

    def acquire(self, target: Target, task: Task, stack: contextlib.ExitStack) -> Target:
        lease = stack.enter_context(acquire_place(target, task))
        self._board = stack.enter_context(contextlib.closing(PlaceBoard(lease.client, lease.name)))
        return target

    def power_cycle(self) -> bool:
        return self._board.power_cycle()

    def connect(self, target: Target, task: Task) -> Shell:
        return self._board.connect(target, task)

    def lost_link_hint(self) -> str | None:
        if proxy := self._board.proxy:
            return f"Check the labgrid proxy {proxy.name}, through which it led, and the board's power."
        return None
