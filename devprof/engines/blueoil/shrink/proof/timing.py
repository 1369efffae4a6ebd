"""Times an inference of the original and of the copy, so that a busy target does not favour one."""

from collections.abc import Callable
from typing import NamedTuple

from devprof.engines.blueoil.shrink.proof.observation import Experiment, Observation

Observer = Callable[[Experiment], Observation]

_SPINNING_ROUNDS = 2
_TIMED_ONCE_FROM_SECONDS = 0.5
# Left alone, an inference always has a thread at work, so its processor time is at least its duration.
_LEAST_SHARE_OF_A_CORE = 0.75


class InferenceTimes(NamedTuple):
    """The seconds that an inference takes in the original and in the copy, both timed in the same way."""

    before: float
    after: float


def _undisturbed_seconds(seen: Observation) -> float | None:
    if seen.seconds is None or seen.processor_seconds < _LEAST_SHARE_OF_A_CORE * seen.seconds:
        return None
    return seen.seconds


def _best_of(rounds: int, original: Observer, copy: Observer, experiment: Experiment) -> InferenceTimes | None:
    """Returns the least time of each program in so many rounds, or None if every round was disturbed.

    They take turns, so that a busy moment does not fall on one alone.
    """
    before, after = [], []
    for _ in range(rounds):
        old, new = _undisturbed_seconds(original(experiment)), _undisturbed_seconds(copy(experiment))
        if old is not None and new is not None:
            before.append(old)
            after.append(new)
    return InferenceTimes(min(before), min(after)) if before else None


def time_both(original: Observer, copy: Observer, threads: int) -> InferenceTimes | None:
    """Times an inference of both programs. Returns None if the target was too busy for that.

    OpenMP's threads usually spin while they wait, which is fastest on a target that has nothing else to do. On a busy
    one, a thread may spin on the core that the other needs, and an inference takes a hundred times as long. So both are
    also timed with threads that sleep, and the way in which the slower program is faster counts.

    Only the sleeping threads show that the target is too busy, as spinning counts as processor time.
    """
    sleeping = _best_of(1, original, copy, Experiment("time", threads))
    if sleeping is None or sleeping.before > _TIMED_ONCE_FROM_SECONDS:
        return sleeping
    spinning = _best_of(_SPINNING_ROUNDS, original, copy, Experiment("time", threads, may_spin=True))
    return min(filter(None, (spinning, sleeping)), key=max)
