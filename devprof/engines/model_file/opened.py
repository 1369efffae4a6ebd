"""A model file with the options that the user gave for it."""

import copy
import functools
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from devprof.base.folders import install_command
from devprof.base.ranges import Range
from devprof.base.text import listing, slug
from devprof.engines.interface import Machine, ModelOptions, NoEstimate
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.model_file.description import ModelDescription, Shape
from devprof.engines.model_file.engine import ModelEngine
from devprof.engines.model_file.input_shapes import example_option, in_words, resolve_shapes, with_open_batch
from devprof.engines.model_file.prediction import prediction_of, python_finding
from devprof.engines.prediction import Prediction
from devprof.engines.setting_search import SettingChange
from devprof.errors import InputError
from devprof.model import Code, Finding

_ANY_LENGTH = 1 << 48


class OpenedModel:
    """A model file with its engine and options, which is read only when something needs that.

    Without the engine's extra, or in a format that has no reader, it can be run but not estimated.
    """

    def __init__(self, engine: ModelEngine, path: Path, options: ModelOptions) -> None:
        self.engine, self.path, self.options = engine, path, options
        self.settings = engine.settings.checked(options.settings, engine.title)
        if options.program:
            raise InputError(
                f"--engine-program is for llama.cpp, and {path.name} runs on {engine.title}.",
                f"Give your own {engine.library} with --engine-library, or measure your program in the model's place.",
            )
        if options.signatures and not engine.has_signatures:
            raise InputError(f"--signature is for a .tflite file, and {path.name} has only one graph.", "Leave it out.")

    def reconfigured(self, path: Path, settings: Mapping[str, str], files: Mapping[str, Path]) -> "OpenedModel":
        """Returns a copy with another file and other settings, which may name these further `files`.

        It is for `shrink`, whose settings need no check.
        """
        model = copy.copy(self)
        named = {**self.options.files, **{name: str(file) for name, file in files.items()}}
        model.path, model.settings, model.options = path, dict(settings), self.options._replace(files=named)
        if path != self.path:
            vars(model).pop("description", None)
        return model

    def allowed_changes(self) -> list[SettingChange]:
        """Returns the changes that `shrink` may make. What the user has set stays as it is."""
        changes = self.engine.tuning.changes
        settled = {change.group for change in changes if change.settings.keys() & self.settings.keys()}
        if self.engine.settings.files(self.settings):
            settled |= {change.group for change in changes if change.converts}
        return [change for change in changes if change.group not in settled]

    @functools.cached_property
    def description(self) -> ModelDescription | None:
        if self.engine.read is None:
            return None
        try:
            return self.engine.read(self.path, self.options.signatures)
        except ImportError:
            return None

    @functools.cached_property
    def given_shapes(self) -> list[dict[str, Shape]]:
        """The shapes of the arrays in each of the user's input files, for a model that can be read."""
        if self.description is None or not self.options.inputs:
            return []
        from devprof.engines.model_file.arrays import checked_inputs

        specs = self.description.inputs
        return [{name: array.shape for name, array in checked_inputs(path, specs)} for path in self.options.inputs]

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of every input. For a model that cannot be read, these are only what the user has given."""
        description, requested = self.description, dict(self.options.shapes)
        if description is None:
            return requested
        if not self.options.inputs:
            return resolve_shapes(description.inputs, requested)
        given = max(self.given_shapes, key=lambda shapes: sum(map(math.prod, shapes.values())))
        shapes = resolve_shapes(description.inputs, given | requested)
        for name, shape in given.items():
            if shape != shapes[name]:
                message = f"--shape makes {name} {in_words(shapes[name])}, but the given input is {in_words(shape)}."
                raise InputError(message, "Leave out --shape: an input has its own.")
        return shapes

    @functools.cached_property
    def sized_by_values(self) -> tuple[str, ...]:
        """The inputs on whose values the size of some tensor is known to depend."""
        return self.description.sized_by_values(self.shapes) if self.description else ()

    @property
    def made_up_sizes(self) -> list[str]:
        """The inputs that decide sizes by their values, and that a run has to make up."""
        return [name for name in self.sized_by_values if any(name not in given for given in self.given_shapes or [{}])]

    @property
    def tables(self) -> Mapping[str, Sequence[Range]]:
        """The parts of its files that a long service would read.

        Of a model that is not read, that is all of it, and of every file in its folder.
        """
        if self.description:
            return self.description.tables
        return {name: [(0, _ANY_LENGTH)] for name in (self.path.name, ".")}

    @property
    def settings_on_board(self) -> dict[str, str]:
        """The settings as the runner gets them. A file is in its working folder, named so as to need no quoting."""
        names = {key: slug(Path(self.settings[key]).name) for key in self.engine.settings.files(self.settings)}
        return self.settings | names

    @property
    def files(self) -> dict[str, Path]:
        """The files that go to the board, by their paths in the working folder."""
        files = {self.path.name: self.path}
        if self.description:
            files |= self.description.external_files
        for key in self.engine.settings.files(self.settings):
            if on_host := self.options.files.get(self.settings[key]):
                files[self.settings_on_board[key]] = Path(on_host)
        return files

    @property
    def ledger_spec(self) -> EngineLedgerSpec:
        made = [self.settings_on_board[key] for key in self.engine.settings.files(self.settings)]
        return EngineLedgerSpec(
            name=self.engine.name,
            version="" if self.options.library else self.engine.version,
            settings=self.settings,
            library=self.engine.library,
            weight_files=tuple(Path(name).name for name in (*self.files, *made)),
            inference_row=self.engine.inference_row(self.settings),
            profiles_layers=self.engine.profiles_layers,
        )

    def _batch_findings(self, description: ModelDescription) -> Iterator[Finding]:
        given = {**next(iter(self.given_shapes), {}), **self.options.shapes}
        if specs := with_open_batch(description.inputs, given):
            taken = listing([f"{spec.name} is {in_words(self.shapes[spec.name])}" for spec in specs])
            message = f"The batch is open, and is taken as 1: {taken}. For another, give {example_option(specs[0])}."
            yield Finding.of(Code.BATCH_ASSUMED, message)

    def _how_to_measure(self) -> str:
        """Returns the command that measures the model on this machine."""
        words = ["devprof", "flash-and-measure", str(self.path)]
        if self.sized_by_values:
            return shlex.join([*words, "--input", "real-input.npz"])
        for name, shape in self.options.shapes.items():
            words += ["--shape", f"{name}={'x'.join(map(str, shape))}"]
        return shlex.join(words)

    def _no_estimate(self) -> NoEstimate:
        engine = self.engine
        if engine.read is None:
            return NoEstimate(
                f"devprof does not read the graph of a {engine.suffix} file, so it cannot estimate {self.path.name}.",
                f"A run gives its memory, and on this machine that takes seconds: {self._how_to_measure()}",
            )
        return NoEstimate(
            f"Reading a {engine.suffix} file needs devprof's extra `{engine.name}`, which is not installed.",
            f"Install devprof with it: {install_command(engine.name)}",
        )

    def estimate(self, machine: Machine) -> Prediction:
        if self.description is None:
            raise self._no_estimate()
        if not self.options.library and (obstacle := self.description.obstacle(self.shapes)):
            raise obstacle
        estimate = self.description.estimate(machine, self.shapes, self.engine.settings.changed(self.settings))
        findings = (*estimate.findings, *self._batch_findings(self.description), *python_finding(self.engine, machine))
        return prediction_of(estimate._replace(findings=findings), machine, self._how_to_measure)
