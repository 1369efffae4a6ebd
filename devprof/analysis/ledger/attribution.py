"""Attributes the addresses of a snapshot to their owners.

Each range rests on evidence of its own: an address that the hooks recorded, a symbol, or the name or shape of a
mapping.
"""

import functools
import itertools
import posixpath
from collections.abc import Iterator, Sequence

from devprof.analysis.ledger.drivers import KERNEL_PATHS, SHARED_MEMORY_PATHS, device_of
from devprof.analysis.ledger.pages import OwnedRange, Owner
from devprof.analysis.ledger.thread_stacks import mapped_stacks, stack_starts
from devprof.base.ranges import RangeSet, union
from devprof.base.units import round_up
from devprof.capture.names import Names, StaticObject, is_hooks_file, is_hooks_library, is_shared_library
from devprof.capture.records import BlockRecord, ImageRecord, RangeRecord, SmallBlocksRecord, SnapshotPhaseRecord
from devprof.capture.snapshot import MemoryMapping, Snapshot, image_name, program_name
from devprof.model import Buffer, RowId

OTHER_HEAP = Owner(RowId.OTHER_HEAP)
ALLOCATOR = Owner(RowId.ALLOCATOR)
PYTHON_ARENAS = Owner(RowId.PYTHON_ARENAS)
PYTHON_OBJECTS = Owner(RowId.PYTHON_OBJECTS)
INHERITED = Owner(RowId.INHERITED)
_MALLOC_HEAP = Owner(RowId.MALLOC_HEAP)
HOOKS = Owner(RowId.HOOKS)
_STACKS = Owner(RowId.STACKS)
_CODE = Owner(RowId.PROGRAM_CODE)
_RANGE_OWNERS = {
    "hooks": HOOKS,
    "program": Owner(RowId.DIRECT_MAPPINGS),
    "loader": Owner(RowId.LOADER),
    "python": PYTHON_ARENAS,
    "parent": INHERITED,
}
_BUFFER_ROWS = {
    "activation": RowId.ACTIVATIONS,
    "named": RowId.NAMED_BUFFERS,
    "temporary": RowId.TEMPORARIES,
    "table": RowId.TABLES,
}
# Each takes a round of its own.
_MOST_NAMED_BUFFERS = 2000
# What glibc keeps before and after a block.
_BLOCK_HEADER, _BLOCK_TRAILER = 16, 8


def _buffer_range(buffer: Buffer) -> OwnedRange:
    assert buffer.address is not None
    owner = Owner(_BUFFER_ROWS.get(buffer.kind, RowId.SCRATCH), part=buffer.name)
    return OwnedRange(buffer.address, buffer.address + (buffer.measured_bytes or 0), owner)


@functools.lru_cache(maxsize=4096)
def _block_owner(is_tagged: bool, stack: int | None) -> Owner:
    return Owner(RowId.TEMPORARIES if is_tagged else RowId.OTHER_HEAP, part=stack)


def _short_name(name: str) -> str:
    """Returns a C++ name without its template arguments, parameters and result type."""
    kept, depth = "", 0
    for character in name.replace("(anonymous namespace)::", ""):
        if character in "<(":
            depth += 1
        elif character in ">)":
            depth -= 1
        elif depth == 0:
            kept += character
    return kept.rpartition(" ")[2]


def _object_range(item: StaticObject, image: ImageRecord) -> OwnedRange:
    owner = Owner(RowId.WEIGHTS) if item.is_weights else Owner(RowId.STATIC_OBJECT, _short_name(item.name))
    return OwnedRange(image.bias + item.start, image.bias + item.end, owner)


def _is_arena(mapping: MemoryMapping, following: MemoryMapping | None, span: int) -> bool:
    """Says whether a mapping is one of glibc's arenas.

    They are aligned to their greatest size, `span`, and the part that is not yet in use is inaccessible.
    """
    if mapping.path or mapping.start % span:
        return False
    if mapping.end % span == 0:
        return True
    return (
        following is not None
        and following.start == mapping.end
        and following.is_inaccessible
        and not following.end % span
    )


