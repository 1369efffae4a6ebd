"""A job's memory at its peak, who holds it, and whether it fits."""

from typing import Literal

from devprof.model.stacks import Site
from devprof.model.value import Share, Value

# The name of the ledger's row for devprof's own memory. Stored results have it, so it cannot change.
HOOKS_ROW = "devprof hooks"


class Holder(Value, frozen=True, kw_only=True):
    """One of the largest owners of a job's memory. `bytes` is resident, and None if only `requested_bytes` is known.

    A `row` is a row of the ledger, or what is left of one. The `rest` ends the list, and stands for all others.
    """

    name: str
    kind: Literal["site", "mapping", "buffer", "row", "process", "rest"]
    bytes: int | None
    requested_bytes: int | None = None
    source: str | None = None


class Phase(Value, frozen=True, kw_only=True):
    """The heap during a phase, and RSS at its end."""

    name: str
    heap_bytes: int
    peak_heap_bytes: int
    allocations: int
    requested_bytes: int
    rss_bytes: int | None = None


class Heap(Value, frozen=True, kw_only=True):
    """Bytes requested from the malloc family and new. If not `complete`, the peak is that seen before a crash.

    `sites` are from the heap's own peak, and `mappings` from that of RSS. `at_exit` is what the program held when
    it ended, or was killed.
    """

    peak_bytes: int
    complete: bool = True
    allocations: int | None = None
    mapped_peak_bytes: int | None = None
    phases: tuple[Phase, ...] = ()
    sites: tuple[Site, ...] = ()
    at_exit: tuple[Site, ...] = ()
    mappings: tuple[Site, ...] = ()


class LedgerRow(Value, frozen=True, kw_only=True):
    """`anonymous_bytes` and `file_bytes` add up to `bytes`, as do `private_bytes` and `shared_bytes`."""

    name: str
    bytes: int
    group: str = "other"
    anonymous_bytes: int = 0
    file_bytes: int = 0
    private_bytes: int = 0
    shared_bytes: int = 0


class Rss(Value, frozen=True, kw_only=True):
    """Resident memory at its peak. The ledger adds up to `peak_bytes`; device memory lies outside it."""

    peak_bytes: int
    source: str
    ledger: tuple[LedgerRow, ...] = ()
    phase: str | None = None
    anonymous_bytes: int | None = None
    huge_page_bytes: int | None = None
    kernel_peak_bytes: int | None = None
    control_peak_bytes: int | None = None
    device_mappings: tuple[Share, ...] = ()


class JobMemory(Value, frozen=True, kw_only=True):
    """The whole job at its peak: every process, a shared page once, and none of devprof's own memory.

    `rss_bytes` and `swap_bytes` are from the moment at which their sum was highest. The others are each at their
    own peak, and `anonymous_bytes` includes what was in swap. `shared_bytes` is shared memory and mapped files that
    lie in RAM. `ram_file_bytes` is by how much such memory rose on the whole board, mapped or not. Unless `complete`,
    the job was not watched to its end, and took at least this much.
    """

    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    swap_bytes: int | None = None
    heap_bytes: int | None = None
    shared_bytes: int | None = None
    page_table_bytes: int | None = None
    ram_file_bytes: int | None = None
    complete: bool = True


class Process(Value, frozen=True, kw_only=True):
    """One process of a job, at its own peak. A forked one's heap is what it allocated itself."""

    pid: int
    command: str
    peak_rss_bytes: int | None = None
    peak_heap_bytes: int | None = None
    sites: tuple[Site, ...] = ()


class Fit(Value, frozen=True, kw_only=True):
    """Whether the whole job fits in the memory that the kernel will give it, and in the budget.

    `needed_bytes` is the figure that was held against `limit`. `needs` are the parts of what the kernel must find,
    and `gives` the signed parts of what it has. Of the job's memory, it can drop `droppable_bytes` and read them
    again. A `tight` fit is so near the edge that another run may fail.
    """

    verdict: Literal["fits", "does-not-fit", "unknown"]
    needed_bytes: int | None
    available_bytes: int | None
    margin_bytes: int | None
    basis: Literal["measured", "predicted"]
    limit: str
    needs: tuple[Share, ...] = ()
    gives: tuple[Share, ...] = ()
    firm_bytes: int | None = None
    droppable_bytes: int | None = None
    tight: bool = False


class Trial(Value, frozen=True, kw_only=True):
    """One run under a limit on its memory."""

    limit_bytes: int
    outcome: Literal["ok", "killed", "failed", "thrashed"]
    seconds: float | None = None


class Minimum(Value, frozen=True, kw_only=True):
    """The smallest limit under which the job ended rightly, and the largest below it under which it did not."""

    bytes: int
    fails_at_bytes: int | None
    trials: tuple[Trial, ...] = ()
