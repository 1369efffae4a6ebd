"""The memory that the kernel must find for a job."""

import enum
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from devprof.capture.metadata import JobMetadata
from devprof.model import Board, Result, Share

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.snapshot import MemoryMapping, Snapshot

# An entry of a page table. 32-bit ARM has two of four bytes for each page: the hardware's and the kernel's.
_ENTRY_BYTES = 8
# The upper levels of a process's tables, and the partly used ones around its program, libraries and stack.
_TABLE_PAGES_PER_PROCESS = 12
_SHARED_MEMORY = ("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")


def shares(parts: Mapping[str, int]) -> tuple[Share, ...]:
    """Returns the named parts of a total, without those that are 0."""
    return tuple(Share(name=name, bytes=amount) for name, amount in parts.items() if amount)


class Demand(NamedTuple):
    """The memory that the kernel must find for a job, in bytes. It can drop `files` and read them again."""

    anonymous: int
    shared: int
    page_tables: int
    files: int

    @property
    def unreclaimable_bytes(self) -> int:
        """The bytes that the kernel must keep, or else kill the job."""
        return self.anonymous + self.shared + self.page_tables

    @property
    def total_bytes(self) -> int:
        return self.unreclaimable_bytes + self.files

    @property
    def parts(self) -> tuple[Share, ...]:
        return shares(
            {
                "anonymous memory": self.anonymous,
                "shared memory and files in RAM": self.shared,
                "page tables": self.page_tables,
                "pages of files in use": self.files,
            }
        )


def usable_part(free_bytes: int, page_bytes: int) -> int:
    """Returns the bytes of free memory that a program can fill. The rest goes to the page tables for them."""
    return free_bytes * page_bytes // (page_bytes + _ENTRY_BYTES)


def _page_tables(mapped_bytes: int, page_bytes: int, processes: int = 1) -> int:
    """Estimates the bytes of page tables for this much mapped memory."""
    return mapped_bytes // page_bytes * _ENTRY_BYTES + processes * _TABLE_PAGES_PER_PROCESS * page_bytes


class _FileKind(enum.Enum):
    """A kind of mapped file. An `UPLOAD` was sent to a work folder that is in RAM."""

    UPLOAD = enum.auto()
    SHARED_MEMORY = enum.auto()
    READ_ONLY = enum.auto()
    OTHER = enum.auto()


def _path_in_work_folder(path: str, board: Board) -> str | None:
    """Returns a file's path inside the work folder, or None if it lies elsewhere.

    The kernel names a file by its real path, and on many boards /tmp is a link. So only the folder's last name is
    matched.
    """
    _, found, inside = path.rpartition(f"/{posixpath.basename(board.work_folder)}/")
    return inside if found else None


def _is_shared_and_writable(mapping: "MemoryMapping") -> bool:
    return "w" in mapping.mode and mapping.mode.endswith("s")


def _kind_of_file(mapping: "MemoryMapping", metadata: JobMetadata) -> _FileKind:
    from devprof.capture.names import is_hooks_file

    board = metadata.board
    if is_hooks_file(mapping.path):
        return _FileKind.OTHER
    if board and board.work_in_ram and (inside := _path_in_work_folder(mapping.path, board)):
        was_sent = inside in metadata.uploads if metadata.uploads else not _is_shared_and_writable(mapping)
        return _FileKind.UPLOAD if was_sent else _FileKind.SHARED_MEMORY
    if mapping.path.startswith(_SHARED_MEMORY):
        return _FileKind.SHARED_MEMORY
    if mapping.path.startswith("/") and not _is_shared_and_writable(mapping):
        return _FileKind.READ_ONLY
    return _FileKind.OTHER


def _mapped_files(snapshots: Iterable["Snapshot"], metadata: JobMetadata) -> Counter[_FileKind]:
    """Returns the resident bytes of a job's mapped files, by kind.

    A file that several processes map counts once, with the most that one of them has of it.
    """
    largest: Counter[tuple[_FileKind, str]] = Counter()
    for snapshot in snapshots:
        own: Counter[tuple[_FileKind, str]] = Counter()
        for mapping in snapshot.mappings:
            own[_kind_of_file(mapping, metadata), mapping.path] += mapping.rss - mapping.anonymous
        largest |= own
    totals: Counter[_FileKind] = Counter()
    for (kind, _), amount in largest.items():
        totals[kind] += amount
    return totals


class _InRam(NamedTuple):
    """The bytes of a job's shared memory and files in RAM: those that were there `before` it, and the `new` ones."""

    before: int
    new: int


def _in_ram(result: Result, metadata: JobMetadata, snapshots: Sequence["Snapshot"]) -> _InRam:
    mapped = _mapped_files(snapshots, metadata)
    uploads, shared_memory = mapped[_FileKind.UPLOAD], mapped[_FileKind.SHARED_MEMORY]
    shared = result.job.shared_bytes if result.job else None
    if shared is None:
        return _InRam(before=uploads, new=shared_memory)
    if metadata.attached:  # the supply has all of it, as held already
        return _InRam(before=0, new=shared)
    # The kernel's running count can lag by some MiB, and the mappings are exact.
    shared = max(shared, uploads + shared_memory)
    before = uploads
    if len(result.processes) <= len(snapshots):
        # With every mapping known, the rest can only be files that it reads, on some other file system in RAM.
        before += min(mapped[_FileKind.READ_ONLY], max(0, shared - before - shared_memory))
    return _InRam(before=before, new=shared - before)


def measured_demand(
    result: Result, metadata: JobMetadata, snapshots: Sequence["Snapshot"], left_in_ram: int
) -> Demand | None:
    """Returns the demand of a measured job, or None if its RSS is unknown.

    `snapshots` are those of the job's processes, as far as there are any. `left_in_ram` is the bytes that the job left
    in folders in RAM, mapped or not. Files that were in RAM before the start are left out, since the supply was read
    with them there. Memory of unknown kind counts as unreclaimable.
    """
    job = result.job
    if job is None or job.peak_bytes is None:
        return None
    total = job.peak_bytes
    anonymous = total if job.anonymous_bytes is None else min(total, job.anonymous_bytes)
    in_ram = _in_ram(result, metadata, snapshots)
    shared = min(in_ram.new, total - anonymous)
    page_tables = job.page_table_bytes
    if page_tables is None:
        page_tables = _page_tables(total, page_size(metadata.board), max(1, len(result.processes)))
    files = max(0, total - anonymous - shared - in_ram.before)
    return Demand(anonymous, max(shared, left_in_ram, job.ram_file_bytes or 0), page_tables, files)


def predicted_demand(rss_bytes: int, anonymous_bytes: int | None, page_bytes: int, *, files_in_ram: bool) -> Demand:
    """Returns the demand of a job with this predicted RSS.

    With `files_in_ram`, the program will be sent to a folder in RAM, from which nothing can be dropped.
    """
    anonymous = rss_bytes if anonymous_bytes is None else anonymous_bytes
    from_files, page_tables = rss_bytes - anonymous, _page_tables(rss_bytes, page_bytes)
    if files_in_ram:
        return Demand(anonymous, shared=from_files, page_tables=page_tables, files=0)
    return Demand(anonymous, shared=0, page_tables=page_tables, files=from_files)


def page_size(board: Board | None) -> int:
    """Returns the board's page size in bytes, or the usual one if the board is unknown."""
    return board.page_bytes if board else 4096
