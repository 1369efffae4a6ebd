"""Opens a GGUF model as a network, which the user's own llama.cpp runs."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from devprof.base.files import write_file
from devprof.base.progress import Task
from devprof.engines.interface import (
    Case,
    Feed,
    Feeder,
    InstalledProgram,
    Machine,
    ModelOptions,
    Network,
    Preparer,
    Program,
)
from devprof.engines.llama.build import PROGRAMS, LlamaBuild, backends
from devprof.engines.llama.command import Help, memory_arguments, prompt_of, run_arguments
from devprof.engines.llama.header import model_name
from devprof.engines.llama.model import OpenedModel
from devprof.engines.llama_log import PATTERNS
from devprof.engines.plain import open_program
from devprof.engines.prediction import Prediction
from devprof.engines.shrinking import Shrinker


class LlamaPreparer(Preparer):
    """Puts the model beside the user's build of llama.cpp, or beside the board's own."""

    reads_help = True

    def __init__(self, model: OpenedModel) -> None:
        self._model, self._program = model, model.options.program
        self._own = open_program(self._program.resolve()).preparer if self._program else None
        self.prebuilt = self._own.prebuilt if self._own else None

    def prepare(self, machine: Machine, task: Task) -> Program | InstalledProgram:
        if self._own is None or self._program is None:
            return InstalledProgram(PROGRAMS[0], PROGRAMS[1:], self._model.files)
        program = self._own.prepare(machine, task)
        assert isinstance(program, Program)
        # ggml looks for its backends beside the program, and in the working folder.
        loaded = {} if machine.is_host else {path.name: path for path in backends(self._program)}
        return dataclasses.replace(program, files=loaded | self._model.files)

    def arguments_from_help(self, help_text: str, machine: Machine) -> tuple[str, ...]:
        model, flags = self._model, Help(help_text, self._program.name if self._program else "llama.cpp")
        flags.check_program()
        return (
            *("--model", f"./{model.parts[0].path.name}"),
            *memory_arguments(model.run_settings(model.build(machine)), flags),
            *run_arguments(flags, machine.threads, until_stopped=model.options.until_stopped),
        )

    def sources(self) -> Mapping[str, Path]:
        return self._model.files


class _PromptFeeder(Feeder):
    """Writes a prompt of the length that the settings give."""

    def __init__(self, model: OpenedModel) -> None:
        self._model = model

    def feed(self, case: Case, prediction: Prediction | None, scratch: Path) -> Feed:
        tokens, path = self._model.run_settings(LlamaBuild()).prompt, scratch / "prompt.txt"
        write_file(path, prompt_of(self._model.hyperparameters, tokens))
        return Feed((path,), arguments=("--file",), suffix=".txt")


def _network(model: OpenedModel) -> Network:
    def shrinker() -> Shrinker:
        from devprof.engines.llama.shrinker import llama_shrinker

        return llama_shrinker(model)

    return Network(
        name=model_name(model.path),
        preparer=LlamaPreparer(model),
        estimator=model,
        patterns=PATTERNS,
        feeder=_PromptFeeder(model),
        shrinker=shrinker,
        configure=lambda options: _network(OpenedModel(model.path, options, model.parts)),
        choices=model.choices,
        ledger_spec=lambda: model.ledger_spec,
    )


def open_model(path: Path, options: ModelOptions) -> Network:
    return _network(OpenedModel(path, options))
