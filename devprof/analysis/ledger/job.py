"""Works out the whole job's memory: all its processes together, and nothing of devprof's."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.ledger.refusals import went_without_memory
from devprof.analysis.ledger.rss import is_clearly_above
from devprof.analysis.ledger.total import Total, read_total
from devprof.base.text import listing
from devprof.base.units import KIB, MIB, plural, size
from devprof.capture.evidence import Ending
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.records import ForkRecord, JobRecord, ProcessRecord
from devprof.capture.snapshot import Snapshot
from devprof.model import Bounds, Code, Finding, Heap, JobMemory, Process, RowId, Rss
from devprof.model.memory import first_process, process_name

# devprof's own records may lie in RAM too, and stay below this in all but the largest runs.
_OWN_FILE_BYTES = 512 * KIB
# Any busy machine leaves less doubt than this, or than this share of the total.
_NOTABLE_DOUBT, _NOTABLE_SHARE = 4 * MIB, 0.03


class JobReading(NamedTuple):
    """The memory of a job and of each of its processes, with the findings on how complete it is."""

    memory: JobMemory
    processes: tuple[Process, ...]
    findings: list[Finding]


class _Peaks(NamedTuple):
    """The peaks of one process or of several together, in bytes. `rss` and `swap` are from one moment."""

    rss: int
    swap: int
    anonymous: int
    shared: int
    page_tables: int

    @property
    def total(self) -> int:
        return self.rss + self.swap


class HooksOverhead(NamedTuple):
    """The resident bytes that are the hooks', and how many of them are anonymous."""

    rss: int = 0
    anonymous: int = 0


def hooks_overhead(rss: Rss | None) -> HooksOverhead:
    """Returns all of the hooks' memory in the first process, by its ledger."""
    hooks = rss.row(RowId.HOOKS) if rss else None
    return HooksOverhead(hooks.bytes, hooks.anonymous_bytes) if hooks else HooksOverhead()


def fixed_overhead(rss: Rss | None, snapshot: Snapshot) -> HooksOverhead:
    """Returns the memory of the hooks' code and variables, which is alike in every process.

    The board itself leaves their table out of its figures.
    """
    whole = hooks_overhead(rss)
    table, profile = (snapshot.closing.table, snapshot.closing.profile) if snapshot.closing else (0, 0)
    return HooksOverhead(max(0, whole.rss - table), max(0, whole.anonymous - table + profile))


def _peaks(record: ProcessRecord | JobRecord, overhead: HooksOverhead) -> _Peaks:
    rss, anonymous = max(0, record.rss - overhead.rss), max(0, record.anonymous - overhead.anonymous)
    return _Peaks(rss, record.swap, anonymous, record.shared, record.page_tables)


def _process_peaks(record: ProcessRecord, overhead: HooksOverhead) -> _Peaks:
    return _peaks(record, overhead if record.hooked else HooksOverhead())


def _highest(candidates: list[_Peaks]) -> _Peaks:
    """Returns the RSS and swap of the candidate with the highest sum, and the highest of each other figure."""
    fullest = max(candidates, key=lambda peaks: peaks.total)
    return fullest._replace(
        anonymous=max(peaks.anonymous for peaks in candidates),
        shared=max(peaks.shared for peaks in candidates),
        page_tables=max(peaks.page_tables for peaks in candidates),
    )


def _missed_peak(job: JobRecord, processes: list[ProcessRecord], overhead: HooksOverhead) -> int | None:
    """Returns the kernel's peak for the largest process, without its hooks, if no reading came near it."""
    if not is_clearly_above(job.kernel_peak, job.largest):
        return None
    if job.processes == 1 and processes and processes[0].hooked:
        return job.kernel_peak - processes[0].table - overhead.rss
    return job.kernel_peak


def _job_heap(job: JobRecord, processes: list[ProcessRecord], first: Heap | None) -> int | None:
    if job.heap is None or first is None:
        return None
    return max(job.heap, first.peak_bytes, *(process.heap or 0 for process in processes))


