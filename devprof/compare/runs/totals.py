"""Which totals of two results are held against each other, like with like, and how far each moves by chance."""

from typing import NamedTuple

from devprof.base.units import KIB, MIB, size
from devprof.model import HOOKS_ROW, Code, Finding, JobMemory, Result, Rss, overlap_bytes

# How far each figure moves between runs of one binary. Pages of files come in by the 64 KiB around
# each fault, so their number depends on where the libraries happen to be loaded.
_FILE_NOISE = 512 * KIB
ANONYMOUS_NOISE = 40 * KIB
HEAP_NOISE = 8 * KIB
_HUGE_PAGE_NOISE = 2 * MIB


class Total(NamedTuple):
    """One of a result's totals, and how far it moves by chance; both in bytes."""

    bytes: int | None
    noise: int


Totals = dict[str, Total]


class Pairing(NamedTuple):
    """The totals of two results by name, and what there is to say of those that they leave out."""

    old: Totals
    new: Totals
    measured: bool
    findings: list[Finding]


def _is_measured(result: Result) -> bool:
    if result.heap or result.rss:
        return True
    return result.job is not None and (result.job.rss_bytes, result.job.heap_bytes) != (None, None)


def _estimated_totals(result: Result) -> Totals:
    if result.estimate is None:
        return {}
    return {
        "estimated buffers": Total(result.estimate.persistent_bytes, noise=0),
        "predicted RSS": Total(result.estimate.rss_bytes, _FILE_NOISE),
    }


def _resident(memory: JobMemory) -> int | None:
    if memory.rss_bytes is None:
        return None
    return memory.rss_bytes + (memory.swap_bytes or 0)


def _measured_totals(result: Result, memory: JobMemory) -> Totals:
    huge_page_noise = _HUGE_PAGE_NOISE if result.rss and result.rss.huge_page_bytes else 0
    resident, anonymous = _resident(memory), memory.anonymous_bytes
    totals = {
        "peak RSS": Total(resident, _FILE_NOISE + huge_page_noise + (resident or 0) // 100),
        "anonymous RSS": Total(anonymous, ANONYMOUS_NOISE + huge_page_noise + (anonymous or 0) // 200),
        "peak heap": Total(memory.heap_bytes, HEAP_NOISE),
    }
    persistent = [buffer.measured_bytes or 0 for buffer in result.buffers if buffer.persistent]
    if persistent:
        totals["buffers"] = Total(sum(persistent) - overlap_bytes(result.buffers), noise=0)
    return totals


def former_table_bytes(result: Result) -> int:
    """The part of an unexplained peak that was devprof's own, in a result that has no `job`.

    Those hooks doubled their table by copying it. For that moment, which only the kernel's own peak saw, they also
    held the former one, of half the size.
    """
    if result.job or result.rss is None:
        return 0
    hooks = sum(row.bytes for row in result.rss.ledger if row.name == HOOKS_ROW)
    unexplained = sum(row.bytes for row in result.rss.ledger if row.group == "unexplained")
    return max(0, min(unexplained, hooks // 2))


def _anonymous_less_hooks(rss: Rss) -> int | None:
    if rss.anonymous_bytes is None:
        return None
    return rss.anonymous_bytes - sum(row.anonymous_bytes for row in rss.ledger if row.name == HOOKS_ROW)


def _first_process(result: Result) -> JobMemory:
    """What every result can say, with or without `job`: its first process's memory, less devprof's own."""
    heap = result.heap.peak_bytes if result.heap else None
    if result.rss is None:
        return JobMemory(heap_bytes=heap)
    own = former_table_bytes(result) + sum(row.bytes for row in result.rss.ledger if row.name == HOOKS_ROW)
    swapped = sum(finding.bytes or 0 for finding in result.findings if finding.code == Code.SWAPPED)
    anonymous = _anonymous_less_hooks(result.rss)
    if anonymous is not None:
        anonymous += swapped
    return JobMemory(
        rss_bytes=result.rss.peak_bytes - own, swap_bytes=swapped, anonymous_bytes=anonymous, heap_bytes=heap
    )


def totals_of(result: Result) -> Totals:
    """The totals of one result by itself: as measured, or else as estimated."""
    if not _is_measured(result):
        return _estimated_totals(result)
    return _measured_totals(result, result.job or _first_process(result))


def _partly_compared(message: str) -> Finding:
    return Finding.of(Code.PARTLY_COMPARED, message)


def _beyond_first_process(result: Result, which: str) -> list[Finding]:
    """Says how much of a whole job a comparison of first processes leaves out."""
    if result.job is None:
        return []
    whole, first = _resident(result.job), _resident(_first_process(result))
    if whole is None or first is None or whole - first <= _FILE_NOISE + first // 100:
        return []
    message = (
        f"Only the first process is compared, since one run was measured by a devprof that followed no others. "
        f"The {which} run's whole job takes {size(whole - first)} more. Measure both with this devprof."
    )
    return [_partly_compared(message)]


def _known_to_one_side(old: Totals, new: Totals) -> list[Finding]:
    findings = []
    for knows, lacks, which in ((old, new, "newer"), (new, old, "older")):
        known = [name for name, total in knows.items() if total.bytes is not None and name != "buffers"]
        if missing := [name for name in known if name not in lacks or lacks[name].bytes is None]:
            findings.append(_partly_compared(f"The {which} run has no figure for: {', '.join(missing)}."))
    return findings


def _lower_bounds(old: JobMemory) -> list[Finding]:
    if old.complete:
        return []
    return [_partly_compared("The older job was not watched to its end, so it may have taken more than is shown.")]


def _unfinished(result: Result) -> list[Finding]:
    if result.job is None or result.job.complete:
        return []
    message = "The newer job was not watched to its end, so it may have grown by more than is shown."
    return [Finding.of(Code.NOT_MEASURED, message)]


def pair_totals(old: Result, new: Result) -> Pairing:
    """Of whole jobs if both results have one, else of their first processes, else of their estimates."""
    if not (_is_measured(old) and _is_measured(new)):
        then, now = _estimated_totals(old), _estimated_totals(new)
        return Pairing(then, now, measured=False, findings=_known_to_one_side(then, now))
    if old.job and new.job:
        then, now = _measured_totals(old, old.job), _measured_totals(new, new.job)
        findings = _lower_bounds(old.job)
    else:
        then, now = _measured_totals(old, _first_process(old)), _measured_totals(new, _first_process(new))
        findings = [*_beyond_first_process(old, "older"), *_beyond_first_process(new, "newer")]
    return Pairing(then, now, measured=True, findings=[*findings, *_unfinished(new), *_known_to_one_side(then, now)])
