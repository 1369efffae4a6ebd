"""The leak test on a saved log, by whichever figures that holds."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.growth.leak import free_log, status_log
from devprof.analysis.reconcile.shortages import with_shortages
from devprof.base.text import feeding, log_lines
from devprof.errors import InputError
from devprof.formats.free import read_usages
from devprof.formats.kernel_log import KernelLog
from devprof.formats.process_status import StatusLog
from devprof.model import Result
from devprof.model.verdicts import Verdict

_WORST_FIRST = [verdict.in_leak for verdict in Verdict]


def leak_of_process(log: StatusLog, path: Path, runs: int | None) -> Result:
    """Judges two or more readings of one process. Without `runs`, each reading stands for a run."""
    readings = status_log.whole_readings(log, path)
    spacing = free_log.runs_between(len(readings), runs) if runs else 1
    return status_log.leak_from_readings(log, readings, spacing, path)


def _too_few(path: Path, *, has_table: bool, log: StatusLog) -> InputError:
    if log.damaged_line:
        return status_log.damage_error(log.damaged_line, path)
    hint = "Log `free`, /proc/meminfo or `grep Vm /proc/PID/status` before and after the runs."
    if not has_table and not status_log.resident_readings(log):
        return InputError(f"{path} holds no `free` or /proc/meminfo output, and no VmRSS line.", hint)
    found = "`free` output" if has_table else "reading of a process"
    return InputError(f"{path} holds only one {found}; a second one, from after the runs, is needed.", hint)


def _after_a_kill(result: Result) -> Result:
    """Returns the result without a pass, since a kill gives back whatever had leaked."""
    if result.leak is None or result.leak.verdict == Verdict.FAIL.in_leak:
        return result
    return replace(result, leak=replace(result.leak, verdict=Verdict.UNKNOWN.in_leak))


def leak_from_log(path: Path, runs: int, unit: int | None) -> Result:
    """Judges a log that spans so many `runs`. `unit`, in bytes, is for figures that do not name their own.

    Of the board's figures and a process's, those with the worse verdict count.
    """
    process, kernel = StatusLog(), KernelLog()
    tables = list(read_usages(feeding(log_lines(path), process.feed, kernel.feed)))
    results = [free_log.leak_from_tables(tables, path, runs, unit)] if len(tables) >= 2 else []
    if len(status_log.resident_readings(process)) >= 2:
        # Beside the board's figures, readings of several processes or at other times are only by the way.
        with contextlib.suppress(InputError) if results else contextlib.nullcontext():
            results.append(leak_of_process(process, path, runs))
    if not results:
        raise _too_few(path, has_table=bool(tables), log=process)
    result = min(results, key=lambda result: _WORST_FIRST.index(result.leak.verdict) if result.leak else 0)
    first_line = min([table.line for table in tables] + [reading.line for reading in process.readings])
    kills = [report for report in kernel.finish() if report.cause == "oom-killer" and report.line > first_line]
    return with_shortages(_after_a_kill(result), kills, (), None) if kills else result
