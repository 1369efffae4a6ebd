"""Finds the arrays of fixed size in Blueoil's kernels that are too small for a layer."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.program import Callee
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    child,
    declarators,
    first_child,
    text,
)
from devprof.engines.blueoil.cpp.values import CppValue, Instance, Integer
from devprof.engines.blueoil.reader.summarise import name_of
from devprof.engines.blueoil.reader.trace import Trace

_WORD_BITS = 32
_THRESHOLDS_PER_CHANNEL = 4
_COLUMN_BLOCK = 256


class _Layer(NamedTuple):
    """What a layer's call says of it. A number that the source does not give is 0."""

    name: str
    function: str
    inputs: int
    outputs: int
    kernel_area: int
    pixels: int
    has_thresholds: bool
    tensors: int


class _Array(NamedTuple):
    """An array that the function `kernel` or its file declares, and the length that a call of `layers` needs of it."""

    name: str
    kernel: str
    layers: tuple[str, ...]
    length: Callable[[_Layer], int]


def _if_pointwise(length: Callable[[_Layer], int]) -> Callable[[_Layer], int]:
    return lambda layer: length(layer) if layer.kernel_area == 1 else 0


def _partial_sums(layer: _Layer) -> int:
    return layer.kernel_area * layer.outputs * min(layer.pixels, _COLUMN_BLOCK) if layer.kernel_area == 9 else 0


_BINARY = ("func_QuantizedConv2D", "func_QuantizedConv2DWithThreshold")
_TILING = "QuantizedConv2DTiling"
_BATCH_NORM = "func_BatchNormalization"
_ARRAYS = (
    # With AVX, a 1x1 convolution keeps each word of its kernel twice. The generator allows for it once.
    _Array("nk", _TILING, _BINARY, _if_pointwise(lambda layer: 2 * layer.outputs * (layer.inputs // _WORD_BITS))),
    _Array("nksum_ary", _TILING, _BINARY, _if_pointwise(lambda layer: layer.outputs)),
    _Array("in_buf", _TILING, _BINARY, _if_pointwise(lambda layer: layer.inputs // _WORD_BITS)),
    _Array("tmp", "func_AveragePool", ("func_AveragePool",), lambda layer: layer.inputs),
    # The rest are those of the older releases.
    *(
        _Array(name, _TILING, _BINARY, lambda layer: layer.outputs * layer.has_thresholds)
        for name in ("buf_th0", "buf_th1", "buf_th2", "buf_flg")
    ),
    _Array("buf_th", _TILING, _BINARY, lambda layer: _THRESHOLDS_PER_CHANNEL * layer.outputs * layer.has_thresholds),
    *(_Array(name, _BATCH_NORM, (_BATCH_NORM,), lambda layer: layer.outputs) for name in ("scale", "shift")),
    _Array("buf", "conv3x3_kn2row", ("func_Conv2D",), _partial_sums),
    _Array("output_index", "func_Split", ("func_Split",), lambda layer: layer.tensors),
)


class ArrayOverrun(NamedTuple):
    """A layer that needs more elements than the array at `site` has. `source` is the line that declares it."""

    array: str
    site: str
    source: str
    layer: str
    function: str
    length: int
    needed: int


def _numbers(parameters: Mapping[str, CppValue]) -> dict[str, int]:
    inner = parameters.get("normal_conv_params")
    fields = inner.fields if isinstance(inner, Instance) else parameters
    return {name: value.value for name, value in fields.items() if isinstance(value, Integer)}


def _layers(trace: Trace) -> Iterator[_Layer]:
    written = [view.first_step for view in trace.graph.views]
    for number, step in enumerate(trace.graph.steps):
        function = text(child(first_child(step.statement), "function"))
        if not any(function in array.layers for array in _ARRAYS):
            continue
        given, tensor = _numbers(trace.parameters.get(number, {})), trace.tensors.get(step.output.name)
        yield _Layer(
            step.output.name,
            function,
            inputs=given.get("input_channels") or given.get("kernel_depth", 0),
            outputs=given.get("output_channels") or (tensor.shape[-1] if tensor and tensor.shape else 0),
            kernel_area=given.get("kernel_height", 0) * given.get("kernel_width", 0),
            pixels=given.get("input_height", 0) * given.get("input_width", 0),
            has_thresholds=function.endswith("WithThreshold"),
            tensors=written.count(number) if function == "func_Split" else 1,
        )


def _variable(function: Declaration, name: str) -> Declarator | None:
    """Returns the local variable that the first mention of a name in a function declares, if it does declare one."""
    body, mention = function.body, re.search(rf"\b{name}\b", text(function.body))
    if body is None or mention is None:
        return None
    node = body.descendant_for_byte_range(body.start_byte + mention.start(), body.start_byte + mention.end())
    while node is not None and node.type != "declaration":
        node = node.parent
    return next((part for part in (declarators(node) if node else ()) if part.name == name), None)


def _evaluate(trace: Trace, callee: Callee, expression: Node) -> CppValue:
    """Returns the value of a constant expression in a function, which may use the function's earlier constants."""
    constants = {}
    for name in identifiers(text(expression)):
        local = _variable(callee.function, name)
        if local and local.value and local.value.end_byte <= expression.start_byte:
            constants[name] = _evaluate(trace, callee, local.value)
    with trace.interpreter.state.inside(callee.function, callee.unit, constants):
        return trace.interpreter.evaluate(expression)


def _declarations(trace: Trace, array: _Array, callee: Callee) -> Iterator[tuple[Node, int]]:
    """Yields where an array is declared, in a kernel or at the top of its file, and its length."""
    document, body = callee.function.document, callee.function.body
    if body is None or array.name not in identifiers(text(body)):
        return
    for block in trace.allocations:
        if block.phase == "static" and block.site.document is document and name_of(block) == array.name:
            if (length := _static_length(trace, callee, block.site.node)) is not None:
                yield block.site.node, length
            return
    part = _variable(callee.function, array.name)
    if part and part.layer("array") and (size := child(part.layers[-1], "size")):
        value = _evaluate(trace, callee, size)
        if isinstance(value, Integer):
            yield size, value.value


def _static_length(trace: Trace, callee: Callee, call: Node) -> int | None:
    """Returns the count in `make_unique<T[]>(count)`."""
    count = first_child(child(call, "arguments"))
    value = _evaluate(trace, callee, count) if count else None
    return value.value if isinstance(value, Integer) else None


def array_overruns(trace: Trace) -> list[ArrayOverrun]:
    """Returns the worst overrun of each array.

    An array goes by its name and its kernel's, and its length is read from the source. So an edit elsewhere in the
    kernel does not hide an overrun, and one that makes the array long enough ends it.
    """
    layers, found = list(_layers(trace)), {}
    for array in _ARRAYS:
        layer = max((layer for layer in layers if layer.function in array.layers), key=array.length, default=None)
        if layer is None or not (needed := array.length(layer)):
            continue
        for callee in map(Callee._make, trace.program.definitions.get(array.kernel, ())):
            document = callee.function.document
            for node, length in _declarations(trace, array, callee):
                if needed > length:
                    site, source = document.site(node), document.view.file.line_at(document.offset(node))
                    found[array.name] = ArrayOverrun(
                        array.name, site, source, layer.name, layer.function, length, needed
                    )
    return list(found.values())
