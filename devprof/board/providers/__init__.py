"""Providers, which start or lease a board before devprof connects to it. Each is listed in `devprof.target.schemes`."""

import contextlib
import pkgutil
from collections.abc import Mapping

from devprof.base.progress import Task
from devprof.board.agent.transfer import HostFile
from devprof.board.transport import open_shell
from devprof.board.transport.shell import Shell
from devprof.target import Target


class Provider:
    """Supplies the board of one session. These defaults serve a board that is simply there, at its own address."""

    def has_board(self, target: Target) -> bool:
        """Whether the board exists already, and so may hold files. Otherwise `acquire` makes a new one."""
        return True

    def acquire(self, target: Target, task: Task, stack: contextlib.ExitStack) -> Target:
        """Makes the board available until `stack` closes, and returns the target to give to `connect`."""
        return target

    def power_cycle(self) -> bool:
        """Cycles the board's power. Returns False if the provider has no control over that."""
        return False

    def connect(self, target: Target, task: Task) -> Shell:
        """Logs in to the acquired board."""
        return open_shell(target, task)

    def console_log(self) -> str | None:
        """Returns the latest output of the board's console, or None if the provider does not record it."""
        return None

    def offering(self, files: Mapping[str, HostFile]) -> contextlib.AbstractContextManager[str | None]:
        """Yields a script that unpacks files in its working folder, if there is a faster way to them than the link."""
        return contextlib.nullcontext()

    def lost_link_hint(self) -> str | None:
        """Returns advice for a lost link, if the provider has put something of its own on the route."""
        return None


def provider_for(target: Target) -> Provider:
    """Returns a new provider of the kind that the target's scheme names."""
    name = target.capabilities.provider
    kind: type[Provider] = pkgutil.resolve_name(name) if name else Provider
    return kind()
