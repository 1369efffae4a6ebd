"""Finds memory that grows while a program runs: how fast, and at which site."""

import itertools
import math
import statistics
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from devprof.analysis.growth.growing_sites import growing_sites, tracked_memory
from devprof.analysis.growth.rise import STRETCHES, Resolution, Rise, covers, rise_of
from devprof.analysis.growth.series import Series, joined, stretches_of, value_at
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.base.units import KIB, MIB, size
from devprof.capture.leak_records import DescriptorCountRecord
from devprof.capture.parsing import Records
from devprof.capture.records import KillRecord, StopRecord, WatchEndRecord
from devprof.model import GrowingSite, SteadyGrowth, TimelinePoint
from devprof.model.growth import Measure
from devprof.model.verdicts import Figure, Verdict, worst

_SHORTEST_WATCH_SECONDS = 2
# The first part of a watch is left to loading and warming up.
WARM_UP = 0.25
# The heap is counted exactly.
_HEAP = Resolution(least_gain=2 * KIB, noise=KIB)
# The kernel's running count of anonymous pages moves in steps of up to 64.
_ANONYMOUS = Resolution(least_gain=512 * KIB, noise=256 * KIB)
# Outside RSS the total moves in steps of 512 KiB, and a busy machine's counters swing by more.
TOTAL_RESOLUTION = Resolution(least_gain=512 * KIB, noise=768 * KIB, transient=2 * MIB)
# Addresses that are given back cost nothing, and malloc reserves 128 MiB for a moment to make an arena.
_ADDRESSES = Resolution(least_gain=512 * KIB, noise=256 * KIB, transient=math.inf)
# These are numbers of descriptors, not bytes.
_DESCRIPTORS = Resolution(least_gain=6, noise=0)
# With more memory than this that may be the job's, a level total shows nothing.
_MOST_DOUBT = 3 * MIB


def _end_of_watch(timeline: Records, points: Sequence[TimelinePoint]) -> float:
    """Returns the second at which the program was told to stop. What it does after that says nothing of growth."""
    ends: list[StopRecord | KillRecord | WatchEndRecord] = [
        *timeline.all(StopRecord),
        *timeline.all(KillRecord),
        *timeline.all(WatchEndRecord),
    ]
    return min((record.ms / 1000 for record in ends), default=points[-1].seconds if points else 0.0)


def _total_with_doubt(point: TimelinePoint) -> int | None:
    return None if point.total_bytes is None else point.total_bytes + point.total_doubt_bytes


def _total_without_mapped_files(point: TimelinePoint) -> int | None:
    if point.total_bytes is None or point.rss_bytes is None or point.anonymous_bytes is None:
        return point.total_bytes
    return point.total_bytes - max(0, point.rss_bytes - point.anonymous_bytes)


