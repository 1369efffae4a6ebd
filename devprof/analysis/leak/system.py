"""The verdict of the leak test, and where the memory went."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec.structs import replace

from devprof.analysis.leak.trend import Trend, fit
from devprof.base.units import KIB, size
from devprof.capture.evidence import Reading, Sample
from devprof.model import Finding, Growth, Leak, Result, Share

# A kernel's own bookkeeping grows by about this much with each process for a while, whatever the program does.
FLOOR_BYTES = 4 * KIB
# A test that could miss more than this for each run has not shown that there is no leak.
USEFUL_BYTES = 48 * KIB
MEASURE = "MemTotal less free memory (per-CPU lists included), page cache, reclaimable slab and other processes"

Verdict = Literal["leak", "no-leak", "inconclusive"]
Measure = Callable[[Sample], int]


def _sum(sample: Sample, *names: str) -> int:
    return sum(sample.meminfo.get(name, 0) for name in names)


def _shared(sample: Sample) -> int:
    """Files on ramfs count as unevictable, not as shared memory."""
    return _sum(sample, "Shmem") + max(0, _sum(sample, "Unevictable") - _sum(sample, "Mlocked"))


def _classic(sample: Sample) -> int:
    return _sum(sample, "MemTotal") - _sum(sample, "MemFree", "Buffers", "Cached")


def _process_overhead(sample: Sample) -> int:
    return _sum(sample, "PageTables", "KernelStack")


def decide(trend: Trend, floor: float) -> Verdict:
    if trend.low > floor:
        return "leak"
    return (
        "no-leak"
        if trend.high <= max(USEFUL_BYTES, floor) and (trend.slope <= floor or trend.low <= 0)
        else "inconclusive"
    )


def _segments(readings: Sequence[Reading], start: str, rest: str) -> list[list[Sample]]:
    segments: list[list[Sample]] = []
    for reading in readings:
        if reading.kind == start:
            segments.append([reading.sample])
        elif reading.kind == rest and segments:
            segments[-1].append(reading.sample)
    return [segment for segment in segments if len(segment) > 1]


class _Series:
    def __init__(self, readings: Sequence[Reading]) -> None:
        self.runs = _segments(readings, "start", "run")
        self.idle = _segments(readings, "idle-start", "idle")
        self.leaves_processes = any(segment[-1].strays > segment[0].strays for segment in self.runs)
        periods = [
            self._raw(segments, lambda sample: round(sample.seconds * 1000)).slope
            for segments in (self.runs, self.idle)
        ]
        self._idle_scale = periods[0] / periods[1] if periods[1] > 0 else 0.0

    @staticmethod
    def _raw(segments: list[list[Sample]], measure: Measure) -> Trend:
        return fit([[measure(sample) for sample in segment] for segment in segments])

    def drift(self, measure: Measure) -> Trend:
        """What the idle board gains in the time of one run."""
        idle = self._raw(self.idle, measure)
        return Trend(idle.slope * self._idle_scale, idle.spread * self._idle_scale) if self._idle_scale else Trend(0, 0)

    def trend(self, measure: Measure) -> Trend:
        runs, drift = self._raw(self.runs, measure), self.drift(measure)
        return Trend(runs.slope - drift.slope, math.hypot(runs.spread, drift.spread)) if drift.low > 0 else runs

    def left_behind(self, sample: Sample) -> int:
        return sample.stray_bytes + _process_overhead(sample) * self.leaves_processes

    def others(self, sample: Sample) -> int:
        return _sum(sample, "AnonPages") + _process_overhead(sample) - sample.own_bytes - self.left_behind(sample)

    def used(self, sample: Sample) -> int:
        kept = _classic(sample) - sample.per_cpu_free_bytes + _shared(sample) - _sum(sample, "SReclaimable")
        return kept + _sum(sample, "SwapTotal") - _sum(sample, "SwapFree") - sample.own_bytes - self.others(sample)


def _judge_system(series: _Series, growth: tuple[Growth, ...]) -> tuple[Leak, list[Finding]]:
    total = series.trend(series.used)
    own = {
        "shared memory or tmpfs files": series.trend(_shared),
        "processes left behind": series.trend(series.left_behind),
    }
    parts = {name: trend.slope for name, trend in own.items()}
    parts["kernel slab"] = series.trend(lambda sample: _sum(sample, "SUnreclaim")).slope
    # On a busy machine the total is noisy, while these two are counted exactly.
    certain = [trend for trend in own.values() if trend.low > FLOOR_BYTES]
    if certain and total.spread > sum(trend.slope for trend in certain) / 5:
        total = Trend(sum(trend.slope for trend in certain), math.hypot(*(trend.spread for trend in certain)))
        parts = {name: trend.slope for name, trend in own.items() if trend in certain}
    # The page cache may borrow CMA, so only what nothing else explains is put there.
    rest = total.slope - sum(parts.values())
    parts["CMA"] = max(0.0, min(rest, series.trend(lambda sample: -_sum(sample, "CmaFree")).slope))
    parts["unaccounted"] = rest - parts["CMA"]
    verdict, findings, finite = decide(total, FLOOR_BYTES), [], math.isfinite(total.spread)
    others = series.trend(series.others)
    if verdict == "no-leak" and others.low > FLOOR_BYTES:
        verdict = "inconclusive"
        message = (
            f"Other processes grew by {size(others.slope)} a run. If the program talks to a service, that "
            "service may leak."
        )
        findings.append(Finding(code="leak-inconclusive", severity="warning", message=message))
    elif verdict == "inconclusive":
        message = (
            f"Memory moved by {size(total.slope, signed=True)} a run, give or take "
            f"{size(total.spread) if finite else 'any amount'}. Use more --runs, or a quieter board."
        )
        findings.append(Finding(code="leak-inconclusive", severity="warning", message=message))
    where = sorted(
        (Share(name=name, bytes=round(slope)) for name, slope in parts.items()), key=lambda share: -share.bytes
    )
    if verdict == "leak":
        message = (
            f"Each run leaves {size(total.slope)} behind (± {size(total.spread)}), most of it in: {where[0].name}."
        )
        findings.append(Finding(code="leak", severity="error", message=message, bytes=round(total.slope)))
    runs = sum(len(segment) - 1 for segment in series.runs)
    leak = Leak(
        verdict="leak" if growth else verdict,
        bytes_per_run=round(total.slope),
        runs=runs,
        interval_bytes=(round(total.low), round(total.high)) if finite else None,
        detectable_bytes=round(FLOOR_BYTES + total.spread) if finite else None,
        two_point_bytes_per_run=round(
            sum(_classic(segment[-1]) - _classic(segment[0]) for segment in series.runs) / runs
        ),
        idle_bytes_per_run=round(series.drift(series.used).slope) if series.idle else None,
        measure=MEASURE,
        where=tuple(where),
        in_process=growth,
        series=tuple(series.used(sample) for segment in series.runs for sample in segment),
        segments=tuple(itertools.accumulate((len(segment) for segment in series.runs[:-1]), initial=0)),
    )
    return leak, findings


def judge_leak(result: Result, readings: Sequence[Reading], growth: tuple[Growth, ...]) -> Result:
    """With no readings yet, it only notes the `growth` inside the process."""
    series = _Series(readings)
    if not series.runs:
        return replace(result, leak=Leak(verdict="inconclusive", bytes_per_run=0, runs=0, in_process=growth))
    leak, findings = _judge_system(series, growth)
    for item in growth[:5]:
        each = "inference" if item.work == "inference" else "construct-init-destroy cycle"
        place = " at ".join(filter(None, (item.site.function, item.site.source))) or "an unknown site"
        message = f"With each {each}, {item.bytes_each:,.0f} B more is held by {place}."
        findings.append(
            Finding(code="leak-in-process", severity="error", message=message, bytes=round(item.bytes_each))
        )
    if result.heap and result.heap.at_exit:
        held = sum(site.bytes for site in result.heap.at_exit)
        message = (
            f"{size(held)} is still allocated at exit, apart from the runtimes' own. The kernel takes it back, but a "
            "longer run may pile it up."
        )
        findings.append(Finding(code="allocated-at-exit", message=message, bytes=held))
    if len({reading.boot_id for reading in readings if reading.kind == "run"}) > 1:
        findings.append(
            Finding(
                code="board-rebooted",
                message="The board rebooted during the test; no trend is fitted across the reboot.",
            )
        )
    return replace(result, leak=leak).adding(*findings)
