"""Works out the result of one execution, from nothing but what its folder keeps."""

import posixpath

from msgspec.structs import replace

from devprof.analysis.faults import diagnosis
from devprof.analysis.faults.driver_refusals import with_driver_refusals
from devprof.analysis.faults.hook_loading import loading_findings
from devprof.analysis.faults.out_of_memory import failed_after_refusal
from devprof.analysis.faults.process_endings import ProcessEnding, process_endings
from devprof.analysis.growth.service import service_findings, was_stopped
from devprof.analysis.growth.steady_growth import steady_growth
from devprof.analysis.growth.timeline import marks_of, points_between_phases, points_of, shown_timeline
from devprof.analysis.ledger.engine_figures import with_engine_figures
from devprof.analysis.ledger.engine_rows import EngineRows, RunnerRows
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.heap_summary import summarise_heap
from devprof.analysis.ledger.job import fixed_overhead, hooks_overhead, read_job
from devprof.analysis.ledger.llama_rows import LlamaRows, with_llama_figures
from devprof.analysis.ledger.owners import with_owners, with_refused_request
from devprof.analysis.ledger.processes import process_memories, with_process_figures
from devprof.analysis.ledger.rss import read_rss
from devprof.analysis.ledger.total import read_total
from devprof.analysis.ledger.unreturned import with_unreturned
from devprof.analysis.reconcile.cross_check import reconcile, unchecked_output_findings
from devprof.analysis.reconcile.evidence_gaps import capture_findings, gap_findings
from devprof.analysis.reconcile.linked_network import LinkedBuffers, linked_buffers, not_found
from devprof.analysis.reconcile.transcript import Transcript, transcript_of
from devprof.analysis.stacks.python_code import script_folder
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.units import KIB
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.folder import STACKS_FILE, SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import MARK, MalformedRecord, ProcessRecord
from devprof.engines.ledger_spec import LLAMA
from devprof.engines.llama_log import read_llama_log
from devprof.engines.runner_output import read_runner_output
from devprof.model import Execution, Result, Stack

_MOST_OUTPUT_BYTES = 64 * KIB


def _program_output(output: str) -> str:
    """Returns what the program itself printed, without the hooks' records, and cut to its start and end."""
    text = "".join(line for line in output.splitlines(keepends=True) if not (line.startswith(MARK) and " crc=" in line))
    if len(text) <= _MOST_OUTPUT_BYTES:
        return text
    half = _MOST_OUTPUT_BYTES // 2
    return f"{text[:half]}\n[...]\n{text[-half:]}"


def _execution(metadata: JobMetadata, evidence: Evidence, transcript: Transcript) -> Execution:
    execution = Execution(arguments=metadata.arguments, output=_program_output(evidence.output))
    if metadata.checked and transcript.output_check:
        execution = replace(execution, output_check=transcript.output_check)
    execution = replace(execution, attached=metadata.attached)
    if was_stopped(metadata, evidence.ending) and not (metadata.attached or evidence.interrupted):
        execution = replace(execution, stopped=True)
    if ending := evidence.ending:
        execution = replace(execution, exit_status=ending.exit_status, signal=ending.signal, seconds=ending.seconds)
    return execution


def _exit_status_reports_output(
    ending: Ending, metadata: JobMetadata, transcript: Transcript, capture: Capture
) -> bool:
    """Says whether exit status 1 only reports a wrong output, as it does in some harnesses. That is no crash."""
    if ending.exit_status != 1:
        return False
    return transcript.output_check == "failed" or (not metadata.checked and capture.finished("run"))


class ProfiledExecution:
    """The records of an execution, with the heap profile of each of its processes."""

    def __init__(self, saved: SavedExecution) -> None:
        records = self.records = ParsedExecution(saved)
        self.capture, self.snapshot, self.timeline = records.capture, records.snapshot, records.timeline
        self.namer = SiteNamer(records.code, saved.names)
        folder = script_folder(
            calls for stacks in records.stacks.values() for calls in stacks.table.python_calls.values()
        )
        # By pid. The job's first process comes first.
        self.heap_profiles = {
            pid: ProcessHeapProfile(stacks, self.namer, records.peak_of(pid), folder)
            for pid, stacks in records.stacks.items()
        }
        self.first = self.heap_profiles[records.first_pid]


