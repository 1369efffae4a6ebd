"""The records of the hooks and the agent: `devprof: TYPE key=value ... crc=HEX`. See docs/board-protocol.md.

Each type is a class. A field without a default must be in the line, so a missing key never reads as 0.
"""

import math

import msgspec
from msgspec import field

MARK = "devprof: "


class Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="record"):
    """One line whose checksum holds, with its text as `line`. Sizes are bytes.

    A class's `tag` is the TYPE in the line, and a field's `name` its key there.
    """

    line: str = ""


class UnknownRecord(Record, frozen=True, kw_only=True):
    """A record of a type that these classes do not have, as from another version of the hooks."""


class MalformedRecord(Record, frozen=True, kw_only=True):
    """A record of a known type that lacks a key, or has a value of the wrong kind."""

    problem: str


# ---- One process, from its hooks


class StartRecord(Record, frozen=True, kw_only=True, tag="start"):
    """The hooks have loaded into a new image."""

    version: int
    page_bytes: int = field(name="page")
    emulated: bool


class EndRecord(Record, frozen=True, kw_only=True, tag="end"):
    """The totals of a process at its exit.

    `overflowed` says that the table of blocks ran out of memory, and `cut` that earlier records were left out.
    """

    peak_heap: int = field(name="peak")
    allocations: int = field(name="count")
    peak_mapped: int = field(name="mapped")
    overflowed: bool
    cut: bool = False
    peak_rss: int | None = field(name="rss", default=None)
    kernel_peak: int | None = field(name="hwm", default=None)


class ForkRecord(Record, frozen=True, kw_only=True, tag="fork"):
    """The program has started another process."""


class OwnAllocatorRecord(Record, frozen=True, kw_only=True, tag="own-allocator"):
    """The program has a malloc of its own, which the hooks cannot intercept."""


class FaultRecord(Record, frozen=True, kw_only=True, tag="fault"):
    """A fatal signal, with the phase and the address at which it came."""

    signal: int
    phase: str
    caller: int
    layer: str | None = None


class PhaseStartRecord(Record, frozen=True, kw_only=True, tag="enter"):
    """The start of a phase, by the board's monotonic clock."""

    phase: str
    nanoseconds: int = field(name="ns")


class PhaseRecord(Record, frozen=True, kw_only=True, tag="phase"):
    """The heap during a phase that has just ended."""

    name: str
    live: int
    peak: int
    allocations: int = field(name="count")
    requested: int


class RssRecord(Record, frozen=True, kw_only=True, tag="rss"):
    """RSS at the end of a phase."""

    phase: str
    bytes: int
    anonymous: int = field(name="anon")
    source: str


class LayerRunRecord(Record, frozen=True, kw_only=True, tag="step"):
    """One execution of a layer, with the most heap that it added while it ran."""

    layer: str
    nanoseconds: int = field(name="ns")
    allocations: int = field(name="count")
    extra: int


# ---- The whole job, from the agent's monitor


class ProcessRecord(Record, frozen=True, kw_only=True, tag="process"):
    """One process at its own peaks, without the hooks' `table` of blocks.

    It was watched from the inside or traced if `hooked`, and to its end if `finished`. If `replaced`, its last image
    had no hooks. `order` is that in which the processes were found. `earlier_peak` is the kernel's, from before an
    attachment. `rss_at_job_peak` is what it had when the job's total was highest.
    """

    pid: int
    order: int
    command: str
    rss: int
    swap: int
    anonymous: int = field(name="anon")
    shared: int
    page_tables: int = field(name="tables")
    table: int
    hooked: bool
    finished: bool
    replaced: bool
    running: bool
    heap: int | None = None
    found_ms: int | None = field(name="from", default=None)
    ended_ms: int | None = field(name="until", default=None)
    earlier_peak: int | None = field(name="earlier", default=None)
    rss_at_job_peak: int | None = field(name="then", default=None)


