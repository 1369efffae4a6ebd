"""Verdicts and margins, from figures that are written out by hand."""

import pytest
from msgspec.structs import replace
from support.evidence import codes_of, execution, finding_of, sealed

from devprof.analysis.fit.budget import Budget
from devprof.analysis.fit.fit import ExpectedBoard, with_measured_fit, with_predicted_fit
from devprof.analysis.fit.supply import shortage_in_words, supply_of, supply_of_profile
from devprof.base.units import KIB, MIB
from devprof.capture.headroom import CgroupLimit, Headroom, Watermarks
from devprof.errors import InputError
from devprof.model import (
    Board,
    Code,
    Estimate,
    Finding,
    Heap,
    JobMemory,
    OutsideRss,
    Process,
    Result,
    Unresolved,
)
from devprof.model.memory import Bounds
from devprof.model.metrics import BY_BUDGET_ON
from devprof.target import Target, load_target

ROOMY = Headroom(meminfo={"MemAvailable": 100 * MIB, "SwapTotal": 0})
BOARD = Board(abi="armhf", kernel="6.1.0", cores=2, page_bytes=4096, work_folder="/tmp/devprof-0")
QEMU_USER = replace(BOARD, emulation="user")
MARKS = Watermarks(least=4 * MIB, low=5 * MIB, high=6 * MIB, zones=1, boost_factor=0, block_bytes=2 * MIB)
UNRESOLVED = Estimate(persistent_bytes=MIB, unresolved=(Unresolved(name="t", site="n.cpp:1", source="", reason=""),))


def job(anonymous, files=0, swap=0, **more):
    """In MiB; `swap` is part of `anonymous`."""
    rss = (anonymous + files - swap) * MIB
    sizes = {"rss_bytes": rss, "anonymous_bytes": anonymous * MIB, "swap_bytes": swap * MIB, "page_table_bytes": 0}
    return JobMemory(**sizes | more)


def whole_job(anonymous, files=0, bounds=None, **outside):
    """Returns a job with a total. Sizes are MiB, and each further keyword is a kind of memory outside RSS."""
    parts = tuple(OutsideRss(kind=kind.replace("_", "-"), name=kind, bytes=outside[kind] * MIB) for kind in outside)
    return job(
        anonymous,
        files,
        total_bytes=(anonymous + files + sum(outside.values())) * MIB,
        total_bounds=bounds and Bounds(least_bytes=bounds[0] * MIB, most_bytes=bounds[1] * MIB, reason="it was busy"),
        outside_rss=parts,
    )


def usable(mebibytes):
    """Returns the margin in bytes that so many spare MiB give, after the kernel's bookkeeping."""
    return pytest.approx(mebibytes * MIB * 23 / 24, abs=2)


def judged(memory, status="ok", estimate=None, processes=(), findings=(), **given):
    result = Result(job=memory, status=status, estimate=estimate, processes=processes, findings=findings)
    result = with_measured_fit(result, execution(**{"headroom": ROOMY, "board": BOARD} | given))
    fit = result.fit
    if fit.margin_bytes is not None:
        assert fit.available_bytes - fit.needed_bytes == fit.margin_bytes
    if fit.needs and fit.limit_kind == "board":
        assert sum(part.bytes for part in fit.needs) == fit.needed_bytes == fit.firm_bytes + fit.droppable_bytes
    if fit.gives and fit.limit_kind == "board":
        assert sum(part.bytes for part in fit.gives) == fit.available_bytes
    return result


def prediction(anonymous, files=0, tolerance=0):
    return Estimate(
        persistent_bytes=anonymous * MIB,
        rss_bytes=(anonymous + files) * MIB,
        anonymous_bytes=anonymous * MIB,
        tolerance_bytes=tolerance * MIB,
    )


def estimated(estimate, budget=None, on="rss", **target):
    supply = supply_of_profile(Target(**target or {"available_memory": "100MiB"}))
    return with_predicted_fit(
        Result(estimate=estimate), ExpectedBoard(supply), budget and Budget(budget * MIB, BY_BUDGET_ON[on])
    )