class _Watch:
    """The part of a job's timeline on which growth is judged, from `start` to `end` in seconds."""

    def __init__(
        self, timeline: Records, points: Sequence[TimelinePoint], processes: Collection[ProcessHeapProfile]
    ) -> None:
        self._timeline, self._points, self._processes = timeline, points, processes
        self.end = _end_of_watch(timeline, points)
        self.start = round(self.end * WARM_UP, 3)

    def _series(self, read: Callable[[TimelinePoint], int | None]) -> Series:
        return [(point.seconds, value) for point in self._points if (value := read(point)) is not None]

    def _rise(self, series: Series, resolution: Resolution) -> Rise:
        return rise_of(series, self.start, self.end, resolution)

    def sites(self) -> tuple[GrowingSite, ...]:
        return growing_sites(self._timeline, self._processes, self.start, self.end)

    def _heap_has_a_gap(self) -> bool:
        """Says whether the job's heap was unknown for half a stretch or more, as while a process has no hooks."""
        watched = [point for point in self._points if self.start <= point.seconds <= self.end]
        runs = [list(run) for unknown, run in itertools.groupby(watched, lambda p: p.heap_bytes is None) if unknown]
        return any(run[-1].seconds - run[0].seconds > (self.end - self.start) / STRETCHES / 2 for run in runs)

    def _heap_rise(self) -> Rise | None:
        """Judges the job's heap, or else that of the processes with hooks. Returns None if no heap was watched."""
        series = self._series(lambda point: point.heap_bytes)
        if covers(series, self.start, self.end) and not self._heap_has_a_gap():
            return self._rise(series, _HEAP)
        tracked = (tracked_memory(self._timeline, process, self.start, self.end) for process in self._processes)
        if rises := [self._rise(one, _HEAP) for one in tracked if covers(one, self.start, self.end)]:
            gravest = min(rises, key=lambda rise: rise.verdict.value)
            return gravest._replace(bytes_per_second=sum(rise.bytes_per_second for rise in rises))
        return self._rise(series, _HEAP) if series and series[-1][0] >= self.start else None

    def _level_within_doubt(self, level: Rise) -> Rise:
        """Returns the rise of a level total, given open descriptors and the memory that may be the job's."""
        counts = [(record.ms / 1000, record.count) for record in self._timeline.all(DescriptorCountRecord)]
        if (descriptors := self._rise(joined(counts), _DESCRIPTORS)).grows:
            rate = descriptors.bytes_per_second
            return level.in_doubt(
                f"open descriptors rise by {rate:.3g} a second, though their memory does not show yet"
            )
        doubts = self._series(lambda point: point.total_doubt_bytes)
        medians = [statistics.median(values) for values in stretches_of(doubts, self.start, self.end, STRETCHES)]
        doubt = max(*medians, value_at(doubts, self.end))
        if doubt > _MOST_DOUBT or (doubt and self._rise(self._series(_total_with_doubt), TOTAL_RESOLUTION).grows):
            return level.in_doubt(f"the board gained {size(doubt)} that may be the job's, or another program's")
        return level._replace(limit=level.limit + doubt)

    def _total_rise(self, addresses: Rise | None) -> Rise:
        # For a run of an earlier release, RSS is the next best figure.
        series = self._series(lambda point: point.total_bytes) or self._series(lambda point: point.rss_bytes)
        if not series:
            return Rise(Figure.unknown("the job's total memory could not be measured on this target"), 0)
        rise = self._rise(series, TOTAL_RESOLUTION)
        if rise.verdict is Verdict.PASS:
            return self._level_within_doubt(rise)
        if rise.grows and addresses and addresses.verdict is Verdict.PASS and not self.sites():
            rest = self._rise(self._series(_total_without_mapped_files), TOTAL_RESOLUTION)
            if rest.verdict is Verdict.PASS:
                return rise.in_doubt("pages of files or shared memory that were already mapped were still coming in")
        return rise

    def rises(self) -> dict[Measure, Rise]:
        """Returns the rise of the total, and of each other figure that was watched. The most exact comes first."""
        anonymous = self._series(lambda point: point.anonymous_bytes)
        spaces = self._series(lambda point: point.address_bytes)
        addresses = self._rise(spaces, _ADDRESSES) if spaces else None
        rises: dict[Measure, Rise | None] = {
            "heap": self._heap_rise(),
            "anonymous": self._rise(anonymous, _ANONYMOUS) if anonymous else None,
            "total": self._total_rise(addresses),
            "addresses": addresses,
        }
        return {measure: rise for measure, rise in rises.items() if rise}


def _with_rates(growth: SteadyGrowth, rates: dict[Measure, float]) -> SteadyGrowth:
    """Returns the growth with the `rates` that are steady, of which the most exact that has most of the gain leads."""
    resident = rates.get("total", rates.get("anonymous"))
    # Addresses lead only if no RAM is lost with them.
    leading = {measure: rate for measure, rate in rates.items() if measure != "addresses" or resident is None}
    measure = next(measure for measure, rate in leading.items() if 2 * rate >= max(leading.values()))
    return replace(
        growth,
        measure=measure,
        bytes_per_second=rates[measure],
        resident_bytes_per_second=resident,
        address_bytes_per_second=rates.get("addresses"),
    )


def steady_growth(
    timeline: Records, points: Sequence[TimelinePoint], processes: Collection[ProcessHeapProfile]
) -> SteadyGrowth:
    """Judges whether the job's memory kept rising after its warm-up, and finds the sites at which it did."""
    watch = _Watch(timeline, points, processes)
    growth = SteadyGrowth(verdict=Verdict.UNKNOWN.in_growth, from_seconds=watch.start, to_seconds=watch.end)
    if watch.end < _SHORTEST_WATCH_SECONDS * 0.95:
        return replace(growth, doubt=f"it cannot be judged in under {_SHORTEST_WATCH_SECONDS} s")
    rises = watch.rises()
    verdict = worst(rise.verdict for rise in rises.values())
    growth = replace(growth, verdict=verdict.in_growth)
    rates = {measure: round(rise.bytes_per_second, 1) for measure, rise in rises.items() if rise.verdict is verdict}
    if verdict is Verdict.PASS:
        detectable = round(2 * rises["total"].limit / (watch.end - watch.start), 1)
        level: Measure = "total" if any(point.total_bytes for point in points) else "anonymous"
        return replace(growth, measure=level, bytes_per_second=rates["total"], detectable_bytes_per_second=detectable)
    growth = replace(growth, sites=watch.sites())
    if verdict is Verdict.FAIL:
        return _with_rates(growth, rates)
    measure = next(iter(rates))
    return replace(growth, measure=measure, bytes_per_second=rates[measure], doubt=rises[measure].gain.doubt)
