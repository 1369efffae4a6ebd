"""The ways in which buffers.c takes memory through a driver, and what each should cost."""

from enum import StrEnum
from typing import NamedTuple


class Source(StrEnum):
    """A driver, with the allocator that it uses."""

    VMALLOC = "vmalloc"
    CMA = "cma"
    VGEM = "vgem"
    VIRTIO_GPU = "virtio-gpu"
    UDMABUF = "udmabuf"
    IO_URING = "io-uring"


class Mode(StrEnum):
    """How a process holds a buffer. buffers.h describes each."""

    HANDLE = "handle"
    UNTOUCHED = "untouched"
    TOUCHED = "touched"
    HANDLE_FREED = "handle-freed"
    TOUCHED_FREED = "touched-freed"
    DMABUF = "dmabuf"
    DMABUF_MAPPED = "dmabuf-mapped"
    DMABUF_CLOSED = "dmabuf-closed"
    DMABUF_TWICE = "dmabuf-twice"
    DMABUF_SENT = "dmabuf-sent"
    EVERY_WAY = "every-way"


V4L2 = (Source.VMALLOC, Source.CMA)
_UNMAPPED = (Mode.HANDLE, Mode.HANDLE_FREED, Mode.DMABUF, Mode.DMABUF_SENT)
_FREED_BY_IOCTL = (Mode.HANDLE_FREED, Mode.TOUCHED_FREED)
_NOT_EXPORTED = (Mode.HANDLE, Mode.UNTOUCHED, Mode.TOUCHED, *_FREED_BY_IOCTL)
_DEVICE_OPEN = (*_NOT_EXPORTED, Mode.EVERY_WAY)


class Way(NamedTuple):
    """A source and a mode."""

    source: Source
    mode: Mode

    @property
    def is_possible(self) -> bool:
        if self.source is Source.IO_URING:
            return self.mode in _NOT_EXPORTED
        return self.source is not Source.UDMABUF or self.mode not in _FREED_BY_IOCTL

    @property
    def has_pages(self) -> bool:
        """Whether the buffers cost their size. Otherwise they cost next to nothing."""
        return self.source is not Source.VGEM or self.mode not in _UNMAPPED

    @property
    def keeps_device_open(self) -> bool:
        return self.mode in _DEVICE_OPEN

    @property
    def may_hide_more(self) -> bool:
        """Whether the process could have further buffers that /proc/PID does not show."""
        return self.keeps_device_open or self.mode is Mode.DMABUF_SENT

    @property
    def occupies_device(self) -> bool:
        """Whether the source refuses other processes for as long as one has these buffers."""
        return self.source in V4L2 and self.keeps_device_open

    @property
    def is_shareable(self) -> bool:
        """Whether a forked child has the buffers at no further cost. The kernel copies pinned pages for it."""
        return self.has_pages and self.source is not Source.IO_URING

    @property
    def is_shown_by_process(self) -> bool:
        """Whether /proc/PID gives the buffers' size, by a mapping or a dma-buf's descriptor."""
        return self.mode not in _UNMAPPED or self.mode is Mode.DMABUF or self == (Source.UDMABUF, Mode.HANDLE)

    def excludes(self, other: "Way") -> bool:
        """Says whether one of the two would find its device busy."""
        return self.source is other.source and (self.occupies_device or other.occupies_device)

    def __str__(self) -> str:
        return f"{self.source}/{self.mode}"


WAYS = tuple(way for source in Source for mode in Mode if (way := Way(source, mode)).is_possible)
