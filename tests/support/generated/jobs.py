"""Makes a job from a seed: what it takes, in which processes, when, how it ends, and on which board."""

import random
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

from support.generated import boards
from support.generated.boards import BoardType
from support.generated.buffers import Way
from support.generated.kinds import COSTLY, DRIVERS, FREE, HEAP, Kind

KIB, MIB = 1 << 10, 1 << 20
T = TypeVar("T")


class Arrangement(StrEnum):
    """How a job's processes are started."""

    SINGLE = "single"
    DAEMON = "daemon"
    MAIN_THREAD_GONE = "main-thread-gone"
    FORKED = "forked"
    UNDUMPABLE = "undumpable"
    IN_TURN = "in-turn"
    EXECUTED = "executed"
    STATIC_CHILDREN = "static-children"
    EMPTY_ENVIRONMENT = "empty-environment"


class Launcher(StrEnum):
    """The file that is measured."""

    DYNAMIC = "job"
    STATIC = "job-static"
    SCRIPT = "job.sh"


class Timing(StrEnum):
    """When a job takes its memory, and for how long."""

    STEADY = "steady"
    BRIEF = "brief"
    STEPS = "steps"
    LEAK = "leak"


class Ending(StrEnum):
    """What follows a job's peak."""

    EXIT = "exit"
    STOPPED = "stopped"
    CRASH = "crash"
    WORKER_CRASH = "worker-crash"
    FAILURE = "failure"


class Part(NamedTuple):
    """An amount of one kind of memory."""

    kind: Kind
    kib: int

    def __str__(self) -> str:
        return f"{self.kind.name}:{self.kib}"


class Job(NamedTuple):
    """A run of job.c. Each worker takes all the `parts`. A `neighbour` is taken by another program meanwhile.

    A job that `is_attached` is at its peak already when devprof begins to watch it.
    """

    seed: int
    board: BoardType
    as_root: bool
    launcher: Launcher
    arrangement: Arrangement
    workers: int
    timing: Timing
    ending: Ending
    shared: Part
    parts: tuple[Part, ...]
    neighbour: Part | None
    is_attached: bool = False
    leak_seconds: float = 2.4

    @property
    def ends_well(self) -> bool:
        return self.ending in (Ending.EXIT, Ending.STOPPED)

    @property
    def ways(self) -> list[Way]:
        return [part.kind.way for part in (self.shared, *self.parts) if part.kind.way]

    @property
    def may_be_read(self) -> bool:
        """Whether its login may read the mappings and descriptors of all its processes."""
        return self.as_root or self.arrangement is not Arrangement.UNDUMPABLE

    @property
    def has_nameless_buffers(self) -> bool:
        """Whether it has buffers that only the board's counters show."""
        return any(way.has_pages and not (self.may_be_read and way.is_shown_by_process) for way in self.ways)

    @property
    def has_hidden_buffers(self) -> bool:
        """Whether it took buffers before the watch that nothing ties to it, so that its total cannot be known."""
        return self.is_attached and self.has_nameless_buffers

    @property
    def may_hide_buffers(self) -> bool:
        """Whether it looks just like a job that has hidden buffers, so that no budget near its total can pass."""
        return self.is_attached and (not self.may_be_read or any(way.may_hide_more for way in self.ways))

    def arguments(self, *, witnessed: bool = False) -> list[str]:
        ending = "witnessed" if witnessed or self.is_attached else self.ending
        timing = f"leak:{self.leak_seconds * 1000:.0f}" if self.timing is Timing.LEAK else self.timing
        return [str(word) for word in (self.arrangement, self.workers, timing, ending, self.shared, *self.parts)]

    def constructed_bytes(self) -> tuple[float, float]:
        """Returns the least and the most that it can cost by its construction, with its code and its processes."""
        parts = [self.shared, *self.parts * _copies(self.arrangement, self.workers)]
        least = sum(part.kib * KIB * part.kind.least for part in parts)
        most = sum(part.kib * KIB * part.kind.most for part in parts)
        return least + 0.25 * MIB, most + (2.75 + 0.4 * self.workers) * MIB

    def __str__(self) -> str:
        login = "root" if self.as_root else "a user"
        beside = f", beside {self.neighbour}" if self.neighbour else ""
        setting = f"{self.board.name} as {login}{beside}{', attached' if self.is_attached else ''}"
        return f"seed {self.seed}, {setting}: {self.launcher} {' '.join(self.arguments())}"


_BOARDS = {
    boards.X86_64: 3,
    boards.ARMV7_DRIVERS: 2,
    boards.ARMV7: 3,
    boards.AARCH64: 2,
    boards.WITHOUT_SMAPS: 1,
    boards.OLD_PROC: 1,
    boards.AARCH64_DRIVERS: 2,
    boards.DRIVERS_WITHOUT_SMAPS: 1,
}
_ALONE = (Arrangement.SINGLE, Arrangement.MAIN_THREAD_GONE)
_SHARING = (Arrangement.FORKED, Arrangement.UNDUMPABLE, Arrangement.DAEMON)
_NEIGHBOURS = [kind for kind in COSTLY if kind.name in ("heap", "tmpfs-open", "tmpfs-closed", "posix-shm")]


