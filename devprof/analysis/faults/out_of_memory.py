"""Tells whether a job ran out of memory, who took it, and how much was missing."""

import signal
from collections.abc import Sequence

from devprof.analysis.faults.process_endings import ProcessEnding
from devprof.analysis.fit.supply import Supply, shortage_in_words, supply_of_run
from devprof.analysis.ledger.ranking import name_with_source, place_of
from devprof.analysis.ledger.refusals import failed_by_itself, process_in_words, refusals_of
from devprof.analysis.reconcile.heap import allocated_blocks
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.base.text import listing
from devprof.base.units import exact, size
from devprof.capture.evidence import Ending, Evidence
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.records import AllocRecord, FailedAllocRecord, PhaseRecord
from devprof.capture.refusal_records import RefusalsRecord
from devprof.model import Code, Finding, Holder, Result


def _fatal_refusals(ending: Ending, capture: Capture) -> RefusalsRecord | None:
    """Returns the refusals that the first process may have failed of: its own, or else the last other process's."""
    if not failed_by_itself(ending.exit_status, ending.signal):
        return None
    refusals = refusals_of(capture, ending.pid)
    return next((record for record in refusals if record.pid == ending.pid), refusals[-1] if refusals else None)


def _last_allocation(capture: Capture, refusals: RefusalsRecord | None) -> AllocRecord | FailedAllocRecord | None:
    """Returns the allocation that was refused, or else the one that set-up was filling when it was killed."""
    if refusals is None:
        return None if capture.finished("init") else capture.last(AllocRecord)
    refused = [record for record in capture.all(FailedAllocRecord) if record.bytes == refusals.last]
    # operator new tries once more after a failure, without the buffer's name.
    return next((record for record in refused[-3:] if record.name), refused[-1] if refused else None)


def _describe_allocation(allocation: AllocRecord | FailedAllocRecord, stacks: StackNamer) -> str:
    doing = "The allocator refused" if isinstance(allocation, FailedAllocRecord) else "It was filling"
    what = f"{allocation.name} ({allocation.site})" if allocation.name else "a block"
    if isinstance(allocation, FailedAllocRecord) and allocation.stack and not allocation.name:
        site = stacks.named_by_id(allocation.stack).as_site(allocation.bytes, 1)
        what += f" for {name_with_source(site.function, place_of(site))}" if site.function else ""
    return f" {doing} {what}, of {exact(allocation.bytes)}."


def _heap_wanted(capture: Capture, allocation: AllocRecord | FailedAllocRecord) -> int:
    """Returns the bytes of the persistent buffers, with those of the allocation if it was refused."""
    held = sum(block.bytes for block in allocated_blocks(capture) if block.persistent)
    if isinstance(allocation, FailedAllocRecord):
        return held + allocation.bytes
    return held


def _largest_owner(owners: Sequence[Holder], refusals: RefusalsRecord | None) -> str:
    """Returns a sentence that names who held the most memory, or nothing."""
    if not owners or owners[0].kind not in ("site", "mapping", "import", "model", "process"):
        return ""
    if refusals and (owners[0].bytes or 0) < refusals.last:
        return ""  # it ranks first for what it was refused, or holds too little to matter
    top = owners[0]
    amounts = {"resident": top.bytes, "requested": top.requested_bytes}
    held = " and ".join(f"{size(amount)} {how}" for how, amount in amounts.items() if amount)
    return f" {name_with_source(top.name, top.source)} held the most: {held}."


def _expected_bytes(result: Result) -> int:
    """Returns the bytes that the program was expected to take in all, or 0."""
    if result.estimate and result.estimate.rss_bytes:
        return result.estimate.rss_bytes
    return result.announced.bytes if result.announced else 0


def _explained(
    how: str,
    result: Result,
    capture: Capture,
    stacks: StackNamer,
    supply: Supply | None,
    refusals: RefusalsRecord | None,
) -> Finding:
    """Returns the error that begins with `how`, and adds who took the memory and how much was missing."""
    message, names, missing, needed = how + _largest_owner(result.owners, refusals), [], None, _expected_bytes(result)
    if allocation := _last_allocation(capture, refusals):
        message += _describe_allocation(allocation, stacks)
        needed = max(needed, _heap_wanted(capture, allocation))
        if allocation.name:
            names.append(allocation.name)
    elif refusals:
        message += f" The allocator refused {process_in_words(capture, refusals.pid)} {exact(refusals.last)}."
        needed = max(needed, refusals.last)
    elif last := capture.last(PhaseRecord):
        message += f" That was after the phase {last.name}."
    if supply and needed > supply.total_bytes:
        missing = needed - supply.total_bytes
    message += f" {shortage_in_words(supply, needed)}"
    return Finding.of(Code.OUT_OF_MEMORY, message, bytes=missing, buffers=tuple(names))


def _how_it_ran_out(evidence: Evidence, ending: Ending, *, was_refused: bool) -> str | None:
    """Returns a sentence on how the program ran out of memory, or None if it did not."""
    killed = ending.signal == signal.SIGKILL or (ending.exit_status is None and ending.signal is None)
    if killed and f"Killed process {ending.pid} " in evidence.console:
        return "The kernel killed the program for lack of memory."
    if killed and evidence.oom_kills:
        return "The kernel probably killed the program for lack of memory."
    if "std::bad_alloc" in evidence.output[-2000:] or was_refused:
        return "The program ran out of memory."
    return None


def first_process_finding(
    metadata: JobMetadata, evidence: Evidence, result: Result, capture: Capture, stacks: StackNamer
) -> Finding | None:
    """Returns the error if the job's first process, which ended badly, had run out of memory."""
    assert evidence.ending
    refusals = _fatal_refusals(evidence.ending, capture)
    if how := _how_it_ran_out(evidence, evidence.ending, was_refused=refusals is not None):
        return _explained(how, result, capture, stacks, supply_of_run(metadata, evidence), refusals)
    return None


def failed_after_refusal(capture: Capture, first_pid: int, others: Sequence[ProcessEnding]) -> dict[int, int]:
    """Returns the bytes of the last refusal of each of these processes that then failed, by pid.

    After a size that no board has, only a crash counts: a helper's exit status may be just an answer.
    """
    refused = {record.pid: record for record in refusals_of(capture, first_pid)}
    return {
        ending.pid: record.last
        for ending in others
        if (record := refused.get(ending.pid))
        and (ending.crashed or (record.needed and ending.exit_status and not ending.intended))
    }


def refused_processes_finding(capture: Capture, first_pid: int, others: Sequence[ProcessEnding]) -> Finding | None:
    """Returns the error if any of these processes failed after it had been refused memory."""
    clauses = [
        f"{process_in_words(capture, pid)} failed after it was refused {exact(refused)}"
        for pid, refused in failed_after_refusal(capture, first_pid, others).items()
    ]
    return Finding.of(Code.OUT_OF_MEMORY, f"The job ran out of memory: {listing(clauses, 4)}.") if clauses else None
