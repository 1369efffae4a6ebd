"""The memory that the kernel will give a job."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from devprof.analysis.fit.demand import bytes_of, shares
from devprof.analysis.fit.judgement import Chance
from devprof.analysis.fit.limits import measured_uses
from devprof.base.units import MIB, size
from devprof.capture.headroom import CgroupLimit, Headroom, Watermarks, kernel_version
from devprof.capture.metadata import JobMetadata
from devprof.formats.meminfo import available
from devprof.model import Result, Share
from devprof.target import Target
from devprof.target.baseline import Baseline

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.evidence import Evidence
    from devprof.capture.records import PointRecord

# From this release, programs draw on CMA whenever it is over half of all free memory. Before, it came last.
_CMA_BALANCED_FROM = (5, 8)
# What an idle system is taken to use, where a target's file gives only the whole memory.
_SYSTEM_BYTES, _SYSTEM_FRACTION = 24 * MIB, 1 / 8


class Supply(NamedTuple):
    """The memory that a job can count on, in signed parts.

    `cma_bytes` of it lie in CMA. Beyond it there may be swap, CMA that was left out, less of an `assumed_bytes` for the
    system, a pool of huge pages, and what the board has beyond a cgroup's limit.
    `name` and the parts' names are only for people.
    """

    name: str
    parts: tuple[Share, ...]
    cma_bytes: int = 0
    swap_bytes: int = 0
    stranded_cma_bytes: int = 0
    assumed_bytes: int = 0
    pool_bytes: int = 0
    beyond_cgroup_bytes: int = 0

    @property
    def total_bytes(self) -> int:
        return sum(part.bytes for part in self.parts)

    @property
    def chances(self) -> tuple[Chance, ...]:
        """The memory that a job may get beyond the total."""
        return (
            Chance(
                self.assumed_bytes, "whether the system uses less than is assumed, which `targets check` would tell"
            ),
            Chance(self.stranded_cma_bytes, "whether its drivers and its kernel leave the CMA to programs"),
            Chance(self.swap_bytes, "whether it can bear to use swap"),
        )

    def adding(self, name: str, amount: int) -> "Supply":
        """Returns a copy with `amount` more bytes in the part that has this name."""
        parts = {part.name: part.bytes for part in self.parts}
        return self._replace(parts=shares(parts | {name: parts.get(name, 0) + amount}))


def _kill_level(marks: Watermarks) -> int:
    """Returns the most free bytes at which the kernel may kill.

    The watermarks' boost is included, since it comes just when memory runs short.
    """
    if not marks.boost_factor:
        return marks.least
    return marks.least + max(marks.zones * marks.block_bytes, marks.high * marks.boost_factor // 10_000)


def _file_cache(meminfo: Mapping[str, int]) -> int:
    return meminfo.get("Active(file)", 0) + meminfo.get("Inactive(file)", 0)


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
    cache, slab = _file_cache(meminfo), meminfo.get("SReclaimable", 0)
    left_out = marks.high + min(cache // 2, marks.low) + min(slab // 2, marks.low)
    freeable = round(slab * (headroom.unused_dentries or 0) / 2)
    return max(0, _kill_level(marks) + slab - freeable - left_out)


def _stranded_cma(meminfo: Mapping[str, int], marks: Watermarks | None, release: str) -> int:
    """Returns the bytes of CMA that may still be free when a program is killed.

    Page tables cannot lie in CMA, so the kill comes when the rest of memory is at its watermark. A kernel that balances
    the two has as much CMA left then; an older one may have all of it. The boost does not count twice: a program sets
    it off by taking from other kinds of page block, which it does only once CMA is empty.
    """
    free = meminfo.get("CmaFree", 0)
    if marks and (kernel_version(release) or (0, 0)) >= _CMA_BALANCED_FROM:
        return min(free, marks.least)
    return free


def _whole_system(headroom: Headroom, release: str, name: str) -> Supply | None:
    meminfo, marks = headroom.meminfo, headroom.watermarks
    stated = available(meminfo)
    if stated is None:
        return None
    stranded, free_cma = _stranded_cma(meminfo, marks, release), meminfo.get("CmaFree", 0)
    parts = {
        "available, as the kernel states it": stated,
        "the kernel's reserves and held caches": -_hidden_reserve(headroom),
        "CMA that a program may not get": -stranded,
    }
    # What is in use of CMA may be cached files, which count as available.
    cma = min(meminfo.get("CmaTotal", free_cma), free_cma + _file_cache(meminfo))
    return Supply(name, shares(parts), cma_bytes=cma - stranded, stranded_cma_bytes=stranded)


def _under_cgroup(cgroup: CgroupLimit) -> Supply:
    parts = {
        f"the limit of the cgroup {cgroup.path}": cgroup.limit_bytes,
        "already in use there": -max(0, cgroup.used_bytes - cgroup.cache_bytes),
    }
    name = f"what the {size(cgroup.limit_bytes)} limit of the cgroup {cgroup.path} leaves"
    return Supply(name, shares(parts))


def supply_of(headroom: Headroom, release: str, name: str) -> Supply | None:
    """Returns the smallest supply among the whole system and the job's cgroups, or None if none is known.

    `release` is the kernel's, and `name` is for the whole system's supply. Swap is not counted: a network reads all its
    memory in each inference.
    """
    supplies = [_under_cgroup(cgroup) for cgroup in headroom.cgroups]
    if whole := _whole_system(headroom, release, name):
        supplies.append(whole)
    if not supplies:
        return None
    least = min(supplies, key=lambda supply: supply.total_bytes)
    return least._replace(
        swap_bytes=headroom.meminfo.get("SwapFree", 0),
        pool_bytes=headroom.free_pool_bytes,
        beyond_cgroup_bytes=whole.total_bytes - least.total_bytes if whole else 0,
    )


def with_supply(baseline: Baseline, supply: Supply) -> Baseline:
    """Returns a baseline that keeps the supply at a check, for later estimates."""
    return replace(
        baseline,
        limit=f"{supply.name} at the last check",
        gives=supply.parts,
        swap_bytes=supply.swap_bytes,
        cma_bytes=supply.cma_bytes,
        stranded_cma_bytes=supply.stranded_cma_bytes,
    )


def supply_of_check(baseline: Baseline) -> Supply:
    """Returns the supply that a baseline keeps."""
    return Supply(baseline.limit, baseline.gives, baseline.cma_bytes, baseline.swap_bytes, baseline.stranded_cma_bytes)


def first_point(evidence: "Evidence") -> "PointRecord | None":
    """Returns the first point of a job's timeline."""
    from devprof.capture.parsing import Records, parse_records
    from devprof.capture.records import PointRecord

    # The first point follows the clock, so the rest of a long timeline need not be parsed.
    return next(iter(Records(parse_records(evidence.timeline.splitlines()[:8])).all(PointRecord)), None)


