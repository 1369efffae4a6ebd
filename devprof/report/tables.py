"""The tables of a result, and the overview of a run."""

from collections.abc import Mapping, Sequence

from devprof.base.text import listing
from devprof.base.units import size
from devprof.model import (
    Activations,
    Buffer,
    Change,
    Difference,
    Growth,
    InputResult,
    Layer,
    LedgerRow,
    Phase,
    Result,
    Run,
    Saving,
    Share,
    Site,
    Unresolved,
    overlap_bytes,
)
from devprof.report import peaks, summary
from devprof.report.cells import (
    BLANK,
    Cell,
    Columns,
    Table,
    amount,
    count,
    roughly,
    seconds,
    tabulate,
    with_total,
    words,
)
from devprof.report.job_tables import job_tables
from devprof.report.setting import setting
from devprof.report.summary import plain
from devprof.report.verdict import qualified_word

_MOST_SAVINGS = 8


def _shares(title: str, shares: Sequence[Share], *, signed: bool = False, detail: bool = False) -> Table:
    columns: Columns[Share] = {
        "size": lambda share: amount(share.bytes, signed=signed),
        "what": lambda share: words(share.name),
    }
    return tabulate(title, shares, columns, detail=detail)


def _known(sizes: Mapping[str, int | None]) -> list[Share]:
    return [Share(name=name, bytes=value) for name, value in sizes.items() if value is not None]


def _buffers(result: Result) -> Table:
    columns: Columns[Buffer] = {
        "estimated": lambda buffer: count(buffer.estimated_bytes),
        "announced": lambda buffer: count(buffer.announced_bytes),
        "measured": lambda buffer: count(buffer.measured_bytes),
        "resident": lambda buffer: count(buffer.resident_bytes),
        "touched": lambda buffer: count(buffer.touched_bytes),
        "buffer": lambda buffer: words(buffer.name),
        "kind": lambda buffer: words(buffer.kind),
        "phase": lambda buffer: words(buffer.phase),
        "source": lambda buffer: words(buffer.site),
    }
    ran = any(buffer.measured_bytes is not None or buffer.announced_bytes is not None for buffer in result.buffers)
    if not ran:
        columns["layers"] = lambda buffer: words(listing(list(buffer.layers), 4))
    table = tabulate("Buffers, in bytes", result.buffers, columns)
    persistent = [buffer for buffer in result.buffers if buffer.persistent]
    if overlap := overlap_bytes(persistent):
        covered = sum(buffer.measured_bytes or 0 for buffer in persistent) - overlap
        return table._replace(note=f"Some overlap. Together the persistent ones cover {covered:,} B.")
    return with_total(table, "all persistent buffers", persistent, columns)


def _of_first_process(title: str, result: Result) -> str:
    if peaks.has_several_processes(result):
        return f"{title}, in the first process"
    return title


def _ledger_note(result: Result) -> str:
    rss, board = result.rss, result.board
    sentences = []
    if rss and rss.phase:
        sentences.append(f"Taken in the phase {plain(rss.phase)}.")
    if result.job and (own := peaks.hooks_share(result)):
        sentences.append(f"The hooks' {size(own)} is devprof's own, and counts in no verdict.")
    if rss and rss.device_mappings:
        devices = [f"{plain(share.name)} ({size(share.bytes)})" for share in rss.device_mappings]
        sentences.append(f"Outside RSS: {listing(devices)}.")
    if board and board.cma_bytes:
        sentences.append(f"CMA, also outside RSS: {size(board.cma_free_bytes)} free of {size(board.cma_bytes)}.")
    if rss and rss.control_peak_bytes:
        sentences.append(f"With the hooks dormant the peak is {size(rss.control_peak_bytes)}.")
    return " ".join(sentences)


