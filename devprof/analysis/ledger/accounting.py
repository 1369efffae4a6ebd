"""Makes the ledger of a snapshot, in which each resident byte has one row. The rest stays in `unexplained`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from msgspec.structs import replace

from devprof.analysis.ledger.attribution import (
    ALLOCATOR,
    INHERITED,
    OTHER_HEAP,
    PYTHON_ARENAS,
    PYTHON_OBJECTS,
    Attribution,
)
from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.analysis.ledger.pages import Owner, PageKind, ResidentPages, resident_pages
from devprof.base import ranges
from devprof.capture.names import Names
from devprof.capture.profiles import sites_at
from devprof.capture.records import SmallBlocksRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Buffer, LedgerRow, RowId
from devprof.model.rows import RowGroup

_GROUPS = get_args(RowGroup)


@dataclass
class Amount:
    """A number of resident bytes, and how many of them are anonymous, shared, and both."""

    total: int = 0
    anonymous: int = 0
    shared: int = 0
    shared_anonymous: int = 0

    @property
    def from_files(self) -> int:
        return self.total - self.anonymous

    def add(self, other: "Amount", sign: int = 1) -> None:
        self.total += sign * other.total
        self.anonymous += sign * other.anonymous
        self.shared += sign * other.shared
        self.shared_anonymous += sign * other.shared_anonymous

    def add_pages(self, size: int, kind: PageKind) -> None:
        self.add(Amount(size, size * kind.anonymous, size * kind.shared, size * (kind.anonymous and kind.shared)))

    def as_row(self, owner: Owner) -> LedgerRow:
        return LedgerRow(
            name=owner.name,
            id=owner.id,
            group=owner.id.group,
            bytes=self.total,
            anonymous_bytes=self.anonymous,
            file_bytes=self.from_files,
            private_bytes=self.total - self.shared,
            shared_bytes=self.shared,
        )


class Ledger(NamedTuple):
    """The rows of a ledger, and the same bytes in more detail.

    `buffers` are those that were given, with their resident bytes. Unlike the rows, those figures give a byte to every
    buffer in which it lies. `parts` are the rows but the last, divided among their buffers and stacks. `unused` are the
    ranges that the allocators have for small blocks and freed memory.
    """

    rows: tuple[LedgerRow, ...]
    buffers: tuple[Buffer, ...]
    parts: dict[Owner, Amount]
    unused: dict[Owner, list[ranges.Range]]


def _attribute(
    snapshot: Snapshot, attribution: Attribution, resident: ResidentPages
) -> tuple[dict[Owner, Amount], dict[Owner, list[ranges.Range]]]:
    """Returns the resident bytes of each owner, and the allocators' ranges."""
    amounts: dict[Owner, Amount] = defaultdict(Amount)
    unused: dict[Owner, list[ranges.Range]] = {ALLOCATOR: [], PYTHON_ARENAS: []}
    for owned_ranges in attribution.rounds():
        for (owner, kind), taken in resident.take(owned_ranges).items():
            amounts[owner].add_pages(ranges.length(taken), kind)
            if owner in unused:
                unused[owner] += taken
    # A mapping whose pages are not known can only be given away whole.
    for mapping in snapshot.mappings:
        if not mapping.runs and mapping.rss and (named := attribution.owner_by_name(mapping)):
            amounts[named].add(Amount(mapping.rss, mapping.anonymous, mapping.shared))
    # Small blocks and objects come as sums; they lie in the pages that their allocators were given above.
    _move(amounts, ALLOCATOR, OTHER_HEAP, sum(record.bytes for record in snapshot.all(SmallBlocksRecord)))
    _move(amounts, PYTHON_ARENAS, PYTHON_OBJECTS, sum(record.sampled for record in sites_at(snapshot, "peak")))
    if snapshot.inherited_heap is not None:
        _move_inherited(amounts, snapshot.inherited_heap)
    return amounts, unused


def _move(amounts: dict[Owner, Amount], source: Owner, destination: Owner, most: int) -> None:
    """Moves anonymous bytes from one owner to another, private ones first: `most`, or as many as the source has."""
    held = amounts[source]
    size = min(most, held.anonymous)
    shared = max(0, size - (held.anonymous - held.shared_anonymous))
    moved = Amount(size, size, shared, shared)
    held.add(moved, -1)
    amounts[destination].add(moved)


def _move_inherited(amounts: dict[Owner, Amount], inherited_heap: int) -> None:
    """Takes out of a fork's freed memory the blocks that it has inherited, which its table does not have."""
    for allocator in (PYTHON_ARENAS, ALLOCATOR):
        size = amounts[allocator].shared_anonymous
        untouched = Amount(size, size, size, size)
        amounts[allocator].add(untouched, -1)
        amounts[INHERITED].add(untouched)
    _move(amounts, PYTHON_ARENAS, INHERITED, inherited_heap)
    _move(amounts, ALLOCATOR, INHERITED, max(0, inherited_heap - amounts[INHERITED].total))


def _in_engine_rows(parts: dict[Owner, Amount], engine: EngineRows) -> dict[Owner, Amount]:
    """Moves the bytes of a model's runner from the usual rows to those of its engine."""
    amounts: dict[Owner, Amount] = defaultdict(Amount)
    for owner, amount in parts.items():
        amounts[engine.owner_of(owner)].add(amount)
    for owner, size in engine.small_blocks().items():
        _move(amounts, OTHER_HEAP, owner, size)
    freed = engine.freed(amounts[ALLOCATOR].anonymous)
    for owner, size in freed.items():
        _move(amounts, ALLOCATOR, owner, size)
    return amounts


def _by_row(parts: dict[Owner, Amount]) -> dict[Owner, Amount]:
    rows: dict[Owner, Amount] = defaultdict(Amount)
    for owner, amount in parts.items():
        rows[owner._replace(part=None)].add(amount)
    return rows


def _with_resident_bytes(
    buffers: Sequence[Buffer], snapshot: Snapshot, attribution: Attribution, resident: ResidentPages
) -> tuple[Buffer, ...]:
    """Adds its resident bytes to each live buffer, unless the pages of its mapping could not be read."""
    if not buffers:
        return ()
    unread = [(mapping.start, mapping.end) for mapping in snapshot.mappings if mapping.rss and not mapping.runs]
    live, rows = set(attribution.live_buffers()), []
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
    """Returns the ledger of a whole snapshot.

    The rows add up to `peak_bytes`, which may be above the snapshot's own total.
    """
    assert snapshot.closing
    page = snapshot.closing.page_bytes
    attribution = Attribution(snapshot, page, buffers, file_name, names or Names())
    resident = resident_pages(snapshot)
    parts, unused = _attribute(snapshot, attribution, resident)
    if engine:
        parts = _in_engine_rows(parts, engine)
    rows = [amount.as_row(owner) for owner, amount in _by_row(parts).items() if amount.total]
    rows.sort(key=lambda row: (_GROUPS.index(row.group), -row.bytes))
    # Pages from files leave through munmap, which is never missed; so a peak above the snapshot was anonymous.
    missed = peak_bytes - snapshot.closing.rss
    unexplained = Amount(peak_bytes, anonymous=missed + sum(mapping.anonymous for mapping in snapshot.mappings))
    for row in rows:
        unexplained.add(Amount(row.bytes, row.anonymous_bytes), -1)
    rows.append(unexplained.as_row(Owner(RowId.UNEXPLAINED)))
    return Ledger(tuple(rows), _with_resident_bytes(buffers, snapshot, attribution, resident), dict(parts), unused)
