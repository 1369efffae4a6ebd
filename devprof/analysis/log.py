"""Reconciles a saved console log."""

from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.assemble import Context, combine
from devprof.analysis.sites import Sites
from devprof.analysis.transcript import Transcript, read_transcript
from devprof.base.text import log_lines
from devprof.base.units import plural
from devprof.capture.hooks import Capture
from devprof.engines.interface import Dialect
from devprof.errors import InputError
from devprof.model import Execution, Finding, Result, Rss


def read_log(path: Path, dialect: Dialect) -> Transcript:
    seen = read_transcript(log_lines(path), dialect)
    if seen.rejection and not seen.comparison:
        raise InputError(
            f"In {path} the program rejects its input: {seen.rejection}", "Run it with arrays of the right shapes."
        )
    if not (seen.records or seen.announced or seen.comparison or seen.crash or seen.out_of_memory):
        raise InputError(
            f"{path} holds no announcement, debug-info string or comparison.",
            "Save the whole console output of a binary from `devprof build`.",
        )
    return seen


def threads_in(transcript: Transcript) -> int | None:
    return next((record.maybe("threads") for record in transcript.records if record.type == "debug-info"), None)


def reconcile_log(result: Result, transcript: Transcript, context: Context) -> Result:
    capture = Capture(transcript.records)
    result = combine(result, transcript, capture, Sites(capture.records, context.locate), context, intact=False)
    check = {"failed": Execution(output_check="failed"), "succeeded": Execution(output_check="passed")}
    result = replace(result, run=check.get(transcript.comparison or ""))
    findings = []
    if capture.end and capture.end.number("rss"):
        result = replace(
            result,
            rss=Rss(peak_bytes=capture.end.number("rss"), source="smaps", kernel_peak_bytes=capture.end.maybe("hwm")),
        )
    else:
        findings.append(Finding(code="rss-not-measured", message="The log holds no reading of a board's RSS."))
    if result.heap is None:
        findings.append(
            Finding(
                code="heap-not-tracked",
                message="The log holds no heap figures; a binary from `devprof build` prints them.",
            )
        )
    if result.announced is None:
        findings.append(Finding(code="no-announcement", message="The log holds no announcement."))
    elif not result.buffers:
        findings.append(
            Finding(
                code="nothing-to-compare",
                message="Give the project as well, to check the announcement against its source.",
            )
        )
    cut = any(record.type == "debug-info" for record in transcript.records) and result.debug_info is None
    if transcript.damaged or cut:
        message = (
            f"The log is damaged or cut short ({plural(transcript.damaged, 'line')} with a wrong checksum); those "
            "figures are left out."
        )
        findings.append(Finding(code="log-damaged", severity="warning", message=message))
    if transcript.runs > 1:
        findings.append(
            Finding(code="several-runs", message=f"The log holds {transcript.runs} runs; this is the last.")
        )
    if transcript.comparison is None and (said := transcript.out_of_memory or transcript.crash):
        result = replace(result, status="out-of-memory" if transcript.out_of_memory else "crashed")
        code = "out-of-memory" if transcript.out_of_memory else "signal"
        findings.append(Finding(code=code, severity="error", message=f"The program did not reach its end: {said}"))
    return result.adding(*findings)
