"""Runs a model on one target under other settings, converting it there where those need that."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from devprof.base.folders import cache_key
from devprof.base.text import slug
from devprof.engines.interface import Case
from devprof.engines.model_file.feed import ModelFeeder
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.model_file.prepare import RunnerPreparer
from devprof.engines.runner_output import RunnerOutput, read_runner_output
from devprof.engines.setting_search import SettingChange, Trial
from devprof.engines.shrinking import TargetRunner

# Each has another input, if the runner may make those up.
COMPARED_INFERENCES = 4
_TIMED_SECONDS = 0.5
_STILL_RISING = "its heap was still growing when the run ended"
_OUTPUTS, _REFERENCE = "outputs.tensors", "reference.tensors"


class RunFailed(Exception):
    """A trial's run failed. The text says how, in words that follow "it"."""


class Configuration(NamedTuple):
    """A model file, the settings to run it with, and the files that were made for those, by their names."""

    path: Path
    settings: Mapping[str, str]
    files: Mapping[str, Path] = {}


class TargetTrialRunner:
    """Runs trials on a real target. The first must have no changes, and its outputs are kept as `reference`."""

    def __init__(self, model: OpenedModel, target: TargetRunner, case: Case, scratch: Path) -> None:
        self._model, self._target, self._scratch = model, target, scratch
        scratch.mkdir(parents=True, exist_ok=True)
        feed = ModelFeeder(model).feed(case, None, scratch)
        self._inputs = {path.name: path for path in feed.files}
        # Made-up values beside the user's would decide the peak of a model whose sizes depend on them.
        self.varies = not model.sized_by_values and (model.description is not None or case.input is None)
        varying = ("--vary",) if self.varies else ()
        self._arguments = (*feed.arguments, *self._inputs, *varying, "--inferences", str(COMPARED_INFERENCES))
        self.reference = scratch / _REFERENCE

    def _run(self, configuration: Configuration, arguments: tuple[str, ...], files: Mapping[str, Path]) -> RunnerOutput:
        model = self._model.reconfigured(*configuration)
        sent = {**configuration.files, **self._inputs, **files}
        done = self._target.run(RunnerPreparer(model), sent, {}, (*self._arguments, *arguments))
        output = read_runner_output(done.output)
        if output.refusal:
            raise RunFailed(f"was refused: {output.refusal}")
        if output.seconds is None or "peak_rss_bytes" not in output.statistics:
            raise RunFailed(done.how_it_ended)
        return output

    def configure(self, changes: tuple[SettingChange, ...]) -> Configuration:
        """Returns the configuration with these changes made. Raises RunFailed if a conversion fails."""
        model, settings = self._model, dict(self._model.settings)
        for change in changes:
            settings |= change.settings
        if not any(change.converts for change in changes):
            return Configuration(model.path, settings)
        conversion = model.engine.tuning.conversion(settings, slug(model.path.stem))
        folder = self._scratch / cache_key(sorted(conversion.settings.items()))
        if not folder.exists():
            self._run(Configuration(model.path, conversion.settings), ("--inferences", "2"), {})
            folder.mkdir()
            # A model with only small weights gets no file of data.
            for name in filter(self._target.has_left, conversion.files):
                self._target.fetch(name, folder / name)
        files = {path.name: path for path in sorted(folder.iterdir())}
        if conversion.files[0] not in files:
            raise RunFailed("left no converted file")
        return Configuration(files[conversion.model] if conversion.model else model.path, conversion.then, files)

    def _trial(self, changes: tuple[SettingChange, ...], *arguments: str) -> Trial:
        files = {_REFERENCE: self.reference} if "--expect" in arguments else {}
        try:
            configuration = self.configure(changes)
            output = self._run(configuration, arguments, files)
        except RunFailed as failure:
            return Trial(changes, {}, failure=f"it {failure}")
        return Trial(
            changes,
            configuration.settings,
            rss_bytes=output.statistics["peak_rss_bytes"],
            seconds=output.seconds or 0,
            deviation=output.statistics.get("deviation_percent_of_limit"),
            agreement=output.agreement or "",
            doubt=_STILL_RISING if "heap_still_rising" in output.statistics else "",
        )

    def _timing(self) -> tuple[str, ...]:
        return () if self._target.emulation else ("--seconds", str(_TIMED_SECONDS))

    def run(self, changes: tuple[SettingChange, ...]) -> Trial:
        names = " + ".join(change.name for change in changes)
        self._target.task.stage("run", f"trying {names or 'the settings as they are'}")
        if not self.reference.exists():
            return self.run_and_save(changes, self.reference)
        return self._trial(changes, "--expect", _REFERENCE, *self._timing())

    def timed_run(self, changes: tuple[SettingChange, ...]) -> Trial:
        return self.run(changes)

    def run_and_save(self, changes: tuple[SettingChange, ...], destination: Path) -> Trial:
        trial = self._trial(changes, "--save", _OUTPUTS, *self._timing())
        if trial.failure is None:
            self._target.fetch(_OUTPUTS, destination)
        return trial
