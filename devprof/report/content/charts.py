"""The geometry of the charts. Positions are percentages, so that they fit any width."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.units import KIB, duration, size
from devprof.model import Buffer, Heap, Leak, LedgerRow, Result, RowId, Rss
from devprof.model.metrics import PEAK_RSS, SWAP
from devprof.report.content import summary
from devprof.report.content.cells import rows_worth_showing
from devprof.report.content.summary import ledger_by_size, plain

_MOST_ROWS = 60
_MOST_IDLE_BUFFERS = 12
_THINNEST_MARK = 0.3
_GROUPS = ("buffers", "heap", "program", "libraries")
# The waterfall's step for each group of ledger rows, less what the program asked for.
_GROUP_STEPS = {
    "heap": "allocator overhead and direct mappings",
    "program": "weights, code and static data",
    "libraries": "shared libraries",
    "other": "stacks, hooks and other mappings",
}


class Bar(NamedTuple):
    """A bar. `start` and `width` are in the chart's own unit until it is scaled."""

    start: float
    width: float
    colour: str
    tip: str = ""


class Row(NamedTuple):
    """A labelled line of bars. When there are too many, those of least `weight` are left out."""

    label: str
    value: str
    marks: list[Bar]
    strong: bool = False
    weight: float = 0


class Chart(NamedTuple):
    """A bar chart. `legend` gives the meaning of each colour."""

    title: str
    caption: str
    rows: list[Row]
    legend: dict[str, str]

    @property
    def wording(self) -> str:
        """What may hold a term that needs explaining."""
        return "\n".join((self.title, self.caption, *self.legend.values(), *(row.label for row in self.rows)))


def _scaled_mark(mark: Bar, extent: float) -> Bar:
    width = max(_THINNEST_MARK, 100 * mark.width / extent)
    start = min(max(0.0, 100 * mark.start / extent), 100 - width)
    return mark._replace(start=round(start, 2), width=round(width, 2))


def _scaled(rows: list[Row]) -> list[Row]:
    """The rows with their marks in percent of the furthest end, and without those of no width."""
    ends = [mark.start + mark.width for row in rows for mark in row.marks]
    extent = max(ends, default=0) or 1
    scaled = []
    for row in rows:
        marks = [_scaled_mark(mark, extent) for mark in row.marks if mark.width > 0]
        scaled.append(row._replace(label=plain(row.label, 120), marks=marks))
    return scaled


