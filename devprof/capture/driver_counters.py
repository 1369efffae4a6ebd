"""Reads the files in debugfs and sysfs in which drivers count their memory for the whole board."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from devprof.base.units import KIB


class DriverCount(NamedTuple):
    """The bytes that a driver says it holds. `covers` matches the exporters and devices that show the same buffers."""

    name: str
    bytes: int
    covers: str


class _Format(NamedTuple):
    """A counter's file. Each match of `line` has a `count` of `unit` bytes, or of pages if that is None.

    A group `who` in `path` or `line` goes in the braces of `name`.
    """

    path: str
    line: str
    unit: int | None
    name: str
    covers: str


# The exporters and devices of DRM's drivers.
DRM = r"^/dev/(dri|accel)/|drm|gem|gpu|v3d|vc4|i915|^xe$|msm|panfrost|panthor|lima|etnaviv"
NVMAP = "nvmap"

_FORMATS = (
    _Format("/nvmap/iovmm/clients$", r"\S+ (?P<who>.+) \d+ (?P<count>\d+)K", KIB, "nvmap: {}", NVMAP),
    _Format(r"/mali\d*/gpu_memory$", r"mali\d* (?P<count>\d+)( .*)?", None, "Mali GPU", "mali"),
    _Format("/bo_stats$", r"allocated bo size \(kb\): (?P<count>\d+)", KIB, "v3d GPU", DRM),
    # Its last two lines count buffers a second time, and those that are gone.
    _Format("/bo_stats$", r"(?!userspace BO cache|total purged).*: (?P<count>\d+)kb BOs \(\d+\)", KIB, "vc4 GPU", DRM),
    _Format("/gc/meminfo$", r"Used ?: (?P<count>\d+) B", 1, "Vivante GPU", "galcore|viv"),
    _Format("/u-?dma-?buf/(?P<who>[^/]+)/size$", r"(?P<count>\d+)", 1, "u-dma-buf: {}", "^/dev/{}$"),
    _Format("/hailo.*cma_in_use$", r"(?P<count>\d+)", 1, "Hailo", "hailo|^/dev/h1x"),
)


def _counts_in(path: str, lines: Sequence[str], page_bytes: int) -> Counter[tuple[str, str]]:
    """Returns the bytes that one file states, by name and by what they cover."""
    sizes: Counter[tuple[str, str]] = Counter()
    for format in _FORMATS:
        if in_path := re.search(format.path, path):
            for found in filter(None, (re.fullmatch(format.line, line) for line in lines)):
                who = (in_path.groupdict() | found.groupdict()).get("who", "")
                key = format.name.format(who), format.covers.replace("{}", re.escape(who))
                sizes[key] += int(found["count"]) * (format.unit or page_bytes)
    return sizes


def driver_counts(files: Mapping[str, Sequence[str]], page_bytes: int) -> list[DriverCount]:
    """Returns what the drivers' files state. A DRM device has a folder for each of its nodes, and counts once."""
    sizes: Counter[tuple[str, str]] = Counter()
    for path, lines in files.items():
        counts = _counts_in(path, lines, page_bytes)
        sizes = sizes | counts if path.endswith("/bo_stats") else sizes + counts
    return [DriverCount(name, held, covers) for (name, covers), held in sizes.items()]


def _column(files: Mapping[str, Sequence[str]], path: str, column: int) -> int:
    rows = [line.split() for name, lines in files.items() if re.search(path, name) for line in lines]
    return sum(int(row[column]) for row in rows if len(row) > column and row[column].isdecimal())


def zram_bytes(files: Mapping[str, Sequence[str]]) -> int:
    """Returns the RAM that all zram devices take."""
    return _column(files, r"/zram\d+/mm_stat$", 2)


def cma_pages(files: Mapping[str, Sequence[str]]) -> int:
    """Returns the pages that drivers have taken from CMA, or 0 if the kernel does not tell."""
    return _column(files, "/cma/[^/]+/used$", 0)
