"""The memory that the kernel will give a job."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from devprof.analysis.fit.demand import shares
from devprof.base.units import MIB, size
from devprof.capture.headroom import CgroupLimit, Headroom, Watermarks
from devprof.capture.metadata import JobMetadata
from devprof.formats.meminfo import available
from devprof.model import Share
from devprof.target import Target

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.evidence import Evidence

# From this release, programs draw on CMA whenever it is over half of all free memory. Before, it came last.
_CMA_BALANCED_FROM = (5, 7)
# What an idle system is taken to use, where a target's file gives only the whole memory.
_SYSTEM_BYTES, _SYSTEM_FRACTION = 24 * MIB, 1 / 8


class Supply(NamedTuple):
    """The memory that a job can count on, in signed parts.

    The job may get up to `unsure_bytes` more, as from swap. `name` and the parts' names are only for people.
    """

    name: str
    parts: tuple[Share, ...]
    unsure_bytes: int = 0

    @property
    def total_bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    def adding(self, name: str, amount: int) -> "Supply":
        """Returns a copy with one more part, of `amount` bytes."""
        return self._replace(parts=self.parts + shares({name: amount}))


def _kill_level(marks: Watermarks) -> int:
    """Returns the most free bytes at which the kernel may kill.

    The watermarks' boost is included, since it comes just when memory runs short.
    """
    if not marks.boost_factor:
        return marks.least
    return marks.least + max(marks.zones * marks.block_bytes, marks.high * marks.boost_factor // 10_000)


def _hidden_reserve(headroom: Headroom) -> int:
    """Returns the bytes that the kernel may keep of the memory that it states to be available.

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
    """Returns the bytes of CMA that may still be free when a program is killed.

    Page tables cannot lie in CMA, so the kill comes when the rest of memory is at its watermark. A kernel that balances
    the two has as much CMA left then; an older one may have all of it. The boost does not count twice: a program sets
    it off by taking from other kinds of page block, which it does only once CMA is empty.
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
        "the kernel's reserves and held caches": -_hidden_reserve(headroom),
        "CMA that a program may not get": -_stranded_cma(meminfo, marks, release),
    }
    return Supply(name, shares(parts), unsure_bytes=meminfo.get("SwapFree", 0))


def _under_cgroup(cgroup: CgroupLimit, swap_bytes: int) -> Supply:
    parts = {
        f"the limit of the cgroup {cgroup.path}": cgroup.limit_bytes,
        "already in use there": -max(0, cgroup.used_bytes - cgroup.cache_bytes),
    }
    name = f"what the {size(cgroup.limit_bytes)} limit of the cgroup {cgroup.path} leaves"
    return Supply(name, shares(parts), unsure_bytes=swap_bytes)


def supply_of(headroom: Headroom, release: str, name: str) -> Supply | None:
    """Returns the smallest supply among the whole system and the job's cgroups, or None if none is known.

    `release` is the kernel's, and `name` is for the whole system's supply. Swap is not counted: a network reads all its
    memory in each inference.
    """
    supplies = [_under_cgroup(cgroup, headroom.meminfo.get("SwapFree", 0)) for cgroup in headroom.cgroups]
    if whole := _whole_system(headroom, release, name):
        supplies.append(whole)
    return min(supplies, key=lambda supply: supply.total_bytes, default=None)


def _held_at_attachment(evidence: "Evidence") -> int:
    """Returns the bytes that a job held when devprof attached, which the kernel did not count as available."""
    from devprof.capture.parsing import Records, parse_records
    from devprof.capture.records import PointRecord

    # The first point follows the clock, so the rest of a long timeline need not be parsed.
    first = next(iter(Records(parse_records(evidence.timeline.splitlines()[:8])).all(PointRecord)), None)
    return first.anonymous - first.swap + first.shared if first else 0


def supply_of_run(metadata: JobMetadata, evidence: "Evidence") -> Supply | None:
    """Returns the supply at the program's start, with its files already on the board, or None if it is unknown."""
    if not metadata.under_qemu_user:
        release = metadata.board.kernel if metadata.board else ""
        supply = supply_of(evidence.headroom, release, "the board's available memory") if evidence.headroom else None
        if supply and metadata.attached:
            return supply.adding("what the job held already", _held_at_attachment(evidence))
        return supply
    if metadata.profile_bytes is None:
        return None
    return Supply("the profile's memory", shares({"available, by the target's file": metadata.profile_bytes}))


def supply_of_profile(target: Target) -> Supply | None:
    """Returns the supply that a target's file alone implies. Its kernel is unknown, so none of its CMA counts."""
    if target.available_bytes is not None:
        return Supply("the profile's available memory", shares({"available, outside CMA": target.available_bytes}))
    if target.memory_bytes is None:
        return None
    outside_cma = target.memory_bytes - target.cma_bytes
    system = min(_SYSTEM_BYTES + round(outside_cma * _SYSTEM_FRACTION), outside_cma // 2)
    parts = {
        "the board's whole memory": target.memory_bytes,
        "CMA that a program may not get": -target.cma_bytes,
        "the system's own, as assumed": -system,
    }
    return Supply("the memory that is assumed to be available", shares(parts), unsure_bytes=system)


def shortage_in_words(supply: Supply | None, needed: int) -> str:
    """Returns a sentence on the limit that a job ran into. `needed` is the bytes that it is known to take, or 0."""
    if supply is None:
        return "How much memory it could have is not known."
    limit = f"{supply.name} was {size(supply.total_bytes)}"
    if needed > supply.total_bytes:
        return f"It needs {size(needed)}, and {limit}: {size(needed - supply.total_bytes)} is missing."
    return f"At the start, {limit}."
