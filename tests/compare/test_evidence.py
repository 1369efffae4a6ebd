"""A comparison goes by the total, and passes only on evidence. The results are made by hand."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.nights import KIB, MIB, job, save_nights

from devprof import api
from devprof.compare.runs.growth import Allowance, compare_results
from devprof.model import Bounds, Code, Estimate, Finding, Heap, JobMemory, OutsideRss, Run
from devprof.report.content.verdict import verdict_of


def costing(in_file=MIB, below=0, above=0, **keys):
    """A job of 5 MiB of RSS with a file in RAM, whose total may be so much lower or higher."""
    result = job(**keys)
    total = result.job.rss_bytes + in_file
    bounds = Bounds(least_bytes=total - below, most_bytes=total + above, reason="other programs were busy")
    outside = (OutsideRss(kind="ram-files", name="files in RAM", bytes=in_file),)
    memory = replace(
        result.job, total_bytes=total, total_bounds=bounds if below or above else None, outside_rss=outside
    )
    return replace(result, job=memory)


def diff(old, new, allowed="64KiB"):
    return api.diff(Run(results=(old,)), Run(results=(new,)), max_growth=allowed).results[0]


def codes(result):
    return [finding.code for finding in result.findings]


def test_a_file_in_ram_that_grows_is_growth_and_is_named():
    result = diff(costing(), costing(100 * MIB))
    assert (result.exit_code, codes(result)) == (1, ["growth"])
    assert verdict_of(result).sentence == "files in RAM grew 99.0 MiB; total went from 6.00 MiB to 105.0 MiB"
    assert result.findings[0].message.startswith("files in RAM grew 99.0 MiB.")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (costing(), costing(MIB + 512 * KIB, jitter=400 * KIB), "no-growth"),
        (costing(), costing(3 * MIB, below=2 * MIB, above=2 * MIB), "inconclusive"),
        (costing(), costing(above=3 * MIB), "no-growth"),
        (costing(), costing(3 * MIB, below=2 * MIB, above=3 * MIB), "inconclusive"),
        (costing(above=3 * MIB), costing(3 * MIB, above=MIB), "inconclusive"),
        (costing(), costing(3 * MIB, above=3 * MIB), "grows"),
        (costing(above=50 * MIB), costing(below=2 * MIB), "no-growth"),
        (costing(), costing(above=50 * MIB), "inconclusive"),
        (costing(above=50 * MIB), costing(40 * MIB), "inconclusive"),
        (costing(40 * MIB, below=39 * MIB), costing(40 * MIB), "inconclusive"),
        (costing(above=5 * MIB), costing(40 * MIB, below=5 * MIB), "grows"),
    ],
)
def test_doubt_unsettles_a_diff_only_if_it_could_change_the_answer(old, new, verdict):
    result = diff(old, new, "0%")
    assert [change.verdict for change in result.changes if change.metric == "total"] == [verdict]
    assert codes(result) == {"no-growth": [], "inconclusive": ["not-measured"], "grows": ["growth"]}[verdict]
    assert verdict != "no-growth" or not any(change.grew for change in result.changes)
    passes = verdict_of(result).word in ("NO GROWTH", "WITHIN ALLOWANCE")
    assert (result.exit_code == 0) == (verdict == "no-growth") == passes


def test_a_baseline_without_a_total_is_compared_on_the_rest_and_says_so_once():
    result = diff(job(), costing(100 * MIB))
    assert (result.exit_code, codes(result)) == (0, ["partly-compared"])
    assert "growth" in codes(diff(job(), costing(scratch=9 * MIB)))


@pytest.mark.parametrize(
    "new",
    [
        job(),
        costing(heap=Heap(peak_bytes=2 * MIB, complete=False)),
        costing().adding(Finding.of(Code.PROCESS_CRASHED, "A worker crashed.")),
        costing().adding(Finding.of(Code.OUTPUT_MISMATCH, "It is wrong.")),
        costing().adding(Finding.of(Code.ALLOCATION_REFUSED, "It got NULL.")),
        costing(status="crashed"),
    ],
)
def test_a_newer_run_that_lacks_a_figure_or_failed_never_passes(new):
    result = diff(costing(), new)
    assert (result.exit_code, codes(result)) == (1, ["not-measured"])
    assert "not-measured" in [finding.code for finding in compare_results(costing(), new, Allowance(0, 0))[1]]


def test_a_run_that_measured_nothing_does_not_pass_on_its_estimate():
    old = costing(estimate=Estimate(persistent_bytes=MIB))
    assert diff(old, replace(old, job=JobMemory(), heap=None)).exit_code == 1


def test_a_diff_in_which_nothing_was_compared_fails():
    assert "nothing-to-compare" in codes(diff(costing(status="crashed"), costing()))


@pytest.mark.parametrize(("complete", "code"), [(True, 0), (False, 1)])
def test_a_missing_job_never_reads_as_a_pass_and_fails_a_run_that_broke_off(complete, code):
    run = api.diff(Run(results=(costing(), costing(program="gone"))), Run(results=(costing(),), complete=complete))
    assert (run.exit_code, verdict_of(run.results[1]).tone != "good") == (code, True)
    assert api.report(run, "lava").count("RESULT=pass") == 1


def test_a_history_follows_the_total_and_names_the_cause_of_its_step(tmp_path):
    run = api.history(save_nights(tmp_path, costing(), costing(), costing(100 * MIB)), max_growth="5%")
    assert (run.exit_code, run.results[0].history.points[-1].figure("total")) == (1, 105 * MIB)
    assert "on night-3 (2026-01-03 02:00): files in RAM +99.0 MiB" in api.report(run)


def test_a_night_in_doubt_is_no_step_and_no_pass(tmp_path):
    nights = save_nights(tmp_path, costing(), costing(30 * MIB, below=29 * MIB))
    run = api.history(nights)
    assert (run.exit_code, run.results[0].history.steps, api.report(run)[:11]) == (0, (), "NOT CHECKED")
    assert api.history(nights, max_growth="5%").exit_code == 1


def test_a_series_that_began_without_a_total_is_held_against_the_first_that_it_had(tmp_path):
    nights = save_nights(tmp_path, job(), costing(), costing())
    assert api.history(nights, max_growth="5%").results[0].findings == ()
    assert codes(api.diff(nights, Run(results=(costing(100 * MIB),))).results[0]) == ["growth"]
    save_nights(tmp_path, job(), costing(), costing(100 * MIB))
    assert codes(api.history(nights, max_growth="5%").results[0]) == ["growth"]


def dumps(folder, order="", **layers):
    folder.mkdir()
    for name, values in layers.items():
        np.save(folder / f"{name}.npy", np.array(values, np.float32))
    if order:
        (folder / "order.txt").write_text(order)
    return folder


@pytest.mark.parametrize(
    ("layers", "verdict"),
    [
        ({"stem": [1], "head": [2], "order": "stem head"}, "same"),
        ({"stem": []}, "differs"),
        ({"stem": [1], "head": []}, "differs"),
        ({"stem": [np.nan], "head": [np.nan]}, "differs"),
        ({"stem": [1], "order": "stem head"}, "differs"),
    ],
)
def test_dumps_that_are_alike_but_empty_or_cut_are_not_the_same(tmp_path, layers, verdict):
    run = api.compare(dumps(tmp_path / "a", **layers), dumps(tmp_path / "b", **layers))
    assert (run.results[0].comparison.verdict, run.exit_code) == (verdict, int(verdict != "same"))


def test_empty_dumps_show_no_sequence(tmp_path):
    (tmp_path / "0.png").touch()
    with pytest.raises(api.DevprofError, match="is empty"):
        api.compare(tmp_path, tmp_path, sequence=True, reference=tmp_path)
