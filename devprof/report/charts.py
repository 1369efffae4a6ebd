"""The geometry of the HTML report's charts. Positions are percentages, so that they fit any width."""

from collections.abc import Iterable
from typing import NamedTuple

from devprof.base.units import duration, size
from devprof.model import Leak, Result
from devprof.report.summary import plain

_MOST_ROWS = 60


class Mark(NamedTuple):
    start: float
    width: float
    colour: str
    tip: str = ""


class Row(NamedTuple):
    label: str
    value: str
    marks: list[Mark]
    strong: bool = False


class Chart(NamedTuple):
    title: str
    caption: str
    rows: list[Row]
    legend: dict[str, str]


def _scaled(rows: Iterable[Row]) -> list[Row]:
    rows = list(rows)
    extent = max((mark.start + mark.width for row in rows for mark in row.marks), default=0) or 1

    def scale(mark: Mark) -> Mark:
        width = max(0.3, 100 * mark.width / extent)
        return mark._replace(
            start=round(min(max(0.0, 100 * mark.start / extent), 100 - width), 2), width=round(width, 2)
        )

    return [
        row._replace(label=plain(row.label, 120), marks=[scale(mark) for mark in row.marks if mark.width > 0])
        for row in rows
    ]


def waterfall(result: Result) -> Chart:
    """Each step is the difference between two witnesses, or a group of ledger rows, so the steps add up."""
    rows: list[Row] = []
    level: int | None = None

    def step(label: str, change: int, colour: str) -> None:
        nonlocal level
        if level is not None and change:
            rows.append(
                Row(
                    label,
                    size(change, signed=True),
                    [Mark(min(level, level + change), abs(change), colour if change > 0 else "less")],
                )
            )
            level += change

    def total(label: str, value: int, why: str, colour: str) -> None:
        nonlocal level
        step(why, value - (level or 0), colour)
        rows.append(Row(label, size(value), [Mark(0, value, "total")], strong=True))
        level = value

    if result.announced and result.announced.bytes > 0:
        total("Announced", result.announced.bytes, "", "")
    if result.estimate and result.estimate.persistent_bytes:
        total("Estimated", result.estimate.persistent_bytes, "buffers that the announcement leaves out", "buffers")
    if result.heap:
        total("Allocated", result.heap.peak_bytes, "temporaries and the runtime's heap", "heap")
    if result.rss:
        ledger = result.rss.ledger
        requested = sum(row.bytes for row in ledger if row.group == "buffers" or row.name == "other heap")
        if ledger and result.heap:
            step("heap that is not resident at the peak", requested - result.heap.peak_bytes, "heap")
            labels = {
                "heap": "allocator overhead and direct mappings",
                "program": "weights, code and static data",
                "libraries": "shared libraries",
            }
            for group, label in (labels | {"other": "stacks, hooks and other mappings"}).items():
                step(label, sum(row.bytes for row in ledger if row.group == group and row.name != "other heap"), group)
        total(
            "Resident",
            result.rss.peak_bytes,
            "unexplained" if ledger and result.heap else "code, libraries and the rest",
            "other",
        )
    return Chart(
        "From announced to resident",
        "Four independent figures, and what lies between them.",
        _scaled(rows) if len(rows) > 1 else [],
        {},
    )


def ledger(result: Result) -> Chart:
    rows = [
        Row(
            row.name,
            size(row.bytes),
            [
                Mark(0, row.anonymous_bytes, row.group, "anonymous"),
                Mark(max(0, row.anonymous_bytes), row.file_bytes, f"{row.group} pale", "from files"),
            ],
        )
        for row in (result.rss.ledger if result.rss else ())
        if row.group in ("buffers", "heap", "program", "libraries", "other", "unexplained")
    ]
    return Chart(
        "Where every resident byte goes",
        "Solid bars are anonymous memory; pale ones come from files.",
        _scaled(rows[:_MOST_ROWS]),
        {},
    )


def untouched(result: Result) -> Chart:
    idle = [(b, (b.measured_bytes or 0) - b.touched_bytes) for b in result.buffers if b.touched_bytes is not None]
    rows = [
        Row(
            buffer.name,
            f"{size(unused)} idle",
            [Mark(0, buffer.touched_bytes or 0, "buffers"), Mark(buffer.touched_bytes or 0, unused, "idle")],
        )
        for buffer, unused in sorted(idle, key=lambda pair: -pair[1])[:12]
        if unused
    ]
    return Chart(
        "Memory that inference never touches",
        "For the inputs that were run.",
        _scaled(rows),
        {"buffers": "touched", "idle": "never touched"},
    )


def _top(rows: list[tuple[float, Row]]) -> tuple[list[Row], str]:
    """The largest rows, in their own order."""
    kept = sorted(sorted(range(len(rows)), key=lambda index: -rows[index][0])[:_MOST_ROWS])
    return _scaled(rows[index][1] for index in kept), f" The largest {_MOST_ROWS} of {len(rows):,}." * (
        len(rows) > _MOST_ROWS
    )


def memory_by_layer(result: Result) -> Chart:
    rows = []
    for layer in result.layers:
        own, temporary = layer.output_bytes or 0, layer.temporary_bytes or layer.estimated_temporary_bytes or 0
        alive = max(own, layer.live_bytes or 0)
        marks = [Mark(0, own, "buffers"), Mark(own, alive - own, "buffers pale"), Mark(alive, temporary, "heap")]
        rows += [(float(alive + temporary), Row(layer.name, size(alive + temporary), marks))] * bool(alive + temporary)
    shown, cut = _top(rows)
    return Chart(
        "Memory by layer",
        f"What each layer needs while it runs.{cut}",
        shown,
        {"buffers": "its output", "buffers pale": "other activations", "heap": "temporaries"},
    )


def time_by_layer(result: Result) -> Chart:
    shown, cut = _top(
        [
            (layer.seconds, Row(layer.name, duration(layer.seconds), [Mark(0, layer.seconds, "program")]))
            for layer in result.layers
            if layer.seconds
        ]
    )
    return Chart("Time by layer", f"One inference, the first after init().{cut}", shown, {})


def lifetimes(result: Result) -> Chart:
    spans: dict[str, list[Mark]] = {}
    for layer in result.layers:
        if layer.buffer and layer.first_step is not None and layer.last_step is not None:
            mark = Mark(layer.first_step, layer.last_step - layer.first_step + 0.85, "buffers", plain(layer.name, 120))
            spans.setdefault(layer.buffer, []).append(mark)
    sizes = {buffer.name: buffer.measured_bytes or buffer.estimated_bytes for buffer in result.buffers}
    shown, cut = _top(
        [(sizes.get(name) or 0, Row(name, size(sizes.get(name)), marks)) for name, marks in spans.items()]
    )
    return Chart(
        "Buffer lifetimes",
        f"From the first layer to the last: when each buffer holds something that is still needed.{cut}",
        shown,
        {},
    )


class Line(NamedTuple):
    """Points in a box of 100 by 100, one list for each session."""

    segments: list[str]
    span: str


def leak_line(leak: Leak | None) -> Line | None:
    if leak is None or len(leak.series) < 2:
        return None
    low, span = min(leak.series), max(max(leak.series) - min(leak.series), 256 << 10)
    points = [
        f"{100 * i / (len(leak.series) - 1):.2f},{96 - 92 * (value - low) / span:.2f}"
        for i, value in enumerate(leak.series)
    ]
    starts = [*leak.segments] or [0]
    return Line(
        [" ".join(points[start:end]) for start, end in zip(starts, [*starts[1:], len(points)], strict=True)], size(span)
    )
