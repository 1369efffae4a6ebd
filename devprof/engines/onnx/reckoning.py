"""The peak of RSS for a graph whose tensors have their sizes."""

from collections.abc import Mapping

from devprof.engines import terms
from devprof.engines.interface import Machine
from devprof.engines.models.description import Reckoning
from devprof.engines.onnx.graph import SizedGraph
from devprof.engines.onnx.layers import layers_of

_MIB = 1 << 20


def reckon_graph(graph: SizedGraph, machine: Machine, settings: Mapping[str, str]) -> Reckoning:
    layers, activations = layers_of(graph)
    weights = sum(tensor.bytes for tensor in graph.stored)
    parts = {
        terms.ENGINE_CODE: 18 * _MIB,
        terms.LIBRARIES: 3 * _MIB,
        terms.ENGINE_STATE: 9 * _MIB,
        terms.WEIGHTS_COPIED: weights,
        terms.FREED: weights // 2,
        terms.ARENA: 2 * activations.reused_bytes if activations else 0,
        terms.INPUTS_AND_OUTPUTS: sum(tensor.bytes for tensor in graph.inputs),
    }
    tolerance = sum(parts.values()) // 3
    return Reckoning(parts, tolerance, weights, layers, activations=activations, unresolved=tuple(graph.unresolved))
