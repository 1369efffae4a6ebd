"""Chooses among a model's settings. It makes one change after another, and keeps each that is worth it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from devprof.base.units import KIB, size
from devprof.engines.model_file.engine import SettingChange
from devprof.model import TriedSettings
from devprof.model.verdicts import Figure, Verdict, judge

Outcome = Literal["taken", "no-gain", "too-slow", "differs", "failed"]

# RSS differs by about this much between runs.
_LEAST_GAIN, _LEAST_GAIN_SHARE = 256 * KIB, 0.01
# A deviation is in percent of what the runner allows. Noise in the input excuses up to this much of it.
AGREES, _MOST_EXCUSED, _MARGIN_OVER_NOISE = 100, 1500, 1.5
_FEWEST_TURNS, _MOST_TURNS = 2, 5
# A timing that is this far over the limit is not noise.
_CLEARLY_SLOWER = 1.6


class Trial(NamedTuple):
    """One run with some changes made. With a `failure`, it has no figures.

    `seconds_before` is the time with no changes, as taken beside it. `deviation` is None if no output was compared.
    With `is_rising`, the run ended while its heap still grew.
    """

    changes: tuple[SettingChange, ...]
    settings: Mapping[str, str]
    rss_bytes: int = 0
    seconds: float = 0
    seconds_before: float = 0
    deviation: int | None = 0
    agreement: str = ""
    failure: str | None = None
    is_rising: bool = False

    @property
    def rss(self) -> Figure:
        figure = Figure.exact(self.rss_bytes)
        return figure.as_lower_bound("its heap was still growing when the run ended") if self.is_rising else figure


class TrialRunner(Protocol):
    """Runs the model on one target. Outputs are compared with those of the trial that has no changes."""

    def run(self, changes: tuple[SettingChange, ...]) -> Trial: ...

    def noise_trial(self) -> Trial:
        """Runs the model with no changes, and with every input nudged by its smallest step."""


class SettingSearch:
    """A greedy search for the settings with the least RSS. `best` is the smallest trial so far that passes.

    `slowdown` is None where times cannot be trusted.
    """

    def __init__(self, trials: TrialRunner, start: Trial, slowdown: float | None) -> None:
        self._trials, self._slowdown = trials, slowdown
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
        """Returns the trial with its quickest time and the original's, from runs of the two in turn.

        A board's speed drifts, and other work only ever adds time. If one of its runs fails or gives another output,
        that run is returned instead.
        """
        if self._slowdown is None:
            return trial
        own, before = [trial.seconds], list[float]()
        for _ in range(_MOST_TURNS):
            before.append(self._trials.run(()).seconds or self.start.seconds)
            again = self._trials.run(trial.changes)
            if self.agreement(again) is not Verdict.PASS:
                return again._replace(seconds_before=min(before))
            own.append(again.seconds or trial.seconds)
            trial = trial._replace(seconds=min(own), seconds_before=min(before))
            is_undecided = self._is_in_time(trial, _CLEARLY_SLOWER) and not self._is_in_time(trial)
            if len(before) >= _FEWEST_TURNS and not is_undecided:
                break
        return trial

    def _objection(self, trial: Trial) -> tuple[Outcome, str] | None:
        """Returns why a trial is not to be taken, whatever its time."""
        if trial.failure:
            return "failed", trial.failure
        gain = judge(trial.rss, self.best.rss_bytes - max(_LEAST_GAIN, _LEAST_GAIN_SHARE * self.best.rss_bytes))
        if gain is Verdict.UNKNOWN:
            return "no-gain", trial.rss.doubt
        if gain is Verdict.FAIL:
            return "no-gain", "it saves nothing beyond the other steps" if self.best.changes else "it saves no memory"
        agreement = self.agreement(trial)
        if agreement is Verdict.UNKNOWN:
            return "failed", "none of its outputs could be compared"
        return ("differs", f"the output differs: {trial.agreement}") if agreement is Verdict.FAIL else None

    def _judged(self, trial: Trial) -> tuple[Trial, Outcome, str]:
        gain = self.best.rss_bytes - trial.rss_bytes
        if not self._objection(trial):
            trial = self._timed_alternately(trial)
        if objection := self._objection(trial):
            return trial, *objection
        if not self._is_in_time(trial):
            slower = trial.seconds / trial.seconds_before - 1
            return trial, "too-slow", f"it would save {size(gain)}, but an inference is {slower:.0%} slower"
        return trial, "taken", ""

    def _take(self, change: SettingChange, trial: Trial) -> None:
        gain = self.best.rss_bytes - trial.rss_bytes
        for rival in self.best.changes:
            if rival.group == change.group:
                gain += self.gains.pop(rival.name)
                self.reasons[rival.name] = f"{change.name} saves more"
        self.gains[change.name], self.best = gain, trial

    def _try(self, change: SettingChange) -> None:
        changes = (*(made for made in self.best.changes if made.group != change.group), change)
        trial, outcome, why = self._judged(self._trials.run(changes)._replace(seconds_before=self.start.seconds))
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


def as_tried(trial: Trial, outcome: Outcome | Literal["start"], why: str = "") -> TriedSettings:
    """Returns a trial as the result shows it."""
    return TriedSettings(
        changes=tuple(change.name for change in trial.changes),
        settings=dict(trial.settings),
        outcome=outcome,
        rss_bytes=None if trial.failure else trial.rss_bytes,
        seconds=None if trial.failure else trial.seconds,
        seconds_before=None if trial.failure else trial.seconds_before,
        detail=why,
    )
