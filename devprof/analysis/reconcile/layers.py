"""Pairs the layers of the estimate, the debug-info string and the run."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from devprof.capture.hooks import Capture, DebugInfo
from devprof.capture.records import LayerRecord, LayerRunRecord
from devprof.model import Layer


def _announced(layer: Layer | None, record: LayerRecord) -> Layer:
    """Returns a layer with the size that the target's compiler computed, which replaces that of the estimate."""
    if layer is None:
        buffer = record.reuses or record.owns
        layer = Layer(name=record.name, type=record.type, buffer=buffer, reuses=bool(record.reuses))
    return replace(layer, output_bytes=record.bytes)


def _timed(layer: Layer, steps: list[LayerRunRecord]) -> Layer:
    return replace(
        layer,
        seconds=sum(step.nanoseconds for step in steps) / len(steps) / 1e9,
        allocations=max(step.allocations for step in steps),
        temporary_bytes=max(step.extra for step in steps),
    )


def merge_layers(estimated: Sequence[Layer], capture: Capture, info: DebugInfo | None) -> tuple[Layer, ...]:
    """Returns each layer with its size from the debug-info string, and its time and allocations from the run."""
    layers = {layer.name: layer for layer in estimated}
    if info:
        for record in info.layers:
            layers[record.name] = _announced(layers.get(record.name), record)
    steps_by_layer: dict[str, list[LayerRunRecord]] = defaultdict(list)
    for step in capture.all(LayerRunRecord):
        steps_by_layer[step.layer].append(step)
    # A model's runner knows a layer only by its place in the file.
    by_place = {f"#{layer.first_step}": layer.name for layer in reversed(estimated)}
    for marked, steps in steps_by_layer.items():
        name = marked if marked in layers else by_place.get(marked, marked)
        layers[name] = _timed(layers.get(name, Layer(name=name)), steps)
    return tuple(layers.values())
