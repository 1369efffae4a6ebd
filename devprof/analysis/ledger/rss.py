"""Reads the first process's peak RSS, as the kernel counted it, and makes its ledger."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.ledger.accounting import Ledger, make_ledger
from devprof.analysis.ledger.drivers import device_of
from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.base.units import KIB, size
from devprof.capture.evidence import Ending
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.names import Names
from devprof.capture.records import RssRecord, SnapshotPhaseRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Buffer, Code, Finding, Result, Rss, Share

# The kernel's own peak is a running count, which can be off by some hundreds of KiB.
COUNTING_ERROR = 512 * KIB
_NO_LEDGER = Finding.of(Code.NO_LEDGER, "No snapshot of the peak was taken, so RSS has no ledger.")
_NO_PERMISSION = (
    "The process's mappings could not be read, so there is no ledger, and RSS is the kernel's running count. "
    "Log in as its user, or as root. A kernel without smaps shows them to no one."
)


class RssReading(NamedTuple):
    """The peak RSS of the first process, or None if it is not known.

    `buffers` are those that were given, with their resident bytes where there is a `ledger`.
    """

    rss: Rss | None
    buffers: tuple[Buffer, ...]
    findings: list[Finding]
    ledger: Ledger | None = None


class _Peak(NamedTuple):
    bytes: int
    source: str


def _kernel_peak(capture: Capture, ending: Ending | None) -> _Peak | None:
    """Returns the kernel's own high-water mark of RSS, which is a running count and not exact."""
    if capture.end and capture.end.kernel_peak:
        return _Peak(capture.end.kernel_peak, "VmHWM")
    if ending and ending.max_rss_bytes:
        return _Peak(ending.max_rss_bytes, "rusage")
    return None


def _highest_reading(capture: Capture, snapshot: Snapshot) -> int:
    """Returns the highest exact reading of RSS, in bytes, or 0 if there is none."""
    readings = [record.bytes for record in capture.all(RssRecord)]
    if snapshot.closing:
        readings.append(snapshot.closing.rss)
    return max(readings, default=0)


def is_clearly_above(kernel_peak: int, reading: int) -> bool:
    """Says whether the kernel's own peak exceeds an exact reading of RSS by more than its count can be off."""
    return kernel_peak > reading + max(COUNTING_ERROR, reading // 50)


def _peak_without_snapshot(capture: Capture, reading: int, kernel: _Peak | None) -> _Peak | None:
    if not reading or (kernel and is_clearly_above(kernel.bytes, reading)):
        return kernel
    last = capture.last(RssRecord)
    return _Peak(reading, last.source if last else "smaps")


def _snapshot_findings(rss: Rss) -> list[Finding]:
    findings = []
    if huge := rss.huge_page_bytes:
        message = (
            f"{size(huge)} of RSS is in huge pages, which become resident whole; other kernels or settings will differ."
        )
        findings.append(Finding.of(Code.HUGE_PAGES, message, bytes=huge))
    if swapped := rss.swap_bytes:
        message = f"A further {size(swapped)} was in swap, outside RSS."
        findings.append(Finding.of(Code.SWAPPED, message, bytes=swapped))
    return findings


def _devices(snapshot: Snapshot) -> tuple[Share, ...]:
    """Returns the bytes that are mapped from each device as raw frames, and are not in RSS."""
    outside: Counter[str] = Counter()
    for mapping in snapshot.mappings:
        if mapping.device and (device := device_of(mapping)):
            outside[device] += mapping.end - mapping.start - mapping.rss
    return tuple(Share(name=device, bytes=amount) for device, amount in outside.most_common() if amount > 0)


def _not_measured(buffers: tuple[Buffer, ...], why: str) -> RssReading:
    return RssReading(None, buffers, [Finding.of(Code.RSS_NOT_MEASURED, why)])


def read_rss(
    metadata: JobMetadata,
    ending: Ending | None,
    capture: Capture,
    snapshot: Snapshot,
    names: Names,
    buffers: tuple[Buffer, ...],
    engine: EngineRows | None = None,
) -> RssReading:
    """Returns the first process's peak RSS, with a ledger if its snapshot is whole."""
    if metadata.under_qemu_user:
        return _not_measured(buffers, "RSS is not measured under qemu-user: it would be the emulator's.")
    kernel, reading = _kernel_peak(capture, ending), _highest_reading(capture, snapshot)
    kernel_bytes = kernel.bytes if kernel else None
    if not snapshot.is_whole or snapshot.closing is None:
        peak = _peak_without_snapshot(capture, reading, kernel)
        if metadata.attached:
            return _not_measured(buffers, _NO_PERMISSION)
        if peak is None:
            return _not_measured(buffers, "The program ended, or the board was lost, before RSS was read.")
        rss = Rss(peak_bytes=peak.bytes, source=peak.source, kernel_peak_bytes=kernel_bytes)
        return RssReading(rss, buffers, [_NO_LEDGER])

    # The hooks put a snapshot off while little is given back, so their last word may be a little higher.
    peak, findings = _Peak(max(snapshot.closing.rss, (capture.end and capture.end.peak_rss) or 0), "smaps"), []
    if kernel and is_clearly_above(kernel.bytes, max(reading, peak.bytes)):
        peak, missed = kernel, kernel.bytes - reading
        message = f"The kernel saw a peak {size(missed)} above the last snapshot; that much is in `unexplained`."
        findings.append(Finding.of(Code.PEAK_MISSED, message, bytes=missed))
    ledger = make_ledger(snapshot, peak.bytes, buffers, metadata.file_name, names, engine)
    moment = snapshot.last(SnapshotPhaseRecord)
    rss = Rss(
        peak_bytes=peak.bytes,
        source=peak.source,
        ledger=ledger.rows,
        phase=moment.phase if moment else None,
        anonymous_bytes=sum(row.anonymous_bytes for row in ledger.rows),
        huge_page_bytes=sum(mapping.huge for mapping in snapshot.mappings),
        kernel_peak_bytes=kernel_bytes,
        device_mappings=_devices(snapshot),
        swap_bytes=snapshot.swap_bytes,
    )
    return RssReading(rss, ledger.buffers, findings + _snapshot_findings(rss), ledger)


def with_control(result: Result, control: Snapshot) -> Result:
    """Compares RSS, less the hooks' own, with that of the same program with its hooks disabled."""
    if result.rss is None or control.closing is None or not control.closing.rss:
        return result
    disabled = control.closing.rss
    excess = result.rss.peak_bytes - result.rss.overhead_bytes - disabled
    result = replace(result, rss=replace(result.rss, control_peak_bytes=disabled))
    if abs(excess) <= max(COUNTING_ERROR, disabled // 20):
        return result
    message = (
        f"With the hooks disabled, peak RSS is {size(disabled)}: the measured run differs by "
        f"{size(excess, signed=True)}."
    )
    return result.adding(Finding.of(Code.CONTROL_DIFFERS, message, bytes=excess))
