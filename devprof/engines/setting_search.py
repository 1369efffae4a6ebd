"""Chooses among the settings of a model or a program. It makes change after change, and keeps each that pays."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from devprof.base.units import KIB, size
from devprof.model import ShrinkStep, TriedSettings
from devprof.model.verdicts import Figure, Verdict, judge

Outcome = Literal["taken", "no-gain", "too-slow", "differs", "failed"]

USUAL_SLOWDOWN = 0.05
# RSS differs by about this much between runs.
_LEAST_GAIN, _LEAST_GAIN_SHARE = 256 * KIB, 0.01
# A deviation is in percent of what the runner allows. Noise in the input excuses up to this much of it.
AGREES, _MOST_EXCUSED, _MARGIN_OVER_NOISE = 100, 1500, 1.5
_FEWEST_TURNS, _MOST_TURNS = 2, 5
# A timing that is this far over the limit is not noise.
_CLEARLY_SLOWER = 1.6
_NEEDLESS = "it saves nothing beyond the other steps"


class SettingChange(NamedTuple):
    """A change of settings that `shrink` tries. Only one of the changes of a `group` can be made."""

    name: str
    group: str
    settings: Mapping[str, str]
    description: str
    # It works only with the files of a conversion.
    converts: bool = False


class Trial(NamedTuple):
    """One run with some changes made. With a `failure`, it has no figures.

    `seconds_before` is the time with no changes, as taken beside it; a time of 0 was not taken. `deviation` is None if
    no output was compared. The search goes by `total_bytes` where there is one, and else by RSS. A `doubt` says why
    that may be too low.
    """

    changes: tuple[SettingChange, ...]
    settings: Mapping[str, str]
    rss_bytes: int = 0
    seconds: float = 0
    seconds_before: float = 0
    deviation: int | None = 0
    agreement: str = ""
    failure: str | None = None
    total_bytes: int | None = None
    doubt: str = ""

    @property
    def bytes(self) -> int:
        return self.rss_bytes if self.total_bytes is None else self.total_bytes

    @property
    def memory(self) -> Figure:
        figure = Figure.exact(self.bytes)
        return figure.as_lower_bound(self.doubt) if self.doubt else figure


def least_gain(size_bytes: int, noise_bytes: int = 0) -> float:
    """Returns the bytes by which a figure of this size must fall, for that to be more than chance."""
    return max(_LEAST_GAIN, _LEAST_GAIN_SHARE * size_bytes, noise_bytes)


class TrialRunner(Protocol):
    """Runs the model or the program on one target. Outputs are compared with those of the trial that has no changes."""

    def run(self, changes: tuple[SettingChange, ...]) -> Trial: ...

    def timed_run(self, changes: tuple[SettingChange, ...]) -> Trial:
        """Runs with nothing in the way of its speed. Its memory may then be too low."""

    def noise_trial(self) -> Trial:
        """Runs with no changes, and with the least noise in the input."""


class SettingSearch:
    """A greedy search for the settings with the least memory. `best` is the smallest trial so far that passes.

    `slowdown` is None where times cannot be trusted, and `timed` says what a trial's time is of. `noise_bytes` is how
    far the memory is known to move between runs.
    """

    def __init__(
        self,
        trials: TrialRunner,
        start: Trial,
        slowdown: float | None,
        timed: str = "an inference",
        noise_bytes: int = 0,
    ) -> None:
        self._trials, self._slowdown, self._timed, self._noise_bytes = trials, slowdown, timed, noise_bytes
        self.start = self.best = start._replace(seconds_before=start.seconds)
        self.noise_trial: Trial | None = None
        self.tried: list[TriedSettings] = []
        # The last word on each change, and what each that is in `best` has saved.
        self.reasons: dict[str, str] = {}
        self.gains: dict[str, int] = {}

    def agreement(self, trial: Trial) -> Verdict:
        """Judges whether a trial's outputs are near enough to the original's.

        Quantized kernels round differently, which may change as much as a sensor's noise does.
        """
        if trial.failure or trial.deviation is None:
            return Verdict.UNKNOWN
        limit: float = AGREES
        if AGREES < trial.deviation <= _MOST_EXCUSED:
            self.noise_trial = self.noise_trial or self._trials.noise_trial()
            limit = _MARGIN_OVER_NOISE * (self.noise_trial.deviation or 0)
        return judge(Figure.exact(trial.deviation), limit)

    def _is_in_time(self, trial: Trial, factor: float = 1) -> bool:
        if self._slowdown is None:
            return True
        return judge(Figure.exact(trial.seconds), factor * (1 + self._slowdown) * trial.seconds_before) is Verdict.PASS

    def _timed_alternately(self, trial: Trial) -> Trial:
        """Returns the trial with its most memory, its quickest time and the original's, from runs of the two in turn.

        A board's speed drifts, and other work only ever adds time. If one of its runs fails or gives another output,
        that run is returned instead.
        """
        if self._slowdown is None:
            return trial
        own, before = [trial.seconds] if trial.seconds else [], list[float]()
        for _ in range(_MOST_TURNS):
            before.append(self._trials.timed_run(()).seconds or self.start.seconds)
            again = self._trials.timed_run(trial.changes)
            if self.agreement(again) is not Verdict.PASS:
                return again._replace(seconds_before=min(before))
            own.append(again.seconds or trial.seconds)
            trial = max(trial, again, key=lambda run: run.memory.most)._replace(
                seconds=min(own), seconds_before=min(before)
            )
            is_undecided = self._is_in_time(trial, _CLEARLY_SLOWER) and not self._is_in_time(trial)
            if len(before) >= _FEWEST_TURNS and not is_undecided:
                break
        return trial

    def _objection(self, trial: Trial, most_bytes: float) -> tuple[Outcome, str] | None:
        """Returns why a trial is not to be taken, whatever its time."""
        if trial.failure:
            return "failed", trial.failure
        gain = judge(trial.memory, most_bytes)
        if gain is Verdict.UNKNOWN:
            return "no-gain", trial.doubt
        if gain is Verdict.FAIL:
            return "no-gain", _NEEDLESS if self.best.changes else "it saves no memory"
        agreement = self.agreement(trial)
        if agreement is Verdict.UNKNOWN:
            return "failed", "none of its outputs could be compared"
        return ("differs", f"the output differs: {trial.agreement}") if agreement is Verdict.FAIL else None

    def _judged(self, changes: tuple[SettingChange, ...], most_bytes: float) -> tuple[Trial, Outcome, str]:
        """Runs with these changes, and says whether that keeps within `most_bytes`, agrees and is in time."""
        trial = self._trials.run(changes)._replace(seconds_before=self.start.seconds)
        if not self._objection(trial, most_bytes):
            trial = self._timed_alternately(trial)
        if objection := self._objection(trial, most_bytes):
            return trial, *objection
        if not self._is_in_time(trial):
            gain, slower = self.best.bytes - trial.bytes, trial.seconds / trial.seconds_before - 1
            return trial, "too-slow", f"it would save {size(gain)}, but {self._timed} is {slower:.0%} slower"
        return trial, "taken", ""

    def _take(self, change: SettingChange, trial: Trial) -> None:
        gain = self.best.bytes - trial.bytes
        for rival in self.best.changes:
            if rival.group == change.group:
                gain += self.gains.pop(rival.name)
                self.reasons[rival.name] = f"{change.name} saves more"
        self.gains[change.name], self.best = gain, trial

    def _try(self, change: SettingChange) -> None:
        changes = (*(made for made in self.best.changes if made.group != change.group), change)
        trial, outcome, why = self._judged(changes, self.best.bytes - least_gain(self.best.bytes, self._noise_bytes))
        self.tried.append(as_tried(trial, outcome, why))
        self.reasons[change.name] = why
        if outcome == "taken":
            self._take(change, trial)

    def run(self, changes: Sequence[SettingChange]) -> None:
        """Tries each change, and tries it again if another was made since, which may be what lets it help."""
        tried_after = {}
        for change in changes:
            tried_after[change.name] = self.best.changes
            self._try(change)
        for change in changes:
            is_settled = any(made.group == change.group for made in self.best.changes)
            if not is_settled and tried_after[change.name] != self.best.changes:
                self._try(change)

    def drop_needless(self) -> None:
        """Takes back each change that those after it have made needless."""
        most_bytes = self.best.bytes + least_gain(self.best.bytes, self._noise_bytes)
        for change in self.best.changes[:-1]:
            others = tuple(made for made in self.best.changes if made != change)
            trial, outcome, why = self._judged(others, most_bytes)
            if outcome == "taken":
                self.tried.append(as_tried(trial, outcome, why))
                self.gains[others[-1].name] += self.gains.pop(change.name) + self.best.bytes - trial.bytes
                self.reasons[change.name], self.best = _NEEDLESS, trial

    def steps(self, changes: Sequence[SettingChange], untried: Mapping[str, str]) -> tuple[ShrinkStep, ...]:
        """Returns what each change has saved, or why it was not taken. `untried` has that for those left out."""
        return tuple(
            ShrinkStep(
                name=change.name,
                bytes=self.gains.get(change.name, 0),
                description=change.description,
                not_taken=None if change.name in self.gains else {**untried, **self.reasons}[change.name],
            )
            for change in changes
        )

    def why_nothing_was_taken(self) -> str:
        if any(tried.outcome == "too-slow" for tried in self.tried):
            return "Every setting that saves memory is slower than is allowed. Raise --max-slowdown."
        return "None of the settings that were tried saves memory and gives the same output."


def as_tried(trial: Trial, outcome: Outcome | Literal["start"], why: str = "") -> TriedSettings:
    """Returns a trial as the result shows it."""
    return TriedSettings(
        changes=tuple(change.name for change in trial.changes),
        settings=dict(trial.settings),
        outcome=outcome,
        rss_bytes=None if trial.failure else trial.rss_bytes,
        total_bytes=trial.total_bytes,
        seconds=None if trial.failure else trial.seconds or None,
        seconds_before=None if trial.failure else trial.seconds_before or None,
        detail=why,
    )
