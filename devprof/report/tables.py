"""The tables of a result, for whichever format shows them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from devprof.base.text import listing
from devprof.base.units import duration, size
from devprof.model import Buffer, Result, Site, overlap_bytes
from devprof.report.summary import plain

T = TypeVar("T")


class Cell(NamedTuple):
    """`value` is set for a number, which is aligned right and sorted as one."""

    text: str
    value: float | None = None


class Table(NamedTuple):
    """A `detail` table is left out of the short forms of the report."""

    title: str
    headings: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    total: tuple[Cell, ...] | None = None
    note: str = ""
    detail: bool = False

    def is_numeric(self, column: int) -> bool:
        return any(row[column].value is not None for row in self.rows)


_BLANK = Cell("")


def words(text: object) -> Cell:
    return _BLANK if text is None else Cell(plain(text, 400))


def count(value: int | None) -> Cell:
    return Cell("-") if value is None else Cell(f"{value:,}", value)


def amount(value: float | None, *, signed: bool = False) -> Cell:
    return Cell("-") if value is None else Cell(size(value, signed=signed), value)


def _table(
    title: str,
    items: Sequence[T],
    columns: dict[str, Callable[[T], Cell]],
    *,
    summed: Sequence[T] = (),
    note: str = "",
    detail: bool = False,
) -> Table:
    """Columns that are empty throughout are left out. `summed` are the items that a last row adds up."""
    cells = {name: [make(item) for item in items] for name, make in columns.items()}
    cells = {name: column for name, column in cells.items() if any(cell.text not in ("", "-") for cell in column)}
    total = None
    if summed:
        parts = [[columns[name](item) for item in summed] for name in cells]
        total = (*map(_total, parts[:-1]), *([_total(parts[-1])] if parts[-1][0].value is not None else [_BLANK]))
    return Table(title, tuple(cells), list(zip(*cells.values(), strict=True)), total, note, detail)


def _total(cells: list[Cell]) -> Cell:
    if any(cell.value is None for cell in cells):
        return _BLANK
    value = sum(cell.value or 0 for cell in cells)
    return amount(value) if cells[0].text.endswith("B") else count(int(value))


def _labelled(table: Table, label: str) -> Table:
    if table.total is None:
        return table
    first = next(index for index in range(len(table.headings)) if not table.is_numeric(index))
    return table._replace(total=(*table.total[:first], Cell(label), *table.total[first + 1 :]))


def buffers(result: Result) -> Table:
    ran = any(buffer.measured_bytes is not None or buffer.announced_bytes is not None for buffer in result.buffers)
    columns: dict[str, Callable[[Buffer], Cell]] = {
        "estimated": lambda b: count(b.estimated_bytes),
        "announced": lambda b: count(b.announced_bytes),
        "measured": lambda b: count(b.measured_bytes),
        "resident": lambda b: count(b.resident_bytes),
        "touched": lambda b: count(b.touched_bytes),
        "buffer": lambda b: words(b.name),
        "kind": lambda b: words(b.kind),
        "phase": lambda b: words(b.phase),
        "source": lambda b: words(b.site),
    }
    if not ran:
        columns["layers"] = lambda b: words(listing(list(b.layers), 4))
    persistent = [buffer for buffer in result.buffers if buffer.persistent]
    if overlap := overlap_bytes(persistent):
        covered = sum(buffer.measured_bytes or 0 for buffer in persistent) - overlap
        note = f"Some overlap. Together the persistent ones cover {covered:,} B."
        return _table("Buffers, in bytes", result.buffers, columns, note=note)
    return _labelled(_table("Buffers, in bytes", result.buffers, columns, summed=persistent), "all persistent buffers")


def ledger(result: Result) -> Table:
    rows = result.rss.ledger if result.rss else ()
    phase = f"Taken in the phase {plain(result.rss.phase)}. " if result.rss and result.rss.phase else ""
    devices = [
        f"{plain(share.name)} ({size(share.bytes)})" for share in (result.rss.device_mappings if result.rss else ())
    ]
    outside = f"Outside RSS: {listing(devices)}. " * bool(devices)
    if result.board and result.board.cma_bytes:
        outside += (
            f"CMA, also outside RSS: {size(result.board.cma_free_bytes)} free of {size(result.board.cma_bytes)}. "
        )
    if result.rss and result.rss.control_peak_bytes:
        outside += f"With the hooks dormant the peak is {size(result.rss.control_peak_bytes)}."
    table = _table(
        "Resident memory at its peak",
        rows,
        {
            "resident": lambda row: amount(row.bytes),
            "anonymous": lambda row: amount(row.anonymous_bytes),
            "from files": lambda row: amount(row.file_bytes),
            "shared": lambda row: amount(row.shared_bytes),
            "what": lambda row: words(row.name),
        },
        summed=rows,
        note=(phase + outside).strip(),
    )
    return _labelled(table, "peak RSS")


def layers(result: Result) -> Table:
    return _table(
        "Layers",
        result.layers,
        {
            "output": lambda layer: amount(layer.output_bytes),
            "alive": lambda layer: amount(layer.live_bytes),
            "temporary": lambda layer: amount(
                layer.estimated_temporary_bytes if layer.temporary_bytes is None else layer.temporary_bytes
            ),
            "time": lambda layer: Cell("-") if layer.seconds is None else Cell(duration(layer.seconds), layer.seconds),
            "layer": lambda layer: words(layer.name),
            "type": lambda layer: words(layer.type),
            "buffer": lambda layer: words(layer.buffer and f"{'reuses' if layer.reuses else 'owns'} {layer.buffer}"),
        },
        note="`alive` is all the activations that are needed while the layer runs.",
        detail=True,
    )


def savings(result: Result) -> Table:
    return _table(
        "What could be saved",
        result.savings[:8],
        {
            "up to": lambda saving: amount(saving.bytes),
            "where": lambda saving: words(saving.name),
            "source": lambda saving: words(saving.site),
            "why": lambda saving: words(saving.advice),
        },
    )


def _pairs(
    title: str, pairs: Iterable[tuple[str, float | None]], *, signed: bool = False, detail: bool = False
) -> Table:
    known = [pair for pair in pairs if pair[1] is not None]
    return _table(
        title,
        known,
        {"size": lambda pair: amount(pair[1], signed=signed), "what": lambda pair: words(pair[0])},
        detail=detail,
    )


def _estimate_tables(result: Result) -> list[Table]:
    if (estimate := result.estimate) is None:
        return []
    ran, found = result.run is not None, estimate.activations
    stages = [
        ("as float32, with no reuse", found and found.float32_bytes),
        ("after quantization", found and found.quantized_bytes),
        ("after reuse, as allocated", found and found.reused_bytes),
        ("the most that is alive at once", found and found.live_peak_bytes),
    ]
    unresolved = _table(
        "Unresolved",
        estimate.unresolved,
        {
            "where": lambda item: words(item.site),
            "source": lambda item: words(item.source),
            "why": lambda item: words(item.reason),
        },
    )
    parts = [(part.name, part.bytes) for part in estimate.rss_parts if estimate.rss_bytes]
    return [unresolved, _pairs("Activations", stages, detail=ran), _pairs("Predicted peak RSS", parts, detail=ran)]


def _sites(title: str, sites: Sequence[Site], *, detail: bool = False) -> Table:
    columns: dict[str, Callable[[Site], Cell]] = {
        "size": lambda site: amount(site.bytes),
        "blocks": lambda site: count(site.blocks),
        "function": lambda site: words(site.function or "other sites"),
        "source": lambda site: words(site.source or site.module),
    }
    return _table(title, sites, columns, detail=detail)


def _heap_tables(result: Result) -> list[Table]:
    if (heap := result.heap) is None:
        return []
    phases = _table(
        "Phases",
        heap.phases,
        {
            "peak heap": lambda phase: amount(phase.peak_heap_bytes),
            "heap at its end": lambda phase: amount(phase.heap_bytes),
            "RSS at its end": lambda phase: amount(phase.rss_bytes),
            "allocations": lambda phase: count(phase.allocations),
            "phase": lambda phase: words(phase.name),
        },
        detail=True,
    )
    return [
        _sites("The heap at the RSS peak, by site", heap.sites),
        _sites("Still allocated at exit", heap.at_exit, detail=not result.leak),
        phases,
    ]


def _leak_tables(result: Result) -> list[Table]:
    if (leak := result.leak) is None:
        return []
    low, high = leak.interval_bytes or (None, None)
    rates = [
        ("the trend", leak.bytes_per_run),
        ("its 95% interval, from", low),
        ("to", high),
        ("the idle board, in the same time", leak.idle_bytes_per_run),
        ("the classic figure, from the first and last reading alone", leak.two_point_bytes_per_run),
    ]
    inside = _table(
        "Growth inside the process",
        leak.in_process,
        {
            "bytes": lambda growth: count(round(growth.bytes_each)),
            "with each": lambda growth: words(growth.work),
            "function": lambda growth: words(growth.site.function),
            "source": lambda growth: words(growth.site.source),
        },
    )
    where = [(share.name, share.bytes) for share in leak.where]
    return [
        _pairs("Memory gained with each run", rates, signed=True),
        _pairs("Where it went", where, signed=True),
        inside,
    ]


def _comparison_tables(result: Result) -> list[Table]:
    dumps = _table(
        "Layers",
        result.comparison.layers if result.comparison else (),
        {
            "largest error": lambda layer: (
                Cell("-") if layer.max_error is None else Cell(f"{layer.max_error:.2g}", layer.max_error)
            ),
            "layer": lambda layer: words(layer.name),
            "verdict": lambda layer: words(layer.verdict),
            "detail": lambda layer: words(layer.detail),
        },
    )
    changes = _table(
        "Changes",
        result.changes,
        {
            "before": lambda change: amount(change.old_bytes),
            "now": lambda change: amount(change.new_bytes),
            "change": lambda change: amount(change.new_bytes - change.old_bytes, signed=True),
            "what": lambda change: words(change.name),
            "of": lambda change: words(change.scope),
            "verdict": lambda change: words("grew" if change.grew else ""),
        },
    )
    inputs = _table(
        "Inputs",
        sorted(result.inputs, key=lambda item: item.status == "ok"),
        {
            "peak heap": lambda item: amount(item.heap_peak_bytes),
            "peak RSS": lambda item: amount(item.rss_peak_bytes),
            "input": lambda item: words(item.name),
            "status": lambda item: words(item.status),
            "output": lambda item: words(item.output_check),
        },
    )
    return [dumps, changes, inputs]


def setting(result: Result) -> Table:
    """What is needed to reproduce the run."""
    board, build, transfer = result.board, result.build, result.transfer
    facts: dict[str, object] = {
        "threads": result.program and result.threads,
        "arguments": result.run and " ".join(result.run.arguments),
    }
    if build:
        facts |= {
            "program": build.stripped_elf,
            "with symbols": build.elf,
            "SHA-256": build.sha256,
            "compiler": build.compiler,
        }
        facts |= {"flags": " ".join(build.flags), "C and C++ runtime": build.runtime}
    if board:
        notable = [
            name for name in board.cpu_features if name.startswith(("avx", "fma", "neon", "asimd", "vfp", "sve"))
        ]
        facts |= {
            "ABI": board.abi,
            "CPU": board.cpu,
            "CPU features": " ".join(notable),
            "cores": board.cores,
            "kernel": board.kernel,
        }
        facts |= {
            "page size": size(board.page_bytes),
            "huge pages": board.huge_pages,
            "loader": board.loader,
            "C library": board.libc and board.libc.replace("glibc", "glibc with symbols up to"),
        }
        facts |= {name: version or "missing" for name, version in board.libraries.items()}
        facts["memory"] = f"{size(board.available_bytes)} available of {size(board.memory_bytes)}"
        facts["CMA"] = board.cma_bytes and f"{size(board.cma_free_bytes)} free of {size(board.cma_bytes)}"
        facts["work folder"] = (
            f"{board.work_folder}, {size(board.work_free_bytes)} free" + ", in RAM" * board.work_in_ram
        )
        facts["transport"] = board.transport
    if transfer:
        facts["sent"] = (
            f"{size(transfer.bytes_sent)} in {duration(transfer.seconds)}"
            if transfer.bytes_sent
            else "nothing; the board had it all"
        )
    known = [pair for pair in facts.items() if pair[1]]
    columns: dict[str, Callable[[tuple[str, object]], Cell]] = {
        "what": lambda pair: words(pair[0]),
        "value": lambda pair: words(pair[1]),
    }
    return _table(
        "Setting", known, columns, detail=bool(result.run or result.error or result.estimate or result.changes)
    )


def tables(result: Result) -> list[Table]:
    """All that has rows, in the order of a report."""
    memory = [buffers(result), *_estimate_tables(result), ledger(result), savings(result)]
    if result.leak or (result.error and not result.run):
        memory = [table._replace(detail=True) for table in memory]
    found = [
        *_leak_tables(result),
        *_comparison_tables(result),
        *memory,
        *_heap_tables(result),
        layers(result),
        setting(result),
    ]
    return [table for table in found if table.rows]
