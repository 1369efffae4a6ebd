"""Memory that grows while a program runs: how fast, at which site, and when the board will be full."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from devprof.analysis.growth.growing_sites import growing_sites
from devprof.analysis.growth.rise import Rise, rise_of
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.owners import name_with_source
from devprof.analysis.ledger.ranking import place_of
from devprof.base.units import KIB, long_duration, size
from devprof.capture.parsing import Records
from devprof.capture.records import KillRecord, StopRecord, WatchEndRecord
from devprof.model import Code, Finding, Result, SteadyGrowth, TimelinePoint

Measure = Literal["heap", "anonymous"]

SHORTEST_WATCH_SECONDS = 2
# The first part of a watch is left to loading and warming up.
_WARM_UP = 0.25
# The heap is counted exactly. The kernel's running count of anonymous pages moves in steps of up to 64.
_LEAST_GAIN: dict[Measure, int] = {"heap": 2 * KIB, "anonymous": 512 * KIB}


def _end_of_watch(timeline: Records, points: Sequence[TimelinePoint]) -> float:
    """What a program does once it is told to stop says nothing of its growth."""
    ends: list[StopRecord | KillRecord | WatchEndRecord] = [
        *timeline.all(StopRecord),
        *timeline.all(KillRecord),
        *timeline.all(WatchEndRecord),
    ]
    return min((record.ms / 1000 for record in ends), default=points[-1].seconds)


def _rises(points: Sequence[TimelinePoint], start: float, end: float) -> dict[Measure, Rise]:
    """Of each figure that is known throughout."""
    figures: dict[Measure, list[tuple[float, int | None]]] = {
        "heap": [(point.seconds, point.heap_bytes) for point in points],
        "anonymous": [(point.seconds, point.anonymous_bytes) for point in points],
    }
    rises = {}
    for measure, series in figures.items():
        known = [(seconds, value) for seconds, value in series if value is not None]
        if known and known[0][0] <= start and known[-1][0] >= start:
            rises[measure] = rise_of(known, start, end, _LEAST_GAIN[measure])
    return rises


def _room_left(result: Result) -> int | None:
    fit = result.fit
    if fit is None or not fit.gives or not fit.needs or result.rss is None or result.status == "out-of-memory":
        return None
    return max(0, sum(share.bytes for share in fit.gives) - sum(share.bytes for share in fit.needs))


def with_time_until_full(result: Result) -> Result:
    """Adds that, from the result's fit, and the finding that says what grows."""
    growth = result.growth
    if growth is None or growth.verdict != "grows" or not growth.bytes_per_second:
        return result
    what = "The heap" if growth.measure == "heap" else "Anonymous memory"
    message = f"{what} grows steadily, by {size(growth.bytes_per_second)} a second."
    if growth.sites:
        top = growth.sites[0]
        each = f", in blocks of {size(top.bytes_each)}" if top.bytes_each else ""
        name = name_with_source(top.site.function, place_of(top.site))
        message += f" {name} gains {size(top.bytes_per_second)} a second{each}."
    elif result.heap and growth.measure == "anonymous":
        message += " No site gains: it may be filling memory that it already has, or its heap may be fragmenting."
    if (room := _room_left(result)) is not None:
        seconds = round(room / (growth.resident_bytes_per_second or growth.bytes_per_second), 1)
        growth = replace(growth, seconds_until_full=seconds, limit="the board's memory")
        message += f" At this rate the board is full in {long_duration(seconds)}."
    finding = Finding.of(Code.STEADY_GROWTH, message, bytes=round(growth.bytes_per_second or 0))
    return replace(result, growth=growth).adding(finding)


def steady_growth(
    timeline: Records, points: Sequence[TimelinePoint], holdings: Iterable[ProcessHeapProfile]
) -> SteadyGrowth:
    end = _end_of_watch(timeline, points) if points else 0.0
    start = round(end * _WARM_UP, 3)
    growth = SteadyGrowth(verdict="inconclusive", from_seconds=start, to_seconds=end)
    rises = _rises(points, start, end) if end >= SHORTEST_WATCH_SECONDS * 0.95 else {}
    if not rises:
        return growth
    steady = [measure for measure, rise in rises.items() if rise.shape == "steady"]
    # The heap is the exact one, unless most of what grows lies outside it.
    measure = next(iter(steady or rises))
    if len(steady) == 2 and rises["anonymous"].bytes_per_second > 2 * rises["heap"].bytes_per_second:
        measure = "anonymous"
    growth = replace(growth, measure=measure, bytes_per_second=round(rises[measure].bytes_per_second, 1))
    if all(rise.shape == "level" for rise in rises.values()):
        detectable = round(rises[measure].detectable, 1)
        return replace(growth, verdict="no-growth", detectable_bytes_per_second=detectable)
    growth = replace(growth, sites=growing_sites(timeline, holdings, start, end))
    if "anonymous" in steady:
        growth = replace(growth, resident_bytes_per_second=round(rises["anonymous"].bytes_per_second, 1))
    return replace(growth, verdict="grows") if steady else growth
