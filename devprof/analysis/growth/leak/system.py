"""The verdict of the leak test, and where the memory went."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from devprof.analysis.growth.trend import Trend, fit
from devprof.base.units import KIB, plural, size
from devprof.capture.evidence import Reading, Sample
from devprof.model import Code, Finding, Growth, Leak, Result, Share, Site

# A kernel's own bookkeeping grows by about this much with each process for a while, whatever the program does.
FLOOR_BYTES = 4 * KIB
# A test that could miss more than this for each run has not shown that there is no leak.
USEFUL_BYTES = 48 * KIB
MEASURE = "MemTotal less free memory (per-CPU lists included), page cache, reclaimable slab and other processes"
_MOST_GROWTH_FINDINGS = 5
# A field that is added to a sample's meminfo: what other processes have lost to swap since its segment began.
_OTHERS_IN_SWAP = "OthersInSwap"

LeakVerdict = Literal["leak", "no-leak", "inconclusive"]
Measure = Callable[[Sample], int]


def _sum(sample: Sample, *names: str) -> int:
    return sum(sample.meminfo.get(name, 0) for name in names)


def _shared(sample: Sample) -> int:
    """Shared memory and files in RAM. Those on ramfs count as unevictable, not as shared memory."""
    return _sum(sample, "Shmem") + max(0, _sum(sample, "Unevictable") - _sum(sample, "Mlocked"))


def _classic(sample: Sample) -> int:
    """Memory in use as the old `free` counts it: less buffers and cache."""
    return _sum(sample, "MemTotal") - _sum(sample, "MemFree", "Buffers", "Cached")


def _process_overhead(sample: Sample) -> int:
    return _sum(sample, "PageTables", "KernelStack")


def _swap_slots(sample: Sample) -> int:
    return _sum(sample, "SwapTotal") - _sum(sample, "SwapFree")


def _swapped(sample: Sample) -> int:
    """The memory that is in swap alone. A page that is in RAM as well is counted there."""
    return _swap_slots(sample) - _sum(sample, "SwapCached")


def _others_in_swap(start: Sample, sample: Sample) -> int:
    """What processes that are not the program's have moved to swap since `start`; negative if they took it back.

    The kernel does not say whose pages are in swap. They are theirs as far as their RAM fell while swap filled.
    """
    lost = (_sum(start, "AnonPages") - start.stray_bytes) - (_sum(sample, "AnonPages") - sample.stray_bytes)
    swap_gains = [measure(sample) - measure(start) for measure in (_swap_slots, _swapped)]
    if lost > 0:
        return min(lost, max(0, *swap_gains))
    return max(lost, min(0, *swap_gains))


def _with_others_in_swap(segment: list[Sample]) -> list[Sample]:
    return [
        replace(sample, meminfo=sample.meminfo | {_OTHERS_IN_SWAP: _others_in_swap(segment[0], sample)})
        for sample in segment
    ]


def decide(trend: Trend, floor: float) -> LeakVerdict:
    """The verdict on a trend in bytes a run, where a gain of up to `floor` is no leak."""
    if trend.low > floor:
        return "leak"
    precise_enough = trend.high <= max(USEFUL_BYTES, floor)
    could_be_nothing = trend.slope <= floor or trend.low <= 0
    if precise_enough and could_be_nothing:
        return "no-leak"
    return "inconclusive"


def _segments(readings: Sequence[Reading], start: str, rest: str) -> list[list[Sample]]:
    """The samples of each unbroken stretch: a reading of the kind `start`, and one or more of the kind `rest`."""
    segments: list[list[Sample]] = []
    for reading in readings:
        if reading.kind == start:
            segments.append([reading.sample])
        elif reading.kind == rest and segments:
            segments[-1].append(reading.sample)
    return [_with_others_in_swap(segment) for segment in segments if len(segment) > 1]


def _fit(segments: list[list[Sample]], measure: Measure) -> Trend:
    return fit([[measure(sample) for sample in segment] for segment in segments])


def _period(segments: list[list[Sample]]) -> float:
    """The milliseconds from one sample to the next."""
    return _fit(segments, lambda sample: round(sample.seconds * 1000)).slope


class _Series:
    """The samples of a leak test, and the measures that can be taken of them, in bytes."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self.runs = _segments(readings, "start", "run")
        self.idle = _segments(readings, "idle-start", "idle")
        self.run_count = sum(len(segment) - 1 for segment in self.runs)
        self._leaves_processes = any(segment[-1].strays > segment[0].strays for segment in self.runs)
        self._idle_periods_per_run = 0.0
        idle_period = _period(self.idle)
        if idle_period > 0:
            self._idle_periods_per_run = _period(self.runs) / idle_period

    def drift(self, measure: Measure) -> Trend:
        """What the idle board gains in the time of one run."""
        scale = self._idle_periods_per_run
        if not scale:
            return Trend(0, 0)
        idle = _fit(self.idle, measure)
        return Trend(idle.slope * scale, idle.spread * scale)

    def trend(self, measure: Measure) -> Trend:
        """The gain with each run, less the idle board's if that is certain."""
        runs, drift = _fit(self.runs, measure), self.drift(measure)
        if drift.low > 0:
            return Trend(runs.slope - drift.slope, math.hypot(runs.spread, drift.spread))
        return runs

    def left_behind(self, sample: Sample) -> int:
        """The memory of the processes that the program left running."""
        if self._leaves_processes:
            return sample.stray_bytes + _process_overhead(sample)
        return sample.stray_bytes

    def others(self, sample: Sample) -> int:
        """The memory of the processes that are neither devprof's nor the program's."""
        anonymous = _sum(sample, "AnonPages", _OTHERS_IN_SWAP)
        return anonymous + _process_overhead(sample) - sample.own_bytes - self.left_behind(sample)

    def others_gain(self) -> Trend:
        """What those processes gain with each run. A move to or from swap would show in only one of these two."""
        in_ram = self.trend(lambda sample: self.others(sample) - _sum(sample, _OTHERS_IN_SWAP))
        return min(in_ram, self.trend(self.others), key=lambda trend: trend.low)

    def used(self, sample: Sample) -> int:
        """The memory that the verdict is about; `MEASURE` says it in words."""
        kept = _classic(sample) - sample.per_cpu_free_bytes + _shared(sample) - _sum(sample, "SReclaimable")
        # Swap that is compressed in RAM counts once, at its full size.
        compressed = max(sample.compressed_bytes, _sum(sample, "Zswap"))
        return kept - compressed + _swapped(sample) - sample.own_bytes - self.others(sample)


