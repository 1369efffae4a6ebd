"""Reports the allocations that a job was refused, with the site of the largest."""

from devprof.analysis.ledger.ranking import name_with_source, place_of
from devprof.analysis.ledger.refusals import failed_by_itself, process_in_words, refusals_of, went_without_memory
from devprof.analysis.stacks.sites import SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.base.units import exact, plural
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.parsed import ParsedExecution
from devprof.capture.profiles import sites_at
from devprof.capture.records import FailedAllocRecord
from devprof.capture.refusal_records import RefusalsRecord
from devprof.model import Code, Finding


def _site_of_largest(saved: SavedExecution, refusals: RefusalsRecord) -> str | None:
    """Returns the function and source line of a process's largest refusal, if its stack is known."""
    parsed = ParsedExecution(saved)
    stacks = parsed.stacks.get(refusals.pid)
    if stacks is None:
        return None
    ids = [site.stack for site in sites_at(stacks.table, "largest-refusal") if site.bytes == refusals.largest]
    if refusals.pid == parsed.first_pid:
        ids += [record.stack for record in parsed.capture.all(FailedAllocRecord) if record.bytes == refusals.largest]
    if not ids:
        return None
    site = StackNamer(stacks, SiteNamer(parsed.code, saved.names)).named_by_id(ids[0]).as_site(refusals.largest, 1)
    return name_with_source(site.function, place_of(site)) if site.function else None


def refusal_findings(saved: SavedExecution, capture: Capture) -> list[Finding]:
    """Returns one finding for all the allocations that the job was refused, with the size and site of the largest.

    There is none for absurd sizes in a job that then failed: they were no probes, and its error names the last.
    """
    ending = saved.evidence.ending
    first_pid = ending.pid if ending else 0
    refusals = refusals_of(capture, first_pid)
    count = sum(record.count for record in refusals)
    failed = ending is not None and failed_by_itself(ending.exit_status, ending.signal)
    if not count or (failed and not went_without_memory(capture, first_pid)):
        return []
    largest = max(refusals, key=lambda record: (record.needed > 0, record.largest))
    message = f"The job was refused {plural(count, 'allocation')}{', the largest' if count > 1 else ''}"
    message += f" of {exact(largest.largest)}"
    if site := _site_of_largest(saved, largest):
        message += f" for {site}"
    if largest.pid != first_pid:
        message += f" in {process_in_words(capture, largest.pid)}"
    if not largest.needed:
        message += ". No board has that much, so that alone does not put the figures in doubt."
        return [Finding.of(Code.ALLOCATION_PROBE, message, bytes=largest.largest)]
    message += ". It took less memory than it wanted, so its figures are lower bounds."
    return [Finding.of(Code.ALLOCATION_REFUSED, message, bytes=largest.largest)]
