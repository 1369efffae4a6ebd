"""An application's memory in its author's words: its imports, its models, and what it has freed and still has."""

from typing import Literal

from devprof.model.stacks import Site
from devprof.model.value import Value

Cause = Literal["thread-arena", "heap-top", "holes", "python-arenas", "overhead"]


class Import(Value, frozen=True, kw_only=True):
    """The resident bytes of a top-level Python package at the job's peak, in all its processes.

    They are what importing it allocated, and its libraries' pages, of which `file_bytes` are from files. `source` is
    the line that imported it.
    """

    name: str
    bytes: int
    file_bytes: int = 0
    source: str | None = None


class LoadedModel(Value, frozen=True, kw_only=True):
    """The resident bytes that an application held for one model at the job's peak.

    `file_bytes` of them are the pages of its mapped files. `source` is the line that took most for it.
    `shrink_command` finds the settings with which it takes the least.
    """

    path: str
    engine: str
    bytes: int
    file_bytes: int = 0
    source: str | None = None
    shrink_command: str | None = None


class Unreturned(Value, frozen=True, kw_only=True):
    """Resident bytes in which a process had no live block, by their cause. `name` is for people.

    They are from the process's `peak`, or from its `end` if it had more of them then. Each site that they are
    `pinned_by` has as its `bytes` the freed memory that lies around its blocks.
    """

    cause: Cause
    name: str
    bytes: int
    pid: int
    moment: Literal["peak", "end"]
    pinned_by: tuple[Site, ...] = ()
