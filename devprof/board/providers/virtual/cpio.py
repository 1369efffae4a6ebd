"""Writes archives in the newc format, which the kernel and BusyBox unpack."""

import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FOLDER, LINK = stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
PLAIN, PROGRAM = stat.S_IFREG | 0o644, stat.S_IFREG | 0o755


class Member(NamedTuple):
    """A file in an archive. `data` is its contents, or a link's target."""

    name: str
    mode: int
    data: bytes = b""


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def cpio_parts(members: Iterable[Member]) -> Iterator[bytes]:
    """Yields an archive of files that root owns, piece by piece."""
    for inode, member in enumerate(itertools.chain(members, [Member("TRAILER!!!", 0)]), start=1):
        path = os.fsencode(member.name) + b"\0"
        # Inode, mode, user, group, links, time, size, four device numbers, the name's length and a checksum.
        fields = (inode, member.mode, 0, 0, 1, 0, len(member.data), 0, 0, 0, 0, len(path), 0)
        header = b"070701" + b"".join(b"%08X" % field for field in fields)
        yield _padded(header + path)
        yield _padded(member.data)


def cpio(members: Iterable[Member]) -> bytes:
    """Returns an archive of files that root owns."""
    return b"".join(cpio_parts(members))