class JobRecord(Record, frozen=True, kw_only=True, tag="job"):
    """The peaks of a job while it had several processes, with each shared page counted once.

    `largest` is the highest RSS that was read of one process, and `kernel_peak` the kernel's own figure for that.
    `overrun` says that the process table was full, so that some processes were missed, and `has_counters` that the
    board's counters could be read. Earlier releases give `ram_files`, the highest rise of the board's `Shmem`.
    """

    rss: int
    swap: int
    anonymous: int = field(name="anon")
    shared: int
    page_tables: int = field(name="tables")
    processes: int
    largest: int
    kernel_peak: int = field(name="maxrss")
    overrun: bool
    ram_files: int = field(name="shmem", default=0)
    has_counters: bool = field(name="counters", default=True)
    heap: int | None = None


# ---- The timeline, from the monitor. Its times are from the job's start.


class ClockRecord(Record, frozen=True, kw_only=True, tag="clock"):
    """The job's start, by the board's monotonic clock."""

    nanoseconds: int = field(name="ns")


class PointRecord(Record, frozen=True, kw_only=True, tag="point"):
    """The job's highest memory since the point before.

    The hooks' tables are left out. Their code is left out too, unless `with_hooks`. The `total` may be up to `doubt`
    higher.
    """

    ms: int
    rss: int
    anonymous: int = field(name="anon")
    swap: int = 0
    shared: int = 0
    heap: int | None = None
    addresses: int | None = None
    total: int | None = None
    doubt: int = 0
    with_hooks: bool = field(name="hooks", default=True)


class StopRecord(Record, frozen=True, kw_only=True, tag="stop"):
    """The monitor has sent SIGTERM to the job."""

    ms: int


class KillRecord(Record, frozen=True, kw_only=True, tag="kill"):
    """The monitor has sent SIGKILL to the job."""

    ms: int


class WatchEndRecord(Record, frozen=True, kw_only=True, tag="over"):
    """The end of the watch."""

    ms: int


class StackSampleRecord(Record, frozen=True, kw_only=True, tag="census"):
    """The time of a sample of what each stack holds. A `ChangedStacksRecord` follows for each process."""

    ms: int


class ChangedStacksRecord(Record, frozen=True, kw_only=True, tag="changes"):
    """The start of one process's part of a sample.

    The sites that have changed most since they were last given follow. `stacks` is the number that the process has.
    """

    pid: int
    image: int
    stacks: int


# ---- Buffers


class AllocRecord(Record, frozen=True, kw_only=True, tag="alloc"):
    """A tagged buffer has been allocated."""

    name: str
    kind: str
    site: str
    phase: str
    bytes: int
    address: int = field(name="at")


class FailedAllocRecord(Record, frozen=True, kw_only=True, tag="refused"):
    """An allocation has failed. Only a tagged one has a `name`, `kind` and `site`."""

    phase: str
    bytes: int
    caller: int
    name: str | None = None
    kind: str | None = None
    site: str | None = None
    stack: int | None = None


class FreeRecord(Record, frozen=True, kw_only=True, tag="free"):
    """A tagged buffer has been freed."""

    address: int = field(name="at")


class NamedBufferRecord(Record, frozen=True, kw_only=True, tag="named"):
    """A call of devprof_buffer."""

    name: str
    phase: str
    bytes: int
    address: int = field(name="at")
    caller: int


class AnnounceRecord(Record, frozen=True, kw_only=True, tag="announce"):
    """A call of devprof_announce."""

    bytes: int


class UntaggedRecord(Record, frozen=True, kw_only=True, tag="untagged"):
    """A block from set-up that is still alive after it, and has no tag."""

    phase: str
    bytes: int
    address: int = field(name="at")
    caller: int
    by_new: bool = field(name="new")


class FirstBlockRecord(Record, frozen=True, kw_only=True, tag="first"):
    """The first block of a stack that is from new[], or of 1 KiB or more. Only --project asks for these."""

    stack: int
    bytes: int
    address: int = field(name="at")
    is_array: bool = field(name="array")


class TouchRecord(Record, frozen=True, kw_only=True, tag="touch"):
    """The bytes of a buffer that an inference never touched. Its idle ranges follow."""

    address: int = field(name="at")
    bytes: int
    idle: int
    end_written: bool = field(name="end", default=False)


class IdleRecord(Record, frozen=True, kw_only=True, tag="idle"):
    """A range that was never touched, in the buffer of the last `TouchRecord`."""

    offset: int
    bytes: int