def stacks_of(parsed: ProfiledExecution) -> tuple[Stack, ...]:
    """Returns the call stacks of every process whose heap was tracked."""
    processes = {process.pid: process for process in parsed.capture.all(ProcessRecord)}
    stacks = []
    for pid, heap_profile in parsed.heap_profiles.items():
        process = processes.get(pid)
        if heap_profile.profile and (process is None or process.heap is not None):
            name = f"{posixpath.basename(process.command)} (pid {pid})" if process and len(processes) > 1 else None
            stacks += heap_profile.stacks(name)
    return tuple(stacks)


def _with_timeline(result: Result, saved: SavedExecution, parsed: ProfiledExecution) -> Result:
    """Adds the timeline and its marks. Growth is added for a service, and for a program that died as it grew."""
    metadata, ending = saved.metadata, saved.evidence.ending
    overhead = fixed_overhead(result.rss, parsed.snapshot)
    total = read_total(parsed.capture, overhead.rss)
    points = points_of(
        parsed.timeline,
        overhead,
        has_rss=not metadata.under_qemu_user,
        has_heap=not metadata.unhooked,
        confirmed_bytes=total.confirmed if total else 0,
    )
    shown = list(points)
    if len(result.processes) == 1 and result.heap:
        shown += points_between_phases(parsed.timeline, parsed.capture, hooks_overhead(result.rss))
    result = replace(
        result, timeline=shown_timeline(shown, result.job), marks=marks_of(parsed.timeline, parsed.capture)
    )
    if metadata.duration is None and ending and ending.exit_status is not None:
        return result
    growth = steady_growth(parsed.timeline, points, parsed.heap_profiles.values())
    if metadata.duration is None and growth.verdict != "grows":
        return result
    return replace(result, growth=growth)


def _linked_buffers(saved: SavedExecution, parsed: ProfiledExecution, *, intact: bool) -> LinkedBuffers | None:
    """Returns the buffers of the network that an application links, or None for any other job."""
    metadata, ending = saved.metadata, saved.evidence.ending
    if metadata.prediction is None or not metadata.links_a_network:
        return None
    if metadata.unhooked:
        return not_found(metadata.prediction, f"The project's buffers could not be measured: {metadata.unhooked}.")
    linked = linked_buffers(metadata.prediction, parsed.capture, parsed.first)
    # A program that was cut short may have been in the middle of its set-up.
    ended_normally = ending is not None and (ending.exit_status == 0 or was_stopped(metadata, ending))
    return linked._replace(all_seen=linked.all_seen and intact and ended_normally)


def _engine_rows(saved: SavedExecution, parsed: ProfiledExecution) -> EngineRows | None:
    spec, output = saved.metadata.ledger_spec, saved.evidence.output
    if spec is None:
        return None
    if spec.name == LLAMA:
        return LlamaRows(spec, parsed.first, parsed.snapshot, read_llama_log(output))
    return RunnerRows(spec, parsed.first, parsed.snapshot, parsed.capture, read_runner_output(output).blank)


