"""The result of a sweep: the worst case of its inputs, with the highest peaks and the errors of them all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.faults import guards
from devprof.analysis.savings import never_touched_findings, with_savings
from devprof.analysis.touch import touched_in_either
from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.errors import Status
from devprof.model import Buffer, Code, Finding, InputResult, JobMemory, Result, SteadyGrowth
from devprof.model.memory import first_process
from devprof.model.metrics import BY_BUDGET_ON, DEFAULT, PEAK_HEAP, PEAK_RSS, TOTAL, JobField, Metric, with_total_of
from devprof.model.verdicts import Verdict

# Gives the whole result of the input with this index. There may be too many to hold at once.
Loader = Callable[[int], Result]

# The name of the run that has every input.
TOGETHER = "all inputs in one process"
# These findings, like errors, are about one input alone. A sweep makes its own, from all its inputs.
_ABOUT_ONE_INPUT = frozenset({Code.NEVER_TOUCHED, *guards.COVERAGE_CODES})
# These warnings qualify the verdict, whichever input had them.
_WARNS_OF_ANY_INPUT = frozenset(
    {
        Code.ALLOCATION_REFUSED,
        Code.MEASURED_ALONE,
        Code.STILL_RUNNING,
        Code.PROCESS_MISSED,
        Code.PROCESS_SAMPLED,
        Code.STEADY_GROWTH,
        Code.GROWTH_INCONCLUSIVE,
    }
)
_WORST_GROWTH_FIRST = [verdict.in_growth for verdict in Verdict]


class _Input(NamedTuple):
    """What a sweep keeps of each input's result. `peaks` has the bytes of each metric that a budget can be on."""

    name: str
    verdict_rank: int
    peaks: dict[Metric, int | None]
    job: JobMemory | None
    exit_code: int
    status: Status
    own_findings: list[Finding]
    warnings: list[Finding]
    growth: SteadyGrowth | None
    ran_to_end: bool


class _ErrorKind(NamedTuple):
    """Errors that one finding can stand for. Overruns of different `buffers` are different faults."""

    code: str
    buffers: tuple[str, ...] = ()


def summarise_input(name: str, result: Result) -> InputResult:
    """Returns an input's entry in the sweep's checkpoint and result."""
    return InputResult(
        name=name,
        status=result.status,
        output_check=result.run.output_check if result.run else "not-checked",
        heap_peak_bytes=result.heap and result.heap.peak_bytes,
        rss_peak_bytes=result.rss and result.rss.peak_bytes,
        job_peak_bytes=result.job and result.job.peak_bytes,
        job_total_bytes=TOTAL.read(result),
    )


def _verdict_rank(result: Result) -> int:
    """Returns a number that is higher for a worse verdict.

    An input that broke off has no verdict to give, and is reported with the errors.
    """
    verdict = result.fit.verdict if result.fit else "unknown"
    if result.status == "out-of-memory":
        return 3
    if verdict == "does-not-fit":
        return 2
    if verdict == "unknown" and result.ran_to_end:
        return 1
    return 0


def _peak(result: Result, metric: Metric) -> int | None:
    """Returns a metric's bytes for the whole job, or for its first process if the others were not followed."""
    whole = metric.read(result)
    if whole is not None:
        return whole
    return metric.read(replace(result, job=first_process(result.rss, result.heap)))


def _is_about_one_input(finding: Finding) -> bool:
    return finding.severity == "error" or finding.code in _ABOUT_ONE_INPUT


def _read_input(name: str, result: Result) -> _Input:
    peaks = {metric: _peak(result, metric) for metric in BY_BUDGET_ON.values()}
    own_findings = list(filter(_is_about_one_input, result.findings))
    warnings = [finding for finding in result.findings if finding.code in _WARNS_OF_ANY_INPUT]
    return _Input(
        name,
        _verdict_rank(result),
        peaks,
        result.job,
        result.exit_code,
        result.status,
        own_findings,
        warnings,
        result.growth,
        result.ran_to_end,
    )


def _count(inputs: Sequence[_Input]) -> int:
    """Returns the number of the user's inputs among these runs."""
    return sum(each.name != TOGETHER for each in inputs)


def _worst(inputs: Sequence[_Input], judged_by: Metric) -> int:
    """Returns the index of the input with the worst verdict; of several, the one that is highest in `judged_by`."""

    def rank(index: int) -> tuple[int, ...]:
        each = inputs[index]
        return each.verdict_rank, *(each.peaks[metric] or 0 for metric in (judged_by, TOTAL, PEAK_RSS, PEAK_HEAP))

    return max(range(len(inputs)), key=rank)


# ---- the peaks


