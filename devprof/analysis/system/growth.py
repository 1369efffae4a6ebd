"""Finds the rows of the board that keep growing during a watch, and when the board will be full."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.growth.rise import STRETCHES, Resolution, Rise, rise_of
from devprof.analysis.growth.series import joined
from devprof.analysis.growth.steady_growth import TOTAL_RESOLUTION, WARM_UP
from devprof.analysis.system.rows import Ledger
from devprof.base.units import KIB
from devprof.model import SteadyGrowth, SystemMemory, SystemRow, TimelinePoint
from devprof.model.verdicts import Figure, Verdict

_SHORTEST_WATCH_SECONDS = 4
# With fewer samples after the warm-up, two steps in a row would look steady.
_FEWEST_SAMPLES = 4
# Processes' shares and files' sizes are exact, while the kernel's counters lag.
_EXACT = Resolution(least_gain=192 * KIB, noise=128 * KIB)
_ALL, _SHARED = "all", "shared memory"


class Watched(NamedTuple):
    """The outcome of a watch: the board at its end, with the rate of each row that grows."""

    system: SystemMemory
    growth: SteadyGrowth


def _key(row: SystemRow, leader: int = 0) -> Hashable:
    return row.kind, row.name, leader


class Watch:
    """The samples of a watch, each cut down to the bytes that cannot be dropped, so that no cache looks like a leak."""

    def __init__(self) -> None:
        self.timeline: list[TimelinePoint] = []
        self._sizes: dict[Hashable, Counter[int]] = defaultdict(Counter)
        self._shared: dict[Hashable, Counter[int]] = defaultdict(Counter)

    def add(self, seconds: float, ledger: Ledger) -> None:
        """Adds the next sample, taken so many seconds after the first."""
        number, system = len(self.timeline), ledger.system
        point = TimelinePoint(seconds=seconds, rss_bytes=None, anonymous_bytes=None, heap_bytes=None)
        self.timeline.append(replace(point, in_use_bytes=system.in_use_bytes))
        self._sizes[_ALL][number] = system.in_use_bytes
        for row in system.rows:
            if row.is_in_use and row.kind != "process" and not row.unexplained:
                self._sizes[_key(row)][number] += row.bytes
            if row.kind == "ram-files":
                self._sizes[_SHARED][number] += row.bytes
        for group in ledger.groups:
            key = _key(group.row, group.leader)
            for process in group.members:
                self._sizes[key][number] += process.anonymous + process.swap
                self._shared[key][number] += process.shmem
                self._sizes[_SHARED][number] += process.shmem
                self._sizes[_ALL][number] -= process.files

    @property
    def _span(self) -> tuple[float, float]:
        end = self.timeline[-1].seconds
        return round(end * WARM_UP, 3), end

    def _rise(self, sizes: Counter[int], resolution: Resolution) -> Rise:
        series = [(point.seconds, sizes[number]) for number, point in enumerate(self.timeline)]
        return rise_of(joined(series), *self._span, resolution)

    def _rate(self, row: SystemRow, leader: int, *, shared_grows: bool) -> float | None:
        """Returns the bytes a second by which a row grows steadily, or None.

        Shared memory passes between files and processes as it is mapped, so it counts only if all of it grows.
        """
        key = _key(row, leader)
        sizes = self._sizes[key] + self._shared[key] if shared_grows else self._sizes[key]
        resolution = _EXACT if row.kind in ("process", "ram-files") else TOTAL_RESOLUTION
        if max(sizes.values(), default=0) < resolution.least_gain or (row.kind == "ram-files" and not shared_grows):
            return None
        rise = self._rise(sizes, resolution)
        return round(rise.bytes_per_second, 1) if rise.grows else None

    def _with_rates(self, last: Ledger) -> SystemMemory:
        shared_grows = self._rise(self._sizes[_SHARED], _EXACT).verdict is not Verdict.PASS
        leaders = {group.row: group.leader for group in last.groups}
        rows = [
            replace(row, bytes_per_second=self._rate(row, leaders.get(row, 0), shared_grows=shared_grows))
            for row in last.system.rows
        ]
        return replace(last.system, rows=tuple(rows))

    def outcome(self, last: Ledger) -> Watched:
        """Judges the watch. A row that grows steadily is growth, even while another gives as much back."""
        start, end = self._span
        count = sum(point.seconds >= start for point in self.timeline)
        growth = SteadyGrowth(verdict=Verdict.UNKNOWN.in_growth, from_seconds=start, to_seconds=end)
        if end < _SHORTEST_WATCH_SECONDS * 0.95:
            return Watched(
                last.system, replace(growth, doubt=f"it cannot be judged in under {_SHORTEST_WATCH_SECONDS} s")
            )
        too_few = f"the board gave only {len(self.timeline)} samples in that time"
        if count < _FEWEST_SAMPLES:
            return Watched(last.system, replace(growth, doubt=too_few))
        system, rise = self._with_rates(last), self._rise(self._sizes[_ALL], TOTAL_RESOLUTION)
        if not rise.grows and (rate := sum(row.bytes_per_second or 0 for row in system.rows)):
            rise = Rise(Figure.exact(rate * (end - start)), 0, rate)
        if rise.verdict is Verdict.PASS and count <= STRETCHES:
            rise = rise.in_doubt(too_few)
        rate = round(rise.bytes_per_second, 1)
        growth = replace(growth, verdict=rise.verdict.in_growth, measure="total", bytes_per_second=rate)
        if rise.grows:
            seconds = round((system.available_bytes or 0) / rate, 1)
            growth = replace(
                growth, resident_bytes_per_second=rate, seconds_until_full=seconds, limit="the board's memory"
            )
        elif rise.verdict is Verdict.PASS:
            growth = replace(growth, detectable_bytes_per_second=round(2 * rise.limit / (end - start), 1))
        else:
            growth = replace(growth, doubt=rise.gain.doubt)
        return Watched(system, growth)
