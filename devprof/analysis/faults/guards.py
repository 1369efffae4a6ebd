"""The guard passes of --deep: when they run, and what they did and did not check."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.faults.overruns import most_telling, overrun_finding, read_overruns
from devprof.base.text import listing
from devprof.base.units import plural
from devprof.capture.folder import ExecutionFolder, SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.records import AllocRecord, GuardRecord, MalformedRecord
from devprof.model import Code, Finding, Result

# For the side of each buffer that lies against a guard page, the folder of that pass.
PASSES = {"end": "guard-end", "start": "guard-start"}


class _GuardPass(NamedTuple):
    name: str
    saved: SavedExecution
    capture: Capture


def why_not_run(first: Result, saved: SavedExecution) -> str | None:
    """None if guard passes should follow the `first` one. They do after a crash, which they may explain."""
    if first.error or first.status not in ("ok", "failed", "crashed"):
        return "the measured run was cut short"
    allocations = Capture.parse(saved.evidence.capture).all(AllocRecord)
    if all(record.kind == "temporary" for record in allocations):
        return "guard pages need buffers that the hooks know by name, in a project that devprof builds"
    return None


def _ran_through(guarded: _GuardPass, first: Result) -> bool:
    ending = guarded.saved.evidence.ending
    if ending is None or first.run is None or not guarded.capture.finished("run"):
        return False
    if first.run.stopped:
        return ending.timed_out
    if guarded.capture.end is None:
        return False
    if first.status == "crashed":
        return ending.exit_status == 0
    return ending.exit_status in (0, first.run.exit_status)


def _lacks_records(guarded: _GuardPass) -> bool:
    capture = guarded.capture
    was_cut = capture.end is not None and capture.end.cut
    return was_cut or guarded.saved.evidence.disk_full or bool(capture.all(MalformedRecord))


def _unguarded(first: Result, passes: Sequence[_GuardPass]) -> list[str]:
    wanted = Counter(buffer.name for buffer in first.buffers if buffer.persistent and buffer.measured_bytes)
    missing: Counter[str] = Counter()
    for guarded in passes:
        missing |= wanted - Counter(record.name for record in guarded.capture.all(GuardRecord))
    return list(missing)


def _gap(first: Result, passes: Sequence[_GuardPass]) -> str | None:
    """What kept the passes from checking everything."""
    if len(passes) < len(PASSES):
        return "the run has not got both guard passes"
    for guarded in passes:
        if not _ran_through(guarded, first):
            return f"the {guarded.name} pass did not run to its end; see {guarded.name}/output.txt"
        if _lacks_records(guarded):
            return f"records of the {guarded.name} pass are missing"
    if unguarded := _unguarded(first, passes):
        return f"{listing(unguarded)} could not be put between guard pages"
    return None


def _findings(first: Result, passes: Sequence[_GuardPass]) -> list[Finding]:
    overruns = most_telling([found for each in passes for found in read_overruns(each.capture, each.saved.names)])
    crash_is_gone = first.status == "crashed" and all(_ran_through(guarded, first) for guarded in passes)
    # A read cannot be what spoilt the heap, so it gets the blame only where nothing else can.
    suspects = [overrun for overrun in overruns if overrun.record.access != "read"] or overruns
    findings = [overrun_finding(each, explains_crash=crash_is_gone and each in suspects) for each in overruns]
    if gap := _gap(first, passes):
        message = f"Overruns were not fully checked: {gap}."
        findings.append(Finding.of(Code.OVERRUNS_NOT_CHECKED, message))
    elif not overruns:
        count = len(passes[0].capture.all(GuardRecord))
        findings.append(Finding.of(Code.NO_OVERRUN, f"Guard pages around {plural(count, 'buffer')} found no overrun."))
    return findings


def with_guard_passes(result: Result, first: Result, saved: SavedExecution, folder: Path) -> Result:
    """Adds only findings to `result`. `first` is that of the measured execution alone, which is `saved` in `folder`."""
    if reason := why_not_run(first, saved):
        return result.adding(
            Finding.of(Code.OVERRUNS_NOT_CHECKED, f"Overruns were not checked: {reason}.", severity="info")
        )
    passes = []
    for name in PASSES.values():
        if ExecutionFolder(folder / name).is_whole:
            execution = ExecutionFolder(folder / name).load()
            passes.append(_GuardPass(name, execution, Capture.parse(execution.evidence.capture)))
    result = result.adding(*_findings(first, passes))
    for guarded in passes:
        if lost := guarded.saved.evidence.lost:
            return result.failing(lost.as_error(), "run")
    return result


def with_checks_of_all(worst: Result, findings: Mapping[str, Sequence[Finding]]) -> Result:
    """A sweep's worst case, which is clean only if every input is. `findings` are by the input's name."""
    codes = {name: {finding.code for finding in found} for name, found in findings.items()}
    if all(Code.NO_OVERRUN in found for found in codes.values()):
        return worst
    worst = replace(worst, findings=tuple(finding for finding in worst.findings if finding.code != Code.NO_OVERRUN))
    unchecked = [
        name
        for name, found in codes.items()
        if Code.OVERRUNS_NOT_CHECKED in found or not found & {Code.NO_OVERRUN, Code.OVERRUN}
    ]
    if not unchecked or any(finding.code == Code.OVERRUNS_NOT_CHECKED for finding in worst.findings):
        return worst
    message = f"Overruns were not fully checked with {plural(len(unchecked), 'input')}: {listing(unchecked)}."
    return worst.adding(Finding.of(Code.OVERRUNS_NOT_CHECKED, message))
