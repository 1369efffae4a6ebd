"""Puts a graph through the optimiser's passes, in the engine's order."""

from devprof.engines.model_file.onnx import fusions, precision
from devprof.engines.model_file.onnx.editable_graph import GraphDraft
from devprof.engines.model_file.onnx.graph import SizedGraph
from devprof.engines.model_file.onnx.nchwc import block_channels
from devprof.engines.model_file.onnx.processors import Processor

# From this version on, the fused operator is a standard one, and so belongs to the basic level.
_OPSET_WITH_NORMALISATION = 17


def _basic(draft: GraphDraft) -> None:
    fusions.drop_idle_operators(draft)
    fusions.fold_constants(draft)
    fusions.fold_into_convolutions(draft)
    fusions.fuse_biases(draft)


def optimised(graph: SizedGraph, level: str, processor: Processor, *, fuses_patterns: bool = True) -> GraphDraft:
    """Without `fuses_patterns`, the functions that an exporter has spelled out are taken to go unrecognised."""
    is_basic, is_extended = level != "disable", level in ("extended", "all")
    draft = GraphDraft(graph)
    fusions.spell_out_functions(draft)
    if is_basic:
        _basic(draft)
    if fuses_patterns and (is_extended or (is_basic and graph.opset >= _OPSET_WITH_NORMALISATION)):
        fusions.fuse_normalisations(draft)
    is_widened = not processor.computes_in_half and precision.widen_half_precision(draft)
    if is_widened and is_basic:
        _basic(draft)
    if is_extended and not is_widened:
        precision.fuse_quantized_operators(draft, takes_signed=processor.takes_signed)
        precision.fuse_integer_products(draft)
        if fuses_patterns:
            fusions.fuse_spelled_out_functions(draft)
        fusions.fuse_followers(draft)
        fusions.fuse_operands(draft)
    if level == "all":
        if processor.block:
            block_channels(draft, processor.block)
        fusions.fuse_residuals(draft)
    return draft
