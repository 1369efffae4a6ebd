"""Names the parts of a job's total that lie outside RSS. docs/total.md and docs/drivers.md have the method."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from devprof.base.units import KIB
from devprof.capture.total_records import DriverPartRecord, DriversRecord, TotalRecord
from devprof.model import OutsideRss
from devprof.model.stacks import DMA_BUF

RAM_FILES, KERNEL, PINNED, HUGE, HELD_SLAB = "ram-files", "kernel", "pinned", "huge", "held-slab"
# Less than this, with no name, is as likely the lag of the kernel's counters as a driver's.
_LEAST_NAMELESS = 512 * KIB
_NAMELESS = OutsideRss(kind="drivers", name="held by drivers", bytes=0)
# In the order in which they get their bytes, since one buffer can show in several ways.
_SOURCES = {
    "exporter": "dma-bufs of {}",
    "device": "buffers mapped from {}",
    "drm": "buffers of the DRM driver {}",
    "nvmap": "buffers of nvmap",
}


def _divided(amount: int, named: dict[str, int], rest: str) -> Iterator[tuple[str, int]]:
    """Yields the named parts of an amount, as far as it has room for them, and then the rest."""
    for name, part in named.items():
        yield name, min(part, amount)
        amount -= min(part, amount)
    yield rest, amount


def _driver_rows(parts: Sequence[DriverPartRecord]) -> dict[str, OutsideRss]:
    """Returns the drivers' buffers that have a name, by that name."""
    rows = {}
    for source, label in _SOURCES.items():
        for part in (part for part in parts if part.source == source):
            name = "dma-bufs" if source == "exporter" and not part.name else label.format(part.name)
            device = {"exporter": DMA_BUF + (part.name or ""), "device": part.name}.get(source)
            rows[name] = OutsideRss(kind="drivers", name=name, bytes=part.size, device=device)
    return rows


def _of_drivers(
    record: TotalRecord, drivers: DriversRecord | None, pools: Mapping[str, int], named: int, cma: int
) -> dict[str, int]:
    """Returns the bytes of each pool that drivers hold. Of the job's buffers, `named` bytes have a name."""
    if drivers is None:
        return {}
    unowned = max(0, pools.get(KERNEL, 0) - record.pipes - max(drivers.slab, record.sockets + record.threads))
    if not drivers.has_device:  # only a driver takes from CMA, even if no reading has seen it open
        held = {KERNEL: min(unowned, cma)}
    else:
        held = {KERNEL: unowned, PINNED: pools.get(PINNED, 0)}
        in_files = max(drivers.unevictable, named - sum(held.values()))
        held[RAM_FILES] = max(0, min(in_files, pools.get(RAM_FILES, 0) - drivers.files))
    return held if named or sum(held.values()) > _LEAST_NAMELESS else {}


def name_outside_rss(
    record: TotalRecord,
    drivers: DriversRecord | None,
    driver_parts: Sequence[DriverPartRecord],
    pools: Mapping[str, int],
    cma: int,
) -> tuple[OutsideRss, ...]:
    """Returns the job's bytes in each of the `pools` at one moment, by name and the largest first."""
    named = _driver_rows(driver_parts)
    buffers = {name: row.bytes for name, row in named.items()}
    held = _of_drivers(record, drivers, pools, sum(buffers.values()), cma)
    left = {pool: pools.get(pool, 0) - held.get(pool, 0) for pool in (RAM_FILES, KERNEL, PINNED, HUGE, HELD_SLAB)}
    largest = (
        {record.path.removesuffix(" (deleted)").replace("/memfd:", "memfd:"): record.largest_file}
        if record.path
        else {}
    )
    files = _divided(left[RAM_FILES], largest, f"{'other ' if largest else ''}files in RAM and shared memory")
    known = {"pipes": record.pipes, "sockets": record.sockets, "threads' kernel stacks": record.threads}
    kernel = [
        ("page tables", record.page_tables),
        *_divided(left[KERNEL] + left[HELD_SLAB], known, "other kernel memory"),
        ("pinned pages", left[PINNED]),
    ]
    of_drivers = _divided(sum(held.values()), buffers, _NAMELESS.name)
    parts = [
        *(OutsideRss(kind="ram-files", name=name, bytes=amount) for name, amount in files),
        *(OutsideRss(kind="kernel", name=name, bytes=amount) for name, amount in kernel),
        *(replace(named.get(name, _NAMELESS), bytes=amount) for name, amount in of_drivers),
        OutsideRss(kind="huge-pages", name="huge pages", bytes=left[HUGE]),
    ]
    return tuple(sorted((part for part in parts if part.bytes), key=lambda part: -part.bytes))
