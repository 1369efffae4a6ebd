"""The tables of a result, in the order of a report."""

from collections.abc import Mapping, Sequence

from devprof.model import (
    Activations,
    Change,
    Code,
    Difference,
    GrowingSite,
    Growth,
    InputResult,
    Layer,
    Result,
    Saving,
    Share,
    Unresolved,
)
from devprof.model.metrics import IN_USE, PEAK_HEAP, PEAK_RSS, TOTAL
from devprof.report.content import causes, summary
from devprof.report.content.advice import advised_savings
from devprof.report.content.application_tables import application_tables
from devprof.report.content.job_tables import job_tables
from devprof.report.content.memory_tables import buffer_tables, heap_tables, ledger_tables
from devprof.report.content.owners import largest_owners
from devprof.report.content.phrases import rate, short_source
from devprof.report.content.setting import setting_table
from devprof.report.content.shrink import arena_table, shrink_tables
from devprof.report.content.system import system_details
from devprof.report.content.tabulation import Columns, tabulate, with_fold
from devprof.report.document import Medium
from devprof.report.document.tables import BLANK, Cell, Table, amount, count, roughly, seconds, words

_MOST_LAYERS = 4
_SCOPES = {"total": "job", "outside-rss": "outside RSS", "system": "board"}


def _shares(title: str, shares: Sequence[Share], *, signed: bool = False, detail: bool = False) -> Table:
    columns: Columns[Share] = {
        "size": lambda share: amount(share.bytes, signed=signed),
        "what": lambda share: words(share.name),
    }
    return tabulate(title, shares, columns, detail=detail)


def _known(sizes: Mapping[str, int | None]) -> list[Share]:
    return [Share(name=name, bytes=value) for name, value in sizes.items() if value is not None]


def _temporary(layer: Layer) -> Cell:
    """Returns a layer's temporary memory as measured, or else as estimated."""
    if layer.temporary_bytes is None:
        return amount(layer.estimated_temporary_bytes)
    return amount(layer.temporary_bytes)


def _buffer_use(layer: Layer, shared: set[str | None]) -> Cell:
    """Says which buffer holds a layer's output. `shared` are those that hold layers at more than one offset."""
    if not layer.buffer:
        return BLANK
    if layer.buffer in shared and layer.offset is not None:
        return words(f"{layer.buffer} at {layer.offset:,}")
    if layer.reuses:
        return words(f"reuses {layer.buffer}")
    return words(f"owns {layer.buffer}")


def _layers(result: Result) -> Table:
    shared = {layer.buffer for layer in result.layers if layer.offset}
    columns: Columns[Layer] = {
        "output": lambda layer: amount(layer.output_bytes),
        "alive": lambda layer: amount(layer.live_bytes),
        "temporary": _temporary,
        "time": lambda layer: seconds(layer.seconds),
        "layer": lambda layer: words(layer.name),
        "type": lambda layer: words(layer.type),
        "buffer": lambda layer: _buffer_use(layer, shared),
    }
    note = "`alive` is all the activations that are needed while the layer runs."
    return tabulate("Layers", result.layers, columns, note=note, detail=True)


def _bytes_needed(layer: Layer) -> int:
    return (layer.live_bytes or layer.output_bytes or 0) + int(_temporary(layer).value or 0)


def largest_layers(result: Result, *, narrow: bool) -> Table | None:
    """Returns the few layers during which the most memory is needed, or None if no layer's size is known."""
    largest = sorted(filter(_bytes_needed, result.layers), key=_bytes_needed, reverse=True)[:_MOST_LAYERS]
    columns: Columns[Layer] = {
        "in use": lambda layer: amount(_bytes_needed(layer)),
        "output": lambda layer: amount(layer.output_bytes),
        "temporary": lambda layer: _temporary(layer) if _temporary(layer).value else BLANK,
        "layer": lambda layer: words(layer.name),
        "shape": lambda layer: words("x".join(map(str, layer.shape or ()))),
        "type": lambda layer: words(layer.type),
    }
    if narrow:
        columns = {heading: columns[heading] for heading in ("in use", "output", "layer")}
    title = f"Layers with the most memory in use, of {len(result.layers):,}"
    return tabulate(title, largest, columns)._replace(is_excerpt=True) if largest else None


def _savings(result: Result) -> Table:
    columns: Columns[Saving] = {
        "up to": lambda saving: amount(saving.bytes),
        "where": lambda saving: words(saving.name),
        "source": lambda saving: words(saving.site),
        "why": lambda saving: words(saving.advice),
    }
    all_are_advised = len(advised_savings(result)) == len(result.savings)
    shown = () if all_are_advised else result.savings
    return tabulate("What could be saved", shown, columns, detail=True)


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
        stages = _shares("Activations", _activation_stages(estimate.activations), detail=ran)
        found.append(stages._replace(importance="off"))
    if estimate.rss_bytes:
        found.append(
            _shares("Predicted peak RSS", sorted(estimate.rss_parts, key=lambda part: -part.bytes), detail=True)
        )
    return found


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


