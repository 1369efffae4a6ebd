"""Call stacks, and the sites that are named after them."""

import math
from collections.abc import Iterable
from typing import Literal

from devprof.base.documents import StoredFile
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


class Frame(Value, frozen=True, kw_only=True):
    """A function in a stack, with the line from which it called the next. One that has no name is `module+0x1234`."""

    function: str
    source: str | None = None
    module: str | None = None


class Stack(Value, frozen=True, kw_only=True):
    """What one call stack held, as `stacks.json` has it. `frames` begin with the outermost; the rest have none.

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
    """The contents of `stacks.json`, which `Result.stacks_file` names."""

    stacks: tuple[Stack, ...] = ()


STACKS = StoredFile("file of stacks", Stacks)