def thread_arenas(mappings: Sequence[MemoryMapping]) -> list[MemoryMapping]:
    """Returns the mappings in which glibc keeps the blocks of threads other than the first."""
    span = 64 << 20 if mappings[-1].end > 1 << 32 else 1 << 20
    pairs = itertools.zip_longest(mappings, mappings[1:])
    return [mapping for mapping, following in pairs if _is_arena(mapping, following, span)]


def _file_owner(path: str, stack: int | None) -> Owner:
    name = posixpath.basename(path)
    if path.startswith(SHARED_MEMORY_PATHS):
        return Owner(RowId.SHARED_MEMORY)
    if is_shared_library(name):
        return Owner(RowId.LIBRARY, name)
    return Owner(RowId.MAPPED_FILE, name, stack)


class Attribution:
    """The owners of the address ranges in one whole snapshot."""

    def __init__(self, snapshot: Snapshot, page: int, buffers: Sequence[Buffer], file_name: str, names: Names) -> None:
        self._snapshot, self._page, self._buffers, self._names = snapshot, page, buffers, names
        self._mappings = snapshot.mappings
        self._program = program_name(snapshot.all(ImageRecord), file_name)
        self._hooked = snapshot.last(SnapshotPhaseRecord) is not None
        self._is_fork = snapshot.inherited_heap is not None
        self._hooks_tables = RangeSet((owned.start, owned.end) for owned in self._ranges("hooks"))
        self._buffer_at = {(buffer.address, buffer.measured_bytes): buffer for buffer in buffers if buffer.site}
        self._stack_starts = stack_starts(snapshot)
        # The call stack that made each mapping of a device or a file, by the mapping's start.
        self._mapped_by = {
            record.start: record.stack for record in snapshot.all(RangeRecord) if record.owner in ("device", "file")
        }

    def rounds(self) -> Iterator[list[OwnedRange]]:
        """Yields owned ranges in rounds, the most specific evidence first. A round gets what earlier ones have left."""
        yield self._ranges("hooks")
        # The smallest first, since one may lie inside another.
        named = sorted(filter(_is_named_buffer, self._buffers), key=lambda buffer: buffer.measured_bytes or 0)
        for buffer in named[:_MOST_NAMED_BUFFERS]:
            yield [_buffer_range(buffer)]
        yield [self._block(record) for record in self._snapshot.all(BlockRecord)]
        for image in self._snapshot.all(ImageRecord):
            if image_name(image) == self._program:
                yield from self._inside_program(image)
            elif weights := self._names.library_weights.get(image.path):
                yield [_object_range(item, image) for item in weights]
        yield [_mapped_range(record, _STACKS) for record in mapped_stacks(self._snapshot)]
        yield [*self._ranges("program"), *self._ranges("python"), *self._ranges("parent")]
        # These come later, since an image may have a hole between its segments, in which other things are mapped.
        yield [self._whole_image(image) for image in self._snapshot.all(ImageRecord)]
        yield [*self._pages_around_blocks(), *self._heaps(), *self._around_small_blocks()]
        yield self._ranges("loader")
        yield self._stacks()
        with_small_blocks = {record.mapping for record in self._snapshot.all(SmallBlocksRecord)}
        yield [_whole_mapping(mapping, ALLOCATOR) for mapping in self._mappings if mapping.start in with_small_blocks]
        yield [_whole_mapping(mapping, owner) for mapping in self._mappings if (owner := self.owner_by_name(mapping))]

    def live_buffers(self) -> list[Buffer]:
        """Returns the buffers that are known to lie at their address at the moment of the snapshot."""
        blocks = {(record.address, record.bytes) for record in self._snapshot.all(BlockRecord)}
        allocated = [buffer for place, buffer in self._buffer_at.items() if place in blocks]
        return [*filter(_is_named_buffer, self._buffers), *allocated]

    def _ranges(self, owner: str) -> list[OwnedRange]:
        return [
            _mapped_range(record, _RANGE_OWNERS[owner])
            for record in self._snapshot.all(RangeRecord)
            if record.owner == owner
        ]

    def _block(self, record: BlockRecord) -> OwnedRange:
        if buffer := self._buffer_at.get((record.address, record.bytes)):
            return _buffer_range(buffer)
        return OwnedRange(record.address, record.address + record.bytes, _block_owner(record.tagged, record.stack))

    def _inside_program(self, image: ImageRecord) -> Iterator[list[OwnedRange]]:
        layout, bias = self._names.programs.get(image.path, self._names.program), image.bias
        if layout is None:
            inside = [mapping for mapping in self._mappings if image.start <= mapping.start < image.end]
            yield [_whole_mapping(mapping, _CODE) for mapping in inside if "x" in mapping.mode]
            return
        yield [OwnedRange(bias + start, bias + end, HOOKS) for start, end in layout.hooks]
        yield [_object_range(item, image) for item in layout.objects]
        yield [OwnedRange(bias + start, bias + end, _CODE) for start, end in layout.code]

    def _whole_image(self, image: ImageRecord) -> OwnedRange:
        name = image_name(image)
        if name == self._program:
            owner = Owner(RowId.PROGRAM_DATA)
        elif is_hooks_library(name):
            owner = HOOKS
        else:
            owner = Owner(RowId.LIBRARY, name)
        return OwnedRange(image.start, round_up(image.end, self._page), owner)

    def _pages_around_blocks(self) -> Iterator[OwnedRange]:
        """Yields the whole pages that the blocks and their headers lie in. What a block leaves is the allocator's."""
        mask = self._page - 1
        pages = (
            ((block.address - _BLOCK_HEADER) & ~mask, (block.address + block.bytes + _BLOCK_TRAILER + mask) & ~mask)
            for block in self._snapshot.all(BlockRecord)
        )
        return (OwnedRange(start, end, ALLOCATOR) for start, end in union(pages))

    def _heaps(self) -> list[OwnedRange]:
        """Returns the brk heap and the arenas. Without hooks, nothing tells the live blocks in them from the rest."""
        owner = ALLOCATOR if self._hooked else _MALLOC_HEAP
        heap = [mapping for mapping in self._mappings if mapping.path == "[heap]"]
        return [_whole_mapping(mapping, owner) for mapping in (*heap, *thread_arenas(self._mappings))]

    def _stacks(self) -> list[OwnedRange]:
        return [
            OwnedRange(self._stack_starts[mapping.start], mapping.end, _STACKS)
            for mapping in self._mappings
            if mapping.start in self._stack_starts
        ]

    def _around_small_blocks(self) -> Iterator[OwnedRange]:
        """Yields the pages among which small blocks lie. The kernel may have joined their mapping to a stack's."""
        for record in self._snapshot.all(SmallBlocksRecord):
            if record.mapping in self._stack_starts:
                yield OwnedRange(record.start - record.start % self._page, round_up(record.end, self._page), ALLOCATOR)

    def owner_by_name(self, mapping: MemoryMapping) -> Owner | None:
        """Returns the owner of a mapping, as far as smaps alone shows it."""
        path, size = mapping.path, mapping.end - mapping.start
        if is_hooks_file(path) or self._hooks_tables.length_within(mapping.start, mapping.end) == size:
            return HOOKS
        if device := device_of(mapping):
            return Owner(RowId.DRIVER, device, self._mapped_by.get(mapping.start))
        if path.startswith(("[", *KERNEL_PATHS)) and not path.startswith(("[anon", "[heap", "[stack")):
            return Owner(RowId.KERNEL_PAGES)
        if path.startswith("/"):
            return _file_owner(path, self._mapped_by.get(mapping.start))
        if mapping.runs and self._hooked:
            # Unless it is the parent's, the hooks should have known it, so it stays unexplained.
            return INHERITED if self._is_fork else None
        if self._stack_starts.get(mapping.start) == mapping.start:
            return _STACKS
        if path == "[heap]":
            return _MALLOC_HEAP
        return Owner(RowId.ANONYMOUS_MAPPINGS)


def _is_named_buffer(buffer: Buffer) -> bool:
    """Says whether the program named this range itself, with devprof_buffer."""
    return buffer.address is not None and buffer.site is None


def _whole_mapping(mapping: MemoryMapping, owner: Owner) -> OwnedRange:
    return OwnedRange(mapping.start, mapping.end, owner)


def _mapped_range(record: RangeRecord, owner: Owner) -> OwnedRange:
    return OwnedRange(record.start, record.start + record.size, owner._replace(part=record.stack))
