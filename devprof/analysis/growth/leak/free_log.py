"""The leak test on saved `free` or /proc/meminfo output."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from devprof.analysis.growth.leak.system import FLOOR_BYTES, PRECISION_BYTES, SHARED_FLOOR_BYTES, shares_of_gain
from devprof.analysis.growth.trend import Trend, fit_trend
from devprof.base.units import GIB, KIB, MIB, plural, size
from devprof.errors import InputError
from devprof.formats.free import Usage
from devprof.model import Code, Finding, Leak, Result, Share
from devprof.model.verdicts import Figure, Verdict, judge

# A total in this range is taken as KiB when the log names no unit; outside it, MiB or bytes are as likely.
_PLAUSIBLE_KIB = range(48 * MIB // KIB, 200 * GIB // KIB)
# Where memory may go, by the field of /proc/meminfo that shows it.
_PLACES = {"Shmem": "shared memory or tmpfs files", "SUnreclaim": "kernel slab", "AnonPages": "processes"}
# From this share of the memory on, the kernel may be dropping its page cache to make room.
_NEARLY_FULL = 0.8


class _LogUnit(NamedTuple):
    """The unit of a log's figures, and whether it is only a guess."""

    bytes: float
    assumed: bool = False


def _check_alike(first: Usage, other: Usage, path: Path) -> None:
    units_differ = first.unit is not None and other.unit is not None and first.unit != other.unit
    if other.layout != first.layout or units_differ:
        message = f"{path} mixes layouts or units: see lines {first.line} and {other.line}."
        raise InputError(message, "Keep the output of one command.")
    if other.total != first.total:
        message = f"The total memory differs between lines {first.line} and {other.line} of {path}."
        raise InputError(message, "Keep the readings of one machine and one boot.")


def _series(tables: Sequence[Usage], path: Path) -> list[Usage]:
    """Returns the log's snapshots, which must be of one layout and one machine."""
    usages = sorted(tables, key=lambda usage: usage.line)
    from_meminfo = [usage for usage in usages if usage.is_meminfo]
    both_logged_each_time = len(from_meminfo) >= 2 and len(usages) == 2 * len(from_meminfo)
    if both_logged_each_time:
        usages = from_meminfo
    for usage in usages[1:]:
        _check_alike(usages[0], usage, path)
    return usages


def _is_believable(unit: float, total: float | None) -> bool:
    """Says whether the total can be in the unit that the command asked for. BusyBox may be built to ignore -m."""
    return total is None or unit <= KIB or total * unit < 100 * GIB


def _unit(usages: list[Usage], given: int | None, path: Path) -> _LogUnit:
    first = usages[0]
    figures_name_their_unit = first.is_meminfo or first.step > 1
    if given and not figures_name_their_unit:
        return _LogUnit(given)
    shown = next((usage.unit for usage in usages if usage.unit), None)
    if shown and _is_believable(shown, first.total):
        return _LogUnit(shown)
    if first.total is None or (not shown and round(first.total) in _PLAUSIBLE_KIB):
        return _LogUnit(KIB, assumed=True)
    total = f"{first.total:,.0f}"
    message = f"{path} does not show its unit for certain, and its total of {total} could be in more than one."
    raise InputError(message, "Give --unit B, KiB or MiB.")


def runs_between(snapshots: int, runs: int) -> int:
    """Returns the number of runs between two snapshots."""
    if runs % (snapshots - 1) == 0:
        return runs // (snapshots - 1)
    if runs % snapshots == 0:
        return runs // snapshots
    message = f"{snapshots} snapshots cannot be spread evenly over {runs} runs."
    raise InputError(message, "Check --runs, or keep just the first and the last snapshot.")


class _LoggedMemory:
    """Memory in use at each snapshot of a log, in bytes. Swap is a part of it if every snapshot shows swap."""

    def __init__(self, usages: list[Usage], unit: float, spacing: int) -> None:
        self._usages, self._unit, self.spacing = usages, unit, spacing
        self.runs = spacing * (len(usages) - 1)
        self.knows_cache = usages[0].knows_cache
        self.is_nearly_full = any(usage.total and usage.used > _NEARLY_FULL * usage.total for usage in usages)
        swaps = [usage.swap for usage in usages if usage.swap]
        self.shows_swap = len(swaps) == len(usages)
        self.lacks_some_swap = not self.shows_swap and any(swap.used for swap in swaps)
        self._swapped = [swap.used * unit for swap in swaps] if self.shows_swap else [0.0] * len(usages)
        self.used = [usage.used * unit + swapped for usage, swapped in zip(usages, self._swapped, strict=True)]
        self.measure = usages[0].measure
        if any(self._swapped):
            self.measure += ", plus swap in use"
        # How far apart two figures may be printed although they are the same.
        self.rounding = max(usage.step for usage in usages) * unit
        if len(set(self._swapped)) > 1:
            self.rounding += max(swap.step for swap in swaps) * unit

    def trend(self, series: Sequence[float]) -> Trend:
        """Returns the trend of one figure of each snapshot, in bytes a run."""
        per_snapshot = fit_trend([series])
        return per_snapshot._replace(slope=per_snapshot.slope / self.spacing, spread=per_snapshot.spread / self.spacing)

    @property
    def moves_beyond_rounding(self) -> bool:
        # In whole bytes, since tenths of a GiB are not exact as floats.
        return round(max(self.used) - min(self.used)) > round(self.rounding) + 1

    def trend_of(self, field: str) -> Trend | None:
        """Returns the trend of a field of /proc/meminfo, or None if a snapshot lacks it."""
        if not all(field in usage.fields for usage in self._usages):
            return None
        return self.trend([usage.fields[field] * self._unit for usage in self._usages])

    def where(self) -> tuple[Share, ...]:
        """Returns the places that the gain went to, as far as the log shows them."""
        total = self.trend(self.used).slope
        places = {name: gain.slope for field, name in _PLACES.items() if (gain := self.trend_of(field))}
        if any(self._swapped):
            places["swap"] = self.trend(self._swapped).slope
        cma_freed = self.trend_of("CmaFree")
        if not places and cma_freed is None:
            return ()
        return shares_of_gain(total, places, None if cma_freed is None else -cma_freed.slope)


