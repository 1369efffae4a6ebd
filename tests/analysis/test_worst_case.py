"""Which input of a sweep gives the verdict, and which each peak."""

import pytest
from msgspec.structs import replace
from support.evidence import codes_of, finding_of

from devprof.analysis.savings import never_touched_findings
from devprof.analysis.sweep import summarise_input, worst_case
from devprof.model import Bounds, Buffer, Finding, Fit, Heap, JobMemory, OutsideRss, Result, Rss, SteadyGrowth
from devprof.model.metrics import BY_BUDGET_ON, JobField, Metric

MIB = 1 << 20


def measured(*, first=1, job=None, swap=0, anonymous=1, heap=1, verdict="fits", margin=0):
    """Sizes are MiB. `margin` only marks whose verdict it is."""
    whole = None
    if job is not None:
        whole = JobMemory(
            rss_bytes=job * MIB, swap_bytes=swap * MIB, anonymous_bytes=anonymous * MIB, heap_bytes=heap * MIB
        )
    fit = Fit(verdict=verdict, needed_bytes=0, available_bytes=0, margin_bytes=margin, basis="measured", limit="")
    return Result(rss=Rss(peak_bytes=first * MIB, source="smaps"), heap=Heap(peak_bytes=heap * MIB), job=whole, fit=fit)


def swept(budget_on=None, guarded=False, **results):
    loaded = [replace(result, budget_on=budget_on) for result in results.values()]
    return worst_case(list(map(summarise_input, results, loaded)), loaded.__getitem__, deep=guarded)


THREE = {
    "wide": measured(job=30, anonymous=5, heap=2, margin=1),
    "deep": measured(job=20, anonymous=18, heap=3, margin=2),
    "sparse": measured(job=10, anonymous=4, heap=50, margin=3),
}


def test_the_worst_case_goes_by_the_whole_job_and_its_swap():
    result = swept(large=measured(first=20, job=20, margin=1), forks=measured(job=15, swap=10, heap=2, margin=2))
    assert [entry.job_peak_bytes for entry in result.inputs] == [20 * MIB, 25 * MIB]
    assert result.fit.margin_bytes == 2 and "figures of forks" in finding_of(result, "worst-case").message


def test_inputs_whose_whole_job_is_unknown_go_by_their_first_process():
    assert swept(small=measured(first=2, margin=1), large=measured(first=9, margin=2)).fit.margin_bytes == 2


def test_the_verdict_follows_the_budgets_figure_and_each_peak_is_named_with_its_input():
    for judged_by, margin in (("rss", 1), ("anonymous", 2), ("heap", 3)):
        result = swept(judged_by, **THREE)
        assert result.fit.margin_bytes == margin
        job = result.job
        assert (job.rss_bytes, job.anonymous_bytes, job.heap_bytes) == (30 * MIB, 18 * MIB, 50 * MIB)
        message = finding_of(result, "worst-case").message
        assert all(words in message for words in ("RSS with wide", "memory with deep", "heap with sparse"))


def test_an_input_that_does_not_fit_or_was_not_measured_is_not_hidden_by_a_larger_one():
    for verdict in ("does-not-fit", "unknown"):
        assert swept("heap", **THREE, odd=measured(job=1, verdict=verdict)).fit.verdict == verdict


def test_the_excess_that_is_quoted_is_the_worst():
    def over(job):
        excess = Finding(code="over-budget", severity="error", message="Over.", bytes=job - 5)
        return measured(job=job, verdict="does-not-fit").adding(excess)

    found = finding_of(swept(slightly=over(6), far=over(40)), "over-budget")
    assert found.bytes == 35 and "2 inputs of 2" in found.message and "For far" in found.message


CLEAN = Finding(code="no-overrun", message="None.")


def overrun(buffer):
    return Finding(code="overrun", severity="error", message=f"Of {buffer}.", buffers=(buffer,))


def test_a_sweep_is_free_of_overruns_only_if_every_input_was_checked():
    clean, unchecked = measured(job=9).adding(CLEAN), Finding(code="overruns-not-checked", message="Broke off.")
    assert "no-overrun" in codes_of(swept(guarded=True, a=clean, b=clean))
    result = swept(guarded=True, a=clean, b=measured(job=1).adding(unchecked))
    assert "no-overrun" not in codes_of(result)
    assert finding_of(result, "overruns-not-checked").message.endswith("1 input: b.")


def test_a_sweep_keeps_the_overrun_of_each_buffer():
    faulty = measured(job=1).adding(overrun("x"), overrun("x"), overrun("y"))
    result = swept(guarded=True, a=measured(job=9).adding(CLEAN), b=faulty)
    assert [finding.message for finding in result.findings if "overrun" in finding.code] == [
        "1 input of 2 (b). For b: Of x.",
        "1 input of 2 (b). For b: Of y.",
    ]


def test_the_worst_cases_own_reason_for_not_checking_is_kept():
    unchecked = measured(job=9).adding(Finding(code="overruns-not-checked", message="Broke off."))
    result = swept(guarded=True, a=unchecked, b=measured(job=1).adding(CLEAN))
    assert finding_of(result, "overruns-not-checked").message == "Broke off." and "no-overrun" not in codes_of(result)


