"""The records that the hooks and the agent write: `devprof: TYPE key=value ... crc=HEX`. See docs/formats.md.

Each type is a class. A field without a default must be in the line, so a missing key never reads as 0.
"""

import functools
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec
from msgspec import field

MARK = "devprof: "

_LINE = re.compile(r"devprof: ([a-z-]+(?: [a-z]+=[!-~]*)*) crc=([0-9a-f]{8})")
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|[0-9]{1,20}")


class Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="record"):
    """One line whose checksum holds, with its text as `line`. Sizes are bytes.

    A class's `tag` is the TYPE in the line, and a field's `name` its key there.
    """

    line: str = ""


class UnknownRecord(Record, frozen=True, kw_only=True):
    """A type from a later version of the hooks."""


class MalformedRecord(Record, frozen=True, kw_only=True):
    """A known type that lacks a key, or has a value of the wrong kind."""

    problem: str


# ---- The life of a process


class StartRecord(Record, frozen=True, kw_only=True, tag="start"):
    """The hooks have loaded into a new image."""

    version: int
    page_bytes: int = field(name="page")
    emulated: bool


class EndRecord(Record, frozen=True, kw_only=True, tag="end"):
    """The totals at exit.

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
    """The program has a malloc of its own, which the hooks do not hear."""


class FaultRecord(Record, frozen=True, kw_only=True, tag="fault"):
    """A fatal signal, and where it came."""

    signal: int
    phase: str
    caller: int
    layer: str | None = None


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


class StepRecord(Record, frozen=True, kw_only=True, tag="step"):
    """One execution of a layer, with the most heap that it added while it ran."""

    layer: str
    nanoseconds: int = field(name="ns")
    allocations: int = field(name="count")
    extra: int


# ---- The whole job, from the agent's monitor


class ProcessRecord(Record, frozen=True, kw_only=True, tag="process"):
    """One process at its own peaks, without the hooks' `table`.

    It was watched from the inside or traced if `hooked`, and to its end if `finished`. If `replaced`, its last image
    had no hooks. `order` is that in which the processes were found.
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


class JobRecord(Record, frozen=True, kw_only=True, tag="job"):
    """The peaks of the moments with several processes, each shared page once.

    `largest` is the highest RSS that was read of one process, and `kernel_peak` the kernel's word on that.
    `ram_files` is the highest rise of the board's `Shmem`.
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
    heap: int | None = None


# ---- Buffers


class AllocRecord(Record, frozen=True, kw_only=True, tag="alloc"):
    """A tagged buffer has been allocated."""

    name: str
    kind: str
    site: str
    phase: str
    bytes: int
    address: int = field(name="at")


class RefusedRecord(Record, frozen=True, kw_only=True, tag="refused"):
    """An allocation has failed. Only a tagged one has a `name`, `kind` and `site`."""

    phase: str
    bytes: int
    caller: int
    name: str | None = None
    kind: str | None = None
    site: str | None = None


class FreeRecord(Record, frozen=True, kw_only=True, tag="free"):
    """A tagged buffer has been freed."""

    address: int = field(name="at")


class NamedRecord(Record, frozen=True, kw_only=True, tag="named"):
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


class TouchRecord(Record, frozen=True, kw_only=True, tag="touch"):
    """How much of a buffer an inference left alone. Its idle ranges follow."""

    address: int = field(name="at")
    bytes: int
    idle: int


class IdleRecord(Record, frozen=True, kw_only=True, tag="idle"):
    """A range of the buffer before it that was never touched."""

    offset: int
    bytes: int


# ---- Code


class CodeRecord(Record, frozen=True, kw_only=True, tag="code"):
    """An executable mapping of a file."""

    start: int
    size: int
    offset: int
    path: str


class SiteRecord(Record, frozen=True, kw_only=True, tag="site"):
    """The live blocks of one caller. `moment` is peak, exit or checkpoint; or mapped, for a checkpoint's mappings."""

    moment: str
    caller: int
    bytes: int
    blocks: int
    by_new: bool = field(name="new")


class FrameRecord(Record, frozen=True, kw_only=True, tag="frame"):
    """A frame of a numbered stack, innermost first. In a leak test, that number is a site's `caller`."""

    stack: int
    caller: int


class CheckpointRecord(Record, frozen=True, kw_only=True, tag="checkpoint"):
    """`work` has been repeated `done` times. The sites of that moment follow.

    `virtual` is the process's address space and `resident` its RSS plus swap, if the kernel's figures could be read.
    """

    work: str
    done: int
    virtual: int | None = None
    resident: int | None = None


# ---- The debug-info string


