"""The leak test on saved readings of one process's /proc/PID/status."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from devprof.analysis.growth.leak.system import FLOOR_BYTES, PRECISION_BYTES
from devprof.analysis.growth.trend import Trend, fit_trend
from devprof.base.units import KIB, plural, size
from devprof.errors import InputError
from devprof.formats.process_status import StatusLog, StatusReading
from devprof.model import Code, Finding, Leak, Result
from devprof.model.verdicts import Figure, Verdict, judge, worst

# The kernel updates a process's counters in batches of 64 pages, so they may lag by this much.
_COUNTER_LAG_BYTES = 256 * KIB
# A smaller gain in all may be a few pages of stack or buffers.
_LEAST_GAIN_BYTES = 32 * KIB
# From so many readings on, the first quarter is left out as the warm-up.
_READINGS_FOR_WARM_UP = 8
# What may grow beside the figure that is judged, and why that leaves the verdict open.
_OTHER_FIGURES = {
    "VmRSS": "That is pages of files, or a driver's buffers.",
    "VmSize": "That may be threads that are never joined, or mappings that are never released.",
}


class _Watch(NamedTuple):
    """The bytes of one figure after the warm-up, in a segment for each life of the process."""

    segments: list[list[int]]

    @property
    def steps(self) -> list[int]:
        return [after - before for segment in self.segments for before, after in itertools.pairwise(segment)]

    @property
    def trend(self) -> Trend:
        """The bytes gained from one reading to the next."""
        return fit_trend(self.segments)

    @property
    def swing(self) -> int:
        """The bytes of the deepest fall, behind which as much growth could hide."""
        highs = (zip(itertools.accumulate(segment, max), segment, strict=True) for segment in self.segments)
        return max(high - value for high, value in itertools.chain(*highs))

    @property
    def gain(self) -> int:
        """The bytes by which the later readings lie above the earlier: in their lows, their highs or at the end."""
        values = self.segments[-1]
        early, late = values[: max(1, len(values) // 2)], values[len(values) // 2 :]
        return max(min(late) - min(early), max(late) - max(early), values[-1] - values[0] - self.swing)

    @property
    def grows(self) -> bool:
        """Whether the figure rose steadily, and still did in the last third of the readings."""
        steps, trend = self.steps, self.trend
        if not trend.is_bounded:  # two readings give no interval to go by
            return trend.slope > _COUNTER_LAG_BYTES
        still_rises = sum(steps[-math.ceil(len(steps) / 3) :]) > 0
        return trend.low > 0 and still_rises and sum(steps) >= _LEAST_GAIN_BYTES


def resident_readings(log: StatusLog) -> list[StatusReading]:
    """Returns the readings that have a figure of resident memory."""
    return [reading for reading in log.readings if "VmRSS" in reading.sizes or "RssAnon" in reading.sizes]


def damage_error(line: int, path: Path) -> InputError:
    """Returns the error for a line with a size that cannot be read."""
    message = f"Line {line} of {path} has a size that is not in kB, as /proc/PID/status gives it."
    return InputError(message, "Mend or delete the line, or log the lines of that file as they are.")


def whole_readings(log: StatusLog, path: Path) -> list[StatusReading]:
    """Returns the readings of resident memory, less a first or last one that is cut. They must be of one process."""
    readings = resident_readings(log)
    if log.damaged_line and log.damaged_line < readings[-1].line:
        raise damage_error(log.damaged_line, path)
    for end in (-1, 0):
        if len(readings) > 2 and readings[end].sizes.keys() < readings[1].sizes.keys():
            del readings[end]
    lives = [pid for pid, _ in itertools.groupby(reading.pid for reading in readings)]
    if len(set(lives)) < len(lives) or len(lives) == len(readings):
        message = f"{path} holds readings of several processes, such as {lives[0]} and {lives[1]}."
        raise InputError(message, "Keep those of one process.")
    return readings


def _shown(readings: Sequence[StatusReading], *fields: str) -> list[str]:
    """Returns those of the fields that every reading has."""
    return [field for field in fields if all(field in reading.sizes for reading in readings)]


def _judged_fields(readings: Sequence[StatusReading], path: Path) -> list[str]:
    """Returns the fields whose sum is judged. Pages of files come and go, so they are left out where that can be."""
    resident = _shown(readings, "RssAnon", "RssShmem")
    if "RssAnon" not in resident:
        resident = _shown(readings, "VmRSS")
    if not resident:
        raise InputError(f"Some readings in {path} have VmRSS, and others only RssAnon.", "Keep those of one loop.")
    return resident + _shown(readings, "VmSwap")


def _lives(readings: Sequence[StatusReading], fields: Sequence[str]) -> list[list[int]]:
    """Returns the sum of some fields at each reading, for each pid in turn."""
    lives = itertools.groupby(readings, key=lambda reading: reading.pid)
    return [[sum(reading.sizes[field] for field in fields) for reading in life] for _, life in lives]


def _watch(lives: list[list[int]]) -> _Watch:
    return _Watch([life[len(life) // 4 :] if len(life) >= _READINGS_FOR_WARM_UP else life for life in lives])


def _level(watch: _Watch) -> Verdict:
    """Passes a figure whose gain is within its own swing. One that is not may still level off."""
    rises, falls = (sum(sign * step > 0 for step in watch.steps) for sign in (1, -1))
    # A figure that mostly rises, and now and then drops, is as a leak between restarts.
    is_sawtooth = rises > max(2, 3 * falls)
    noise = max(FLOOR_BYTES, min(watch.swing, _COUNTER_LAG_BYTES))
    return judge(Figure(watch.gain, -math.inf, math.inf if is_sawtooth or watch.grows else watch.gain), noise)


def _doubts(
    log: StatusLog, readings: Sequence[StatusReading], watch: _Watch, detectable: float
) -> Iterator[tuple[Verdict, str]]:
    """Yields the verdict on each thing that could hide a leak, with what to say if it is no pass."""
    if len(watch.segments) > 1:
        yield Verdict.UNKNOWN, "The process was restarted, which gave its memory back. Log one life of it."
    if log.gone_line and log.gone_line > readings[0].line:
        yield Verdict.UNKNOWN, f"The process had ended by line {log.gone_line}, and the log does not show why."
    yield _level(watch), "Memory rose, but not steadily, and may or may not level off. Log more runs."
    for field in _shown(readings, *_OTHER_FIGURES):
        yield _level(_watch(_lives(readings, [field]))), f"{field} rose. {_OTHER_FIGURES[field]}"
    if not _shown(readings, "VmSwap") and any(reading.sizes.get("VmSwap") for reading in readings):
        yield Verdict.UNKNOWN, "Swap is in use, but some readings do not show it. Log VmSwap each time."
    message = f"A leak of {size(detectable)} a run would not have shown in these readings. Log more runs."
    yield judge(Figure(None, 0, detectable), PRECISION_BYTES), message


def _caveats(readings: Sequence[StatusReading], fields: Sequence[str], spacing: int) -> list[Finding]:
    message = (
        f"Read {len(readings):,} readings of one process, {plural(spacing, 'run')} apart. Its memory is "
        f"{' plus '.join(fields)}, so what drivers, the kernel or other processes hold for it is not seen."
    )
    if "VmSwap" not in fields:
        message += " Nor is swap."
    findings = [Finding.of(Code.LOG_READ, message)]
    if len(readings) == 2:
        message = "Two samples give no interval, and the process's warm-up may be in this figure too."
        findings.append(Finding.of(Code.TWO_SAMPLES, message))
    return findings


def leak_from_readings(log: StatusLog, readings: Sequence[StatusReading], spacing: int, path: Path) -> Result:
    """Judges the `readings` of a log, which are `spacing` runs apart."""
    fields = _judged_fields(readings, path)
    lives = _lives(readings, fields)
    watch, runs = _watch(lives), spacing * (len(readings) - 1)
    trend = Trend(watch.trend.slope / spacing, watch.trend.spread / spacing)
    # Halves are compared, so growth must show within half of the readings.
    detectable = 2 * (_COUNTER_LAG_BYTES + watch.swing) / (spacing * len(watch.steps))
    if watch.grows:
        verdict = judge(Figure.exact(trend.slope), 0)
        message = f"The process gains {size(trend.slope)} with each run."
        findings = [Finding.of(Code.LEAK, message, bytes=round(trend.slope))]
    else:
        doubts = list(_doubts(log, readings, watch, detectable))
        verdict = worst(one for one, _ in doubts)
        findings = [Finding.of(Code.LEAK_INCONCLUSIVE, text) for one, text in doubts if one is not Verdict.PASS][:1]
    series = tuple(itertools.chain(*lives))
    leak = Leak(
        verdict=verdict.in_leak,
        bytes_per_run=round(trend.slope),
        runs=runs,
        interval_bytes=trend.rounded_interval(),
        detectable_bytes=round(detectable),
        two_point_bytes_per_run=round((series[-1] - series[0]) / runs),
        measure=" plus ".join(fields),
        series=series,
        segments=tuple(itertools.accumulate(map(len, lives[:-1]), initial=0)),
    )
    return Result(program=path.name, leak=leak).adding(*_caveats(readings, fields, spacing), *findings)
