"""The changes that a plan makes, and the slots that the arena then needs."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from devprof.engines.blueoil.shrink.planning.bands import Band, BandedLayer
from devprof.engines.blueoil.shrink.planning.outline import LayerOutput, Operation, Outline
from devprof.engines.blueoil.shrink.planning.requirements import KernelConfig, ScratchRequirement
from devprof.engines.simulation.arena.layout import Slot

StepName = Literal["scratch", "arena", "in-place", "bands", "staging"]
STEPS: tuple[StepName, ...] = ("scratch", "arena", "in-place", "bands", "staging")
# These are taken only where they make the arena smaller.
REFINEMENTS: tuple[StepName, ...] = ("in-place", "bands", "staging")


class Changes(Struct, frozen=True):
    """The buffers that the arena replaces, and the refinements that are made.

    `column_block` is the pixels that a float convolution takes at a time, if not as many as generated. The
    `limited` steps run on no more threads than were planned for; the scratch of all others serves any number.
    """

    moved: frozenset[str]
    refinements: frozenset[StepName] = frozenset()
    bands: tuple[Band, ...] = ()
    column_block: int | None = None
    limited: frozenset[int] = frozenset()
    writes_to_caller: bool = False

    def without(self, *steps: StepName) -> "Changes":
        return replace(
            self,
            refinements=self.refinements.difference(steps),
            bands=() if "bands" in steps else self.bands,
            writes_to_caller=self.writes_to_caller and "staging" not in steps,
        )

    def band_at(self, step: int) -> Band | None:
        return next((band for band in self.bands if band.holds(step)), None)

    def config(self, outline: Outline) -> KernelConfig:
        return replace(outline.config, column_block=self.column_block)

    def scratch_bytes(self, outline: Outline, step: int, requirement: ScratchRequirement) -> int:
        return requirement.bytes_for(outline.config.threads if step in self.limited else requirement.most_threads)

    def is_the_callers(self, outline: Outline, name: str) -> bool:
        """Whether a layer's output is written straight to the array that run() was given for it."""
        return self.writes_to_caller and name == outline.operations[-1].name


def scratch_name(operation: Operation, requirement: ScratchRequirement) -> str:
    return f"{operation.name}_{requirement.role}"


def gathered_name(operation: Operation) -> str:
    return f"{operation.name}_input_rows"


def scattered_name(operation: Operation) -> str:
    return f"{operation.name}_output_rows"


def _lies_as_staged(output: LayerOutput) -> bool:
    """Whether an output is in the order that the AVX and NEON kernels work in.

    With one word of channels, both orders are.
    """
    return output.layout == "ChHWBCl" or (output.layout == "HWChBCl" and output.shape[2] == 1)


class SlotMaker:
    """Makes the slots of one target, step by step."""

    def __init__(self, outline: Outline, changes: Changes) -> None:
        self._outline, self._changes, self._config = outline, changes, changes.config(outline)
        self._slots: dict[str, Slot] = {}
        # For the present step: the slot that starts with just the rows which the kernel is given, of each tensor.
        self._given: dict[str, str] = {}

    def _add(self, slot: Slot, tensor: str | None = None) -> None:
        self._slots[slot.name] = slot
        if tensor:
            self._given[tensor] = slot.name

    def _dying_input(self, operation: Operation, step: int) -> str | None:
        """Returns an input that the layer may overwrite as it goes."""
        if "in-place" not in self._changes.refinements or operation.kind not in ("pixelwise", "elementwise"):
            return None
        outputs = self._outline.outputs
        for name in operation.inputs:
            is_alike = name in self._given and outputs[name].shape == outputs[operation.name].shape
            if is_alike and self._slots[name].last == step:
                return name
        return None

    def _staged(self, operation: Operation, whole: ScratchRequirement) -> str | None:
        """Returns the slot of the layer's own input or output, if the kernel can work there instead of in a copy."""
        if "staging" not in self._changes.refinements or self._config.simd == "plain":
            return None
        for name in {"device_input": operation.inputs, "device_output": operation.outputs}.get(whole.role, ()):
            tensor = self._outline.outputs.get(name)
            if tensor and name in self._given and tensor.bytes == whole.bytes and _lies_as_staged(tensor):
                return self._given[name]
        return None

    def _add_scratch(self, operation: Operation, step: int, layer: BandedLayer | None = None) -> None:
        whole = requirements = operation.requirements(self._config)
        if layer and whole and operation.call:
            call = operation.call.on_rows(layer.reads.most, layer.writes.most, layer.writes.height)
            requirements = operation.requirements(self._config, call)
        for buffer, requirement in requirements.items():
            if buffer in self._changes.moved and requirement.bytes:
                size = self._changes.scratch_bytes(self._outline, step, requirement)
                if shares := self._staged(operation, whole[buffer]):
                    size = self._slots[shares].bytes
                self._add(Slot(scratch_name(operation, requirement), size, step, step, shares))

    def _whole_slot(self, output: LayerOutput) -> Slot | None:
        if output.buffer not in self._changes.moved or self._changes.is_the_callers(self._outline, output.name):
            return None
        reader = self._changes.band_at(output.last)
        return Slot(output.name, output.bytes, output.first, reader.last if reader else output.last)

    def _add_whole_step(self, step: int) -> None:
        operation = self._outline.operations[step]
        self._given = {name: name for name in operation.inputs if name in self._slots}
        for output in filter(None, map(self._outline.outputs.get, operation.outputs)):
            if slot := self._whole_slot(output):
                self._add(slot._replace(shares=self._dying_input(operation, step)), output.name)
        self._add_scratch(operation, step)

    def _add_banded_step(self, band: Band, layer: BandedLayer) -> None:
        step, operation = layer.step, self._outline.operations[layer.step]
        self._given = {}
        for given in (self._outline.outputs[name] for name in operation.inputs):
            if layer.gathered:
                size = given.bytes // given.height * layer.reads.most
                self._add(Slot(gathered_name(operation), size, step, step), given.name)
            elif band.holds(given.first) and (layer.compacted or band.layer(given.first).writes == layer.reads):
                self._given[given.name] = given.name
        output = self._outline.outputs[operation.name]
        size = output.bytes // output.height * layer.writes.most
        if step < band.last:
            self._add(Slot(output.name, size, step, output.last, self._dying_input(operation, step)), output.name)
        elif layer.scattered:
            self._add(Slot(scattered_name(operation), size, step, step), output.name)
        self._add_scratch(operation, step, layer)

    def slots_inside(self, band: Band) -> list[Slot]:
        """Returns the slots that each turn of a band's loop fills anew."""
        earlier = len(self._slots)
        for layer in band.layers:
            self._add_banded_step(band, layer)
        return list(self._slots.values())[earlier:]

    def _steps(self) -> Iterator[int | Band]:
        for step in range(len(self._outline.operations)):
            band = self._changes.band_at(step)
            if band is None or band.first == step:
                yield band or step

    def slots(self) -> list[Slot]:
        for step in self._steps():
            if isinstance(step, int):
                self._add_whole_step(step)
                continue
            # The result fills from the first turn of the loop on, and outlasts it.
            if slot := self._whole_slot(self._outline.outputs[self._outline.operations[step.last].name]):
                self._add(slot._replace(first=step.first, last=max(slot.last, step.last + 1)))
            self.slots_inside(step)
        return list(self._slots.values())
