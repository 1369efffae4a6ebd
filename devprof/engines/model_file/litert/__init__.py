"""LiteRT, which runs .tflite files."""

from pathlib import Path

from devprof.engines.interface import Engine, ModelOptions, Network
from devprof.engines.model_file import unsupported_formats
from devprof.errors import InputError

_SUFFIX = ".tflite"


def _open(path: Path) -> Network | None:
    if unsupported_formats.first_bytes(path)[4:8] != b"TFL3":
        return None
    from devprof.engines.model_file.litert.engine import LITERT
    from devprof.engines.model_file.network import open_model

    return open_model(LITERT, path.absolute(), ModelOptions())


def _objection(path: Path) -> InputError | None:
    if path.suffix.lower() != _SUFFIX or not path.is_file():
        return None
    damaged = InputError(
        f"{path} is damaged, or is no LiteRT model: it lacks the mark TFL3.", "Convert or copy it again."
    )
    return unsupported_formats.not_a_model(path) or damaged


ENGINE = Engine(open=_open, objection=_objection, estimates="a .tflite file", suffix=_SUFFIX)
