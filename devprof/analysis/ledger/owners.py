"""The largest owners of a job's memory, in one list: sites, buffers, rows of the ledger and other processes."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from devprof.analysis.ledger.attribution import ALLOCATOR, HOOKS, OTHER_HEAP
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile, SiteKey, largest_sites, site_key
from devprof.analysis.ledger.pages import Owner
from devprof.analysis.ledger.ranking import MOST_OWNERS, buffer_owner, place_of, ranked, requested_owners, site_owner
from devprof.base.units import size
from devprof.model import Holder, Process, Result, RowId, Site

# A smaller site says little of its process.
_TELLING_SHARE = 0.1


def name_with_source(name: str | None, source: str | None) -> str:
    """As in `make_ring (camera.cpp:17)`."""
    return f"{name} ({posixpath.basename(source)})" if source else str(name)


class _Sites:
    """Sums the resident and requested bytes of the stacks that have one site."""

    def __init__(self) -> None:
        self._sites: dict[tuple[SiteKey, bool], Site] = {}
        self._resident: Counter[tuple[SiteKey, bool]] = Counter()
        self._requested: Counter[tuple[SiteKey, bool]] = Counter()

    def add(self, site: Site, resident: int, *, is_mapping: bool) -> None:
        key = site_key(site), is_mapping
        self._sites[key] = site
        self._resident[key] += resident
        self._requested[key] += site.bytes

    def raise_to(self, sites: Iterable[Site], *, is_mapping: bool) -> None:
        """A program that was killed may have asked for more since the snapshot."""
        for site in largest_sites(sites, MOST_OWNERS):
            key = site_key(site), is_mapping
            if site.function and site.bytes > self._requested[key]:
                self._sites[key], self._requested[key] = site, site.bytes

    def holders(self) -> list[Holder]:
        return [
            site_owner(site, self._resident.get(key), self._requested[key], is_mapping=key[1])
            for key, site in self._sites.items()
        ]


def _of_row(owner: Owner, amount: int, result: Result, holdings: ProcessHeapProfile) -> Holder:
    """The allocator keeps what is freed, so RSS may peak after the heap has. Its row then says whose that was."""
    row = Holder(name=owner.name, kind="row", bytes=amount)
    if owner != ALLOCATOR or result.heap is None or not result.heap.sites:
        return row
    largest = result.heap.sites[0]
    still_held = sum(held.record.bytes for held in holdings.at_rss_peak.values() if held.kind == "heap")
    if largest.function and holdings.at_rss_peak and largest.bytes - still_held > amount / 2:
        return replace(row, source=f"mostly freed from {name_with_source(largest.function, place_of(largest))}")
    return row


def _from_ledger(
    result: Result, parts: Mapping[Owner, int], holdings: ProcessHeapProfile, *, was_killed: bool
) -> list[Holder]:
    """Each resident byte once. A part of a row goes to its buffer or its stack, where it has one with a name."""
    buffers = {buffer.name: buffer for buffer in result.buffers}
    holders, sites = [], _Sites()
    rows: Counter[Owner] = Counter()
    by_stack: Counter[int] = Counter()
    for owner, amount in parts.items():
        if isinstance(owner.part, str):
            holders.append(buffer_owner(buffers[owner.part], amount))
        elif owner != HOOKS:
            rows[owner._replace(part=None)] += amount
            by_stack[owner.part or 0] += amount
    row_of_stack = {owner.part: owner._replace(part=None) for owner in parts}
    small_left = parts.get(OTHER_HEAP, 0)
    for stack, held in holdings.at_rss_peak.items():
        site, row = holdings.namer.site(held.record), row_of_stack.get(stack, OTHER_HEAP)
        small = min(held.small_bytes, small_left)
        if site.function and (by_stack[stack] or small):
            small_left -= small
            rows[row] -= by_stack[stack] + small
            sites.add(site, by_stack[stack] + small, is_mapping=held.kind == "mapping")
    if was_killed and not result.buffers:
        sites.raise_to(holdings.at_the_end(), is_mapping=False)
        sites.raise_to(holdings.mapped_at_the_end(), is_mapping=True)
    return holders + sites.holders() + [_of_row(row, amount, result, holdings) for row, amount in rows.items()]


def _of_process(process: Process) -> Holder:
    source, site = None, next(iter(process.sites), None)
    if site and site.function and site.bytes >= _TELLING_SHARE * (process.peak_rss_bytes or 0):
        source = f"{size(site.bytes)} in {site.function}, {posixpath.basename(place_of(site) or '')}"
    name = f"{process.command or 'a process'} (pid {process.pid})"
    return Holder(
        name=name, kind="process", bytes=process.peak_rss_bytes, requested_bytes=process.peak_heap_bytes, source=source
    )


def with_owners(
    result: Result, parts: Mapping[Owner, int], holdings: ProcessHeapProfile, *, was_killed: bool
) -> Result:
    """`parts` are those of the first process's ledger. Other processes are each at their own peak."""
    first, others = result.processes[:1], [_of_process(process) for process in result.processes[1:]]
    own_peak = (first[0].peak_rss_bytes if first else None) or (result.job.rss_bytes if result.job else None) or 0
    if any((holder.bytes or 0) > own_peak for holder in others):
        return replace(result, owners=ranked([_of_process(first[0]), *others]))
    if not parts:
        return replace(result, owners=ranked(requested_owners(result) + others))
    holders = _from_ledger(result, parts, holdings, was_killed=was_killed)
    unplaced = own_peak - sum(holder.bytes or 0 for holder in holders)
    label = "filled after the last snapshot" if was_killed else RowId.UNEXPLAINED.label
    rest = Holder(name=label, kind="row", bytes=unplaced)
    return replace(result, owners=ranked([*holders, rest, *others], filled_later=rest if was_killed else None))
