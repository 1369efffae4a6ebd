"""The advice on idle and per-thread memory, for buffers that are written out by hand."""

import pytest
from msgspec.structs import replace

from devprof.analysis.savings import never_touched_findings, with_savings
from devprof.base.units import KIB
from devprof.model import Buffer, Heap, Result, Saving


def buffer(*idle, resident=100, name="a", **more):
    """Returns a buffer of 100 KiB with these idle ranges, in KiB."""
    ranges = tuple((start * KIB, end * KIB) for start, end in idle)
    touched = 100 * KIB - sum(end - start for start, end in ranges)
    sizes = {"measured_bytes": 100 * KIB, "resident_bytes": resident * KIB, "touched_bytes": touched}
    return Buffer(name=name, idle_ranges=ranges, **sizes, **more)


@pytest.mark.parametrize(
    ("given", "tail", "holes"),
    [
        (buffer((40, 100)), [60], []),
        (buffer((40, 98)), [58], []),
        (buffer((40, 98), end_written=True), [], [58]),
        (buffer((40, 96)), [], [56]),
        (buffer((8, 16), (40, 100)), [60], [8]),
        (buffer((40, 100), resident=70), [30], []),
        (buffer((40, 100), resident=42), [], []),
    ],
)
def test_only_an_idle_tail_can_be_cut_off_and_only_what_is_resident_is_saved(given, tail, holes):
    savings = with_savings(Result(buffers=(given,))).savings
    assert [saving.bytes // KIB for saving in savings if "make it that size" in saving.advice] == tail
    assert [saving.bytes // KIB for saving in savings if "keep its size" in saving.advice] == holes


def test_threads_are_offered_for_scratch_and_nothing_overlaps_a_plan():
    buffers = (
        buffer((90, 100), name="scratch", per_thread_bytes=8 * KIB),
        buffer((80, 100), name="arena", kind="activation", per_thread_bytes=50 * KIB),
        buffer((70, 100), name="planned"),
    )
    result = Result(buffers=buffers, threads=4)
    found = [(saving.name, saving.bytes // KIB) for saving in with_savings(result).savings]
    assert found == [("planned", 30), ("scratch", 24), ("arena", 20), ("scratch", 10)]
    step = Saving(kind="never-touched", name="planned", bytes=KIB, site=None, advice="", step="scratch")
    assert [saving.name for saving in with_savings(replace(result, savings=(step,))).savings] == ["scratch", "planned"]


def test_idle_bytes_that_lie_in_two_buffers_count_once():
    buffers = (buffer((40, 100), address=4096), buffer((50, 100), name="b", address=4096))
    (found,) = never_touched_findings(Result(buffers=buffers, heap=Heap(peak_bytes=120 * KIB)))
    assert (found.code, found.bytes, found.buffers) == ("never-touched", 60 * KIB, ("a", "b"))
    assert "50% of the peak heap" in found.message and "most of it is in a" in found.message