class _SystemGain(NamedTuple):
    """The bytes that the system gains with each run, and the places that they go to, the largest first."""

    total: Trend
    where: tuple[Share, ...]


def _combined(trends: Collection[Trend]) -> Trend:
    """The sum of independent trends."""
    return Trend(sum(trend.slope for trend in trends), math.hypot(*(trend.spread for trend in trends)))


def shares_of_gain(total: float, places: Mapping[str, float], cma_taken: float) -> tuple[Share, ...]:
    """Where a gain of `total` went, the largest share first. All are bytes a run."""
    parts = dict(places)
    # The page cache may borrow CMA, so only what nothing else explains is put there.
    rest = total - sum(parts.values())
    parts["CMA"] = max(0.0, min(rest, cma_taken))
    parts["unaccounted"] = rest - parts["CMA"]
    shares = [Share(name=name, bytes=round(slope)) for name, slope in parts.items()]
    return tuple(sorted(shares, key=lambda share: -share.bytes))


def _gain(series: _Series) -> _SystemGain:
    total = series.trend(series.used)
    # On a busy machine the total is noisy, while these two are counted exactly.
    counted = {
        "shared memory or tmpfs files": series.trend(_shared),
        "processes left behind": series.trend(series.left_behind),
    }
    certain = {name: trend for name, trend in counted.items() if trend.low > FLOOR_BYTES}
    certain_total = _combined(certain.values())
    if certain and total.spread > certain_total.slope / 5:
        total, places = certain_total, certain
    else:
        places = counted | {"kernel slab": series.trend(lambda sample: _sum(sample, "SUnreclaim"))}
        if any(_swap_slots(sample) for segment in series.runs for sample in segment):
            in_swap = series.trend(lambda sample: _swapped(sample) - _sum(sample, _OTHERS_IN_SWAP))
            places["swap"] = in_swap._replace(slope=max(0.0, in_swap.slope))
    slopes = {name: trend.slope for name, trend in places.items()}
    cma_taken = series.trend(lambda sample: -_sum(sample, "CmaFree"))
    return _SystemGain(total, shares_of_gain(total.slope, slopes, cma_taken.slope))


