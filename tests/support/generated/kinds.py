"""The kinds of memory that kinds.c can take, and what each should cost."""

from typing import NamedTuple

from support.generated.buffers import WAYS, Source, Way


class Kind(NamedTuple):
    """One way to take memory. Each byte that is asked for costs the board from `least` to `most` bytes.

    A job takes at most `largest_mib` of it, since small objects are slow to make. Workers can inherit a kind that
    `is_shareable` at no further cost. A driver's buffers have a `way`.
    """

    name: str
    least: float = 1.0
    most: float = 1.02
    largest_mib: int = 48
    is_shareable: bool = False
    is_64_bit_only: bool = False
    outlasts_its_process: bool = False
    unit_kib: int = 256
    way: Way | None = None


HEAP = Kind("heap", is_shareable=True)
COSTLY = (
    HEAP,
    Kind("small-blocks", largest_mib=16, is_shareable=True),
    Kind("anonymous", is_shareable=True),
    Kind("shared-anonymous", is_shareable=True),
    Kind("huge-pages", is_shareable=True, is_64_bit_only=True, unit_kib=2048),
    Kind("locked"),
    Kind("protected"),
    Kind("copied-on-write"),
    Kind("mapped-file", is_shareable=True),
    Kind("mapped-twice", is_shareable=True),
    Kind("mapped-ram-file", is_shareable=True),
    Kind("memfd", is_shareable=True),
    Kind("memfd-mapped", is_shareable=True),
    Kind("memfd-behind-mapping"),
    Kind("posix-shm", is_shareable=True),
    Kind("tmpfs-open", is_shareable=True),
    Kind("tmpfs-closed"),
    Kind("tmpfs-unlinked", is_shareable=True),
    Kind("tmpfs-left", outlasts_its_process=True),
    Kind("ramfs"),
    Kind("fallocated"),
    Kind("small-files", 0.88, 1.03, largest_mib=8),
    Kind("empty-files", 0.5, 1.1, largest_mib=3),
    Kind("sysv-attached", is_shareable=True),
    Kind("sysv-detached"),
    Kind("sysv-messages", most=1.04, largest_mib=24),
    Kind("posix-messages", most=1.04, largest_mib=24),
    Kind("pipes", most=1.05, is_shareable=True),
    Kind("spliced-pages", most=1.05, largest_mib=24),
    Kind("unix-sockets", most=1.15, is_shareable=True),
    Kind("in-flight"),
    Kind("tcp-sockets", most=1.15, largest_mib=16),
    Kind("udp-sockets", most=1.1, largest_mib=16),
    # A 32-bit process has addresses for under 6 MiB of them.
    Kind("page-tables", largest_mib=24, is_64_bit_only=True),
    Kind("small-mappings", 0.7, 1.2, largest_mib=2),
    Kind("epoll-items", 0.8, 1.2, largest_mib=4),
    Kind("threads", 0.8, 1.25, largest_mib=8),
)
# These look like memory, and cost the board next to nothing.
FREE = tuple(
    Kind(name, 0, 0.01, largest_mib=24)
    for name in ("read-cache", "written-cache", "sparse-file", "untouched", "zero-pages")
)


def _of_driver(way: Way) -> Kind:
    return Kind(
        str(way),
        least=1.0 if way.has_pages else 0,
        most=1.02 if way.has_pages else 0.01,
        # A leak takes a buffer for each MiB, and a V4L2 device has only so many.
        largest_mib=31 if way.occupies_device else 48,
        is_shareable=way.is_shareable,
        # These drivers free their pages a moment later, from a thread of the kernel's.
        outlasts_its_process=way.source in (Source.IO_URING, Source.VIRTIO_GPU),
        unit_kib=1024,
        way=way,
    )


DRIVERS = {way: _of_driver(way) for way in WAYS}
