"""Runs a model on one target under other settings, converting it there where those need that."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from devprof.base.folders import cache_key
from devprof.base.text import slug
from devprof.engines.interface import Case
from devprof.engines.model_file.engine import Move
from devprof.engines.model_file.feed import ModelFeeder
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.model_file.prepare import RunnerPreparer
from devprof.engines.model_file.search import Attempt
from devprof.engines.runner_output import RunnerOutput, read_runner_output
from devprof.engines.shrinking import TargetRunner

# Each has another input.
COMPARED_INFERENCES = 4
_TIMED_SECONDS = 0.5
_OUTPUTS, _REFERENCE = "outputs.tensors", "reference.tensors"


class RunFailed(Exception):
    """Says how, in words that follow "it"."""


class Arrangement(NamedTuple):
    """A model file, the settings to run it with, and the files that were made for those, by their names."""

    path: Path
    settings: Mapping[str, str]
    made: Mapping[str, Path] = {}


class LabRig:
    """The first attempt must be that without moves, whose outputs are kept as `reference`."""

    def __init__(self, model: OpenedModel, lab: TargetRunner, case: Case, scratch: Path) -> None:
        self._model, self._lab, self._scratch = model, lab, scratch
        scratch.mkdir(parents=True, exist_ok=True)
        feed = ModelFeeder(model).feed(case, None, scratch)
        self._inputs = {path.name: path for path in feed.files}
        self._arguments = (*feed.arguments, *self._inputs, "--vary", "--inferences", str(COMPARED_INFERENCES))
        self.reference = scratch / _REFERENCE

    def _run(self, arrangement: Arrangement, arguments: tuple[str, ...], files: Mapping[str, Path]) -> RunnerOutput:
        original = self._model
        named = {**original.options.files, **{name: str(path) for name, path in arrangement.made.items()}}
        model = original.rearranged(arrangement.path, arrangement.settings, named)
        sent = {**arrangement.made, **self._inputs, **files}
        done = self._lab.run(RunnerPreparer(model), sent, {}, (*self._arguments, *arguments))
        said = read_runner_output(done.output)
        if said.refusal:
            raise RunFailed(f"was refused: {said.refusal}")
        if said.seconds is None or "peak_rss_bytes" not in said.statistics:
            raise RunFailed(done.how_it_ended)
        return said

    def arrange(self, moves: tuple[Move, ...]) -> Arrangement:
        """Raises RunFailed if a conversion does."""
        model, settings = self._model, dict(self._model.settings)
        for move in moves:
            settings |= move.settings
        if not any(move.converts for move in moves):
            return Arrangement(model.path, settings)
        conversion = model.engine.tuning.conversion(settings, slug(model.path.stem))
        folder = self._scratch / cache_key(sorted(conversion.settings.items()))
        made = {name: folder / name for name in conversion.files}
        if not folder.exists():
            self._run(Arrangement(model.path, conversion.settings), ("--inferences", "2"), {})
            folder.mkdir()
            for name, path in made.items():
                self._lab.fetch(name, path)
        return Arrangement(made[conversion.model] if conversion.model else model.path, conversion.then, made)

    def _attempt(self, moves: tuple[Move, ...], *arguments: str) -> Attempt:
        files = {_REFERENCE: self.reference} if "--expect" in arguments else {}
        try:
            arrangement = self.arrange(moves)
            said = self._run(arrangement, arguments, files)
        except RunFailed as failure:
            return Attempt(moves, {}, failure=f"it {failure}")
        return Attempt(
            moves,
            arrangement.settings,
            rss_bytes=said.statistics["peak_rss_bytes"],
            seconds=said.seconds or 0,
            deviation=said.statistics.get("deviation_percent_of_limit", 0),
            agreement=said.agreement or "",
        )

    def _timing(self) -> tuple[str, ...]:
        return () if self._lab.emulation else ("--seconds", str(_TIMED_SECONDS))

    def attempt(self, moves: tuple[Move, ...]) -> Attempt:
        self._lab.task.stage("run", f"trying {' + '.join(move.name for move in moves) or 'the settings as they are'}")
        if not self.reference.exists():
            return self.saving(moves, self.reference)
        return self._attempt(moves, "--expect", _REFERENCE, *self._timing())

    def noise(self) -> Attempt:
        self._lab.task.stage("run", "seeing how much noise in the input changes the output")
        return self._attempt((), "--expect", _REFERENCE, "--nudge")

    def saving(self, moves: tuple[Move, ...], destination: Path) -> Attempt:
        attempt = self._attempt(moves, "--save", _OUTPUTS, *self._timing())
        if attempt.failure is None:
            self._lab.fetch(_OUTPUTS, destination)
        return attempt
