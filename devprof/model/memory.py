"""A job's memory at its peak, who holds it, and whether it fits."""

import enum
from typing import Literal

from msgspec.structs import replace

from devprof.model.rows import RowId
from devprof.model.stacks import Site
from devprof.model.value import Share, Value
from devprof.model.verdicts import FitWord

LimitKind = Literal["board", "budget", "addresses", "ulimit", "overcommit", "cma"]
OutsideKind = Literal["ram-files", "kernel", "huge-pages", "drivers"]

# The name of the owner that stands for a process without a ledger, beside its sites' requested bytes.
ALL_OF_RSS = "all of RSS"


class LimitedResource(enum.StrEnum):
    """Something other than the board's memory that the kernel can refuse a job for."""

    ADDRESSES = "addresses"
    ULIMIT_ADDRESSES = "ulimit-v"
    ULIMIT_DATA = "ulimit-d"
    COMMIT = "commit"


class Holder(Value, frozen=True, kw_only=True):
    """One of the largest owners of a job's memory.

    `bytes` is resident, or predicted to be in a result without `job`; it is None if only `requested_bytes` is known.
    A `row` is a row of the ledger, or what is left of one. The `rest` ends the list, and stands for all others.
    A `driver` is memory that a driver holds, with the site that mapped it as its `source`; it may be `outside_rss`.
    An `import` and a `model` have the line that loaded them. A `process` is all that one had at the job's peak, where
    no ledger is of that moment. In a job of several processes, `process` says whose an owner is.
    """

    name: str
    kind: Literal["site", "mapping", "buffer", "import", "model", "row", "process", "driver", "rest"]
    bytes: int | None
    requested_bytes: int | None = None
    source: str | None = None
    outside_rss: bool = False
    process: str | None = None


class Phase(Value, frozen=True, kw_only=True):
    """The heap during a phase, and RSS at its end."""

    name: str
    heap_bytes: int
    peak_heap_bytes: int
    allocations: int
    requested_bytes: int
    rss_bytes: int | None = None


class Heap(Value, frozen=True, kw_only=True):
    """Bytes requested from the malloc family, from new, and for Python's small objects.

    If not `complete`, the peak is that seen before a crash. `sites` are from the heap's own peak, and `mappings`
    from that of RSS, but those of devices from their own. `at_exit` is what the program held when it ended, or was
    killed.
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
    """The resident bytes under one label. `id` is the kind of row, and `name` is for people.

    `anonymous_bytes` and `file_bytes` add up to `bytes`, as do `private_bytes` and `shared_bytes`.
    """

    name: str
    bytes: int
    group: str = "other"
    anonymous_bytes: int = 0
    file_bytes: int = 0
    private_bytes: int = 0
    shared_bytes: int = 0
    id: RowId = RowId.OTHER


class Rss(Value, frozen=True, kw_only=True):
    """The first process's resident memory at its peak, the hooks' included.

    The ledger adds up to `peak_bytes`. Device memory lies outside it, as do the `swap_bytes` of that moment.
    """

    peak_bytes: int
    source: str
    ledger: tuple[LedgerRow, ...] = ()
    phase: str | None = None
    anonymous_bytes: int | None = None
    huge_page_bytes: int | None = None
    kernel_peak_bytes: int | None = None
    control_peak_bytes: int | None = None
    device_mappings: tuple[Share, ...] = ()
    swap_bytes: int | None = None

    def row(self, id: RowId) -> LedgerRow | None:
        """Returns the ledger's first row of this kind."""
        return next((row for row in self.ledger if row.id is id), None)

    @property
    def overhead_bytes(self) -> int:
        """The part of `peak_bytes` that is devprof's own memory."""
        hooks = self.row(RowId.HOOKS)
        return hooks.bytes if hooks else 0


class OutsideRss(Value, frozen=True, kw_only=True):
    """A part of a job's total that is in no process's RSS. `name` is for people.

    `device` is set for a driver's buffers that are known by their device or their exporter, as in `Site`.
    """

    kind: OutsideKind
    name: str
    bytes: int
    device: str | None = None


class Bounds(Value, frozen=True, kw_only=True):
    """The least and the most that a figure can be, in bytes, and the reason why it is not known exactly."""

    least_bytes: int
    most_bytes: int
    reason: str


