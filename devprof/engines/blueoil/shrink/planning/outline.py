"""The outline of a project: its layers, kernels and buffers for one target. A `Range` is of the text of `network`."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from devprof.base.ranges import Range
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.kernels import KernelKind, KnownKernel
from devprof.engines.blueoil.shrink.planning.requirements import KernelCall, KernelConfig, Role, ScratchRequirement
from devprof.model import Buffer


class CannotShrink(Exception):
    """The project cannot be shrunk. The text says why, and what to do."""


class LayerOutput(Struct, frozen=True):
    """A view that step `first` writes and step `last` is the last to read.

    `start` is the expression for its memory, and `height` the number in its shape, if no other view has that shape.
    """

    name: str
    buffer: str
    bytes: int
    shape: tuple[int, ...]
    layout: str
    element: str
    view_type: str
    first: int
    last: int
    start: Range
    height: Range | None


class BufferArgument(NamedTuple):
    """The expression by which run() gives a buffer to a kernel."""

    buffer: str
    place: Range


class Operation(Struct, frozen=True):
    """One step of run(). `kernel` and `call` are given if it is a call of a kernel that is recognised.

    It `follows_directly` if there are only declarations between it and the step before.
    """

    name: str
    function: str
    statement: Range
    arguments: tuple[Range, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    buffer_arguments: Mapping[Role, BufferArgument]
    follows_directly: bool
    kernel: KnownKernel | None = None
    call: KernelCall | None = None

    @property
    def kind(self) -> KernelKind | None:
        return self.kernel.kind if self.kernel else None

    def requirements(self, config: KernelConfig, parts: int = 1) -> dict[str, ScratchRequirement]:
        """Returns the scratch for one of so many `parts` of the layer, by the name of the buffer that provides it."""
        if self.kernel is None or self.kernel.requirements is None or self.call is None:
            return {}
        found = {}
        for requirement in self.kernel.requirements(self.call.part(parts), config):
            if requirement.static:
                found[requirement.static] = requirement
            elif requirement.role in self.buffer_arguments:
                found[self.buffer_arguments[requirement.role].buffer] = requirement
        return found


class Movable(Struct, frozen=True):
    """A buffer that the arena can replace, and the statement or definition in `file` that makes it."""

    element: str
    file: SourceFile
    made_at: Range
    is_static: bool


class Outline(Struct, frozen=True):
    """The layers, kernels and buffers of a project for one target, which is all that shrinking works from.

    `condition` tells the compiler that a build is for this target. `buffers` are all that outlast init(). Each of those
    is `movable`, or else `unmovable` says why not. `not_in_place` has a reason for each kernel that might have worked
    in place, had it been recognised.
    """

    trace: Trace
    network: SourceFile
    arch: str
    isa_macro: str
    condition: str
    config: KernelConfig
    threads_can_vary: bool
    outputs: Mapping[str, LayerOutput]
    operations: tuple[Operation, ...]
    buffers: tuple[Buffer, ...]
    movable: Mapping[str, Movable]
    unmovable: Mapping[str, str]
    not_in_place: tuple[str, ...]

    def text(self, place: Range) -> str:
        return self.network.text[place[0] : place[1]]
