"""Makes one result out of an estimate and what a program recorded."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis import buffers as pairing
from devprof.analysis import diagnosis
from devprof.analysis.announcement import check_announcement
from devprof.analysis.ledger import Subject, make_ledger
from devprof.analysis.sites import Locator, Sites
from devprof.analysis.transcript import Transcript, read_transcript
from devprof.base.units import KIB, exact, size
from devprof.capture.evidence import Evidence
from devprof.capture.hooks import Capture
from devprof.capture.records import MARK, Record, parse_records
from devprof.engines.interface import Dialect, Survey
from devprof.model import Announced, Execution, Finding, Result, Rss
from devprof.target.arch import Arch

_NAMED_SITES = 12
_OUTPUT_KEPT = 64 * KIB


class Context(NamedTuple):
    """`unhooked` is why the program has no hooks. `checked` says that its expected output is a real one."""

    dialect: Dialect
    name: str = ""
    locate: Locator = lambda _: None
    survey: Survey | None = None
    arch: Arch | None = None
    unhooked: str | None = None
    checked: bool = True


def _announced(transcript: Transcript, capture: Capture, info: list[Record]) -> Announced | None:
    line = transcript.announced
    if info and info[-1].number("announces"):
        return Announced(bytes=info[-1].number("bytes"), origin="hooks", line=line.line if line else None)
    if record := capture.last("announce"):
        return Announced(bytes=record.number("bytes"), origin="program")
    hooks_own = any(record.number("announces") for record in transcript.records if record.type == "debug-info-end")
    return replace(line, origin="hooks") if line and hooks_own else line


def combine(
    result: Result, transcript: Transcript, capture: Capture, sites: Sites, context: Context, *, intact: bool
) -> Result:
    """Adds buffers, layers, heap and announcement. `intact` says that no record can have been lost."""
    info = Capture(transcript.records).debug_info()
    is_project = context.survey is not None or bool(info)
    rows = pairing.merge_buffers(result.buffers, capture, info, sites, is_project=is_project)
    findings = []
    if result.estimate:
        unresolved = {item.site for item in result.estimate.unresolved if item.persistent}
        all_seen = intact and (capture.finished("init") if is_project else bool(capture.end and capture.all("named")))
        findings += pairing.mismatch_findings(
            rows, unresolved, all_seen=all_seen, exhaustive=context.survey is not None
        )
    announced = _announced(transcript, capture, info)
    if announced:
        announced, more = check_announcement(announced, rows, context.survey)
        findings += more
    heap = capture.heap()
    if (
        announced
        and heap
        and not any(row.persistent for row in rows)
        and heap.peak_bytes > announced.bytes + announced.tolerance_bytes
    ):
        beyond = heap.peak_bytes - announced.bytes
        message = (
            f"The peak heap is {exact(beyond)} more than the announcement; the runtime's own allocations "
            "are among that."
        )
        findings.append(Finding(code="announcement-incomplete", message=message, bytes=beyond))
    if transcript.comparison == "failed" and context.checked:
        details = f" ({'; '.join(transcript.details)})" if transcript.details else ""
        findings.append(
            Finding(
                code="output-mismatch",
                severity="error",
                message=f"The network's output differs from the expected one{details}.",
            )
        )
    result = replace(
        result,
        announced=announced,
        buffers=tuple(rows),
        layers=pairing.merge_layers(result.layers, capture, info),
        debug_info="".join(record.line + "\n" for record in info) or None,
        heap=heap,
    )
    return result.adding(*findings)


def own_output(output: str) -> str:
    """What the program itself printed, cut to its start and end."""
    text = "".join(line for line in output.splitlines(keepends=True) if not (line.startswith(MARK) and " crc=" in line))
    half = _OUTPUT_KEPT // 2
    return text if len(text) <= _OUTPUT_KEPT else f"{text[:half]}\n[...]\n{text[-half:]}"


def _with_rss(result: Result, evidence: Evidence, capture: Capture, subject: Subject) -> Result:
    ending, snapshot = evidence.ending, list(parse_records(evidence.snapshot.splitlines()))
    if result.board and result.board.emulation == "user":
        return result.adding(
            Finding(code="rss-not-measured", message="RSS is not measured under qemu-user: it would be the emulator's.")
        )
    kernel_peak = capture.end.maybe("hwm") if capture.end else None
    source = "VmHWM" if kernel_peak else "rusage"
    kernel_peak = kernel_peak or (ending.max_rss_bytes if ending else 0) or None
    exact_peak = max(
        [record.number("bytes") for record in capture.all("rss")] + [r.number("rss") for r in snapshot[-1:]], default=0
    )
    # The kernel's figure is a running count, which can be off by some hundreds of KiB.
    missed = kernel_peak is not None and kernel_peak > exact_peak + max(512 * KIB, exact_peak // 50)
    ledger = make_ledger(snapshot, subject, (kernel_peak or 0) if missed else 0)
    if ledger is None:
        peak = max(exact_peak, kernel_peak or 0) if missed or not exact_peak else exact_peak
        if not peak:
            return result.adding(
                Finding(
                    code="rss-not-measured", message="The program ended, or the board was lost, before RSS was read."
                )
            )
        reading = capture.last("rss")
        rss = Rss(
            peak_bytes=peak,
            source=reading.text("source") if reading and peak == exact_peak else source,
            kernel_peak_bytes=kernel_peak,
        )
        return replace(result, rss=rss).adding(
            Finding(code="no-ledger", message="No snapshot of the peak was taken, so RSS has no ledger.")
        )
    rss = Rss(
        peak_bytes=ledger.total,
        source=source if missed else "smaps",
        ledger=ledger.rows,
        phase=ledger.phase,
        anonymous_bytes=ledger.anonymous,
        huge_page_bytes=ledger.huge,
        kernel_peak_bytes=kernel_peak,
        device_mappings=ledger.devices,
    )
    rows = [replace(row, resident_bytes=ledger.resident_by_buffer.get(i)) for i, row in enumerate(result.buffers)]
    findings = []
    if missed:
        message = (
            f"The kernel saw a peak {size(ledger.total - exact_peak)} above the last snapshot; that much is in "
            "`unexplained`."
        )
        findings.append(
            Finding(code="peak-missed", severity="warning", message=message, bytes=ledger.total - exact_peak)
        )
    if ledger.huge:
        message = (
            f"{size(ledger.huge)} of RSS is in huge pages, which become resident whole; other kernels or settings "
            "will differ."
        )
        findings.append(Finding(code="huge-pages", message=message, bytes=ledger.huge))
    if swapped := sum(record.number("swap") for record in snapshot if record.type == "map"):
        findings.append(
            Finding(
                code="swapped",
                severity="warning",
                message=f"A further {size(swapped)} was in swap, outside RSS.",
                bytes=swapped,
            )
        )
    return replace(result, rss=rss, buffers=tuple(rows)).adding(*findings)


def _with_sites(result: Result, capture: Capture, snapshot: list[Record], sites: Sites) -> Result:
    if result.heap is None:
        return result
    at_peak = [record for record in snapshot if record.type == "site"][:_NAMED_SITES]
    at_exit = [r for r in capture.all("site") if r.text("moment") == "exit" and not sites.is_runtime(r)][:_NAMED_SITES]
    return replace(
        result, heap=replace(result.heap, sites=tuple(sites.name(at_peak)), at_exit=tuple(sites.name(at_exit)))
    )


def _process_findings(result: Result, evidence: Evidence, capture: Capture, context: Context) -> list[Finding]:
    findings = []
    if result.heap is None:
        reason = context.unhooked or (
            "their table ran out of memory"
            if capture.end
            else "the program did not reach its end"
            if capture.images
            else "the hooks did not load"
        )
        findings.append(Finding(code="heap-not-tracked", message=f"The heap was not measured: {reason}."))
    if capture.images > 1:
        findings.append(
            Finding(
                code="exec",
                message="The program replaced itself through exec; the figures are those of its last image.",
            )
        )
    child_peak = evidence.ending.max_rss_bytes if evidence.ending else 0
    larger = result.rss is not None and child_peak > result.rss.peak_bytes * 1.1 + 512 * KIB
    if capture.all("fork") or larger:
        message = "The program started other processes, which are not in these figures."
        message += f" One of them, or an earlier image, reached {size(child_peak)}." if larger else ""
        findings.append(Finding(code="child-processes", severity="warning" if larger else "info", message=message))
    if evidence.ending and evidence.ending.output_bytes > len(evidence.output.encode()) + KIB:
        findings.append(
            Finding(
                code="output-cut",
                message=f"The program printed {size(evidence.ending.output_bytes)}; its start and end are kept.",
            )
        )
    if not context.checked:
        findings.append(
            Finding(
                code="output-not-checked", message="The output was not checked, since no expected output was given."
            )
        )
    return findings


def assemble(result: Result, evidence: Evidence, context: Context, *, name_sites: bool = False) -> Result:
    """`result` holds what was known before the run."""
    transcript = read_transcript(evidence.output.splitlines(), context.dialect)
    capture = Capture(parse_records(evidence.capture.splitlines()))
    snapshot = list(
        parse_records(
            line for line in evidence.snapshot.splitlines() if line.startswith((MARK + "code", MARK + "site"))
        )
    )
    sites = Sites([*snapshot, *capture.records], context.locate)
    result = combine(
        result, transcript, capture, sites, context, intact=evidence.lost is None and not evidence.disk_full
    )
    weights = frozenset(context.survey.weights if context.survey else ())
    result = _with_rss(result, evidence, capture, Subject(context.name, context.locate, result.buffers, weights))
    if name_sites:
        result = _with_sites(result, capture, snapshot, sites)
    ending, compared = evidence.ending, transcript.comparison if context.checked else None
    run = replace(
        result.run or Execution(),
        exit_status=ending.exit_status if ending else None,
        signal=ending.signal if ending else None,
        seconds=ending.seconds if ending else None,
        output=own_output(evidence.output),
        output_check="not-checked" if compared is None else "failed" if compared == "failed" else "passed",
    )
    result = replace(result, run=run).adding(*_process_findings(result, evidence, capture, context))
    if error := diagnosis.obstacle(evidence, context.dialect):
        return result.failing(error, "run")
    # Some harnesses return the comparison's verdict as their status.
    if ending is None or (
        ending.exit_status == 1 and (transcript.comparison or (not context.checked and capture.finished("run")))
    ):
        return result
    needed = (result.estimate and result.estimate.rss_bytes) or (result.announced and result.announced.bytes) or None
    if found := diagnosis.diagnose(evidence, ending, capture, sites, needed, context.arch, result.board):
        return replace(result, status=found[0]).adding(found[1])
    return result


def with_control(result: Result, evidence: Evidence) -> Result:
    """Compares RSS with that of the same program with its hooks dormant."""
    total = next(
        (r.number("rss") for r in parse_records(evidence.snapshot.splitlines()[-1:]) if r.type == "snapshot"), None
    )
    if result.rss is None or not total:
        return result
    excess = result.rss.peak_bytes - total
    result = replace(result, rss=replace(result.rss, control_peak_bytes=total))
    if abs(excess) <= max(512 * KIB, total // 20):
        return result
    message = (
        f"With the hooks dormant, peak RSS is {size(total)}: the measured run differs by {size(excess, signed=True)}."
    )
    return result.adding(Finding(code="control-differs", severity="warning", message=message, bytes=excess))
