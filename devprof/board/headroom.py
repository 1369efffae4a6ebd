"""Asks a board's kernel what memory it has to give.

This comes before every run, on a UART too, so the agent sums the long files and the questions go in batches.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, Protocol

from devprof.base.text import decode_output
from devprof.base.units import KIB
from devprof.board.agent.client import Agent, Op, pack, unpack
from devprof.board.agent.link import AgentRequest
from devprof.capture.headroom import CgroupLimit, Headroom, ProcessLimits, Watermarks
from devprof.formats.meminfo import parse_meminfo

if TYPE_CHECKING:  # `estimate` starts faster without the transports
    from devprof.board.session import Session

# Version 1 writes "no limit" as the largest number of pages, which on a 32-bit kernel is a page short of 8 TiB.
_NO_LIMIT_FROM = 1 << 42
_STRICT_OVERCOMMIT = 2
# The place of the stack's start in /proc/PID/stat, counted from the field after the process's name.
_STACK_START = 25


class _Field(NamedTuple):
    """The sum of the numbers that follow `key` at the start of a file's lines. A word, such as `max`, counts as 0."""

    path: str
    key: str = ""


class _Kernel(Protocol):
    """Reads a kernel's files. One that is missing has no text, and a field that is missing is None."""

    page_bytes: int

    def text(self, path: str) -> str: ...

    def fields(self, wanted: Sequence[_Field]) -> list[int | None]: ...


