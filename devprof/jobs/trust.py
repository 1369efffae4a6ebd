"""Accepts the host key that a board has now."""

import pkgutil

from devprof.base.progress import Task
from devprof.errors import InputError
from devprof.target import Target
from devprof.target.schemes import SCHEMES


def trust_target(target: Target, task: Task) -> None:
    """Accepts the host key of the target's board, in the way that its scheme names."""
    trust = SCHEMES[target.address.scheme].trust
    if trust is None:
        raise InputError(f"{target.name} is not an SSH target.", "Give the board's ssh:// URL.")
    pkgutil.resolve_name(trust)(target, task)