@pytest.mark.parametrize(
    ("memory", "status", "verdict", "tight", "codes"),
    [
        (job(60), "ok", "fits", False, set()),
        (job(97), "ok", "fits", True, {"tight"}),
        (job(102), "ok", "fits", True, {"tight"}),
        (job(130, swap=35), "ok", "fits", True, {"tight"}),
        (job(10, files=95), "ok", "fits", False, {"files-fill-memory"}),
        (job(60, complete=False), "ok", "unknown", False, set()),
        (job(60), "crashed", "unknown", False, set()),
        (job(10, files=95), "timeout", "unknown", False, set()),
        (job(60), "out-of-memory", "does-not-fit", False, set()),
        (JobMemory(heap_bytes=MIB), "ok", "unknown", False, set()),
    ],
)
def test_the_verdict_on_a_board_with_100_mib(memory, status, verdict, tight, codes):
    result = judged(memory, status)
    assert (result.fit.verdict, result.fit.tight, codes_of(result)) == (verdict, tight, codes)
    assert verdict == "fits" or (result.fit.margin_bytes or 0) <= 0


def test_the_margin_leaves_room_for_the_kernels_bookkeeping():
    fit = judged(job(40, files=8, page_table_bytes=MIB)).fit
    assert (fit.firm_bytes, fit.droppable_bytes) == (41 * MIB, 8 * MIB)
    assert fit.margin_bytes == usable(51)


def test_what_is_not_known_is_not_free():
    fit = judged(job(40, files=8, page_table_bytes=None, anonymous_bytes=None)).fit
    assert fit.firm_bytes > 48 * MIB + 96 * KIB
    with_swap = Headroom(meminfo=ROOMY.meminfo | {"SwapTotal": MIB})
    assert judged(job(40, swap_bytes=None), headroom=with_swap).fit.verdict == "unknown"
    assert judged(job(40, swap_bytes=None)).fit.verdict == "fits"


@pytest.mark.parametrize(
    ("memory", "on", "needed", "verdict", "code"),
    [
        (job(20, files=9), "rss", 29, "fits", None),
        (job(20, files=11), "rss", 31, "does-not-fit", "over-budget"),
        (job(40, swap=25), "rss", 40, "does-not-fit", "over-budget"),
        (job(20, files=11), "anonymous", 20, "fits", None),
        (job(20, heap_bytes=31 * MIB), "heap", 31, "does-not-fit", "over-budget"),
        (job(20), "heap", None, "unknown", "budget-unchecked"),
        (job(20, anonymous_bytes=None), "anonymous", None, "unknown", "budget-unchecked"),
        (job(20, complete=False), "rss", 20, "unknown", "budget-unchecked"),
        (job(31, complete=False), "rss", 31, "does-not-fit", "over-budget"),
        (JobMemory(heap_bytes=MIB), "rss", None, "unknown", "budget-unchecked"),
        (JobMemory(heap_bytes=31 * MIB), "rss", None, "unknown", "over-budget"),
    ],
)
def test_a_budget_of_30_mib(memory, on, needed, verdict, code):
    result = judged(memory, budget=30 * MIB, budget_on=on)
    assert (result.fit.needed_bytes, result.fit.verdict) == (needed and needed * MIB, verdict)
    assert (codes_of(result), result.exit_code) == ({code} - {None}, 1 if code else 0)


def test_the_tighter_of_the_budget_and_the_board_is_named():
    assert judged(job(20), budget=30 * MIB).fit.limit == "the budget"
    assert judged(job(20), budget=300 * MIB).fit.limit == "the board's available memory"


def test_a_prediction_stands_in_only_under_qemu_user():
    given = {"memory": JobMemory(heap_bytes=MIB), "estimate": prediction(20), "budget": 30 * MIB}
    emulated, real = judged(board=QEMU_USER, **given), judged(**given)
    assert (emulated.fit.verdict, emulated.fit.basis, emulated.exit_code) == ("fits", "predicted", 0)
    assert finding_of(emulated, "budget-unchecked").severity == "warning"
    assert (real.fit.verdict, real.exit_code) == ("unknown", 1)
    assert "over-budget" in codes_of(judged(board=QEMU_USER, **given | {"budget": 19 * MIB}))


@pytest.mark.parametrize(("heap", "verdict"), [(15, "fits"), (25, "unknown")])
def test_under_qemu_user_a_program_that_asks_for_more_than_predicted_keeps_no_budget(heap, verdict):
    result = Result(job=JobMemory(heap_bytes=MIB), estimate=prediction(20), heap=Heap(peak_bytes=heap * MIB))
    fit = with_measured_fit(result, execution(board=QEMU_USER, budget=30 * MIB, budget_on="total")).fit
    assert fit.verdict == verdict


def test_a_run_that_was_cut_short_is_judged_by_its_prediction():
    assert judged(job(60), "crashed", prediction(150)).fit.verdict == "does-not-fit"
    assert judged(job(60), "crashed", prediction(70)).fit.verdict == "unknown"