# ---- The guard passes


class GuardRecord(Record, frozen=True, kw_only=True, tag="guard"):
    """A buffer has been put between guard pages."""

    name: str


class OverrunRecord(Record, frozen=True, kw_only=True, tag="overrun"):
    """An access after the end of a buffer of so many `bytes`, or `before` its start, with `gap` bytes between them.

    `access` is read or write, if the CPU tells. Its calls follow, unless it was a canary that showed it.
    """

    name: str
    bytes: int
    before: bool
    gap: int
    phase: str
    access: str | None = None
    layer: str | None = None


class OverrunCallRecord(Record, frozen=True, kw_only=True, tag="overrun-call"):
    """A frame of the last overrun. They come innermost first."""

    caller: int


class OverrunExtentRecord(Record, frozen=True, kw_only=True, tag="reach"):
    """The farthest that accesses have gone outside a buffer so far, in `bytes`."""

    name: str
    before: bool
    bytes: int


# ---- Code


class CodeRecord(Record, frozen=True, kw_only=True, tag="code"):
    """An executable mapping of a file."""

    start: int
    size: int
    offset: int
    path: str


class SiteRecord(Record, frozen=True, kw_only=True, tag="site"):
    """The live blocks or mappings of one `stack` at some moment. Stack 0 is the rest of a list that was cut.

    The `sampled` bytes are Python's small objects, of which no sample stood for more than `weight` bytes.
    """

    moment: str
    bytes: int
    blocks: int
    by_new: bool = field(name="new")
    stack: int | None = None
    sampled: int = 0
    weight: int = 0

    @property
    def error(self) -> int:
        """Two standard deviations of the sampled bytes, at the most."""
        return 2 * math.isqrt(self.sampled * self.weight)

    @property
    def is_remainder(self) -> bool:
        return not self.stack


class ProfileRecord(Record, frozen=True, kw_only=True, tag="profile"):
    """The first line of a process's profile. Its sites, files and stacks follow.

    `image` differs with each exec. `shortened` says that later stacks keep only their innermost frames, and
    `has_python` that the hooks knew its interpreter.
    """

    pid: int
    image: int
    peak_heap: int = field(name="peak")
    peak_mapped: int = field(name="mapped")
    shortened: bool
    overflowed: bool
    has_python: bool = field(name="python", default=False)


class FileRecord(Record, frozen=True, kw_only=True, cache_hash=True, tag="file"):
    """A file that holds code."""

    id: int
    build_id: str = field(name="build")
    path: str


class DeviceRecord(Record, frozen=True, kw_only=True, tag="device"):
    """A device that the process has mapped. A dma-buf's `path` is `dmabuf:` and its exporter."""

    id: int
    path: str


class NameRecord(Record, frozen=True, kw_only=True, tag="name"):
    """A Python function with its `file`, a module that is imported, or the path of a model."""

    id: int
    text: str
    file: str | None = None


class StackRecord(Record, frozen=True, kw_only=True, tag="stack"):
    """A call stack, as return addresses such as `2:1a4c,1:730`, innermost first.

    Each is the id of a file and an address in it. After them come the `shared` outermost ones of the stack that it
    `joins`. Kinds 3 to 5 are mappings, and 6 is Python's small objects. A mapping of a device has that `device`'s id,
    or 0 if there were too many.
    """

    id: int
    kind: int
    calls: str
    device: int | None = None
    joins: int | None = None
    shared: int = 0


class ProfileEndRecord(Record, frozen=True, kw_only=True, tag="profile-end"):
    """The last line of a whole profile."""


class CheckpointRecord(Record, frozen=True, kw_only=True, tag="checkpoint"):
    """A checkpoint of a leak test, at which `work` has been repeated `done` times. Its sites follow.

    `virtual` is the process's address space and `resident` its RSS plus swap, if the kernel's figures could be read.
    """

    work: str
    done: int
    virtual: int | None = None
    resident: int | None = None


# ---- The debug-info string


class DebugInfoRecord(Record, frozen=True, kw_only=True, tag="debug-info"):
    """The first line of a debug-info string."""

    version: int
    threads: int | None = None


