"""What every report says first about a result: its title and its headline figures."""

from collections.abc import Sequence

from devprof.base.units import plural, size
from devprof.model import Announced, Code, Estimate, Finding, LedgerRow, Minimum, Result
from devprof.model.metrics import BY_BUDGET_ON, DEFAULT, PEAK_HEAP, PEAK_RSS, SWAP, Metric
from devprof.report.content.total import default_metric, outside_parts, size_with_doubt
from devprof.report.document.prose import plain
from devprof.report.document.tables import Figure


def title(result: Result) -> str:
    """Returns a job's name for people: its program, target, engine and threads."""
    text = " on ".join(filter(None, (result.program, result.target)))
    if result.engine:
        text += f", {result.engine.name} {result.engine.version}".rstrip()
    if result.threads and result.program:
        text += f", {plural(result.threads, 'thread')}"
    return plain(text)


def errors(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.severity == "error"]


def has_error(result: Result, code: Code) -> bool:
    return any(finding.code == code for finding in errors(result))


def never_ran(result: Result) -> bool:
    """Says whether a job failed before there was anything to measure."""
    measured = (result.run and not result.engine) or result.heap or result.rss or result.owners or result.timeline
    return result.error is not None and not measured


def ledger_rows(result: Result) -> tuple[LedgerRow, ...]:
    if result.rss is None:
        return ()
    return result.rss.ledger


def ledger_by_size(rows: Sequence[LedgerRow]) -> tuple[list[LedgerRow], list[LedgerRow]]:
    """Returns a ledger's rows that have an owner, the largest first, and apart from them the unexplained."""
    owned = sorted((row for row in rows if row.group != "unexplained"), key=lambda row: -row.bytes)
    return owned, [row for row in rows if row.group == "unexplained"]


def budgeted_metric(result: Result) -> Metric:
    """Returns the figure that the budget is on. A result that does not say has the total, or else RSS."""
    return BY_BUDGET_ON[result.budget_on] if result.budget_on else default_metric(result)


def has_several_processes(result: Result) -> bool:
    return len(result.processes) > 1


def is_emulated(result: Result) -> bool:
    return result.board is not None and result.board.emulation is not None


def marked_title(result: Result) -> str:
    """Returns the title for a list of jobs, where no notice says that one was emulated."""
    return title(result) + (" (emulated)" if is_emulated(result) else "")


def emulation_notice(result: Result) -> str | None:
    """Returns the sentence that says which figures of an emulated job can be trusted."""
    if result.board is None or result.board.emulation is None:
        return None
    if result.board.emulation == "user":
        return "Emulated by qemu-user: the heap is exact, RSS is not measured, and times are not a board's."
    return "Emulated board: memory is counted by a real kernel under QEMU, and times are not a board's."


def _predictions_for_model(estimate: Estimate) -> list[Figure]:
    if estimate.rss_bytes is None:
        return [Figure("heap", None, f"at least {size(estimate.resolved_bytes)}; some of it is unresolved")]
    return [
        Figure("weights", estimate.weights_bytes, "as the file has them"),
        Figure("heap", estimate.persistent_bytes, "predicted, when RSS peaks"),
        Figure(PEAK_RSS.label, estimate.rss_bytes, f"predicted, ± {size(estimate.tolerance_bytes)}"),
    ]


def _predictions(estimate: Estimate) -> list[Figure]:
    scope = "alive when init() returns"
    if estimate.persistent_bytes is None:
        scope = f"at least {size(estimate.resolved_bytes)}; some are unresolved"
    basis = "a default baseline (`targets check` measures it)"
    if estimate.baseline == "measured":
        basis = "the target's measured baseline"
    return [
        Figure("buffers", estimate.persistent_bytes, scope),
        Figure(PEAK_RSS.label, estimate.rss_bytes, f"predicted, from {basis}"),
    ]


def _announced(announced: Announced, *, by_engine: bool) -> Figure:
    witness = "buffers, by the engine's log" if by_engine else f"printed by the {announced.origin}"
    return Figure("announced", announced.bytes, witness)


def _estimated(estimate: Estimate) -> Figure:
    witness = "buffers, by the host"
    if estimate.rss_bytes:
        witness += f"; predicted RSS {size(estimate.rss_bytes)}"
    if estimate.rss_bytes and estimate.tolerance_bytes:
        witness += f" ± {size(estimate.tolerance_bytes)}"
    return Figure("estimated", estimate.persistent_bytes, witness)


def _allocated(result: Result) -> Figure:
    peak = PEAK_HEAP.read(result)
    if peak is None and result.heap:
        return Figure("allocated", None, f"not known of every process; the first took {size(result.heap.peak_bytes)}")
    if peak is None:
        return Figure("allocated", None, "not measured")
    witness = "peak heap, by the hooks"
    if has_several_processes(result):
        witness = "peak heap of the whole job, by the hooks"
    if result.job and result.job.heap_error_bytes:
        witness += f", ± {size(result.job.heap_error_bytes)}"
    if PEAK_HEAP.is_lower_bound(result):
        witness += " until the run broke off"
    return Figure("allocated", peak, witness)


def _resident(result: Result) -> Figure:
    peak = PEAK_RSS.read(result)
    if peak is None:
        return Figure("resident", None, "not measured")
    witness = "peak RSS, by the kernel"
    if has_several_processes(result):
        witness = f"peak RSS of {plural(len(result.processes), 'process')} together, by the kernel"
    if swap := SWAP.read(result):
        witness += f"; {size(swap)} of it in swap"
    if PEAK_RSS.is_lower_bound(result):
        witness += "; not watched to its end"
    return Figure("resident", peak, witness)


def _total(result: Result) -> Figure:
    witness = "all that the board lost to the job"
    if DEFAULT.is_lower_bound(result):
        witness = f"the board lost {size_with_doubt(DEFAULT, result)} to the job"
    elif bounds := DEFAULT.bounds(result):
        witness += f", from {size(bounds.least_bytes)} to {size(bounds.most_bytes)}"
    if outside := sum(part.bytes for part in outside_parts(result)):
        witness += f"; {size(outside)} outside RSS"
    return Figure(DEFAULT.label, DEFAULT.read(result), witness)


def _minimum(result: Result, minimum: Minimum) -> Figure:
    witness = "smallest limit that will do, by the kernel"
    if result.fit and result.fit.needs:
        witness += f"; predicted need {size(sum(share.bytes for share in result.fit.needs))}"
    return Figure("minimum", minimum.bytes, witness)


def figures(result: Result) -> list[Figure]:
    """Returns the headline sizes: those of a run that apply to its program, or the predictions of an estimate."""
    measured = result.heap or result.rss or PEAK_RSS.read(result) or PEAK_HEAP.read(result)
    if never_ran(result) or not (result.announced or result.estimate or measured):
        return []
    ran = result.run or result.announced or measured
    if result.estimate and not ran:
        return _predictions_for_model(result.estimate) if result.engine else _predictions(result.estimate)
    found = []
    if result.announced:
        found.append(_announced(result.announced, by_engine=result.engine is not None))
    if result.estimate:
        found.append(_estimated(result.estimate))
    if result.run or measured:
        found += [_allocated(result), _resident(result)]
    if DEFAULT.read(result) is not None:
        found.append(_total(result))
    if result.minimum:
        found.append(_minimum(result, result.minimum))
    return found
