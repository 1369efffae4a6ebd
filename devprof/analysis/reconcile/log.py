"""Reconciles a saved console log."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.ledger.ranking import with_owners_from_figures
from devprof.analysis.reconcile.cross_check import Reconciled, reconcile
from devprof.analysis.reconcile.shortages import with_shortages
from devprof.analysis.reconcile.transcript import Transcript, read_transcript
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.text import feeding, log_lines
from devprof.base.units import plural
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.names import Names
from devprof.capture.parsing import Records
from devprof.capture.records import BufferRecord, CodeRecord, DebugInfoRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.errors import InputError
from devprof.formats.kernel_log import KernelLog
from devprof.formats.oom_report import OomReport
from devprof.formats.process_status import StatusLog
from devprof.model import Code, Execution, Finding, Result, Rss
from devprof.model.memory import first_process


class SavedLog(NamedTuple):
    """What the program printed in a log, the kernel's reports of shortages, and any readings of a process's status."""

    transcript: Transcript
    shortages: list[OomReport]
    status: StatusLog

    @property
    def tells_of_a_run(self) -> bool:
        """Whether it holds a line of the program's own, a crash or a shortage."""
        transcript = self.transcript
        return bool(_has_program_output(transcript) or transcript.crash or transcript.out_of_memory or self.shortages)


def _has_program_output(transcript: Transcript) -> bool:
    return bool(transcript.records or transcript.announced or transcript.output_check)


def read_log(path: Path, patterns: OutputPatterns) -> SavedLog:
    """Reads a saved log, and refuses one in which the program rejects its input."""
    kernel, status = KernelLog(), StatusLog()
    transcript = read_transcript(feeding(log_lines(path), kernel.feed, status.feed), patterns, several_runs=True)
    if transcript.rejection and not transcript.output_check:
        raise InputError(
            f"In {path} the program rejects its input: {transcript.rejection}",
            "Run it with arrays of the right shapes.",
        )
    return SavedLog(transcript, kernel.finish(), status)


def threads_in(transcript: Transcript) -> int | None:
    """Returns the number of threads that the debug-info string states."""
    return next((record.threads for record in Records(transcript.records).all(DebugInfoRecord)), None)


def buffer_sites_in(transcript: Transcript) -> set[str]:
    """Returns the source lines of the buffers in the debug-info string."""
    return {record.site for record in Records(transcript.records).all(BufferRecord)}


def _rss(capture: Capture) -> Rss | None:
    if capture.end is None or not capture.end.peak_rss:
        return None
    return Rss(peak_bytes=capture.end.peak_rss, source="smaps", kernel_peak_bytes=capture.end.kernel_peak)


def _missing_figures(reconciled: Reconciled, rss: Rss | None) -> list[Finding]:
    findings = []
    if rss is None:
        findings.append(Finding.of(Code.RSS_NOT_MEASURED, "The log holds no reading of a board's RSS."))
    if reconciled.heap is None:
        message = "The log holds no heap figures; a binary from `devprof build` prints them."
        findings.append(Finding.of(Code.HEAP_NOT_TRACKED, message))
    if reconciled.announced is None:
        findings.append(Finding.of(Code.NO_ANNOUNCEMENT, "The log holds no announcement.", severity="info"))
    elif not reconciled.buffers:
        message = "Give the project as well, to check the announcement against its source."
        findings.append(Finding.of(Code.NOTHING_TO_COMPARE, message, severity="info"))
    return findings


def _log_findings(transcript: Transcript, reconciled: Reconciled) -> list[Finding]:
    findings = []
    has_partial_debug_info = reconciled.debug_info is None and Records(transcript.records).all(DebugInfoRecord)
    if transcript.damaged_lines or has_partial_debug_info:
        message = (
            f"The log is damaged or cut short ({plural(transcript.damaged_lines, 'line')} with a wrong checksum); "
            "those figures are left out."
        )
        findings.append(Finding.of(Code.LOG_DAMAGED, message))
    if transcript.runs > 1:
        message = f"The log holds {transcript.runs} runs; this is the last."
        findings.append(Finding.of(Code.SEVERAL_RUNS, message))
    if transcript.earlier_wrong_outputs:
        message = (
            f"The output was wrong in {plural(transcript.earlier_wrong_outputs, 'earlier run')} of the log. To judge "
            "the last run alone, give only its lines."
        )
        findings.append(Finding.of(Code.EARLIER_OUTPUT_MISMATCH, message))
    return findings


def _with_ending(result: Result, transcript: Transcript) -> Result:
    if transcript.output_check:
        result = replace(result, run=Execution(output_check=transcript.output_check))
    message = f"The program did not reach its end: {transcript.out_of_memory or transcript.crash}"
    if transcript.out_of_memory:
        finding = Finding.of(Code.OUT_OF_MEMORY, message)
        return replace(result, status="out-of-memory").adding(finding)
    if transcript.crash and result.ran_to_end:  # else a shortage is the cause
        return replace(result, status="crashed").adding(Finding.of(Code.SIGNAL, message))
    return result


def reconcile_log(metadata: JobMetadata, log: SavedLog) -> Result:
    """Returns the result of the last run in a saved log, or of the kernel's reports if it holds only those."""
    transcript = log.transcript
    capture = Capture(transcript.records)
    reconciled = reconcile(metadata, transcript, capture, SiteNamer(capture.all(CodeRecord), Names()), intact=False)
    rss = _rss(capture)
    result = replace(
        metadata.as_result(),
        announced=reconciled.announced,
        buffers=reconciled.buffers,
        layers=reconciled.layers,
        debug_info=reconciled.debug_info,
        heap=reconciled.heap,
        rss=rss,
        job=first_process(rss, reconciled.heap) if rss or reconciled.heap else None,
    )
    missing = _missing_figures(reconciled, rss) if _has_program_output(transcript) or not log.shortages else []
    findings = reconciled.findings + missing + _log_findings(transcript, reconciled)
    result = with_owners_from_figures(result).adding(*findings)
    result = with_shortages(result, log.shortages, transcript.logged_runs, metadata.patterns.process_name)
    return _with_ending(result, transcript)
