"""Tells which allocations a job was refused, and what that means for its figures."""

import signal

from devprof.capture.hooks import Capture
from devprof.capture.records import FailedAllocRecord, ProcessRecord
from devprof.capture.refusal_records import RefusalsRecord
from devprof.model.memory import process_name


def refusals_of(capture: Capture, first_pid: int) -> list[RefusalsRecord]:
    """Returns the refusals of each process that had any.

    Where the monitor has not counted those of the first, as on a board that was lost, its own records stand in.
    """
    counted = capture.all(RefusalsRecord)
    sizes = [record.bytes for record in capture.all(FailedAllocRecord)]
    if sizes and all(record.pid != first_pid for record in counted):
        own = RefusalsRecord(pid=first_pid, needed=len(sizes), absurd=0, largest=max(sizes), last=sizes[-1])
        counted = [own, *counted]
    return [record for record in counted if record.count]


def went_without_memory(capture: Capture, first_pid: int) -> bool:
    """Says whether the job was refused memory that it needed, so that its figures are lower bounds."""
    return any(record.needed for record in refusals_of(capture, first_pid))


def process_in_words(capture: Capture, pid: int) -> str:
    """Returns the command and pid of one of the job's processes."""
    command = next((process.command for process in capture.all(ProcessRecord) if process.pid == pid), None)
    return process_name(command, pid)


def failed_by_itself(exit_status: int | None, number: int | None) -> bool:
    """Says whether a program that ended with this status or signal failed by itself, and was not ended from outside."""
    return bool(exit_status) or number not in (None, signal.SIGKILL, signal.SIGTERM)
