"""A diff compares whole jobs, and a result of the first release like with like."""

import pytest
from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, diff_runs
from devprof.model import Heap, JobMemory, LedgerRow, Result, Rss, Run
from devprof.report.content.verdict import verdict_of
from devprof.store.migrations import result_to_format_2

MIB = 1 << 20


def of_format_1(own, hooks, unexplained=0, job=None):
    """A process with `own` bytes, as it is loaded."""
    ledger = (
        LedgerRow(name="other heap", group="heap", bytes=own, anonymous_bytes=own),
        LedgerRow(name="devprof hooks", bytes=hooks, anonymous_bytes=hooks),
        LedgerRow(name="unexplained", group="unexplained", bytes=unexplained),
    )
    rss = Rss(peak_bytes=own + hooks + unexplained, source="", ledger=ledger, anonymous_bytes=own + hooks)
    return result_to_format_2(Result(heap=Heap(peak_bytes=own), rss=rss, job=job))


def released(own=20 * MIB, hooks=0, unexplained=0):
    """The first release knew no job."""
    return of_format_1(own, hooks, unexplained)


def whole(own=20 * MIB, hooks=0, others=0, swap=0):
    total = own + others
    job = JobMemory(rss_bytes=total - swap, swap_bytes=swap, anonymous_bytes=total, heap_bytes=total)
    return of_format_1(own, hooks, job=job)


def diff(old, new):
    (result,) = diff_runs(Run(results=(old,)), Run(results=(new,)), Allowance.parse("0%"))
    return result


def moved(result):
    return {change.name: gain for change in result.changes if (gain := change.new_bytes - change.old_bytes)}


def codes(result):
    return [finding.code for finding in result.findings]


def test_growth_in_another_process_fails():
    result = diff(whole(others=30 * MIB), whole(others=40 * MIB))
    assert codes(result) == ["growth"]
    assert moved(result) == dict.fromkeys(("peak RSS", "anonymous RSS", "peak heap"), 10 * MIB)


def test_swap_hides_no_growth_and_makes_none():
    assert moved(diff(whole(), whole(swap=8 * MIB))) == {}
    assert moved(diff(whole(), whole(others=8 * MIB, swap=8 * MIB)))["peak RSS"] == 8 * MIB


@pytest.mark.parametrize(
    "other", [whole(hooks=9 * MIB), released(hooks=24 * MIB), released(hooks=24 * MIB, unexplained=11 * MIB)]
)
def test_the_hooks_share_is_neither_growth_nor_shrinkage(other):
    for result in (diff(other, whole(hooks=MIB)), diff(whole(hooks=MIB), other)):
        assert (moved(result), result.findings, len(result.changes)) == ({}, (), 3)


def test_lighter_hooks_hide_no_growth():
    result = diff(released(hooks=24 * MIB, unexplained=11 * MIB), whole(own=23 * MIB, hooks=MIB))
    assert (codes(result), moved(result)["peak RSS"]) == (["growth"], 3 * MIB)


def test_processes_that_the_older_run_never_saw_are_not_growth_and_are_named():
    result = diff(released(), whole(others=64 * MIB))
    assert (moved(result), codes(result), verdict_of(result).tone) == ({}, ["partly-compared"], "unsure")
    assert "64.0 MiB more" in result.findings[0].message


def test_a_figure_that_one_run_lacks_is_named():
    result = diff(whole(), replace(whole(), job=replace(whole().job, heap_bytes=None)))
    assert (result.exit_code, codes(result)) == (1, ["not-measured"])
    assert "The newer run has no figure for: peak heap." in result.findings[0].message


def test_a_lower_bound_cannot_show_that_nothing_grew():
    unfinished = replace(whole(), job=replace(whole().job, complete=False))
    assert (codes(diff(whole(), unfinished)), diff(whole(), unfinished).exit_code) == (["not-measured"], 1)
    assert codes(diff(unfinished, whole())) == ["partly-compared"]