def _caveats(memory: _LoggedMemory, unit: _LogUnit) -> list[Finding]:
    """Returns the findings on how the log was read, and on what it cannot show."""
    count = len(memory.used)
    message = f"Read {count} snapshots, {plural(memory.spacing, 'run')} apart. Memory in use is {memory.measure}."
    if not memory.shows_swap:
        message += " Swap is not shown each time, so it is not counted."
    findings = [Finding.of(Code.LOG_READ, message)]
    if unit.assumed:
        message = "The log names no unit, so KiB is assumed; --unit changes that."
        findings.append(Finding.of(Code.UNIT_ASSUMED, message))
    if count == 2:
        message = "Two samples give no interval: whatever else the machine did in between is in this figure too."
        findings.append(Finding.of(Code.TWO_SAMPLES, message))
    return findings


def _why_inconclusive(memory: _LoggedMemory, verdict: Verdict, trend: Trend, floor: float) -> str | None:
    """Returns why the log cannot bear out `verdict`, or None if it can."""
    may_hide_a_leak = trend.slope > FLOOR_BYTES and trend.slope + floor > PRECISION_BYTES
    if may_hide_a_leak and not memory.moves_beyond_rounding:
        return (
            f"Memory grew by one step of the figures' rounding, {size(memory.rounding)}, which may be a single page "
            "or twice the step. Log `free -k` instead."
        )
    if verdict is Verdict.UNKNOWN:
        return f"Memory moved by {size(trend.slope, signed=True)} a run, but too unevenly to call it a trend."
    if verdict is Verdict.FAIL:
        if memory.knows_cache:
            return None
        return "This `free` does not show the page cache, which may be all that grew. Log /proc/meminfo instead."
    if not memory.knows_cache and memory.is_nearly_full:
        return "This `free` does not show the page cache, which a leak may have pushed out. Log /proc/meminfo instead."
    if (shared := memory.trend_of("Shmem")) and shared.verdict(SHARED_FLOOR_BYTES, math.inf) is Verdict.FAIL:
        return f"Shared memory or tmpfs files grew by {size(shared.slope)} a run, although memory in use did not."
    if floor > MIB:
        return f"The figures are rounded so coarsely that {size(floor)} a run would not show. Log `free -k` instead."
    if memory.lacks_some_swap:
        return "Swap is in use, but some snapshots do not show it, and a leak may have gone there. Log whole tables."
    return None


def _judge(memory: _LoggedMemory, trend: Trend, floor: float) -> tuple[Verdict, list[Finding]]:
    """Returns the verdict, and the finding that explains it. `trend` and `floor` are in bytes a run."""
    verdict = trend.verdict(floor, PRECISION_BYTES)
    if not trend.is_bounded:  # two snapshots give no interval to go by
        verdict = judge(Figure.exact(trend.slope), floor)
    if verdict is Verdict.FAIL and not memory.moves_beyond_rounding:
        verdict = judge(Figure(trend.slope, 0, trend.slope + floor), PRECISION_BYTES)
    if reason := _why_inconclusive(memory, verdict, trend, floor):
        return Verdict.UNKNOWN, [Finding.of(Code.LEAK_INCONCLUSIVE, reason)]
    if verdict is Verdict.PASS:
        return verdict, []
    message = f"Each run leaves {trend.slope / KIB:,.0f} KiB behind"
    if where := memory.where():
        message += f", most of it in: {where[0].name}"
    return verdict, [Finding.of(Code.LEAK, message + ".", bytes=round(trend.slope))]


def leak_from_tables(tables: Sequence[Usage], path: Path, runs: int, unit: int | None) -> Result:
    """Judges two or more tables that span so many `runs`. `unit`, in bytes, is for figures that name none."""
    usages = _series(tables, path)
    log_unit = _unit(usages, unit, path)
    memory = _LoggedMemory(usages, log_unit.bytes, runs_between(len(usages), runs))
    trend = memory.trend(memory.used)
    floor = max(FLOOR_BYTES, memory.rounding / memory.runs)
    verdict, findings = _judge(memory, trend, floor)
    detectable = floor
    if trend.is_bounded:
        detectable += trend.spread
    leak = Leak(
        verdict=verdict.in_leak,
        bytes_per_run=round(trend.slope),
        runs=memory.runs,
        interval_bytes=trend.rounded_interval(),
        detectable_bytes=round(detectable),
        two_point_bytes_per_run=round((memory.used[-1] - memory.used[0]) / memory.runs),
        measure=memory.measure,
        where=memory.where(),
        series=tuple(map(round, memory.used)),
        segments=(0,),
    )
    return Result(program=path.name, leak=leak).adding(*_caveats(memory, log_unit), *findings)
