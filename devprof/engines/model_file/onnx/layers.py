"""The tensors that the file's operators write, with their lifetimes, before the engine has fused any."""

from collections import defaultdict
from typing import NamedTuple

from devprof.engines.model_file.onnx.graph import OnnxNode, OnnxTensor, SizedGraph, element_name
from devprof.engines.model_file.onnx.pattern import MemoryPattern
from devprof.model import Activations, Layer, RowId

_FLOAT32_BYTES = 4


class _Lifetime(NamedTuple):
    tensor: OnnxTensor
    writer: OnnxNode
    last_step: int


def _lifetimes(graph: SizedGraph) -> list[_Lifetime]:
    last_steps = {tensor: node.step for node in graph.nodes for tensor in (*node.inputs, *node.outputs)}
    last_steps.update(dict.fromkeys(graph.outputs, max(last_steps.values(), default=0)))
    return [
        _Lifetime(tensor, node, last_steps[tensor])
        for node in graph.nodes
        for tensor in node.outputs
        if tensor.name and not tensor.constant and tensor.value is None
    ]


def _laid_out(lifetimes: list[_Lifetime]) -> tuple[MemoryPattern, dict[int, int]]:
    """Returns the tensors' places in one block, and the bytes that are alive at each step."""
    starting, ending = defaultdict(list), defaultdict(list)
    for lifetime in lifetimes:
        starting[lifetime.writer.step].append(lifetime.tensor)
        ending[lifetime.last_step].append(lifetime.tensor)
    pattern, live_at, live = MemoryPattern(), {}, 0
    for step in sorted(starting.keys() | ending.keys()):
        for tensor in starting[step]:
            pattern.place(tensor, tensor.bytes)
            live += tensor.bytes
        live_at[step] = live
        for tensor in ending[step]:
            pattern.release(tensor)
            live -= tensor.bytes
    return pattern, live_at


def layers_of(graph: SizedGraph) -> tuple[tuple[Layer, ...], Activations | None]:
    """Returns a layer for each computed tensor, and the total bytes of the activations.

    Offsets, live bytes and the totals are given only if every tensor has a size.
    """
    lifetimes = _lifetimes(graph)
    pattern, live_at = _laid_out(lifetimes)
    is_whole = not graph.unresolved
    layers = tuple(
        Layer(
            name=tensor.name,
            type=element_name(tensor.element) if tensor.sized else None,
            shape=tensor.shape if tensor.sized else None,
            output_bytes=tensor.bytes if tensor.sized else None,
            first_step=writer.step,
            last_step=last_step,
            live_bytes=live_at[writer.step] if is_whole else None,
            buffer=RowId.ARENA.label,
            offset=pattern.offsets[tensor] if is_whole and tensor.sized else None,
        )
        for tensor, writer, last_step in lifetimes
    )
    if not is_whole or not layers:
        return layers, None
    return layers, Activations(
        float32_bytes=_FLOAT32_BYTES * sum(lifetime.tensor.count for lifetime in lifetimes),
        quantized_bytes=sum(lifetime.tensor.bytes for lifetime in lifetimes),
        reused_bytes=pattern.size,
        live_peak_bytes=max(live_at.values()),
    )
