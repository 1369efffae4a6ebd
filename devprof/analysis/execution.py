"""The result of one execution: a pure function of what its folder keeps."""

from msgspec.structs import replace

from devprof.analysis import diagnosis
from devprof.analysis.heap import with_sites
from devprof.analysis.job import read_job
from devprof.analysis.rss import read_rss
from devprof.analysis.sites import SiteNamer
from devprof.analysis.transcript import Transcript, transcript_of
from devprof.analysis.witnesses import reconcile
from devprof.base.units import KIB, plural, size
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.facts import Facts
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.records import MARK, CodeRecord, MalformedRecord, OwnAllocatorRecord, ProcessRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Execution, Finding, Heap, Result

_OUTPUT_KEPT = 64 * KIB


def _own_output(output: str) -> str:
    """What the program itself printed, cut to its start and end."""
    text = "".join(line for line in output.splitlines(keepends=True) if not (line.startswith(MARK) and " crc=" in line))
    if len(text) <= _OUTPUT_KEPT:
        return text
    half = _OUTPUT_KEPT // 2
    return f"{text[:half]}\n[...]\n{text[-half:]}"


def _execution(facts: Facts, evidence: Evidence, transcript: Transcript) -> Execution:
    execution = Execution(arguments=facts.arguments, output=_own_output(evidence.output))
    if facts.checked and transcript.output_check:
        execution = replace(execution, output_check=transcript.output_check)
    if ending := evidence.ending:
        execution = replace(execution, exit_status=ending.exit_status, signal=ending.signal, seconds=ending.seconds)
    return execution


def _first_process(capture: Capture, ending: Ending | None) -> ProcessRecord | None:
    return next((process for process in capture.all(ProcessRecord) if ending and process.pid == ending.pid), None)


def _why_heap_is_not_followed(facts: Facts, capture: Capture, first: ProcessRecord | None) -> str | None:
    if facts.unhooked:
        return facts.unhooked
    if capture.all(OwnAllocatorRecord):
        return "the program has a malloc of its own"
    if first and first.replaced:
        return "the program replaced itself with one that did not load the hooks, being static or started without them"
    return None


def _why_no_figures(capture: Capture, ending: Ending | None) -> str:
    if capture.end:
        return "their table ran out of memory"
    if capture.all(MalformedRecord):
        return "the hooks' records cannot be read"
    if not capture.images:
        return "the hooks did not load"
    if ending and ending.exit_status is not None:
        return "the program left without running its exit handlers"
    return "the program did not reach its end"


def _with_last_known_peak(
    heap: Heap | None, capture: Capture, first: ProcessRecord | None, ending: Ending | None
) -> Heap | None:
    """The roster keeps the peak also of a process that was killed, or left without running its exit handlers."""
    if capture.end or capture.images != 1 or first is None or first.heap is None:
        return heap
    exited = ending is not None and ending.exit_status is not None
    return replace(heap or Heap(peak_bytes=0), peak_bytes=first.heap, complete=exited)


def _heap(
    saved: SavedExecution, counted: Heap | None, capture: Capture, snapshot: Snapshot, namer: SiteNamer
) -> tuple[Heap | None, list[Finding]]:
    ending = saved.evidence.ending
    first = _first_process(capture, ending)
    heap, reason = (
        _with_last_known_peak(counted, capture, first, ending),
        _why_heap_is_not_followed(saved.facts, capture, first),
    )
    if reason or heap is None:
        message = f"The heap was not measured: {reason or _why_no_figures(capture, ending)}."
        return None, [Finding(code="heap-not-tracked", message=message)]
    if saved.facts.lists_every_buffer:  # the buffers then say more than the sites would
        return heap, []
    return with_sites(heap, capture, snapshot, namer), []


def _capture_findings(capture: Capture) -> list[Finding]:
    findings = []
    if capture.images > 1:
        message = (
            "The program replaced itself through exec. The job has all its images; the ledger and the heap, the last."
        )
        findings.append(Finding(code="exec", message=message))
    if capture.end and capture.end.cut:
        message = (
            "The hooks wrote more records than are kept, so buffers, layers and phases are missing. Totals are whole."
        )
        findings.append(Finding(code="records-cut", severity="warning", message=message))
    return findings


def _gaps(facts: Facts, evidence: Evidence, malformed: list[MalformedRecord]) -> list[Finding]:
    """What is missing from the evidence, or was not checked."""
    findings = []
    if malformed:
        message = (
            f"{plural(len(malformed), 'record')} of the hooks could not be read, and those figures are left out: "
            f"{malformed[0].problem}."
        )
        findings.append(Finding(code="records-malformed", severity="warning", message=message))
    if evidence.ending and evidence.ending.output_bytes > len(evidence.output.encode()) + KIB:
        message = f"The program printed {size(evidence.ending.output_bytes)}; its start and end are kept."
        findings.append(Finding(code="output-cut", message=message))
    if not facts.checked:
        message = "The output was not checked, since no expected output was given."
        findings.append(Finding(code="output-not-checked", message=message))
    return findings


def _status_is_a_verdict(ending: Ending, facts: Facts, transcript: Transcript, capture: Capture) -> bool:
    """Some harnesses exit with 1 to say that the output was wrong, which is no crash."""
    if ending.exit_status != 1:
        return False
    return transcript.output_check == "failed" or (not facts.checked and capture.finished("run"))


def _expected_bytes(result: Result) -> int:
    if result.estimate and result.estimate.rss_bytes:
        return result.estimate.rss_bytes
    return result.announced.bytes if result.announced else 0


def analyse_execution(saved: SavedExecution) -> Result:
    facts, evidence, names = saved
    transcript = transcript_of(evidence, facts.dialect)
    capture, snapshot = Capture.parse(evidence.capture), Snapshot.parse(evidence.snapshot)
    namer = SiteNamer([*snapshot.all(CodeRecord), *capture.all(CodeRecord)], names)
    was_cut = capture.end is not None and capture.end.cut
    intact = not (evidence.lost or evidence.disk_full or was_cut or capture.all(MalformedRecord))

    witnesses = reconcile(facts, transcript, capture, namer, intact=intact)
    residency = read_rss(facts, evidence.ending, capture, snapshot, names, witnesses.buffers)
    heap, heap_findings = _heap(saved, witnesses.heap, capture, snapshot, namer)
    job = read_job(evidence.ending, capture, snapshot, residency.rss, heap)
    findings = witnesses.findings + residency.findings + heap_findings + _capture_findings(capture) + job.findings
    findings += _gaps(facts, evidence, [*capture.all(MalformedRecord), *snapshot.all(MalformedRecord)])
    result = replace(
        facts.as_result(),
        announced=witnesses.announced,
        buffers=residency.buffers,
        layers=witnesses.layers,
        debug_info=witnesses.debug_info,
        heap=heap,
        rss=residency.rss,
        job=job.memory,
        processes=job.processes,
        run=_execution(facts, evidence, transcript),
    ).adding(*findings)

    if error := diagnosis.obstacle(evidence, transcript.rejection):
        return result.failing(error, "run")
    if found := diagnosis.killed_beside_the_first(evidence, capture):
        return replace(result, status=found.status).adding(found.finding)
    if evidence.ending is None or _status_is_a_verdict(evidence.ending, facts, transcript, capture):
        return result
    if found := diagnosis.diagnose(facts, evidence, capture, namer, _expected_bytes(result)):
        return replace(result, status=found.status).adding(found.finding)
    return result
