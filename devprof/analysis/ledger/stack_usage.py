"""Finds what each call stack had requested, and how much of that was resident, in a snapshot."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from devprof.analysis.ledger.pages import resident_pages
from devprof.capture.profiles import sites_at
from devprof.capture.records import BlockRecord, RangeRecord, SiteRecord
from devprof.capture.snapshot import Snapshot

Kind = Literal["heap", "mapping"]


@dataclass
class Resident:
    """What one stack held in the snapshot. Its blocks below a page are known only by their sum."""

    record: SiteRecord
    kind: Kind
    small_bytes: int = 0
    # None if the pages of some block or mapping could not be read.
    resident_bytes: int | None = 0


class _Pages:
    def __init__(self, snapshot: Snapshot) -> None:
        self._resident = resident_pages(snapshot)
        self._unread = [mapping for mapping in snapshot.mappings if mapping.rss and not mapping.runs]

    def add(self, held: Resident, start: int, size: int) -> None:
        if held.resident_bytes is None or any(mapping.start <= start < mapping.end for mapping in self._unread):
            held.resident_bytes = None
        else:
            held.resident_bytes += self._resident.within(start, start + size)


def _heap_in_snapshot(snapshot: Snapshot, pages: _Pages) -> dict[int, Resident]:
    held = {
        record.stack: Resident(record, "heap", small_bytes=record.bytes)
        for record in sites_at(snapshot, "peak")
        if record.stack is not None
    }
    for block in snapshot.all(BlockRecord):
        if owner := held.get(block.stack or 0) or held.get(0):
            owner.small_bytes = max(0, owner.small_bytes - block.bytes)
            pages.add(owner, block.address, block.bytes)
    for owner in held.values():
        if owner.resident_bytes is not None:
            owner.resident_bytes += owner.small_bytes
    return held


def _mappings_in_snapshot(snapshot: Snapshot, pages: _Pages) -> dict[int, Resident]:
    held: dict[int, Resident] = {}
    for mapped in snapshot.all(RangeRecord):
        if not mapped.stack:
            continue
        nothing = SiteRecord(moment="peak", stack=mapped.stack, bytes=0, blocks=0, by_new=False)
        owner = held.setdefault(mapped.stack, Resident(nothing, "mapping"))
        owner.record = replace(owner.record, bytes=owner.record.bytes + mapped.size, blocks=owner.record.blocks + 1)
        pages.add(owner, mapped.start, mapped.size)
    return held


def usage_by_stack(snapshot: Snapshot) -> dict[int, Resident]:
    """Returns the usage of each stack in a whole snapshot, by the stack's id."""
    pages = _Pages(snapshot)
    return _heap_in_snapshot(snapshot, pages) | _mappings_in_snapshot(snapshot, pages)
