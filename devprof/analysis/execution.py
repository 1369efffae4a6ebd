"""The result of one execution: a pure function of what its folder keeps."""

import posixpath

from msgspec.structs import replace

from devprof.analysis.faults import diagnosis
from devprof.analysis.growth.service import service_findings, was_stopped
from devprof.analysis.growth.steady_growth import steady_growth
from devprof.analysis.growth.timeline import marks_of, points_between_phases, points_of, shown_timeline
from devprof.analysis.ledger.engine_figures import with_engine_figures
from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.heap_summary import summarise_heap
from devprof.analysis.ledger.job import fixed_overhead, hooks_overhead, read_job
from devprof.analysis.ledger.owners import with_owners
from devprof.analysis.ledger.rss import read_rss
from devprof.analysis.reconcile.cross_check import reconcile
from devprof.analysis.reconcile.evidence_gaps import capture_findings, gap_findings
from devprof.analysis.reconcile.linked_network import LinkedBuffers, linked_buffers, not_found
from devprof.analysis.reconcile.transcript import Transcript, transcript_of
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.units import KIB
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.folder import STACKS_FILE, SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import MARK, MalformedRecord, ProcessRecord
from devprof.capture.snapshot import Snapshot
from devprof.engines.runner_output import read_runner_output
from devprof.model import Execution, Process, Result, Stack

_OUTPUT_KEPT = 64 * KIB
_MOST_SITES_OF_A_PROCESS = 12


def _own_output(output: str) -> str:
    """What the program itself printed, cut to its start and end."""
    text = "".join(line for line in output.splitlines(keepends=True) if not (line.startswith(MARK) and " crc=" in line))
    if len(text) <= _OUTPUT_KEPT:
        return text
    half = _OUTPUT_KEPT // 2
    return f"{text[:half]}\n[...]\n{text[-half:]}"


def _execution(metadata: JobMetadata, evidence: Evidence, transcript: Transcript) -> Execution:
    execution = Execution(arguments=metadata.arguments, output=_own_output(evidence.output))
    if metadata.checked and transcript.output_check:
        execution = replace(execution, output_check=transcript.output_check)
    execution = replace(execution, attached=metadata.attached)
    if was_stopped(metadata, evidence.ending) and not (metadata.attached or evidence.interrupted):
        execution = replace(execution, stopped=True)
    if ending := evidence.ending:
        execution = replace(execution, exit_status=ending.exit_status, signal=ending.signal, seconds=ending.seconds)
    return execution


def _status_is_a_verdict(ending: Ending, metadata: JobMetadata, transcript: Transcript, capture: Capture) -> bool:
    """Some harnesses exit with 1 to say that the output was wrong, which is no crash."""
    if ending.exit_status != 1:
        return False
    return transcript.output_check == "failed" or (not metadata.checked and capture.finished("run"))


class _Parsed:
    """An execution's records, and the names for them."""

    def __init__(self, saved: SavedExecution) -> None:
        records = ParsedExecution(saved)
        self.capture, self.snapshot, self.timeline = records.capture, records.snapshot, records.timeline
        self.namer = SiteNamer(records.code, saved.names)
        # By process number, the first before the others.
        self.holdings = {
            pid: ProcessHeapProfile(stacks, self.namer, self.snapshot if pid == records.first_pid else Snapshot([]))
            for pid, stacks in records.stacks.items()
        }
        self.first = self.holdings[records.first_pid]

    def with_sites(self, process: Process) -> Process:
        if process.pid not in self.holdings or process.peak_heap_bytes is None:
            return process
        return replace(process, sites=self.holdings[process.pid].heap_sites(_MOST_SITES_OF_A_PROCESS))


def stacks_of(saved: SavedExecution) -> tuple[Stack, ...]:
    """Of every process whose heap was followed."""
    parsed = _Parsed(saved)
    processes = {process.pid: process for process in parsed.capture.all(ProcessRecord)}
    stacks = []
    for pid, holdings in parsed.holdings.items():
        process = processes.get(pid)
        if holdings.profile and (process is None or process.heap is not None):
            name = f"{posixpath.basename(process.command)} (pid {pid})" if process and len(processes) > 1 else None
            stacks += holdings.stacks(name)
    return tuple(stacks)


