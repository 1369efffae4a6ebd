"""Sums up the heap of a job's first process: its peak and its sites, or why they are not known."""

from msgspec.structs import replace

from devprof.analysis.ledger.heap_profile import ProcessHeapProfile, largest_sites
from devprof.analysis.ledger.refusals import went_without_memory
from devprof.capture.evidence import Ending
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.records import MalformedRecord, OwnAllocatorRecord, ProcessRecord
from devprof.model import Code, Finding, Heap

_MOST_SITES_AT_EXIT = 12


def _first_process(capture: Capture, ending: Ending | None) -> ProcessRecord | None:
    return next((process for process in capture.all(ProcessRecord) if ending and process.pid == ending.pid), None)


def _why_heap_is_not_followed(metadata: JobMetadata, capture: Capture, first: ProcessRecord | None) -> str | None:
    if metadata.unhooked:
        return metadata.unhooked
    if capture.all(OwnAllocatorRecord):
        return "the program has a malloc of its own"
    if first and first.replaced:
        return "the program replaced itself with one that did not load the hooks, being static or started without them"
    return None


def _why_no_figures(capture: Capture, ending: Ending | None, first: ProcessHeapProfile) -> str:
    if capture.end or (first.profile and first.profile.header.overflowed):
        return "the program left no room for the hooks' table of blocks, so they gave it up"
    if capture.all(MalformedRecord):
        return "the hooks' records cannot be read"
    if not capture.images:
        return "the hooks did not load"
    if ending and ending.exit_status is not None:
        return "the program left without running its exit handlers"
    return "the program did not reach its end"


def _with_last_known_peak(
    heap: Heap | None, saved: SavedExecution, capture: Capture, first: ProcessHeapProfile, *, was_stopped: bool
) -> Heap | None:
    """Takes the peak from the profile, if the process was killed or left without running its exit handlers."""
    ending = saved.evidence.ending
    if capture.end or first.profile is None:
        return heap
    header = first.profile.header
    if header.overflowed:
        return None
    complete = ending is not None and (ending.exit_status is not None or was_stopped)
    complete = complete and not saved.evidence.interrupted
    heap = heap or Heap(peak_bytes=0)
    peak = max(heap.peak_bytes, header.peak_heap)
    return replace(heap, peak_bytes=peak, mapped_peak_bytes=header.peak_mapped, complete=complete)


def summarise_heap(
    saved: SavedExecution, counted: Heap | None, capture: Capture, first: ProcessHeapProfile, *, was_stopped: bool
) -> tuple[Heap | None, list[Finding]]:
    """Returns the heap with its sites, or None with a finding that says why it was not measured.

    `counted` is what the hooks' records gave. `was_stopped` says that devprof ended the program on purpose.
    """
    ending = saved.evidence.ending
    heap = _with_last_known_peak(counted, saved, capture, first, was_stopped=was_stopped)
    reason = _why_heap_is_not_followed(saved.metadata, capture, _first_process(capture, ending))
    if reason or heap is None:
        message = f"The heap was not measured: {reason or _why_no_figures(capture, ending, first)}."
        return None, [Finding.of(Code.HEAP_NOT_TRACKED, message)]
    if first.was_overwritten or went_without_memory(capture, ending.pid if ending else 0):
        heap = replace(heap, complete=False)
    at_exit = largest_sites(first.sites_at_exit(), _MOST_SITES_AT_EXIT)
    heap = replace(heap, sites=first.heap_sites(), mappings=first.mapping_sites(), at_exit=at_exit)
    if first.profile and first.profile.header.shortened:
        message = "The program has so many stacks that the later ones of small blocks keep only their innermost frames."
        return heap, [Finding.of(Code.STACKS_CUT, message)]
    return heap, []
