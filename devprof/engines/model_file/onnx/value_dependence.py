"""Finds the inputs whose values decide the size of some tensor."""

from collections import ChainMap
from collections.abc import Sequence
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorProto

from devprof.engines.model_file.onnx.parse import branches_of, initializer_names

# The inputs of the model from which a tensor's values come.
_Sources = frozenset[str]

_OF_SHAPE_ALONE = {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike", "SequenceLength"}
_ALL = range(32)
# For each operator, the places of the inputs whose values decide what it allocates.
_DECIDING: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Pad", "TopK", "Compress", "OneHot", "Upsample", "DFT"), (1,)),
    **dict.fromkeys(("Split", "SplitToSequence", "CenterCropPad", "AffineGrid", "Col2Im"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "NonZero", "Unique", "ImageDecoder"), (0,)),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("Range", "NonMaxSuppression", "BeamSearch", "WhisperBeamSearch", "GreedySearch"), _ALL),
    **dict.fromkeys(("Sampling", "RemovePadding"), _ALL),
    "GroupQueryAttention": (6,),
    "If": (0,),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}


class Dependence(NamedTuple):
    """The inputs whose values decide sizes, and the kinds of operator at which they do."""

    inputs: set[str]
    operators: set[str]


def _follow(graph: GraphProto, sources: ChainMap[str, _Sources], found: Dependence) -> list[_Sources]:
    """Adds what a graph's nodes depend on to `found`, and returns the sources of its outputs."""
    for node in graph.node:
        read = [sources.get(name, _Sources()) for name in node.input]
        deciding = _Sources().union(*(read[place] for place in _DECIDING.get(node.op_type, ()) if place < len(read)))
        written = _Sources().union(*read)
        for branch in branches_of(node):
            results = _follow_branch(node, branch, read, sources, found)
            written = written.union(*results)
            if node.op_type == "Loop" and results:  # the body's first output says whether to go on
                deciding |= results[0]
        if deciding:
            found.inputs.update(deciding)
            found.operators.add(node.op_type)
        if node.op_type not in _OF_SHAPE_ALONE:
            sources.update(dict.fromkeys(node.output, written))
    return [sources.get(info.name, _Sources()) for info in graph.output]


def _follow_branch(
    node: NodeProto, branch: GraphProto, read: Sequence[_Sources], outer: ChainMap[str, _Sources], found: Dependence
) -> list[_Sources]:
    """Follows a branch or a body. A loop's is followed again while what it carries gains sources."""
    given = dict(zip((info.name for info in reversed(branch.input)), reversed(read), strict=False))
    while True:
        results = _follow(branch, outer.new_child(dict(given)), found)
        carried = zip((info.name for info in branch.input[1:]), results, strict=False) if node.op_type == "Loop" else ()
        more = given | {name: given.get(name, _Sources()) | result for name, result in carried}
        if more == given:
            return results
        given = more


def dependence_of(graph: GraphProto) -> Dependence:
    """Returns what the sizes in a model depend on. A string's own size is its value."""
    initializers = initializer_names(graph)
    inputs = [info for info in graph.input if info.name not in initializers]
    sources = {info.name: frozenset({info.name}) for info in inputs}
    found = Dependence({info.name for info in inputs if info.type.tensor_type.elem_type == TensorProto.STRING}, set())
    _follow(graph, ChainMap(sources), found)
    return found
