"""What the kernel must find for a job, and what it will give: the two sides of a margin."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from devprof.base.units import MIB, size
from devprof.capture.headroom import CgroupLimit, Headroom, Watermarks
from devprof.capture.metadata import JobMetadata
from devprof.formats.meminfo import available
from devprof.model import Board, Result, Share
from devprof.target import Target

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.evidence import Evidence
    from devprof.capture.snapshot import MemoryMapping, Snapshot

# An entry of a page table. 32-bit ARM has two of four bytes for each page: the hardware's and the kernel's.
_ENTRY_BYTES = 8
# The upper levels of a process's tables, and the partly used ones around its program, libraries and stack.
_TABLE_PAGES_A_PROCESS = 12
_SHARED_MEMORY = ("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")
_HOOKS_OWN_FILE = re.compile(r"(/devprof-hooks\.so|/out/roster|devprof-profiles)$")
# From this release, programs draw on CMA whenever it is over half of all free memory. Before, it came last.
_CMA_BALANCED_FROM = (5, 7)
# What an idle system is taken to use, where a target's file gives only the whole memory.
_SYSTEM_BYTES, _SYSTEM_FRACTION = 24 * MIB, 1 / 8


def _shares(parts: Mapping[str, int]) -> tuple[Share, ...]:
    return tuple(Share(name=name, bytes=amount) for name, amount in parts.items() if amount)


class Supply(NamedTuple):
    """The memory that a job can count on, in signed parts. It may get up to `unsure_bytes` more, as from swap."""

    name: str
    parts: tuple[Share, ...]
    unsure_bytes: int = 0

    @property
    def total_bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    def adding(self, name: str, amount: int) -> "Supply":
        return self._replace(parts=self.parts + _shares({name: amount}))


class Demand(NamedTuple):
    """The memory that the kernel must find for a job, in bytes. It can drop `files` and read them again."""

    anonymous: int
    shared: int
    page_tables: int
    files: int

    @property
    def firm_bytes(self) -> int:
        return self.anonymous + self.shared + self.page_tables

    @property
    def total_bytes(self) -> int:
        return self.firm_bytes + self.files

    @property
    def parts(self) -> tuple[Share, ...]:
        return _shares(
            {
                "anonymous memory": self.anonymous,
                "shared memory and files in RAM": self.shared,
                "page tables": self.page_tables,
                "pages of files in use": self.files,
            }
        )


# ---- what the kernel will give


def _kill_level(marks: Watermarks) -> int:
    """The most free memory at which the kernel may kill. A boost comes just when memory runs short."""
    if not marks.boost_factor:
        return marks.least
    return marks.least + max(marks.zones * marks.block_bytes, marks.high * marks.boost_factor // 10_000)


def _further_reserve(headroom: Headroom) -> int:
    """What the kernel may keep of the memory that it states to be available.

    MemAvailable leaves out the high watermark and a little of each cache, and counts the rest of the "reclaimable"
    slab. But a slab page is freed only when nothing in it is held, and on a small board nearly all of it is.
    """
    meminfo, marks = headroom.meminfo, headroom.watermarks
    if marks is None:
        return 0
    if "MemAvailable" not in meminfo:
        return _kill_level(marks)
    cache, slab = meminfo.get("Active(file)", 0) + meminfo.get("Inactive(file)", 0), meminfo.get("SReclaimable", 0)
    left_out = marks.high + min(cache // 2, marks.low) + min(slab // 2, marks.low)
    freeable = round(slab * (headroom.unused_dentries or 0) / 2)
    return max(0, _kill_level(marks) + slab - freeable - left_out)


def _balances_cma(release: str) -> bool:
    version = re.match(r"(\d{1,4})\.(\d{1,4})", release)
    return version is not None and (int(version[1]), int(version[2])) >= _CMA_BALANCED_FROM


def _stranded_cma(meminfo: Mapping[str, int], marks: Watermarks | None, release: str) -> int:
    """The CMA that may still be free when a program is killed.

    Page tables cannot lie in CMA, so the kill comes when the rest of memory is at its watermark. A kernel that
    balances the two has as much CMA left then; an older one may have all of it. The boost does not count twice:
    a program sets it off by taking from other kinds of page block, which it does only once CMA is empty.
    """
    free = meminfo.get("CmaFree", 0)
    if marks and _balances_cma(release):
        return min(free, marks.least)
    return free


def _whole_system(headroom: Headroom, release: str, name: str) -> Supply | None:
    meminfo, marks = headroom.meminfo, headroom.watermarks
    stated = available(meminfo)
    if stated is None:
        return None
    parts = {
        "available, as the kernel states it": stated,
        "the kernel's reserves and held caches": -_further_reserve(headroom),
        "CMA that a program may not get": -_stranded_cma(meminfo, marks, release),
    }
    return Supply(name, _shares(parts), unsure_bytes=meminfo.get("SwapFree", 0))


def _under_cgroup(cgroup: CgroupLimit, swap_bytes: int) -> Supply:
    parts = {
        f"the limit of the cgroup {cgroup.path}": cgroup.limit_bytes,
        "already in use there": -max(0, cgroup.used_bytes - cgroup.cache_bytes),
    }
    name = f"what the {size(cgroup.limit_bytes)} limit of the cgroup {cgroup.path} leaves"
    return Supply(name, _shares(parts), unsure_bytes=swap_bytes)


def supply_of(headroom: Headroom, release: str, name: str) -> Supply | None:
    """The least of what the whole system, which is called `name`, and each cgroup will give.

    `release` is the kernel's. Swap is not counted: a network reads all its memory in each inference.
    """
    supplies = [_under_cgroup(cgroup, headroom.meminfo.get("SwapFree", 0)) for cgroup in headroom.cgroups]
    if whole := _whole_system(headroom, release, name):
        supplies.append(whole)
    return min(supplies, key=lambda supply: supply.total_bytes, default=None)


def _recalled_headroom(evidence: "Evidence", board: Board | None) -> Headroom:
    """For a run that was saved before the kernel's figures were."""
    meminfo = {"MemAvailable": evidence.available_bytes, "CmaFree": board.cma_free_bytes if board else None}
    return Headroom(meminfo={name: amount for name, amount in meminfo.items() if amount is not None})