def _with_held_already(supply: Supply, evidence: "Evidence", result: Result | None) -> Supply:
    """Returns the supply with what a job held when devprof attached, which the kernel did not count as available.

    That is all of its total at the first point, but for swap and the pages of files.
    """
    first = first_point(evidence)
    if first is None:
        return supply
    held = first.anonymous + first.shared
    if first.total is not None:
        outside_rss = max(0, first.total - first.swap - first.rss)
        huge_pages = min(outside_rss, bytes_of(result.job.outside_rss, "huge-pages")) if result and result.job else 0
        held = min(held + outside_rss, first.total) - huge_pages
        supply = supply._replace(pool_bytes=supply.pool_bytes + huge_pages)
    return supply.adding("what the job held already", held - first.swap)


def board_supply(metadata: JobMetadata, evidence: "Evidence", result: Result | None = None) -> Supply | None:
    """Returns the supply at the program's start, with its files already on the board, or None if it is unknown."""
    if not metadata.under_qemu_user:
        release = metadata.board.kernel if metadata.board else ""
        supply = supply_of(evidence.headroom, release, "the board's available memory") if evidence.headroom else None
        return _with_held_already(supply, evidence, result) if supply and metadata.attached else supply
    if metadata.profile_bytes is None:
        return None
    return Supply("the profile's memory", shares({"available, by the target's file": metadata.profile_bytes}))


def supply_of_run(metadata: JobMetadata, evidence: "Evidence") -> Supply | None:
    """Returns the least that any of the kernel's limits allowed a job, or None if the board's memory is unknown."""
    board = board_supply(metadata, evidence)
    if board is None:
        return None
    ceilings = (use.ceiling for use in measured_uses(metadata, evidence))
    others = (Supply(ceiling.name, shares({ceiling.name: ceiling.bytes})) for ceiling in ceilings)
    return min([board, *others], key=lambda supply: supply.total_bytes)


def supply_of_profile(target: Target) -> Supply | None:
    """Returns the supply that a target's file alone implies. Its kernel is unknown, so none of its CMA counts."""
    if target.available_bytes is not None:
        parts = {"available, outside CMA": target.available_bytes}
        return Supply("the profile's available memory", shares(parts), stranded_cma_bytes=target.cma_bytes)
    if target.memory_bytes is None:
        return None
    outside_cma = target.memory_bytes - target.cma_bytes
    system = min(_SYSTEM_BYTES + round(outside_cma * _SYSTEM_FRACTION), outside_cma // 2)
    parts = {
        "the board's whole memory": target.memory_bytes,
        "CMA that a program may not get": -target.cma_bytes,
        "the system's own, as assumed": -system,
    }
    name = "the memory that is assumed to be available"
    return Supply(name, shares(parts), stranded_cma_bytes=target.cma_bytes, assumed_bytes=system)


def shortage_in_words(supply: Supply | None, needed: int) -> str:
    """Returns a sentence on the limit that a job ran into. `needed` is the bytes that it is known to take, or 0."""
    if supply is None:
        return "How much memory it could have is not known."
    limit = f"{supply.name} was {size(supply.total_bytes)}"
    if needed > supply.total_bytes:
        return f"It needs {size(needed)}, and {limit}: {size(needed - supply.total_bytes)} is missing."
    return f"At the start, {limit}."