@pytest.mark.parametrize(
    ("release", "marks", "more", "withheld"),
    [
        ("6.1.0", MARKS, {}, 0),
        ("6.1.0", replace(MARKS, boost_factor=15000), {}, 4 + 9 - 6),
        ("6.1.0", replace(MARKS, boost_factor=15000, block_bytes=16 * MIB), {}, 4 + 16 - 6),
        ("6.1.0", MARKS, {"SReclaimable": 20 * MIB}, 4 + 20 - 5 - 6 - 5),
        ("6.1.0", MARKS, {"CmaFree": 16 * MIB}, 4),
        ("4.14.130-ltsi", MARKS, {"CmaFree": 16 * MIB}, 16),
        ("5.7.19", MARKS, {"CmaFree": 16 * MIB}, 16),
        ("6.1.0", None, {"CmaFree": 16 * MIB}, 16),
    ],
)
def test_what_the_kernel_keeps_of_100_mib(release, marks, more, withheld):
    headroom = Headroom(meminfo=ROOMY.meminfo | more, watermarks=marks, unused_dentries=0.5)
    assert supply_of(headroom, release, "RAM").total_bytes == (100 - withheld) * MIB


def test_a_board_whose_memory_could_not_be_read_gives_no_verdict():
    fit = judged(job(30), headroom=None).fit
    assert (fit.verdict, fit.available_bytes, fit.needed_bytes) == ("unknown", None, 30 * MIB)


def test_the_cgroup_with_the_least_room_binds_whatever_its_limit():
    inner = CgroupLimit(path="/a/b", limit_bytes=32 * MIB, used_bytes=MIB, cache_bytes=0)
    outer = CgroupLimit(path="/a", limit_bytes=64 * MIB, used_bytes=50 * MIB, cache_bytes=10 * MIB)
    supply = supply_of(replace(ROOMY, cgroups=(inner, outer)), "6.1", "RAM")
    assert supply.total_bytes == 24 * MIB
    assert "cgroup /a " in shortage_in_words(supply, 0)
    assert shortage_in_words(supply, 30 * MIB).endswith("6.00 MiB is missing.")
    assert supply_of(replace(ROOMY, cgroups=(replace(inner, limit_bytes=900 * MIB),)), "6.1", "RAM").name == "RAM"


@pytest.mark.parametrize(
    ("path", "mode", "work_in_ram", "shared", "firm", "droppable"),
    [
        ("/tmp/devprof-0/run/model", "r--p", True, None, 10, 0),
        ("/tmp/devprof-0/run/model", "rw-s", True, 30, 10, 0),
        ("/var/volatile/tmp/devprof-0/run/model", "r--s", True, 30, 10, 0),
        ("/tmp/devprof-0/run/made", "r--s", True, 30, 40, 0),
        ("/tmp/devprof-0/run/model", "r--p", False, 0, 10, 30),
        ("/run/installed", "r--p", False, 30, 10, 0),
        ("/dev/shm/ring", "rw-s", True, None, 40, 0),
        ("/memfd:ring", "r--s", True, 30, 40, 0),
    ],
)
def test_a_mapping_of_30_mib_beside_10_anonymous(path, mode, work_in_ram, shared, firm, droppable):
    fit = judged(
        job(10, files=30, shared_bytes=shared and shared * MIB),
        snapshot=sealed(f"map start=0x1000 size={30 * MIB} mode={mode} rss={30 * MIB} path={path}"),
        board=replace(BOARD, work_in_ram=work_in_ram),
        uploads=("run/model",),
    ).fit
    assert (fit.firm_bytes, fit.droppable_bytes) == (firm * MIB, droppable * MIB)


def test_another_processs_shared_memory_is_not_taken_for_a_file():
    fit = judged(
        job(10, files=60, shared_bytes=30 * MIB),
        snapshot=sealed(f"map start=0x1000 size={30 * MIB} mode=r--p rss={30 * MIB} path=/opt/model"),
        processes=(Process(pid=7, command="first"), Process(pid=8, command="worker")),
    ).fit
    assert (fit.firm_bytes, fit.droppable_bytes) == (40 * MIB, 30 * MIB)


