"""Memory that inference never reads or writes."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from devprof.analysis.buffers import merge_buffers
from devprof.analysis.sites import Sites
from devprof.base import ranges
from devprof.capture.evidence import Evidence
from devprof.capture.hooks import Capture
from devprof.capture.records import parse_records
from devprof.model import Buffer, Finding, Result


def with_touch_pass(result: Result, evidence: Evidence) -> Result:
    capture = Capture(parse_records(evidence.capture.splitlines()))
    if not capture.all("touch") or capture.end is None:
        message = "Never-touched memory was not measured: that needs named buffers, and a `run` phase that ends."
        return result.adding(Finding(code="touch-not-measured", message=message))
    # By address and size: the bytes touched, and the idle ranges, whose records follow the buffer's.
    watched: dict[tuple[int | None, int | None], tuple[int, list[ranges.Range]]] = {}
    idle: list[ranges.Range] = []
    for record in capture.records:
        if record.type == "touch":
            idle = []
            watched[record.number("at"), record.number("bytes")] = record.number("bytes") - record.number("idle"), idle
        elif record.type == "idle":
            idle.append((record.number("offset"), record.number("offset") + record.number("bytes")))

    # This pass had addresses of its own.
    unplaced = [replace(buffer, address=None) for buffer in result.buffers]
    again = merge_buffers(unplaced, capture, [], Sites([], lambda _: None), is_project=False)
    seen = _by_identity(again)
    buffers = []
    for identity, buffer in _by_identity(result.buffers).items():
        address = seen[identity].address if identity in seen else None
        touched, idle = watched.get((address, buffer.measured_bytes), (None, []))
        buffers.append(replace(buffer, touched_bytes=touched, idle_ranges=tuple(idle)))
    return replace(result, buffers=tuple(buffers))


def _by_identity(buffers: Iterable[Buffer]) -> dict[tuple[str, str | None, int], Buffer]:
    """Keys that hold from one run to the next. A loop makes several buffers of one name and line."""
    counts: Counter[tuple[str, str | None]] = Counter()
    found = {}
    for buffer in buffers:
        found[buffer.name, buffer.site, counts[buffer.name, buffer.site]] = buffer
        counts[buffer.name, buffer.site] += 1
    return found


def touched_in_either(buffers: Sequence[Buffer], others: Sequence[Buffer]) -> tuple[Buffer, ...]:
    """Of two runs with different inputs. What one of them could not watch is not known."""
    theirs, merged = _by_identity(others), []
    for identity, buffer in _by_identity(buffers).items():
        other = theirs.get(identity)
        if buffer.touched_bytes is None or other is None or other.touched_bytes is None:
            merged.append(replace(buffer, touched_bytes=None, idle_ranges=()))
        else:
            idle = tuple(ranges.intersection(buffer.idle_ranges, other.idle_ranges))
            touched = (buffer.measured_bytes or 0) - ranges.length(idle)
            merged.append(replace(buffer, touched_bytes=touched, idle_ranges=idle))
    return tuple(merged)


def never_touched(buffers: Sequence[Buffer]) -> int:
    """Bytes that lie in several buffers count once."""
    idle = [(b.address + start, b.address + end) for b in buffers if b.address for start, end in b.idle_ranges]
    if ranges.overlap(idle):
        return ranges.length(ranges.union(idle))
    return sum((b.measured_bytes or 0) - b.touched_bytes for b in buffers if b.touched_bytes is not None)
