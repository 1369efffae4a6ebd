"""Makes a model into a program: the runner, the engine's library, and the model's files."""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path

from devprof.base.files import file_sha256
from devprof.base.progress import Task
from devprof.base.text import listing
from devprof.engines.interface import Machine, Preparer, Program
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.model_file.prediction import python_finding
from devprof.errors import InputError
from devprof.model import Build, Code, Finding

# With --duration the runner goes on until it is stopped.
_FOR_EVER = "1e9"


def _check_pass_through(model: OpenedModel, library: Path) -> None:
    """Raises InputError for a passed-through key that the engine does not know, and so would ignore.

    A key that it knows is a string in its library.
    """
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for key in model.engine.settings.unchecked(model.settings):
            if content.find(key.encode() + b"\0") < 0:
                raise InputError(f"This {model.engine.title} has no setting {key!r}.", "Check its spelling.")


def _findings(model: OpenedModel, machine: Machine) -> Iterator[Finding]:
    if model.description is None:  # any other has it from its estimate
        yield from python_finding(model.engine, machine)
    for key in model.engine.settings.files(model.settings):
        if model.settings[key] not in model.options.files:
            message = (
                f"{model.settings[key]} does not exist, so each run makes it anew, and takes more than one that finds "
                "it. `devprof shrink` hands over one that was made on the target."
            )
            yield Finding.of(Code.CACHE_MADE_IN_RUN, message)
    if names := model.made_up_sizes:
        message = (
            f"The size of the model's tensors depends on the values of {listing(names)}, which were made up. So this "
            "run gives no verdict. Give the largest real input with --input, or several with --inputs."
        )
        yield Finding.of(Code.SIZES_FROM_MADE_UP_VALUES, message)
    elif model.description and not model.options.inputs:
        inputs = model.description.inputs
        if ones := [spec.name for spec in inputs if spec.element.endswith(("int32", "int64")) and not spec.index_limit]:
            yield Finding.of(Code.INPUTS_ASSUMED, f"Every value of {listing(ones)} is 1. Give real ones with --input.")


class RunnerPreparer(Preparer):
    """Builds the runner for a target, and lists the library and the files that go with it."""

    compiles = True
    links_statically = False
    repeats = True

    def __init__(self, model: OpenedModel) -> None:
        self._model = model

    def _arguments(self, machine: Machine) -> tuple[str, ...]:
        model = self._model
        arguments = [f"../lib/{model.engine.library}", f"./{model.path.name}", "--threads", str(machine.threads)]
        for key, value in model.settings_on_board.items():
            arguments += ["--set", key, value]
        for name in model.options.signatures:
            arguments += ["--signature", name]
        for name, parts in model.tables.items():
            for start, end in parts:
                arguments += ["--table", name, f"{start}+{end - start}"]
        if model.options.until_stopped:
            arguments += ["--seconds", _FOR_EVER]
        if model.options.unloads:
            arguments.append("--unload")
        return tuple(arguments)

    def prepare(self, machine: Machine, task: Task) -> Program:
        # An estimate needs none of these.
        from devprof.build import firmware
        from devprof.build.toolchain import find_toolchain
        from devprof.engines.model_file.library import library_for

        model = self._model
        toolchain = find_toolchain(machine.toolchain, machine.arch.isa)
        library = library_for(model.engine, model.options.library, machine.arch.isa, task)
        _check_pass_through(model, library)
        runner = firmware.model_runner(toolchain, model.engine.name)
        sha256 = file_sha256(runner)
        stripped = firmware.stripped(toolchain, runner, sha256)
        return Program(
            runner,
            Build(sha256=sha256, elf=str(runner), stripped_elf=str(stripped), compiler=toolchain.version),
            stripped=stripped,
            arguments=self._arguments(machine),
            files=model.files,
            libraries={model.engine.library: library},
            source_root=firmware.source_folder(),
            findings=tuple(_findings(model, machine)),
        )

    def sources(self) -> Mapping[str, Path]:
        return {"model": self._model.path}
