"""The result of a sweep: the worst case of its inputs, with the errors of them all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.faults.guards import with_checks_of_all
from devprof.analysis.measurement import ran_through
from devprof.analysis.savings import with_savings
from devprof.analysis.touch import touched_in_either
from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.model import BudgetOn, Buffer, Code, Finding, InputResult, JobMemory, Result

# Gives the whole result of the input with this index. There may be too many to hold at once.
Loader = Callable[[int], Result]


class _Figures(NamedTuple):
    """One input's peaks, under the names of what a budget can be on. `rss` is the whole job's, with its swap."""

    rss: int | None
    anonymous: int | None
    heap: int | None


class _Standing(NamedTuple):
    """What decides whether an input is the worst case. The higher its `gravity`, the worse its verdict."""

    gravity: int
    peaks: _Figures


class _ErrorKind(NamedTuple):
    """Errors that one finding can stand for. Overruns of different `buffers` are different faults."""

    code: str
    buffers: tuple[str, ...] = ()


def _job_peak(result: Result) -> int | None:
    if result.job is None or result.job.rss_bytes is None:
        return None
    return result.job.rss_bytes + (result.job.swap_bytes or 0)


def summarise_input(name: str, result: Result) -> InputResult:
    return InputResult(
        name=name,
        status=result.status,
        output_check=result.run.output_check if result.run else "not-checked",
        heap_peak_bytes=result.heap.peak_bytes if result.heap else None,
        rss_peak_bytes=result.rss.peak_bytes if result.rss else None,
        job_peak_bytes=_job_peak(result),
    )


def _first_known(*figures: int | None) -> int | None:
    return next((figure for figure in figures if figure is not None), None)


def _gravity(result: Result) -> int:
    """An input that broke off has no verdict to give, and is reported with the errors."""
    verdict = result.fit.verdict if result.fit else "unknown"
    if result.status == "out-of-memory":
        return 3
    if verdict == "does-not-fit":
        return 2
    if verdict == "unknown" and ran_through(result):
        return 1
    return 0


def _standing(entry: InputResult, result: Result) -> _Standing:
    """A result that an earlier release saved has no whole job, and stands with its first process."""
    job = result.job or JobMemory()
    peaks = _Figures(
        rss=_first_known(entry.job_peak_bytes, entry.rss_peak_bytes),
        anonymous=_first_known(job.anonymous_bytes, result.rss.anonymous_bytes if result.rss else None),
        heap=_first_known(job.heap_bytes, entry.heap_peak_bytes),
    )
    return _Standing(_gravity(result), peaks)


def _worst(standings: Sequence[_Standing], judged_by: BudgetOn) -> int:
    def badness(index: int) -> tuple[int, ...]:
        gravity, peaks = standings[index]
        return gravity, getattr(peaks, judged_by) or 0, peaks.rss or 0, peaks.heap or 0

    return max(range(len(standings)), key=badness)


def _highest(figures: Sequence[int | None], preferred: int) -> int:
    """The input with the highest figure; of equal ones, the `preferred` one, or else the first."""
    return max(range(len(figures)), key=lambda index: (figures[index] or 0, index == preferred))


def _with_highest_peaks(
    result: Result, entries: Sequence[InputResult], peaks: Sequence[_Figures], worst: int, load: Loader
) -> Result:
    """The worst case with each peak from the input that has the highest, and a finding that says which that is."""
    of_rss = _highest([each.rss for each in peaks], worst)
    of_anonymous = _highest([each.anonymous for each in peaks], worst)
    # Of equal heaps the first, so that a stored sweep keeps its figures when it is analysed again.
    of_heap = _highest([each.heap for each in peaks], 0)
    resident, allocated = load(of_rss), load(of_heap)
    job = resident.job
    if job:
        heap_bytes = allocated.job.heap_bytes if allocated.job else None
        job = replace(job, anonymous_bytes=peaks[of_anonymous].anonymous, heap_bytes=heap_bytes)
    result = replace(result, rss=resident.rss, processes=resident.processes, job=job, heap=allocated.heap)
    result = replace(
        result,
        owners=resident.owners,
        timeline=resident.timeline,
        marks=resident.marks,
        stacks_file=allocated.stacks_file,
    )

    worst_of = f"{entries[worst].name}, the worst case of {plural(len(entries), 'input')}"
    if of_rss == of_anonymous == of_heap == worst:
        return result.adding(Finding.of(Code.WORST_CASE, f"These are the figures of {worst_of}."))
    highest = [
        ("RSS", of_rss, peaks[of_rss].rss),
        ("anonymous memory", of_anonymous, peaks[of_anonymous].anonymous),
        ("the heap", of_heap, peaks[of_heap].heap),
    ]
    sources = [f"{what} with {entries[index].name} ({size(peak)})" for what, index, peak in highest if peak is not None]
    message = f"The verdict is that of {worst_of}. Each peak is the highest of any input: {listing(sources)}."
    return result.adding(Finding.of(Code.WORST_CASE, message))


def _touched_by_any_input(worst: int, count: int, load: Loader) -> tuple[Buffer, ...]:
    buffers = load(worst).buffers
    for index in range(count):
        if index == worst:
            continue
        others = load(index).buffers
        # An input that crashed had no touch pass, and is reported as such.
        if any(buffer.touched_bytes is not None for buffer in others):
            buffers = touched_in_either(buffers, others)
    return buffers


def _kind_of(error: Finding) -> _ErrorKind:
    if error.code == Code.OVERRUN:
        return _ErrorKind(error.code, error.buffers)
    return _ErrorKind(error.code)


def _with_errors_of_all(result: Result, entries: Sequence[InputResult], worst: int, load: Loader) -> Result:
    """One finding for each kind of error, which names the inputs that had it, in place of the worst case's own."""
    names: dict[_ErrorKind, list[str]] = defaultdict(list)
    # For each kind, the input that is quoted and its finding: the worst case if it had one, or else the first.
    quoted: dict[_ErrorKind, tuple[str, Finding]] = {}
    gravest = (result.exit_code, result.status)
    for index, entry in enumerate(entries):
        if entry.status == "ok":
            continue
        failed = load(index)
        gravest = max(gravest, (failed.exit_code, failed.status))
        for finding in failed.findings:
            if finding.severity != "error":
                continue
            kind = _kind_of(finding)
            if entry.name not in names[kind][-1:]:
                names[kind].append(entry.name)
            if index == worst or kind not in quoted:
                quoted[kind] = entry.name, finding
    findings = [finding for finding in result.findings if finding.severity != "error"]
    summaries = []
    for kind, (name, finding) in quoted.items():
        which = f"{plural(len(names[kind]), 'input')} of {len(entries)} ({listing(names[kind])})"
        summaries.append(replace(finding, message=f"{which}. For {name}: {finding.message}"))
    return replace(result, status=gravest[1], findings=tuple(findings)).adding(*summaries)


def worst_case(entries: Sequence[InputResult], load: Loader, *, deep: bool, judged_by: BudgetOn = "rss") -> Result:
    """The verdict is that of the input with the gravest one; of those, the highest in the figure `judged_by`."""
    standings = [_standing(entry, load(index)) for index, entry in enumerate(entries)]
    worst = _worst(standings, judged_by)
    # Each input's transfer includes that of the inputs before it.
    result = replace(load(worst), inputs=tuple(entries), transfer=load(len(entries) - 1).transfer)
    if deep:
        result = replace(result, buffers=_touched_by_any_input(worst, len(entries), load))
        result = with_checks_of_all(result, {entry.name: load(index).findings for index, entry in enumerate(entries)})
    result = with_savings(_with_errors_of_all(result, entries, worst, load))
    return _with_highest_peaks(result, entries, [standing.peaks for standing in standings], worst, load)
