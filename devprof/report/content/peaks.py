"""The whole job's peaks, as reports give them. A result that was saved without `job` gives those of its one process."""

from devprof.model import Result


def swap(result: Result) -> int | None:
    return result.job.swap_bytes if result.job else None


def resident(result: Result) -> int | None:
    """RSS and swap together, which is what a budget limits unless it is told otherwise."""
    if result.job is None:
        return result.rss.peak_bytes if result.rss else None
    if result.job.rss_bytes is None:
        return None
    return result.job.rss_bytes + (result.job.swap_bytes or 0)


def anonymous(result: Result) -> int | None:
    if result.job:
        return result.job.anonymous_bytes
    return result.rss.anonymous_bytes if result.rss else None


def heap(result: Result) -> int | None:
    if result.job:
        return result.job.heap_bytes
    return result.heap.peak_bytes if result.heap else None


def hooks_share(result: Result) -> int:
    """What the first process's ledger holds of devprof's own memory."""
    if result.rss is None:
        return 0
    return result.rss.overhead_bytes


def is_lower_bound(result: Result) -> bool:
    return result.job is not None and not result.job.complete


def has_several_processes(result: Result) -> bool:
    return len(result.processes) > 1
