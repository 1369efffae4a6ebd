"""The measures that a leak test takes of the board's memory between runs, and their trends."""

import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from devprof.analysis.growth.trend import Trend, fit_trend
from devprof.capture.evidence import Reading, ReadingKind, Sample
from devprof.capture.leak_records import FREE_HUGE_PAGES

# What `SampleSeries.used` counts, for people.
USED_IN_WORDS = "MemTotal less free memory (per-CPU lists included), page cache, reclaimable slab and other processes"
# A field that is added to a sample's meminfo: what other processes have lost to swap since its segment began.
_OTHERS_IN_SWAP = "OthersInSwap"
# Each sample must have the first of these, and those of the others that any sample has.
_ESSENTIAL_FIELDS = ("MemTotal", "MemFree")
_COUNTED_FIELDS = ("Cached", "Shmem", "AnonPages", "SReclaimable", "SUnreclaim", "SwapTotal", "SwapFree")

Measure = Callable[[Sample], int]


def meminfo_sum(sample: Sample, *names: str) -> int:
    """Returns the bytes of these fields of /proc/meminfo together. A field that the kernel lacks counts as 0."""
    return sum(sample.meminfo.get(name, 0) for name in names)


def shared_memory(sample: Sample) -> int:
    """Returns the bytes of shared memory and files in RAM. The kernel counts those on ramfs as unevictable."""
    return meminfo_sum(sample, "Shmem") + max(0, meminfo_sum(sample, "Unevictable") - meminfo_sum(sample, "Mlocked"))


def unreclaimable_slab(sample: Sample) -> int:
    """Returns the bytes of the kernel's objects that it cannot drop."""
    return meminfo_sum(sample, "SUnreclaim")


def classic_used(sample: Sample) -> int:
    """Returns the bytes in use as the old `free` counts them: less buffers and cache."""
    return meminfo_sum(sample, "MemTotal") - meminfo_sum(sample, "MemFree", "Buffers", "Cached")


def _process_overhead(sample: Sample) -> int:
    return meminfo_sum(sample, "PageTables", "KernelStack")


def swap_slots(sample: Sample) -> int:
    """Returns the bytes of swap that are taken."""
    return meminfo_sum(sample, "SwapTotal") - meminfo_sum(sample, "SwapFree")


def _swapped(sample: Sample) -> int:
    """Returns the bytes that are only in swap. A page that is in RAM as well is counted there."""
    return swap_slots(sample) - meminfo_sum(sample, "SwapCached")


def _others_in_swap(start: Sample, sample: Sample) -> int:
    """Returns the bytes that other processes have moved to swap since `start`; negative if they took them back.

    The kernel does not say whose pages are in swap. They are theirs as far as their RAM fell while swap filled.
    """
    lost = (meminfo_sum(start, "AnonPages") - start.stray_bytes) - (
        meminfo_sum(sample, "AnonPages") - sample.stray_bytes
    )
    swap_gains = [measure(sample) - measure(start) for measure in (swap_slots, _swapped)]
    if lost > 0:
        return min(lost, max(0, *swap_gains))
    return max(lost, min(0, *swap_gains))


def swapped_by_job(sample: Sample) -> int:
    """Returns the bytes in swap, less what other processes have moved there since the sample's segment began."""
    return _swapped(sample) - meminfo_sum(sample, _OTHERS_IN_SWAP)


def _with_others_in_swap(segment: list[Sample]) -> list[Sample]:
    return [
        replace(sample, meminfo=sample.meminfo | {_OTHERS_IN_SWAP: _others_in_swap(segment[0], sample)})
        for sample in segment
    ]


def _segments(readings: Sequence[Reading], start: ReadingKind, rest: ReadingKind) -> list[list[Sample]]:
    """Returns the samples of each unbroken stretch: a reading of the kind `start`, and some of the kind `rest`."""
    segments: list[list[Sample]] = []
    for reading in readings:
        if reading.kind == start:
            segments.append([reading.sample])
        elif reading.kind == rest and segments:
            segments[-1].append(reading.sample)
    return [_with_others_in_swap(segment) for segment in segments if len(segment) > 1]


def _fit(segments: list[list[Sample]], measure: Measure) -> Trend:
    return fit_trend([[measure(sample) for sample in segment] for segment in segments])


def _period(segments: list[list[Sample]]) -> float:
    """Returns the milliseconds from one sample to the next."""
    return _fit(segments, lambda sample: round(sample.seconds * 1000)).slope


class SampleSeries:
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

    def missing_fields(self) -> list[str]:
        """Returns the fields that no verdict can do without, and that some sample of the runs lacks."""
        samples = [sample for segment in self.runs for sample in segment]
        needed = {
            *_ESSENTIAL_FIELDS,
            *(name for sample in samples for name in sample.meminfo if name in _COUNTED_FIELDS),
        }
        return sorted(name for name in needed if any(name not in sample.meminfo for sample in samples))

    def drift(self, measure: Measure) -> Trend:
        """Returns the bytes that the idle board gains in the time of one run."""
        scale = self._idle_periods_per_run
        if not scale:
            return Trend(0, 0)
        idle = _fit(self.idle, measure)
        return Trend(idle.slope * scale, idle.spread * scale)

    def trend(self, measure: Measure) -> Trend:
        """Returns the bytes gained with each run, less the idle board's drift if that is certain."""
        runs, drift = _fit(self.runs, measure), self.drift(measure)
        if drift.low > 0:
            return Trend(runs.slope - drift.slope, math.hypot(runs.spread, drift.spread), runs.climbs)
        return runs

    def left_behind(self, sample: Sample) -> int:
        """Returns the bytes of the processes that the program left running."""
        if self._leaves_processes:
            return sample.stray_bytes + _process_overhead(sample)
        return sample.stray_bytes

    def others(self, sample: Sample) -> int:
        """Returns the bytes of the processes that are neither devprof's nor the program's."""
        anonymous = meminfo_sum(sample, "AnonPages", _OTHERS_IN_SWAP)
        return anonymous + _process_overhead(sample) - sample.own_bytes - self.left_behind(sample)

    def others_gain(self) -> Trend:
        """Returns the bytes that the other processes gain with each run.

        That is the lesser of their gain with and without swap, since a move to or from swap shows in only one.
        """
        in_ram = self.trend(lambda sample: self.others(sample) - meminfo_sum(sample, _OTHERS_IN_SWAP))
        return min(in_ram, self.trend(self.others), key=lambda trend: trend.low)

    def used(self, sample: Sample) -> int:
        """Returns the bytes in use that the verdict is about."""
        kept = (
            classic_used(sample)
            - sample.per_cpu_free_bytes
            + shared_memory(sample)
            - meminfo_sum(sample, "SReclaimable", FREE_HUGE_PAGES)
        )
        # Swap that is compressed in RAM counts once, at its full size.
        compressed = max(sample.compressed_bytes, meminfo_sum(sample, "Zswap"))
        return kept - compressed + _swapped(sample) - sample.own_bytes - self.others(sample)
