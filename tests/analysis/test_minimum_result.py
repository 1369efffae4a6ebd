"""What a search for the minimum reports, from runs that are written out by hand."""

import pytest
from msgspec.structs import replace
from support.evidence import codes_of, finding_of
from support.executions import exited, save

from devprof.analysis.minimum.result import with_minimum
from devprof.analysis.minimum.search import expected_range
from devprof.base.units import KIB, MIB
from devprof.capture.trials import CgroupCounts, LimitedRun, Search, run_path
from devprof.model import Execution, Fit, InputResult, JobMemory, OutsideRss, Result

JOB = JobMemory(rss_bytes=12 * MIB, swap_bytes=MIB, anonymous_bytes=10 * MIB, page_table_bytes=64 * KIB)
MEASURED = Result(run=Execution(exit_status=0), job=JOB)
COUNTS = CgroupCounts(version=2, page_bytes=4096, stat={}, oom_kills=0, limit_hits=0)
REREAD = replace(COUNTS, stat={"workingset_refault_file": 2000})
NARROW = {None: "ok", 40: "ok", 39: "killed"}


@pytest.fixture
def searched(tmp_path):
    """Gives the result of a search whose runs, by their limit in MiB, ended in the given ways."""

    def conclude(endings, measured=MEASURED, cold=True, unlimited=COUNTS, **more):
        runs = []
        for index, (limit, ending) in enumerate(endings.items()):
            save(run_path(tmp_path, index), ending=exited(3 if ending == "failed" else 0))
            counts = {"killed": replace(COUNTS, oom_kills=1), "thrashed": REREAD}.get(ending, unlimited)
            runs.append(
                LimitedRun(limit_bytes=limit and limit * MIB, counts=counts, cold=cold, overran=ending == "late")
            )
        return with_minimum(measured, Search(runs=tuple(runs), **more), tmp_path)

    return conclude


@pytest.mark.parametrize(
    ("ending", "outcome"), [("killed", "killed"), ("thrashed", "thrashed"), ("failed", "failed"), ("late", "failed")]
)
def test_the_minimum_is_the_smallest_limit_above_every_failure(searched, ending, outcome):
    result = searched({None: "ok", 38: "ok", 50: "ok", 39: ending, 40: "ok"})
    assert (result.minimum.bytes, result.minimum.fails_at_bytes) == (40 * MIB, 39 * MIB)
    assert [trial.outcome for trial in result.minimum.trials] == ["ok", "ok", outcome, "ok"]
    assert codes_of(result) == {"minimum"} and finding_of(result, "minimum").bytes == 40 * MIB


@pytest.mark.parametrize("endings", [{None: "ok", 40: "ok"}, {None: "ok", 40: "ok", 38: "killed"}])
def test_a_search_that_did_not_narrow_down_is_rough(searched, endings):
    assert codes_of(searched(endings, unlimited=replace(COUNTS, limit_hits=3))) == {"minimum", "minimum-rough"}


@pytest.mark.parametrize(
    ("endings", "more", "words"),
    [
        ({}, {"obstacle": "no cgroup."}, "no cgroup."),
        ({}, {}, "no runs"),
        ({None: "ok", 40: "ok", 1: "ok"}, {}, "no limit down to 1.00 MiB had any effect"),
        ({None: "killed"}, {}, "even with no limit, the kernel killed it"),
        ({None: "failed"}, {}, "otherwise than the measured run"),
        ({None: "ok", 40: "killed"}, {}, "any limit up to 40.0 MiB"),
    ],
)
def test_a_search_without_an_answer_says_why(searched, endings, more, words):
    result = searched(endings, **more)
    assert result.minimum is None and words in finding_of(result, "minimum-not-found").message


def test_what_another_cgroup_paid_for_comes_on_top(searched):
    assert finding_of(searched(NARROW, ram_file_bytes=5 * MIB), "minimum-without-files").bytes == 5 * MIB
    assert finding_of(searched(NARROW, cold=False), "minimum-with-warm-cache").bytes == 3 * MIB
    mapping = replace(MEASURED, job=replace(JOB, shared_bytes=8 * MIB))
    result = searched(NARROW, mapping, unlimited=replace(COUNTS, peak_bytes=13 * MIB, stat={"file": MIB}))
    assert finding_of(result, "minimum-without-files").bytes == 6 * MIB
    assert codes_of(searched(NARROW, mapping, unlimited=replace(COUNTS, peak_bytes=18 * MIB))) == {"minimum"}


@pytest.mark.parametrize(
    ("kind", "firm", "minimum"), [("huge-pages", 60, 72), ("drivers", 72, 72), ("kernel", 72, 72), ("kernel", 41, 40)]
)
def test_32_mib_outside_rss_are_in_the_minimum_once_whether_or_not_a_cgroup_counts_them(searched, kind, firm, minimum):
    sizes = dict.fromkeys(("needed_bytes", "available_bytes", "margin_bytes")) | {"firm_bytes": firm * MIB}
    fit = Fit(verdict="unknown", basis="measured", limit="", **sizes)
    job = replace(JOB, outside_rss=(OutsideRss(kind=kind, name="it", bytes=32 * MIB),))
    found = searched(NARROW, replace(MEASURED, job=job, fit=fit)).minimum
    assert (found.bytes, found.fails_at_bytes) == (minimum * MIB, (minimum - 1) * MIB)


@pytest.mark.parametrize(
    ("outside", "mapped", "counted", "minimum"), [(32, 0, 10, 72), (0, 32, 10, 72), (32, 0, 26, 56), (1, 0, 10, 41)]
)
def test_the_minimum_adds_what_the_cgroup_did_not_count_although_files_fill_its_limit(
    searched, outside, mapped, counted, minimum
):
    sizes = dict.fromkeys(("needed_bytes", "available_bytes", "margin_bytes"))
    fit = Fit(verdict="unknown", basis="measured", limit="", firm_bytes=(10 + outside + mapped) * MIB, **sizes)
    held = OutsideRss(kind="drivers", name="it", bytes=outside * MIB)
    measured = replace(MEASURED, job=replace(JOB, outside_rss=(held,), driver_rss_bytes=mapped * MIB), fit=fit)
    unlimited = replace(COUNTS, peak_bytes=40 * MIB, stat={"file": (40 - counted) * MIB})
    result = searched({None: "ok", 40: "ok", 39: "thrashed"}, measured, unlimited=unlimited)
    assert result.minimum.bytes == minimum * MIB


def test_a_sweeps_minimum_is_for_its_highest_input(searched):
    inputs = tuple(
        InputResult(name=name, status="ok", output_check="not-checked", job_peak_bytes=peak)
        for name, peak in {"small": 1, "large": 9, "middle": 5}.items()
    )
    assert "That is for large" in finding_of(searched(NARROW, Result(inputs=inputs)), "minimum").message


@pytest.mark.parametrize(
    ("peak", "expected"),
    [(None, (10560, 14656)), (20480, (16384, 20480)), (12288, (10560, 12288)), (8192, (8192, 8192))],
)
def test_the_search_starts_from_the_memory_that_cannot_be_dropped(peak, expected):
    """Sizes are KiB. The run without a limit had 4 MiB of files in the cache."""
    unlimited = replace(COUNTS, peak_bytes=peak and peak * KIB, stat={"file": 5 * MIB, "shmem": MIB})
    assert expected_range(MEASURED, unlimited) == tuple(kib * KIB for kib in expected)
