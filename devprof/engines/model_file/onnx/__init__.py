"""ONNX Runtime, which runs .onnx and .ort files."""

from pathlib import Path

from devprof.engines.interface import Engine, ModelOptions, Network
from devprof.engines.model_file import unsupported_formats
from devprof.errors import InputError

_SUFFIX, _ORT_SUFFIX = ".onnx", ".ort"


def _has_suffix(path: Path, *suffixes: str) -> bool:
    return path.suffix.lower() in suffixes and path.is_file()


def _open(path: Path) -> Network | None:
    """Opens a .ort file by its mark, and a .onnx file by its name, since that format has no mark."""
    is_ort = unsupported_formats.first_bytes(path)[4:8] == b"ORTM"
    if not is_ort and (not _has_suffix(path, _SUFFIX) or unsupported_formats.not_a_model(path)):
        return None
    if is_ort and not _has_suffix(path, _ORT_SUFFIX):
        raise InputError(
            f"{path} is in ONNX Runtime's own format, which the engine tells by the file's name.",
            f"Rename it to {path.stem}{_ORT_SUFFIX}.",
        )
    from devprof.engines.model_file.network import open_model
    from devprof.engines.model_file.onnx.engine import ONNX_RUNTIME, ORT_FORMAT

    return open_model(ORT_FORMAT if is_ort else ONNX_RUNTIME, path.absolute(), ModelOptions())


def _objection(path: Path) -> InputError | None:
    if not _has_suffix(path, _SUFFIX, _ORT_SUFFIX):
        return unsupported_formats.for_another_engine(path)
    damaged = InputError(
        f"{path} is damaged, or is no .ort model: it lacks the mark ORTM.", "Convert or copy it again."
    )
    return unsupported_formats.not_a_model(path) or damaged


ENGINE = Engine(open=_open, objection=_objection, estimates="a .onnx file", suffix=_SUFFIX)
