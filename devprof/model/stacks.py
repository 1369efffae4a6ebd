"""Call stacks, and the sites that are named after them."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from devprof.base.documents import JsonObject, StoredFile
from devprof.model.value import Value

# The start of a `device` that is a dma-buf. The name of its exporter follows, if that is known.
DMA_BUF = "dmabuf:"


class Site(Value, frozen=True, kw_only=True):
    """The live heap blocks, or the direct mappings, of one place in the code.

    It is named by the first frame of their stacks that is past containers and thin wrappers. One without a
    `function` ends a list that was cut, and stands for all the rest. `resident_bytes` is given if the site held as
    much when RSS peaked. `device` is set for mappings of a device, to its path, or of a dma-buf. Python's small objects
    are sampled, so `bytes` may be off by `error_bytes` either way, and by more in at most one run of 20.
    """

    function: str | None
    source: str | None
    module: str | None
    bytes: int
    blocks: int
    resident_bytes: int | None = None
    device: str | None = None
    error_bytes: int = 0


def combined_error(errors: Iterable[int]) -> int:
    """Returns the error of a sum of independent samples."""
    return round(math.hypot(*errors))


class Frame(Value, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """A function in a stack, with the line from which it called the next. One that has no name is `module+0x1234`."""

    function: str
    source: str | None = None
    module: str | None = None


class Stack(Value, frozen=True, kw_only=True, omit_defaults=True):
    """What one call stack held. `frames` begin with the outermost; the rest have none.

    `bytes` and `blocks` are from the peak of the process's heap, and so 0 for a mapping. `requested_bytes` and
    `resident_bytes` are from the peak of its RSS, and None where there is no snapshot of that. `site` is the index of
    the frame that names it. `process` is set in a job that has several. A mapping of a `device`, as in `Site`, has its
    `requested_bytes` from the peak of such mappings.
    """

    frames: tuple[Frame, ...]
    kind: Literal["heap", "mapping"] = "heap"
    bytes: int = 0
    blocks: int = 0
    requested_bytes: int | None = None
    resident_bytes: int | None = None
    site: int | None = None
    process: str | None = None
    device: str | None = None


class Stacks(Value, frozen=True, kw_only=True):
    """The contents of `stacks.json`, which `Result.stacks_file` names. It is a tree that has each frame once.

    Each of the `calls` is the index of its caller among them, or -1, and that of its frame among `frames`. Each of
    the `leaves` is the index of a stack's innermost call, or -1, and that stack without its frames.
    """

    frames: tuple[Frame, ...] = ()
    calls: tuple[tuple[int, int], ...] = ()
    leaves: tuple[tuple[int, Stack], ...] = ()

    def __post_init__(self) -> None:
        for index, (caller, frame) in enumerate(self.calls):
            if not (-1 <= caller < index and 0 <= frame < len(self.frames)):
                raise ValueError(f"call {index} has no caller or no frame")
        if not all(-1 <= call < len(self.calls) for call, _ in self.leaves):
            raise ValueError("a stack has no call")

    @classmethod
    def of(cls, stacks: Iterable[Stack]) -> "Stacks":
        """Returns the tree of some stacks."""
        frames: dict[Frame, int] = {}
        calls: dict[tuple[int, int], int] = {}
        leaves = []
        for stack in stacks:
            call = -1
            for frame in stack.frames:
                call = calls.setdefault((call, frames.setdefault(frame, len(frames))), len(calls))
            leaves.append((call, replace(stack, frames=())))
        return cls(frames=tuple(frames), calls=tuple(calls), leaves=tuple(leaves))

    def _path(self, call: int) -> Iterator[Frame]:
        while call >= 0:
            call, frame = self.calls[call]
            yield self.frames[frame]

    @property
    def stacks(self) -> tuple[Stack, ...]:
        """Each stack with its frames."""
        return tuple(replace(stack, frames=tuple(self._path(call))[::-1]) for call, stack in self.leaves)


def _as_tree(document: JsonObject) -> JsonObject:
    """Migrates format 1, which lists every frame of every stack."""
    tree: JsonObject = msgspec.to_builtins(Stacks.of(msgspec.convert(document.get("stacks", ()), tuple[Stack, ...])))
    return tree


STACKS = StoredFile("file of stacks", Stacks, (_as_tree,), is_compact=True)
