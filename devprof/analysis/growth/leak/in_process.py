"""Says what a leak test found inside the process, and what it could not test there."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devprof.analysis.growth.checkpoints import UNKNOWN_SITE, growth_by_site
from devprof.analysis.reconcile.transcript import transcript_of
from devprof.base.units import MIB, plural, size
from devprof.capture.folder import SavedExecution
from devprof.model import Code, Finding, Growth, Result, SteadyGrowth
from devprof.model.growth import Resource
from devprof.model.verdicts import Figure, Verdict, judge


class _Work(enum.StrEnum):
    """What a growth is counted against, as in `Growth.work`. The hooks repeat the first two on request."""

    INFERENCE = "inference"
    CYCLE = "cycle"
    SECOND = "second"


_REPEATED_WORK = (_Work.INFERENCE, _Work.CYCLE)
_MOST_GROWTH_FINDINGS = 5
_RESOURCES: dict[Resource, str] = {
    "descriptors": "open descriptors (files, pipes, sockets)",
    "threads": "threads",
    "children": "child processes",
    "ram-files": "files in RAM and shared memory segments",
}
# Two totals outside RSS differ by their resolution, and by the page tables of a cycle's second network.
_OUTSIDE_NOISE, _PAGE_TABLE_SHARE = MIB, 0.01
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


class Repeats(NamedTuple):
    """The execution that repeated its work inside one process, and its result."""

    saved: SavedExecution
    result: Result


class Inside(NamedTuple):
    """What grew inside the process, the reasons why more may have, and the findings on how that was tested."""

    growth: tuple[Growth, ...] = ()
    doubts: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def verdict(self) -> Verdict:
        gain = Figure.exact(len(self.growth))
        return judge(gain.as_lower_bound(self.doubts[0]) if self.doubts else gain, 0)


def _over_time(growth: SteadyGrowth) -> Inside:
    """Returns what --duration saw grow in the first run."""
    if growth.verdict == "no-growth":
        return Inside()
    if growth.verdict != "grows" or not growth.bytes_per_second:
        return Inside(doubts=(growth.doubt or "memory rose, but not steadily",))
    rates = {site.site: site.bytes_per_second for site in growth.sites}
    if growth.bytes_per_second > 2 * sum(rates.values()):
        rates[UNKNOWN_SITE] = growth.bytes_per_second - sum(rates.values())
    return Inside(tuple(Growth(work=_Work.SECOND.value, bytes_each=rate, site=site) for site, rate in rates.items()))


def _output_changed(first: Result, repeats: SavedExecution) -> bool:
    was_right = first.run is not None and first.run.output_check == "passed"
    return was_right and transcript_of(repeats.evidence, repeats.metadata.patterns).output_check == "failed"


def _outside_gain(first: Result, repeats: Result) -> int:
    """Returns the bytes by which repeating its work raised the job's total outside RSS."""
    before, after = (sum(part.bytes for part in one.job.outside_rss) if one.job else 0 for one in (first, repeats))
    return after - before


def _gaps(first: Result, repeats: Result) -> Iterator[str]:
    """Yields the reasons why the checkpoints of the `repeats` may not show all that grew."""
    if not repeats.ran_to_end:
        yield "the run that repeated the work failed; see repeats/output.txt"
    if repeats.has(Code.RECORDS_CUT) or repeats.has(Code.RECORDS_MALFORMED):
        yield "some of the hooks' records were lost"
    if repeats.heap is None:
        yield "the heap could not be tracked"
    job_bytes = (repeats.job and repeats.job.peak_bytes) or 0
    if (gain := _outside_gain(first, repeats)) > _OUTSIDE_NOISE + _PAGE_TABLE_SHARE * job_bytes:
        yield f"with the repeats the job took {size(gain)} more outside RSS"


def _over_repeats(first: Result, repeats: Repeats) -> Inside:
    growth, tested, doubts = growth_by_site(repeats.saved, _outside_gain(first, repeats.result))
    findings = []
    if missing := " and the ".join(work for work in _REPEATED_WORK if work not in tested):
        message = f"Repeating the {missing} inside one process did not work; see repeats/output.txt."
        findings.append(Finding.of(Code.IN_PROCESS_NOT_TESTED, message))
        doubts.insert(0, f"the {missing} could not be repeated")
    if _output_changed(first, repeats.saved):
        findings.append(_OUTPUT_CHANGED)
    return Inside(growth, (*doubts, *_gaps(first, repeats.result)), tuple(findings))


def inside_process(first: Result, repeats: Repeats | None) -> Inside:
    """Returns what grew in the run that `repeats` its work, and over time in the `first` run if it had a duration."""
    over_time = _over_time(first.growth) if first.growth else None
    if repeats is None:
        if first.debug_info is not None or first.engine is not None:
            # An earlier release saved the growth with the first run.
            known = first.leak.in_process if first.leak else ()
            return Inside(known, ("the run that repeated the work is missing",))
        return over_time or Inside(findings=(_NOT_REPEATED,))
    inside = _over_repeats(first, repeats)
    if over_time is None or inside.growth:
        return inside
    return Inside(over_time.growth, inside.doubts + over_time.doubts, inside.findings)


def _each(work: str) -> str:
    return "construct-init-destroy cycle" if work == _Work.CYCLE else work


def _growth_finding(work: str, bytes_each: float, holder: str) -> Finding:
    message = f"With each {_each(work)}, {bytes_each:,.0f} B more is held by {holder}."
    return Finding.of(Code.LEAK_IN_PROCESS, message, bytes=round(bytes_each))


def growth_findings(growth: Sequence[Growth]) -> Iterator[Finding]:
    """Yields an error for each resource and each of the fastest sites, and one for the rest of each kind of work."""
    for item in growth:
        if item.resource:
            message = (
                f"With each {_each(item.work)}, the number of {_RESOURCES[item.resource]} rises by {item.count_each:g}."
            )
            yield Finding.of(Code.LEAK_IN_PROCESS, message, bytes=round(item.bytes_each))
    growth = [item for item in growth if not item.resource]
    for item in growth[:_MOST_GROWTH_FINDINGS]:
        place = " at ".join(filter(None, (item.site.function, item.site.source)))
        yield _growth_finding(item.work, item.bytes_each, place or "the process, at no known site")
    rest = growth[_MOST_GROWTH_FINDINGS:]
    for work in dict.fromkeys(item.work for item in rest):
        rates = [item.bytes_each for item in rest if item.work == work]
        yield _growth_finding(work, sum(rates), plural(len(rates), "other site"))