def _with_timeline(result: Result, saved: SavedExecution, parsed: _Parsed) -> Result:
    metadata, ending = saved.metadata, saved.evidence.ending
    share = fixed_overhead(result.rss, parsed.snapshot)
    points = points_of(parsed.timeline, share, has_rss=not metadata.under_qemu_user, has_heap=not metadata.unhooked)
    shown = list(points)
    if len(result.processes) == 1 and result.heap:
        shown += points_between_phases(parsed.timeline, parsed.capture, hooks_overhead(result.rss))
    result = replace(
        result, timeline=shown_timeline(shown, result.job), marks=marks_of(parsed.timeline, parsed.capture)
    )
    if metadata.duration is None and ending and ending.exit_status is not None:
        return result
    growth = steady_growth(parsed.timeline, points, parsed.holdings.values())
    if metadata.duration is None and growth.verdict != "grows":
        return result
    return replace(result, growth=growth)


def _linked_buffers(saved: SavedExecution, parsed: _Parsed, *, intact: bool) -> LinkedBuffers | None:
    metadata, ending = saved.metadata, saved.evidence.ending
    if metadata.prediction is None or not metadata.links_a_network:
        return None
    if metadata.unhooked:
        return not_found(metadata.prediction, f"The project's buffers could not be measured: {metadata.unhooked}.")
    linked = linked_buffers(metadata.prediction, parsed.capture, parsed.first)
    # A program that was cut short may have been in the middle of its set-up.
    ran_through = ending is not None and (ending.exit_status == 0 or was_stopped(metadata, ending))
    return linked._replace(all_seen=linked.all_seen and intact and ran_through)


def _measured(saved: SavedExecution, transcript: Transcript, parsed: _Parsed) -> Result:
    metadata, evidence, names = saved
    capture, snapshot = parsed.capture, parsed.snapshot
    was_cut = capture.end is not None and capture.end.cut
    intact = not (evidence.lost or evidence.disk_full or was_cut or capture.all(MalformedRecord))

    linked = _linked_buffers(saved, parsed, intact=intact)
    witnesses = reconcile(metadata, transcript, capture, parsed.namer, intact=intact, linked=linked)
    said = read_runner_output(evidence.output if metadata.ledger_spec else "")
    rows = (
        EngineRows(metadata.ledger_spec, parsed.first, snapshot, capture, said.blank) if metadata.ledger_spec else None
    )
    residency = read_rss(metadata, evidence.ending, capture, snapshot, names, witnesses.buffers, rows)
    heap, heap_findings = summarise_heap(
        saved, witnesses.heap, capture, parsed.first, was_stopped=was_stopped(metadata, evidence.ending)
    )
    job = read_job(metadata, evidence.ending, capture, snapshot, residency.rss, heap)
    findings = witnesses.findings + residency.findings + heap_findings + capture_findings(capture) + job.findings
    findings += gap_findings(saved, transcript, capture, snapshot)
    has_stacks = any(holdings.profile for holdings in parsed.holdings.values())
    result = replace(
        metadata.as_result(),
        announced=witnesses.announced,
        buffers=residency.buffers,
        layers=witnesses.layers,
        debug_info=witnesses.debug_info,
        heap=heap,
        rss=residency.rss,
        job=job.memory,
        processes=tuple(map(parsed.with_sites, job.processes)) if len(job.processes) > 1 else job.processes,
        run=_execution(metadata, evidence, transcript),
        stacks_file=STACKS_FILE if has_stacks and (heap or len(job.processes) > 1) else None,
    ).adding(*findings)
    if rows:
        result = with_engine_figures(result, rows, said)
    was_killed = capture.end is None and evidence.ending is not None and evidence.ending.signal is not None
    return _with_timeline(with_owners(result, residency.parts, parsed.first, was_killed=was_killed), saved, parsed)


def analyse_execution(saved: SavedExecution) -> Result:
    metadata, evidence, _ = saved
    transcript, parsed = transcript_of(evidence, metadata.patterns), _Parsed(saved)
    result, capture, ending = _measured(saved, transcript, parsed), parsed.capture, evidence.ending
    if evidence.interrupted and result.job:
        result = replace(result, job=replace(result.job, complete=False))
    if error := diagnosis.obstacle(evidence, transcript, metadata.patterns):
        if metadata.ledger_spec and transcript.rejection:  # what a model took before it was refused says nothing of it
            result = replace(metadata.as_result(), run=result.run, engine=result.engine)
        return result.failing(error, "run")
    if found := diagnosis.killed_beside_the_first(evidence, capture):
        return replace(result, status=found.status).adding(found.finding)
    if ending is None or _status_is_a_verdict(ending, metadata, transcript, capture):
        return result
    if found := diagnosis.diagnose(metadata, evidence, result, capture, parsed.namer, parsed.first.namer):
        return replace(result, status=found.status).adding(found.finding)
    if metadata.duration is not None:
        return result.adding(*service_findings(result, metadata, ending, capture, parsed.timeline))
    return result
