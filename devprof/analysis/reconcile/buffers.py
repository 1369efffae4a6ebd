"""Pairs the buffers of the estimate, the debug-info string and the allocator."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from devprof.analysis.reconcile.heap import Block, allocated_blocks, named_blocks
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.text import listing
from devprof.base.units import exact
from devprof.capture.hooks import Capture, DebugInfo
from devprof.capture.records import BufferRecord, UntaggedRecord
from devprof.model import Buffer, Code, Finding

T = TypeVar("T")

_PHASES = ("static", "construct", "init", "main", "run")


@dataclass(frozen=True)
class _Match(Generic[T]):
    """A rule by which a row and a record or block are the same buffer: their keys are equal."""

    row_key: Callable[[Buffer], Hashable]
    item_key: Callable[[T], Hashable]


_ANNOUNCED_MATCHES: list[_Match[BufferRecord]] = [
    _Match(lambda row: (row.site, row.name), lambda record: (record.site, record.name)),
    _Match(lambda row: row.site, lambda record: record.site),
    _Match(lambda row: row.name, lambda record: record.name),
]
# A block without a site matches no row by its site, not even a row without one.
_TAGGED_MATCHES: list[_Match[Block]] = [
    _Match(lambda row: (row.persistent, row.site, row.name), lambda block: (block.persistent, block.site, block.name)),
    _Match(lambda row: (row.persistent, row.site), lambda block: (block.persistent, block.site or "")),
    _Match(lambda row: row.name, lambda block: block.name),
]
_UNTAGGED_MATCHES: list[_Match[Block]] = [
    _Match(lambda row: (row.phase, row.estimated_bytes), lambda block: (block.phase, block.bytes)),
    _Match(lambda row: (row.phase, row.site), lambda block: (block.phase, block.site or "")),
    # A row whose size is unresolved takes any block of its phase.
    _Match(lambda row: (row.phase, row.estimated_bytes), lambda block: (block.phase, None)),
]


def _pair(rows: Mapping[int, Buffer], items: list[T], matches: list[_Match[T]]) -> tuple[dict[int, T], list[T]]:
    """Gives each item to a row, by the first match under which one is free. Returns the items left over too."""
    paired: dict[int, T] = {}
    for match in matches:
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, row in rows.items():
            if index not in paired:
                free[match.row_key(row)].append(index)
        left_over = []
        for item in items:
            if candidates := free.get(match.item_key(item)):
                paired[candidates.popleft()] = item
            else:
                left_over.append(item)
        items = left_over
    return paired, items


def _persistent(rows: Sequence[Buffer]) -> dict[int, Buffer]:
    return {index: row for index, row in enumerate(rows) if row.persistent}


def with_announced(estimated: Sequence[Buffer], info: DebugInfo | None) -> list[Buffer]:
    """Adds the sizes in the debug-info string to the estimated buffers, and a row for each that they lack."""
    rows = list(estimated)
    if info is None:
        return rows
    paired, unestimated = _pair(_persistent(rows), info.buffers, _ANNOUNCED_MATCHES)
    for index, record in paired.items():
        rows[index] = replace(rows[index], announced_bytes=record.bytes)
    for record in unestimated:
        rows.append(
            Buffer(
                name=record.name,
                kind=record.kind,
                phase=record.phase,
                site=record.site,
                type=record.type,
                announced_bytes=record.bytes,
            )
        )
    return rows


def _tagged_blocks(capture: Capture) -> list[Block]:
    """Returns each persistent block, the largest temporary of each site, and then the named ranges."""
    largest: dict[Hashable, Block] = {}
    for number, block in enumerate(allocated_blocks(capture)):
        key = number if block.persistent else (block.site, block.phase)
        if key not in largest or block.bytes > largest[key].bytes:
            largest[key] = block
    return [*largest.values(), *named_blocks(capture)]


def untagged_blocks(capture: Capture, namer: SiteNamer) -> list[Block]:
    """Returns the blocks that the program's own code kept from set-up, and that have no tag with a name."""
    named = {block.address for block in named_blocks(capture)}
    by_address = {record.address: record for record in capture.all(UntaggedRecord)}
    blocks = []
    for record in by_address.values():
        if record.address in named or namer.is_runtime(record.caller, by_new=record.by_new):
            continue
        site = namer.site(record.caller)
        blocks.append(
            Block(
                name=site.function or "unnamed",
                kind="scratch",
                phase=record.phase,
                site=site.source,
                bytes=record.bytes,
                address=record.address,
                persistent=True,
            )
        )
    return blocks