def _pick(rng: random.Random, weights: Mapping[T, int]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def _part(kind: Kind, kib: float, copies: int = 1) -> Part:
    """Returns one of so many `copies` that take about `kib` together."""
    units = int(min(kib, kind.largest_mib * KIB) / copies / kind.unit_kib)
    return Part(kind, max(units, 1) * kind.unit_kib)


def _copies(arrangement: Arrangement, workers: int) -> int:
    """Returns how many processes hold the parts at the same time."""
    return 1 if arrangement is Arrangement.IN_TURN else max(workers, 1)


def _workers(rng: random.Random, arrangement: Arrangement) -> int:
    if arrangement in _ALONE:
        return 0
    return rng.randint({Arrangement.DAEMON: 0, Arrangement.IN_TURN: 2}.get(arrangement, 1), 3)


def _ending(rng: random.Random, arrangement: Arrangement, workers: int, timing: Timing) -> Ending:
    weights = {Ending.EXIT: 70, Ending.STOPPED: 210 if timing is Timing.LEAK else 8, Ending.CRASH: 5}
    if workers:
        weights[Ending.WORKER_CRASH] = 9
    if arrangement is not Arrangement.DAEMON:  # no one waits for a daemon's status
        weights[Ending.FAILURE] = 4
    return _pick(rng, weights)


def _driver_kind(rng: random.Random, ways: Sequence[Way], others: Sequence[Part]) -> Kind:
    """Returns the kind of one of these ways that can be taken beside the `others`, each source as often as the next."""
    taken = [part.kind.way for part in others if part.kind.way]
    free = [way for way in ways if not any(way.excludes(other) for other in taken)]
    source = rng.choice(sorted({way.source for way in free}))
    return DRIVERS[rng.choice([way for way in free if way.source is source])]


def _with_drivers(rng: random.Random, job: Job) -> Job:
    """Returns the job with drivers' buffers in place of some of its memory, or of its neighbour's, or both."""
    copies = _copies(job.arrangement, job.workers)
    on_board = [way for way in DRIVERS if way.source in job.board.sources]
    own = [way for way in on_board if copies == 1 or not way.occupies_device]
    if job.arrangement is Arrangement.IN_TURN:
        own = [way for way in own if not DRIVERS[way].outlasts_its_process]
    count = _pick(rng, {0: 1, 1: 6, 2: 3})
    parts = list(job.parts[: rng.randint(0, 2)] if count else job.parts)
    shared, neighbour = job.shared, job.neighbour
    if count and shared.kib and rng.random() < 0.7:
        shared = _part(_driver_kind(rng, [way for way in on_board if way.is_shareable], []), shared.kib)
    # A leak of fewer than four buffers would be a step.
    least_mib = 4 * copies if job.timing is Timing.LEAK else 4
    for number in range(count):
        kind = _driver_kind(rng, [way for way in own if way.has_pages or number], [shared, *parts])
        parts.append(_part(kind, max(least_mib, 4 * 10 ** rng.random() / count) * KIB, copies))
    if not count or rng.random() < 0.15:
        kind = _driver_kind(rng, [way for way in on_board if way.has_pages], [shared, *parts])
        neighbour = _part(kind, rng.uniform(8, 32) * KIB)
    return job._replace(shared=shared, parts=tuple(parts), neighbour=neighbour)


def _attached_at_times(rng: random.Random, job: Job) -> Job:
    """Returns the job, or the service that it would be. `attach` sees the plain kinds that can be inherited."""
    has_one_process_tree = job.arrangement not in (Arrangement.DAEMON, Arrangement.IN_TURN)
    is_in_sight = all(part.kind.way or part.kind.is_shareable for part in job.parts)
    if has_one_process_tree and is_in_sight and rng.random() < 0.3:
        return job._replace(is_attached=True, timing=Timing.STEADY, ending=Ending.STOPPED)
    return job


def generate(seed: int) -> Job:
    """Returns the job of a seed."""
    rng = random.Random(seed)
    board = _pick(rng, _BOARDS)
    launcher = _pick(rng, {Launcher.DYNAMIC: 6, Launcher.STATIC: 1, Launcher.SCRIPT: 1})
    timing = _pick(rng, {Timing.STEADY: 10, Timing.BRIEF: 5, Timing.STEPS: 3, Timing.LEAK: 2})
    usual = {Arrangement.SINGLE: 8, Arrangement.FORKED: 4, Arrangement.MAIN_THREAD_GONE: 1, Arrangement.IN_TURN: 1}
    if timing is Timing.LEAK:  # a leak that ends with each worker is none
        usual[Arrangement.IN_TURN] = 0
    arrangement = _pick(rng, dict.fromkeys(Arrangement, 2) | usual)
    workers = _workers(rng, arrangement)

    kinds = [kind for kind in COSTLY if board.is_64_bit or not kind.is_64_bit_only]
    if arrangement is Arrangement.IN_TURN:
        kinds = [kind for kind in kinds if not kind.outlasts_its_process]
    kib = 4 * KIB * 12 ** rng.random()
    shared = Part(HEAP, 0)
    if workers and arrangement in _SHARING and rng.random() < 0.7:
        shared = _part(rng.choice([kind for kind in kinds if kind.is_shareable]), kib / 2)
    chosen = rng.sample(kinds, _pick(rng, {1: 4, 2: 4, 3: 2}))
    copies = _copies(arrangement, workers)
    parts = [_part(kind, (kib - shared.kib) / len(chosen), copies) for kind in chosen]
    if rng.random() < 0.2:
        parts.append(_part(rng.choice(FREE), rng.uniform(8, 24) * KIB, copies))

    neighbour = _part(rng.choice(_NEIGHBOURS), rng.uniform(8, 32) * KIB) if rng.random() < 0.1 else None
    ending, as_root = _ending(rng, arrangement, workers, timing), rng.random() < 0.5
    job = Job(seed, board, as_root, launcher, arrangement, workers, timing, ending, shared, tuple(parts), neighbour)
    return _attached_at_times(rng, _with_drivers(rng, job)) if board.sources else job
