"""What the leak test can say of the inside of a process, and what it must admit that it did not test."""

from msgspec.structs import replace

from devprof.analysis.growth.checkpoints import growth_by_site
from devprof.analysis.growth.leak.system import judge_leak
from devprof.analysis.reconcile.transcript import transcript_of
from devprof.capture.folder import SavedExecution
from devprof.model import Code, Finding, Growth, Result, Site

_REPEATED_WORK = ("inference", "cycle")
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


def _output_changed(first: Result, repeats: SavedExecution) -> bool:
    was_right = first.run is not None and first.run.output_check == "passed"
    return was_right and transcript_of(repeats.evidence, repeats.metadata.patterns).output_check == "failed"


def _with_growth_over_time(first: Result) -> Result:
    """Of a program that cannot repeat its work on request. With --duration, it was watched while it did."""
    growth = first.growth
    if growth is None or growth.verdict == "inconclusive":
        return judge_leak(first, [], ()).adding(_NOT_REPEATED)
    if growth.verdict == "no-growth":
        return judge_leak(first, [], ())
    nowhere = Site(function=None, source=None, module=None, bytes=0, blocks=0)
    rates = {site.site: site.bytes_per_second for site in growth.sites} or {nowhere: growth.bytes_per_second or 0}
    return judge_leak(
        first, [], tuple(Growth(work="second", bytes_each=rate, site=site) for site, rate in rates.items())
    )


def with_growth_inside_process(first: Result, repeats: SavedExecution | None) -> Result:
    """The first run's result, with what grew in the run that `repeats` its work, if the program can do that."""
    if repeats is None:
        return _with_growth_over_time(first)
    growth, tested = growth_by_site(repeats)
    result = judge_leak(first, [], growth)
    if missing := [work for work in _REPEATED_WORK if work not in tested]:
        message = f"Repeating the {' and the '.join(missing)} inside one process did not work; see repeats/output.txt."
        result = result.adding(Finding.of(Code.IN_PROCESS_NOT_TESTED, message))
    if _output_changed(first, repeats):
        result = result.adding(_OUTPUT_CHANGED)
    return result


def unless_repeats_broke_off(result: Result, repeats: SavedExecution | None) -> Result:
    """A network that did not get through its repeated inferences is not cleared: a leak may be what stopped it."""
    if repeats is None or result.leak is None or result.leak.verdict != "no-leak":
        return result
    if "inference" in growth_by_site(repeats).tested:
        return result
    message = "Nothing is left behind after a run, but the inference could not be repeated inside one process."
    unsure = replace(result, leak=replace(result.leak, verdict="inconclusive"))
    return unsure.adding(Finding.of(Code.LEAK_INCONCLUSIVE, message))
