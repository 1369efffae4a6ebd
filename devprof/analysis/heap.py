"""The heap as the hooks counted it: its totals, its phases, its sites, and the blocks that are buffers."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from devprof.analysis.sites import SiteNamer
from devprof.capture.hooks import Capture
from devprof.capture.records import AllocRecord, FreeRecord, NamedRecord, PhaseRecord, Records, RssRecord, SiteRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Heap, Phase, Site

_SET_UP_PHASES = ("static", "construct", "init")
_MOST_SITES = 12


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
    """The positions, among the records, of the allocations that were made in set-up and outlived it."""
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
    """Every tagged allocation, in order."""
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
    """For each name, the largest range that the program gave it; of equal ones, the last."""
    largest: dict[str, NamedRecord] = {}
    for record in capture.all(NamedRecord):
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
    """A phase that is entered several times is given once, with its highest figures."""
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
    """None unless the hooks counted everything up to some point."""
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


def _is_remainder(record: SiteRecord) -> bool:
    """The hooks cut their own list too, and give the rest as one site at address 0."""
    return record.caller == 0


def _largest_sites(records: list[SiteRecord], namer: SiteNamer) -> tuple[Site, ...]:
    """The largest sites, and then one without a name for all the rest, so that the list adds up to the total."""
    by_size = sorted((record for record in records if not _is_remainder(record)), key=lambda record: -record.bytes)
    sites = [namer.site(record.caller, record.bytes, record.blocks) for record in by_size[:_MOST_SITES]]
    if rest := [*by_size[_MOST_SITES:], *filter(_is_remainder, records)]:
        held, blocks = sum(record.bytes for record in rest), sum(record.blocks for record in rest)
        sites.append(Site(function=None, source=None, module=None, bytes=held, blocks=blocks))
    return tuple(sites)


def _at_moment(records: Records, moment: str) -> list[SiteRecord]:
    return [record for record in records.all(SiteRecord) if record.moment == moment]


def with_sites(heap: Heap, capture: Capture, snapshot: Snapshot, namer: SiteNamer) -> Heap:
    """Adds the sites at the heap's own peak, or else at that of RSS, and the program's that held memory at exit."""
    at_peak = _at_moment(snapshot, "heap") or _at_moment(snapshot, "peak")
    at_exit = [
        record for record in _at_moment(capture, "exit") if _is_remainder(record) or not namer.is_runtimes_own(record)
    ]
    return replace(heap, sites=_largest_sites(at_peak, namer), at_exit=_largest_sites(at_exit, namer))
