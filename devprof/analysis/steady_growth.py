"""Memory that grows while a program runs: how fast, at which site, and when the board will be full."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from devprof.analysis.holdings import Holdings, SiteKey, key_of
from devprof.analysis.owners import place_of
from devprof.analysis.rise import Rise, rise_of
from devprof.base.units import KIB, long_duration, size
from devprof.capture.parsing import Records
from devprof.capture.records import CensusRecord, ChangesRecord, KillRecord, OverRecord, SiteRecord, StopRecord
from devprof.model import Finding, GrowingSite, Result, SteadyGrowth, TimelinePoint

Measure = Literal["heap", "anonymous"]

SHORTEST_WATCH_SECONDS = 2
# The first part of a watch is left to loading and warming up.
_WARM_UP = 0.25
# The heap is counted exactly. The kernel's running count of anonymous pages moves in steps of up to 64.
_LEAST_GAIN: dict[Measure, int] = {"heap": 2 * KIB, "anonymous": 512 * KIB}
_MOST_SITES = 8
_LEAST_SHARE_OF_FASTEST = 0.05


class _Report(NamedTuple):
    """What one stack held at a census."""

    seconds: float
    record: SiteRecord


class _Gain(NamedTuple):
    """Of one stack, each second."""

    bytes: float
    blocks: float
    last: SiteRecord


def _reports_by_stack(timeline: Records, holdings: Mapping[int, Holdings]) -> dict[tuple[int, int], list[_Report]]:
    """By process and stack. Those of an image that exec has replaced are left out."""
    reports: dict[tuple[int, int], list[_Report]] = defaultdict(list)
    seconds, pid = 0.0, None
    for record in timeline.in_order:
        if isinstance(record, CensusRecord):
            seconds = record.ms / 1000
        elif isinstance(record, ChangesRecord):
            profile = holdings[record.pid].profile if record.pid in holdings else None
            pid = record.pid if profile and profile.header.image == record.image else None
        elif isinstance(record, SiteRecord) and pid is not None and record.stack:
            reports[pid, record.stack].append(_Report(seconds, record))
    return reports


def _gain(reports: list[_Report], censuses: Sequence[float]) -> _Gain | None:
    """From the first census of the window to the last. A stack is reported only when it has changed, and a first
    report may come late, so that is no gain. Two rises are asked for: a vector that doubles has no more."""
    earlier = [report for report in reports if report.seconds <= censuses[0]]
    inside = [*earlier[-1:], *(report for report in reports if censuses[0] < report.seconds <= censuses[-1])]
    steps = [after.record.bytes - before.record.bytes for before, after in itertools.pairwise(inside)]
    if sum(step > 0 for step in steps) < 2 or sum(steps) < max(map(abs, steps)) + 1:
        return None
    first, last = inside[0], inside[-1].record
    seconds = censuses[-1] - max(first.seconds, censuses[0])
    return _Gain((last.bytes - first.record.bytes) / seconds, (last.blocks - first.record.blocks) / seconds, last)


def _growing_site(gains: list[_Gain], holdings: Holdings) -> GrowingSite:
    fastest = max(gains, key=lambda gain: gain.bytes)
    stack = holdings.namer.named(fastest.last)
    return GrowingSite(
        site=stack.as_site(sum(gain.last.bytes for gain in gains), sum(gain.last.blocks for gain in gains)),
        bytes_per_second=round(sum(gain.bytes for gain in gains), 1),
        bytes_each=round(fastest.bytes / fastest.blocks) if fastest.blocks > 0 else None,
        stack=tuple(frame.function for frame in stack.frames),
    )


def _growing_sites(
    timeline: Records, holdings: Mapping[int, Holdings], start: float, end: float
) -> tuple[GrowingSite, ...]:
    censuses = [census.ms / 1000 for census in timeline.all(CensusRecord) if start <= census.ms / 1000 <= end]
    by_site: dict[tuple[int, SiteKey], list[_Gain]] = defaultdict(list)
    for (pid, _), reports in _reports_by_stack(timeline, holdings).items() if censuses else ():
        if gain := _gain(reports, censuses):
            by_site[pid, key_of(holdings[pid].namer.site(gain.last))].append(gain)
    sites = [_growing_site(gains, holdings[pid]) for (pid, _), gains in by_site.items()]
    sites.sort(key=lambda site: -site.bytes_per_second)
    notable = [site for site in sites if site.bytes_per_second >= _LEAST_SHARE_OF_FASTEST * sites[0].bytes_per_second]
    return tuple(notable[:_MOST_SITES])


def _end_of_watch(timeline: Records, points: Sequence[TimelinePoint]) -> float:
    """What a program does once it is told to stop says nothing of its growth."""
    ends: list[StopRecord | KillRecord | OverRecord] = [
        *timeline.all(StopRecord),
        *timeline.all(KillRecord),
        *timeline.all(OverRecord),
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
        message += f" {top.site.function} ({place_of(top.site)}) gains {size(top.bytes_per_second)} a second{each}."
    elif result.heap and growth.measure == "anonymous":
        message += " No site gains: it may be filling memory that it already has, or its heap may be fragmenting."
    if (room := _room_left(result)) is not None:
        seconds = round(room / (growth.resident_bytes_per_second or growth.bytes_per_second), 1)
        growth = replace(growth, seconds_until_full=seconds, limit="the board's memory")
        message += f" At this rate the board is full in {long_duration(seconds)}."
    finding = Finding(
        code="steady-growth", severity="warning", message=message, bytes=round(growth.bytes_per_second or 0)
    )
    return replace(result, growth=growth).adding(finding)


def steady_growth(timeline: Records, points: Sequence[TimelinePoint], holdings: Mapping[int, Holdings]) -> SteadyGrowth:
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
        detectable = round(_LEAST_GAIN[measure] / (end - start) * 1.2, 1)
        return replace(growth, verdict="no-growth", detectable_bytes_per_second=detectable)
    growth = replace(growth, sites=_growing_sites(timeline, holdings, start, end))
    if "anonymous" in steady:
        growth = replace(growth, resident_bytes_per_second=round(rises["anonymous"].bytes_per_second, 1))
    return replace(growth, verdict="grows") if steady else growth