def _held_at_first(evidence: "Evidence") -> int:
    """The memory of a running job that the kernel did not count as available."""
    from devprof.capture.parsing import Records, parse_records
    from devprof.capture.records import PointRecord

    first = next(iter(Records(parse_records(evidence.timeline.splitlines()[:8])).all(PointRecord)), None)
    return first.anonymous - first.swap + first.shared if first else 0


def supply_of_run(metadata: JobMetadata, evidence: "Evidence") -> Supply | None:
    """What the program could count on as it started, with its files already on the board. None if unknown."""
    if not metadata.under_qemu_user:
        headroom = evidence.headroom or _recalled_headroom(evidence, metadata.board)
        supply = supply_of(headroom, metadata.board.kernel if metadata.board else "", "the board's available memory")
        if supply and metadata.attached:
            return supply.adding("what the job held already", _held_at_first(evidence))
        return supply
    if metadata.profile_bytes is None:
        return None
    return Supply("the profile's memory", _shares({"available, by the target's file": metadata.profile_bytes}))


def supply_of_profile(target: Target) -> Supply | None:
    """From a target's file alone. Its kernel is not known, so none of its CMA is counted."""
    if target.available_bytes is not None:
        return Supply("the profile's available memory", _shares({"available, outside CMA": target.available_bytes}))
    if target.memory_bytes is None:
        return None
    outside_cma = target.memory_bytes - target.cma_bytes
    system = min(_SYSTEM_BYTES + round(outside_cma * _SYSTEM_FRACTION), outside_cma // 2)
    parts = {
        "the board's whole memory": target.memory_bytes,
        "CMA that a program may not get": -target.cma_bytes,
        "the system's own, as assumed": -system,
    }
    return Supply("the memory that is assumed to be available", _shares(parts), unsure_bytes=system)


def shortage_in_words(supply: Supply | None, needed: int) -> str:
    """A sentence on the limit that a job ran into. `needed` is what it is known to take in all, or 0."""
    if supply is None:
        return "How much memory it could have is not known."
    limit = f"{supply.name} was {size(supply.total_bytes)}"
    if needed > supply.total_bytes:
        return f"It needs {size(needed)}, and {limit}: {size(needed - supply.total_bytes)} is missing."
    return f"At the start, {limit}."


def usable_part(free_bytes: int, page_bytes: int) -> int:
    """How much of some free memory a program can fill, since the rest goes to the page tables for it."""
    return free_bytes * page_bytes // (page_bytes + _ENTRY_BYTES)


# ---- what the kernel must find


def _page_tables(mapped_bytes: int, page_bytes: int, processes: int = 1) -> int:
    return mapped_bytes // page_bytes * _ENTRY_BYTES + processes * _TABLE_PAGES_A_PROCESS * page_bytes


class _MappedFiles(NamedTuple):
    """The resident bytes of a job's mapped files, by kind. `uploads` lay in a work folder that is RAM."""

    uploads: int
    shared_memory: int
    read_only: int


def _path_in_work_folder(path: str, board: Board) -> str | None:
    """The kernel names a file by its real path, and on many boards /tmp is a link. So only the last name is matched."""
    _, found, inside = path.rpartition(f"/{posixpath.basename(board.work_folder)}/")
    return inside if found else None


def _writes_through(mapping: "MemoryMapping") -> bool:
    return "w" in mapping.mode and mapping.mode.endswith("s")


def _kind_of_file(mapping: "MemoryMapping", metadata: JobMetadata) -> str:
    """The field of `_MappedFiles` that it belongs to, if any."""
    board = metadata.board
    if _HOOKS_OWN_FILE.search(mapping.path):
        return ""
    if board and board.work_in_ram and (inside := _path_in_work_folder(mapping.path, board)):
        was_sent = inside in metadata.uploads if metadata.uploads else not _writes_through(mapping)
        return "uploads" if was_sent else "shared_memory"
    if mapping.path.startswith(_SHARED_MEMORY):
        return "shared_memory"
    if mapping.path.startswith("/") and not _writes_through(mapping):
        return "read_only"
    return ""


def _mapped_files(snapshots: Iterable["Snapshot"], metadata: JobMetadata) -> _MappedFiles:
    """A file that several processes map counts once, with the most that one of them has of it."""
    largest: Counter[tuple[str, str]] = Counter()
    for snapshot in snapshots:
        own: Counter[tuple[str, str]] = Counter()
        for mapping in snapshot.mappings:
            own[_kind_of_file(mapping, metadata), mapping.path] += mapping.rss - mapping.anonymous
        largest |= own
    totals: Counter[str] = Counter()
    for (kind, _), amount in largest.items():
        totals[kind] += amount
    return _MappedFiles(*(totals[kind] for kind in _MappedFiles._fields))


class _InRam(NamedTuple):
    """A job's pages that have no disk behind them, but for the anonymous: those from before it, and its own."""

    before: int
    new: int


def _in_ram(result: Result, metadata: JobMetadata, snapshots: Sequence["Snapshot"]) -> _InRam:
    mapped = _mapped_files(snapshots, metadata)
    uploads = mapped.uploads
    shared = result.job.shared_bytes if result.job else None
    if shared is None:
        return _InRam(before=uploads, new=mapped.shared_memory)
    if metadata.attached:  # the supply has all of it, as held already
        return _InRam(before=0, new=shared)
    # The kernel's running count can lag by some MiB, and the mappings are exact.
    shared = max(shared, uploads + mapped.shared_memory)
    before = uploads
    if len(result.processes) <= len(snapshots):
        # With every mapping known, the rest can only be files that it reads, on some other file system in RAM.
        before += min(mapped.read_only, max(0, shared - before - mapped.shared_memory))
    return _InRam(before=before, new=shared - before)


def measured_demand(
    result: Result, metadata: JobMetadata, snapshots: Sequence["Snapshot"], left_in_ram: int
) -> Demand | None:
    """None if RSS is not known. `snapshots` are those of the job's processes, as far as there are any.

    Files that were in RAM before the start are left out, since the supply was read with them there. Memory of
    unknown kind is taken to be firm. `left_in_ram` is what the job left in folders in RAM, mapped or not.
    """
    job = result.job
    if job is None or job.rss_bytes is None:
        return None
    total = job.rss_bytes + (job.swap_bytes or 0)
    anonymous = total if job.anonymous_bytes is None else min(total, job.anonymous_bytes)
    in_ram = _in_ram(result, metadata, snapshots)
    shared = min(in_ram.new, total - anonymous)
    page_tables = job.page_table_bytes
    if page_tables is None:
        page_tables = _page_tables(total, page_size(metadata.board), max(1, len(result.processes)))
    files = max(0, total - anonymous - shared - in_ram.before)
    return Demand(anonymous, max(shared, left_in_ram, job.ram_file_bytes or 0), page_tables, files)


def predicted_demand(rss_bytes: int, anonymous_bytes: int | None, page_bytes: int, *, files_in_ram: bool) -> Demand:
    """With `files_in_ram`, the program will be sent to a folder in RAM, from which nothing can be dropped."""
    anonymous = rss_bytes if anonymous_bytes is None else anonymous_bytes
    from_files, page_tables = rss_bytes - anonymous, _page_tables(rss_bytes, page_bytes)
    if files_in_ram:
        return Demand(anonymous, shared=from_files, page_tables=page_tables, files=0)
    return Demand(anonymous, shared=0, page_tables=page_tables, files=from_files)


def page_size(board: Board | None) -> int:
    return board.page_bytes if board else 4096
