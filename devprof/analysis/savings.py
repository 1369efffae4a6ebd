"""Advice on what could be saved: the steps of the engine's plan, and what a run has shown of the other buffers."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.base import ranges
from devprof.base.units import KIB, exact, plural, size
from devprof.model import Buffer, Code, Finding, Result, Saving

_WORTH_MENTIONING = 4 * KIB


def _idle_bytes(buffer: Buffer) -> int:
    """Returns the bytes of a buffer that inference never touched, or 0 if it was not watched."""
    if buffer.touched_bytes is None:
        return 0
    return (buffer.measured_bytes or 0) - buffer.touched_bytes


def _never_touched_bytes(buffers: Sequence[Buffer]) -> int:
    """Returns the idle bytes of all buffers. Bytes that lie in several count once."""
    idle: list[ranges.Range] = []
    for buffer in buffers:
        if buffer.address:
            idle += [(buffer.address + start, buffer.address + end) for start, end in buffer.idle_ranges]
    if ranges.overlap(idle):
        return ranges.length(ranges.union(idle))
    return sum(map(_idle_bytes, buffers))


def _idle_tail(buffer: Buffer, page_bytes: int) -> int:
    """Returns the bytes from the last one that was touched to the buffer's end, or 0 if its end may be in use.

    In the part of a page at the very end, only writes are seen.
    """
    if not buffer.idle_ranges or buffer.measured_bytes is None:
        return 0
    start, end = buffer.idle_ranges[-1]
    if buffer.measured_bytes - end >= page_bytes or buffer.end_written:
        return 0
    return buffer.measured_bytes - start


def _tail_advice(buffer: Buffer, tail: int, threads: int | None) -> str:
    used = (buffer.measured_bytes or 0) - tail
    given = "these inputs" if not threads else f"these inputs and {plural(threads, 'thread')}"
    return (
        f"With {given}, inference stays within its first {exact(used)} of {exact(buffer.measured_bytes)}. If set-up "
        "and other inputs need no more either, make it that size."
    )


def _holes_advice(buffer: Buffer) -> str:
    return (
        f"Inference touches {size(buffer.touched_bytes)} of its {size(buffer.measured_bytes)}, with gaps between, so "
        "keep its size. Do not fill it with zeros: pages from mmap, or from a large calloc, read as zeros and take "
        "no memory until they are written."
    )


def _idle_savings(buffer: Buffer, result: Result) -> Iterator[Saving]:
    """Yields the savings in a buffer's idle tail and in its holes.

    Only bytes that are surely resident count, and where in a buffer the resident ones lie is not known.
    """
    if buffer.resident_bytes is None or buffer.touched_bytes is None or buffer.measured_bytes is None:
        return
    absent = buffer.measured_bytes - buffer.resident_bytes
    idle = _idle_bytes(buffer) - absent
    tail = _idle_tail(buffer, result.board.page_bytes if result.board else 4 * KIB)
    in_tail = max(0, min(tail - absent, idle))
    for saved, advice in (
        (in_tail, _tail_advice(buffer, tail, result.threads)),
        (idle - in_tail, _holes_advice(buffer)),
    ):
        yield Saving(kind="never-touched", name=buffer.name, bytes=saved, site=buffer.site, advice=advice)


def _thread_savings(buffers: Sequence[Buffer], threads: int) -> Iterator[Saving]:
    """Yields what one thread would save of each scratch buffer. Scratch grows evenly with threads; an arena may not."""
    for buffer in buffers:
        if buffer.kind == "activation":
            continue
        advice = (
            f"It grows by {size(buffer.per_thread_bytes)} for each thread; this is what one thread instead of "
            f"{threads} saves."
        )
        saved = buffer.per_thread_bytes * (threads - 1)
        yield Saving(kind="per-thread", name=buffer.name, bytes=saved, site=buffer.site, advice=advice)


def _other_savings(result: Result, planned: Sequence[Saving]) -> Iterator[Saving]:
    """Yields the savings that do not overlap those of the plan."""
    in_plan = {saving.name for saving in planned}
    for buffer in result.buffers:
        if not planned or (buffer.kind != "activation" and buffer.name not in in_plan):
            yield from _idle_savings(buffer, result)
    if not planned:
        yield from _thread_savings(result.buffers, result.threads or 1)


def never_touched_findings(result: Result) -> list[Finding]:
    """Returns the finding on the memory that inference never touched, if there is any."""
    total = _never_touched_bytes(result.buffers)
    if not total:
        return []
    idle = sorted((item for item in result.buffers if _idle_bytes(item) >= _WORTH_MENTIONING), key=_idle_bytes)[::-1]
    message = exact(total)
    if result.heap and total <= result.heap.peak_bytes:
        message += f", {total / result.heap.peak_bytes:.0%} of the peak heap,"
    message += " is never read or written during inference"
    if idle and 2 * _idle_bytes(idle[0]) > total:
        message += f"; most of it is in {idle[0].name}"
    message += ". This holds for the inputs that were run."
    return [Finding.of(Code.NEVER_TOUCHED, message, bytes=total, buffers=tuple(item.name for item in idle))]


def with_savings(result: Result) -> Result:
    """Returns the result with the plan's savings and those that its buffers show, the largest first."""
    planned = [saving for saving in result.savings if saving.step]
    savings = planned + [saving for saving in _other_savings(result, planned) if saving.bytes >= _WORTH_MENTIONING]
    savings.sort(key=lambda saving: -saving.bytes)
    return replace(result, savings=tuple(savings))
