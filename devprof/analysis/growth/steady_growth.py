"""Finds memory that grows while a program runs: how fast, at which site, and when the board will be full."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from devprof.analysis.growth.growing_sites import growing_sites
from devprof.analysis.growth.rise import Rise, rise_of
from devprof.analysis.growth.verdict import Verdict
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.owners import name_with_source
from devprof.analysis.ledger.ranking import place_of
from devprof.base.units import KIB, long_duration, size
from devprof.capture.parsing import Records
from devprof.capture.records import KillRecord, StopRecord, WatchEndRecord
from devprof.model import Code, Finding, Result, SteadyGrowth, TimelinePoint
from devprof.model.metrics import BY_BUDGET_ON

# A result names the metric that grows by its word for --budget-on.
Measure = Literal["heap", "anonymous"]

SHORTEST_WATCH_SECONDS = 2
# The first part of a watch is left to loading and warming up.
_WARM_UP = 0.25
# The heap is counted exactly. The kernel's running count of anonymous pages moves in steps of up to 64.
_LEAST_GAIN: dict[Measure, int] = {"heap": 2 * KIB, "anonymous": 512 * KIB}


def _end_of_watch(timeline: Records, points: Sequence[TimelinePoint]) -> float:
    """Returns the second at which the program was told to stop. What it does after that says nothing of growth."""
    ends: list[StopRecord | KillRecord | WatchEndRecord] = [
        *timeline.all(StopRecord),
        *timeline.all(KillRecord),
        *timeline.all(WatchEndRecord),
    ]
    return min((record.ms / 1000 for record in ends), default=points[-1].seconds)


def _rises(points: Sequence[TimelinePoint], start: float, end: float) -> dict[Measure, Rise]:
    """Returns the verdict on each metric that is known from `start` on."""
    rises = {}
    for measure, least_gain in _LEAST_GAIN.items():
        field = BY_BUDGET_ON[measure].timeline_field
        assert field
        known = [(point.seconds, value) for point in points if (value := getattr(point, field)) is not None]
        if known and known[0][0] <= start and known[-1][0] >= start:
            rises[measure] = rise_of(known, start, end, least_gain)
    return rises


def _room_left(result: Result) -> int | None:
    """Returns the bytes that the board had left at the job's peak, or None if that is unknown."""
    fit = result.fit
    if fit is None or not fit.gives or not fit.needs or result.rss is None or result.status == "out-of-memory":
        return None
    return max(0, sum(share.bytes for share in fit.gives) - sum(share.bytes for share in fit.needs))


def with_time_until_full(result: Result) -> Result:
    """Returns the result with a `steady-growth` warning and `seconds_until_full`, if its memory grows steadily.

    The time comes from the memory that the result's fit leaves, and the rate at which resident memory grows.
    """
    growth = result.growth
    if growth is None or growth.verdict != Verdict.GROWS.in_steady_growth or not growth.bytes_per_second:
        return result
    assert growth.measure
    rate = growth.bytes_per_second
    message = (
        f"The {BY_BUDGET_ON[growth.measure].in_words.removeprefix('peak ')} grows steadily, by {size(rate)} a second."
    )
    if growth.sites:
        top = growth.sites[0]
        each = f", in blocks of {size(top.bytes_each)}" if top.bytes_each else ""
        name = name_with_source(top.site.function, place_of(top.site))
        message += f" {name} gains {size(top.bytes_per_second)} a second{each}."
    elif result.heap and growth.measure == "anonymous":
        message += " No site gains: it may be filling memory that it already has, or its heap may be fragmenting."
    if (room := _room_left(result)) is not None:
        seconds = round(room / (growth.resident_bytes_per_second or rate), 1)
        growth = replace(growth, seconds_until_full=seconds, limit="the board's memory")
        message += f" At this rate the board is full in {long_duration(seconds)}."
    finding = Finding.of(Code.STEADY_GROWTH, message, bytes=round(rate))
    return replace(result, growth=growth).adding(finding)


def steady_growth(
    timeline: Records, points: Sequence[TimelinePoint], processes: Iterable[ProcessHeapProfile]
) -> SteadyGrowth:
    """Judges whether the job's memory kept rising after its warm-up, and finds the sites at which it did."""
    end = _end_of_watch(timeline, points) if points else 0.0
    start = round(end * _WARM_UP, 3)
    growth = SteadyGrowth(verdict=Verdict.INCONCLUSIVE.in_steady_growth, from_seconds=start, to_seconds=end)
    rises = _rises(points, start, end) if end >= SHORTEST_WATCH_SECONDS * 0.95 else {}
    if not rises:
        return growth
    steady = [measure for measure, rise in rises.items() if rise.verdict is Verdict.GROWS]
    # The heap is the exact one, unless most of what grows lies outside it.
    measure = next(iter(steady or rises))
    if len(steady) == 2 and rises["anonymous"].bytes_per_second > 2 * rises["heap"].bytes_per_second:
        measure = "anonymous"
    growth = replace(growth, measure=measure, bytes_per_second=round(rises[measure].bytes_per_second, 1))
    if all(rise.verdict is Verdict.LEVEL for rise in rises.values()):
        detectable = round(rises[measure].detectable, 1)
        return replace(growth, verdict=Verdict.LEVEL.in_steady_growth, detectable_bytes_per_second=detectable)
    growth = replace(growth, sites=growing_sites(timeline, processes, start, end))
    if "anonymous" in steady:
        growth = replace(growth, resident_bytes_per_second=round(rises["anonymous"].bytes_per_second, 1))
    return replace(growth, verdict=Verdict.GROWS.in_steady_growth) if steady else growth