@pytest.mark.parametrize(
    ("estimate", "budget", "verdict", "codes", "exit_code"),
    [
        (prediction(60, tolerance=3), None, "fits", set(), 0),
        (prediction(98, tolerance=3), None, "unknown", {"tight"}, 0),
        (prediction(102, tolerance=3), None, "unknown", {"tight"}, 0),
        (prediction(110, tolerance=3), None, "does-not-fit", {"does-not-fit"}, 0),
        (prediction(60, files=50, tolerance=3), None, "unknown", {"does-not-fit"}, 0),
        (prediction(60, tolerance=3), 70, "fits", set(), 0),
        (prediction(60, tolerance=3), 61, "unknown", {"budget-unchecked"}, 1),
        (prediction(60, tolerance=3), 59, "unknown", {"over-budget"}, 1),
        (prediction(60, tolerance=3), 50, "does-not-fit", {"over-budget"}, 1),
        (UNRESOLVED, None, "unknown", set(), 0),
        (replace(UNRESOLVED, rss_bytes=MIB), 50, "unknown", {"budget-unchecked"}, 1),
    ],
)
def test_an_estimate_for_a_board_with_100_mib(estimate, budget, verdict, codes, exit_code):
    result = estimated(estimate, budget)
    assert (result.fit.verdict, codes_of(result), result.exit_code) == (verdict, codes, exit_code)


@pytest.mark.parametrize(("on", "needed"), [("rss", 28), ("anonymous", 20), ("heap", 17)])
def test_an_estimate_is_held_to_the_chosen_figure(on, needed):
    estimate = replace(prediction(20, files=8), persistent_bytes=15 * MIB, temporary_bytes=2 * MIB)
    assert estimated(estimate, 40, on).fit.needed_bytes == needed * MIB


def test_a_profile_never_promises_its_cma_or_its_whole_memory():
    assert supply_of_profile(load_target("de10-nano")).total_bytes == 320 * MIB
    verdicts = [estimated(prediction(need), memory="512MiB", cma="128MiB").fit.verdict for need in (250, 370, 520)]
    assert verdicts == ["fits", "unknown", "does-not-fit"]


def test_an_attached_job_is_credited_with_what_it_held_in_ram_already():
    first_point = sealed(f"clock ns=0\npoint ms=0 rss={75 * MIB} anon={80 * MIB} swap={10 * MIB} shared={5 * MIB}")
    attached = judged(job(120), timeline=first_point, attached=True).fit
    assert (attached.verdict, attached.tight) == ("fits", False)
    assert attached.margin_bytes == usable(100 + 75 - 120)
    assert judged(job(120), timeline=first_point).fit.margin_bytes == 0


@pytest.mark.parametrize(
    "path", ["/tmp/devprof-0/lib/devprof-hooks.so", "/tmp/devprof-0/out/roster", "/memfd:devprof-profiles"]
)
def test_the_hooks_own_files_are_not_the_jobs(path):
    snapshot = sealed(f"map start=0x1000 size={3 * MIB} mode=rw-s rss={3 * MIB} path={path}")
    fit = judged(job(10, files=5), snapshot=snapshot, board=replace(BOARD, work_in_ram=True)).fit
    assert (fit.firm_bytes, fit.droppable_bytes) == (10 * MIB, 5 * MIB)


def test_a_program_that_rejected_its_input_has_not_shown_that_it_fits():
    rejected = Result(job=job(1)).failing(InputError("Wrong shape.", ""), "run")
    assert with_measured_fit(rejected, execution(headroom=ROOMY, board=BOARD)).fit.verdict == "unknown"


def test_a_budget_that_is_kept_by_less_than_the_noise_of_its_metric_is_tight():
    result = judged(job(20), budget=20 * MIB + 100 * KIB)
    assert result.fit.tight and "the peak RSS differs by that much" in finding_of(result, "tight").message
    assert not judged(job(20), budget=20 * MIB + 100 * KIB, budget_on="anonymous").fit.tight


