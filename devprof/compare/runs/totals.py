"""Chooses which totals of two results are held against each other, like with like."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.units import size
from devprof.model import Code, Finding, JobMemory, Result, metrics
from devprof.model.memory import first_process
from devprof.model.metrics import Basis, Metric


class Total(NamedTuple):
    """One of a result's totals, and how far it moves by chance; both in bytes."""

    bytes: int
    noise: int


Totals = dict[Metric, Total]


class Pairing(NamedTuple):
    """The known totals of two results, and the findings about those that cannot be compared."""

    old: Totals
    new: Totals
    basis: Basis
    findings: list[Finding]


def _totals(result: Result, basis: Basis) -> Totals:
    return {
        metric: Total(value, metric.noise.of(result, value))
        for metric in metrics.METRICS
        if metric.basis == basis and (value := metric.read(result)) is not None
    }


def _is_measured(result: Result) -> bool:
    if result.heap or result.rss:
        return True
    return result.job is not None and (result.job.rss_bytes, result.job.heap_bytes) != (None, None)


def totals_of(result: Result) -> Totals:
    """Returns the totals of one result by itself: as measured, or else as estimated."""
    return _totals(result, "measured" if _is_measured(result) else "predicted")


def _first_process_only(result: Result, job: JobMemory, which: str) -> tuple[Result, list[Finding]]:
    """Cuts a whole job down to its first process, and says how much that leaves out."""
    if job.first_process_only:
        return result, []
    first = first_process(result.rss, result.heap)
    findings = []
    if job.peak_bytes is not None and first.peak_bytes is not None:
        beyond = job.peak_bytes - first.peak_bytes
        if beyond > metrics.PEAK_RSS.noise.of(result, first.peak_bytes):
            message = (
                "Only the first process is compared, since one run was measured by a devprof that followed no others. "
                f"The {which} run's whole job takes {size(beyond)} more. Measure both with this devprof."
            )
            findings.append(Finding.of(Code.PARTLY_COMPARED, message))
    return replace(result, job=first), findings


def _known_to_one_side(old: Totals, new: Totals) -> list[Finding]:
    findings = []
    for knows, lacks, which in ((old, new, "newer"), (new, old, "older")):
        if missing := [metric.label for metric in knows if metric not in lacks and not metric.optional]:
            message = f"The {which} run has no figure for: {', '.join(missing)}."
            findings.append(Finding.of(Code.PARTLY_COMPARED, message))
    return findings


def _lower_bounds(old: JobMemory, new: JobMemory) -> list[Finding]:
    findings = []
    if not old.complete:
        message = "The older job was not watched to its end, so it may have taken more than is shown."
        findings.append(Finding.of(Code.PARTLY_COMPARED, message))
    if not new.complete:
        message = "The newer job was not watched to its end, so it may have grown by more than is shown."
        findings.append(Finding.of(Code.NOT_MEASURED, message))
    return findings


def pair_totals(old: Result, new: Result) -> Pairing:
    """Pairs the totals of the whole jobs if both know those, else of their first processes, else of their estimates."""
    if not (old.job and new.job and _is_measured(old) and _is_measured(new)):
        then, now = _totals(old, "predicted"), _totals(new, "predicted")
        return Pairing(then, now, "predicted", _known_to_one_side(then, now))
    old_job, new_job = old.job, new.job
    findings = _lower_bounds(old_job, new_job)
    if old_job.first_process_only or new_job.first_process_only:
        old, of_old = _first_process_only(old, old_job, "older")
        new, of_new = _first_process_only(new, new_job, "newer")
        findings = of_old + of_new + findings
    then, now = _totals(old, "measured"), _totals(new, "measured")
    return Pairing(then, now, "measured", findings + _known_to_one_side(then, now))