def _measured(row: Buffer, block: Block) -> Buffer:
    if block.named:
        row = replace(row, phase=block.phase)
    return replace(row, measured_bytes=block.bytes, address=block.address)


def _new_row(block: Block) -> Buffer:
    kind = block.kind if block.persistent or block.named else "temporary"
    row = Buffer(name=block.name, kind=kind, phase=block.phase, site=block.site, persistent=block.persistent)
    return _measured(row, block)


def _phase_order(row: Buffer) -> int:
    """Returns the position of a row's phase. A phase that the program made up counts as part of main."""
    return _PHASES.index(row.phase if row.phase in _PHASES else "main")


def with_measured(
    known: Sequence[Buffer], capture: Capture, untagged: list[Block], *, list_untagged: bool
) -> list[Buffer]:
    """Adds the measured sizes and addresses to the known buffers, and a row for each tagged block that they lack.

    Untagged blocks are matched to the rows that are left. The rest of them get rows only with `list_untagged`.
    """
    rows = list(known)
    paired, unestimated = _pair(dict(enumerate(rows)), _tagged_blocks(capture), _TAGGED_MATCHES)
    unmeasured = {index: row for index, row in _persistent(rows).items() if index not in paired}
    by_size, unmatched = _pair(unmeasured, untagged, _UNTAGGED_MATCHES)
    for index, block in (paired | by_size).items():
        rows[index] = _measured(rows[index], block)
    rows += map(_new_row, unestimated)
    if list_untagged:
        rows += map(_new_row, unmatched)
    return sorted(rows, key=_phase_order)


class Coverage(NamedTuple):
    """The extent to which the estimate and the measurement are each complete."""

    # A buffer that was not measured was not allocated.
    all_measured: bool
    # A buffer that is not in the estimate makes it wrong.
    all_estimated: bool
    # The sites at which the estimate admits that it does not know the size.
    unresolved_sites: frozenset[str] = frozenset()


def _observed_bytes(row: Buffer, coverage: Coverage) -> int | None:
    if row.measured_bytes is None and not coverage.all_measured:
        return row.announced_bytes
    return row.measured_bytes


def _should_be_estimated(row: Buffer, coverage: Coverage) -> bool:
    # A block that nothing announced may be the one behind an unresolved site.
    excused = bool(coverage.unresolved_sites) and row.announced_bytes is None
    return coverage.all_estimated and row.kind != "named" and not excused


def _mismatch(row: Buffer, coverage: Coverage) -> str | None:
    """Returns a phrase that says how a buffer's estimate is wrong, or None if nothing shows that it is."""
    observed, estimated = _observed_bytes(row, coverage), row.estimated_bytes
    if not row.persistent or row.site in coverage.unresolved_sites or observed == estimated:
        return None
    if estimated is None:
        if _should_be_estimated(row, coverage):
            return f"{row.name} ({row.site or 'no source line'}) takes {exact(observed)} and is not in the estimate"
        return None
    if observed is not None:
        return f"{row.name} is estimated at {exact(estimated)} and takes {exact(observed)}"
    if coverage.all_measured and estimated:
        return f"{row.name} is estimated at {exact(estimated)} and was never allocated"
    return None


def mismatch_findings(rows: Sequence[Buffer], coverage: Coverage, hint: str = "") -> list[Finding]:
    """Returns one finding for all the buffers whose estimate is wrong, if any is. `hint` ends its message."""
    names, reasons, difference = [], [], 0
    for row in rows:
        if reason := _mismatch(row, coverage):
            names.append(row.name)
            reasons.append(reason)
            difference += (_observed_bytes(row, coverage) or 0) - (row.estimated_bytes or 0)
    if not names:
        return []
    message = f"The estimate is wrong: {listing(reasons, 4)}. {hint}".rstrip()
    return [Finding.of(Code.ESTIMATE_MISMATCH, message, bytes=difference, buffers=tuple(names))]
