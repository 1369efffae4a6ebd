"""The charts that only a page has: a result's call stacks, ledger, waterfall, idle memory and layers."""

from collections.abc import Sequence

from msgspec.structs import replace

from devprof.base.units import duration, size
from devprof.model import Buffer, Heap, LedgerRow, Result, RowId, Rss, Run
from devprof.model.metrics import PEAK_RSS, SWAP, TOTAL
from devprof.report.content import summary
from devprof.report.content.flame import flame_graph
from devprof.report.content.stacks import NoStacks, load_stacks
from devprof.report.content.summary import ledger_by_size, ledger_rows
from devprof.report.content.tabulation import rows_worth_showing
from devprof.report.content.total import has_much_outside_rss, steps_to_total
from devprof.report.document import Place, Section
from devprof.report.document.charts import Bar, BarChart, BarRow
from devprof.report.document.prose import plain

_MOST_ROWS = 60
_MOST_IDLE_BUFFERS = 12
_THINNEST_BAR = 0.3
_GROUPS = ("buffers", "heap", "program", "libraries")
# The waterfall's step for each group of ledger rows, less what the program asked for.
_GROUP_STEPS = {
    "heap": "allocator overhead and direct mappings",
    "program": "weights, code and static data",
    "libraries": "shared libraries",
    "other": "stacks, hooks and other mappings",
}


def _scaled_bar(bar: Bar, extent: float) -> Bar:
    width = max(_THINNEST_BAR, 100 * bar.width / extent)
    start = min(max(0.0, 100 * bar.start / extent), 100 - width)
    return replace(bar, start=round(start, 2), width=round(width, 2))


def _scaled(rows: list[BarRow]) -> list[BarRow]:
    """Returns the rows with their bars in percent of the furthest end, and without those of no width."""
    ends = [bar.start + bar.width for row in rows for bar in row.bars]
    extent = max(ends, default=0) or 1
    scaled = []
    for row in rows:
        bars = [_scaled_bar(bar, extent) for bar in row.bars if bar.width > 0]
        scaled.append(replace(row, label=plain(row.label, 120), bars=bars))
    return scaled


class _Waterfall:
    """The rows of a waterfall: totals, and the steps that lead from each to the next."""

    def __init__(self) -> None:
        self.rows: list[BarRow] = []
        self.totals: list[str] = []
        self._level = 0

    def step(self, label: str, change: int, colour: str) -> None:
        """Adds nothing before the first total, as there is no level to start from."""
        if not self.rows or not change:
            return
        if change < 0:
            colour = "less"
        bar = Bar(min(self._level, self._level + change), abs(change), colour)
        self.rows.append(BarRow(label, size(change, signed=True), [bar]))
        self._level += change

    def step_to(self, label: str, level: int, colour: str) -> None:
        self.step(label, level - self._level, colour)

    def total(self, name: str, level: int, scope: str = "") -> None:
        self.totals.append(name)
        self.rows.append(BarRow(name.capitalize() + scope, size(level), [Bar(0, level, "total")], strong=True))
        self._level = level


def _step_through_ledger(fall: _Waterfall, heap: Heap, rows: Sequence[LedgerRow]) -> None:
    requested = sum(row.bytes for row in rows if row.group == "buffers" or row.id is RowId.OTHER_HEAP)
    fall.step("heap that is not resident at the peak", requested - heap.peak_bytes, "heap")
    for group, label in _GROUP_STEPS.items():
        fall.step(label, sum(row.bytes for row in rows if row.group == group and row.id is not RowId.OTHER_HEAP), group)


def _step_to_whole_job(fall: _Waterfall, result: Result, first_process: Rss) -> None:
    """Adds the steps from the first process's RSS, as it was seen, to the whole job's peak."""
    whole = PEAK_RSS.read(result)
    if whole is None:
        fall.total("resident", first_process.peak_bytes)
        return
    fall.step("devprof's own memory, left out", -first_process.overhead_bytes, "other")
    fall.step("in swap", SWAP.read(result) or 0, "other")
    others = "other processes" if summary.has_several_processes(result) else "the job's peak, at another moment"
    fall.step_to(others, whole, "other")
    fall.total("resident", whole)
    if (total := TOTAL.read(result)) is not None:
        for step in steps_to_total(result):
            fall.step(step.name, step.bytes, "other")
        fall.total(TOTAL.label, total)


def waterfall(result: Result) -> BarChart:
    """Returns the chart that leads through the headline figures.

    Each step is the difference of two of them, or a group of ledger rows, so the steps add up.
    """
    announced, estimate, heap, rss = result.announced, result.estimate, result.heap, result.rss
    fall = _Waterfall()
    if announced and announced.bytes > 0:
        fall.total("announced", announced.bytes)
    if estimate and estimate.persistent_bytes:
        fall.step_to("buffers that the announcement leaves out", estimate.persistent_bytes, "buffers")
        fall.total("estimated", estimate.persistent_bytes)
    if heap:
        fall.step_to("temporaries and the runtime's heap", heap.peak_bytes, "heap")
        scope = " by the first process" if summary.has_several_processes(result) else ""
        fall.total("allocated", heap.peak_bytes, scope)
    if rss:
        if heap and rss.ledger:
            _step_through_ledger(fall, heap, rss.ledger)
            fall.step_to("unexplained", rss.peak_bytes, "other")
        else:
            fall.step_to("code, libraries and the rest", rss.peak_bytes, "other")
        _step_to_whole_job(fall, result, rss)
    if len(fall.totals) < 2:
        return BarChart("", "", [], {})
    caption = "Independent figures, and what lies between them."
    return BarChart(f"From {fall.totals[0]} to {fall.totals[-1]}", caption, _scaled(fall.rows), {})


