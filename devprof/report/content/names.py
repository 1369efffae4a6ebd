"""Names for a run's jobs that differ from each other, and are the same in every run of one plan."""

import re
from collections.abc import Hashable

from msgspec.structs import replace

from devprof.base.units import plural
from devprof.model import Result, Run
from devprof.report.document.prose import plain


def _planned_threads(result: Result) -> int | None:
    """Returns the thread count that the plan asked for, which is in the folder's name.

    Any other is known only if the board answers.
    """
    if result.folder is None or re.search(rf"-{result.threads}t(-\d+)?$", result.folder):
        return result.threads
    return None


def stable_name(result: Result) -> str:
    """Returns the title without what changes when an engine is upgraded or a board is down."""
    name = " on ".join(filter(None, (result.program, result.target)))
    if result.engine:
        name += f", {result.engine.name}"
    if result.program and (threads := _planned_threads(result)):
        name += f", {plural(threads, 'thread')}"
    return plain(name)


class Numbering:
    """Leaves a name as it is the first time, and then numbers it from 2."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._taken: set[tuple[str, Hashable]] = set()
        self._last: dict[Hashable, int] = {}

    def unique(self, name: str, *scopes: Hashable) -> str:
        """Returns the name, with a number if it is taken. With `scopes`, it need only be unique in each of those."""
        scopes = scopes or (None,)
        option = name
        while any((option, scope) in self._taken for scope in scopes):
            number = self._last[name, scopes[0]] = self._last.get((name, scopes[0]), 1) + 1
            option = f"{name}{self._separator}{number}"
        self._taken.update((option, scope) for scope in scopes)
        return option


def told_apart(run: Run) -> Run:
    """Returns the run as reports show it: jobs that would share a name are numbered in the order of the plan."""
    numbering, results = Numbering(" #"), []
    for result in run.results:
        planned = ("planned", result.target, _planned_threads(result))
        shown = ("shown", result.target, result.threads)
        program = numbering.unique(result.program or "", planned, shown).lstrip()
        results.append(replace(result, program=program or None))
    return replace(run, results=tuple(results))
