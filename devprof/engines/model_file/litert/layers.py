"""The tensors that a graph's operators write, with their lifetimes and places."""

import itertools
from collections.abc import Iterator

from devprof.base import ranges
from devprof.engines.model_file.litert.graph import ABSENT, SizedSubgraph
from devprof.engines.model_file.litert.plan import GraphPlan, delegated_expansions
from devprof.engines.simulation.arena.layout import Slot
from devprof.model import Activations, Layer, RowId

_FLOAT32_BYTES = 4


def _last_step(sized: SizedSubgraph, index: int, first: int) -> int:
    if index in sized.graph.outputs:
        return len(sized.graph.operators) - 1
    return max([first, *(reader.index for reader in sized.graph.readers.get(index, ()))])


def _activations(sized: SizedSubgraph) -> Iterator[tuple[int, int]]:
    """Yields each tensor of known size that is computed from the inputs, with the step that writes it."""
    for operator in sized.operators:
        yield from ((index, operator.index) for index in operator.outputs if not sized.graph.is_weight(index))


def _live_bytes(sized: SizedSubgraph) -> list[int]:
    """Returns the live bytes at each step, as if the operators ran in the file's order and none in place."""
    changes = [0] * (len(sized.graph.operators) + 1)
    for index, first in _activations(sized):
        changes[first] += sized.bytes(index)
        changes[_last_step(sized, index, first) + 1] -= sized.bytes(index)
    return list(itertools.accumulate(changes))


def _places(plan: GraphPlan) -> dict[str, tuple[Slot, int]]:
    """Returns each slot with its offset. XNNPACK's workspace is counted on from the end of LiteRT's own arena."""
    places = {slot.name: (slot, plan.arena.offsets[slot.name]) for slot in plan.arena.slots}
    for operator in delegated_expansions(plan):  # their slots are never written
        places.pop(str(operator.outputs[0]), None)
    for workspace in plan.workspaces.values():
        for slot in workspace.slots:
            places[slot.name] = slot, plan.arena.least_bytes + workspace.offsets[slot.name]
    return places


def _row_outside_arena(sized: SizedSubgraph, index: int) -> RowId | None:
    """Returns the row of a tensor that has no slot, or None if it is never made, as when it is fused away."""
    if index in sized.graph.outputs:
        return RowId.INPUTS_AND_OUTPUTS
    if sized.has_own_block(index):
        return RowId.TENSORS
    return RowId.WEIGHTS_COPIED if sized.graph.is_weight(index) else None


def layers_of(plan: GraphPlan) -> tuple[Layer, ...]:
    """Returns a layer for each tensor that an operator writes, in the file's order."""
    sized, places, live = plan.sized, _places(plan), _live_bytes(plan.sized)
    layers = []
    for operator in sized.graph.operators:
        for index in operator.outputs:
            if index == ABSENT:
                continue
            slot, offset = places.get(str(index), (None, None))
            row = RowId.ARENA if slot else _row_outside_arena(sized, index)
            is_known = index in sized.shapes
            layers.append(
                Layer(
                    name=sized.graph.tensors[index].name or f"tensor {index}",
                    type=sized.element(index),
                    shape=sized.shapes.get(index),
                    output_bytes=sized.bytes(index) if is_known else None,
                    first_step=operator.index,
                    last_step=_last_step(sized, index, operator.index),
                    live_bytes=live[operator.index] if is_known else None,
                    buffer=row and row.label,
                    offset=offset,
                    reuses=bool(slot and slot.shares),
                )
            )
    return tuple(layers)


def activations_of(plan: GraphPlan) -> Activations:
    """Returns the total bytes of the activations, with and without reuse."""
    sized = plan.sized
    tensors = [index for index, _ in _activations(sized)]
    workspace = max((layout.least_bytes for layout in plan.workspaces.values()), default=0)
    outside = sum(sized.bytes(index) for index in tensors if _row_outside_arena(sized, index))
    written = ranges.length(ranges.union(itertools.chain(*plan.writes.values())))
    return Activations(
        float32_bytes=_FLOAT32_BYTES * sum(map(sized.count, tensors)),
        quantized_bytes=sum(map(sized.bytes, tensors)),
        reused_bytes=written + workspace + outside,
        live_peak_bytes=max(_live_bytes(sized)),
    )
