"""Says what a leak test found inside the process, and what it could not test there."""

import enum
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.analysis.growth.checkpoints import growth_by_site
from devprof.analysis.growth.verdict import Verdict
from devprof.analysis.reconcile.transcript import transcript_of
from devprof.base.units import plural
from devprof.capture.folder import SavedExecution
from devprof.model import Code, Finding, Growth, Leak, Result, Site


class _Work(enum.StrEnum):
    """What a growth is counted against, as in `Growth.work`. The hooks repeat the first two on request."""

    INFERENCE = "inference"
    CYCLE = "cycle"
    SECOND = "second"


_REPEATED_WORK = (_Work.INFERENCE, _Work.CYCLE)
_MOST_GROWTH_FINDINGS = 5
_NOT_REPEATED = Finding.of(
    Code.IN_PROCESS_NOT_TESTED,
    "Only what each run leaves behind after it has ended was tested. Growth while the program runs was not: "
    "memory that piles up with each frame or request, and is freed at exit, does not show here. "
    "To look for that, add --duration, which watches each run for so many seconds.",
)
_OUTPUT_CHANGED = Finding.of(
    Code.OUTPUT_CHANGED_BY_REPEATS,
    "The output was right in a run of its own, and wrong once the work had been repeated inside the process. "
    "The network may keep state between inferences, or share it between instances; see repeats/output.txt.",
)


def with_pending_leak(result: Result, growth: tuple[Growth, ...]) -> Result:
    """Returns the result of a leak test that has no readings yet, and so only keeps the growth inside the process."""
    return replace(result, leak=Leak(verdict=Verdict.INCONCLUSIVE.in_leak, bytes_per_run=0, runs=0, in_process=growth))


def _output_changed(first: Result, repeats: SavedExecution) -> bool:
    was_right = first.run is not None and first.run.output_check == "passed"
    return was_right and transcript_of(repeats.evidence, repeats.metadata.patterns).output_check == "failed"


def _with_growth_over_time(first: Result) -> Result:
    """Returns the result of a program that cannot repeat its work on request, with what --duration saw grow."""
    growth = first.growth
    if growth is None or growth.verdict == Verdict.INCONCLUSIVE.in_steady_growth:
        return with_pending_leak(first, ()).adding(_NOT_REPEATED)
    if growth.verdict == Verdict.LEVEL.in_steady_growth:
        return with_pending_leak(first, ())
    nowhere = Site(function=None, source=None, module=None, bytes=0, blocks=0)
    rates = {site.site: site.bytes_per_second for site in growth.sites} or {nowhere: growth.bytes_per_second or 0}
    by_site = (Growth(work=_Work.SECOND.value, bytes_each=rate, site=site) for site, rate in rates.items())
    return with_pending_leak(first, tuple(by_site))


def with_growth_inside_process(first: Result, repeats: SavedExecution | None) -> Result:
    """Returns the first run's result with what grew in the run that `repeats` its work, or else over time."""
    if repeats is None:
        return _with_growth_over_time(first)
    growth, tested = growth_by_site(repeats)
    result = with_pending_leak(first, growth)
    if missing := [work for work in _REPEATED_WORK if work not in tested]:
        message = f"Repeating the {' and the '.join(missing)} inside one process did not work; see repeats/output.txt."
        result = result.adding(Finding.of(Code.IN_PROCESS_NOT_TESTED, message))
    if _output_changed(first, repeats):
        result = result.adding(_OUTPUT_CHANGED)
    return result


def unless_repeats_broke_off(result: Result, repeats: SavedExecution | None) -> Result:
    """Turns `no-leak` into `inconclusive` if the repeated inferences broke off, since a leak may have stopped them."""
    if repeats is None or result.leak is None or result.leak.verdict != Verdict.LEVEL.in_leak:
        return result
    if _Work.INFERENCE in growth_by_site(repeats).tested:
        return result
    message = "Nothing is left behind after a run, but the inference could not be repeated inside one process."
    unsure = replace(result, leak=replace(result.leak, verdict=Verdict.INCONCLUSIVE.in_leak))
    return unsure.adding(Finding.of(Code.LEAK_INCONCLUSIVE, message))


def _growth_finding(work: str, bytes_each: float, holder: str) -> Finding:
    each = "construct-init-destroy cycle" if work == _Work.CYCLE else work
    message = f"With each {each}, {bytes_each:,.0f} B more is held by {holder}."
    return Finding.of(Code.LEAK_IN_PROCESS, message, bytes=round(bytes_each))


def growth_findings(growth: Sequence[Growth]) -> Iterator[Finding]:
    """Yields an error for each of the fastest sites, and then one for the rest of each kind of work."""
    for item in growth[:_MOST_GROWTH_FINDINGS]:
        place = " at ".join(filter(None, (item.site.function, item.site.source)))
        yield _growth_finding(item.work, item.bytes_each, place or "the process, at no known site")
    rest = growth[_MOST_GROWTH_FINDINGS:]
    for work in dict.fromkeys(item.work for item in rest):
        rates = [item.bytes_each for item in rest if item.work == work]
        yield _growth_finding(work, sum(rates), plural(len(rates), "other site"))
