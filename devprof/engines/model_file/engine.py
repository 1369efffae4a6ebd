"""The description of an engine that runs model files. All else in this folder is the same for each engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from devprof.engines.ledger_spec import InferenceRow
from devprof.engines.model_file.description import ModelDescription
from devprof.engines.model_file.settings import SettingSpecs
from devprof.engines.setting_search import SettingChange

# From the settings, the model's file name and the number of threads to the lines that set them.
SnippetWriter = Callable[[Mapping[str, str], str, int], list[str]]
# The lines of Python that find the files beside a script, or in the working folder for lines that are in no file.
PYTHON_FOLDER = ("import os", "folder = os.path.dirname(globals().get('__file__', ''))")


class Wheel(NamedTuple):
    """One of the engine's official wheels, and the path of the library inside it."""

    platform: str
    sha256: str
    member: str


class Conversion(NamedTuple):
    """A run that converts a model on the target.

    A run with `settings` leaves the first of `files`, and may leave the others. Later runs take `then` as their
    settings, and the `model` among those files.
    """

    settings: Mapping[str, str]
    files: tuple[str, ...]
    then: Mapping[str, str]
    model: str | None = None


class Tuning(NamedTuple):
    """The changes that `shrink` may try for an engine, and the code that applies them.

    `conversion` takes the settings and the stem of the model's name.
    """

    changes: tuple[SettingChange, ...]
    conversion: Callable[[Mapping[str, str], str], Conversion]
    in_c: SnippetWriter
    in_python: SnippetWriter


@dataclass(frozen=True, kw_only=True)
class ModelEngine:
    """An engine that runs model files: its reader, settings and library.

    `name` is that of its extra, of its file in firmware_hooks/runner, and of the engine in a result.
    """

    name: str
    title: str
    suffix: str
    # It takes the signatures to run, and raises ImportError without the extra. None for a format that has no reader.
    read: Callable[[Path, tuple[str, ...]], ModelDescription] | None
    has_signatures: bool = False
    settings: SettingSpecs
    tuning: Tuning
    package: str
    version: str
    # By `Isa.machine`.
    wheels: Mapping[str, Wheel]
    library: str
    # By `Isa.machine`, the bytes of RSS that Python, numpy and the engine's package take beyond the runner.
    # `scripts/benchmark from-python` measures them.
    python_bytes: Mapping[str, int]
    profiles_layers: bool = False
    # The ledger's row for the large blocks that an inference allocates, under these settings.
    inference_row: Callable[[Mapping[str, str]], InferenceRow] = lambda settings: InferenceRow.KERNEL_SCRATCH
