"""The guard passes of --deep: when they run, and what they did and did not check."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from devprof.analysis.faults.overruns import one_for_each_side, overrun_finding, read_overruns
from devprof.base.text import listing
from devprof.base.units import plural
from devprof.capture.folder import ExecutionFolder, SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.records import AllocRecord, GuardRecord, MalformedRecord
from devprof.model import Code, Finding, Result

# For the side of each buffer that lies against a guard page, the folder of that pass.
PASSES = {"end": "guard-end", "start": "guard-start"}
# The findings that say how far the check went.
COVERAGE_CODES = (Code.NO_OVERRUN, Code.OVERRUNS_NOT_CHECKED)


class _GuardPass(NamedTuple):
    """The evidence of one guard pass. `name` is that of its folder."""

    name: str
    saved: SavedExecution
    capture: Capture


def why_not_run(first: Result, saved: SavedExecution) -> str | None:
    """Returns why no guard pass should follow the `first` pass, or None if they should.

    They do follow a crash, which they may explain.
    """
    crashed = first.status == "crashed" and first.error is None
    if not (first.ran_to_end or crashed):
        return "the measured run was cut short"
    allocations = Capture.parse(saved.evidence.capture).all(AllocRecord)
    if all(record.kind == "temporary" for record in allocations):
        return "guard pages need buffers that the hooks know by name, in a project that devprof builds"
    return None


def _ran_to_end(guarded: _GuardPass, first: Result) -> bool:
    """Says whether a guard pass got through its inference and ended no worse than the `first` pass."""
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
    """Returns the names of the persistent buffers that some pass did not put between guard pages."""
    wanted = Counter(buffer.name for buffer in first.buffers if buffer.persistent and buffer.measured_bytes)
    missing: Counter[str] = Counter()
    for guarded in passes:
        missing |= wanted - Counter(record.name for record in guarded.capture.all(GuardRecord))
    return list(missing)


def _why_incomplete(first: Result, passes: Sequence[_GuardPass]) -> str | None:
    """Returns what kept the passes from checking everything, or None if nothing did."""
    if len(passes) < len(PASSES):
        return "the run has not got both guard passes"
    for guarded in passes:
        if not _ran_to_end(guarded, first):
            return f"the {guarded.name} pass did not run to its end; see {guarded.name}/output.txt"
        if _lacks_records(guarded):
            return f"records of the {guarded.name} pass are missing"
    if unguarded := _unguarded(first, passes):
        return f"{listing(unguarded)} could not be put between guard pages"
    return None


def _findings(first: Result, passes: Sequence[_GuardPass]) -> list[Finding]:
    overruns = one_for_each_side([found for each in passes for found in read_overruns(each.capture, each.saved.names)])
    crash_is_gone = first.status == "crashed" and all(_ran_to_end(guarded, first) for guarded in passes)
    # A read cannot be what spoilt the heap, so it gets the blame only where nothing else can.
    suspects = [overrun for overrun in overruns if overrun.record.access != "read"] or overruns
    findings = [overrun_finding(each, explains_crash=crash_is_gone and each in suspects) for each in overruns]
    if reason := _why_incomplete(first, passes):
        message = f"Overruns were not fully checked: {reason}."
        findings.append(Finding.of(Code.OVERRUNS_NOT_CHECKED, message))
    elif not overruns:
        count = len(passes[0].capture.all(GuardRecord))
        findings.append(Finding.of(Code.NO_OVERRUN, f"Guard pages around {plural(count, 'buffer')} found no overrun."))
    return findings


def with_guard_passes(result: Result, first: Result, saved: SavedExecution, folder: Path) -> Result:
    """Returns the result with the findings of the guard passes in `folder`.

    `first` is the result of the measured execution by itself, and `saved` is its evidence.
    """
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


def coverage_of_sweep(findings: Mapping[str, Sequence[Finding]], worst: str) -> list[Finding]:
    """Returns the finding that says how far a sweep was checked. It is free of overruns only if every input is.

    `findings` are by the input's name, and `worst` names the worst case, whose own words are used where they hold.
    """
    codes = {name: {finding.code for finding in found} for name, found in findings.items()}
    all_clean = all(Code.NO_OVERRUN in found for found in codes.values())
    wanted = Code.NO_OVERRUN if all_clean else Code.OVERRUNS_NOT_CHECKED
    if of_worst := [finding for finding in findings[worst] if finding.code == wanted]:
        return of_worst
    unchecked = [
        name
        for name, found in codes.items()
        if Code.OVERRUNS_NOT_CHECKED in found or not found & {Code.NO_OVERRUN, Code.OVERRUN}
    ]
    if not unchecked:
        return []
    message = f"Overruns were not fully checked with {plural(len(unchecked), 'input')}: {listing(unchecked)}."
    return [Finding.of(Code.OVERRUNS_NOT_CHECKED, message)]
