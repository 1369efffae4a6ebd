"""Finds the stacks of a process's threads among the mappings of a snapshot.

A stack is known by a thread that the kernel says is in it, by a guard below it, or by having been mapped as a stack.
Each C library gives some of these signs, and none gives all.
"""

import itertools

from devprof.base.ranges import RangeSet
from devprof.base.units import KIB
from devprof.capture.records import GuardPageRecord, RangeRecord, ThreadRecord
from devprof.capture.snapshot import MemoryMapping, Snapshot

_LARGEST_GUARD = 128 * KIB
# A thread's descriptor lies no farther than this from the top of its stack.
_TOP_BYTES = 64 * KIB


def _is_guard_of(below: MemoryMapping, mapping: MemoryMapping) -> bool:
    is_guard = below.is_inaccessible and not below.path and below.end - below.start <= _LARGEST_GUARD
    return is_guard and below.end == mapping.start


def _is_unnamed(mapping: MemoryMapping) -> bool:
    return not mapping.path or mapping.path.startswith("[anon:")


def stack_starts(snapshot: Snapshot) -> dict[int, int]:
    """Returns the address at which stacks begin in each mapping that has any, by the mapping's start.

    The kernel joins neighbouring mappings, so one may hold several stacks, and other memory beside them.
    """
    starts = {mapping.start: mapping.start for mapping in snapshot.mappings if mapping.path.startswith("[stack")}
    for guard in snapshot.all(GuardPageRecord):
        if (mapping := snapshot.mapping_at(guard.address)) and _is_unnamed(mapping):
            starts[mapping.start] = guard.address
    for thread in snapshot.all(ThreadRecord):
        if (mapping := snapshot.mapping_at(thread.address)) and _is_unnamed(mapping):
            starts.setdefault(mapping.start, mapping.start)
    for below, mapping in itertools.pairwise(snapshot.mappings):
        if _is_unnamed(mapping) and _is_guard_of(below, mapping):
            starts[mapping.start] = mapping.start
    return starts


def mapped_stacks(snapshot: Snapshot) -> list[RangeRecord]:
    """Returns the direct mappings that are stacks: those of MAP_STACK, and those with a thread at their top."""
    threads = RangeSet((thread.address, thread.address + 1) for thread in snapshot.all(ThreadRecord))

    def has_thread_at_top(mapped: RangeRecord) -> bool:
        end = mapped.start + mapped.size
        return threads.length_within(max(mapped.start, end - _TOP_BYTES), end) > 0

    return [
        mapped
        for mapped in snapshot.all(RangeRecord)
        if mapped.owner == "stack" or (mapped.owner == "program" and has_thread_at_top(mapped))
    ]
