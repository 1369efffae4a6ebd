"""Says what is missing from an execution's evidence, or damaged in it."""

import posixpath

from devprof.analysis.ledger.heap_profile import is_overwritten
from devprof.analysis.reconcile.refusal_finding import refusal_findings
from devprof.analysis.reconcile.transcript import Transcript
from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.names import Names
from devprof.capture.records import MalformedRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Code, Finding


def capture_findings(capture: Capture) -> list[Finding]:
    """Returns the findings for records that the capture lacks: those of earlier images, and those that were cut."""
    findings = []
    if capture.images > 1:
        message = (
            "The program replaced itself through exec. The job has all its images; the ledger and the heap, the last."
        )
        findings.append(Finding.of(Code.EXEC, message))
    if capture.end and capture.end.cut:
        message = (
            "The hooks wrote more records than are kept, so buffers, layers and phases are missing. Totals are whole."
        )
        findings.append(Finding.of(Code.RECORDS_CUT, message))
    return findings


def _damage_findings(snapshot: Snapshot) -> list[Finding]:
    """Returns a finding if the program has written over the hooks' table."""
    if not is_overwritten(snapshot):
        return []
    message = (
        "The program has written over the hooks' table, so it writes outside its own memory, and the heap's figures "
        "pass no check. RSS is the kernel's, and stands. For a project, --deep finds such a write."
    )
    return [Finding.of(Code.HOOKS_OVERWRITTEN, message)]


def _split_dwarf_findings(names: Names) -> list[Finding]:
    """Returns a finding if the split DWARF of some files gave no line at all."""
    unread = [
        posixpath.basename(path)
        for path, calls in names.calls.items()
        if calls and all(name.has_split_dwarf and not name.frames for name in calls.values())
    ]
    if not unread:
        return []
    message = (
        f"There are no source lines for {listing(unread)}, whose split DWARF could not be read. Keep the .dwo files "
        "or NAME.dwp beside it, and have llvm-symbolizer on this machine: apt-get install llvm"
    )
    return [Finding.of(Code.SPLIT_DWARF_UNREAD, message)]


def gap_findings(saved: SavedExecution, transcript: Transcript, capture: Capture, snapshot: Snapshot) -> list[Finding]:
    """Returns the findings for evidence that is malformed, cut or overwritten, an unchecked output, and refusals."""
    findings, ending = [], saved.evidence.ending
    if malformed := [*capture.all(MalformedRecord), *snapshot.all(MalformedRecord)]:
        message = (
            f"{plural(len(malformed), 'record')} of the hooks could not be read, and those figures are left out: "
            f"{malformed[0].problem}."
        )
        findings.append(Finding.of(Code.RECORDS_MALFORMED, message))
    if ending and transcript.is_cut:
        message = f"The program printed {size(ending.output_bytes)}; its start and end are kept."
        findings.append(Finding.of(Code.OUTPUT_CUT, message))
    if not saved.metadata.checked:
        message = "The output was not checked, since no expected output was given."
        findings.append(Finding.of(Code.OUTPUT_NOT_CHECKED, message))
    findings += _split_dwarf_findings(saved.names)
    return findings + _damage_findings(snapshot) + refusal_findings(saved, capture)
