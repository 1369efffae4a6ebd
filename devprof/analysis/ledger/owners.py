"""Lists the largest owners of a job's memory: sites, buffers, rows of the ledger, drivers and other processes."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from msgspec.structs import replace

from devprof.analysis.ledger.attribution import ALLOCATOR, HOOKS, OTHER_HEAP
from devprof.analysis.ledger.drivers import driver_owner, owners_outside_rss
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile, SiteKey, largest_sites, site_key
from devprof.analysis.ledger.pages import Owner
from devprof.analysis.ledger.ranking import (
    MOST_OWNERS,
    amount_of,
    buffer_owner,
    function_and_file,
    place_of,
    ranked,
    requested_owners,
    site_owner,
    with_inserted,
)
from devprof.analysis.ledger.refusals import failed_by_itself
from devprof.base.units import size
from devprof.model import Holder, Process, Result, RowId, Site

# A smaller site says little of its process.
_LEAST_SHARE_OF_PROCESS = 0.1


def name_with_source(name: str | None, source: str | None) -> str:
    """Returns a name with its file and line, as in `make_ring (camera.cpp:17)`."""
    return f"{name} ({posixpath.basename(source)})" if source else str(name)


class _SiteTotals:
    """The resident and requested bytes of each site, summed over its stacks."""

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
        """Raises the requested bytes to those of `sites`. A killed program may have grown since the snapshot."""
        for site in largest_sites(sites, MOST_OWNERS):
            key = site_key(site), is_mapping
            if site.function and site.bytes > self._requested[key]:
                self._sites[key], self._requested[key] = site, site.bytes

    def holders(self) -> list[Holder]:
        return [
            site_owner(site, self._resident.get(key), self._requested[key], is_mapping=key[1])
            for key, site in self._sites.items()
        ]


def _row_owner(owner: Owner, amount: int, result: Result, heap_profile: ProcessHeapProfile) -> Holder:
    """Returns a row of the ledger as an owner.

    The allocator keeps what is freed, so RSS may peak after the heap has. Its row then says whose that was.
    """
    row = Holder(name=owner.name, kind="row", bytes=amount)
    if owner != ALLOCATOR or result.heap is None or not result.heap.sites:
        return row
    largest = result.heap.sites[0]
    still_held = sum(usage.record.bytes for usage in heap_profile.at_rss_peak.values() if usage.kind == "heap")
    if largest.function and heap_profile.at_rss_peak and largest.bytes - still_held > amount / 2:
        return replace(row, source=f"mostly freed from {name_with_source(largest.function, place_of(largest))}")
    return row


def _resident_owners(
    result: Result, parts: Mapping[Owner, int], heap_profile: ProcessHeapProfile, *, was_killed: bool
) -> list[Holder]:
    """Returns the owners of the ledger, with each resident byte once.

    A part of a row goes to its buffer or its stack, where it has one with a name.
    """
    buffers = {buffer.name: buffer for buffer in result.buffers}
    holders, sites = [], _SiteTotals()
    rows: Counter[Owner] = Counter()
    by_stack: Counter[int] = Counter()
    of_drivers: Counter[tuple[str, Site]] = Counter()
    for owner, amount in parts.items():
        if isinstance(owner.part, str):
            holders.append(buffer_owner(buffers[owner.part], amount))
        elif owner.id is RowId.DRIVER:
            of_drivers[owner.name, heap_profile.namer.named_by_id(owner.part or 0).as_site(0, 0)] += amount
        elif owner != HOOKS:
            rows[owner._replace(part=None)] += amount
            by_stack[owner.part or 0] += amount
    holders += [driver_owner(name, amount, site, outside_rss=False) for (name, site), amount in of_drivers.items()]
    row_of_stack = {owner.part: owner._replace(part=None) for owner in parts}
    small_left = parts.get(OTHER_HEAP, 0)
    for stack, usage in heap_profile.at_rss_peak.items():
        site, row = heap_profile.namer.site(usage.record), row_of_stack.get(stack, OTHER_HEAP)
        small = min(usage.small_bytes, small_left)
        if site.function and (by_stack[stack] or small):
            small_left -= small
            rows[row] -= by_stack[stack] + small
            sites.add(site, by_stack[stack] + small, is_mapping=usage.kind == "mapping")
    if was_killed and not result.buffers:
        sites.raise_to(heap_profile.sites_at_exit(), is_mapping=False)
        sites.raise_to(heap_profile.mappings_at_exit(), is_mapping=True)
    return holders + sites.holders() + [_row_owner(row, amount, result, heap_profile) for row, amount in rows.items()]


def _process_owner(process: Process) -> Holder:
    """Returns a process at its own peak as an owner, with its largest site if that explains much of it."""
    source, site = None, next(iter(process.sites), None)
    if site and site.function and site.bytes >= _LEAST_SHARE_OF_PROCESS * (process.peak_rss_bytes or 0):
        source = f"{size(site.bytes)} in {function_and_file(site)}"
    name = f"{process.command or 'a process'} (pid {process.pid})"
    return Holder(
        name=name, kind="process", bytes=process.peak_rss_bytes, requested_bytes=process.peak_heap_bytes, source=source
    )


def _owners(
    result: Result, parts: Mapping[Owner, int], heap_profile: ProcessHeapProfile, *, was_killed: bool
) -> tuple[Holder, ...]:
    first, others = result.processes[:1], [_process_owner(process) for process in result.processes[1:]]
    own_peak = (first[0].peak_rss_bytes if first else None) or (result.job.rss_bytes if result.job else None) or 0
    if any((holder.bytes or 0) > own_peak for holder in others):
        return ranked([_process_owner(first[0]), *others])
    if not parts:
        return ranked(requested_owners(result) + others)
    holders = _resident_owners(result, parts, heap_profile, was_killed=was_killed)
    unattributed = own_peak - sum(holder.bytes or 0 for holder in holders)
    label = "filled after the last snapshot" if was_killed else RowId.UNEXPLAINED.label
    rest = Holder(name=label, kind="row", bytes=unattributed)
    return ranked([*holders, rest, *others], filled_later=rest if was_killed else None)


def with_refused_request(result: Result, heap_profile: ProcessHeapProfile) -> Result:
    """Adds a process's last refused allocation to what its site asked for, and ranks the site as if it had got it."""
    site = heap_profile.last_refusal()
    if site is None or not site.function:
        return result
    same = (owner for owner in result.owners if (owner.name, owner.source) == (site.function, place_of(site)))
    asker = next(same, site_owner(site, None, 0))
    others = [owner for owner in result.owners if owner is not asker]
    wanted = (asker.requested_bytes or 0) + site.bytes
    asker = replace(asker, requested_bytes=wanted)
    ahead = list(takewhile(lambda owner: owner.kind != "rest" and amount_of(owner) > wanted, others))
    return replace(result, owners=(*ahead, asker, *others[len(ahead) :]))


def with_owners(
    result: Result, parts: Mapping[Owner, int], heap_profiles: Sequence[ProcessHeapProfile], *, was_killed: bool
) -> Result:
    """Fills in the `owners` of a measured result.

    `parts` are those of the first process's ledger, whose profile comes first. Other processes are each at their own
    peak, and if one is larger than the first, only processes and drivers are listed.
    """
    device_sites = [site for heap_profile in heap_profiles for site in heap_profile.device_sites()]
    drivers = owners_outside_rss(result.job.outside_rss if result.job else (), device_sites)
    owners = _owners(result, parts, heap_profiles[0], was_killed=was_killed)
    result = replace(result, owners=with_inserted(owners, drivers))
    if result.run and failed_by_itself(result.run.exit_status, result.run.signal):
        return with_refused_request(result, heap_profiles[0])
    return result
