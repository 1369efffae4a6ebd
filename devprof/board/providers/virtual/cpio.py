"""Writes archives in the newc format, which the kernel and BusyBox unpack."""

import os
import stat
from collections.abc import Iterable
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


def cpio(members: Iterable[Member]) -> bytes:
    """Returns an archive of files that root owns."""
    parts = []
    for inode, member in enumerate([*members, Member("TRAILER!!!", 0)], start=1):
        path = os.fsencode(member.name) + b"\0"
        # Inode, mode, user, group, links, time, size, four device numbers, the name's length and a checksum.
        fields = (inode, member.mode, 0, 0, 1, 0, len(member.data), 0, 0, 0, 0, len(path), 0)
        header = b"070701" + b"".join(b"%08X" % field for field in fields)
        parts += [_padded(header + path), _padded(member.data)]
    return b"".join(parts)
