"""Reads the heap as the hooks counted it: its totals, its phases, and the blocks that are buffers."""

from collections import defaultdict
from dataclasses import dataclass

from devprof.capture.hooks import Capture
from devprof.capture.records import AllocRecord, FreeRecord, NamedBufferRecord, PhaseRecord, RssRecord
from devprof.model import Heap, Phase

_SET_UP_PHASES = ("static", "construct", "init")


@dataclass(frozen=True, kw_only=True)
class Block:
    """A buffer that the allocator really handed out, or a range that the program `named`."""

    name: str
    kind: str
    phase: str
    site: str | None
    bytes: int
    address: int
    persistent: bool
    named: bool = False


def _kept_from_set_up(capture: Capture) -> set[int]:
    """Returns the positions, among the records, of the allocations that were made in set-up and outlived it."""
    live: dict[int, int] = {}
    kept = set()
    for position, record in enumerate(capture.in_order):
        if isinstance(record, AllocRecord):
            live[record.address] = position
            if record.phase in _SET_UP_PHASES:
                kept.add(position)
        elif isinstance(record, FreeRecord) and record.address in live:
            kept.discard(live.pop(record.address))
        elif isinstance(record, PhaseRecord) and record.name == "init":
            break
    return kept


def allocated_blocks(capture: Capture) -> list[Block]:
    """Returns every tagged allocation, in order."""
    kept = _kept_from_set_up(capture)
    return [
        Block(
            name=record.name,
            kind=record.kind,
            phase=record.phase,
            site=record.site,
            bytes=record.bytes,
            address=record.address,
            persistent=position in kept,
        )
        for position, record in enumerate(capture.in_order)
        if isinstance(record, AllocRecord)
    ]


def named_blocks(capture: Capture) -> list[Block]:
    """Returns the largest range that the program gave each name; of equal ones, the last."""
    largest: dict[str, NamedBufferRecord] = {}
    for record in capture.all(NamedBufferRecord):
        if record.name not in largest or record.bytes >= largest[record.name].bytes:
            largest[record.name] = record
    return [
        Block(
            name=record.name,
            kind="named",
            phase=record.phase,
            site=None,
            bytes=record.bytes,
            address=record.address,
            persistent=record.phase != "run",
            named=True,
        )
        for record in largest.values()
    ]


def _phases(capture: Capture) -> tuple[Phase, ...]:
    """Returns the heap in each phase. One that is entered several times is given once, with its highest figures."""
    visits: dict[str, list[PhaseRecord]] = defaultdict(list)
    for record in capture.all(PhaseRecord):
        visits[record.name].append(record)
    resident: dict[str, int] = {}
    for reading in capture.all(RssRecord):
        resident[reading.phase] = max(reading.bytes, resident.get(reading.phase, 0))
    return tuple(
        Phase(
            name=name,
            heap_bytes=max(record.live for record in records),
            peak_heap_bytes=max(record.peak for record in records),
            allocations=sum(record.allocations for record in records),
            requested_bytes=sum(record.requested for record in records),
            rss_bytes=resident.get(name),
        )
        for name, records in visits.items()
    )


def read_heap(capture: Capture) -> Heap | None:
    """Returns the heap's totals and phases, or None unless the hooks counted everything up to some point."""
    phases, end = _phases(capture), capture.end
    if end is not None:
        if end.overflowed:
            return None
        return Heap(
            peak_bytes=end.peak_heap, allocations=end.allocations, mapped_peak_bytes=end.peak_mapped, phases=phases
        )
    if not phases:
        return None
    held = sum(block.bytes for block in allocated_blocks(capture) if block.persistent)
    return Heap(peak_bytes=max(held, *(phase.peak_heap_bytes for phase in phases)), complete=False, phases=phases)
