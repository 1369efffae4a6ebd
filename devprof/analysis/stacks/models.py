"""Tells which of an application's stacks are a model's. firmware_hooks/hooks/models.c has the method."""

import posixpath
import re

from devprof.analysis.stacks.stack_namer import NamedStack
from devprof.capture.profiles import ModelTie
from devprof.model import Frame

_ENGINE_LIBRARY = re.compile(r"litert|tflite|tensorflow|onnxruntime", re.IGNORECASE)
_ENGINE_FUNCTION = re.compile(r"(tflite|litert|onnxruntime|onnx|Ort|OrtApis|ruy)::|TfLite|LiteRt|xnn_")


def engine_of(path: str) -> str:
    """Returns the name of the engine that runs a model file."""
    return "onnx" if posixpath.splitext(path)[1] in (".onnx", ".ort") else "litert"


def _is_engines(frame: Frame) -> bool:
    return bool(_ENGINE_LIBRARY.search(frame.module or "") or _ENGINE_FUNCTION.match(frame.function))


def model_of(stack: NamedStack, tie: ModelTie | None) -> str | None:
    """Returns the path of the model whose memory a stack's is: an engine allocated it, or it holds the file."""
    return tie.path if tie and (tie.is_file or any(map(_is_engines, stack.frames))) else None


def loading_line(stack: NamedStack) -> str | None:
    """Returns the application's line from which a stack enters the engine."""
    if stack.site is None:
        return None
    entry = next((index for index, frame in enumerate(stack.frames) if _is_engines(frame)), len(stack.frames))
    return next((frame.source for frame in reversed(stack.frames[: min(entry, stack.site + 1)]) if frame.source), None)