def test_all_that_lies_outside_rss_is_needed_by_name_and_cannot_be_dropped():
    fit = judged(whole_job(10, files=5, kernel=20, ram_files=30, drivers=7)).fit
    named = {part.name: part.bytes // MIB for part in fit.needs}
    assert named == {"anonymous memory": 10, "kernel": 20, "ram_files": 30, "drivers": 7, "pages of files in use": 5}
    assert (fit.firm_bytes, fit.margin_bytes) == (67 * MIB, usable(28))


def test_a_file_that_is_mapped_twice_is_needed_once():
    assert judged(replace(whole_job(2, files=64), rss_bytes=130 * MIB)).fit.needed_bytes == 66 * MIB


def test_other_programs_files_in_ram_are_not_charged_to_a_job_that_has_a_total():
    assert judged(whole_job(2), left_in_ram_bytes=90 * MIB).fit.needed_bytes == 2 * MIB
    assert judged(job(2), left_in_ram_bytes=90 * MIB).fit.needed_bytes == 92 * MIB


@pytest.mark.parametrize(("pool", "spare"), [(0, 30), (20, 50), (500, 90)])
def test_huge_pages_come_from_their_pool_as_far_as_it_was_reserved(pool, spare):
    fit = judged(whole_job(10, huge_pages=60), headroom=replace(ROOMY, free_pool_bytes=pool * MIB)).fit
    assert (fit.needed_bytes, fit.margin_bytes) == (70 * MIB, usable(spare))


@pytest.mark.parametrize(
    ("memory", "verdict", "codes", "words"),
    [
        (whole_job(10, kernel=10), "fits", set(), ""),
        (whole_job(10, kernel=21), "does-not-fit", {"over-budget"}, "1.00 MiB over"),
        (whole_job(20, bounds=(20, 30)), "fits", set(), ""),
        (whole_job(20, bounds=(19, 31)), "unknown", {"budget-unchecked"}, "busy. The total memory is between 19.0 MiB"),
        (whole_job(35, bounds=(29, 35)), "unknown", {"budget-unchecked"}, "and 35.0 MiB"),
        (whole_job(35, bounds=(31, 90)), "does-not-fit", {"over-budget"}, "5.00 MiB over"),
        (job(20), "unknown", {"budget-unchecked"}, "--budget-on rss"),
        (job(31), "does-not-fit", {"over-budget"}, "at least 31.0 MiB"),
    ],
)
def test_a_budget_of_30_mib_on_the_total(memory, verdict, codes, words):
    result = judged(memory, budget=30 * MIB, budget_on="total")
    assert (result.fit.verdict, codes_of(result)) == (verdict, codes)
    assert words in " ".join(finding.message for finding in result.findings)
    assert verdict != "unknown" or result.fit.margin_bytes is None


def test_memory_in_doubt_is_no_margin_and_is_not_charged_to_the_job():
    fit = judged(whole_job(2, bounds=(2, 52))).fit
    assert (fit.verdict, fit.needed_bytes, fit.margin_bytes) == ("fits", 2 * MIB, usable(48))
    crowded = judged(whole_job(2, bounds=(2, 120)))
    assert crowded.fit.margin_bytes == 0 and "it was busy" in finding_of(crowded, "tight").message


@pytest.mark.parametrize("code", [Code.ALLOCATION_REFUSED, Code.PROCESS_CRASHED])
@pytest.mark.parametrize("budget", [None, 30 * MIB])
def test_a_job_with_a_failure_does_not_fit_though_its_first_process_ended_well(code, budget):
    result = judged(whole_job(2), findings=(Finding.of(code, ""),), budget=budget, budget_on="total")
    assert (result.fit.verdict, result.fit.margin_bytes) == ("unknown", None)
    assert result.has(Code.BUDGET_UNCHECKED) == bool(budget)


@pytest.mark.parametrize(
    ("memory", "spare", "tight"),
    [(whole_job(30), 70 - 16, False), (whole_job(80), 10, False), (whole_job(1, kernel=80), 3, True)],
)
def test_the_margin_can_be_taken_as_kernel_memory_which_cannot_lie_in_cma(memory, spare, tight):
    """The board states 104 MiB, of which 20 are CMA, and a watermark's worth of that is out of reach."""
    meminfo = ROOMY.meminfo | {"MemAvailable": 104 * MIB, "CmaTotal": 20 * MIB, "CmaFree": 20 * MIB}
    fit = judged(memory, headroom=Headroom(meminfo=meminfo, watermarks=MARKS)).fit
    assert (fit.margin_bytes, fit.tight) == (usable(spare), tight)


@pytest.mark.parametrize("kind", ["kernel", "ram_files", "huge_pages"])
def test_an_attached_job_is_credited_with_what_it_held_outside_rss(kind):
    fit = judged(
        whole_job(30, files=5, **{kind: 200}),
        timeline=sealed(f"clock ns=0\npoint ms=0 rss={15 * MIB} anon={10 * MIB} shared=0 total={215 * MIB}"),
        attached=True,
    ).fit
    assert (fit.tight, fit.margin_bytes) == (False, usable(100 - 20 - 5))


def test_the_predicted_total_is_what_the_kernel_must_find():
    estimate = prediction(20, files=8)
    assert estimated(estimate).fit.needed_bytes == estimated(estimate, 40, "total").fit.needed_bytes > 28 * MIB


def test_an_estimate_far_over_what_is_assumed_says_what_the_answer_depends_on():
    result = estimated(prediction(36, tolerance=2), memory="64MiB", cma="24MiB")
    (finding,) = result.findings
    assert (result.fit.verdict, result.fit.tight, finding.code) == ("unknown", False, "does-not-fit")
    assert "is assumed" in finding.message and "CMA to programs (24.0 MiB)" in finding.message
