"""The job's memory over time, and what happened when."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.analysis.ledger.job import HooksOverhead
from devprof.analysis.ledger.total import RESOLUTION
from devprof.capture.hooks import Capture
from devprof.capture.parsing import Records
from devprof.capture.records import (
    ClockRecord,
    KillRecord,
    PhaseRecord,
    PhaseStartRecord,
    PointRecord,
    ProcessRecord,
    RssRecord,
    StopRecord,
)
from devprof.model import JobMemory, Mark, Result, TimelinePoint
from devprof.model.memory import process_name
from devprof.model.metrics import METRICS

MOST_POINTS = 500
_MOST_MARKS = 100
# The metrics that have a curve, by their field of a point.
_CURVES = {metric.timeline_field: metric for metric in METRICS if metric.timeline_field}


def _seconds_of(entered: PhaseStartRecord, clock: ClockRecord) -> float:
    return max(0.0, round((entered.nanoseconds - clock.nanoseconds) / 1e9, 4))


def points_of(
    timeline: Records, hooks: HooksOverhead, *, has_rss: bool, has_heap: bool, confirmed_bytes: int = 0
) -> list[TimelinePoint]:
    """Returns all points that the monitor wrote, less the hooks' own code and variables.

    Of each point's doubt, up to `confirmed_bytes` has turned out to be the job's.
    """
    points, ms = [], 0
    for record in timeline.all(PointRecord):
        # A slow reading has the time of its start, and comes after the quick ones that were taken meanwhile.
        ms = max(ms, record.ms)
        own = hooks if record.with_hooks else HooksOverhead()
        confirmed = min(record.doubt, confirmed_bytes)
        doubt = record.doubt - confirmed
        points.append(
            TimelinePoint(
                seconds=ms / 1000,
                rss_bytes=max(0, record.rss - own.rss) if has_rss else None,
                anonymous_bytes=max(0, record.anonymous - own.anonymous) if has_rss else None,
                heap_bytes=record.heap if has_heap else None,
                total_bytes=max(0, record.total + confirmed - own.rss) if has_rss and record.total else None,
                total_doubt_bytes=doubt if has_rss and doubt > RESOLUTION else 0,
                address_bytes=record.addresses if has_rss else None,
            )
        )
    return [point for point in points if point.rss_bytes is not None or point.heap_bytes is not None]


def points_between_phases(timeline: Records, capture: Capture, hooks: HooksOverhead) -> list[TimelinePoint]:
    """Returns the hooks' readings at the end of each phase, which give a run of some milliseconds a timeline too."""
    clock, points = timeline.last(ClockRecord), []
    seconds, closed = None, None
    for record in capture.in_order if clock else ():
        if clock and isinstance(record, PhaseStartRecord):
            seconds = _seconds_of(record, clock)
        elif isinstance(record, PhaseRecord):
            closed = record
        elif isinstance(record, RssRecord) and seconds is not None and closed:
            rss, anonymous = max(0, record.bytes - hooks.rss), max(0, record.anonymous - hooks.anonymous)
            points.append(
                TimelinePoint(seconds=seconds, rss_bytes=rss, anonymous_bytes=anonymous, heap_bytes=closed.live)
            )
            seconds = None
    return points


def _highest(points: Sequence[TimelinePoint], field: str) -> int | None:
    return max((value for point in points if (value := getattr(point, field)) is not None), default=None)


def _merged(points: Sequence[TimelinePoint]) -> TimelinePoint:
    fullest = max(points, key=lambda point: (point.total_bytes or 0, point.rss_bytes or 0, point.heap_bytes or 0))
    return replace(fullest, **{field: _highest(points, field) for field in _CURVES})


def _thinned(points: list[TimelinePoint]) -> list[TimelinePoint]:
    """Returns at most `MOST_POINTS` points.

    Neighbours are merged into their highest, so no peak is lost. The first and the last stay as they are.
    """
    if len(points) <= MOST_POINTS:
        return points
    inner, count = points[1:-1], MOST_POINTS - 2
    bounds = [len(inner) * index // count for index in range(count + 1)]
    return [points[0], *(_merged(inner[start:end]) for start, end in itertools.pairwise(bounds)), points[-1]]


def _with_peak(points: list[TimelinePoint], field: str, peak: int | None) -> list[TimelinePoint]:
    """Puts the exact peak of a curve in the place of its highest point, which is the kernel's rough running count."""
    highest = _highest(points, field)
    if peak is None or highest is None:
        return points
    return [
        replace(point, **{field: peak}) if (getattr(point, field) or -1) >= min(highest, peak) else point
        for point in points
    ]


def shown_timeline(points: list[TimelinePoint], job: JobMemory | None) -> tuple[TimelinePoint, ...]:
    """Returns the timeline of a result: in order, thinned, and reaching the job's exact peaks."""
    points = _thinned(sorted(points, key=lambda point: point.seconds))
    for field, metric in _CURVES.items():
        # With swap, RSS need not be at its highest when the job is.
        if job and not (metric.adds_swap and job.swap_bytes):
            points = _with_peak(points, field, metric.read(Result(job=job)))
    return tuple(points)


def _process_marks(processes: Sequence[ProcessRecord]) -> Iterator[Mark]:
    """Yields the start and the end of the largest processes, other than the first."""
    others = sorted((process for process in processes if process.order), key=lambda process: -process.rss)
    for process in others[: _MOST_MARKS // 4]:
        name = process_name(process.command, process.pid)
        if process.found_ms is not None and process.earlier_peak is None:  # else it was there before the watch
            yield Mark(seconds=process.found_ms / 1000, kind="start", name=name)
        if process.ended_ms is not None:
            yield Mark(seconds=process.ended_ms / 1000, kind="end", name=name)


def marks_of(timeline: Records, capture: Capture) -> tuple[Mark, ...]:
    """Returns the events of the timeline, in order."""
    marks = list(_process_marks(capture.all(ProcessRecord)))
    if clock := timeline.last(ClockRecord):
        for entered in capture.all(PhaseStartRecord)[: _MOST_MARKS // 2 - 2]:
            marks.append(Mark(seconds=_seconds_of(entered, clock), kind="phase", name=entered.phase))
    if stop := timeline.last(StopRecord):
        marks.append(Mark(seconds=stop.ms / 1000, kind="stop", name="SIGTERM"))
    if kill := timeline.last(KillRecord):
        marks.append(Mark(seconds=kill.ms / 1000, kind="stop", name="SIGKILL"))
    return tuple(sorted(marks, key=lambda mark: mark.seconds))
