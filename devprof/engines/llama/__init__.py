"""llama.cpp, which runs .gguf files."""

from pathlib import Path

from devprof.engines.interface import Engine, ModelOptions, Network
from devprof.engines.model_file import unsupported_formats
from devprof.errors import InputError

SUFFIX = ".gguf"
MAGIC = b"GGUF"


def _open(path: Path) -> Network | None:
    if not unsupported_formats.first_bytes(path).startswith(MAGIC):
        return None
    from devprof.engines.llama.network import open_model

    return open_model(path.absolute(), ModelOptions())


def _objection(path: Path) -> InputError | None:
    if path.suffix.lower() != SUFFIX or not path.is_file():
        return None
    unmarked = InputError(f"{path} is not a GGUF file: it does not begin with GGUF.", "Copy or download it again.")
    return unsupported_formats.not_a_model(path) or unmarked


ENGINE = Engine(open=_open, objection=_objection, estimates="a .gguf file", suffix=SUFFIX)