def _highest(inputs: Sequence[_Input], metric: Metric, worst: int) -> int:
    """Returns the index of the input that is highest in a metric; of equal ones, the worst case or else the first."""
    # Of equal heaps the first, so that a stored sweep keeps its sites when it is analysed again.
    preferred = 0 if metric is PEAK_HEAP else worst
    return max(range(len(inputs)), key=lambda index: (inputs[index].peaks[metric] or 0, index == preferred))


def _highest_total(jobs: Sequence[JobMemory], job: JobMemory) -> JobMemory:
    """Returns the job whose total is the highest, with bounds that are below those of none of the `jobs`."""
    doubted = [each.total_bounds for each in jobs if each.total_bounds]
    if not doubted or job.total_bytes is None:
        return job
    exact = [each.total_bytes for each in jobs if each.total_bytes is not None and not each.total_bounds]
    least = max(*exact, *(bounds.least_bytes for bounds in doubted), 0)
    widest = max(doubted, key=lambda bounds: bounds.most_bytes)
    if widest.most_bytes <= least:
        return replace(job, total_bounds=None)
    return replace(job, total_bounds=replace(widest, least_bytes=least))


def _highest_job(inputs: Sequence[_Input], highest: dict[Metric, int]) -> JobMemory | None:
    """Returns the job of the input with the highest RSS, with each other metric from the input highest in it.

    A metric that an input lacks, though it was watched to its end, is unknown: that input may be the highest.
    """
    job = inputs[highest[PEAK_RSS]].job
    if job is None:
        return None
    jobs = [each.job or JobMemory(complete=False) for each in inputs]
    job = with_total_of(job, _highest_total(jobs, jobs[highest[TOTAL]]))
    for metric, index in highest.items():
        assert isinstance(metric.read, JobField)
        name = metric.read.name
        if metric is not PEAK_RSS:
            is_known = all(getattr(each, name) is not None for each in jobs if each.complete)
            job = replace(job, **{name: getattr(jobs[index], name) if is_known else None})
    if job.total_bytes is None:
        job = with_total_of(job, JobMemory())
    most_rss = max((each.peak_bytes or 0) + each.rss_doubt_bytes for each in jobs)
    doubt = most_rss - job.peak_bytes if job.peak_bytes else 0
    cma = max((each.cma_bytes for each in jobs if each.cma_bytes is not None), default=None)
    return replace(job, rss_doubt_bytes=doubt, cma_bytes=cma, complete=all(each.complete for each in jobs))


def _with_highest_peaks(result: Result, inputs: Sequence[_Input], highest: dict[Metric, int], load: Loader) -> Result:
    """Returns the result with each peak, and what explains it, from the input whose index `highest` gives."""
    job, resident, allocated = _highest_job(inputs, highest), load(highest[PEAK_RSS]), load(highest[PEAK_HEAP])
    costliest = load(highest[TOTAL]) if job and job.total_bytes is not None else resident
    return replace(
        result,
        job=job,
        rss=resident.rss,
        processes=resident.processes,
        owners=costliest.owners,
        imports=costliest.imports,
        models=costliest.models,
        timeline=costliest.timeline,
        marks=costliest.marks,
        heap=allocated.heap,
        stacks_file=allocated.stacks_file,
    )


def _worst_case_finding(inputs: Sequence[_Input], worst: int, highest: dict[Metric, int]) -> Finding:
    worst_of = f"{inputs[worst].name}, the worst case of {plural(_count(inputs), 'input')}"
    if all(index == worst for index in highest.values()):
        return Finding.of(Code.WORST_CASE, f"These are the figures of {worst_of}.")
    sources = [
        f"the {metric.in_words} with {inputs[index].name} ({size(peak)})"
        for metric, index in highest.items()
        if (peak := inputs[index].peaks[metric]) is not None
    ]
    message = f"The verdict is that of {worst_of}. Each figure is the highest of any input: {listing(sources)}."
    return Finding.of(Code.WORST_CASE, message)


# ---- what all inputs show together


def _touched_by_any_input(buffers: tuple[Buffer, ...], others: Sequence[int], load: Loader) -> tuple[Buffer, ...]:
    """Returns one input's buffers, with what the inputs of these other indexes touched too."""
    for index in others:
        theirs = load(index).buffers
        # An input that crashed had no touch pass, and is reported as such.
        if any(buffer.touched_bytes is not None for buffer in theirs):
            buffers = touched_in_either(buffers, theirs)
    return buffers


def _kind_of(error: Finding) -> _ErrorKind:
    if error.code == Code.OVERRUN:
        return _ErrorKind(error.code, error.buffers)
    return _ErrorKind(error.code)


