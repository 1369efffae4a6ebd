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
class StackUsage:
    """The memory that one stack held in the snapshot. Its blocks below a page are known only by their sum."""

    record: SiteRecord
    kind: Kind
    small_bytes: int = 0
    # None if the pages of some block or mapping could not be read.
    resident_bytes: int | None = 0


class _Pages:
    """The resident pages of a snapshot, and the mappings whose pages could not be read."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._resident = resident_pages(snapshot)
        self._unreadable = [mapping for mapping in snapshot.mappings if mapping.rss and not mapping.runs]

    def add(self, usage: StackUsage, start: int, size: int) -> None:
        unread = None
        for mapping in self._unreadable:
            if mapping.start <= start < mapping.end:
                unread = mapping
        if usage.resident_bytes is not None and unread and (unread.start, unread.end) == (start, start + size):
            usage.resident_bytes += unread.rss
        elif usage.resident_bytes is None or unread:
            usage.resident_bytes = None
        else:
            usage.resident_bytes += self._resident.within(start, start + size)


def _heap_in_snapshot(snapshot: Snapshot, pages: _Pages) -> dict[int, StackUsage]:
    usages = {
        record.stack: StackUsage(record, "heap", small_bytes=record.bytes)
        for record in sites_at(snapshot, "peak")
        if record.stack is not None
    }
    for block in snapshot.all(BlockRecord):
        if usage := usages.get(block.stack or 0) or usages.get(0):
            usage.small_bytes = max(0, usage.small_bytes - block.bytes)
            pages.add(usage, block.address, block.bytes)
    for usage in usages.values():
        if usage.resident_bytes is not None:
            usage.resident_bytes += usage.small_bytes
    return usages


def _mappings_in_snapshot(snapshot: Snapshot, pages: _Pages) -> dict[int, StackUsage]:
    usages: dict[int, StackUsage] = {}
    for mapped in snapshot.all(RangeRecord):
        if not mapped.stack or mapped.owner == "library":
            continue
        nothing = SiteRecord(moment="peak", stack=mapped.stack, bytes=0, blocks=0, by_new=False)
        usage = usages.setdefault(mapped.stack, StackUsage(nothing, "mapping"))
        usage.record = replace(usage.record, bytes=usage.record.bytes + mapped.size, blocks=usage.record.blocks + 1)
        pages.add(usage, mapped.start, mapped.size)
    return usages


def usage_by_stack(snapshot: Snapshot) -> dict[int, StackUsage]:
    """Returns the usage of each stack in a whole snapshot, by the stack's id."""
    pages = _Pages(snapshot)
    return _heap_in_snapshot(snapshot, pages) | _mappings_in_snapshot(snapshot, pages)