class JobMemory(Value, frozen=True, kw_only=True):
    """The whole job at its peak: every process, a shared page once, and none of devprof's own memory.

    `total_bytes` is all the RAM and swap that the job costs, and `outside_rss` the part of it that is neither RSS nor
    swap. It lies within `total_bounds`, if it is in doubt. Runs of earlier releases and saved logs have no total.
    `cma_bytes` is the most that drivers held for it in CMA, or None if the kernel does not tell. `driver_rss_bytes` is
    the part of RSS that is drivers' buffers, which look like pages of files but cannot be dropped.

    `rss_bytes` and `swap_bytes` are from the moment at which their sum was highest. The others are each at their
    own peak, and `anonymous_bytes` includes what was in swap. `shared_bytes` is shared memory and mapped files that
    lie in RAM. `ram_file_bytes` is all such memory that the job filled, mapped or not. RSS and anonymous memory may
    be up to `rss_doubt_bytes` higher, where a process could not be read well enough. Unless `complete`,
    the job was not watched to its end, and took at least this much. With `first_process_only`, nothing is known of
    other processes, as in a saved log or a run of the first release. The heap may be off by `heap_error_bytes` either
    way, as in `Site`.
    """

    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    swap_bytes: int | None = None
    heap_bytes: int | None = None
    shared_bytes: int | None = None
    page_table_bytes: int | None = None
    ram_file_bytes: int | None = None
    complete: bool = True
    first_process_only: bool = False
    total_bytes: int | None = None
    total_bounds: Bounds | None = None
    outside_rss: tuple[OutsideRss, ...] = ()
    rss_doubt_bytes: int = 0
    cma_bytes: int | None = None
    driver_rss_bytes: int = 0
    heap_error_bytes: int = 0

    @property
    def peak_bytes(self) -> int | None:
        """RSS and swap together."""
        if self.rss_bytes is None:
            return None
        return self.rss_bytes + (self.swap_bytes or 0)


def first_process(rss: Rss | None, heap: Heap | None) -> JobMemory:
    """Returns the first process's memory, less devprof's own, for a job of which no more is known."""
    memory = JobMemory(heap_bytes=heap and heap.peak_bytes, first_process_only=True)
    if rss is None:
        return memory
    anonymous, hooks = rss.anonymous_bytes, rss.row(RowId.HOOKS)
    if anonymous is not None:
        anonymous += (rss.swap_bytes or 0) - (hooks.anonymous_bytes if hooks else 0)
    resident = rss.peak_bytes - rss.overhead_bytes
    return replace(memory, rss_bytes=resident, swap_bytes=rss.swap_bytes, anonymous_bytes=anonymous)


def process_name(command: str | None, pid: int) -> str:
    """Returns a process's name for people, as in `camera (pid 212)`."""
    return f"{command or 'a process'} (pid {pid})"


class Process(Value, frozen=True, kw_only=True):
    """One process of a job, at its own peak. A forked one's heap is what it allocated itself.

    It has `sites` and a `ledger` in a job of several. The ledger is as in `Rss`, with the hooks' own row.
    """

    pid: int
    command: str
    peak_rss_bytes: int | None = None
    peak_heap_bytes: int | None = None
    sites: tuple[Site, ...] = ()
    ledger: tuple[LedgerRow, ...] = ()


class Limit(Value, frozen=True, kw_only=True):
    """A limit other than the board's memory, and how much of it the job needs. `name` is for people."""

    kind: LimitKind
    name: str
    needed_bytes: int
    available_bytes: int


class Fit(Value, frozen=True, kw_only=True):
    """Whether the whole job fits in the memory that the kernel will give it, and within each of the other `limits`.

    `needed_bytes` is the figure that was held against the limit that binds: `limit_kind` says which that is, and
    `limit` names it for people. `needs` are the parts of what the kernel must find, and `gives` the signed parts of
    what it has. The kernel must keep `firm_bytes`, and can drop `droppable_bytes` and read them again. A `tight` fit
    is so near the edge that another run may fail.
    """

    verdict: FitWord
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
    limit_kind: LimitKind = "board"
    limits: tuple[Limit, ...] = ()


class Trial(Value, frozen=True, kw_only=True):
    """One run under a limit on its memory."""

    limit_bytes: int
    outcome: Literal["ok", "killed", "failed", "thrashed"]
    seconds: float | None = None


class Minimum(Value, frozen=True, kw_only=True):
    """The smallest limit under which the job ended rightly, and the largest below it under which it did not.

    Both include what the job takes that no cgroup counts, such as huge pages. The `trials` have the limits as set.
    """

    bytes: int
    fails_at_bytes: int | None
    trials: tuple[Trial, ...] = ()
