"""Sums what the stacks and sites of a process held, at the peak of its heap and at the peak of its RSS."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from devprof.analysis.ledger.stack_usage import Kind, StackUsage, usage_by_stack
from devprof.analysis.stacks.sites import SiteNamer
from devprof.analysis.stacks.stack_namer import NamedStack, StackNamer
from devprof.capture.profiles import ProcessStacks, sites_at
from devprof.capture.records import RangeRecord, SiteRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Site, Stack
from devprof.model.stacks import combined_error

MOST_SITES = 50
# A site whose sizes at the two peaks differ by no more than this share is taken to have held the same blocks.
_SAME_SIZE_TOLERANCE = 0.05

SiteKey = tuple[str | None, str | None, str | None, str | None]


def site_key(site: Site) -> SiteKey:
    """Returns what identifies a site: its function, source line, module and device."""
    return site.function, site.source, site.module, site.device


def _sum(sites: Sequence[Site]) -> Site:
    if len(sites) == 1:
        return sites[0]
    resident = [site.resident_bytes for site in sites]
    return replace(
        sites[0],
        bytes=sum(site.bytes for site in sites),
        blocks=sum(site.blocks for site in sites),
        resident_bytes=None if None in resident else sum(filter(None, resident)),
        error_bytes=combined_error(site.error_bytes for site in sites),
    )


def _by_key(sites: Iterable[Site]) -> dict[SiteKey, Site]:
    groups: dict[SiteKey, list[Site]] = defaultdict(list)
    for site in sites:
        groups[site_key(site)].append(site)
    return {key: _sum(group) for key, group in groups.items()}


def largest_sites(sites: Iterable[Site], most: int) -> tuple[Site, ...]:
    """Returns the largest sites in order, each once, and one without a name for the rest, so that the list adds up."""
    merged = sorted(_by_key(sites).values(), key=lambda site: -site.bytes)
    named = [site for site in merged if site.function]
    if rest := [site for site in merged if not site.function] + named[most:]:
        return (*named[:most], replace(_sum(rest), function=None, source=None, module=None, device=None))
    return tuple(named)


def is_overwritten(snapshot: Snapshot) -> bool:
    """Says whether the program has written over the hooks' table.

    One impossible block may be real, and have been freed by another thread while the snapshot was taken.
    """
    return snapshot.impossible_blocks >= 2


class ProcessHeapProfile:
    """Heap and mmap usage of one process, by call stack.

    Resident bytes are known if its snapshot is whole. `profile` is None unless whole call stacks were recorded.
    """

    def __init__(
        self, stacks: ProcessStacks, site_namer: SiteNamer, snapshot: Snapshot, script_folder: str = ""
    ) -> None:
        self.profile, self.namer = stacks.profile, StackNamer(stacks, site_namer, script_folder)
        self._table, self.was_overwritten = stacks.table, is_overwritten(snapshot)
        # If the profile was lost, the snapshot still has the sizes.
        self._at_heap_peak = sites_at(self._table, "heap") or sites_at(snapshot, "peak")
        # By the id of the stack.
        self.at_rss_peak = usage_by_stack(snapshot) if self.profile and snapshot.is_whole else {}
        for mapped in snapshot.all(RangeRecord):
            if mapped.owner == "stack" and mapped.stack and self.namer.is_called_by_runtime(mapped.stack):
                self.at_rss_peak.pop(mapped.stack, None)  # a thread's, which only older C libraries show to the hooks

    @property
    def peak_error(self) -> int:
        """The sampling error of the heap's peak, in bytes."""
        return combined_error(record.error for record in self._at_heap_peak)

    def _sites_at_rss_peak(self, kind: Kind) -> list[Site]:
        return [
            replace(self.namer.site(usage.record), resident_bytes=usage.resident_bytes)
            for stack, usage in self.at_rss_peak.items()
            if usage.kind == kind and stack not in self.namer.devices
        ]

    @cached_property
    def _heap_at_both_peaks(self) -> tuple[dict[SiteKey, Site], dict[SiteKey, Site]]:
        return _by_key(map(self.namer.site, self._at_heap_peak)), _by_key(self._sites_at_rss_peak("heap"))

    def heap_sites(self, most: int = MOST_SITES) -> tuple[Site, ...]:
        """Returns the largest sites at the heap's peak, with the resident bytes of those that held as much at RSS's."""
        (at_heap_peak, in_snapshot), sites = self._heap_at_both_peaks, []
        for site in largest_sites(at_heap_peak.values(), most):
            at_rss_peak = in_snapshot.get(site_key(site)) if site.function else None
            if (
                at_rss_peak
                and at_rss_peak.resident_bytes is not None
                and abs(at_rss_peak.bytes - site.bytes) <= _SAME_SIZE_TOLERANCE * site.bytes
            ):
                site = replace(site, resident_bytes=min(at_rss_peak.resident_bytes, site.bytes))
            sites.append(site)
        return tuple(sites)

    def mapping_sites(self) -> tuple[Site, ...]:
        """Returns the largest sites of direct mappings at the peak of RSS, or at exit if there is no snapshot.

        Those of devices are at their own peak. A site that had none then has the most that one of its stacks had.
        """
        others = self._sites_at_rss_peak("mapping") if self.at_rss_peak else self.mappings_at_exit()
        off_peak = sorted(self._device_sites("devices-off-peak"), key=lambda site: site.bytes)
        devices = {site_key(site): site for site in off_peak} | _by_key(self.device_sites())
        return largest_sites([*others, *devices.values()], MOST_SITES)

    def _resident_bytes_of(self, record: SiteRecord) -> int | None:
        """Returns the bytes of a stack's mappings that were in RSS at its peak, if that is known."""
        if not self.at_rss_peak:
            return None
        usage = self.at_rss_peak.get(record.stack) if record.stack else None
        return usage.resident_bytes if usage else 0

    def _device_sites(self, moment: str) -> list[Site]:
        return [
            replace(self.namer.site(record), resident_bytes=self._resident_bytes_of(record))
            for record in sites_at(self._table, moment)
        ]

    def device_sites(self) -> list[Site]:
        """Returns the site of each stack that had devices or dma-bufs mapped when the most of them were."""
        return self._device_sites("devices")

    def mappings_at_exit(self) -> list[Site]:
        """Returns the sites of the direct mappings, but of no device's, that the program held when it ended."""
        records = sites_at(self._table, "mapped")
        return [self.namer.site(record) for record in records if record.stack not in self.namer.devices]

    def sites_at_exit(self) -> list[Site]:
        """Returns the sites of the program's own blocks when it ended, or was killed."""
        records = sites_at(self._table, "exit")
        return [self.namer.site(record) for record in records if not self.namer.is_runtime_internal(record)]

    def last_refusal(self) -> Site | None:
        """Returns the site of the last allocation that was refused, with its size."""
        return next(map(self.namer.site, sites_at(self._table, "last-refusal")), None)

    def stacks(self, process: str | None) -> list[Stack]:
        """Returns each distinct call stack once, the largest first. `process` is the name to give them."""
        found: dict[tuple[Kind, NamedStack], Stack] = {}
        unknown = 0 if self.at_rss_peak else None

        def stack_so_far(record: SiteRecord, kind: Kind) -> tuple[tuple[Kind, NamedStack], Stack]:
            named = self.namer.named_by_id(record.stack)
            empty = Stack(frames=named.frames, kind=kind, site=named.site, process=process, device=named.device)
            key = kind, named
            return key, found.get(key) or replace(empty, requested_bytes=unknown, resident_bytes=unknown)

        for record in self._at_heap_peak:
            key, stack = stack_so_far(record, "heap")
            found[key] = replace(stack, bytes=stack.bytes + record.bytes, blocks=stack.blocks + record.blocks)
        usages = [usage for number, usage in self.at_rss_peak.items() if number not in self.namer.devices]
        for record in (*sites_at(self._table, "devices"), *sites_at(self._table, "devices-off-peak")):
            usages.append(StackUsage(record, "mapping", resident_bytes=self._resident_bytes_of(record)))
        for usage in usages:
            (key, stack), resident = stack_so_far(usage.record, usage.kind), None
            if usage.resident_bytes is not None and stack.resident_bytes is not None:
                resident = stack.resident_bytes + usage.resident_bytes
            requested = (stack.requested_bytes or 0) + usage.record.bytes
            found[key] = replace(stack, requested_bytes=requested, resident_bytes=resident)
        return sorted(found.values(), key=lambda stack: -max(stack.bytes, stack.requested_bytes or 0))
