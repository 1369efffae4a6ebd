"""Works out the result of `meminfo` from the samples in its folder."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.fit.budget import Budget, judge_budget
from devprof.analysis.system.growth import Watch
from devprof.analysis.system.rows import ledger_of
from devprof.base.text import listing
from devprof.base.units import long_duration, plural, size
from devprof.capture.folder import METADATA
from devprof.capture.system_sample import SystemSample, load_samples
from devprof.model import Code, Finding, Result, SteadyGrowth, SystemMemory
from devprof.model.metrics import IN_USE
from devprof.model.verdicts import Figure

_MOST_NAMED = 3


def _unseen(sample: SystemSample) -> Iterator[Finding]:
    """Yields the finding on what the sample could not see, and what stands in for it."""
    sentences = []
    if not sample.sees_kernel_threads:
        sentences.append("Some processes are hidden from this login, by hidepid or a container, and are one row.")
    if unread := [one for one in sample.processes if not one.is_exact]:
        why = "by this login" if sample.is_root else "without root"
        why = why if any(one.is_exact for one in sample.processes) else "on this kernel"
        sentences.append(
            f"The smaps of {plural(len(unread), 'process')} cannot be read {why}. Their shares are estimated from RSS, "
            "and their shared memory is among the files in RAM."
        )
    if not sample.is_root:
        sentences.append(
            "Without root, other users' files, memfds and dma-bufs and the counters in debugfs have no names. Their "
            "memory still counts, in the rows of other files and other pages."
        )
    if sentences:
        yield Finding.of(Code.BOARD_PARTLY_SEEN, " ".join(sentences))


def _growth_findings(growth: SteadyGrowth, system: SystemMemory) -> Iterator[Finding]:
    if growth.doubt:
        yield Finding.of(Code.GROWTH_INCONCLUSIVE, f"Growth is not known: {growth.doubt}. Give a longer --duration.")
    if growth.seconds_until_full is not None and growth.bytes_per_second:
        rates = [f"{row.name} gains {size(row.bytes_per_second)} a second" for row in system.growing_rows]
        message = (
            f"The memory in use grows steadily, by {size(growth.bytes_per_second)} a second: "
            f"{listing(rates, _MOST_NAMED) or 'no one row gains it'}. "
            f"At this rate {growth.limit} is full in {long_duration(growth.seconds_until_full)}."
        )
        yield Finding.of(Code.STEADY_GROWTH, message, bytes=round(growth.bytes_per_second))


def _with_budget(result: Result, peak: int, budget: int, *, is_whole: bool) -> Result:
    figure = Figure.exact(peak) if is_whole else Figure.exact(peak).as_lower_bound("the watch was cut short")
    judgement = judge_budget(result, figure, "measured", Budget(budget, IN_USE))
    return replace(result, fit=judgement.fit).adding(*filter(None, [judgement.finding]))


def analyse_board(folder: Path, *, is_whole: bool = True) -> Result | None:
    """Returns the board at the last sample, or None if there is none. A budget is held against the highest sample."""
    metadata, watch, first, last = METADATA.load(folder / "facts.json"), Watch(), None, None
    if metadata.board is None:
        return None
    for sample in load_samples(folder):
        first, last = first or sample, (sample, ledger_of(sample, metadata.board))
        watch.add(round(sample.seconds - first.seconds, 2), last[1])
    if last is None:
        return None
    sample, ledger = last
    board = replace(
        metadata.board,
        memory_bytes=ledger.system.total_bytes,
        available_bytes=ledger.system.available_bytes,
        cma_bytes=sample.meminfo.get("CmaTotal"),
        cma_free_bytes=sample["CmaFree"] if sample["CmaTotal"] else None,
    )
    result = Result(target=metadata.target, program=metadata.program, board=board, system=ledger.system)
    if metadata.duration:
        system, growth = watch.outcome(ledger)
        result = replace(result, system=system, growth=growth, timeline=tuple(watch.timeline))
        result = result.adding(*_growth_findings(growth, system))
    if metadata.budget is not None:
        peak = max(point.in_use_bytes or 0 for point in watch.timeline)
        result = _with_budget(result, peak, metadata.budget, is_whole=is_whole)
    return result.adding(*_unseen(sample))
