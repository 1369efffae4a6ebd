"""Finds the labels that rounding could give, by running a quantized model on the host for the scores behind them.

Processors round quantized kernels differently. Where two scores nearly tie, that changes the label, and in a
segmentation it can change a whole region.
"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devprof.engines.model_file.litert.graph import LiteFile, LiteGraph, LiteSignature

_KEEPING_LABELS = ("RESHAPE", "CAST", "SQUEEZE", "EXPAND_DIMS")
# Each of two scores may be off by the 4 steps that the runner allows a quantized output.
_TIE_STEPS = 8
_MOST_TIES = 6


def _scores_behind(graph: LiteGraph, output: int) -> tuple[int, int] | None:
    """Returns the tensor of 8-bit scores of which an output is the ARG_MAX, and the axis; or None for any other."""
    writer = graph.writers.get(output)
    for _ in graph.operators:
        if writer and writer.kind in _KEEPING_LABELS:
            writer = graph.writers.get(writer.inputs[0])
    if writer is None or writer.kind != "ARG_MAX" or len(writer.given_inputs) != 2:
        return None
    scores, axis = writer.inputs[0], graph.tensors[writer.inputs[1]].values
    if (source := graph.writers.get(scores)) and source.kind == "DEQUANTIZE":
        scores = source.inputs[0]
    is_quantized = graph.tensors[scores].element in ("int8", "uint8") and graph.tensors[scores].scales
    return (scores, int(axis[0])) if is_quantized and axis else None


def _run(path: Path, file: LiteFile, signature: LiteSignature, inputs: Sequence[NDArray[Any]]) -> Any:
    """Returns an interpreter that has run one signature, and still has every tensor."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType  # type: ignore[import-untyped]

    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(
            str(path), experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True
        )
    if signature.key:
        interpreter.get_signature_runner(signature.key)(**dict(zip(signature.input_names, inputs, strict=True)))
        return interpreter
    tensors = list(zip(file.graphs[signature.graph].inputs, inputs, strict=True))
    for index, array in tensors:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in tensors:
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return interpreter


def _tied(scores: NDArray[Any], axis: int) -> NDArray[Any]:
    """Returns a row for each label, with the best label and those whose scores tie with it."""
    rows = np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis]).astype(np.int16)
    best = np.argsort(-rows, axis=1, kind="stable")[:, :_MOST_TIES]
    ranked = np.take_along_axis(rows, best, axis=1)
    is_tied = ranked >= ranked[:, :1] - _TIE_STEPS
    return np.where(is_tied, best, best[:, :1])[:, : is_tied.sum(axis=1).max(initial=1)]


def tied_labels(
    path: Path, file: LiteFile, signature: LiteSignature, inputs: Sequence[NDArray[Any]]
) -> Mapping[int, NDArray[Any]]:
    """Returns the tied labels of a signature's outputs, by their positions. Without them, labels must simply match."""
    graph = file.graphs[signature.graph]
    behind = {place: found for place, index in enumerate(graph.outputs) if (found := _scores_behind(graph, index))}
    if not behind:
        return {}
    try:
        interpreter = _run(path, file, signature, inputs)
        return {
            place: _tied(interpreter.get_tensor(scores, signature.graph), axis)
            for place, (scores, axis) in behind.items()
        }
    except (ImportError, MemoryError, RuntimeError, ValueError):
        return {}
