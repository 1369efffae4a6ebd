"""Steps, creep and the gate of `history`, on runs made by hand."""

import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.nights import KIB, MIB, UNREACHABLE, job, save_nights

from devprof import api
from devprof.compare.runs.history import histories
from devprof.compare.runs.reference import reference_of
from devprof.compare.runs.series import StoredRun, series_by_job
from devprof.model import JobMemory, Run
from devprof.runs import archive
from devprof.store import run_folder


def in_memory(*nights):
    return [
        StoredRun(f"night-{number}", "farm", None, tuple(results) if isinstance(results, list) else (results,))
        for number, results in enumerate(nights, 1)
    ]


def codes(result):
    return {finding.code for finding in result.findings if finding.severity != "info"}


def step_nights(result):
    return [Path(step.at.run).name for step in result.history.steps]


def test_creep_that_passes_every_night_fails_over_the_span(tmp_path):
    save_nights(tmp_path, *(job(round(2 * MIB * 1.015**night) - MIB) for night in range(30)))
    for night in range(1, 30):
        assert api.diff(tmp_path / f"night-{night}", tmp_path / f"night-{night + 1}", max_growth="2%").exit_code == 0
    run = api.history(tmp_path, max_growth="5%")
    assert (run.exit_code, codes(run.results[0]), step_nights(run.results[0])) == (1, {"growth"}, [])
    assert "(+54.0%), over the 5% allowed; it crept up over 30 runs; scratch grew 1.08 MiB" in api.report(run)
    assert api.history(tmp_path).exit_code == 0


def test_a_step_is_named_with_its_night_and_buffer(tmp_path):
    noise = random.Random(1)
    nights = [job(MIB + 64 * KIB * (night >= 17), jitter=noise.randrange(400 * KIB)) for night in range(1, 31)]
    nights[16] = replace(nights[16], label="v1.4", commit="5d41402abc4b2a76b9719d911017c592")
    run = api.history(save_nights(tmp_path, *nights), max_growth="5%")
    (step,) = run.results[0].history.steps
    assert (run.exit_code, step.at.started, step.before.started) == (0, "2026-01-17T02:00:00Z", "2026-01-16T02:00:00Z")
    assert [
        (change.name, change.new_bytes - change.old_bytes) for change in step.changes if change.scope == "buffer"
    ] == [("scratch", 64 * KIB)]
    failed = api.history(tmp_path, max_growth="32KiB")
    assert failed.exit_code == 1
    assert "in one step, on v1.4 (2026-01-17 02:00, 5d41402abc): scratch +64.0 KiB" in api.report(failed)


def test_steady_nights_pass_with_no_step(tmp_path):
    noise = random.Random(2)
    run = api.history(
        save_nights(tmp_path, *(job(jitter=noise.randrange(500 * KIB)) for _ in range(30))), max_growth="0%"
    )
    assert (run.exit_code, run.results[0].findings, run.results[0].history.steps) == (0, (), ())


@given(
    st.lists(
        st.tuples(st.integers(2, 40), st.integers(-60, 400).filter(bool)), max_size=8, unique_by=lambda step: step[0]
    )
)
def test_every_step_is_found_and_they_add_up(steps):
    sizes = itertools.accumulate((dict(steps).get(night, 0) * KIB for night in range(2, 41)), initial=MIB)
    (result,) = histories(in_memory(*map(job, sizes)), None)
    assert step_nights(result) == [f"night-{night}" for night, _ in sorted(steps)]
    (whole,) = (change for change in result.changes if change.name == "buffers")
    assert whole.new_bytes - whole.old_bytes == sum(kib for _, kib in steps) * KIB


def test_a_step_stands_out_from_creep_and_from_jitter():
    noise = random.Random(3)
    for usual in (lambda night: 20 * KIB * night, lambda night: noise.randrange(100 * KIB)):
        (result,) = histories(in_memory(*(job(MIB + usual(n) + MIB * (n >= 12)) for n in range(1, 31))), None)
        assert step_nights(result) == ["night-12"]


def test_a_spike_is_two_steps_and_fails_nothing(tmp_path):
    run = api.history(save_nights(tmp_path, job(), job(9 * MIB), job()), max_growth="5%")
    assert (run.exit_code, step_nights(run.results[0])) == (0, ["night-2", "night-3"])


def test_a_night_without_figures_is_a_gap_and_fails_only_as_the_last(tmp_path):
    cut_short = job(job=JobMemory(rss_bytes=MIB, heap_bytes=KIB, complete=False))
    run = api.history(save_nights(tmp_path, UNREACHABLE, job(), UNREACHABLE, cut_short, job()), max_growth="5%")
    (result,) = run.results
    assert (run.exit_code, result.history.steps) == (0, ())
    assert [point.heap_bytes for point in result.history.points] == [None, 2 * MIB, None, None, 2 * MIB]
    for last in (UNREACHABLE, cut_short):
        run = api.history(save_nights(tmp_path / "last", job(), job(), last), max_growth="5%")
        assert (run.exit_code, codes(run.results[0])) == (1, {"not-measured"})
        assert api.history(tmp_path / "last").exit_code == 0


def test_a_gate_with_nothing_to_compare_fails(tmp_path):
    run = api.history(save_nights(tmp_path, job()), max_growth="5%")
    assert (run.exit_code, "NOT CHECKED" in api.report(run)) == (1, True)