def _process_names(processes: list[ProcessRecord]) -> str:
    return listing([process_name(process.command, process.pid) for process in processes], 4)


def _findings(job: JobRecord, processes: list[ProcessRecord], first_pid: int, *, attached: bool) -> list[Finding]:
    findings = []
    if job.processes > 1:
        message = f"The job had {plural(job.processes, 'process')}. The verdict is on all of them together."
        findings.append(Finding.of(Code.CHILD_PROCESSES, message))
    if running := [process for process in processes if process.running and not attached]:
        message = (
            f"{_process_names(running)} was still there after the program had ended, and was not watched to its "
            "end. The job takes at least this much."
        )
        findings.append(Finding.of(Code.STILL_RUNNING, message))
    unwatched = [process for process in processes if (process.replaced or not process.hooked) and not attached]
    if sampled := [process for process in unwatched if process.rss and (process.replaced or process.pid != first_pid)]:
        message = (
            f"{_process_names(sampled)} ran without the hooks, so the job's heap is unknown. Its memory was "
            "sampled, and what it took after the last sample is known from its page faults."
        )
        findings.append(Finding.of(Code.PROCESS_SAMPLED, message))
    if job.overrun:
        message = "The job had more processes at once than can be followed, so it takes at least this much."
        findings.append(Finding.of(Code.PROCESS_MISSED, message))
    if not job.has_counters:
        message = "The board's /proc/vmstat cannot be read, so only what the job's processes show is in its total."
        findings.append(Finding.of(Code.TOTAL_IN_DOUBT, message))
    return findings


def _from_first_process(capture: Capture, snapshot: Snapshot, rss: Rss | None, heap: Heap | None) -> JobReading:
    """Takes the first process for the job, where the monitor left no records: under qemu-user, or on a lost board."""
    # system and posix_spawn run no handlers of fork, so only the monitor knows of their children.
    has_children = bool(capture.all(ForkRecord)) or any(job.processes > 1 for job in capture.all(JobRecord))
    is_single = not has_children and capture.images < 2
    if rss and rss.swap_bytes is None:  # a snapshot that was cut short may still tell
        rss = replace(rss, swap_bytes=snapshot.swap_bytes)
    memory = replace(first_process(rss, heap if is_single else None), complete=is_single, first_process_only=False)
    findings = []
    if has_children:
        message = "The program started other processes, which could not be followed and are not in these figures."
        findings.append(Finding.of(Code.CHILD_PROCESSES, message, severity="warning"))
    return JobReading(memory, (), findings)


def _with_missed_peak(whole: JobReading, missed_peak: int, processes: int, *, has_total: bool) -> JobReading:
    """Raises the job to a peak that only the kernel saw.

    Pages from files leave through calls that are watched, so what was missed counts as anonymous.
    """
    memory = whole.memory
    missed = max(0, missed_peak - (memory.peak_bytes or 0))
    memory = replace(
        memory, rss_bytes=(memory.rss_bytes or 0) + missed, anonymous_bytes=(memory.anonymous_bytes or 0) + missed
    )
    if processes < 2 or has_total:
        return whole._replace(memory=memory)
    message = (
        f"The kernel saw one process reach {size(missed_peak)}, which no reading caught. What the others held at that "
        "moment is not known, so the job takes at least this much."
    )
    finding = Finding.of(Code.PROCESS_MISSED, message, bytes=missed_peak)
    return whole._replace(memory=replace(memory, complete=False), findings=[*whole.findings, finding])


def _bounds(total: Total, rss_bytes: int, earlier: int) -> Bounds | None:
    """Returns the total's bounds, which reach up to an `earlier` peak of RSS that is higher than the watch's."""
    most = total.bytes + earlier - rss_bytes
    if not is_clearly_above(earlier, rss_bytes) or (total.bounds and total.bounds.most_bytes >= most):
        return total.bounds
    least = total.bounds.least_bytes if total.bounds else total.bytes
    return Bounds(least_bytes=least, most_bytes=most, reason="it had been higher before the watch")


