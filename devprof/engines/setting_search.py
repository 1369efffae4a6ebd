"""Chooses among the settings of a model or a program. It makes change after change, and keeps each that pays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec.structs import replace

from devprof.base.units import KIB, size
from devprof.model import Code, Finding, Shrink, ShrinkOffer, ShrinkStep, TriedSettings
from devprof.model.verdicts import Figure, Verdict, judge

Outcome = Literal["taken", "no-gain", "too-slow", "differs", "not-compared", "failed"]

USUAL_SLOWDOWN = 0.05
# RSS differs by about this much between runs.
_LEAST_GAIN, _LEAST_GAIN_SHARE = 256 * KIB, 0.01
# A deviation is in percent of what the comparison allows.
AGREES = 100
_FEWEST_TURNS, _MOST_TURNS = 2, 5
# A timing that is this far over the limit is not noise.
_CLEARLY_SLOWER = 1.6
_NEEDLESS = "it saves nothing beyond the other steps"
_NOT_COMPARED = "its output cannot be compared, since the model differs from itself"


class SettingChange(NamedTuple):
    """A change of settings that `shrink` tries. Only one of the changes of a `group` can be made."""

    name: str
    group: str
    settings: Mapping[str, str]
    description: str
    # It works only with the files of a conversion.
    converts: bool = False
    # How it changes the output, if it is known to. Then no comparison can clear it.
    changes_output: str = ""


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


class SettingSearch:
    """A greedy search for the settings with the least memory. `best` is the smallest trial so far that passes.

    `slowdown` is None where times cannot be trusted, and then no trial keeps its time. `timed` says what a trial's time
    is of. `noise_bytes` is how far the memory is known to move between runs. A change that saves memory and does not
    keep the output is only offered, unless `allow_changed_output`.
    """

    def __init__(
        self,
        trials: TrialRunner,
        start: Trial,
        slowdown: float | None,
        timed: str = "an inference",
        noise_bytes: int = 0,
        *,
        allow_changed_output: bool = False,
    ) -> None:
        self._trials, self._slowdown, self._timed, self._noise_bytes = trials, slowdown, timed, noise_bytes
        self._allow_changed_output = allow_changed_output
        seconds = 0 if slowdown is None else start.seconds
        self.start = self.best = start._replace(seconds=seconds, seconds_before=seconds)
        # How a second run with no changes differed from the first, if it did.
        self.differs_from_itself: str | None = None
        self.tried: list[TriedSettings] = []
        # The last word on each change, what each that is in `best` has saved, and those that are offered.
        self.reasons: dict[str, str] = {}
        self.gains: dict[str, int] = {}
        self.offers: dict[str, ShrinkOffer] = {}

    def check_repeatable(self) -> None:
        """Runs again with no changes, so that no change is blamed for an output that differs anyway.

        Nor does a change get credit for memory that moves as much by itself.
        """
        again = self._trials.run(())
        if not again.failure:
            self._noise_bytes = max(self._noise_bytes, abs(again.bytes - self.start.bytes))
        if self.agreement(again) is Verdict.FAIL:
            self.differs_from_itself = again.agreement or "its output was another"

    def agreement(self, trial: Trial) -> Verdict:
        """Judges whether a trial's outputs are near enough to the original's."""
        if trial.failure:
            return Verdict.UNKNOWN
        if any(change.changes_output for change in trial.changes):
            return Verdict.FAIL
        if trial.deviation is None or self.differs_from_itself:
            return Verdict.UNKNOWN
        return judge(Figure.exact(trial.deviation), AGREES)

    def output_change(self, trial: Trial) -> str | None:
        """Returns a clause on how a trial changes the output, or may. It is None unless there is such a change."""
        if self.agreement(trial) is Verdict.FAIL:
            known = [change.changes_output for change in trial.changes if change.changes_output]
            is_seen = (trial.deviation or 0) > AGREES and not self.differs_from_itself
            return f"the output differs: {'; '.join([*known, trial.agreement] if is_seen else known)}"
        return _NOT_COMPARED if self.differs_from_itself and not trial.failure else None

    def _has_failed(self, trial: Trial) -> bool:
        return self.agreement(trial) is Verdict.UNKNOWN and not self.output_change(trial)

    def _is_in_time(self, trial: Trial, factor: float = 1) -> bool:
        if self._slowdown is None:
            return True
        return judge(Figure.exact(trial.seconds), factor * (1 + self._slowdown) * trial.seconds_before) is Verdict.PASS

    def _timed_alternately(self, trial: Trial) -> Trial:
        """Returns the trial with its most memory, its quickest time and the original's, from runs of the two in turn.

        A board's speed drifts, and other work only ever adds time. If one of its runs fails, that run is returned
        instead. The output that is furthest off stands for them all.
        """
        own, before = [trial.seconds] if trial.seconds else [], list[float]()
        for _ in range(_MOST_TURNS):
            before.append(self._trials.timed_run(()).seconds or self.start.seconds)
            again = self._trials.timed_run(trial.changes)
            if self._has_failed(again):
                return again._replace(seconds_before=min(before))
            own.append(again.seconds or trial.seconds)
            furthest = max(trial, again, key=lambda run: run.deviation or 0)
            trial = max(trial, again, key=lambda run: run.memory.most)._replace(
                seconds=min(own), seconds_before=min(before), deviation=furthest.deviation, agreement=furthest.agreement
            )
            is_undecided = self._is_in_time(trial, _CLEARLY_SLOWER) and not self._is_in_time(trial)
            if len(before) >= _FEWEST_TURNS and not is_undecided:
                break
        return trial

    def _objection(self, trial: Trial, most_bytes: float) -> tuple[Outcome, str] | None:
        """Returns why a trial is of no use, whatever its time and however near its output is."""
        if trial.failure:
            return "failed", trial.failure
        gain = judge(trial.memory, most_bytes)
        if gain is Verdict.UNKNOWN:
            return "no-gain", trial.doubt
        if gain is Verdict.FAIL:
            return "no-gain", _NEEDLESS if self.best.changes else "it saves no memory"
        return ("failed", "none of its outputs could be compared") if self._has_failed(trial) else None

    def _judged(self, changes: tuple[SettingChange, ...], most_bytes: float) -> tuple[Trial, Outcome, str]:
        """Runs with these changes, and says whether that keeps within `most_bytes`, agrees and is in time."""
        trial = self._trials.run(changes)._replace(seconds_before=self.start.seconds)
        if self._slowdown is None:
            trial = trial._replace(seconds=0)
        elif not self._objection(trial, most_bytes):
            trial = self._timed_alternately(trial)
        if objection := self._objection(trial, most_bytes):
            return trial, *objection
        saving = f"it would save {size(self.best.bytes - trial.bytes)}"
        if not self._allow_changed_output and (changed := self.output_change(trial)):
            outcome: Outcome = "differs" if self.agreement(trial) is Verdict.FAIL else "not-compared"
            return trial, outcome, f"{saving}, but {changed}"
        if not self._is_in_time(trial):
            slower = trial.seconds / trial.seconds_before - 1
            return trial, "too-slow", f"{saving}, but {self._timed} is {slower:.0%} slower"
        return trial, "taken", ""

    def _offer(self, change: SettingChange, trial: Trial) -> ShrinkOffer:
        return ShrinkOffer(
            name=change.name,
            bytes=self.best.bytes - trial.bytes,
            settings=dict(trial.settings),
            output_change=self.output_change(trial) or "",
            slowdown=None if self._is_in_time(trial) else trial.seconds / trial.seconds_before - 1,
        )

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
        self.tried.append(_as_tried(trial, outcome, why))
        self.reasons[change.name] = why
        self.offers.pop(change.name, None)
        if outcome == "taken":
            self._take(change, trial)
        elif outcome in ("differs", "not-compared"):
            self.offers[change.name] = self._offer(change, trial)

    def run(self, changes: Sequence[SettingChange]) -> None:
        """Tries each change, and tries it again if another was made since, which may be what lets it help."""
        tried_after = {}
        for change in changes:
            tried_after[change.name] = self.best.changes
            self._try(change)
        for change in changes:
            is_settled = any(made.group == change.group for made in self.best.changes)
            if (not is_settled or change.name in self.offers) and tried_after[change.name] != self.best.changes:
                self._try(change)

    def drop_needless(self) -> None:
        """Takes back each change that those after it have made needless."""
        most_bytes = self.best.bytes + least_gain(self.best.bytes, self._noise_bytes)
        for change in self.best.changes[:-1]:
            others = tuple(made for made in self.best.changes if made != change)
            trial, outcome, why = self._judged(others, most_bytes)
            if outcome == "taken":
                self.tried.append(_as_tried(trial, outcome, why))
                self.gains[others[-1].name] += self.gains.pop(change.name) + self.best.bytes - trial.bytes
                self.reasons[change.name], self.best = _NEEDLESS, trial

    def settle(self, before_bytes: int, after_bytes: int) -> None:
        """Takes the figures of the final measurements for the start and the best, so that each has only one.

        The largest step takes up the difference.
        """
        field = "rss_bytes" if self.start.total_bytes is None else "total_bytes"
        self.start, self.best = _with_bytes(self.start, before_bytes), _with_bytes(self.best, after_bytes)
        chosen = max(index for index, tried in enumerate(self.tried) if tried.outcome == "taken")
        self.tried[chosen] = replace(self.tried[chosen], **{field: after_bytes})
        largest = max(self.gains, key=self.gains.__getitem__)
        self.gains[largest] += before_bytes - after_bytes - sum(self.gains.values())

    def described(self, shrink: Shrink, changes: Sequence[SettingChange], untried: Mapping[str, str]) -> Shrink:
        """Returns `shrink` with every trial, the offers, and what each change has saved or why it was not taken.

        `untried` has that reason for the changes that were left out.
        """
        steps = tuple(
            ShrinkStep(
                name=change.name,
                bytes=self.gains.get(change.name, 0),
                description=change.description,
                not_taken=None if change.name in self.gains else {**untried, **self.reasons}[change.name],
            )
            for change in changes
        )
        return replace(
            shrink,
            steps=steps,
            tried=(_as_tried(self.start, "start"), *self.tried),
            offers=tuple(self.offers.values()),
            output_change=self.output_change(self.best) if self.best.changes else None,
        )

    def findings(self) -> Iterator[Finding]:
        """Yields what there is to say of a model's output: that it is random, that it has changed, and the offers."""
        if self.differs_from_itself:
            message = (
                f"The model differs from itself, as one that draws noise does. In a second run with the same settings "
                f"and inputs, {self.differs_from_itself}. So no setting can be shown to keep its output."
            )
            yield Finding.of(Code.DIFFERS_FROM_ITSELF, message)
        if self.best.changes and (changed := self.output_change(self.best)):
            message = f"With these settings {changed}. Check the model's accuracy on your own data before you ship it."
            yield Finding.of(Code.OUTPUT_CHANGED, message)
        for offer in self.offers.values():
            message = f"{offer.name} would save {size(offer.bytes)}, but {offer.output_change}. "
            message += "To take it, give --allow-changed-output"
            if offer.slowdown is not None:
                message += f" and raise --max-slowdown, since {self._timed} is also {offer.slowdown:.0%} slower"
            yield Finding.of(Code.CHANGED_OUTPUT_OFFERED, f"{message}.", bytes=offer.bytes)

    def why_nothing_was_taken(self) -> str:
        if any(tried.outcome == "too-slow" for tried in self.tried):
            which = " and keeps the output" if self.offers else ""
            return f"Every setting that saves memory{which} is slower than is allowed. Raise --max-slowdown."
        if self.offers and self.differs_from_itself:
            return "Settings save memory, but the model differs from itself, so their output could not be compared."
        return "None of the settings that were tried saves memory and gives the same output."


def _with_bytes(trial: Trial, amount: int) -> Trial:
    return trial._replace(rss_bytes=amount) if trial.total_bytes is None else trial._replace(total_bytes=amount)


def _as_tried(trial: Trial, outcome: Outcome | Literal["start"], why: str = "") -> TriedSettings:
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
