"""Ranks the owners of a job's memory, and finds them where there is no snapshot to go by."""

import heapq
import posixpath
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from devprof.model import Buffer, Estimate, Holder, Result, RowId, Rss, Site

MOST_OWNERS = 12


def place_of(site: Site) -> str | None:
    """Returns a site's source line, or else its module."""
    return site.source or site.module


def name_with_source(name: str | None, source: str | None) -> str:
    """Returns a name with its file and line, as in `make_ring (camera.cpp:17)`."""
    return f"{name} ({posixpath.basename(source)})" if source else str(name)


def function_and_file(site: Site) -> str:
    """Returns a site as in `make_ring, camera.cpp:17`."""
    return f"{site.function}, {posixpath.basename(place_of(site) or '')}"


def site_owner(site: Site, resident: int | None, requested: int, *, is_mapping: bool = False) -> Holder:
    """Returns a site as an owner. `resident` is None if only the requested bytes are known."""
    return Holder(
        name=site.function or RowId.OTHER_HEAP.label,
        kind="mapping" if is_mapping else "site",
        bytes=resident,
        requested_bytes=requested,
        source=place_of(site),
    )


def buffer_owner(buffer: Buffer, resident: int | None) -> Holder:
    """Returns a buffer as an owner. `resident` is None if only the requested bytes are known."""
    return Holder(
        name=buffer.name, kind="buffer", bytes=resident, requested_bytes=buffer.measured_bytes, source=buffer.site
    )


def _rest(owners: Sequence[Holder]) -> Holder:
    resident = [owner.bytes for owner in owners if owner.bytes is not None]
    if resident:
        return Holder(name="all the rest", kind="rest", bytes=sum(resident))
    requested = sum(owner.requested_bytes or 0 for owner in owners)
    return Holder(name="all the rest", kind="rest", bytes=None, requested_bytes=requested)


def _unfilled(owner: Holder) -> int:
    return max(0, (owner.requested_bytes or 0) - (owner.bytes or 0))


def ranked(owners: Sequence[Holder], filled_later: Holder | None = None) -> tuple[Holder, ...]:
    """Returns the largest owners in order, and one for all the rest.

    `filled_later` is what a killed program filled after its last snapshot. Those bytes count for the rank of whoever
    had asked for them, who then comes before that row.
    """
    unplaced = max(1, filled_later.bytes or 0) if filled_later else 0

    def weight(owner: Holder) -> int:
        if owner is filled_later:
            asked = max((weight(other) for other in owners if _unfilled(other) > unplaced / 2), default=unplaced)
            return min(unplaced, asked) - 1
        if owner.bytes is None and not unplaced:
            return owner.requested_bytes or 0
        return (owner.bytes or 0) + min(unplaced, _unfilled(owner))

    in_order = sorted((owner for owner in owners if owner.bytes or owner.requested_bytes), key=weight, reverse=True)
    if len(in_order) <= MOST_OWNERS + 1:
        return tuple(in_order)
    return (*in_order[:MOST_OWNERS], _rest(in_order[MOST_OWNERS:]))


def amount_of(owner: Holder) -> int:
    """Returns an owner's resident bytes, or those that it requested if no others are known."""
    return (owner.requested_bytes or 0) if owner.bytes is None else owner.bytes


def _rank(owner: Holder) -> int:
    return 0 if owner.kind == "rest" else amount_of(owner)


def with_inserted(owners: Sequence[Holder], more: Iterable[Holder]) -> tuple[Holder, ...]:
    """Returns ranked owners with `more` among them, each before the first that is smaller, or that is the rest."""
    return tuple(heapq.merge(owners, sorted(more, key=amount_of, reverse=True), key=_rank, reverse=True))


def requested_owners(result: Result) -> list[Holder]:
    """Returns the buffers, or else the sites, with what they asked for: all that is known without a ledger."""
    buffers = [buffer for buffer in result.buffers if buffer.persistent and buffer.measured_bytes and buffer.site]
    owners = [buffer_owner(buffer, None) for buffer in buffers]
    heap = result.heap
    if heap is None:
        return owners
    if not buffers:
        own = [site for site in heap.mappings if site.function and not site.device]
        mappings = [site_owner(site, None, site.bytes, is_mapping=True) for site in own]
        return [site_owner(site, None, site.bytes) for site in heap.sites] + mappings
    rest = heap.peak_bytes - sum(buffer.measured_bytes or 0 for buffer in buffers)
    return [*owners, Holder(name=RowId.OTHER_HEAP.label, kind="row", bytes=None, requested_bytes=max(0, rest))]


def _itemised(rows: list[Holder], buffers: list[Holder]) -> list[Holder]:
    """Replaces the rows that hold the buffers with the buffers and what they leave, unless the buffers are more."""
    left = sum(row.bytes or 0 for row in rows) - sum(buffer.bytes or 0 for buffer in buffers)
    if left < 0 or not buffers:
        return rows
    return [*buffers, Holder(name="other buffers", kind="row", bytes=left)]


def _ledger_owners(rss: Rss, buffers: Sequence[Buffer]) -> list[Holder]:
    in_buffers: list[Holder] = []
    others: list[Holder] = []
    for row in rss.ledger:
        if row.id is not RowId.HOOKS:
            (in_buffers if row.group == "buffers" else others).append(
                Holder(name=row.name, kind="row", bytes=row.bytes)
            )
    resident = [buffer_owner(buffer, buffer.resident_bytes) for buffer in buffers if buffer.resident_bytes]
    return _itemised(in_buffers, resident) + others


def _predicted_owners(estimate: Estimate, buffers: Sequence[Buffer]) -> list[Holder]:
    persistent = [buffer_owner(buffer, buffer.estimated_bytes) for buffer in buffers if buffer.persistent]
    if not estimate.rss_bytes:
        return persistent
    in_buffers: list[Holder] = []
    others: list[Holder] = []
    for part in estimate.rss_parts:
        (in_buffers if part.id is RowId.BUFFERS else others).append(
            Holder(name=part.name, kind="row", bytes=part.bytes)
        )
    return _itemised(in_buffers, persistent) + others


def with_owners_from_figures(result: Result) -> Result:
    """Fills in `owners` from the result's own ledger, heap or estimate, whichever is the first that it has."""
    owners: list[Holder] = []
    if result.rss and result.rss.ledger:
        owners = _ledger_owners(result.rss, result.buffers)
    elif result.job:
        owners = requested_owners(result)
    elif result.estimate and result.error is None:
        owners = _predicted_owners(result.estimate, result.buffers)
    return replace(result, owners=ranked(owners))