def test_only_what_no_input_touches_is_reported_and_only_once():
    def idle(start, end):
        buffer = Buffer(name="a", measured_bytes=MIB, touched_bytes=MIB - end + start, idle_ranges=((start, end),))
        result = replace(measured(job=1), buffers=(buffer,))
        return result.adding(*never_touched_findings(result), Finding(code="huge-pages", message="Some."))

    result = swept(guarded=True, a=idle(0, 9000), b=idle(4000, 20000))
    assert finding_of(result, "never-touched").bytes == 5000 and "huge-pages" in codes_of(result)
    assert "never-touched" not in codes_of(swept(guarded=True, a=idle(0, 9000), b=idle(9000, 20000)))


def test_a_new_metric_of_the_job_is_judged_and_carried_into_the_result(monkeypatch):
    tables = Metric("tables", "page tables", JobField("page_table_bytes"), budget_on="tables")
    monkeypatch.setitem(BY_BUDGET_ON, "tables", tables)
    sizes = {"wide": 1, "deep": 7, "sparse": 2}
    inputs = {
        name: replace(result, job=replace(result.job, page_table_bytes=sizes[name] * MIB, shared_bytes=sizes[name]))
        for name, result in THREE.items()
    }
    result = swept("tables", **inputs)
    assert (result.fit.margin_bytes, result.job.page_table_bytes) == (2, 7 * MIB)
    assert (result.job.rss_bytes, result.job.shared_bytes) == (30 * MIB, 1)
    assert "page tables with deep (7.00 MiB)" in finding_of(result, "worst-case").message


def test_a_heap_that_is_unknown_for_the_largest_job_stays_unknown():
    forks = measured(job=1, heap=50)
    result = swept(plain=measured(job=9, heap=2), forks=replace(forks, job=replace(forks.job, heap_bytes=None)))
    assert (result.heap.peak_bytes, result.job.heap_bytes) == (50 * MIB, None)


def test_the_status_is_the_worst_of_any_input():
    crashed = replace(measured(job=1, verdict="unknown"), status="crashed")
    result = swept(large=measured(job=9, margin=1), crashed=crashed)
    assert (result.status, result.fit.margin_bytes) == ("crashed", 1)


def costing(total, least=None, most=None, *, job=1, **keys):
    """An input whose total is its RSS and pipes. Sizes are MiB."""
    result = measured(job=job, **keys)
    bounds = most and Bounds(least_bytes=least * MIB, most_bytes=most * MIB, reason="it was busy")
    pipes = OutsideRss(kind="kernel", name="pipes", bytes=(total - job) * MIB)
    return replace(result, job=replace(result.job, total_bytes=total * MIB, total_bounds=bounds, outside_rss=(pipes,)))


def test_the_total_is_the_highest_inputs_with_its_own_parts():
    result = swept(resident=costing(31, job=30, margin=1), piped=costing(100, margin=2))
    assert (result.job.total_bytes, result.job.rss_bytes, result.fit.margin_bytes) == (100 * MIB, 30 * MIB, 2)
    assert [part.bytes for part in result.job.outside_rss] == [99 * MIB]
    assert [entry.job_total_bytes for entry in result.inputs] == [31 * MIB, 100 * MIB]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (costing(50), costing(10, 9, 80), (50, 80)),
        (costing(50, 20, 60), costing(40), (40, 60)),
        (costing(50, 45, 55), costing(48, 47, 70), (47, 70)),
        (costing(50), costing(10, 9, 20), None),
    ],
)
def test_no_input_has_a_higher_bound_than_the_sweep(first, second, expected):
    bounds = swept(a=first, b=second).job.total_bounds
    assert (bounds and (bounds.least_bytes / MIB, bounds.most_bytes / MIB)) == expected


def test_a_small_input_that_was_not_watched_to_its_end_makes_the_sweep_a_lower_bound():
    small = costing(2)
    assert not swept(a=costing(50, job=9), b=replace(small, job=replace(small.job, complete=False))).job.complete


def test_a_sweep_of_which_an_earlier_release_ran_a_part_has_no_total():
    job = swept(earlier=measured(job=9), later=costing(5, 4, 6)).job
    assert (job.rss_bytes, job.total_bytes, job.total_bounds, job.outside_rss) == (9 * MIB, None, None, ())


def test_a_small_input_that_crashed_grew_or_was_refused_memory_is_not_forgotten():
    def watched(result, verdict):
        return replace(result, growth=SteadyGrowth(verdict=verdict, from_seconds=0, to_seconds=9))

    small = watched(costing(2), "grows").adding(Finding(code="allocation-refused", severity="warning", message="No."))
    result = swept(large=watched(costing(50), "no-growth"), small=small)
    assert (result.growth.verdict, finding_of(result, "allocation-refused").message) == ("grows", "For small: No.")
    assert swept(large=costing(50), small=replace(costing(2), status="crashed")).fit.verdict == "unknown"
