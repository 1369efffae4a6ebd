"""Chooses which totals of two results are held against each other, like with like."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.units import MIB, size
from devprof.model import Code, Finding, JobMemory, Result, metrics
from devprof.model.memory import first_process
from devprof.model.metrics import Basis, Metric, with_total_of
from devprof.model.verdicts import Figure

# Other programs on a busy machine put up to this much in doubt in many runs, while the best estimate stays level.
_SMALL_DOUBT = 4 * MIB
# After one of these errors, the job may have left out the work that takes the memory.
_CUTS_WORK_SHORT = (Code.PROCESS_CRASHED, Code.OUT_OF_MEMORY, Code.OUTPUT_MISMATCH, Code.LEAK_TEST_STOPPED)


class Total(NamedTuple):
    """One of a result's totals, and how far it moves by chance, both in bytes; and its `figure`, with its doubt."""

    bytes: int
    noise: int
    figure: Figure

    def gain_since(self, then: "Total") -> Figure:
        """Returns the gain in bytes. A total that is in little doubt is taken to be at most its best estimate."""
        now = self.figure
        if now.most - now.least <= _SMALL_DOUBT:
            now = now._replace(most=self.bytes)
        return now.minus(then.figure)


Totals = dict[Metric, Total]


class Pairing(NamedTuple):
    """The known totals of two results, and the findings on what the comparison leaves out."""

    old: Totals
    new: Totals
    basis: Basis
    findings: list[Finding]

    @property
    def lost(self) -> list[Metric]:
        """The totals that the older result has and the newer one should have too."""
        return [metric for metric in self.old if metric not in self.new and not metric.optional]


def failed_at_its_work(result: Result) -> str | None:
    """Returns the code of the error, if any, for which a job that ran to its end may have done less than it should."""
    errors = (finding.code for finding in result.findings if finding.severity == "error")
    return next((code for code in errors if code in _CUTS_WORK_SHORT), None)


def _as_lower_bounds(totals: Totals, doubt: str) -> Totals:
    return {metric: total._replace(figure=total.figure.as_lower_bound(doubt)) for metric, total in totals.items()}


def _totals(result: Result, basis: Basis) -> Totals:
    # Between runs, the error of a sample is noise, and no doubt. The kernel's figures show any growth that it hides.
    unsampled = replace(result, job=result.job and replace(result.job, heap_error_bytes=0))
    totals = {
        metric: Total(value, metric.noise.of(result, value), metric.figure(unsampled))
        for metric in metrics.METRICS
        if metric.basis == basis and (value := metric.read(result)) is not None
    }
    if basis == "measured" and (code := failed_at_its_work(result)):
        return _as_lower_bounds(totals, f"the job failed with {code}")
    return totals


def _is_measured(result: Result) -> bool:
    if result.heap or result.rss or result.is_of_whole_board:
        return True
    return result.job is not None and (result.job.rss_bytes, result.job.heap_bytes) != (None, None)


def totals_of(result: Result) -> Totals:
    """Returns the totals of one result by itself: as measured, or else as estimated."""
    return _totals(result, "measured" if _is_measured(result) else "predicted")


def _first_process_only(result: Result, job: JobMemory, which: str) -> tuple[Result, list[Finding]]:
    """Cuts a whole job down to its first process, and says how much that leaves out. Its total stays whole."""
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
    return replace(result, job=replace(with_total_of(first, job), complete=job.complete)), findings


def _new_to_the_newer(old: Totals, new: Totals) -> list[Finding]:
    missing = [metric.label for metric in new if metric not in old and not metric.optional]
    if not missing:
        return []
    message = f"The older run has no figure for: {', '.join(missing)}. The figures that both runs have are compared."
    return [Finding.of(Code.PARTLY_COMPARED, message)]


def pair_totals(old: Result, new: Result) -> Pairing:
    """Pairs the totals of the whole jobs if both know those, else of their first processes, else of their estimates."""
    if old.is_of_whole_board and new.is_of_whole_board:
        return Pairing(_totals(old, "measured"), _totals(new, "measured"), "measured", [])
    if _is_measured(old) and new.run and not _is_measured(new):  # its estimate must not pass for a measurement
        return Pairing(_totals(old, "measured"), {}, "measured", [])
    if not (old.job and new.job and _is_measured(old) and _is_measured(new)):
        then, now = _totals(old, "predicted"), _totals(new, "predicted")
        return Pairing(then, now, "predicted", _new_to_the_newer(then, now))
    old_job, new_job = old.job, new.job
    findings = []
    if old_job.first_process_only or new_job.first_process_only:
        old, of_old = _first_process_only(old, old_job, "older")
        new, of_new = _first_process_only(new, new_job, "newer")
        findings = of_old + of_new
    if not old_job.complete:
        message = "The older job was not watched to its end, so it may have taken more than is shown."
        findings.append(Finding.of(Code.PARTLY_COMPARED, message))
    then, now = _totals(old, "measured"), _totals(new, "measured")
    if new.has(Code.ALLOCATION_REFUSED) and not old.has(Code.ALLOCATION_REFUSED):
        now = _as_lower_bounds(now, "an allocation was refused, so the job may need more than it took")
    return Pairing(then, now, "measured", findings + _new_to_the_newer(then, now))


def with_first_total(baseline: Result, later: Iterable[Result]) -> Result:
    """Returns a baseline that has no total with that of the first later result that passed and has one.

    Otherwise a series that an earlier release began would never have its total checked.
    """
    if baseline.job is None or baseline.job.total_bytes is not None:
        return baseline
    for result in later:
        if result.status == "ok" and result.job and result.job.total_bytes is not None:
            return replace(baseline, job=with_total_of(baseline.job, result.job))
    return baseline
