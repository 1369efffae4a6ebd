"""The leak test on saved `free` or /proc/meminfo output."""

from pathlib import Path
from typing import NamedTuple

from devprof.analysis.leak.system import FLOOR_BYTES, LeakVerdict, decide
from devprof.analysis.leak.trend import Trend, fit
from devprof.base.text import log_lines
from devprof.base.units import GIB, KIB, MIB, plural, size
from devprof.errors import InputError
from devprof.formats.free import Usage, read_usages
from devprof.model import Finding, Leak, Result

# A total in this range is taken as KiB when the log names no unit; outside it, MiB or bytes are as likely.
_PLAUSIBLE_KIB = range(48 * MIB // KIB, 200 * GIB // KIB)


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


def _read_series(path: Path) -> list[Usage]:
    """The log's snapshots: two or more, of one layout and one machine."""
    usages = list(read_usages(log_lines(path)))
    if len(usages) < 2:
        found = "only one `free` output" if usages else "no `free` or /proc/meminfo output"
        message = f"{path} holds {found}; a second one, from after the runs, is needed."
        raise InputError(message, "Log `free` before and after the runs.")
    from_meminfo = [usage for usage in usages if usage.is_meminfo]
    both_logged_each_time = len(from_meminfo) >= 2 and len(usages) == 2 * len(from_meminfo)
    if both_logged_each_time:
        usages = from_meminfo
    for usage in usages[1:]:
        _check_alike(usages[0], usage, path)
    return usages


def _is_believable(unit: float, total: float | None) -> bool:
    """Whether the total can be in the unit that the command asked for. BusyBox may be built to ignore -m."""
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


def _spacing(snapshots: int, runs: int) -> int:
    """The runs between two snapshots."""
    if runs % (snapshots - 1) == 0:
        return runs // (snapshots - 1)
    if runs % snapshots == 0:
        return runs // snapshots
    message = f"{snapshots} snapshots cannot be spread evenly over {runs} runs."
    raise InputError(message, "Check --runs, or keep just the first and the last snapshot.")


def _caveats(usages: list[Usage], unit: _LogUnit, spacing: int) -> list[Finding]:
    """How the log was read, and what it cannot show."""
    message = f"Read {len(usages)} snapshots, {plural(spacing, 'run')} apart. Memory in use is {usages[0].measure}."
    findings = [Finding(code="log-read", message=message)]
    if unit.assumed:
        message = "The log names no unit, so KiB is assumed; --unit changes that."
        findings.append(Finding(code="unit-assumed", message=message))
    if len(usages) == 2:
        message = "Two samples give no interval: whatever else the machine did in between is in this figure too."
        findings.append(Finding(code="two-samples", severity="warning", message=message))
    return findings


def _judge(usages: list[Usage], trend: Trend, floor: float) -> tuple[LeakVerdict, list[Finding]]:
    """The verdict, and the finding that explains it. `trend` and `floor` are in bytes a run."""
    verdict = decide(trend, floor)
    if len(usages) == 2:  # there is no interval to go by
        verdict = "leak" if trend.slope > floor else "no-leak"
    if verdict == "leak":
        if usages[0].knows_cache:
            message = f"Each run leaves {trend.slope / KIB:,.0f} KiB behind."
            return verdict, [Finding(code="leak", severity="error", message=message, bytes=round(trend.slope))]
        doubt = "This `free` does not show the page cache, which may be all that grew. Log /proc/meminfo instead."
    elif verdict == "no-leak":
        if floor <= MIB:
            return verdict, []
        doubt = f"The figures are rounded so coarsely that {size(floor)} a run would not show. Log `free -k` instead."
    else:
        doubt = f"Memory moved by {size(trend.slope, signed=True)} a run, but too unevenly to call it a trend."
    return "inconclusive", [Finding(code="leak-inconclusive", severity="warning", message=doubt)]


def leak_from_log(path: Path, runs: int, unit: int | None) -> Result:
    """The verdict on a log that spans `runs` runs. `unit`, in bytes, is for figures that do not name their own."""
    usages = _read_series(path)
    log_unit = _unit(usages, unit, path)
    spacing = _spacing(len(usages), runs)
    runs_covered = spacing * (len(usages) - 1)
    used = [usage.used * log_unit.bytes for usage in usages]
    per_snapshot = fit([used])
    trend = Trend(per_snapshot.slope / spacing, per_snapshot.spread / spacing)
    rounding = max(usage.step for usage in usages) * log_unit.bytes
    floor = max(FLOOR_BYTES, rounding / runs_covered)
    verdict, findings = _judge(usages, trend, floor)
    detectable = floor
    if trend.is_bounded:
        detectable += trend.spread
    leak = Leak(
        verdict=verdict,
        bytes_per_run=round(trend.slope),
        runs=runs_covered,
        interval_bytes=trend.rounded_interval(),
        detectable_bytes=round(detectable),
        two_point_bytes_per_run=round((used[-1] - used[0]) / runs_covered),
        measure=usages[0].measure,
        series=tuple(map(round, used)),
        segments=(0,),
    )
    return Result(program=path.name, leak=leak).adding(*_caveats(usages, log_unit, spacing), *findings)
