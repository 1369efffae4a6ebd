"""What an engine says of itself in order to run model files. All else in this folder is the same for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from devprof.engines.ledger_spec import InferenceRow
from devprof.engines.model_file.description import ModelDescription
from devprof.engines.model_file.settings import SettingSpecs

# From the settings, the model's file name and the number of threads to the lines that set them.
SnippetWriter = Callable[[Mapping[str, str], str, int], list[str]]


class Wheel(NamedTuple):
    """One of the makers' wheels, and the path of the library inside it."""

    platform: str
    sha256: str
    member: str


class SettingChange(NamedTuple):
    """A change of settings that `shrink` tries. Of the moves of one `group`, only one can be made."""

    name: str
    group: str
    settings: Mapping[str, str]
    description: str
    # It works only with the files of a conversion.
    converts: bool = False


class Conversion(NamedTuple):
    """A run with `settings` leaves `files`. Later runs take `then` as their settings, and the `model` among those."""

    settings: Mapping[str, str]
    files: tuple[str, ...]
    then: Mapping[str, str]
    model: str | None = None


class Tuning(NamedTuple):
    """What `shrink` needs. `conversion` takes the settings and the model's stem; `snippets` its file and threads."""

    changes: tuple[SettingChange, ...]
    conversion: Callable[[Mapping[str, str], str], Conversion]
    in_c: SnippetWriter
    in_python: SnippetWriter


@dataclass(frozen=True, kw_only=True)
class ModelEngine:
    """`name` is that of its extra, of its file in firmware_hooks/runner, and of the engine in a result."""

    name: str
    title: str
    suffix: str
    # Raises ImportError without the extra.
    read: Callable[[Path], ModelDescription]
    settings: SettingSpecs
    tuning: Tuning
    package: str
    version: str
    # By `Isa.machine`.
    wheels: Mapping[str, Wheel]
    library: str
    profiles_layers: bool = False
    # The ledger's row for the large blocks that an inference allocates, under these settings.
    inference_row: Callable[[Mapping[str, str]], InferenceRow] = lambda settings: InferenceRow.KERNEL_SCRATCH
