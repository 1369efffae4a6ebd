"""Says why a program did not end well."""

import errno
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from devprof.analysis.faults import out_of_memory
from devprof.analysis.faults.crash import crash_finding
from devprof.analysis.reconcile.transcript import Transcript
from devprof.analysis.stacks.sites import SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.records import PhaseRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import BoardError, DevprofError, DiskFull, InputError, RunInterrupted, Status
from devprof.model import Code, Finding, Result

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
    if ending.exec_errno:
        cause = (
            "its loader is missing, or a script's interpreter"
            if ending.exec_errno == errno.ENOENT
            else os.strerror(ending.exec_errno)
        )
        return BoardError(f"The board cannot start the program: {cause}.", "Check it with `devprof targets check`.")
    if evidence.disk_full:
        hint = "Free some space, or set work_root to a larger file system."
        return DiskFull("The board's disk filled up during the run.", hint)
    loader_error = _LOADER_ERROR.search(evidence.output[:2000])
    if loader_error and ending.exit_status in (1, 127):
        return BoardError(f"The program cannot start: {loader_error[0][:400]}", "Send the library along with --file.")
    if transcript.rejection and ending.exit_status:
        return _rejected(transcript.rejection, transcript.reasons, patterns)
    return None


def killed_beside_the_first(evidence: Evidence, capture: Capture) -> Diagnosis | None:
    """Returns the diagnosis of a job that lost another process than its first for lack of memory.

    Such a job has run out of memory, however its first process ends.
    """
    finding = out_of_memory.other_processes_finding(evidence, capture)
    return Diagnosis("out-of-memory", finding) if finding else None


def _timeout(ending: Ending, capture: Capture) -> Diagnosis:
    message = f"The program was still running after {ending.seconds:.0f} s, and was killed."
    if last := capture.last(PhaseRecord):
        message += f" It had got past the phase {last.name}."
    message += " Raise --timeout if it needs longer, or give --duration if it is a service."
    return Diagnosis("timeout", Finding.of(Code.TIMEOUT, message))


def diagnose(
    metadata: JobMetadata, evidence: Evidence, result: Result, capture: Capture, namer: SiteNamer, stacks: StackNamer
) -> Diagnosis | None:
    """Returns why the first process did not end well, or None if it did or ran for its whole duration.

    `result` has all that was measured.
    """
    ending = evidence.ending
    assert ending
    if ending.timed_out:
        return _timeout(ending, capture) if metadata.duration is None else None
    if ending.exit_status == 0:
        return None
    if finding := out_of_memory.first_process_finding(metadata, evidence, result, capture, stacks):
        return Diagnosis("out-of-memory", finding)
    if metadata.attached:
        return None
    return Diagnosis("crashed", crash_finding(metadata, evidence, capture, namer))