def test_new_and_missing_jobs_are_told_and_a_missing_one_is_still_gated(tmp_path):
    save_nights(
        tmp_path, [job(), job(program="old")], [job(), job(2 * MIB, program="old")], [job(), job(program="new")]
    )
    found = {result.program: codes(result) for result in api.history(tmp_path, max_growth="5%").results}
    assert found == {"net": set(), "old": {"growth", "not-measured"}, "new": {"no-baseline"}}


def test_a_step_names_the_condition_that_changed_with_it(tmp_path):
    run = api.history(save_nights(tmp_path, job(), job(), job(MIB + 128 * KIB, threads=4)))
    assert run.results[0].history.steps[0].conditions == ("threads (2, now 4)",)
    assert "also changed: threads (2, now 4)" in api.report(run)


def scratches(*nights):
    tracks = series_by_job(in_memory(*nights))
    return [
        [entry.result.buffers[1].measured_bytes if entry.is_complete else None for entry in series] for series in tracks
    ]


def test_jobs_are_followed_through_changes_of_order_name_arguments_and_threads():
    small, large = job(1, arguments=("small",), folder="net"), job(9, arguments=("large",), folder="net-2")
    swapped = [replace(large, folder="net"), replace(small, folder="net-2")]
    assert scratches([small, large], swapped, [large]) == [[1, 1], [9, 9, 9]]
    assert scratches([small, large], [UNREACHABLE, large], [small, large]) == [[1, None, 1], [9, 9, 9]]
    assert scratches(job(1, arguments=("monday",)), job(2, arguments=("tuesday",))) == [[1, 2]]
    assert scratches(job(1, program="app-1.0"), job(2, program="app-1.1")) == [[1, 2]]
    assert scratches(job(1), job(9, program="other"), job(2), job(8, program="other")) == [[1, 2], [9, 8]]
    assert scratches(job(1, threads=1), job(9), job(2, threads=1), job(8)) == [[1, 2], [9, 8]]
    two = [job(1, threads=1, folder="net-1t"), job(9)]
    assert scratches(two, [two[0], UNREACHABLE], two) == [[1, 1, 1], [9, None, 9]]


@given(st.lists(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([1, 2]), st.sampled_from("xy")), max_size=4)))
def test_each_result_is_on_one_track_and_a_track_has_one_a_night(nights):
    made = in_memory(*([job(program=p, threads=t, arguments=(a,)) for p, t, a in night] for night in nights))
    tracks = series_by_job(made)
    assert sorted(id(entry.result) for series in tracks for entry in series) == sorted(
        id(result) for night in made for result in night.results
    )
    assert all(a.number < b.number for series in tracks for a, b in itertools.pairwise(series))


@pytest.mark.parametrize(
    ("nights", "expected"),
    [
        ([job(), job(MIB + 30 * KIB), job(MIB + 60 * KIB)], "night-1"),
        ([UNREACHABLE, job(), job()], "night-2"),
        ([job(2 * MIB), job(), job(2 * MIB)], "night-2"),
        ([job(2 * MIB), job(status="failed")], "night-1"),
        ([job(), job(jitter=-300 * KIB)], "night-1"),
        ([job(2 * MIB), job(jitter=9 * MIB)], "night-1"),
    ],
)
def test_a_baseline_is_the_first_result_until_a_passing_one_is_lower(nights, expected):
    (series,) = series_by_job(in_memory(*nights))
    assert reference_of(series).run.path == expected


def test_growth_counts_from_the_last_accepted_night(tmp_path):
    save_nights(tmp_path, job(), job(2 * MIB), job(2 * MIB), job(2 * MIB))
    assert api.history(tmp_path, max_growth="5%").exit_code == 1
    archive.mark_accepted(tmp_path / "night-2/net")
    run = api.history(tmp_path, max_growth="5%")
    assert (run.exit_code, step_nights(run.results[0])) == (0, ["night-2"])
    assert "Growth counts from night-2" in " ".join(api.report(run).split())


def order(*paths):
    return [Path(night.path).name for night in archive.load_runs(paths)]


def test_runs_are_in_order_of_date_and_each_is_taken_once(tmp_path):
    save_nights(tmp_path / "2026/01", *[job()] * 11)
    (tmp_path / "latest").symlink_to("2026/01/night-11")
    (tmp_path / "notes.txt").write_text("not a run")
    save_nights(tmp_path / "other", job(), command="shrink")
    names = [f"night-{number}" for number in range(1, 12)]
    assert order(tmp_path) == order(*sorted(tmp_path.glob("2026/01/*")), tmp_path / "2026") == names


def test_runs_without_a_date_stay_in_the_order_given(tmp_path):
    for name in ("z.json", "a.json"):
        run_folder.RUN.save(tmp_path / name, Run(command="estimate", results=(job(),)))
    assert order(tmp_path / "z.json", tmp_path / "a.json") == ["z.json", "a.json"]


def test_what_is_no_run_is_refused_with_its_path(tmp_path):
    for path, cause in ((tmp_path / "none", "does not exist"), (tmp_path, "no measurement in")):
        with pytest.raises(api.DevprofError, match=cause):
            api.history(path)
    (save_nights(tmp_path, job(), job()) / "night-2/result.json").write_text('{"results": [')
    with pytest.raises(api.DevprofError, match=r"night-2/result\.json is damaged.* move \S+/night-2 elsewhere"):
        api.history(tmp_path)


def test_runs_of_the_first_release_have_a_history():
    released = Path(__file__).parents[1] / "data/format-1"
    run = api.history([released / "measure", released / "farm", released / "sweep", released / "leak"])
    assert any(point.heap_bytes and point.rss_bytes for result in run.results for point in result.history.points)
    assert all(api.report(run, format) for format in ("text", "html", "markdown", "csv", "junit"))
