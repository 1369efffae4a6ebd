"""How far each total may move, on results made by hand."""

import pytest
from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, compare_results
from devprof.model import Buffer, Estimate, JobMemory, Result, Rss

KIB, MIB = 1 << 10, 1 << 20


def grown(old, new):
    changes, _ = compare_results(old, new, Allowance.parse("0%"))
    return [change.metric for change in changes if change.grew and change.scope == "total"]


def job(huge_page_bytes=0, **figures):
    return Result(job=JobMemory(**figures), rss=Rss(peak_bytes=0, source="", huge_page_bytes=huge_page_bytes))


@pytest.mark.parametrize(
    ("field", "key", "huge_pages", "noise"),
    [
        ("rss_bytes", "peak-rss", 0, 512 * KIB + MIB),
        ("rss_bytes", "peak-rss", 2 * MIB, 512 * KIB + MIB + 2 * MIB),
        ("anonymous_bytes", "peak-anonymous", 0, 40 * KIB + MIB // 2),
        ("anonymous_bytes", "peak-anonymous", 2 * MIB, 40 * KIB + MIB // 2 + 2 * MIB),
        ("heap_bytes", "peak-heap", 2 * MIB, 8 * KIB),
    ],
)
def test_a_total_of_100_mib_grows_only_beyond_its_noise(field, key, huge_pages, noise):
    new = job(huge_pages, **{field: 100 * MIB})
    assert grown(job(huge_pages, **{field: 100 * MIB - noise}), new) == []
    assert grown(job(huge_pages, **{field: 100 * MIB - noise - 1}), new) == [key]


def test_bytes_that_two_buffers_share_count_once():
    def with_buffers(*extents):
        buffers = tuple(Buffer(name=f"at {start}", address=start, measured_bytes=size) for start, size in extents)
        return replace(job(heap_bytes=MIB), buffers=buffers)

    pool = with_buffers((4096, 1000))
    assert grown(pool, with_buffers((4096, 1000), (4196, 900))) == []
    assert grown(pool, with_buffers((4096, 1000), (4196, 901))) == ["buffers"]


def test_a_temporary_is_not_among_the_buffers():
    old = replace(job(heap_bytes=MIB), buffers=(Buffer(name="kept", measured_bytes=10),))
    new = replace(old, buffers=(*old.buffers, Buffer(name="brief", measured_bytes=500, persistent=False)))
    assert grown(old, new) == []


def test_a_run_and_an_estimate_are_compared_by_their_estimates():
    def estimate(buffers):
        return Estimate(persistent_bytes=buffers, rss_bytes=9 * MIB)

    measured = replace(job(heap_bytes=50 * MIB), estimate=estimate(MIB + 1))
    assert grown(Result(estimate=estimate(MIB)), measured) == ["estimated"]


@pytest.mark.parametrize(("on_growth", "codes"), [("fail", ["nothing-to-compare"]), ("ignore", [])])
def test_results_with_no_figure_in_common_pass_no_gate(on_growth, codes):
    changes, findings = compare_results(job(heap_bytes=1), job(rss_bytes=1), Allowance(0, 0), on_growth)
    assert (changes, [finding.code for finding in findings]) == ((), codes)
