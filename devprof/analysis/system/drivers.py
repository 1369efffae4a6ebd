"""Names the memory that drivers hold. A driver's own figure counts only as far as the board has lost that memory."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from devprof.analysis.system.pool import Pool
from devprof.capture.driver_counters import DRM, NVMAP, DriverCount, cma_pages, driver_counts
from devprof.capture.system_sample import SystemSample
from devprof.model import SystemRow

# A driver's figure is believed if the board has lost at least this share of it.
_LEAST_FOUND = 0.75


class _Claim(NamedTuple):
    """The bytes that a witness gives a name to. Only DRM's buffers can be shared memory."""

    name: str
    bytes: int
    is_drm: bool


def _counts(sample: SystemSample, page_bytes: int) -> list[DriverCount]:
    """Returns the drivers' own counts. Of two witnesses of one driver, the one that sees more is taken."""
    counts = driver_counts(sample.counters, page_bytes)
    counted = {count.covers for count in counts}
    if DRM not in counted:
        clients = [DriverCount(f"DRM clients of {name}", held, DRM) for name, held in sample.drm_clients.items()]
        mapped = {path: held for path, held in sample.device_mappings.items() if path.startswith("/dev/dri/")}
        counts += clients or [DriverCount(f"buffers of {path}", held, DRM) for path, held in mapped.items()]
    if NVMAP not in counted and sample["NvMapMemUsed"]:
        counts.append(DriverCount("nvmap", sample["NvMapMemUsed"], NVMAP))
    return counts


def _claims(sample: SystemSample, page_bytes: int) -> Iterator[_Claim]:
    """Yields the claims of dma-bufs, of drivers' counts and of mappings, each without what an earlier one has."""
    counts, exported = _counts(sample, page_bytes), Counter(sample.dma_bufs)
    for exporter, held in exported.most_common():
        yield _Claim(f"dma-bufs of {exporter}" if exporter else "dma-bufs", held, bool(re.search(DRM, exporter)))
    for count in sorted(counts, key=lambda count: -count.bytes):
        own = Pool(count.bytes)
        for exporter in exported:
            if re.search(count.covers, exporter):
                exported[exporter] -= own.take(exported[exporter])
        yield _Claim(count.name, own.left, count.covers == DRM)
    for path, held in sample.device_mappings.most_common():
        if not any(re.search(count.covers, path) for count in counts):
            yield _Claim(f"buffers of {path}", held, bool(re.search(DRM, path)))


def driver_rows(sample: SystemSample, page_bytes: int, pinned_bytes: int, unowned_bytes: int) -> list[SystemRow]:
    """Divides the shared memory that drivers have pinned, and the pages that the kernel counts nowhere.

    A claim that is not to be found there is passed over: those buffers have no pages yet, lie outside Linux's RAM, or
    have been named already. DRM's claims come last, since its buffers often have no pages.
    """
    pinned, unowned, rows = Pool(pinned_bytes), Pool(unowned_bytes), []
    for name, held, is_drm in sorted(_claims(sample, page_bytes), key=lambda claim: claim.is_drm):
        if unowned.left + pinned.left * is_drm >= _LEAST_FOUND * held:
            taken = pinned.take(held * is_drm)
            rows.append(SystemRow(kind="drivers", name=name, bytes=taken + unowned.take(held - taken)))
    named = max(0, unowned_bytes) - unowned.left
    rest = {
        "pinned shared memory, as of a GPU": pinned.left,
        "other buffers in CMA": unowned.take(cma_pages(sample.counters) * page_bytes - named),
        "other pages of drivers and the kernel": unowned.left,
    }
    return rows + [SystemRow(kind="drivers", name=name, bytes=held) for name, held in rest.items()]
