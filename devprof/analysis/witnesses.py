"""Sets three witnesses side by side: the estimate, the announcement and the allocator."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis import buffers
from devprof.analysis.announcement import check_announcement
from devprof.analysis.heap import read_heap
from devprof.analysis.layers import merge_layers
from devprof.analysis.sites import SiteNamer
from devprof.analysis.transcript import Transcript
from devprof.base.units import exact
from devprof.capture.facts import Facts
from devprof.capture.hooks import Capture, DebugInfo, read_debug_info
from devprof.capture.records import AnnounceRecord, DebugInfoEndRecord, NamedRecord, Records
from devprof.engines.forecast import Forecast
from devprof.model import Announced, Buffer, Estimate, Finding, Heap, Layer

_NO_FORECAST = Forecast(estimate=Estimate(persistent_bytes=None))


class Reconciled(NamedTuple):
    """The keys of a result that need no reading of RSS."""

    announced: Announced | None
    buffers: tuple[Buffer, ...]
    layers: tuple[Layer, ...]
    debug_info: str | None
    heap: Heap | None
    findings: list[Finding]


def _announced(transcript: Transcript, capture: Capture, info: DebugInfo | None) -> Announced | None:
    """A record is exact, so it counts before the rounded line."""
    printed = transcript.announced
    if info and info.end.announces:
        return Announced(bytes=info.end.bytes, origin="hooks", line=printed.line if printed else None)
    if record := capture.last(AnnounceRecord):
        return Announced(bytes=record.bytes, origin="program")
    if printed and any(end.announces for end in Records(transcript.records).all(DebugInfoEndRecord)):
        return replace(printed, origin="hooks")
    return printed


def _coverage(forecast: Forecast, capture: Capture, *, tags_buffers: bool, intact: bool) -> buffers.Coverage:
    if tags_buffers:
        saw_all = capture.finished("init")
    else:
        saw_all = capture.end is not None and bool(capture.all(NamedRecord))
    return buffers.Coverage(
        all_measured=intact and saw_all,
        all_estimated=forecast.exhaustive,
        unresolved_sites=frozenset(item.site for item in forecast.estimate.unresolved if item.persistent),
    )


def _heap_beyond_announcement(announced: Announced, heap: Heap | None) -> list[Finding]:
    if heap is None or heap.peak_bytes <= announced.bytes + announced.tolerance_bytes:
        return []
    beyond = heap.peak_bytes - announced.bytes
    message = (
        f"The peak heap is {exact(beyond)} more than the announcement; the runtime's own allocations are among that."
    )
    return [Finding(code="announcement-incomplete", message=message, bytes=beyond)]


def _output_mismatch(transcript: Transcript) -> Finding:
    message = "The network's output differs from the expected one"
    if transcript.details:
        message += f" ({'; '.join(transcript.details)})"
    return Finding(code="output-mismatch", severity="error", message=message + ".")


def reconcile(facts: Facts, transcript: Transcript, capture: Capture, namer: SiteNamer, *, intact: bool) -> Reconciled:
    """`intact` says that no record can have been lost."""
    forecast, info, heap = facts.forecast or _NO_FORECAST, read_debug_info(transcript.records), read_heap(capture)
    # Only a program that devprof built has a debug-info string, and there every buffer should have had a tag.
    tags_buffers = forecast.exhaustive or info is not None
    rows = buffers.with_announced(forecast.buffers, info)
    rows = buffers.with_measured(rows, capture, buffers.untagged_blocks(capture, namer), list_untagged=tags_buffers)
    findings = []
    if facts.forecast:
        findings += buffers.mismatch_findings(
            rows, _coverage(forecast, capture, tags_buffers=tags_buffers, intact=intact)
        )
    announced = _announced(transcript, capture, info)
    if announced and any(row.persistent for row in rows):
        checked = check_announcement(announced, rows, forecast.announced_sum, facts.dialect.sum_bits)
        announced = checked.announced
        findings += checked.findings
    elif announced:
        findings += _heap_beyond_announcement(announced, heap)
    if facts.checked and transcript.output_check == "failed":
        findings.append(_output_mismatch(transcript))
    layers = merge_layers(forecast.layers, capture, info)
    return Reconciled(announced, tuple(rows), layers, info.text if info else None, heap, findings)
