"""The leak test on saved `free` or /proc/meminfo output."""

import math
from pathlib import Path

from devprof.analysis.leak.system import FLOOR_BYTES, Verdict, decide
from devprof.analysis.leak.trend import Trend, fit
from devprof.base.text import log_lines
from devprof.base.units import GIB, KIB, MIB, plural, size
from devprof.errors import InputError
from devprof.formats.free import Table, read_tables
from devprof.model import Finding, Leak, Result

# A total in this range is taken as KiB when the log names no unit; outside it, MiB or bytes are as likely.
_PLAUSIBLE_KIB = range(48 * MIB // KIB, 200 * GIB // KIB)


def _one_series(tables: list[Table], path: Path) -> list[Table]:
    if len(tables) < 2:
        found = "only one `free` output" if tables else "no `free` or /proc/meminfo output"
        raise InputError(
            f"{path} holds {found}; a second one, from after the runs, is needed.",
            "Log `free` before and after the runs.",
        )
    from_meminfo = [table for table in tables if table.layout.startswith("meminfo")]
    if 2 * len(from_meminfo) == len(tables) >= 4:  # both were logged each time
        tables = from_meminfo
    first = tables[0]
    for table in tables:
        if table.layout != first.layout or (table.unit or first.unit) != (first.unit or table.unit):
            raise InputError(
                f"{path} mixes layouts or units: see lines {first.line} and {table.line}.",
                "Keep the output of one command.",
            )
        if table.total != first.total:
            raise InputError(
                f"The total memory differs between lines {first.line} and {table.line} of {path}.",
                "Keep the readings of one machine and one boot.",
            )
    return tables


def _unit(tables: list[Table], given: int | None, path: Path) -> tuple[float, str]:
    shown, total = next((table.unit for table in tables if table.unit), None), tables[0].total
    if given and not (tables[0].layout.startswith("meminfo") or tables[0].step > 1):
        return given, "given"
    # BusyBox without its desktop options ignores -m.
    if shown and (total is None or shown <= KIB or total * shown < 100 * GIB):
        return shown, "shown"
    if total is not None and (shown or round(total) not in _PLAUSIBLE_KIB):
        raise InputError(
            f"{path} does not show its unit for certain, and its total of {total:,.0f} could be in more than one.",
            "Give --unit B, KiB or MiB.",
        )
    return KIB, "assumed"


def _spacing(snapshots: int, runs: int) -> int:
    """The runs between two snapshots."""
    if runs % (snapshots - 1) == 0:
        return runs // (snapshots - 1)
    if runs % snapshots == 0:
        return runs // snapshots
    raise InputError(
        f"{snapshots} snapshots cannot be spread evenly over {runs} runs.",
        "Check --runs, or keep just the first and the last snapshot.",
    )


def leak_from_log(path: Path, runs: int, unit: int | None) -> Result:
    tables = _one_series(list(read_tables(log_lines(path))), path)
    scale, source = _unit(tables, unit, path)
    spacing = _spacing(len(tables), runs)
    covered = spacing * (len(tables) - 1)
    used = [table.used * scale for table in tables]
    each = fit([used])
    trend = Trend(each.slope / spacing, each.spread / spacing)
    floor = max(FLOOR_BYTES, max(table.step for table in tables) * scale / covered)
    findings = [
        Finding(
            code="log-read",
            message=(
                f"Read {len(tables)} snapshots, {plural(spacing, 'run')} apart. Memory in use is {tables[0].measure}."
            ),
        )
    ]
    if source == "assumed":
        findings.append(
            Finding(code="unit-assumed", message="The log names no unit, so KiB is assumed; --unit changes that.")
        )
    verdict: Verdict = decide(trend, floor)
    if len(tables) == 2:
        verdict = "leak" if trend.slope > floor else "no-leak"
        message = "Two samples give no interval: whatever else the machine did in between is in this figure too."
        findings.append(Finding(code="two-samples", severity="warning", message=message))
    doubt = f"Memory moved by {size(trend.slope, signed=True)} a run, but too unevenly to call it a trend."
    if verdict == "leak" and not tables[0].knows_cache:
        verdict, doubt = (
            "inconclusive",
            "This `free` does not show the page cache, which may be all that grew. Log /proc/meminfo instead.",
        )
    elif verdict == "no-leak" and floor > MIB:
        verdict, doubt = (
            "inconclusive",
            f"The figures are rounded so coarsely that {size(floor)} a run would not show. Log `free -k` instead.",
        )
    if verdict == "leak":
        findings.append(
            Finding(
                code="leak",
                severity="error",
                message=f"Each run leaves {trend.slope / KIB:,.0f} KiB behind.",
                bytes=round(trend.slope),
            )
        )
    elif verdict == "inconclusive":
        findings.append(Finding(code="leak-inconclusive", severity="warning", message=doubt))
    finite = math.isfinite(trend.spread)
    leak = Leak(
        verdict=verdict,
        bytes_per_run=round(trend.slope),
        runs=covered,
        interval_bytes=(round(trend.low), round(trend.high)) if finite else None,
        detectable_bytes=round(floor + (trend.spread if finite else 0)),
        two_point_bytes_per_run=round((used[-1] - used[0]) / covered),
        measure=tables[0].measure,
        series=tuple(map(round, used)),
        segments=(0,),
    )
    return Result(program=path.name, leak=leak).adding(*findings)
