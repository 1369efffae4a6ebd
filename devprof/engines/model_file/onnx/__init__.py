"""ONNX Runtime, which runs .onnx files."""

from pathlib import Path

from devprof.engines.interface import Engine, ModelOptions, Network
from devprof.engines.model_file import unsupported_formats
from devprof.errors import InputError

_SUFFIX = ".onnx"


def _has_suffix(path: Path) -> bool:
    """Returns whether a file is named as an ONNX model. The format has no mark in its first bytes."""
    return path.suffix.lower() == _SUFFIX and path.is_file()


def _open(path: Path) -> Network | None:
    if not _has_suffix(path) or unsupported_formats.not_a_model(path):
        return None
    from devprof.engines.model_file.network import open_model
    from devprof.engines.model_file.onnx.engine import ONNX_RUNTIME

    return open_model(ONNX_RUNTIME, path.absolute(), ModelOptions())


def _objection(path: Path) -> InputError | None:
    return unsupported_formats.not_a_model(path) if _has_suffix(path) else unsupported_formats.for_another_engine(path)


ENGINE = Engine(open=_open, objection=_objection, estimates="a .onnx file", suffix=_SUFFIX)
