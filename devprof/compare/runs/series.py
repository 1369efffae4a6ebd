"""Follows each job through a series of runs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from devprof.compare.runs.growth import arguments_of, is_complete
from devprof.model import Result


class StoredRun(NamedTuple):
    """One run of a series. `accepted` has the folders of the jobs whose figures were accepted as they are."""

    path: str
    command: str
    started: str | None
    results: tuple[Result, ...]
    accepted: frozenset[str] = frozenset()


class JobResultInRun(NamedTuple):
    """One job's result in one run. `number` is the run's place in the series."""

    number: int
    run: StoredRun
    result: Result

    @property
    def is_accepted(self) -> bool:
        return self.result.folder in self.run.accepted

    @property
    def is_complete(self) -> bool:
        return is_complete(self.result)


# One job's results, the oldest first.
JobSeries = list[JobResultInRun]

# What may tell apart the jobs of one name in one run, the surest first.
_MATCH_KEYS: tuple[Callable[[Result], Hashable], ...] = (
    lambda result: (arguments_of(result), result.folder),
    arguments_of,
    lambda result: result.folder,
)


def _grouped(
    entries: Sequence[JobResultInRun], key: Callable[[JobResultInRun], Hashable]
) -> list[list[JobResultInRun]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def _command_and_target(entry: JobResultInRun) -> Hashable:
    """Returns the command and the target of a result. A farm's jobs count as `flash-and-measure`."""
    command = entry.run.command
    return "flash-and-measure" if command == "farm" else command, entry.result.target


def _by_program(entries: list[JobResultInRun]) -> list[list[JobResultInRun]]:
    """Groups results by program. One with a new name every night, such as one with its version in it, is one."""
    groups = _grouped(entries, lambda entry: entry.result.program)
    if len(groups) == len(entries) == len({entry.number for entry in entries}):
        return [entries]
    return groups


def _by_threads(entries: list[JobResultInRun]) -> list[list[JobResultInRun]]:
    """Groups results by their threads, unless each number takes over from the one before for good.

    A result without one, as of a board that was not reached, belongs with those of its folder.
    """
    known = [entry for entry in entries if entry.result.threads]
    groups = _grouped(known, lambda entry: entry.result.threads)
    if all(earlier[-1].number < later[0].number for earlier, later in itertools.pairwise(groups)):
        return [entries]
    by_folder = {entry.result.folder: entry.result.threads for entry in known}
    return _grouped(entries, lambda entry: entry.result.threads or by_folder.get(entry.result.folder))


def _extend(all_series: list[JobSeries], of_one_run: list[JobResultInRun]) -> None:
    """Adds each of one run's jobs of one name to the series that it is most like, or else to a new one."""
    unused, left = list(all_series), list(of_one_run)
    for match_key in _MATCH_KEYS:
        waiting = defaultdict(list)
        for series in unused:
            waiting[match_key(series[-1].result)].append(series)
        for entry in list(left):
            if alike := waiting[match_key(entry.result)]:
                alike.pop(0).append(entry)
                left.remove(entry)
        unused = [series for series in unused if series[-1].number != of_one_run[0].number]
    if len(unused) == len(left) == 1:
        unused[0].append(left[0])
    else:
        all_series += [[entry] for entry in left]


def _split_by_arguments(same_name: list[JobResultInRun]) -> list[JobSeries]:
    runs = _grouped(same_name, lambda entry: entry.number)
    if len(runs) == len(same_name):
        return [same_name]
    all_series: list[JobSeries] = []
    for of_one_run in runs:
        _extend(all_series, of_one_run)
    return all_series


def _by_name(entries: list[JobResultInRun]) -> Iterator[list[JobResultInRun]]:
    for on_one_target in _grouped(entries, _command_and_target):
        for of_one_program in _by_program(on_one_target):
            yield from _by_threads(of_one_program)


def series_by_job(runs: Sequence[StoredRun]) -> list[JobSeries]:
    """Returns the series of each job of `runs`, which begin with the oldest."""
    entries = [JobResultInRun(number, run, result) for number, run in enumerate(runs) for result in run.results]
    return [series for same_name in _by_name(entries) for series in _split_by_arguments(same_name)]


def since_accepted(series: JobSeries) -> list[JobResultInRun]:
    """Returns a job's complete results, from the last that was accepted on."""
    whole = [entry for entry in series if entry.is_complete]
    start = max((index for index, entry in enumerate(whole) if entry.is_accepted), default=0)
    return whole[start:]
