"""Says how the watch of a service ended: one that was stopped after --duration, or only attached to."""

import signal

from devprof.analysis.ledger.rss import COUNTING_ERROR
from devprof.base.units import size
from devprof.capture.evidence import Ending
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.parsing import Records
from devprof.capture.records import KillRecord, ProcessRecord
from devprof.model import Code, Finding, Result

_GRACEFUL_STATUSES = (0, 128 + signal.SIGTERM)


def was_stopped(metadata: JobMetadata, ending: Ending | None) -> bool:
    """Says whether the job ran for the whole of its duration."""
    return metadata.duration is not None and ending is not None and ending.timed_out


def _how_it_stopped(metadata: JobMetadata, ending: Ending, timeline: Records) -> Finding:
    message = f"It ran for {metadata.duration:g} s, and was then sent SIGTERM."
    if timeline.all(KillRecord) or ending.signal == signal.SIGKILL:
        trouble = "It did not end, and had to be killed."
    elif ending.signal not in (None, signal.SIGTERM):
        trouble = f"As it shut down it died of {signal.strsignal(ending.signal or 0)}."
    elif ending.signal is None and ending.exit_status not in _GRACEFUL_STATUSES:
        trouble = f"It exited with status {ending.exit_status}."
    else:
        return Finding.of(Code.STOPPED, message)
    return Finding.of(Code.STOPPED, f"{message} {trouble}", severity="warning")


def _attachment_findings(result: Result, ending: Ending, capture: Capture) -> list[Finding]:
    message = f"Process {ending.pid} was watched from outside for {ending.seconds:.0f} s. The figures are of that time."
    findings = [Finding.of(Code.ATTACHED, message)]
    if ending.pid == 1:
        message = "This leaves out files in RAM, the kernel and drivers. devprof meminfo shows the whole board."
        findings.append(Finding.of(Code.MEMINFO_SUGGESTED, message))
    earlier = max((process.earlier_peak or 0 for process in capture.all(ProcessRecord)), default=0)
    if earlier > ((result.job and result.job.rss_bytes) or 0) + COUNTING_ERROR:
        message = f"Before the watch its RSS had been as high as {size(earlier)}, by the kernel's count."
        findings.append(Finding.of(Code.EARLIER_PEAK, message, bytes=earlier))
    return findings


def _inconclusive_growth(result: Result) -> list[Finding]:
    growth = result.growth
    if growth is None or growth.doubt is None:
        return []
    message = f"Growth is not known: {growth.doubt}."
    if (result.job and result.job.rss_bytes) or growth.measure != "total":  # else no watch would be long enough
        message += " Give a longer --duration."
    return [Finding.of(Code.GROWTH_INCONCLUSIVE, message)]


def service_findings(
    result: Result, metadata: JobMetadata, ending: Ending, capture: Capture, timeline: Records
) -> list[Finding]:
    """Returns the findings of a job that was given a duration, and did not fail."""
    findings = _inconclusive_growth(result)
    if metadata.attached:
        findings += _attachment_findings(result, ending, capture)
    elif ending.timed_out:
        findings.append(_how_it_stopped(metadata, ending, timeline))
    if not ending.timed_out:
        message = (
            f"It ended by itself, after {ending.seconds:.1f} s of the {metadata.duration:g} s that were asked for."
        )
        findings.append(Finding.of(Code.ENDED_EARLY, message))
    return findings
