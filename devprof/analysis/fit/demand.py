"""The memory that the kernel must find for a job."""

import enum
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from devprof.capture.metadata import JobMetadata
from devprof.model import Board, Estimate, JobMemory, OutsideRss, Result, Share
from devprof.model.memory import OutsideKind
from devprof.model.network import page_table_bytes

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.evidence import Evidence
    from devprof.capture.snapshot import MemoryMapping, Snapshot

_SHARED_MEMORY = ("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")


def shares(parts: Mapping[str, int]) -> tuple[Share, ...]:
    """Returns the named parts of a total, without those that are 0."""
    return tuple(Share(name=name, bytes=amount) for name, amount in parts.items() if amount)


def bytes_of(parts: Iterable[OutsideRss], *kinds: OutsideKind) -> int:
    """Returns the bytes of those parts outside RSS that are of these kinds."""
    return sum(part.bytes for part in parts if part.kind in kinds)


def held_by_drivers(job: JobMemory) -> int:
    """Returns the bytes that drivers hold for a job at its peak, in RSS or not."""
    return bytes_of(job.outside_rss, "drivers") + job.driver_rss_bytes


class Demand(NamedTuple):
    """The memory that the kernel must find for a job, in bytes. It can drop `files` and read them again.

    `driver_rss` are drivers' buffers in RSS. Of all that drivers hold, `cma` lies in CMA.
    """

    anonymous: int
    shared: int
    files: int
    outside_rss: tuple[OutsideRss, ...]
    driver_rss: int = 0
    cma: int = 0

    @property
    def huge_pages(self) -> int:
        return bytes_of(self.outside_rss, "huge-pages")

    @property
    def unmovable_bytes(self) -> int:
        """The bytes that cannot lie in CMA: the kernel's own, and what drivers have taken elsewhere."""
        return bytes_of(self.outside_rss, "kernel", "drivers") + self.driver_rss - self.cma

    @property
    def unreclaimable_bytes(self) -> int:
        """The bytes that the kernel must keep, or else kill the job."""
        return self.anonymous + self.shared + self.driver_rss + sum(part.bytes for part in self.outside_rss)

    @property
    def total_bytes(self) -> int:
        return self.unreclaimable_bytes + self.files

    @property
    def parts(self) -> tuple[Share, ...]:
        parts = Counter({"anonymous memory": self.anonymous, "shared memory and files in RAM": self.shared})
        for part in self.outside_rss:
            parts[part.name] += part.bytes
        return shares({**parts, "drivers' buffers in RSS": self.driver_rss, "pages of files in use": self.files})


def _as_page_tables(amount: int) -> tuple[OutsideRss, ...]:
    return (OutsideRss(kind="kernel", name="page tables", bytes=amount),)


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


def _resident_demand(job: JobMemory, resident: int, in_ram: _InRam, outside_rss: tuple[OutsideRss, ...]) -> Demand:
    """Divides the `resident` bytes, which include swap. Memory of unknown kind counts as unreclaimable."""
    anonymous = resident if job.anonymous_bytes is None else min(resident, job.anonymous_bytes)
    driver_rss = min(job.driver_rss_bytes, resident - anonymous)
    shared = min(in_ram.new, resident - anonymous - driver_rss)
    files = max(0, resident - anonymous - driver_rss - shared - in_ram.before)
    # The peak in CMA may come at another moment than that of the total.
    cma = min(job.cma_bytes or 0, bytes_of(outside_rss, "drivers") + driver_rss)
    return Demand(anonymous, shared, files, outside_rss, driver_rss, cma)


def measured_demand(result: Result, metadata: JobMetadata, evidence: "Evidence") -> Demand | None:
    """Returns the demand of a measured job, or None if its RSS is unknown.

    Files that were in RAM before the start are left out, since the supply was read with them there. For a run without
    a total, the page tables and the rise of the board's files in RAM are all that is known outside RSS.
    """
    from devprof.capture.snapshot import Snapshot, further_snapshots

    job = result.job
    if job is None or job.peak_bytes is None:
        return None
    peaks = [one for (_, is_last), one in further_snapshots(evidence.further_snapshots).items() if not is_last]
    in_ram = _in_ram(result, metadata, [Snapshot.parse(evidence.snapshot), *peaks])
    if job.total_bytes is not None:
        resident = max(0, job.total_bytes - sum(part.bytes for part in job.outside_rss))
        return _resident_demand(job, resident, in_ram, job.outside_rss)
    tables = job.page_table_bytes
    if tables is None:
        page_bytes = metadata.board.page_bytes if metadata.board else 4096
        tables = page_table_bytes(job.peak_bytes, page_bytes, max(1, len(result.processes)))
    demand = _resident_demand(job, job.peak_bytes, in_ram, _as_page_tables(tables))
    return demand._replace(shared=max(demand.shared, evidence.left_in_ram_bytes, job.ram_file_bytes or 0))


def predicted_demand(estimate: Estimate | None, *, files_in_ram: bool) -> Demand | None:
    """Returns the demand that an estimate predicts, or None if it predicts no RSS.

    With `files_in_ram`, the program will be sent to a folder in RAM, from which nothing can be dropped.
    """
    if estimate is None or estimate.rss_bytes is None or estimate.total_bytes is None:
        return None
    anonymous = estimate.rss_bytes if estimate.anonymous_bytes is None else estimate.anonymous_bytes
    from_files, tables = estimate.rss_bytes - anonymous, _as_page_tables(estimate.total_bytes - estimate.rss_bytes)
    if files_in_ram:
        return Demand(anonymous, shared=from_files, files=0, outside_rss=tables)
    return Demand(anonymous, shared=0, files=from_files, outside_rss=tables)
