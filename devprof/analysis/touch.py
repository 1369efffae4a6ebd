"""Reads the touch pass of --deep, which finds the memory that inference never reads or writes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.reconcile.buffers import with_measured
from devprof.analysis.savings import never_touched_findings
from devprof.base import ranges
from devprof.capture.hooks import Capture
from devprof.capture.records import IdleRecord, TouchRecord
from devprof.model import Buffer, Code, Finding, Result

NOT_MEASURED = Finding.of(
    Code.TOUCH_NOT_MEASURED,
    "Never-touched memory was not measured: that needs named buffers, and a `run` phase that ends.",
)


class _BufferKey(NamedTuple):
    """The identity of a buffer from one run to the next. A loop makes several of one name and line."""

    name: str
    site: str | None
    occurrence: int


class _Touches(NamedTuple):
    """What an inference touched of one block."""

    touched_bytes: int
    idle_ranges: list[ranges.Range]
    end_written: bool


def _by_identity(buffers: Iterable[Buffer]) -> dict[_BufferKey, Buffer]:
    counts: Counter[tuple[str, str | None]] = Counter()
    found = {}
    for buffer in buffers:
        found[_BufferKey(buffer.name, buffer.site, counts[buffer.name, buffer.site])] = buffer
        counts[buffer.name, buffer.site] += 1
    return found


def _touches_by_block(capture: Capture) -> dict[tuple[int | None, int | None], _Touches]:
    """Returns what was touched of each watched block, by its address and size."""
    touches: dict[tuple[int | None, int | None], _Touches] = {}
    idle: list[ranges.Range] = []
    for record in capture.in_order:
        if isinstance(record, TouchRecord):
            idle = []
            touches[record.address, record.bytes] = _Touches(record.bytes - record.idle, idle, record.end_written)
        elif isinstance(record, IdleRecord):
            idle.append((record.offset, record.offset + record.bytes))
    return touches


def with_touch_pass(result: Result, capture: Capture) -> Result:
    """Returns the result with what the touch pass saw of each buffer, and the finding that sums it up."""
    touches = _touches_by_block(capture)
    if not touches or capture.end is None:
        return result.adding(NOT_MEASURED)
    # This pass had addresses of its own.
    unplaced = [replace(buffer, address=None) for buffer in result.buffers]
    placed = _by_identity(with_measured(unplaced, capture, [], list_untagged=False))
    buffers = []
    for identity, buffer in _by_identity(result.buffers).items():
        if identity in placed and (touched := touches.get((placed[identity].address, buffer.measured_bytes))):
            idle = tuple(touched.idle_ranges)
            buffer = replace(
                buffer, touched_bytes=touched.touched_bytes, idle_ranges=idle, end_written=touched.end_written
            )
        buffers.append(buffer)
    result = replace(result, buffers=tuple(buffers))
    return result.adding(*never_touched_findings(result))


def touched_in_either(buffers: Sequence[Buffer], others: Sequence[Buffer]) -> tuple[Buffer, ...]:
    """Merges the buffers of two runs with different inputs. What one of them could not watch is unknown."""
    theirs, merged = _by_identity(others), []
    for identity, buffer in _by_identity(buffers).items():
        other = theirs.get(identity)
        if buffer.touched_bytes is None or other is None or other.touched_bytes is None:
            merged.append(replace(buffer, touched_bytes=None, idle_ranges=()))
        else:
            idle = tuple(ranges.intersection(buffer.idle_ranges, other.idle_ranges))
            touched = (buffer.measured_bytes or 0) - ranges.length(idle)
            end_written = buffer.end_written or other.end_written
            merged.append(replace(buffer, touched_bytes=touched, idle_ranges=idle, end_written=end_written))
    return tuple(merged)