class _Waterfall:
    """The rows of a waterfall: totals, and the steps that lead from each to the next."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.totals: list[str] = []
        self._level = 0

    def step(self, label: str, change: int, colour: str) -> None:
        """Adds nothing before the first total, as there is no level to start from."""
        if not self.rows or not change:
            return
        if change < 0:
            colour = "less"
        mark = Bar(min(self._level, self._level + change), abs(change), colour)
        self.rows.append(Row(label, size(change, signed=True), [mark]))
        self._level += change

    def step_to(self, label: str, level: int, colour: str) -> None:
        self.step(label, level - self._level, colour)

    def total(self, name: str, level: int, scope: str = "") -> None:
        self.totals.append(name)
        self.rows.append(Row(name.capitalize() + scope, size(level), [Bar(0, level, "total")], strong=True))
        self._level = level


def _step_through_ledger(fall: _Waterfall, heap: Heap, rows: Sequence[LedgerRow]) -> None:
    requested = sum(row.bytes for row in rows if row.group == "buffers" or row.id is RowId.OTHER_HEAP)
    fall.step("heap that is not resident at the peak", requested - heap.peak_bytes, "heap")
    for group, label in _GROUP_STEPS.items():
        fall.step(label, sum(row.bytes for row in rows if row.group == group and row.id is not RowId.OTHER_HEAP), group)


def _step_to_whole_job(fall: _Waterfall, result: Result, first_process: Rss) -> None:
    """From the first process's RSS, as it was seen, to the headline's figure."""
    whole = PEAK_RSS.read(result)
    if whole is None:
        fall.total("resident", first_process.peak_bytes)
        return
    fall.step("devprof's own memory, left out", -first_process.overhead_bytes, "other")
    fall.step("in swap", SWAP.read(result) or 0, "other")
    others = "other processes" if summary.has_several_processes(result) else "the job's peak, at another moment"
    fall.step_to(others, whole, "other")
    fall.total("resident", whole)


def waterfall(result: Result) -> Chart:
    """The four figures. Each step is the difference of two of them, or a group of ledger rows, so the steps add up."""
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
        return Chart("", "", [], {})
    caption = "Independent figures, and what lies between them."
    return Chart(f"From {fall.totals[0]} to {fall.totals[-1]}", caption, _scaled(fall.rows), {})


def _ledger_row(name: str, group: str, rows: Sequence[LedgerRow]) -> Row:
    anonymous, from_files = sum(row.anonymous_bytes for row in rows), sum(row.file_bytes for row in rows)
    marks = [Bar(0, anonymous, group, "anonymous"), Bar(max(0, anonymous), from_files, f"{group} pale", "from files")]
    return Row(name, size(sum(row.bytes for row in rows)), marks)


def ledger(result: Result) -> Chart:
    owned, unexplained = ledger_by_size(result)
    shown = rows_worth_showing([row.bytes for row in owned])
    rows = [_ledger_row(row.name, row.group if row.group in _GROUPS else "other", [row]) for row in owned[:shown]]
    if small := owned[shown:]:
        rows.append(_ledger_row(f"{len(small):,} smaller ones", "other", small))
    rows += [_ledger_row(row.name, "other", [row]) for row in unexplained]
    caption = "The ledger. Solid bars are anonymous memory; pale ones come from files."
    if summary.has_several_processes(result):
        caption += " This is the first process."
    return Chart("Where every resident byte goes", caption, _scaled(rows), {})


def _idle_row(buffer: Buffer, touched: int) -> Row:
    idle = (buffer.measured_bytes or 0) - touched
    marks = [Bar(0, touched, "buffers"), Bar(touched, idle, "idle")]
    return Row(buffer.name, f"{size(idle)} idle", marks, weight=idle)


def untouched(result: Result) -> Chart:
    rows = [_idle_row(buffer, buffer.touched_bytes) for buffer in result.buffers if buffer.touched_bytes is not None]
    rows.sort(key=lambda row: -row.weight)
    shown = [row for row in rows[:_MOST_IDLE_BUFFERS] if row.weight]
    legend = {"buffers": "touched", "idle": "never touched"}
    return Chart("Memory that inference never touches", "For the inputs that were run.", _scaled(shown), legend)


def _chart_of_largest(title: str, caption: str, rows: list[Row], legend: dict[str, str]) -> Chart:
    """A chart of the rows of most weight, in their own order."""
    if len(rows) > _MOST_ROWS:
        caption += f" The largest {_MOST_ROWS} of {len(rows):,}."
        by_weight = sorted(range(len(rows)), key=lambda index: -rows[index].weight)
        rows = [rows[index] for index in sorted(by_weight[:_MOST_ROWS])]
    return Chart(title, caption, _scaled(rows), legend)


def memory_by_layer(result: Result) -> Chart:
    rows = []
    for layer in result.layers:
        own = layer.output_bytes or 0
        alive = max(own, layer.live_bytes or 0)
        temporary = layer.temporary_bytes or layer.estimated_temporary_bytes or 0
        needed = alive + temporary
        if needed:
            marks = [Bar(0, own, "buffers"), Bar(own, alive - own, "buffers pale"), Bar(alive, temporary, "heap")]
            rows.append(Row(layer.name, size(needed), marks, weight=needed))
    legend = {"buffers": "its output", "buffers pale": "other activations", "heap": "temporaries"}
    return _chart_of_largest("Memory by layer", "What each layer needs while it runs.", rows, legend)


def time_by_layer(result: Result) -> Chart:
    rows = [
        Row(layer.name, duration(layer.seconds), [Bar(0, layer.seconds, "program")], weight=layer.seconds)
        for layer in result.layers
        if layer.seconds
    ]
    return _chart_of_largest("Time by layer", "One inference, the first after init().", rows, {})


def lifetimes(result: Result) -> Chart:
    spans: dict[str, list[Bar]] = {}
    for layer in result.layers:
        if layer.buffer and layer.first_step is not None and layer.last_step is not None:
            # Short of a whole step, so that a gap shows before the buffer's next use.
            width = layer.last_step - layer.first_step + 0.85
            spans.setdefault(layer.buffer, []).append(Bar(layer.first_step, width, "buffers", plain(layer.name, 120)))
    sizes = {buffer.name: buffer.measured_bytes or buffer.estimated_bytes for buffer in result.buffers}
    rows = [Row(name, size(sizes.get(name)), marks, weight=sizes.get(name) or 0) for name, marks in spans.items()]
    caption = "From the first layer to the last: when each buffer holds something that is still needed."
    return _chart_of_largest("Buffer lifetimes", caption, rows, {})


class LeakLine(NamedTuple):
    """A line chart in a box of 100 by 100: the points of each session, and the size that its height stands for."""

    segments: list[str]
    span: str


def leak_span(series: Sequence[int]) -> int:
    """The bytes that a leak chart's height stands for: at least 256 KiB, so that noise looks small."""
    return max(max(series) - min(series), 256 * KIB)


def leak_line(leak: Leak | None) -> LeakLine | None:
    if leak is None or len(leak.series) < 2:
        return None
    low, span = min(leak.series), leak_span(leak.series)
    points = []
    for index, value in enumerate(leak.series):
        x = 100 * index / (len(leak.series) - 1)
        y = 96 - 92 * (value - low) / span
        points.append(f"{x:.2f},{y:.2f}")
    starts = leak.segments or (0,)
    segments = [" ".join(points[start:end]) for start, end in itertools.pairwise((*starts, len(points)))]
    return LeakLine(segments, size(span))