def _comparison_tables(result: Result, medium: Medium) -> list[Table]:
    if result.comparison is None:
        return []
    columns: Columns[Difference] = {
        "largest error": lambda layer: roughly(layer.max_error),
        "layer": lambda layer: words(layer.name),
        "verdict": lambda layer: words(layer.verdict),
        "detail": lambda layer: words(layer.detail),
    }
    layers = result.comparison.layers
    table = tabulate("Layers", layers, columns)
    differing = [layer for layer in layers if layer.verdict != "same"]
    return [tabulate("Layers that differ", differing, columns) if medium == "screen" else table]


def _change_verdict(change: Change) -> Cell:
    if change.verdict == "inconclusive":
        return words("in doubt")
    return words("grew") if change.grew else BLANK


def _changes(result: Result) -> Table:
    """Returns the table of changes: the places first, then the totals, and then the ledger's rows."""
    columns: Columns[Change] = {
        "change": lambda change: amount(change.gain, signed=True),
        "before": lambda change: amount(change.old_bytes),
        "now": lambda change: amount(change.new_bytes),
        "what": lambda change: words(change.name),
        "of": lambda change: words("board" if change.metric == IN_USE.key else _SCOPES.get(change.scope, change.scope)),
        "verdict": _change_verdict,
        "source": lambda change: words(short_source(change.source)),
    }
    places = [change for change in result.changes if change.scope in causes.PLACES]
    places.sort(key=lambda change: (not change.grew, -abs(change.gain)))
    others = [change for change in result.changes if change.scope in ("total", "ledger")]
    return with_fold(tabulate("Changes", places + others, columns), [abs(change.gain) for change in places])


def _growing_sites(result: Result) -> Table:
    columns: Columns[GrowingSite] = {
        "gains": lambda growing: Cell(rate(growing.bytes_per_second), growing.bytes_per_second),
        "each block": lambda growing: amount(growing.bytes_each),
        "holds": lambda growing: amount(growing.site.bytes),
        "function": lambda growing: words(growing.site.function or "other sites"),
        "source": lambda growing: words(growing.site.source or growing.site.module),
    }
    sites = result.growth.sites if result.growth else ()
    return tabulate("Sites that keep growing", sites, columns, detail=len(sites) == 1, importance="off")


def _input_peak(item: InputResult) -> Cell:
    """Returns an input's peak RSS: the whole job's, where the result has it."""
    if item.job_peak_bytes is None:
        return amount(item.rss_peak_bytes)
    return amount(item.job_peak_bytes)


def _inputs(result: Result) -> Table:
    columns: Columns[InputResult] = {
        PEAK_HEAP.label: lambda item: amount(item.heap_peak_bytes),
        PEAK_RSS.label: _input_peak,
        TOTAL.label: lambda item: amount(item.job_total_bytes),
        "input": lambda item: words(item.name),
        "status": lambda item: words(item.status),
        "output": lambda item: words(item.output_check),
    }
    failures_first = sorted(result.inputs, key=lambda item: item.status == "ok")
    return tabulate("Inputs", failures_first, columns)


def _changes_lead(result: Result) -> bool:
    return summary.has_error(result, Code.GROWTH) or largest_owners(result) is None


def leading_tables(result: Result, medium: Medium) -> list[Table]:
    """Returns the tables that back up a verdict on something other than size. They come before the owners."""
    found = [*_leak_tables(result), *_comparison_tables(result, medium), *shrink_tables(result.shrink)]
    if _changes_lead(result):
        found.append(_changes(result))
    return [table for table in found if table.rows]


def _told_by_owners(tables: Sequence[Table], result: Result) -> list[Table]:
    """Keeps tables off the screen if the largest owners give their figures, or the verdict is on something else."""
    if largest_owners(result) or result.leak or result.shrink:
        return [table._replace(importance="off") for table in tables]
    return list(tables)


def tables(result: Result) -> list[Table]:
    """Returns every other table that has rows, in the order of a report."""
    memory = [
        _savings(result),
        arena_table(result.shrink),
        *job_tables(result),
        *_told_by_owners(buffer_tables(result), result),
        *_estimate_tables(result),
        *_told_by_owners([*application_tables(result), *ledger_tables(result)], result),
    ]
    if result.leak or result.shrink or summary.never_ran(result):
        memory = [table._replace(detail=True) for table in memory]
    # Owners are ranked by what is resident, and a budget on the heap is about what was requested.
    sites = heap_tables(result) if result.budget_on == "heap" else _told_by_owners(heap_tables(result), result)
    found = [
        _growing_sites(result),
        _inputs(result),
        *memory,
        *sites,
        *system_details(result.system),
        _layers(result),
        setting_table(result),
    ]
    if not _changes_lead(result):
        found.insert(0, _changes(result)._replace(importance="spare"))
    return [table for table in found if table.rows]
