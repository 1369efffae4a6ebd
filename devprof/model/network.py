"""A network as it was estimated, announced and measured: its buffers and layers."""

from collections.abc import Iterable
from typing import Literal

from devprof.base import ranges
from devprof.model.value import Share, Value

# An entry of a page table. 32-bit ARM has two of four bytes for each page: the hardware's and the kernel's.
_ENTRY_BYTES = 8
# The upper levels of a process's tables, and the partly used ones around its program, libraries and stack.
_TABLE_PAGES_PER_PROCESS = 12


def page_table_bytes(mapped_bytes: int, page_bytes: int = 4096, processes: int = 1) -> int:
    """Estimates the bytes of page tables for this much mapped memory."""
    return mapped_bytes // page_bytes * _ENTRY_BYTES + processes * _TABLE_PAGES_PER_PROCESS * page_bytes


def huge_page_bytes(page_bytes: int) -> int:
    """Returns the bytes of a transparent huge page, which is all that one page of a page table maps."""
    return page_bytes // _ENTRY_BYTES * page_bytes


class Announced(Value, frozen=True, kw_only=True):
    """What the binary said that it would allocate. Its line is rounded to `tolerance_bytes` either way."""

    bytes: int
    origin: Literal["program", "hooks"]
    tolerance_bytes: int = 0
    line: str | None = None


class Unresolved(Value, frozen=True, kw_only=True):
    """An allocation whose size the source alone does not give."""

    name: str
    site: str
    source: str
    reason: str
    persistent: bool = True


class Activations(Value, frozen=True, kw_only=True):
    """The layers' outputs: as float32 with no reuse, quantized, as allocated, and the most alive at once."""

    float32_bytes: int
    quantized_bytes: int
    reused_bytes: int
    live_peak_bytes: int


class Estimate(Value, frozen=True, kw_only=True):
    """The host's figures. `persistent_bytes` is None if a buffer is unresolved; `resolved_bytes` sums the rest.

    `rss_bytes` is the sum of `rss_parts`, and may be off by `tolerance_bytes` either way. A language model may take
    `long_prompt_bytes` more once a prompt fills its context.
    """

    persistent_bytes: int | None
    resolved_bytes: int = 0
    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    temporary_bytes: int | None = None
    weights_bytes: int | None = None
    activations: Activations | None = None
    unresolved: tuple[Unresolved, ...] = ()
    rss_parts: tuple[Share, ...] = ()
    baseline: Literal["measured", "default"] | None = None
    tolerance_bytes: int | None = None
    long_prompt_bytes: int = 0

    @property
    def total_bytes(self) -> int | None:
        """The predicted RSS with its page tables, in bytes."""
        return self.rss_bytes and self.rss_bytes + page_table_bytes(self.rss_bytes)


class Buffer(Value, frozen=True, kw_only=True):
    """One of the network's buffers, as each witness saw it.

    Those that a program names may overlap, as `address` shows. `idle_ranges` are the first 1,000 stretches that
    inference never touched, each as its start and end offset. With `end_written`, it changed the bytes that come
    after the buffer's last whole page.
    """

    name: str
    kind: str = "scratch"
    phase: str = "init"
    site: str | None = None
    type: str | None = None
    persistent: bool = True
    estimated_bytes: int | None = None
    announced_bytes: int | None = None
    measured_bytes: int | None = None
    resident_bytes: int | None = None
    touched_bytes: int | None = None
    per_thread_bytes: int = 0
    layers: tuple[str, ...] = ()
    address: int | None = None
    idle_ranges: tuple[tuple[int, int], ...] = ()
    end_written: bool = False


def overlap_bytes(buffers: Iterable[Buffer]) -> int:
    """Returns the bytes that a sum of the persistent buffers' sizes counts more than once."""
    return ranges.overlap(
        (buffer.address, buffer.address + (buffer.measured_bytes or 0))
        for buffer in buffers
        if buffer.persistent and buffer.address is not None
    )


class Layer(Value, frozen=True, kw_only=True):
    """One output of a layer. It is written at step `first_step` and last read at `last_step`.

    It starts `offset` bytes into its `buffer`.
    """

    name: str
    output_bytes: int | None = None
    buffer: str | None = None
    type: str | None = None
    shape: tuple[int, ...] | None = None
    reuses: bool = False
    first_step: int | None = None
    last_step: int | None = None
    live_bytes: int | None = None
    estimated_temporary_bytes: int | None = None
    temporary_bytes: int | None = None
    allocations: int | None = None
    seconds: float | None = None
    offset: int | None = None


class EngineUse(Value, frozen=True, kw_only=True):
    """The engine that runs a model, with the settings that the user gave it.

    `seconds` is the quickest steady inference. `statistics` are the runner's and the engine's own figures.
    """

    name: str
    version: str
    settings: dict[str, str] = {}
    seconds: float | None = None
    statistics: dict[str, int] = {}


class Largest(Value, frozen=True, kw_only=True):
    """The largest value of a model's open dimension that surely fits, or 0 if none does.

    `limited_by` says what rules out more: the `memory`, or the `model`, which cannot be sized for it.
    """

    name: str
    value: int
    limited_by: Literal["memory", "model"] = "memory"
