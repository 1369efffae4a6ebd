"""Names the files in RAM, as far as no process has them mapped."""

import re
from collections import Counter
from typing import NamedTuple

from devprof.analysis.system.pool import Pool
from devprof.capture.system_sample import SYSTEM_V, RamFile, SystemSample
from devprof.model import SystemRow


class RamFiles(NamedTuple):
    """The rows of the files in RAM, and the bytes of the kernel's counters that they stand for.

    `ramfs_bytes` lie among the cache's pages. `pinned_bytes` is shared memory that cannot leave RAM and is in no row.
    """

    rows: list[SystemRow]
    ramfs_bytes: int
    pinned_bytes: int


def _name(file: RamFile) -> str:
    if file.device == SYSTEM_V:
        key = int(file.name) % 2**32 if re.fullmatch(r"-?\d{1,10}", file.name) else 0
        return f"System V segment {key:#010x}" if key else "private System V segments"
    if file.name.startswith("/memfd:"):
        return file.name[1:].removesuffix(" (deleted)")
    return file.name


def _unmapped(sample: SystemSample, *, in_ramfs: bool) -> tuple[Counter[str], Counter[str]]:
    """Returns the unmapped bytes of the largest files, and those of the other files of each file system, by name."""
    ramfs = {mount.device for mount in sample.mounts if mount.is_ramfs}
    files: Counter[str] = Counter()
    listed: Counter[str] = Counter()
    for file in sample.files:
        if (file.device in ramfs) == in_ramfs:
            unmapped = max(0, file.bytes - sum(sample.mapped[file.device, inode] for inode in file.inodes))
            files[_name(file)] += unmapped
            listed[file.device] += unmapped
    others: Counter[str] = Counter()
    for mount in sample.mounts:
        if mount.is_ramfs == in_ramfs:
            mapped = sum(held for (device, _), held in sample.mapped.items() if device == mount.device)
            others[f"other files in {mount.path}"] = mount.bytes - mapped - listed[mount.device]
    return files, others


def _taken(pool: Pool, *groups: Counter[str]) -> list[SystemRow]:
    """Returns a row for each name. The largest are served first, since a file may be partly in swap."""
    sizes = [pair for group in groups for pair in group.most_common()]
    return [SystemRow(kind="ram-files", name=name, bytes=pool.take(held)) for name, held in sizes]


def _shmem_in_files(sample: SystemSample) -> int:
    """Returns the bytes of shared memory that are known to be in files or segments, mapped or not."""
    mounted = {mount.device for mount in sample.mounts}
    in_mounts = sum(mount.bytes for mount in sample.mounts if not mount.is_ramfs)
    return in_mounts + sum(file.bytes for file in sample.files if file.device not in mounted)


def ram_files(sample: SystemSample, mapped_shmem: int, unmapped_cache: int) -> RamFiles:
    """Divides the shared memory that is in no process's row, and finds ramfs among the `unmapped_cache` bytes."""
    shmem, cache = Pool(sample["Shmem"] - mapped_shmem), Pool(unmapped_cache)
    # What cannot leave RAM though no process has locked it is in ramfs, or is a GPU's. The kernel's lists tell which.
    unevictable = Pool(sample["Unevictable"] - sample["Mlocked"])
    unevictable.take(sum(mount.bytes for mount in sample.mounts if mount.is_ramfs))
    off_anonymous_lists = sample["AnonPages"] + sample["Shmem"] - sample["Active(anon)"] - sample["Inactive(anon)"]
    off_file_lists = page_cache(sample) - sample["Active(file)"] - sample["Inactive(file)"]
    pinned = shmem.take(unevictable.take(min(off_anonymous_lists, sample["Shmem"] - _shmem_in_files(sample))))
    rows = [*_taken(shmem, *_unmapped(sample, in_ramfs=False)), *_taken(cache, *_unmapped(sample, in_ramfs=True))]
    rest = {
        "other files and shared memory": shmem.left,
        "other files that cannot leave RAM": cache.take(unevictable.take(off_file_lists)),
    }
    rows += [SystemRow(kind="ram-files", name=name, bytes=held) for name, held in rest.items()]
    return RamFiles(rows, max(0, unmapped_cache) - cache.left, pinned)


def page_cache(sample: SystemSample) -> int:
    """Returns the bytes of files' pages that are not shared memory, mapped or not."""
    return sample["Cached"] + sample["Buffers"] - sample["Shmem"]


def unmapped_ramfs(sample: SystemSample) -> int:
    """Returns the bytes of the files in ramfs that no process is known to map."""
    return sum(sizes.total() for sizes in _unmapped(sample, in_ramfs=True))