def _ledger(result: Result) -> Table:
    columns: Columns[LedgerRow] = {
        "resident": lambda row: amount(row.bytes),
        "anonymous": lambda row: amount(row.anonymous_bytes),
        "from files": lambda row: amount(row.file_bytes),
        "shared": lambda row: amount(row.shared_bytes),
        "what": lambda row: words(row.name),
    }
    rows = summary.ledger_rows(result)
    title = _of_first_process("Resident memory at its peak", result)
    table = tabulate(title, rows, columns, note=_ledger_note(result))
    label = "peak RSS, with the hooks" if peaks.hooks_share(result) else "peak RSS"
    return with_total(table, label, rows, columns)


def _temporary(layer: Layer) -> Cell:
    """The measured size, or else the estimated one."""
    if layer.temporary_bytes is None:
        return amount(layer.estimated_temporary_bytes)
    return amount(layer.temporary_bytes)


def _buffer_use(layer: Layer) -> Cell:
    if not layer.buffer:
        return BLANK
    if layer.reuses:
        return words(f"reuses {layer.buffer}")
    return words(f"owns {layer.buffer}")


def _layers(result: Result) -> Table:
    columns: Columns[Layer] = {
        "output": lambda layer: amount(layer.output_bytes),
        "alive": lambda layer: amount(layer.live_bytes),
        "temporary": _temporary,
        "time": lambda layer: seconds(layer.seconds),
        "layer": lambda layer: words(layer.name),
        "type": lambda layer: words(layer.type),
        "buffer": _buffer_use,
    }
    note = "`alive` is all the activations that are needed while the layer runs."
    return tabulate("Layers", result.layers, columns, note=note, detail=True)


def _savings(result: Result) -> Table:
    columns: Columns[Saving] = {
        "up to": lambda saving: amount(saving.bytes),
        "where": lambda saving: words(saving.name),
        "source": lambda saving: words(saving.site),
        "why": lambda saving: words(saving.advice),
    }
    return tabulate("What could be saved", result.savings[:_MOST_SAVINGS], columns)


def _activation_stages(activations: Activations) -> list[Share]:
    return [
        Share(name="as float32, with no reuse", bytes=activations.float32_bytes),
        Share(name="after quantization", bytes=activations.quantized_bytes),
        Share(name="after reuse, as allocated", bytes=activations.reused_bytes),
        Share(name="the most that is alive at once", bytes=activations.live_peak_bytes),
    ]


def _estimate_tables(result: Result) -> list[Table]:
    estimate = result.estimate
    if estimate is None:
        return []
    columns: Columns[Unresolved] = {
        "where": lambda item: words(item.site),
        "source": lambda item: words(item.source),
        "why": lambda item: words(item.reason),
    }
    found = [tabulate("Unresolved", estimate.unresolved, columns)]
    ran = result.run is not None
    if estimate.activations:
        found.append(_shares("Activations", _activation_stages(estimate.activations), detail=ran))
    if estimate.rss_bytes:
        found.append(_shares("Predicted peak RSS", estimate.rss_parts, detail=ran))
    return found


def _sites(title: str, sites: Sequence[Site], *, detail: bool = False) -> Table:
    columns: Columns[Site] = {
        "size": lambda site: amount(site.bytes),
        "blocks": lambda site: count(site.blocks),
        "function": lambda site: words(site.function or "other sites"),
        "source": lambda site: words(site.source or site.module),
    }
    return tabulate(title, sites, columns, detail=detail)


def _heap_tables(result: Result) -> list[Table]:
    heap = result.heap
    if heap is None:
        return []
    columns: Columns[Phase] = {
        "peak heap": lambda phase: amount(phase.peak_heap_bytes),
        "heap at its end": lambda phase: amount(phase.heap_bytes),
        "RSS at its end": lambda phase: amount(phase.rss_bytes),
        "allocations": lambda phase: count(phase.allocations),
        "phase": lambda phase: words(phase.name),
    }
    return [
        _sites(_of_first_process("The heap at its peak, by site", result), heap.sites),
        _sites("Still allocated at exit", heap.at_exit, detail=not result.leak),
        tabulate("Phases", heap.phases, columns, detail=True),
    ]


