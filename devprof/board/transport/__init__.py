"""Ways to reach a board.

A transport is a `Shell`: it runs a short script, stores one small file, and opens a byte channel to
a program. That is enough to start the agent, through which all further work goes.
Each is listed in `devprof.target.schemes`.
"""

import pkgutil
from collections.abc import Callable

from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.shell import Shell
from devprof.errors import InputError
from devprof.target import Target
from devprof.target.schemes import SCHEMES

Opener = Callable[[Target, Task, PasswordSource], Shell]


def open_shell(target: Target, task: Task, password: str | None = None) -> Shell:
    """Connects and logs in. `password` is one that devprof itself knows, such as a virtual board's."""
    scheme = target.address.scheme
    name = SCHEMES[scheme].opener
    if name is None:
        raise InputError(f"{scheme}:// has no transport of its own.", "Give the board's SSH or serial address.")
    opener: Opener = pkgutil.resolve_name(name)
    return opener(target, task, PasswordSource.for_board(target, task, password))