def _measured_result(saved: SavedExecution, transcript: Transcript, parsed: ProfiledExecution) -> Result:
    """Returns all the figures of an execution, with no diagnosis yet of how it ended."""
    metadata, evidence, names = saved
    capture, snapshot = parsed.capture, parsed.snapshot
    was_cut = capture.end is not None and capture.end.cut
    intact = not (evidence.lost or evidence.disk_full or was_cut or capture.all(MalformedRecord))

    linked = _linked_buffers(saved, parsed, intact=intact)
    reconciled = reconcile(metadata, transcript, capture, parsed.namer, intact=intact, linked=linked)
    engine_rows = _engine_rows(saved, parsed)
    resident = read_rss(metadata, evidence.ending, capture, snapshot, names, reconciled.buffers, engine_rows)
    heap, heap_findings = summarise_heap(
        saved, reconciled.heap, capture, parsed.first, was_stopped=was_stopped(metadata, evidence.ending)
    )
    job = read_job(metadata, evidence.ending, capture, snapshot, resident.rss, heap)
    findings = reconciled.findings + resident.findings + heap_findings + capture_findings(capture) + job.findings
    findings += gap_findings(saved, transcript, capture, snapshot) + loading_findings(saved, capture)
    has_stacks = any(heap_profile.profile for heap_profile in parsed.heap_profiles.values())
    result = replace(
        metadata.as_result(),
        announced=reconciled.announced,
        buffers=resident.buffers,
        layers=reconciled.layers,
        debug_info=reconciled.debug_info,
        heap=heap,
        rss=resident.rss,
        job=job.memory,
        processes=job.processes,
        run=_execution(metadata, evidence, transcript),
        stacks_file=STACKS_FILE if has_stacks and (heap or len(job.processes) > 1) else None,
    ).adding(*findings)
    if isinstance(engine_rows, LlamaRows):
        result = with_llama_figures(result, engine_rows)
    elif engine_rows:
        result = with_engine_figures(result, engine_rows, read_runner_output(evidence.output))
    was_killed = capture.end is None and evidence.ending is not None and evidence.ending.signal is not None
    processes = process_memories(result, saved, parsed.records, parsed.heap_profiles, resident.ledger)
    result = with_owners(with_process_figures(result, processes), processes, was_killed=was_killed)
    result = with_unreturned(result, processes, parsed.records)
    return _with_timeline(result, saved, parsed)


def _with_requests_of_others(result: Result, parsed: ProfiledExecution, endings: list[ProcessEnding]) -> Result:
    """Adds to the owners the refused requests that other processes than the first have failed of."""
    first_pid = parsed.records.first_pid
    for pid in failed_after_refusal(parsed.capture, first_pid, endings):
        if pid != first_pid and pid in parsed.heap_profiles:
            result = with_refused_request(result, parsed.heap_profiles[pid])
    return result


def _diagnosed_result(saved: SavedExecution, parsed: ProfiledExecution, endings: list[ProcessEnding]) -> Result:
    metadata, evidence, _ = saved
    transcript = transcript_of(evidence, metadata.patterns)
    result, capture, ending = _measured_result(saved, transcript, parsed), parsed.capture, evidence.ending
    if evidence.interrupted and result.job:
        result = replace(result, job=replace(result.job, complete=False))
    if error := diagnosis.obstacle(evidence, transcript, metadata.patterns):
        if metadata.ledger_spec and transcript.rejection:  # what a model took before it was refused says nothing of it
            result = replace(metadata.as_result(), run=result.run, engine=result.engine)
        result = result.failing(error, "run")
    result = _with_requests_of_others(result, parsed, endings)
    for other in diagnosis.diagnose_others(saved, capture, endings):
        result = diagnosis.with_diagnosis(result, other)
    if ending is None or result.error or result.status == "out-of-memory":
        return result
    if not _exit_status_reports_output(ending, metadata, transcript, capture):
        if found := diagnosis.diagnose(saved, parsed.records, endings, result, parsed.namer, parsed.first.namer):
            return diagnosis.with_diagnosis(result, found)
        if metadata.duration is not None:
            result = result.adding(*service_findings(result, metadata, ending, capture, parsed.timeline))
    return result.adding(*unchecked_output_findings(metadata, transcript))


def analyse_execution(saved: SavedExecution, parsed: ProfiledExecution | None = None) -> Result:
    """Returns the figures of one execution, with its status and the cause of any failure.

    A caller that has `parsed` it already passes that on.
    """
    parsed = parsed or ProfiledExecution(saved)
    endings = process_endings(parsed.records)
    return with_driver_refusals(_diagnosed_result(saved, parsed, endings), saved, parsed.records, endings)
