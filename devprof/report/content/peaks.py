"""The whole job's peaks, as reports give them."""

from devprof.model import Result


def swap(result: Result) -> int | None:
    return result.job and result.job.swap_bytes


def resident(result: Result) -> int | None:
    return result.job and result.job.peak_bytes


def anonymous(result: Result) -> int | None:
    return result.job and result.job.anonymous_bytes


def heap(result: Result) -> int | None:
    return result.job and result.job.heap_bytes


def hooks_share(result: Result) -> int:
    """What the first process's ledger holds of devprof's own memory."""
    if result.rss is None:
        return 0
    return result.rss.overhead_bytes


def is_lower_bound(result: Result) -> bool:
    return result.job is not None and not result.job.complete


def has_several_processes(result: Result) -> bool:
    return len(result.processes) > 1
