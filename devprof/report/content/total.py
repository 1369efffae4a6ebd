"""What reports say of a job's total: how sure it is, and the parts that lead to it from RSS."""

from devprof.base.units import KIB, size
from devprof.model import Result, Share
from devprof.model.metrics import DEFAULT, IN_USE, PEAK_RSS, Metric
from devprof.report.document.tables import Cell, amount

# A smaller part or doubt is no news: every job has some page tables.
_LEAST_NOTABLE_BYTES = 256 * KIB
_LEAST_NOTABLE_SHARE = 0.02


def is_notable(part: int, whole: int) -> bool:
    """Says whether so many bytes of a total deserve room in a short report."""
    return abs(part) > max(_LEAST_NOTABLE_BYTES, _LEAST_NOTABLE_SHARE * whole)


def default_metric(result: Result) -> Metric:
    """Returns the total, or RSS for a result that has no total. For the whole board it is the memory in use."""
    if result.is_of_whole_board:
        return IN_USE
    return PEAK_RSS if DEFAULT.read(result) is None else DEFAULT


def size_with_doubt(metric: Metric, result: Result) -> str:
    """Returns a figure as `9 MiB`, as `at least 9 MiB`, or with its range as `9 MiB (8 MiB to 12 MiB)`."""
    value, bounds = metric.read(result), metric.bounds(result)
    if metric.is_lower_bound(result):
        return f"at least {size(bounds.least_bytes if bounds else value)}"
    if bounds and size(bounds.least_bytes) != size(bounds.most_bytes):
        return f"{size(value)} ({size(bounds.least_bytes)} to {size(bounds.most_bytes)})"
    return size(value)


def cell_with_doubt(metric: Metric, result: Result) -> Cell:
    """Returns a measured figure as a cell, with its range or the words "at least"."""
    cell = amount(metric.read(result))
    if cell.is_unknown or metric.basis != "measured":
        return cell
    return cell._replace(text=size_with_doubt(metric, result))


def outside_parts(result: Result) -> list[Share]:
    """Returns the parts of the total that are in no process's RSS, the largest first."""
    parts = result.job.outside_rss if result.job else ()
    return [Share(name=part.name, bytes=part.bytes) for part in sorted(parts, key=lambda part: -part.bytes)]


def has_much_outside_rss(result: Result) -> bool:
    """Says whether a list of owners would mislead without the parts outside RSS."""
    total = DEFAULT.read(result)
    return total is not None and is_notable(sum(max(0, part.bytes) for part in outside_parts(result)), total)


def steps_to_total(result: Result) -> list[Share]:
    """Returns the signed parts that lead from the peak of RSS and swap to the total. Without a total there are none."""
    total, resident = DEFAULT.read(result), PEAK_RSS.read(result)
    if total is None or resident is None:
        return []
    parts = outside_parts(result)
    left = total - resident - sum(part.bytes for part in parts)
    name = "pages that RSS counts twice, or holds at another moment" if left < 0 else "unexplained"
    return [part for part in (*parts, Share(name=name, bytes=left)) if part.bytes]


def differs_from_rss(result: Result) -> bool:
    """Says whether the way from RSS to the total is worth showing in a short report."""
    total = DEFAULT.read(result) or 0
    return has_much_outside_rss(result) or any(is_notable(step.bytes, total) for step in steps_to_total(result))
