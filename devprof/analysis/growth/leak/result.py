"""Combines what a leak test saw outside the process with what it saw inside."""

from collections.abc import Sequence

from msgspec.structs import replace

from devprof.analysis.growth.leak.in_process import Inside, growth_findings
from devprof.analysis.growth.leak.samples import SampleSeries
from devprof.analysis.growth.leak.system import judge_system
from devprof.base.units import size
from devprof.capture.evidence import Reading
from devprof.model import Code, Finding, Leak, Result, Site
from devprof.model.verdicts import Verdict, worst


def _at_exit_finding(sites: Sequence[Site]) -> Finding:
    held = sum(site.bytes for site in sites)
    message = (
        f"{size(held)} is still allocated at exit, apart from the runtimes' own. "
        "The kernel takes it back, but a longer run may pile it up."
    )
    return Finding.of(Code.ALLOCATED_AT_EXIT, message, bytes=held)


def judge_leak(result: Result, readings: Sequence[Reading], inside: Inside) -> Result:
    """Returns the result with the leak test's verdict, which is the worse of those outside and `inside` the process."""
    # The saved first run of an earlier release has these findings already.
    result = result.adding(*(finding for finding in inside.findings if finding not in result.findings))
    series = SampleSeries(readings)
    if not series.runs:
        pending = Leak(verdict=Verdict.UNKNOWN.in_leak, bytes_per_run=0, runs=0, in_process=inside.growth)
        return replace(result, leak=pending)
    outside, leak, findings = judge_system(series)
    verdict = worst((outside, inside.verdict))
    leak = replace(leak, verdict=verdict.in_leak, in_process=inside.growth)
    findings += growth_findings(inside.growth)
    if verdict is inside.verdict is Verdict.UNKNOWN:
        message = f"A leak inside the process cannot be ruled out: {inside.doubts[0]}."
        findings.append(Finding.of(Code.LEAK_INCONCLUSIVE, message))
    if result.heap and result.heap.at_exit:
        findings.append(_at_exit_finding(result.heap.at_exit))
    boots = {reading.boot_id for reading in readings if reading.kind == "run"}
    if len(boots) > 1:
        message = "The board rebooted during the test; no trend is fitted across the reboot."
        findings.append(Finding.of(Code.BOARD_REBOOTED, message, severity="info"))
    return replace(result, leak=leak).adding(*findings)