class BufferRecord(Record, frozen=True, kw_only=True, tag="buffer"):
    """A buffer, with the size that the target's compiler computed."""

    name: str
    kind: str
    phase: str
    type: str
    bytes: int
    site: str


class LayerRecord(Record, frozen=True, kw_only=True, tag="layer"):
    """A layer's output, and the buffer that it owns or reuses."""

    name: str
    type: str
    bytes: int
    owns: str | None = None
    reuses: str | None = None


class DebugInfoEndRecord(Record, frozen=True, kw_only=True, tag="debug-info-end"):
    """The last line of a debug-info string. `announces` says that the hooks print the announcement."""

    buffers: int
    layers: int
    bytes: int
    announces: bool


# ---- The snapshot of the peak


class MapRecord(Record, frozen=True, kw_only=True, tag="map"):
    """A mapping, from smaps. The writer leaves out a figure that is 0.

    A `device`'s pages are raw frames, mostly outside RSS. A driver has `inserted` pages that are in it. A path in /dev
    is `cached` if it is an ordinary file or a disk.
    """

    start: int
    size: int
    mode: str
    rss: int
    anonymous: int = field(name="anon", default=0)
    shared: int = 0
    huge: int = 0
    swap: int = 0
    device: bool = False
    inserted: bool = False
    cached: bool = False
    path: str = ""


class PagesRecord(Record, frozen=True, kw_only=True, tag="pages"):
    """The states of the pages of the last mapping, as runs such as `3a12n`."""

    runs: str


class GuardPageRecord(Record, frozen=True, kw_only=True, tag="guard-page"):
    """The first page of a mapping that MADV_GUARD_INSTALL has made a guard."""

    address: int = field(name="at")


class ThreadRecord(Record, frozen=True, kw_only=True, tag="thread"):
    """An address in the stack of a thread other than the first."""

    address: int = field(name="at")


class ImageRecord(Record, frozen=True, kw_only=True, tag="image"):
    """A loaded ELF file. `bias` is added to the addresses in the file."""

    start: int
    end: int
    bias: int
    path: str


class BlockRecord(Record, frozen=True, kw_only=True, tag="block"):
    """A live heap block that is tagged, or too large to fit in a page with its header."""

    address: int = field(name="at")
    bytes: int
    tagged: bool = False
    stack: int | None = None


class SmallBlocksRecord(Record, frozen=True, kw_only=True, tag="small"):
    """The sum of the live blocks that have no `BlockRecord`, in the mapping that starts at `mapping`.

    They lie between the addresses `start` and `end`.
    """

    mapping: int = field(name="map")
    bytes: int
    start: int = 0
    end: int = 0


class StretchRecord(Record, frozen=True, kw_only=True, tag="stretch"):
    """The small blocks in one part of a mapping that has much freed memory, with the `stack` of one of them."""

    start: int
    size: int
    bytes: int
    blocks: int
    stack: int | None = None


class RangeRecord(Record, frozen=True, kw_only=True, tag="range"):
    """A range that was mapped directly with mmap.

    `owner` is program, loader or hooks; file, device or stack, for such a mapping of the program's; python, for an
    arena of its small objects; or parent, for what a fork inherited. With library, it is the first byte of one, and the
    `stack` has loaded that.
    """

    owner: str
    start: int
    size: int
    stack: int | None = None


class SnapshotPhaseRecord(Record, frozen=True, kw_only=True, tag="moment"):
    """The phase in which the hooks took a snapshot. A snapshot of a process without hooks has none.

    A fork has `inherited` so many bytes of heap.
    """

    phase: str
    inherited: int | None = None


class SnapshotOfRecord(Record, frozen=True, kw_only=True, tag="snapshot-of"):
    """The start of a further snapshot: of another process at its peak, or of any process at its end."""

    pid: int
    is_last: bool = field(name="last")


class SnapshotRecord(Record, frozen=True, kw_only=True, tag="snapshot"):
    """The last line of a whole snapshot. `table` is the hooks' tables in `rss`, and `profile` their shared part."""

    rss: int
    page_bytes: int = field(name="page")
    table: int = 0
    profile: int = 0
