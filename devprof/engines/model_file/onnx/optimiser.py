"""Puts a graph through the optimiser's passes, in the engine's order."""

from devprof.engines.model_file.onnx import fusions, precision
from devprof.engines.model_file.onnx.editable_graph import EditableGraph
from devprof.engines.model_file.onnx.graph import SizedGraph
from devprof.engines.model_file.onnx.nchwc import transform_to_nchwc
from devprof.engines.model_file.onnx.processors import Processor

# From this version on, the fused operator is a standard one, and so belongs to the basic level.
_OPSET_WITH_NORMALISATION = 17


def _basic(graph: EditableGraph) -> None:
    fusions.drop_identities(graph)
    fusions.fold_constants(graph)
    fusions.fold_into_convolutions(graph)
    fusions.fuse_biases(graph)


def optimised(source: SizedGraph, level: str, processor: Processor, *, fuses_patterns: bool = True) -> EditableGraph:
    """Returns the graph as the engine's optimiser leaves it at this level.

    Without `fuses_patterns`, the functions that an exporter has decomposed are taken to go unrecognised.
    """
    is_basic, is_extended = level != "disable", level in ("extended", "all")
    graph = EditableGraph(source)
    fusions.decompose_functions(graph)
    if is_basic:
        _basic(graph)
    if fuses_patterns and (is_extended or (is_basic and source.opset >= _OPSET_WITH_NORMALISATION)):
        fusions.fuse_normalisations(graph)
    is_widened = not processor.computes_in_half and precision.widen_half_precision(graph)
    if is_widened and is_basic:
        _basic(graph)
    if is_extended and not is_widened:
        precision.fuse_quantized_operators(graph, takes_signed=processor.takes_signed)
        precision.fuse_integer_products(graph)
        if fuses_patterns:
            fusions.fuse_decomposed_functions(graph)
        fusions.fuse_followers(graph)
        fusions.fuse_operands(graph)
    if level == "all":
        if processor.block:
            transform_to_nchwc(graph, processor.block)
        fusions.fuse_residuals(graph)
    return graph