class _BoardKernel:
    """A board's kernel, as the agent sees it. The program will be the agent's child, and so in its cgroups."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self.page_bytes = agent, agent.page_bytes
        self._texts: dict[str, str] = {}

    def read_ahead(self, paths: Sequence[str]) -> None:
        self._texts = dict(zip(paths, self._agent.texts(paths), strict=True))

    def text(self, path: str) -> str:
        if path in self._texts:
            return self._texts[path]
        return self._agent.text(path)

    def fields(self, wanted: Sequence[_Field]) -> list[int | None]:
        replies = self._agent.link.calls([AgentRequest(Op.FIELD, pack(*field)) for field in wanted])
        return [None if reply.errno else unpack("<Q", reply.data)[0] for reply in replies]


class _HostKernel:
    """The kernel of this machine, read with no agent. Its files lie under `root`."""

    def __init__(self, root: Path) -> None:
        self._root, self.page_bytes = root, os.sysconf("SC_PAGESIZE")

    def text(self, path: str) -> str:
        try:
            return decode_output((self._root / path.lstrip("/")).read_bytes())
        except OSError:
            return ""

    def _field(self, field: _Field) -> int | None:
        numbers = re.findall(rf"^ *(?=\S){re.escape(field.key)} *(\d*)", self.text(field.path), re.MULTILINE)
        return sum(int(number or 0) for number in numbers) if numbers else None

    def fields(self, wanted: Sequence[_Field]) -> list[int | None]:
        return [self._field(field) for field in wanted]


def _watermarks(kernel: _Kernel, meminfo: dict[str, int]) -> Watermarks | None:
    levels = [_Field("/proc/zoneinfo", key) for key in ("min ", "low ", "high ", "boost ")]
    least, low, high, boost, factor = kernel.fields([*levels, _Field("/proc/sys/vm/watermark_boost_factor")])
    if least is None or low is None or high is None:
        return None
    # A line for each zone: four words that name it, and a count for each order of block.
    zones = kernel.text("/proc/buddyinfo").splitlines()
    if not zones:
        return None
    page, boost = kernel.page_bytes, boost or 0
    largest_block = page << max(0, min(len(zones[0].split()) - 5, 20))
    return Watermarks(
        least=(least - boost) * page,
        low=(low - boost) * page,
        high=(high - boost) * page,
        zones=len(zones),
        boost_factor=factor or 0,
        block_bytes=min(largest_block, meminfo.get("Hugepagesize") or largest_block),
    )


def _unused_dentries(kernel: _Kernel) -> float | None:
    counts = re.match(r"([1-9]\d{0,18})\s+(\d{1,19})", kernel.text("/proc/sys/fs/dentry-state"))
    if counts is None:
        return None
    return min(1.0, round(int(counts[2]) / int(counts[1]), 3))


class _Controller(NamedTuple):
    """One version of the memory controller: its file system, where that usually is, and the names in it."""

    file_system: str
    usual_mount: str
    limits: tuple[str, ...]
    usage: str
    cache_keys: tuple[str, ...]


_VERSION_1 = _Controller(
    "cgroup",
    "/sys/fs/cgroup/memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file ", "total_inactive_file "),
)
# Above memory.high nothing is killed, but the job is slowed almost to a halt.
_VERSION_2 = _Controller(
    "cgroup2", "/sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current", ("active_file ", "inactive_file ")
)


class _Mount(NamedTuple):
    """A folder that shows the hierarchy from the cgroup `root` down."""

    folder: str
    root: PurePosixPath

    def file(self, group: PurePosixPath, name: str) -> str:
        return str(self.folder / group.relative_to(self.root) / name)


def _membership(kernel: _Kernel, pid: int) -> tuple[_Controller, PurePosixPath] | None:
    text = kernel.text(f"/proc/{pid or 'self'}/cgroup")
    if found := re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(/.*)", text, re.MULTILINE):
        return _VERSION_1, PurePosixPath(found[1])
    if found := re.search(r"^0::(/.*)", text, re.MULTILINE):
        return _VERSION_2, PurePosixPath(found[1])
    return None


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _listed_mount(kernel: _Kernel, controller: _Controller, group: PurePosixPath) -> _Mount | None:
    line = rf"^\S+ \S+ \S+ (\S+) (\S+) .* - {controller.file_system} \S+ (\S+)"
    for root, folder, options in re.findall(line, kernel.text("/proc/self/mountinfo"), re.MULTILINE):
        has_memory = controller is _VERSION_2 or "memory" in options.split(",")
        if has_memory and group.is_relative_to(_unescaped(root)):
            return _Mount(_unescaped(folder), PurePosixPath(_unescaped(root)))
    return None


def _mount_of(kernel: _Kernel, controller: _Controller, group: PurePosixPath) -> _Mount | None:
    """Finds the mount that shows a cgroup. The list of mounts is long, so the usual place is tried first."""
    usual = _Mount(controller.usual_mount, PurePosixPath("/"))
    if group == usual.root or kernel.fields([_Field(usual.file(group, "cgroup.procs"))]) != [None]:
        return usual
    return _listed_mount(kernel, controller, group)


def _cgroup_limits(kernel: _Kernel, pid: int) -> tuple[CgroupLimit, ...]:
    """Returns the limits of the program's own cgroup and of each above it.

    In a container, even the root may have one.
    """
    membership = _membership(kernel, pid)
    if membership is None:
        return ()
    controller, own = membership
    mount = _mount_of(kernel, controller, own)
    if mount is None:
        return ()
    groups = [group for group in (own, *own.parents) if group.is_relative_to(mount.root)]
    settings = [(group, name) for group in groups for name in controller.limits]
    values = kernel.fields([_Field(mount.file(group, name)) for group, name in settings])
    found = []
    for (group, _), limit in zip(settings, values, strict=True):
        if not limit or limit >= _NO_LIMIT_FROM:
            continue
        caches = [_Field(mount.file(group, "memory.stat"), key) for key in controller.cache_keys]
        used, *cached = (value or 0 for value in kernel.fields([_Field(mount.file(group, controller.usage)), *caches]))
        found.append(CgroupLimit(path=str(group), limit_bytes=limit, used_bytes=used, cache_bytes=sum(cached)))
    return tuple(found)


def _commit_reserve(kernel: _Kernel) -> int | None:
    """Returns the bytes that strict overcommit keeps for root and for a shell, or None if overcommit is not strict."""
    if kernel.text("/proc/sys/vm/overcommit_memory").strip() != str(_STRICT_OVERCOMMIT):
        return None
    reserves = kernel.fields([_Field(f"/proc/sys/vm/{whose}_reserve_kbytes") for whose in ("admin", "user")])
    return sum(kibibytes or 0 for kibibytes in reserves) * KIB


def _free_pool(meminfo: dict[str, int], text: str) -> int:
    """Returns the bytes of huge pages that are reserved and unused. Only of the default size is the use known."""
    counts = {name: int(count) for name, count in re.findall(r"^HugePages_(\w+): +(\d{1,15})$", text, re.MULTILINE)}
    pool, free = (counts.get(name, 0) * meminfo.get("Hugepagesize", 0) for name in ("Total", "Free"))
    return free + max(0, meminfo.get("Hugetlb", 0) - pool)


def _core_lists(kernel: _Kernel, meminfo: dict[str, int]) -> int:
    """Returns the bytes of the free pages on each core's list, if the board has CMA."""
    if not meminfo.get("CmaTotal"):
        return 0
    (pages,) = kernel.fields([_Field("/proc/zoneinfo", "count:")])
    return (pages or 0) * kernel.page_bytes


