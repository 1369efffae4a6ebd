"""Chooses among a model's settings. It makes one move after another, and keeps each that is worth it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from devprof.base.units import KIB, size
from devprof.engines.model_file.engine import Move
from devprof.model import TriedSettings

Outcome = Literal["taken", "no-gain", "too-slow", "differs", "failed"]

# RSS differs by about this much between runs.
_LEAST_GAIN, _LEAST_GAIN_SHARE = 256 * KIB, 0.01
# A deviation is in percent of what the runner allows. Noise in the input excuses up to this much of it.
AGREES, _MOST_EXCUSED, _MARGIN_OVER_NOISE = 100, 1500, 1.5
_FEWEST_TURNS, _MOST_TURNS = 2, 5
# A timing that is this far over the limit is not noise.
_CLEARLY_SLOWER = 1.6


class Attempt(NamedTuple):
    """One run with some moves made. With a `failure`, it has no figures.

    `seconds_before` is the time with no moves, as taken beside it.
    """

    moves: tuple[Move, ...]
    settings: Mapping[str, str]
    rss_bytes: int = 0
    seconds: float = 0
    seconds_before: float = 0
    deviation: int = 0
    agreement: str = ""
    failure: str | None = None


class Rig(Protocol):
    """Runs the model on one target. Outputs are compared with those of the attempt that has no moves."""

    def attempt(self, moves: tuple[Move, ...]) -> Attempt: ...

    def noise(self) -> Attempt:
        """With no moves, and every input nudged by its smallest step."""


class SettingSearch:
    """`slowdown` is None where times cannot be trusted. `best` is the smallest so far that passes."""

    def __init__(self, rig: Rig, start: Attempt, slowdown: float | None) -> None:
        self._rig, self._slowdown = rig, slowdown
        self.start = self.best = start._replace(seconds_before=start.seconds)
        self.noise: Attempt | None = None
        self.tried: list[TriedSettings] = []
        # The last word on each move, and what each that is in `best` has saved.
        self.verdicts: dict[str, str] = {}
        self.gains: dict[str, int] = {}

    def _agrees(self, attempt: Attempt) -> bool:
        """Quantized kernels round differently, which may change as much as a sensor's noise does."""
        if attempt.deviation <= AGREES:
            return True
        if attempt.deviation > _MOST_EXCUSED:
            return False
        self.noise = self.noise or self._rig.noise()
        return attempt.deviation <= _MARGIN_OVER_NOISE * self.noise.deviation

    def _is_in_time(self, attempt: Attempt, factor: float = 1) -> bool:
        return self._slowdown is None or attempt.seconds <= factor * (1 + self._slowdown) * attempt.seconds_before

    def _timed_in_turns(self, attempt: Attempt) -> Attempt:
        """A board's speed drifts, and other work only ever adds time. So the two take turns, and the quickest count."""
        if self._slowdown is None:
            return attempt
        own, before = [attempt.seconds], list[float]()
        for _ in range(_MOST_TURNS):
            before.append(self._rig.attempt(()).seconds or self.start.seconds)
            own.append(self._rig.attempt(attempt.moves).seconds or attempt.seconds)
            attempt = attempt._replace(seconds=min(own), seconds_before=min(before))
            is_in_doubt = self._is_in_time(attempt, _CLEARLY_SLOWER) and not self._is_in_time(attempt)
            if len(before) >= _FEWEST_TURNS and not is_in_doubt:
                break
        return attempt

    def _judged(self, attempt: Attempt) -> tuple[Attempt, Outcome, str]:
        gain = self.best.rss_bytes - attempt.rss_bytes
        if attempt.failure:
            return attempt, "failed", attempt.failure
        if gain < max(_LEAST_GAIN, _LEAST_GAIN_SHARE * self.best.rss_bytes):
            return (
                attempt,
                "no-gain",
                "it saves nothing beyond the other steps" if self.best.moves else "it saves no memory",
            )
        if not self._agrees(attempt):
            return attempt, "differs", f"the output differs: {attempt.agreement}"
        attempt = self._timed_in_turns(attempt)
        if not self._is_in_time(attempt):
            slower = attempt.seconds / attempt.seconds_before - 1
            return attempt, "too-slow", f"it would save {size(gain)}, but an inference is {slower:.0%} slower"
        return attempt, "taken", ""

    def _take(self, move: Move, attempt: Attempt) -> None:
        gain = self.best.rss_bytes - attempt.rss_bytes
        for rival in self.best.moves:
            if rival.group == move.group:
                gain += self.gains.pop(rival.name)
                self.verdicts[rival.name] = f"{move.name} saves more"
        self.gains[move.name], self.best = gain, attempt

    def _try(self, move: Move) -> None:
        moves = (*(made for made in self.best.moves if made.group != move.group), move)
        attempt, outcome, why = self._judged(self._rig.attempt(moves)._replace(seconds_before=self.start.seconds))
        self.tried.append(as_tried(attempt, outcome, why))
        self.verdicts[move.name] = why
        if outcome == "taken":
            self._take(move, attempt)

    def run(self, moves: Sequence[Move]) -> None:
        """A move may help only once another has been made, so each gets a second try if that has happened."""
        tried_after = {}
        for move in moves:
            tried_after[move.name] = self.best.moves
            self._try(move)
        for move in moves:
            is_settled = any(made.group == move.group for made in self.best.moves)
            if not is_settled and tried_after[move.name] != self.best.moves:
                self._try(move)


def as_tried(attempt: Attempt, outcome: Outcome | Literal["start"], why: str = "") -> TriedSettings:
    return TriedSettings(
        changes=tuple(move.name for move in attempt.moves),
        settings=dict(attempt.settings),
        outcome=outcome,
        rss_bytes=None if attempt.failure else attempt.rss_bytes,
        seconds=None if attempt.failure else attempt.seconds,
        seconds_before=None if attempt.failure else attempt.seconds_before,
        detail=why,
    )
