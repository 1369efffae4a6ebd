"""Follows each job through a series of runs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from devprof.compare.runs.growth import arguments_of, is_whole
from devprof.model import Result


class StoredRun(NamedTuple):
    """One run of a series. `accepted` has the folders of the jobs whose figures were accepted as they are."""

    path: str
    command: str
    started: str | None
    results: tuple[Result, ...]
    accepted: frozenset[str] = frozenset()


class JobResultInRun(NamedTuple):
    """One job's result on one night. `number` is the night's place in the series."""

    number: int
    night: StoredRun
    result: Result

    @property
    def is_accepted(self) -> bool:
        return self.result.folder in self.night.accepted

    @property
    def is_whole(self) -> bool:
        return is_whole(self.result)


# One job's sightings, the oldest first.
JobSeries = list[JobResultInRun]

# What may tell namesakes of one night apart, the surest first.
_LIKENESSES: tuple[Callable[[Result], Hashable], ...] = (
    lambda result: (arguments_of(result), result.folder),
    arguments_of,
    lambda result: result.folder,
)


def _grouped(
    sightings: Sequence[JobResultInRun], key: Callable[[JobResultInRun], Hashable]
) -> list[list[JobResultInRun]]:
    groups = defaultdict(list)
    for sighting in sightings:
        groups[key(sighting)].append(sighting)
    return list(groups.values())


def _place(sighting: JobResultInRun) -> Hashable:
    """A farm's jobs are measurements like any other. An estimate or a leak test is another kind of thing."""
    command = sighting.night.command
    return "flash-and-measure" if command == "farm" else command, sighting.result.target


def _by_program(sightings: list[JobResultInRun]) -> list[list[JobResultInRun]]:
    """A program with a new name every night, such as one with its version in it, is one program."""
    groups = _grouped(sightings, lambda sighting: sighting.result.program)
    if len(groups) == len(sightings) == len({sighting.number for sighting in sightings}):
        return [sightings]
    return groups


def _by_threads(sightings: list[JobResultInRun]) -> list[list[JobResultInRun]]:
    """A number of threads that takes over from another for good goes on with the same job.

    A result without one, as of a board that was not reached, belongs with those of its folder.
    """
    known = [sighting for sighting in sightings if sighting.result.threads]
    groups = _grouped(known, lambda sighting: sighting.result.threads)
    if all(earlier[-1].number < later[0].number for earlier, later in itertools.pairwise(groups)):
        return [sightings]
    by_folder = {sighting.result.folder: sighting.result.threads for sighting in known}
    return _grouped(sightings, lambda sighting: sighting.result.threads or by_folder.get(sighting.result.folder))


def _continue(tracks: list[JobSeries], tonight: list[JobResultInRun]) -> None:
    """Adds each of one night's namesakes to the track that it is most like, or else to a new one."""
    unused, left = list(tracks), list(tonight)
    for likeness in _LIKENESSES:
        waiting = defaultdict(list)
        for track in unused:
            waiting[likeness(track[-1].result)].append(track)
        for sighting in list(left):
            if alike := waiting[likeness(sighting.result)]:
                alike.pop(0).append(sighting)
                left.remove(sighting)
        unused = [track for track in unused if track[-1].number != tonight[0].number]
    if len(unused) == len(left) == 1:
        unused[0].append(left[0])
    else:
        tracks += [[sighting] for sighting in left]


def _told_apart(namesakes: list[JobResultInRun]) -> list[JobSeries]:
    nights = _grouped(namesakes, lambda sighting: sighting.number)
    if len(nights) == len(namesakes):
        return [namesakes]
    tracks: list[JobSeries] = []
    for tonight in nights:
        _continue(tracks, tonight)
    return tracks


def _namesakes(sightings: list[JobResultInRun]) -> Iterator[list[JobResultInRun]]:
    for on_one_target in _grouped(sightings, _place):
        for of_one_program in _by_program(on_one_target):
            yield from _by_threads(of_one_program)


def tracks_of(nights: Sequence[StoredRun]) -> list[JobSeries]:
    """Every job of `nights`, which begin with the oldest."""
    sightings = [
        JobResultInRun(number, night, result) for number, night in enumerate(nights) for result in night.results
    ]
    return [track for namesakes in _namesakes(sightings) for track in _told_apart(namesakes)]


def since_accepted(track: JobSeries) -> list[JobResultInRun]:
    """A job's whole sightings, from the last that was accepted on."""
    whole = [sighting for sighting in track if sighting.is_whole]
    start = max((index for index, sighting in enumerate(whole) if sighting.is_accepted), default=0)
    return whole[start:]