def _judge_system(series: _Series, gain: _SystemGain) -> tuple[LeakVerdict, list[Finding]]:
    """The verdict on memory outside the process, and the finding that explains it."""
    total = gain.total
    verdict = decide(total, FLOOR_BYTES)
    if verdict == "leak":
        place = gain.where[0].name
        message = f"Each run leaves {size(total.slope)} behind (± {size(total.spread)}), most of it in: {place}."
        return verdict, [Finding.of(Code.LEAK, message, bytes=round(total.slope))]
    others = series.others_gain()
    if verdict == "inconclusive":
        spread = size(total.spread) if total.is_bounded else "any amount"
        message = (
            f"Memory moved by {size(total.slope, signed=True)} a run, give or take {spread}. "
            "Use more --runs, or a quieter board."
        )
    elif others.low > FLOOR_BYTES:
        message = (
            f"Other processes grew by {size(others.slope)} a run. "
            "If the program talks to a service, that service may leak."
        )
    else:
        return "no-leak", []
    return "inconclusive", [Finding.of(Code.LEAK_INCONCLUSIVE, message)]


def _leak(series: _Series, gain: _SystemGain, verdict: LeakVerdict, growth: tuple[Growth, ...]) -> Leak:
    total = gain.total
    detectable = idle = None
    if total.is_bounded:
        detectable = round(FLOOR_BYTES + total.spread)
    if series.idle:
        idle = round(series.drift(series.used).slope)
    classic_gain = sum(_classic(segment[-1]) - _classic(segment[0]) for segment in series.runs)
    starts = itertools.accumulate(map(len, series.runs[:-1]), initial=0)
    return Leak(
        verdict=verdict,
        bytes_per_run=round(total.slope),
        runs=series.run_count,
        interval_bytes=total.rounded_interval(),
        detectable_bytes=detectable,
        two_point_bytes_per_run=round(classic_gain / series.run_count),
        idle_bytes_per_run=idle,
        measure=MEASURE,
        where=gain.where,
        in_process=growth,
        series=tuple(series.used(sample) for segment in series.runs for sample in segment),
        segments=tuple(starts),
    )


def _growth_finding(work: str, bytes_each: float, holder: str) -> Finding:
    each = "inference" if work == "inference" else "construct-init-destroy cycle"
    message = f"With each {each}, {bytes_each:,.0f} B more is held by {holder}."
    return Finding.of(Code.LEAK_IN_PROCESS, message, bytes=round(bytes_each))


def _growth_findings(growth: Sequence[Growth]) -> Iterator[Finding]:
    """One for each of the fastest sites, and then one for the rest of each kind of work."""
    for item in growth[:_MOST_GROWTH_FINDINGS]:
        place = " at ".join(filter(None, (item.site.function, item.site.source)))
        yield _growth_finding(item.work, item.bytes_each, place or "the process, at no known site")
    rest = growth[_MOST_GROWTH_FINDINGS:]
    for work in dict.fromkeys(item.work for item in rest):
        rates = [item.bytes_each for item in rest if item.work == work]
        yield _growth_finding(work, sum(rates), plural(len(rates), "other site"))


def _at_exit_finding(sites: Sequence[Site]) -> Finding:
    held = sum(site.bytes for site in sites)
    message = (
        f"{size(held)} is still allocated at exit, apart from the runtimes' own. "
        "The kernel takes it back, but a longer run may pile it up."
    )
    return Finding.of(Code.ALLOCATED_AT_EXIT, message, bytes=held)


def judge_leak(result: Result, readings: Sequence[Reading], growth: tuple[Growth, ...]) -> Result:
    """The result with the leak test's verdict. With no readings yet, it only notes the `growth` inside the process."""
    series = _Series(readings)
    if not series.runs:
        return replace(result, leak=Leak(verdict="inconclusive", bytes_per_run=0, runs=0, in_process=growth))
    gain = _gain(series)
    verdict, findings = _judge_system(series, gain)
    if growth:
        verdict = "leak"
        findings += _growth_findings(growth)
    if result.heap and result.heap.at_exit:
        findings.append(_at_exit_finding(result.heap.at_exit))
    boots = {reading.boot_id for reading in readings if reading.kind == "run"}
    if len(boots) > 1:
        message = "The board rebooted during the test; no trend is fitted across the reboot."
        findings.append(Finding.of(Code.BOARD_REBOOTED, message, severity="info"))
    return replace(result, leak=_leak(series, gain, verdict, growth)).adding(*findings)