def _errors_of_all(inputs: Sequence[_Input], worst: int) -> list[Finding]:
    """Returns one finding for each kind of error, which names the inputs that had it."""
    names: dict[_ErrorKind, list[str]] = defaultdict(list)
    # For each kind, the input that is quoted and its finding: the worst case if it had one, or else the first.
    quoted: dict[_ErrorKind, tuple[str, Finding]] = {}
    for index, each in enumerate(inputs):
        for finding in each.own_findings:
            if finding.severity != "error":
                continue
            kind = _kind_of(finding)
            if each.name not in names[kind][-1:]:
                names[kind].append(each.name)
            if index == worst or kind not in quoted:
                quoted[kind] = each.name, finding
    errors = []
    for kind, (name, finding) in quoted.items():
        alone = [each for each in names[kind] if each != TOGETHER]
        which = f"{plural(len(alone), 'input')} of {_count(inputs)} ({listing(alone)})"
        which = which if alone else "No input by itself"
        errors.append(replace(finding, message=f"{which}. For {name}: {finding.message}"))
    return errors


def _with_doubts_of_all(result: Result, inputs: Sequence[_Input]) -> Result:
    """Returns the worst case with what other inputs say against it: a warning, growth, or a run that broke off."""
    for each in inputs:
        told = {finding.code for finding in result.findings}
        new = [finding for finding in each.warnings if finding.code not in told]
        result = result.adding(*(replace(finding, message=f"For {each.name}: {finding.message}") for finding in new))
    growths = filter(None, (result.growth, *(each.growth for each in inputs)))
    growth = min(growths, key=lambda growth: _WORST_GROWTH_FIRST.index(growth.verdict), default=None)
    fit = result.fit
    if fit and fit.verdict == "fits" and not all(each.ran_to_end for each in inputs):
        fit = replace(fit, verdict=Verdict.UNKNOWN.in_fit)
    return replace(result, growth=growth, fit=fit)


def _in_one_process(result: Result, entries: Sequence[InputResult], together: Result) -> Result:
    """Adds what the run of all inputs in one process took. That run compares no output: each input's own has."""
    if result.run and result.run.output_check == "not-checked":
        checks = {entry.output_check for entry in entries}
        check = next(verdict.in_output_check for verdict in Verdict if verdict.in_output_check in checks)
        result = replace(result, run=replace(result.run, output_check=check))
    message = "The inputs were also run in one process, as a service sees them."
    alone = max(entry.job_peak_bytes or 0 for entry in entries)
    if alone and (peak := PEAK_RSS.read(together)):
        message += f" RSS then reached {size(peak)}, against {size(alone)} for the largest by itself."
    return result.adding(Finding.of(Code.INPUTS_IN_ONE_PROCESS, message))


def worst_case(entries: Sequence[InputResult], load: Loader, *, deep: bool, together: Result | None = None) -> Result:
    """Returns the result of a sweep over the inputs of these entries, and over all of them `together` in one process.

    Its verdict is the worst of any run, by the metric that their budget is on. Each peak is the highest of any run.
    """
    names = [entry.name for entry in entries]
    if together is None:
        return _worst_of(names, entries, load, deep=deep)
    # The estimate is for the largest input alone, and each input's own run has checked its output.
    beside_the_point = (Code.PREDICTION_OFF, Code.OUTPUT_NOT_CHECKED)
    findings = tuple(finding for finding in together.findings if finding.code not in beside_the_point)
    last = replace(together, findings=findings)
    result = _worst_of(
        [*names, TOGETHER], entries, lambda index: load(index) if index < len(names) else last, deep=deep
    )
    return _in_one_process(result, entries, together)


def _worst_of(names: Sequence[str], entries: Sequence[InputResult], load: Loader, *, deep: bool) -> Result:
    inputs = [_read_input(name, load(index)) for index, name in enumerate(names)]
    last = load(len(names) - 1)
    worst = _worst(inputs, BY_BUDGET_ON[last.budget_on] if last.budget_on else DEFAULT)
    result = load(worst)
    result = replace(
        result,
        inputs=tuple(entries),
        status=max((each.exit_code, each.status) for each in inputs)[1],
        transfer=last.transfer,  # each input's includes that of the inputs before it
        findings=tuple(finding for finding in result.findings if not _is_about_one_input(finding)),
    ).adding(*_errors_of_all(inputs, worst))
    result = _with_doubts_of_all(result, inputs)
    if deep:
        others = [index for index in range(len(inputs)) if index != worst]
        result = replace(result, buffers=_touched_by_any_input(result.buffers, others, load))
        coverage = guards.coverage_of_sweep({each.name: each.own_findings for each in inputs}, inputs[worst].name)
        result = result.adding(*coverage, *never_touched_findings(result))
    highest = {metric: _highest(inputs, metric, worst) for metric in BY_BUDGET_ON.values()}
    result = _with_highest_peaks(with_savings(result), inputs, highest, load)
    return result.adding(_worst_case_finding(inputs, worst, highest))
