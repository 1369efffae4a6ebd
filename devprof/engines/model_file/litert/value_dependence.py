"""Finds the inputs whose values decide the size of some tensor."""

from collections.abc import Sequence

from devprof.engines.model_file.litert.dynamic_shapes import SHAPE_INPUTS
from devprof.engines.model_file.litert.graph import LiteFile, LiteOperator
from devprof.engines.model_file.litert.shapes import DATA_DEPENDENT

# The positions of the inputs from which a tensor's values come.
_Sources = frozenset[int]

_OF_SHAPE_ALONE = ("SHAPE", "RANK", "ZEROS_LIKE")
# A slice has its size apart from its start. Which branch runs decides what is allocated.
_DECIDING = {**SHAPE_INPUTS, "SLICE": (2,), "IF": (0,), "STABLEHLO_CASE": (0,)}
_MOST_NESTING = 8


def _deciding(operator: LiteOperator) -> Sequence[int]:
    """Returns the tensors whose values decide what an operator allocates."""
    if operator.kind in DATA_DEPENDENT or operator.kind.startswith("Flex"):
        return operator.given_inputs
    return [index for place, index in enumerate(operator.given_inputs) if place in _DECIDING.get(operator.kind, ())]


def _followed(file: LiteFile, index: int, given: Sequence[_Sources], depth: int) -> _Sources:
    graph, found = file.graphs[index], _Sources()
    sources = dict(zip(graph.inputs, given, strict=False))
    for operator in graph.operators:
        read = [sources.get(tensor, _Sources()) for tensor in operator.given_inputs]
        everything = _Sources().union(*read)
        found = found.union(*(sources.get(tensor, ()) for tensor in _deciding(operator)))
        if operator.calls and everything and depth < _MOST_NESTING:
            # A loop's own counter decides nothing, unless the body makes tensors grow from turn to turn.
            arguments = read[1:] if operator.kind == "IF" else read
            for callee in operator.calls:
                found |= _followed(file, callee, arguments, depth + 1)
                if operator.kind == "WHILE" and _may_grow(file, callee):
                    found |= everything
        if operator.kind not in _OF_SHAPE_ALONE:
            sources.update(dict.fromkeys(operator.outputs, everything))
    return found


def _may_grow(file: LiteFile, body: int) -> bool:
    """Returns whether a loop's body joins something to a tensor whose length is open."""
    graph = file.graphs[body]
    joined = [graph.writers[index] for index in graph.outputs if index in graph.writers]
    return any(
        operator.kind in ("CONCATENATION", "PAD", "TILE") and min(graph.tensors[operator.outputs[0]].signature) < 0
        for operator in joined
        if graph.tensors[operator.outputs[0]].signature
    )


def deciding_inputs(file: LiteFile, index: int) -> list[int]:
    """Returns the positions of those inputs of a graph on whose values a size depends. A string's own size does."""
    graph = file.graphs[index]
    found = _followed(file, index, [frozenset({place}) for place in range(len(graph.inputs))], 0)
    texts = {place for place, tensor in enumerate(graph.inputs) if graph.tensors[tensor].element == "string"}
    return sorted(found | texts)
