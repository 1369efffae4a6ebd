"""Finds memory that grows while a program runs: how fast, at which site, and when the board will be full."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from devprof.analysis.growth.growing_sites import growing_sites
from devprof.analysis.growth.rise import Rise, rise_of
from devprof.analysis.growth.verdict import Verdict
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.base.units import KIB
from devprof.capture.parsing import Records
from devprof.capture.records import KillRecord, StopRecord, WatchEndRecord
from devprof.model import SteadyGrowth, TimelinePoint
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
