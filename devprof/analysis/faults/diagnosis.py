"""Says why a program did not end well."""

import errno
import os
import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.faults import oom_victims, other_processes, out_of_memory
from devprof.analysis.faults.crash import crash_finding
from devprof.analysis.faults.hook_loading import refusal_of_hooks
from devprof.analysis.faults.process_endings import FAULT_SIGNALS, ProcessEnding
from devprof.analysis.reconcile.transcript import Transcript
from devprof.analysis.stacks.sites import SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import KillRecord, PhaseRecord, ProcessRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import BoardError, DevprofError, DiskFull, InputError, RunInterrupted, Status
from devprof.model import Code, Finding, Result
from devprof.model.verdicts import Verdict

_LOADER_ERROR = re.compile(
    r".*(error while loading shared libraries|version `\S+' not found|Error (loading|relocating) ).*"
)


class Diagnosis(NamedTuple):
    """The status of a program that did not end well, and the error that says why."""

    status: Status
    finding: Finding


def _rejected(rejection: str, reasons: Sequence[str], patterns: OutputPatterns) -> InputError:
    """Returns the error for a program that refused its input."""
    if patterns.rejection_hint is None:
        return InputError(f"The program rejects its input: {rejection}", "Give float32 arrays of the network's shapes.")
    message = f"{rejection[0].upper()}{rejection[1:].rstrip(' .')}."
    if reasons:
        message += f' It says: "{" ".join(reasons)}"'
    return InputError(message, patterns.rejection_hint)


def obstacle(evidence: Evidence, transcript: Transcript, patterns: OutputPatterns) -> DevprofError | None:
    """Returns the failure that is not the program's own, such as a lost board or a missing library, or None."""
    ending = evidence.ending
    if evidence.lost:
        return evidence.lost.as_error()
    if ending is None:
        return None
    if evidence.interrupted:
        return RunInterrupted(f"Interrupted after {ending.seconds:.1f} s.", "The figures are those up to then.")
    if ending.exec_errno == errno.ENOENT:
        message = "The board cannot start the program: its loader is missing, or one that its interpreter needs."
        return InputError(message, "Start it by hand on the board to see which.")
    if ending.exec_errno:
        cause = os.strerror(ending.exec_errno)
        return BoardError(f"The board cannot start the program: {cause}.", "Examine it with `targets check`.")
    if evidence.disk_full:
        hint = "Free some space, or set work_root to a larger file system."
        return DiskFull("The board's disk filled up during the run.", hint)
    if refusal := refusal_of_hooks(evidence):
        return refusal
    loader_error = _LOADER_ERROR.search(evidence.output[:2000])
    if loader_error and ending.exit_status in (1, 127):
        return BoardError(f"The program cannot start: {loader_error[0][:400]}", "Send the library along with --file.")
    if transcript.rejection and ending.exit_status:
        return _rejected(transcript.rejection, transcript.reasons, patterns)
    return None


def with_diagnosis(result: Result, found: Diagnosis) -> Result:
    """Returns the result with one more cause of failure. The first to be found gives the status."""
    if result.ran_to_end and found.finding.severity == "error":
        result = replace(result, status=found.status)
    if result.fit and result.fit.verdict == "fits" and not result.ran_to_end:
        result = replace(result, fit=replace(result.fit, verdict=Verdict.UNKNOWN.in_fit, margin_bytes=None))
    return result.adding(found.finding)


def diagnose_others(saved: SavedExecution, capture: Capture, endings: Sequence[ProcessEnding]) -> list[Diagnosis]:
    """Returns what went wrong in the other processes than the first. That fails a job, however its first one ends."""
    metadata, evidence, names = saved
    ending = evidence.ending
    first_pid = ending.pid if ending else 0
    others = [each for each in endings if not first_pid or each.pid != first_pid]
    found = []
    first_was_killed = ending is not None and ending.signal == signal.SIGKILL and not ending.timed_out
    if not first_was_killed and (finding := oom_victims.victims_finding(evidence, others)):
        found.append(Diagnosis("out-of-memory", finding))
    if finding := out_of_memory.refused_processes_finding(capture, first_pid, others):
        found.append(Diagnosis("out-of-memory", finding))
    if finding := other_processes.crashes_finding(others, names):
        found.append(Diagnosis("crashed", finding))
    if found or ending is None or first_was_killed:
        return found
    ended_early = metadata.duration is not None and not ending.timed_out
    finding = other_processes.background_finding(others, first_pid, capture.all(ProcessRecord), ended_early=ended_early)
    return [Diagnosis("crashed", finding)] if finding else []


def _timeout(ending: Ending, capture: Capture) -> Diagnosis:
    message = f"The program was still running after {ending.seconds:.0f} s, and was killed."
    if last := capture.last(PhaseRecord):
        message += f" It had got past the phase {last.name}."
    message += " Raise --timeout if it needs longer, or give --duration if it is a service."
    return Diagnosis("timeout", Finding.of(Code.TIMEOUT, message))


def _evidence_on_first(saved: SavedExecution, endings: Sequence[ProcessEnding]) -> Evidence | None:
    """Returns the evidence with only those of the kernel's kills that may be the first process's.

    A process that was attached to gets the ending that was seen of it. For one that is known to have ended in a way
    that says nothing against it, it returns None.
    """
    evidence, ending = saved.evidence, saved.evidence.ending
    assert ending
    seen = next((each for each in endings if each.pid == ending.pid), None)
    if saved.metadata.attached and seen and seen.status is not None:
        if not (seen.crashed or seen.signal == signal.SIGKILL):
            return None
        ending = replace(ending, signal=seen.signal, timed_out=False)
    elif seen and seen.crashed:  # another thread may end the process while the hooks record its fault
        ending = replace(ending, exit_status=None, signal=seen.signal)
    kills = oom_victims.unnamed_kills(evidence, seen.name if seen else saved.metadata.file_name)
    return replace(evidence, ending=ending, oom_kills=kills)


def _failed_as_it_stopped(ending: Ending, parsed: ParsedExecution) -> bool:
    """Says whether the first process may have died of something else than the signals that devprof stopped it with."""
    return ending.signal in FAULT_SIGNALS or (ending.signal == signal.SIGKILL and not parsed.timeline.all(KillRecord))


def diagnose(
    saved: SavedExecution,
    parsed: ParsedExecution,
    endings: Sequence[ProcessEnding],
    result: Result,
    namer: SiteNamer,
    stacks: StackNamer,
) -> Diagnosis | None:
    """Returns why the first process did not end well, or None if it did or ran for its whole duration.

    `result` has all that was measured.
    """
    metadata, evidence, capture = saved.metadata, _evidence_on_first(saved, endings), parsed.capture
    if evidence is None or evidence.ending is None:
        return None
    ending = evidence.ending
    if ending.timed_out and metadata.duration is None:
        return _timeout(ending, capture)
    if ending.exit_status == 0 or (ending.timed_out and not _failed_as_it_stopped(ending, parsed)):
        return None
    if finding := out_of_memory.first_process_finding(metadata, evidence, result, capture, stacks):
        return Diagnosis("out-of-memory", finding)
    if (metadata.attached or ending.timed_out) and ending.signal not in FAULT_SIGNALS:
        return None
    return Diagnosis("crashed", crash_finding(metadata, evidence, capture, namer))
