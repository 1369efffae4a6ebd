"""Combines what a leak test saw outside the process with what it saw inside."""

from collections.abc import Sequence

from msgspec.structs import replace

from devprof.analysis.growth.leak.in_process import growth_findings, with_pending_leak
from devprof.analysis.growth.leak.samples import SampleSeries
from devprof.analysis.growth.leak.system import judge_system
from devprof.analysis.growth.verdict import Verdict
from devprof.base.units import size
from devprof.capture.evidence import Reading
from devprof.model import Code, Finding, Growth, Result, Site


def _at_exit_finding(sites: Sequence[Site]) -> Finding:
    held = sum(site.bytes for site in sites)
    message = (
        f"{size(held)} is still allocated at exit, apart from the runtimes' own. "
        "The kernel takes it back, but a longer run may pile it up."
    )
    return Finding.of(Code.ALLOCATED_AT_EXIT, message, bytes=held)


def judge_leak(result: Result, readings: Sequence[Reading], growth: tuple[Growth, ...]) -> Result:
    """Returns the result with the leak test's verdict. Any `growth` inside the process is a leak."""
    series = SampleSeries(readings)
    if not series.runs:
        return with_pending_leak(result, growth)
    leak, findings = judge_system(series)
    if growth:
        leak = replace(leak, verdict=Verdict.GROWS.in_leak, in_process=growth)
        findings += growth_findings(growth)
    if result.heap and result.heap.at_exit:
        findings.append(_at_exit_finding(result.heap.at_exit))
    boots = {reading.boot_id for reading in readings if reading.kind == "run"}
    if len(boots) > 1:
        message = "The board rebooted during the test; no trend is fitted across the reboot."
        findings.append(Finding.of(Code.BOARD_REBOOTED, message, severity="info"))
    return replace(result, leak=leak).adding(*findings)
