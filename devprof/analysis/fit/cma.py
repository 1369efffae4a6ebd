"""Holds the buffers that drivers take from CMA for a job against what CMA can give."""

from typing import TYPE_CHECKING, NamedTuple

from devprof.analysis.fit.judgement import Judgement, judged, tight_margin
from devprof.analysis.fit.supply import first_point
from devprof.base.units import MIB, size
from devprof.capture.headroom import Headroom, kernel_version
from devprof.capture.metadata import JobMetadata
from devprof.model import Code, Result
from devprof.model.verdicts import Figure

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.evidence import Evidence

_NAME = "the available CMA"
# Each buffer must be in one piece and aligned, so this share of CMA is left out for the gaps, and at least 1 MiB.
_GAPS = 1 / 32
# Before this release, VmallocUsed was 0 or counted addresses.
_VMALLOC_COUNTED_FROM = (5, 3)
_NOT_DRIVERS = ("MemFree", "AnonPages", "Cached", "Buffers", "Slab", "PageTables", "Hugetlb")


class CmaSupply(NamedTuple):
    """The board's CMA in bytes, and the most of it that drivers can have held for others at the job's start."""

    total_bytes: int
    others_bytes: int

    @property
    def available_bytes(self) -> int:
        """The bytes that drivers are sure to get for the job."""
        return max(0, self.total_bytes - self.others_bytes - max(MIB, round(self.total_bytes * _GAPS)))


def _held_at_start(headroom: Headroom, release: str) -> int:
    """Returns the most bytes that drivers can have held in CMA.

    CmaFree also falls for cache and programs' pages, which leave when a driver asks. But drivers hold no more than the
    memory that the kernel lists under no other heading.
    """
    meminfo = headroom.meminfo
    in_use = meminfo["CmaTotal"] - meminfo.get("CmaFree", 0)
    if "MemTotal" not in meminfo:
        return in_use
    has_vmalloc = (kernel_version(release) or (0, 0)) >= _VMALLOC_COUNTED_FROM
    # The kernel's stacks may lie in vmalloc.
    stacks_and_vmalloc = max(meminfo.get("KernelStack", 0), meminfo.get("VmallocUsed", 0) if has_vmalloc else 0)
    listed = sum(meminfo.get(name, 0) for name in _NOT_DRIVERS) + stacks_and_vmalloc + headroom.core_list_bytes
    return max(0, min(in_use, meminfo["MemTotal"] - listed))


def _own_before_the_watch(evidence: "Evidence", result: Result) -> int:
    """Returns the least bytes of CMA that a job held when devprof attached: all but what it has gained since."""
    first, job = first_point(evidence), result.job
    if first is None or first.total is None or job is None or job.total_bytes is None:
        return 0
    return max(0, (job.cma_bytes or 0) - max(0, job.total_bytes - first.total))


def cma_supply(metadata: JobMetadata, evidence: "Evidence", result: Result) -> CmaSupply | None:
    """Returns what CMA had for a job, or None if the board has none. The kernel's figure comes before the target's."""
    headroom = evidence.headroom
    if headroom is None or "CmaTotal" not in headroom.meminfo:
        return CmaSupply(metadata.profile_cma_bytes, 0) if metadata.profile_cma_bytes else None
    if not headroom.meminfo["CmaTotal"]:
        return None
    held = _held_at_start(headroom, metadata.board.kernel if metadata.board else "")
    own = _own_before_the_watch(evidence, result) if metadata.attached else 0
    return CmaSupply(headroom.meminfo["CmaTotal"], max(0, held - own))


def judge_cma(metadata: JobMetadata, evidence: "Evidence", result: Result, cut_short: str | None) -> Judgement | None:
    """Judges what drivers held in CMA for a job. It returns None for one that neither held any nor was refused it.

    The kernel has the last word: what it gave was within the limit, if with nothing to spare.
    """
    held = (result.job and result.job.cma_bytes) or 0
    if not held and not result.has(Code.OUT_OF_CMA):
        return None
    supply = cma_supply(metadata, evidence, result)
    need = Figure.exact(held).as_lower_bound(cut_short) if cut_short else Figure.exact(held)
    if supply is None:
        return judged(need, "measured", None, _NAME, "cma") if result.has(Code.OUT_OF_CMA) else None
    available = held if result.has(Code.CMA_EXHAUSTED) else max(held, supply.available_bytes)
    judgement = judged(need, "measured", available, _NAME, "cma")
    margin = judgement.fit.margin_bytes
    if margin is None or margin >= tight_margin(available):
        return judgement
    return judgement.as_tight(
        f"It is tight: {size(margin)} is left of the {size(supply.total_bytes)} of CMA. A driver may refuse a buffer."
    )
