"""The tables of where the memory is: buffers, the ledger and the heap's sites. Each begins with its largest row."""

import posixpath
from collections.abc import Sequence

from devprof.base.text import listing
from devprof.base.units import size
from devprof.model import Buffer, LedgerRow, Phase, Process, Result, RowId, Site, overlap_bytes
from devprof.report.content import summary
from devprof.report.content.tabulation import Columns, tabulate, with_fold, with_total
from devprof.report.document.prose import plain
from devprof.report.document.tables import Table, amount, count, words

_MOST_OTHER_PROCESSES = 8
_HEAP_TITLE = "The heap at its peak, by site"


def _buffer_size(buffer: Buffer) -> int:
    return buffer.measured_bytes or buffer.estimated_bytes or buffer.announced_bytes or 0


def _buffers(title: str, buffers: Sequence[Buffer], columns: Columns[Buffer]) -> Table:
    largest_first = sorted(buffers, key=_buffer_size, reverse=True)
    return with_fold(tabulate(title, largest_first, columns), list(map(_buffer_size, largest_first)))


def buffer_tables(result: Result) -> list[Table]:
    """Returns the persistent buffers with their total, and the temporary ones, which are not all alive at once."""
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
    if result.engine:
        del columns["phase"]  # a model's are sums, of blocks from any phase
    elif not ran:
        columns["layers"] = lambda buffer: words(listing(list(buffer.layers), 4))
    persistent = [buffer for buffer in result.buffers if buffer.persistent]
    table = _buffers("Buffers, in bytes", persistent, columns)
    if overlap := overlap_bytes(persistent):
        covered = sum(buffer.measured_bytes or 0 for buffer in persistent) - overlap
        table = table._replace(note=f"Some overlap. Together the persistent ones cover {covered:,} B.")
    else:
        table = with_total(table, "all persistent buffers", persistent, columns)
    temporary = [buffer for buffer in result.buffers if not buffer.persistent]
    return [table, _buffers("Temporary buffers, in bytes", temporary, columns)]


def _largest_process(result: Result) -> Process | None:
    """Returns the process whose tables a short report shows, in a job of several."""
    known = [process for process in result.processes if process.ledger or process.sites]
    return max(known, key=lambda process: process.peak_rss_bytes or 0, default=None)


def _of_process(table: Table, process: Process, result: Result) -> Table:
    """Names the process in a table's title, if the job has several. Only the largest one's tables are no detail."""
    if not summary.has_several_processes(result):
        return table
    title = f"{table.title}, in {plain(posixpath.basename(process.command), 60)} (pid {process.pid})"
    return table._replace(title=title, detail=table.detail or _largest_process(result) not in (None, process))


def _of_first_process(table: Table, result: Result) -> Table:
    return _of_process(table, result.processes[0], result) if result.processes else table


def _other_processes(result: Result) -> list[Process]:
    others = sorted(result.processes[1:], key=lambda process: process.peak_rss_bytes or 0, reverse=True)
    return others[:_MOST_OTHER_PROCESSES]


def _ledger_note(result: Result) -> str:
    rss, board = result.rss, result.board
    sentences = []
    if rss and rss.phase:
        sentences.append(f"Taken in the phase {plain(rss.phase)}.")
    if rss and rss.overhead_bytes:
        sentences.append(f"The hooks' {size(rss.overhead_bytes)} is devprof's own, and counts in no verdict.")
    if rss and rss.device_mappings:
        devices = [f"{plain(share.name)} ({size(share.bytes)})" for share in rss.device_mappings]
        sentences.append(f"Mapped outside RSS: {listing(devices)}.")
    if board and board.cma_bytes and result.job and result.job.cma_bytes:
        sentences.append(f"Drivers held {size(result.job.cma_bytes)} of the {size(board.cma_bytes)} of CMA for it.")
    if rss and rss.control_peak_bytes:
        sentences.append(f"With the hooks disabled the peak is {size(rss.control_peak_bytes)}.")
    return " ".join(sentences)


def _ledger(ledger: Sequence[LedgerRow], note: str = "") -> Table:
    """Returns a ledger, with its small rows folded and its total."""
    columns: Columns[LedgerRow] = {
        "resident": lambda row: amount(row.bytes),
        "anonymous": lambda row: amount(row.anonymous_bytes),
        "from files": lambda row: amount(row.file_bytes),
        "shared": lambda row: amount(row.shared_bytes),
        "what": lambda row: words(row.name),
    }
    owned, unexplained = summary.ledger_by_size(ledger)
    rows = owned + unexplained
    table = tabulate("Resident memory at its peak (the ledger)", rows, columns, note=note)
    label = "peak RSS, with the hooks" if any(row.id is RowId.HOOKS for row in rows) else "peak RSS"
    return with_total(with_fold(table, [row.bytes for row in owned]), label, rows, columns)


def ledger_tables(result: Result) -> list[Table]:
    """Returns the ledger of the first process, and those of the largest others."""
    first = _of_first_process(_ledger(summary.ledger_rows(result), _ledger_note(result)), result)
    return [first, *(_of_process(_ledger(process.ledger), process, result) for process in _other_processes(result))]


_PLACE_COLUMNS: Columns[Site] = {
    "function": lambda site: words(site.function or "other sites"),
    "source": lambda site: words(site.source or site.module),
}
_SITE_COLUMNS: Columns[Site] = {
    "requested": lambda site: amount(site.bytes),
    "±": lambda site: amount(site.error_bytes or None),
    "resident": lambda site: amount(site.resident_bytes),
    "blocks": lambda site: count(site.blocks),
    **_PLACE_COLUMNS,
}
_DEVICE_COLUMNS: Columns[Site] = {
    "mapped": lambda site: amount(site.bytes),
    "in RSS": lambda site: amount(site.resident_bytes),
    "mappings": lambda site: count(site.blocks),
    "device": lambda site: words(site.device),
    **_PLACE_COLUMNS,
}


def _sites(title: str, sites: Sequence[Site], columns: Columns[Site] = _SITE_COLUMNS, *, detail: bool = False) -> Table:
    remainder_last = sorted(sites, key=lambda site: (site.function is None, -site.bytes))
    table = tabulate(title, remainder_last, columns, detail=detail)
    return with_fold(table, [site.bytes for site in remainder_last], "all other sites")


def _at_exit_title(result: Result) -> str:
    if result.run and (result.run.signal or result.run.stopped):
        return "Held when it ended"
    return "Still allocated at exit"


def heap_tables(result: Result) -> list[Table]:
    """Returns the tables of the heap's sites, at its peak and at exit, and that of its phases."""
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
    of_devices = [site for site in heap.mappings if site.device]
    direct = [site for site in heap.mappings if not site.device]
    return [
        _of_first_process(_sites(_HEAP_TITLE, heap.sites), result),
        _of_first_process(_sites("Mappings of devices, by site", of_devices, _DEVICE_COLUMNS), result),
        _of_first_process(_sites("Direct mappings, by site", direct, detail=True), result),
        *(_of_process(_sites(_HEAP_TITLE, process.sites), process, result) for process in _other_processes(result)),
        _sites(_at_exit_title(result), heap.at_exit, detail=not result.leak),
        tabulate("Phases", heap.phases, columns, detail=True),
    ]
