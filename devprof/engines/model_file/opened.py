"""A model file with the options that the user gave for it."""

import copy
import functools
import math
from collections.abc import Mapping
from pathlib import Path

from devprof.base.folders import install_command
from devprof.base.text import slug
from devprof.engines.interface import Machine, ModelOptions, NoEstimate
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.model_file.description import ModelDescription, Shape
from devprof.engines.model_file.engine import ModelEngine
from devprof.engines.model_file.input_shapes import in_words, resolve_shapes
from devprof.engines.model_file.prediction import prediction_of
from devprof.engines.prediction import Prediction
from devprof.engines.setting_search import SettingChange
from devprof.errors import InputError


class OpenedModel:
    """A model file with its engine and options, which is read only when something needs that.

    Without the engine's extra it can be run, but not estimated.
    """

    def __init__(self, engine: ModelEngine, path: Path, options: ModelOptions) -> None:
        self.engine, self.path, self.options = engine, path, options
        self.settings = engine.settings.checked(options.settings, engine.title)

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
        try:
            return self.engine.read(self.path)
        except ImportError:
            return None

    def _shapes_of_largest_input(self, description: ModelDescription) -> dict[str, Shape]:
        from devprof.engines.model_file.arrays import checked_inputs

        candidates = (
            {name: array.shape for name, array in checked_inputs(path, description.inputs)}
            for path in self.options.inputs
        )
        return max(candidates, key=lambda shapes: sum(map(math.prod, shapes.values())))

    @functools.cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of every input. For a model that cannot be read, these are only what the user has given."""
        description, requested = self.description, dict(self.options.shapes)
        if description is None:
            return requested
        if not self.options.inputs:
            return resolve_shapes(description.inputs, requested)
        given = self._shapes_of_largest_input(description)
        for name, shape in resolve_shapes(description.inputs, given | requested).items():
            if shape != given[name]:
                message = f"--shape makes {name} {in_words(shape)}, but the given input is {in_words(given[name])}."
                raise InputError(message, "Leave out --shape: an input has its own.")
        return given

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

    def estimate(self, machine: Machine) -> Prediction:
        engine = self.engine
        if self.description is None:
            raise NoEstimate(
                f"Reading a {engine.suffix} file needs devprof's extra `{engine.name}`, which is not installed.",
                f"Install devprof with it: {install_command(engine.name)}",
            )
        settings: Mapping[str, str] = engine.settings.changed(self.settings)
        return prediction_of(self.description.estimate(machine, self.shapes, settings), machine)
