"""Gives each resident byte of a snapshot one label. What no row claims stays in `unexplained`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from msgspec.structs import replace

from devprof.analysis.ledger.attribution import ALLOCATOR, OTHER_HEAP, Claims
from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.analysis.ledger.pages import Owner, ResidentPages, Stretch, resident_pages
from devprof.base import ranges
from devprof.capture.names import Names
from devprof.capture.records import SmallBlocksRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Buffer, LedgerRow, RowId
from devprof.model.rows import RowGroup

_GROUPS = get_args(RowGroup)


@dataclass
class _Amount:
    """Resident bytes, and how many of them are anonymous and shared."""

    total: int = 0
    anonymous: int = 0
    shared: int = 0

    def add(self, total: int, *, anonymous: int = 0, shared: int = 0) -> None:
        self.total += total
        self.anonymous += anonymous
        self.shared += shared

    def add_stretch(self, stretch: Stretch) -> None:
        size = stretch.end - stretch.start
        self.total += size
        if stretch.anonymous:
            self.anonymous += size
        if stretch.shared:
            self.shared += size

    def as_row(self, owner: Owner) -> LedgerRow:
        return LedgerRow(
            name=owner.name,
            id=owner.id,
            group=owner.id.group,
            bytes=self.total,
            anonymous_bytes=self.anonymous,
            file_bytes=self.total - self.anonymous,
            private_bytes=self.total - self.shared,
            shared_bytes=self.shared,
        )


class Ledger(NamedTuple):
    """`buffers` are those that were given, with their resident bytes.

    Unlike the rows, those figures give a byte to every buffer in which it lies. `parts` are the rows but the
    last, divided among their buffers and stacks.
    """

    rows: tuple[LedgerRow, ...]
    buffers: tuple[Buffer, ...]
    parts: dict[Owner, int]


def _settle(snapshot: Snapshot, claims: Claims, resident: ResidentPages) -> dict[Owner, _Amount]:
    amounts: dict[Owner, _Amount] = defaultdict(_Amount)
    for round_of_claims in claims.in_order_of_evidence():
        for owner, stretch in resident.take(round_of_claims):
            amounts[owner].add_stretch(stretch)
    # A mapping whose pages are not known can only be given away whole.
    for mapping in snapshot.mappings:
        if not mapping.runs and mapping.rss and (whole_owner := claims.owner_by_name(mapping)):
            amounts[whole_owner].add(mapping.rss, anonymous=mapping.anonymous, shared=mapping.shared)
    # Small blocks come as one sum; they lie in the pages that the allocator was given above.
    small = sum(record.bytes for record in snapshot.all(SmallBlocksRecord))
    _move(amounts, ALLOCATOR, OTHER_HEAP, small)
    return amounts


def _move(amounts: dict[Owner, _Amount], source: Owner, destination: Owner, most: int) -> None:
    moved = min(most, amounts[source].anonymous)
    amounts[source].add(-moved, anonymous=-moved)
    amounts[destination].add(moved, anonymous=moved)


def _in_engines_words(parts: dict[Owner, _Amount], engine: EngineRows) -> dict[Owner, _Amount]:
    amounts: dict[Owner, _Amount] = defaultdict(_Amount)
    for owner, amount in parts.items():
        amounts[engine.owner_of(owner)].add(amount.total, anonymous=amount.anonymous, shared=amount.shared)
    for owner, size in engine.small_blocks().items():
        _move(amounts, OTHER_HEAP, owner, size)
    freed = engine.freed(amounts[ALLOCATOR].anonymous)
    for owner, size in freed.items():
        _move(amounts, ALLOCATOR, owner, size)
    return amounts


def _by_row(parts: dict[Owner, _Amount]) -> dict[Owner, _Amount]:
    rows: dict[Owner, _Amount] = defaultdict(_Amount)
    for owner, amount in parts.items():
        rows[owner._replace(part=None)].add(amount.total, anonymous=amount.anonymous, shared=amount.shared)
    return rows


def _with_resident_bytes(
    buffers: Sequence[Buffer], snapshot: Snapshot, claims: Claims, resident: ResidentPages
) -> tuple[Buffer, ...]:
    """Where a mapping's pages could not be read, nothing says which of its buffers are resident."""
    unread = [(mapping.start, mapping.end) for mapping in snapshot.mappings if mapping.rss and not mapping.runs]
    live, rows = set(claims.live_buffers()), []
    for buffer in buffers:
        if buffer in live and buffer.address is not None:
            extent = (buffer.address, buffer.address + (buffer.measured_bytes or 0))
            if not ranges.intersection([extent], unread):
                buffer = replace(buffer, resident_bytes=resident.within(*extent))
        rows.append(buffer)
    return tuple(rows)


def make_ledger(
    snapshot: Snapshot,
    peak_bytes: int,
    buffers: Sequence[Buffer] = (),
    file_name: str = "",
    names: Names | None = None,
    engine: EngineRows | None = None,
) -> Ledger:
    """The rows add up to `peak_bytes`, which may be above the snapshot's own total. The snapshot must be whole."""
    assert snapshot.closing
    page = snapshot.closing.page_bytes
    claims = Claims(snapshot, page, buffers, file_name, names or Names())
    resident = resident_pages(snapshot)
    parts = _settle(snapshot, claims, resident)
    if engine:
        parts = _in_engines_words(parts, engine)
    rows = [amount.as_row(owner) for owner, amount in _by_row(parts).items() if amount.total]
    rows.sort(key=lambda row: (_GROUPS.index(row.group), -row.bytes))
    # Pages from files leave through munmap, which is never missed; so a peak above the snapshot was anonymous.
    missed = peak_bytes - snapshot.closing.rss
    unexplained = _Amount(peak_bytes, anonymous=missed + sum(mapping.anonymous for mapping in snapshot.mappings))
    for row in rows:
        unexplained.add(-row.bytes, anonymous=-row.anonymous_bytes)
    rows.append(unexplained.as_row(Owner(RowId.UNEXPLAINED)))
    sizes = {owner: amount.total for owner, amount in parts.items()}
    return Ledger(tuple(rows), _with_resident_bytes(buffers, snapshot, claims, resident), sizes)