class DebugInfoRecord(Record, frozen=True, kw_only=True, tag="debug-info"):
    """Its first line."""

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
    """Its last line. `announces` says that the hooks print the announcement."""

    buffers: int
    layers: int
    bytes: int
    announces: bool


# ---- The snapshot of the peak


class MapRecord(Record, frozen=True, kw_only=True, tag="map"):
    """A mapping, from smaps. The writer leaves out a figure that is 0."""

    start: int
    size: int
    mode: str
    rss: int
    anonymous: int = field(name="anon", default=0)
    shared: int = 0
    huge: int = 0
    swap: int = 0
    device: bool = False
    path: str = ""


class PagesRecord(Record, frozen=True, kw_only=True, tag="pages"):
    """The states of the pages of the mapping before it, as runs such as `3a12n`."""

    runs: str


class ImageRecord(Record, frozen=True, kw_only=True, tag="image"):
    """A loaded ELF file. `bias` is added to the addresses in the file."""

    start: int
    end: int
    bias: int
    path: str


class BlockRecord(Record, frozen=True, kw_only=True, tag="block"):
    """A live heap block that is tagged, or about a page or larger."""

    address: int = field(name="at")
    bytes: int
    tagged: bool = False


class SmallRecord(Record, frozen=True, kw_only=True, tag="small"):
    """The sum of the other live blocks in the mapping that starts at `mapping`."""

    mapping: int = field(name="map")
    bytes: int


class RangeRecord(Record, frozen=True, kw_only=True, tag="range"):
    """Anonymous memory that was mapped directly. `owner` is program, loader or hooks."""

    owner: str
    start: int
    size: int


class MomentRecord(Record, frozen=True, kw_only=True, tag="moment"):
    """The phase in which the hooks took the snapshot. One that the agent took from outside has none."""

    phase: str


class SnapshotRecord(Record, frozen=True, kw_only=True, tag="snapshot"):
    """The last line of a whole snapshot. `table` is the part of `rss` that is the hooks' table of blocks."""

    rss: int
    page_bytes: int = field(name="page")
    table: int = 0


RECORD_TYPES: dict[str, type[Record]] = {
    str(kind.__struct_config__.tag): kind
    for kind in Record.__subclasses__()
    if kind not in (UnknownRecord, MalformedRecord)
}


def _number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return int(text, 16 if text.startswith("0x") else 10)


def _flag(text: str) -> bool:
    return _number(text) != 0


_READERS: dict[object, Callable[[str], object]] = {
    int: _number,
    int | None: _number,
    bool: _flag,
    str: unquote,
    str | None: unquote,
}


class _Key(NamedTuple):
    written: str
    attribute: str
    read: Callable[[str], object]
    required: bool


@functools.cache
def _keys(type_name: str) -> list[_Key]:
    return [
        _Key(field.encode_name, field.name, _READERS[field.type], field.required)
        for field in msgspec.structs.fields(RECORD_TYPES[type_name])
        if field.name != "line"
    ]


def _typed(type_name: str, written: dict[str, str], line: str) -> Record:
    values: dict[str, Any] = {}
    for key in _keys(type_name):
        if key.written in written:
            try:
                values[key.attribute] = key.read(written[key.written])
            except ValueError:
                return MalformedRecord(problem=f"`{key.written}` of `{type_name}` is not a number", line=line)
        elif key.required:
            return MalformedRecord(problem=f"`{type_name}` has no `{key.written}`", line=line)
    return RECORD_TYPES[type_name](line=line, **values)


def parse_record(line: str) -> Record | None:
    """The record in `line`, whatever stands before or after it, if its checksum holds."""
    start = line.rfind(MARK)
    match = _LINE.match(line, start) if start >= 0 else None
    if match is None or zlib.crc32(match[1].encode()) != int(match[2], 16):
        return None
    type_name, *pairs = match[1].split(" ")
    if type_name not in RECORD_TYPES:
        return UnknownRecord(line=match[0])
    return _typed(type_name, dict(pair.split("=", 1) for pair in pairs), match[0])


R = TypeVar("R", bound=Record)


class Records:
    """Records in their order, which can also be asked for by type."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.in_order = list(records)
        self._by_type: dict[type[Record], list[Any]] = defaultdict(list)
        for record in self.in_order:
            self._by_type[type(record)].append(record)

    def all(self, kind: type[R]) -> list[R]:
        return self._by_type.get(kind, [])

    def last(self, kind: type[R]) -> R | None:
        return next(reversed(self.all(kind)), None)


def parse_records(lines: Iterable[str]) -> list[Record]:
    return [record for record in map(parse_record, lines) if record is not None]
