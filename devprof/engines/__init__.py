"""The engines that run networks. An engine is one module with an `ENGINE`, and one line in the list here."""

import functools
import importlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import InputError

if TYPE_CHECKING:
    from devprof.engines.interface import Engine, Network

# The first that can open a path gets it.
ENGINES = (
    "devprof.engines.blueoil",
    "devprof.engines.llama",
    "devprof.engines.model_file.litert",
    "devprof.engines.model_file.onnx",
    "devprof.engines.plain",
)


@functools.cache
def _engines() -> list["Engine"]:
    return [importlib.import_module(name).ENGINE for name in ENGINES]


def find_network(path: Path) -> "Network | None":
    """Returns the network at a path, opened by the first engine that can, or None."""
    for engine in _engines():
        if network := engine.open(path):
            return network
    return None


def open_network(path: Path) -> "Network":
    """Opens the network at a path, or raises InputError with what is wrong with it."""
    if network := find_network(path):
        return network
    raise _objection(path, _engines())


def _objection(path: Path, engines: list["Engine"]) -> InputError:
    for engine in engines:
        if objection := engine.objection(path):
            return objection
    return _not_a_project(path)


def open_project(path: Path) -> "Network":
    """Opens a network that can be estimated: one that is more than a finished program."""
    network = find_network(path)
    if network is None:
        raise _objection(path, [engine for engine in _engines() if engine.estimates])
    if network.estimator is None:
        raise _not_a_project(path)
    return network


def _not_a_project(path: Path) -> InputError:
    wanted = ", or ".join(engine.estimates for engine in _engines() if engine.estimates)
    if not path.exists():
        return InputError(f"{path} is not a project folder or a model: it does not exist.", "Check the path.")
    return InputError(f"{path} is not a project folder or a model.", f"Give {wanted}.")


def job_name(file_name: str) -> str:
    for engine in _engines():
        if engine.suffix and file_name.endswith(engine.suffix):
            return file_name.removesuffix(engine.suffix)
    return file_name


def default_patterns() -> OutputPatterns:
    """Returns the output patterns for a saved log that comes without its project."""
    return next((engine.patterns for engine in _engines() if engine.patterns), OutputPatterns())


def patterns_for_program(file_name: str) -> OutputPatterns:
    """Returns the output patterns for a finished program.

    Under any name it may be an engine's own, or a script that starts one.
    """
    patterns = default_patterns()
    if patterns.file_name and re.fullmatch(patterns.file_name, file_name):
        return patterns
    return patterns.unmistakable or OutputPatterns()


def example() -> Path:
    """Returns the path of the bundled example."""
    return next(engine.example for engine in _engines() if engine.example)
