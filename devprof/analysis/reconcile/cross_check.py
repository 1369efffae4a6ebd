"""Checks three independent accounts against each other: the estimate, the announcement and the allocator's records."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.reconcile import buffers
from devprof.analysis.reconcile.announcement import check_announcement
from devprof.analysis.reconcile.heap import read_heap
from devprof.analysis.reconcile.layers import merge_layers
from devprof.analysis.reconcile.linked_network import LinkedBuffers
from devprof.analysis.reconcile.transcript import Transcript
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.units import exact
from devprof.capture.hooks import Capture, DebugInfo, read_debug_info
from devprof.capture.metadata import JobMetadata
from devprof.capture.parsing import Records
from devprof.capture.records import AnnounceRecord, DebugInfoEndRecord, NamedBufferRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.engines.prediction import Prediction
from devprof.model import Announced, Buffer, Code, Estimate, Finding, Heap, Layer

_NO_PREDICTION = Prediction(estimate=Estimate(persistent_bytes=None))


class Reconciled(NamedTuple):
    """The parts of a result that need no reading of RSS."""

    announced: Announced | None
    buffers: tuple[Buffer, ...]
    layers: tuple[Layer, ...]
    debug_info: str | None
    heap: Heap | None
    findings: list[Finding]


def _recorded_announcement(printed: Announced | None, capture: Capture, info: DebugInfo | None) -> Announced | None:
    if info and info.end.announces:
        return Announced(bytes=info.end.bytes, origin="hooks", line=printed.line if printed else None)
    if record := capture.last(AnnounceRecord):
        return Announced(bytes=record.bytes, origin="program")
    return None


def _announced(
    transcript: Transcript, patterns: OutputPatterns, capture: Capture, info: DebugInfo | None
) -> Announced | None:
    """Returns the program's announcement, if it made one.

    A record is exact, so it counts before the rounded line, unless the user has pointed to another figure.
    """
    printed = transcript.announced
    if patterns.announcement_summed and transcript.may_lack_announcements:
        return None
    recorded = _recorded_announcement(printed, capture, info)
    if printed is None:
        return recorded
    if recorded:
        is_another_figure = abs(printed.bytes - recorded.bytes) > printed.tolerance_bytes
        return printed if patterns.announcement_given and is_another_figure else recorded
    if any(end.announces for end in Records(transcript.records).all(DebugInfoEndRecord)):
        return replace(printed, origin="hooks")
    return printed


def _announcement_count_finding(transcript: Transcript, patterns: OutputPatterns) -> Finding | None:
    """Returns a finding if several lines were the announcement, or none where the user gave a pattern."""
    count = transcript.announcements
    if patterns.announcement_summed and transcript.may_lack_announcements:
        message = "The middle of the output was not kept, so the lines that match the pattern cannot be added up."
        return Finding.of(Code.NO_ANNOUNCEMENT, message)
    if count == 0 and patterns.announcement_given and transcript.may_lack_announcements:
        message = "No line that was kept matches the announcement pattern. Put a rarer word in it, or print less."
        return Finding.of(Code.NO_ANNOUNCEMENT, message)
    if count == 0 and patterns.announcement_given:
        message = "No line of the output has a number that matches the announcement pattern."
        return Finding.of(Code.NO_ANNOUNCEMENT, message)
    if count < 2:
        return None
    if patterns.announcement_summed:
        message = f"The announcement is the sum of {count:,} lines."
        return Finding.of(Code.SEVERAL_ANNOUNCEMENTS, message, severity="info")
    message = f"{count:,} lines match the announcement, and only the last is taken."
    if patterns.announcement_given:
        message += " Add --announce-sum to add them up, or narrow the pattern."
    return Finding.of(Code.SEVERAL_ANNOUNCEMENTS, message)


def _coverage(prediction: Prediction, capture: Capture, *, tags_buffers: bool, intact: bool) -> buffers.Coverage:
    if tags_buffers:
        saw_all = capture.finished("init")
    else:
        saw_all = capture.end is not None and bool(capture.all(NamedBufferRecord))
    return buffers.Coverage(
        all_measured=intact and saw_all,
        all_estimated=prediction.exhaustive,
        unresolved_sites=frozenset(item.site for item in prediction.estimate.unresolved if item.persistent),
    )


def _heap_beyond_announcement(announced: Announced, heap: Heap | None) -> list[Finding]:
    if heap is None or heap.peak_bytes <= announced.bytes + announced.tolerance_bytes:
        return []
    beyond = heap.peak_bytes - announced.bytes
    message = (
        f"The peak heap is {exact(beyond)} more than the announcement; the runtime's own allocations are among that."
    )
    return [Finding.of(Code.ANNOUNCEMENT_INCOMPLETE, message, severity="info", bytes=beyond)]


def output_mismatch(transcript: Transcript) -> Finding:
    """Returns the finding for a transcript whose comparison failed."""
    message = "The network's output differs from the expected one"
    if transcript.details:
        message += f" ({'; '.join(transcript.details)})"
    return Finding.of(Code.OUTPUT_MISMATCH, message + ".")


def unchecked_output_findings(metadata: JobMetadata, transcript: Transcript) -> list[Finding]:
    """Returns a finding if a program that ran to its end should have shown that its output is right, and has not."""
    if not metadata.checked:
        return []
    if transcript.output_check == "not-checked" or (metadata.needs_verdict and not transcript.comparisons):
        message = "The output was not checked: an expected one was given, and the program printed no verdict on it."
        if transcript.may_lack_mismatches:
            message = "The output was not checked: so much was printed that a failed comparison may have been cut out."
        return [Finding.of(Code.OUTPUT_NOT_CHECKED, message, severity="error")]
    if not transcript.comparisons and (metadata.has_expected or metadata.compiled_for is not None):
        message = "The output was not checked: the program printed no verdict on it."
        return [Finding.of(Code.OUTPUT_NOT_CHECKED, message, severity="warning")]
    return []


def _buffers_of_program(
    metadata: JobMetadata, capture: Capture, info: DebugInfo | None, namer: SiteNamer, *, intact: bool
) -> tuple[list[Buffer], list[Finding]]:
    """Returns the buffers of a program that tags or names them itself, and the findings on their estimate."""
    prediction = metadata.prediction or _NO_PREDICTION
    # Only a program that devprof built has a debug-info string, and there every buffer should have had a tag.
    tags_buffers = prediction.exhaustive or info is not None
    rows = buffers.with_announced(prediction.buffers, info)
    rows = buffers.with_measured(rows, capture, buffers.untagged_blocks(capture, namer), list_untagged=tags_buffers)
    if metadata.prediction is None:
        return rows, []
    return rows, buffers.mismatch_findings(
        rows, _coverage(prediction, capture, tags_buffers=tags_buffers, intact=intact)
    )


def _buffers_of_application(
    prediction: Prediction, capture: Capture, linked: LinkedBuffers
) -> tuple[list[Buffer], list[Finding]]:
    """Returns the buffers of an application that links a network, and the findings on their estimate."""
    rows = buffers.with_measured(linked.rows, capture, [], list_untagged=False)
    if not linked.found:
        return rows, list(linked.findings)
    coverage = _coverage(prediction, capture, tags_buffers=True, intact=False)._replace(all_measured=linked.all_seen)
    hint = "Check that the library was built from this project, for the target's arch."
    return rows, linked.findings + buffers.mismatch_findings(rows, coverage, hint)


def reconcile(
    metadata: JobMetadata,
    transcript: Transcript,
    capture: Capture,
    namer: SiteNamer,
    *,
    intact: bool,
    linked: LinkedBuffers | None = None,
) -> Reconciled:
    """Returns the buffers, layers, announcement and heap of a run, with a finding wherever they disagree.

    `intact` says that no record can have been lost. An application has the buffers of the `linked` network.
    """
    prediction, info, heap = (
        metadata.prediction or _NO_PREDICTION,
        read_debug_info(transcript.records),
        read_heap(capture),
    )
    if linked:
        rows, findings = _buffers_of_application(prediction, capture, linked)
    else:
        rows, findings = _buffers_of_program(metadata, capture, info, namer, intact=intact)
    announced = _announced(transcript, metadata.patterns, capture, info)
    if finding := _announcement_count_finding(transcript, metadata.patterns):
        findings.append(finding)
    if announced and any(row.persistent for row in rows):
        checked = check_announcement(announced, rows, prediction.announced_sum, metadata.patterns.sum_bits)
        announced = checked.announced
        findings += checked.findings
    elif announced:
        findings += _heap_beyond_announcement(announced, heap)
    if metadata.checked and transcript.mismatches:
        findings.append(output_mismatch(transcript))
    layers = merge_layers(prediction.layers, capture, info)
    return Reconciled(announced, tuple(rows), layers, info.text if info else None, heap, findings)