def _ledger_row(name: str, group: str, rows: Sequence[LedgerRow]) -> BarRow:
    anonymous, from_files = sum(row.anonymous_bytes for row in rows), sum(row.file_bytes for row in rows)
    bars = [Bar(0, anonymous, group, "anonymous"), Bar(max(0, anonymous), from_files, f"{group} pale", "from files")]
    return BarRow(name, size(sum(row.bytes for row in rows)), bars)


def _ledger(result: Result) -> BarChart:
    owned, unexplained = ledger_by_size(ledger_rows(result))
    shown = rows_worth_showing([row.bytes for row in owned])
    rows = [_ledger_row(row.name, row.group if row.group in _GROUPS else "other", [row]) for row in owned[:shown]]
    if small := owned[shown:]:
        rows.append(_ledger_row(f"{len(small):,} smaller ones", "other", small))
    rows += [_ledger_row(row.name, "other", [row]) for row in unexplained]
    caption = "The ledger. Solid bars are anonymous memory; pale ones come from files."
    if summary.has_several_processes(result):
        caption += " This is the first process."
    if has_much_outside_rss(result):
        caption += " The job also holds memory outside RSS, which is not here."
    return BarChart("Where every resident byte goes", caption, _scaled(rows), {})


def _idle_row(buffer: Buffer, touched: int) -> BarRow:
    idle = (buffer.measured_bytes or 0) - touched
    bars = [Bar(0, touched, "buffers"), Bar(touched, idle, "idle")]
    return BarRow(buffer.name, f"{size(idle)} idle", bars, weight=idle)


def _untouched(result: Result) -> BarChart:
    rows = [_idle_row(buffer, buffer.touched_bytes) for buffer in result.buffers if buffer.touched_bytes is not None]
    rows.sort(key=lambda row: -row.weight)
    shown = [row for row in rows[:_MOST_IDLE_BUFFERS] if row.weight]
    legend = {"buffers": "touched", "idle": "never touched"}
    return BarChart("Memory that inference never touches", "For the inputs that were run.", _scaled(shown), legend)


def _chart_of_largest(title: str, caption: str, rows: list[BarRow], legend: dict[str, str]) -> BarChart:
    """Returns a chart of the rows of most weight, in their own order."""
    if len(rows) > _MOST_ROWS:
        caption += f" The largest {_MOST_ROWS} of {len(rows):,}."
        by_weight = sorted(range(len(rows)), key=lambda index: -rows[index].weight)
        rows = [rows[index] for index in sorted(by_weight[:_MOST_ROWS])]
    return BarChart(title, caption, _scaled(rows), legend)


def _memory_by_layer(result: Result) -> BarChart:
    rows = []
    for layer in result.layers:
        own = layer.output_bytes or 0
        alive = max(own, layer.live_bytes or 0)
        temporary = layer.temporary_bytes or layer.estimated_temporary_bytes or 0
        needed = alive + temporary
        if needed:
            bars = [Bar(0, own, "buffers"), Bar(own, alive - own, "buffers pale"), Bar(alive, temporary, "heap")]
            rows.append(BarRow(layer.name, size(needed), bars, weight=needed))
    legend = {"buffers": "its output", "buffers pale": "other activations", "heap": "temporaries"}
    return _chart_of_largest("Memory by layer", "What each layer needs while it runs.", rows, legend)


def _time_by_layer(result: Result) -> BarChart:
    rows = [
        BarRow(layer.name, duration(layer.seconds), [Bar(0, layer.seconds, "program")], weight=layer.seconds)
        for layer in result.layers
        if layer.seconds
    ]
    return _chart_of_largest("Time by layer", "One inference, the first after init().", rows, {})


def _lifetimes(result: Result) -> BarChart:
    spans: dict[str, list[Bar]] = {}
    for layer in result.layers:
        if layer.buffer and layer.first_step is not None and layer.last_step is not None:
            # Short of a whole step, so that a gap shows before the buffer's next use.
            width = layer.last_step - layer.first_step + 0.85
            spans.setdefault(layer.buffer, []).append(Bar(layer.first_step, width, "buffers", plain(layer.name, 120)))
    sizes = {buffer.name: buffer.measured_bytes or buffer.estimated_bytes for buffer in result.buffers}
    rows = [BarRow(name, size(sizes.get(name)), bars, weight=sizes.get(name) or 0) for name, bars in spans.items()]
    caption = "From the first layer to the last: when each buffer holds something that is still needed."
    return _chart_of_largest("Buffer lifetimes", caption, rows, {})


def _sections(place: Place, *charts: BarChart) -> list[Section]:
    return [Section(chart.title, chart, place) for chart in charts if chart.rows]


def main_sections(run: Run, result: Result) -> list[Section]:
    """Returns the charts that a page has in view: the flame graph, the ledger, the waterfall and idle memory."""
    bars = _sections("body", _ledger(result), waterfall(result), _untouched(result))
    try:
        flame = flame_graph(load_stacks(run, result))
    except NoStacks:  # the rest of the page needs only the result
        return bars
    return [Section("Call stacks", flame), *bars] if flame else bars


def layer_sections(result: Result) -> list[Section]:
    """Returns the charts of a network's layers, which a page has collapsed."""
    return _sections("detail", _memory_by_layer(result), _time_by_layer(result), _lifetimes(result))
