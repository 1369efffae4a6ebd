"""Tells which mappings are drivers' memory, and makes owners of what drivers hold."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from devprof.analysis.ledger.ranking import function_and_file
from devprof.capture.snapshot import MemoryMapping
from devprof.model import Holder, OutsideRss, Site
from devprof.model.stacks import DMA_BUF

SHARED_MEMORY_PATHS = ("/dev/shm/", "/dev/zero", "/dev/ashmem", "/dev/hugepages/", "/memfd:", "/SYSV")
# The rings of io_uring, perf and packet sockets are the kernel's own.
KERNEL_PATHS = ("anon_inode:[", "anon_inode:bpf", "socket:", "/[aio]")
_DMA_BUF_PATHS = ("/dmabuf:", "anon_inode:dmabuf")
# DRM drivers map these in place of their device.
_BUFFER_OBJECT_PATHS = ("/drm mm object", "/i915")
# These map registers, or RAM that Linux does not manage.
_REGISTER_DEVICES = ("/dev/mem", "/dev/kmem", "/dev/gpiomem", "/dev/uio", "/dev/vfio/")
_MOST_SITES_OF_A_ROW = 4


def device_of(mapping: MemoryMapping) -> str | None:
    """Returns the name of the device whose driver provides a mapping's pages, or None if it is no driver's."""
    path = mapping.path
    if path.startswith(_DMA_BUF_PATHS):
        return "dma-bufs"
    if not path or path.startswith(("[", *SHARED_MEMORY_PATHS, *KERNEL_PATHS)) or mapping.is_cached_file:
        return None
    has_name_of_driver = path.startswith(("/dev/", "anon_inode:")) or path in _BUFFER_OBJECT_PATHS
    return path if has_name_of_driver or mapping.device or mapping.has_inserted_pages else None


def driver_owner(name: str, amount: int, site: Site | None, *, outside_rss: bool) -> Holder:
    """Returns so many bytes of a driver's as an owner, with the site that mapped them."""
    source = None
    if site and site.function:
        source = function_and_file(site)
    return Holder(name=name, kind="driver", bytes=amount, source=source, outside_rss=outside_rss)


def _take(amount: int, unclaimed: Counter[Site], sites: Iterable[Site]) -> Counter[Site]:
    """Divides up to `amount` bytes among some of the sites, the largest first, and takes them off `unclaimed`."""
    taken: Counter[Site] = Counter()
    for site in sorted(sites, key=lambda site: -unclaimed[site]):
        taken[site] = min(unclaimed[site], amount - taken.total())
    unclaimed -= taken
    return +taken


def _may_be_of(site: Site, row: OutsideRss) -> bool:
    """Says whether a site's buffers may be in a row that has another device's name, or none.

    A buffer may be mapped through its device and be held as a dma-buf, and a dma-buf's exporter is not always known.
    """
    assert site.device is not None
    if site.device.startswith(_REGISTER_DEVICES):
        return False
    if site.device.startswith(DMA_BUF):
        return row.device is None or DMA_BUF in (row.device, site.device)
    return row.device is None or row.device.startswith(DMA_BUF)


def owners_outside_rss(rows: Iterable[OutsideRss], sites: Iterable[Site]) -> list[Holder]:
    """Returns the drivers' rows of a job's total as owners, each divided among the `sites` that mapped its buffers.

    The rows give the amounts, since a mapping need not be RAM, and a buffer may be mapped twice.
    """
    drivers = [row for row in rows if row.kind == "drivers"]
    unclaimed: Counter[Site] = Counter()
    for site in sites:
        unclaimed[replace(site, bytes=0, blocks=0, resident_bytes=None)] += site.bytes - (site.resident_bytes or 0)
    unclaimed = Counter({site: amount for site, amount in unclaimed.items() if site.device and amount > 0})
    shares = [_take(row.bytes, unclaimed, [site for site in unclaimed if site.device == row.device]) for row in drivers]
    with_a_row = {row.device for row in drivers}
    owners = []
    for row, share in zip(drivers, shares, strict=True):
        others = [site for site in unclaimed if site.device not in with_a_row and _may_be_of(site, row)]
        share += _take(row.bytes - share.total(), unclaimed, others)
        largest = share.most_common(_MOST_SITES_OF_A_ROW)
        owners += [driver_owner(row.name, amount, site, outside_rss=True) for site, amount in largest]
        if rest := row.bytes - sum(amount for _, amount in largest):
            owners.append(driver_owner(row.name, rest, None, outside_rss=True))
    return owners
