"""The outline of a project: its layers, kernels and buffers for one target. A `Range` is of the text of `network`."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from devprof.base.ranges import Range
from devprof.engines.blueoil.cpp.macros import Macro
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.kernels import KernelKind, KnownKernel
from devprof.engines.blueoil.shrink.planning.requirements import KernelCall, KernelConfig, Role, ScratchRequirement
from devprof.model import Buffer

_HEIGHT_AXES = {"NHWC": 1, "ChHWBCl": 1, "HWChBCl": 0}


class CannotShrink(Exception):
    """The project cannot be shrunk. The text says why, and what to do."""


class LayerOutput(Struct, frozen=True):
    """A view that step `first` writes and step `last` is the last to read.

    `start` is the expression for its memory.
    """

    name: str
    buffer: str
    bytes: int
    shape: tuple[int, ...]
    layout: str
    element: str
    first: int
    last: int
    start: Range

    @property
    def height_axis(self) -> int | None:
        """The index of the axis that counts rows, or None unless the view is one image."""
        if self.layout == "NHWC" and self.shape[0] != 1:
            return None
        return _HEIGHT_AXES.get(self.layout)

    @property
    def height(self) -> int:
        return self.shape[self.height_axis or 0]

    @property
    def planes(self) -> int:
        """The number of separate stretches in which a row lies. ChHWBCl has one for each word of channels."""
        return self.shape[0] if self.height_axis else 1


class BufferArgument(NamedTuple):
    """The expression by which run() gives a buffer to a kernel."""

    buffer: str
    place: Range


class Operation(Struct, frozen=True):
    """One step of run(). `kernel` and `call` are given if it is a call of a kernel that is recognised.

    It `follows_directly` if run() only declares views and sets parameters between it and the step before. It
    `has_other_tensors` if an operand is neither a layer's output nor a constant for all pixels.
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
    has_other_tensors: bool = False

    @property
    def kind(self) -> KernelKind | None:
        return self.kernel.kind if self.kernel else None

    def requirements(self, config: KernelConfig, call: KernelCall | None = None) -> dict[str, ScratchRequirement]:
        """Returns the scratch for the layer, or for a `call` on a part of it, by the buffer that provides it."""
        if self.kernel is None or self.kernel.requirements is None or self.call is None:
            return {}
        found = {}
        for requirement in self.kernel.requirements(call or self.call, config):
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


class ResultCopy(NamedTuple):
    """The statement at the end of run() that copies all of the last layer's output to the caller's `destination`."""

    view: str
    statement: Range
    destination: Range


class Outline(Struct, frozen=True):
    """The layers, kernels and buffers of a project for one target, which is all that shrinking works from.

    `condition` tells the compiler that a build is for this target, and `macros` are those of its command line.
    `buffers` are all that outlast init(). Each of those
    is `movable`, or else `unmovable` says why not. `not_in_place` has a reason for each kernel that might have worked
    in place, had it been recognised.
    """

    trace: Trace
    network: SourceFile
    arch: str
    condition: str
    config: KernelConfig
    threads_can_vary: bool
    outputs: Mapping[str, LayerOutput]
    operations: tuple[Operation, ...]
    buffers: tuple[Buffer, ...]
    movable: Mapping[str, Movable]
    unmovable: Mapping[str, str]
    not_in_place: tuple[str, ...]
    macros: Mapping[str, Macro] = {}
    result_copy: ResultCopy | None = None

    def text(self, place: Range) -> str:
        return self.network.text[place[0] : place[1]]