def _leak_tables(result: Result) -> list[Table]:
    leak = result.leak
    if leak is None:
        return []
    low, high = leak.interval_bytes or (None, None)
    rates = {
        "the trend": leak.bytes_per_run,
        "its 95% interval, from": low,
        "to": high,
        "the idle board, in the same time": leak.idle_bytes_per_run,
        "the classic figure, from the first and last reading alone": leak.two_point_bytes_per_run,
    }
    columns: Columns[Growth] = {
        "bytes": lambda growth: count(round(growth.bytes_each)),
        "with each": lambda growth: words(growth.work),
        "function": lambda growth: words(growth.site.function),
        "source": lambda growth: words(growth.site.source),
    }
    return [
        _shares("Memory gained with each run", _known(rates), signed=True),
        _shares("Where it went", leak.where, signed=True),
        tabulate("Growth inside the process", leak.in_process, columns),
    ]


def _comparison_tables(result: Result) -> list[Table]:
    if result.comparison is None:
        return []
    columns: Columns[Difference] = {
        "largest error": lambda layer: roughly(layer.max_error),
        "layer": lambda layer: words(layer.name),
        "verdict": lambda layer: words(layer.verdict),
        "detail": lambda layer: words(layer.detail),
    }
    return [tabulate("Layers", result.comparison.layers, columns)]


def _changes(result: Result) -> Table:
    columns: Columns[Change] = {
        "before": lambda change: amount(change.old_bytes),
        "now": lambda change: amount(change.new_bytes),
        "change": lambda change: amount(change.new_bytes - change.old_bytes, signed=True),
        "what": lambda change: words(change.name),
        "of": lambda change: words(change.scope),
        "verdict": lambda change: words("grew") if change.grew else BLANK,
    }
    return tabulate("Changes", result.changes, columns)


def _input_peak(item: InputResult) -> Cell:
    """The whole job's, where the result has it."""
    if item.job_peak_bytes is None:
        return amount(item.rss_peak_bytes)
    return amount(item.job_peak_bytes)


def _inputs(result: Result) -> Table:
    columns: Columns[InputResult] = {
        "peak heap": lambda item: amount(item.heap_peak_bytes),
        "peak RSS": _input_peak,
        "input": lambda item: words(item.name),
        "status": lambda item: words(item.status),
        "output": lambda item: words(item.output_check),
    }
    failures_first = sorted(result.inputs, key=lambda item: item.status == "ok")
    return tabulate("Inputs", failures_first, columns)


def tables(result: Result) -> list[Table]:
    """Every table that has rows, in the order of a report."""
    memory = [*job_tables(result), _buffers(result), *_estimate_tables(result), _ledger(result), _savings(result)]
    never_ran = result.error is not None and result.run is None
    if result.leak or never_ran:
        memory = [table._replace(detail=True) for table in memory]
    found = [
        *_leak_tables(result),
        *_comparison_tables(result),
        _changes(result),
        _inputs(result),
        *memory,
        *_heap_tables(result),
        _layers(result),
        setting(result),
    ]
    return [table for table in found if table.rows]


def overview(run: Run) -> Table:
    """One row for each result."""
    shown = {"peak heap": "peak-heap", "peak RSS": "peak-rss", "margin": "margin"}
    if any(result.minimum for result in run.results):
        shown["minimum"] = "minimum"
    rows: list[tuple[Cell, ...]] = []
    for result in run.results:
        totals = summary.totals(result)
        sizes = [amount(totals.get(name)) for name in shown.values()]
        job = summary.title(result)
        if summary.is_emulated(result):
            job += " (emulated)"
        rows.append((*sizes, Cell(qualified_word(result)), Cell(job)))
    return Table("All results", (*shown, "verdict", "job"), rows)
