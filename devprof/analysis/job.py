"""The whole job's memory: all its processes together, and nothing of devprof's."""

from devprof.analysis.claims import HOOKS
from devprof.model import Heap, JobMemory, Rss


def job_memory(rss: Rss | None, heap: Heap | None) -> JobMemory:
    heap_bytes = heap.peak_bytes if heap else None
    if rss is None:
        return JobMemory(heap_bytes=heap_bytes)
    own = [row for row in rss.ledger if row.name == HOOKS.name]
    anonymous = rss.anonymous_bytes
    if anonymous is not None:
        anonymous -= sum(row.anonymous_bytes for row in own)
    rss_bytes = rss.peak_bytes - sum(row.bytes for row in own)
    return JobMemory(rss_bytes=rss_bytes, anonymous_bytes=anonymous, swap_bytes=0, heap_bytes=heap_bytes)