def _process_limits(kernel: _Kernel) -> ProcessLimits:
    addresses, data = kernel.fields(
        [_Field("/proc/self/limits", key) for key in ("Max address space", "Max data size")]
    )
    stat = kernel.text("/proc/self/stat").rpartition(")")[2].split()
    stack_start = int(stat[_STACK_START]) if len(stat) > _STACK_START and stat[_STACK_START].isdecimal() else 0
    return ProcessLimits(address_bytes=addresses or None, data_bytes=data or None, stack_start=stack_start or None)


def _headroom(kernel: _Kernel, pid: int = 0) -> Headroom:
    text = kernel.text("/proc/meminfo")
    meminfo = parse_meminfo(text)
    return Headroom(
        meminfo=meminfo,
        commit_reserve_bytes=_commit_reserve(kernel),
        free_pool_bytes=_free_pool(meminfo, text),
        core_list_bytes=_core_lists(kernel, meminfo),
        watermarks=_watermarks(kernel, meminfo),
        unused_dentries=_unused_dentries(kernel),
        cgroups=_cgroup_limits(kernel, pid),
    )


def read_headroom(session: "Session", pid: int = 0) -> Headroom:
    """Reads the memory that is open to a program that the agent is about to start, or else to the process `pid`."""
    kernel = _BoardKernel(session.agent)
    settings = ["/proc/sys/fs/dentry-state", "/proc/sys/vm/overcommit_memory"]
    kernel.read_ahead(["/proc/meminfo", "/proc/buddyinfo", *settings, f"/proc/{pid or 'self'}/cgroup"])
    return _headroom(kernel, pid)


def read_process_limits(session: "Session") -> ProcessLimits:
    """Reads the limits that a program would inherit from the agent."""
    return _process_limits(_BoardKernel(session.agent))


def memory_summary(session: "Session") -> dict[str, int]:
    """The few fields of /proc/meminfo that describe a board, in bytes. The whole takes a UART a seventh of a second."""
    names = ("MemTotal", "MemAvailable", "CmaTotal", "CmaFree")
    values = _BoardKernel(session.agent).fields([_Field("/proc/meminfo", f"{name}:") for name in names])
    found = {name: value * KIB for name, value in zip(names, values, strict=True) if value is not None}
    if "MemAvailable" in found:
        return found
    return parse_meminfo(session.agent.text("/proc/meminfo"))


def left_in_ram(session: "Session", before: Headroom | None) -> int:
    """Returns the bytes by which the files and shared memory in RAM have grown.

    What a program only wrote there is in no RSS.
    """
    kibibytes = session.agent.field("/proc/meminfo", "Shmem:")
    if before is None or kibibytes is None or "Shmem" not in before.meminfo:
        return 0
    return max(0, kibibytes * KIB - before.meminfo["Shmem"])


def host_headroom(root: Path = Path("/")) -> Headroom:
    return _headroom(_HostKernel(root))


def host_process_limits(root: Path = Path("/")) -> ProcessLimits:
    return _process_limits(_HostKernel(root))