def _with_total(whole: JobReading, total: Total, earlier: int) -> JobReading:
    """Adds the job's total. `earlier` is the kernel's highest peak of RSS from before an attachment."""
    rss = whole.memory.peak_bytes or 0
    findings, bounds, most_rss = whole.findings, _bounds(total, rss, earlier), max(total.most_resident, earlier)
    memory = replace(
        whole.memory,
        total_bytes=total.bytes,
        total_bounds=bounds,
        outside_rss=total.outside_rss,
        ram_file_bytes=total.ram_files,
        cma_bytes=total.cma,
        driver_rss_bytes=total.driver_rss,
        rss_doubt_bytes=most_rss - rss if is_clearly_above(most_rss, rss) else 0,
    )
    if bounds and bounds.most_bytes - bounds.least_bytes > max(_NOTABLE_DOUBT, _NOTABLE_SHARE * total.bytes):
        message = f"The total is between {size(bounds.least_bytes)} and {size(bounds.most_bytes)}: {bounds.reason}."
        findings = [*findings, Finding.of(Code.TOTAL_IN_DOUBT, message)]
    return whole._replace(memory=memory, findings=findings)


def _as_process(record: ProcessRecord, overhead: HooksOverhead, job: JobRecord) -> Process:
    rss = _process_peaks(record, overhead).rss
    if job.processes == 1:
        rss = _missed_peak(job, [record], overhead) or max(rss, job.rss)
    return Process(pid=record.pid, command=record.command, peak_rss_bytes=rss or None, peak_heap_bytes=record.heap)


def _from_monitor(
    job: JobRecord, first_pid: int, capture: Capture, overhead: HooksOverhead, heap: Heap | None, *, attached: bool
) -> JobReading:
    processes = sorted(capture.all(ProcessRecord), key=lambda process: (process.pid != first_pid, process.order))
    peaks = _highest([_peaks(job, HooksOverhead()), *(_process_peaks(process, overhead) for process in processes)])
    was_left_running = not attached and any(process.running for process in processes)
    memory = JobMemory(
        rss_bytes=peaks.rss,
        anonymous_bytes=peaks.anonymous,
        swap_bytes=peaks.swap,
        heap_bytes=_job_heap(job, processes, heap),
        shared_bytes=peaks.shared,
        page_table_bytes=peaks.page_tables,
        ram_file_bytes=job.ram_files if job.ram_files >= _OWN_FILE_BYTES else 0,
        complete=job.has_counters and not job.overrun and not was_left_running,
    )
    listed = tuple(_as_process(process, overhead, job) for process in processes)
    whole = JobReading(memory, listed, _findings(job, processes, first_pid, attached=attached))
    missed_peak = _missed_peak(job, processes, overhead)
    total = read_total(capture, overhead.rss, job.kernel_peak - job.largest if missed_peak else 0, missed_peak or 0)
    if missed_peak:
        whole = _with_missed_peak(whole, missed_peak, job.processes, has_total=total is not None)
    elif not peaks.total:
        return whole._replace(memory=JobMemory(heap_bytes=memory.heap_bytes, complete=False))
    earlier = max((process.earlier_peak or 0 for process in processes), default=0)
    return _with_total(whole, total, earlier) if total else whole


def read_job(
    metadata: JobMetadata,
    ending: Ending | None,
    capture: Capture,
    snapshot: Snapshot,
    rss: Rss | None,
    heap: Heap | None,
) -> JobReading:
    """Returns the whole job's memory, from the monitor's records. `rss` and `heap` are those of the first process."""
    job = capture.last(JobRecord)
    if job is None or ending is None or metadata.under_qemu_user:
        whole = _from_first_process(capture, snapshot, rss, heap)
    else:
        whole = _from_monitor(job, ending.pid, capture, fixed_overhead(rss, snapshot), heap, attached=metadata.attached)
    if went_without_memory(capture, ending.pid if ending else 0):
        return whole._replace(memory=replace(whole.memory, complete=False))
    return whole
