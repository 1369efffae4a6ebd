"""Splits the resident memory that has no live block by its cause. docs/applications.md has the method."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.analysis.ledger.accounting import Ledger
from devprof.analysis.ledger.attribution import ALLOCATOR, PYTHON_ARENAS, thread_arenas
from devprof.analysis.ledger.cures import cure_findings
from devprof.analysis.ledger.heap_profile import largest_sites
from devprof.analysis.ledger.pages import Owner
from devprof.analysis.ledger.pins import BLOCK_OVERHEAD, OBJECT_OVERHEAD, LiveBlocks
from devprof.analysis.ledger.processes import ProcessMemory, ledger_of
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.base.ranges import RangeSet
from devprof.base.units import KIB, MIB
from devprof.capture.names import Names
from devprof.capture.parsed import ParsedExecution
from devprof.capture.profiles import sites_at
from devprof.capture.records import BlockRecord, SmallBlocksRecord
from devprof.capture.snapshot import MemoryMapping, Snapshot
from devprof.model import Result, Site, Unreturned

_LEAST_TO_SPLIT = MIB
_LEAST_CAUSE = 64 * KIB
_MOST_PINS = 3
_LEAST_SHARE_OF_A_PIN = 0.05


def _bytes_of(ledger: Ledger, owner: Owner) -> int:
    return ledger.parts[owner].total if owner in ledger.parts else 0


def _unused_bytes(ledger: Ledger | None) -> int:
    return _bytes_of(ledger, ALLOCATOR) + _bytes_of(ledger, PYTHON_ARENAS) if ledger else 0


class _Allocators:
    """The allocators' pages in one snapshot, and the live blocks among them."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, namer: StackNamer) -> None:
        self._snapshot, self._ledger, self._namer = snapshot, ledger, namer
        self._of_malloc = RangeSet(ledger.unused[ALLOCATOR])
        self._small = {record.mapping: record for record in snapshot.all(SmallBlocksRecord)}
        blocks = sum(record.blocks for record in sites_at(snapshot, "peak") if not record.sampled)
        self._overhead_per_byte = BLOCK_OVERHEAD * blocks / max(1, sum(small.bytes for small in self._small.values()))
        self._live = LiveBlocks(snapshot)

    def _freed(self, mappings: Sequence[MemoryMapping]) -> int:
        small = sum(self._small[mapping.start].bytes for mapping in mappings if mapping.start in self._small)
        resident = sum(self._of_malloc.length_within(mapping.start, mapping.end) for mapping in mappings)
        return max(0, resident - small - round(small * self._overhead_per_byte))

    def _above_all_blocks(self, heap: Sequence[MemoryMapping]) -> int:
        start, end = heap[0].start, heap[-1].end
        ends = [self._small[mapping.start].end for mapping in heap if mapping.start in self._small]
        ends += [
            block.address + block.bytes for block in self._snapshot.all(BlockRecord) if start <= block.address < end
        ]
        return self._of_malloc.length_within(max(ends, default=start), end)

    def _pins(self, pages: RangeSet, extents: Sequence[tuple[int, int]], freed: int) -> tuple[Site, ...]:
        """Returns the sites that pin most of so many `freed` bytes."""
        pinned = self._live.pinned(pages, extents if freed >= _LEAST_TO_SPLIT else ())
        sites = largest_sites(
            (self._namer.named_by_id(stack).as_site(size, 0) for stack, size in pinned.items()), _MOST_PINS
        )
        named = (site for site in sites if site.function and site.bytes >= _LEAST_SHARE_OF_A_PIN * freed)
        return tuple(replace(site, bytes=min(site.bytes, freed)) for site in named)

    def _pinned(self, like: Unreturned, mappings: Sequence[MemoryMapping], freed: int) -> Unreturned:
        extents = [(mapping.start, mapping.end) for mapping in mappings]
        return replace(like, bytes=freed, pinned_by=self._pins(self._of_malloc, extents, freed))

    def _in_malloc(self, like: Unreturned) -> Iterator[Unreturned]:
        mappings = self._snapshot.mappings
        arenas, heap = thread_arenas(mappings), [mapping for mapping in mappings if mapping.path == "[heap]"]
        for number, arena in enumerate(arenas, 1):
            in_arena = replace(like, cause="thread-arena", name=f"freed in the threads' arena {number}")
            yield self._pinned(in_arena, [arena], self._freed([arena]))
        top = min(self._above_all_blocks(heap), self._freed(heap)) if heap else 0
        yield replace(like, cause="heap-top", name="freed at the top of the heap", bytes=top)
        elsewhere = self._small.keys() - {mapping.start for mapping in (*arenas, *heap)}
        others = [*heap, *(mapping for mapping in mappings if mapping.start in elsewhere)]
        yield self._pinned(
            replace(like, cause="holes", name="holes between live blocks"), others, self._freed(others) - top
        )

    def causes(self, like: Unreturned) -> Iterator[Unreturned]:
        """Yields the causes, which add up to the ledger's two rows. `like` has their process and moment."""
        left = _bytes_of(self._ledger, ALLOCATOR)
        for cause in self._in_malloc(like):
            if (size := min(cause.bytes, left)) >= _LEAST_CAUSE:
                left -= size
                # A fork's unused pages have its parent's blocks in them too.
                pins = (replace(site, bytes=site.bytes * size // cause.bytes) for site in cause.pinned_by)
                yield replace(cause, bytes=size, pinned_by=tuple(pins))
        objects = sum(record.blocks for record in sites_at(self._snapshot, "peak") if record.sampled)
        in_arenas = _bytes_of(self._ledger, PYTHON_ARENAS)
        unused = max(0, in_arenas - OBJECT_OVERHEAD * objects)
        yield replace(
            like, cause="overhead", name="headers and padding of live blocks", bytes=left + in_arenas - unused
        )
        pages = RangeSet(self._ledger.unused[PYTHON_ARENAS])
        extents = [(one.start, one.end) for one in self._snapshot.mappings if pages.length_within(one.start, one.end)]
        freed = replace(like, cause="python-arenas", name="freed in Python's arenas", bytes=unused)
        yield replace(freed, pinned_by=self._pins(pages, extents, unused))


def with_unreturned(result: Result, processes: Sequence[ProcessMemory], records: ParsedExecution) -> Result:
    """Adds the causes of each process's unused memory, and the cures. A model's runner has rows of its own for that."""
    if result.engine:
        return result
    for memory in processes:
        like = Unreturned(cause="overhead", name="", bytes=0, pid=memory.process.pid, moment="peak")
        snapshot, ledger, end = memory.snapshot, memory.ledger, records.end_of(like.pid)
        if end and _unused_bytes(at_end := ledger_of(end, Names())) > _unused_bytes(ledger) + _LEAST_TO_SPLIT:
            snapshot, ledger, like = end, at_end, replace(like, moment="end")
        if ledger and memory.heap_profile and _unused_bytes(ledger) >= _LEAST_TO_SPLIT:
            causes = [
                cause for cause in _Allocators(snapshot, ledger, memory.heap_profile.namer).causes(like) if cause.bytes
            ]
            unreturned = sorted((*result.unreturned, *causes), key=lambda cause: -cause.bytes)
            result = replace(result, unreturned=tuple(unreturned))
    return result.adding(*cure_findings(result, {memory.process.pid: memory for memory in processes}))
