"""Gathers what is known of each process of a job: its figures, its heap profile and its ledger."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.ledger.accounting import Ledger, make_ledger
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.stacks.python_code import unknown_interpreter
from devprof.capture.folder import SavedExecution
from devprof.capture.names import Names
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import ImageRecord, ProcessRecord
from devprof.capture.snapshot import Snapshot, program_name
from devprof.model import Code, Finding, Process, Result, RowId
from devprof.model.memory import process_name
from devprof.model.stacks import combined_error

_MOST_SITES = 12


class ProcessMemory(NamedTuple):
    """One process, with the snapshot of its own peak. It has a `ledger` if that is whole."""

    process: Process
    heap_profile: ProcessHeapProfile | None
    snapshot: Snapshot
    ledger: Ledger | None
    rss_at_job_peak: int

    @property
    def name(self) -> str:
        return process_name(self.process.command, self.process.pid)

    @property
    def program(self) -> str:
        return program_name(self.snapshot.all(ImageRecord), "") or ""

    @property
    def is_fork(self) -> bool:
        return self.snapshot.inherited_heap is not None

    @property
    def rss_in_snapshot(self) -> int:
        """The resident bytes that its snapshot has, without the hooks' own."""
        parts = self.ledger.parts.items() if self.ledger else ()
        return sum(amount.total for owner, amount in parts if owner.id is not RowId.HOOKS)


def ledger_of(snapshot: Snapshot, names: Names) -> Ledger | None:
    """Returns the ledger of a snapshot other than that of the first process's peak, or None if it is not whole."""
    if snapshot.closing is None or not snapshot.is_whole:
        return None
    return make_ledger(snapshot, snapshot.closing.rss, names=replace(names, program=None))


def process_memories(
    result: Result,
    saved: SavedExecution,
    records: ParsedExecution,
    heap_profiles: Mapping[int, ProcessHeapProfile],
    first_ledger: Ledger | None,
) -> list[ProcessMemory]:
    """Returns each process of a result, the first one first. It is there even if the monitor left no record of it."""
    at_job_peak = {record.pid: record.rss_at_job_peak for record in records.capture.all(ProcessRecord)}
    memories = []
    for process in result.processes or [Process(pid=records.first_pid, command="")]:
        snapshot, then = records.peak_of(process.pid), at_job_peak.get(process.pid)
        ledger = first_ledger if process.pid == records.first_pid else ledger_of(snapshot, saved.names)
        own_peak = process.peak_rss_bytes or 0
        rss = own_peak if then is None else min(own_peak, then)
        memories.append(ProcessMemory(process, heap_profiles.get(process.pid), snapshot, ledger, rss))
    return memories


def _with_sites_and_ledger(memory: ProcessMemory) -> Process:
    process = replace(memory.process, ledger=memory.ledger.rows if memory.ledger else ())
    if memory.heap_profile is None or process.peak_heap_bytes is None:
        return process
    return replace(process, sites=memory.heap_profile.heap_sites(_MOST_SITES))


def with_process_figures(result: Result, processes: Sequence[ProcessMemory]) -> Result:
    """Adds each process's sites and ledger to a job of several, and what the hooks could tell of its Python."""
    if len(processes) > 1:
        result = replace(result, processes=tuple(map(_with_sites_and_ledger, processes)))
    heap_profiles = [memory.heap_profile for memory in processes if memory.heap_profile]
    if result.job and result.job.heap_bytes is not None:
        error = combined_error(heap_profile.peak_error for heap_profile in heap_profiles)
        result = replace(result, job=replace(result.job, heap_error_bytes=error))
    for heap_profile in heap_profiles:
        if heap_profile.profile and (interpreter := unknown_interpreter(heap_profile.profile)):
            message = (
                f"The stacks of {interpreter} have only the interpreter's frames, and its small objects are left out. "
                "devprof reads the frames of CPython 3.9 to 3.14, as released and with its GIL."
            )
            return result.adding(Finding.of(Code.PYTHON_UNKNOWN, message))
    return result
