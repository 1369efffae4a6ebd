"""Hands many files to a virtual board on a disk that the host writes. SSH under emulation would take minutes."""

import contextlib
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from devprof.base.files import naming
from devprof.base.units import GIB, MIB
from devprof.board.agent.transfer import HostFile
from devprof.board.providers.virtual.cpio import Member, cpio_parts

DISK_BYTES = 8 * GIB
# The disk begins with the board's password and seed, which it reads again after a reboot.
_START_BYTES = 4 * MIB
# Each is held in memory whole. A larger one is left to the link.
_LARGEST_FILE = 512 * MIB
# With sync, since the board should not be writing the files back while a job is measured.
_UNPACK = f"""for disk in /sys/block/vd*; do [ "$(cat $disk/serial)" != own ] || break; done
{{ dd bs={_START_BYTES} skip=1 count=0 && cpio -idu; }} </dev/${{disk##*/}} && sync"""


def _members(files: Mapping[str, HostFile]) -> Iterator[Member]:
    for name, file in files.items():
        if file.size <= _LARGEST_FILE:
            yield Member(name, stat.S_IFREG | file.mode, file.path.read_bytes())


@contextlib.contextmanager
def offering(folder: Path, files: Mapping[str, HostFile]) -> Iterator[str | None]:
    """Yields a script that unpacks the files in its working folder, for the board whose own folder is `folder`.

    It yields None if they do not fit, or if an earlier release started the board.
    """
    path = folder / "own"
    if not path.exists() or 2 * sum(file.size for file in files.values()) > DISK_BYTES:
        yield None
        return
    with naming(path), path.open("r+b") as disk:
        try:
            disk.seek(_START_BYTES)
            disk.writelines(cpio_parts(_members(files)))
            disk.flush()
            yield _UNPACK
        finally:
            disk.truncate(_START_BYTES)
            disk.truncate(DISK_BYTES)
