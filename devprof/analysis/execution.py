"""The result of one execution: a pure function of what its folder keeps."""

from msgspec.structs import replace

from devprof.analysis import diagnosis
from devprof.analysis.heap import with_sites
from devprof.analysis.job import job_memory
from devprof.analysis.rss import read_rss
from devprof.analysis.sites import SiteNamer
from devprof.analysis.transcript import Transcript, transcript_of
from devprof.analysis.witnesses import reconcile
from devprof.base.units import KIB, plural, size
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.facts import Facts
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.records import MARK, CodeRecord, ForkRecord, MalformedRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Execution, Finding, Result, Rss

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


def _why_no_heap(facts: Facts, capture: Capture) -> str:
    if facts.unhooked:
        return facts.unhooked
    if capture.end:
        return "their table ran out of memory"
    if capture.all(MalformedRecord):
        return "the hooks' records cannot be read"
    if capture.images:
        return "the program did not reach its end"
    return "the hooks did not load"


def _other_processes(capture: Capture, ending: Ending | None, rss: Rss | None) -> list[Finding]:
    findings = []
    if capture.images > 1:
        message = "The program replaced itself through exec; the figures are those of its last image."
        findings.append(Finding(code="exec", message=message))
    message = "The program started other processes, which are not in these figures."
    if ending and rss and ending.max_rss_bytes > rss.peak_bytes * 1.1 + 512 * KIB:
        message += f" One of them, or an earlier image, reached {size(ending.max_rss_bytes)}."
        findings.append(Finding(code="child-processes", severity="warning", message=message))
    elif capture.all(ForkRecord):
        findings.append(Finding(code="child-processes", message=message))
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
    intact = not (evidence.lost or evidence.disk_full or capture.all(MalformedRecord))

    witnesses = reconcile(facts, transcript, capture, namer, intact=intact)
    residency = read_rss(facts, evidence.ending, capture, snapshot, names, witnesses.buffers)
    findings = witnesses.findings + residency.findings
    heap = witnesses.heap
    if heap is None:
        message = f"The heap was not measured: {_why_no_heap(facts, capture)}."
        findings.append(Finding(code="heap-not-tracked", message=message))
    elif not facts.lists_every_buffer:  # where it does, the buffers say more than the sites would
        heap = with_sites(heap, capture, snapshot, namer)
    findings += _other_processes(capture, evidence.ending, residency.rss)
    findings += _gaps(facts, evidence, [*capture.all(MalformedRecord), *snapshot.all(MalformedRecord)])
    result = replace(
        facts.as_result(),
        announced=witnesses.announced,
        buffers=residency.buffers,
        layers=witnesses.layers,
        debug_info=witnesses.debug_info,
        heap=heap,
        rss=residency.rss,
        job=job_memory(residency.rss, heap),
        run=_execution(facts, evidence, transcript),
    ).adding(*findings)

    if error := diagnosis.obstacle(evidence, transcript.rejection):
        return result.failing(error, "run")
    if evidence.ending is None or _status_is_a_verdict(evidence.ending, facts, transcript, capture):
        return result
    if found := diagnosis.diagnose(facts, evidence, capture, namer, _expected_bytes(result)):
        return replace(result, status=found.status).adding(found.finding)
    return result
