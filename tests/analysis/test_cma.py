"""CMA as a limit and as a cause of failure, from figures that are written out by hand."""

import pytest
from msgspec.structs import replace
from support.evidence import codes_of, execution, finding_of, sealed

from devprof.analysis.faults.driver_refusals import with_driver_refusals
from devprof.analysis.fit.fit import with_measured_fit
from devprof.analysis.growth.time_until_full import with_time_until_full
from devprof.base.units import MIB
from devprof.board.cma_failures import CmaWatch
from devprof.capture.headroom import CgroupLimit, CmaFailures, Headroom, Watermarks
from devprof.capture.parsed import ParsedExecution
from devprof.model import Board, Code, Finding, Holder, JobMemory, OutsideRss, Result, SteadyGrowth, TimelinePoint
from devprof.report.content.verdict import verdict_of

BOARD = Board(abi="armhf", kernel="6.1.0", cores=2, page_bytes=4096, work_folder="/tmp/devprof-0")
MARKS = Watermarks(least=4 * MIB, low=5 * MIB, high=6 * MIB, zones=1, boost_factor=0, block_bytes=2 * MIB)
IDLE = {"MemTotal": 420, "MemFree": 400, "MemAvailable": 400, "Slab": 20, "CmaTotal": 128, "CmaFree": 128}
CMA_LINE = "<3>[ 9.1] cma: __cma_alloc: reserved: alloc failed, req-size: 1024 pages, ret: -12"
DRIVER_LINE = "<3>[ 9.2] vivid vivid.0: dma alloc of size 4194304 failed"


def headroom(**mebibytes):
    meminfo = {name: amount * MIB for name, amount in (IDLE | mebibytes).items() if amount is not None}
    return Headroom(meminfo=meminfo, watermarks=MARKS)


def job(cma=0, elsewhere=0, mapped=0, anonymous=1):
    """Returns a job for which drivers hold so many MiB in CMA, elsewhere outside RSS, and in RSS."""
    return JobMemory(
        rss_bytes=(anonymous + mapped) * MIB,
        anonymous_bytes=anonymous * MIB,
        swap_bytes=0,
        total_bytes=(anonymous + mapped + cma + elsewhere) * MIB,
        outside_rss=(OutsideRss(kind="drivers", name="held by drivers", bytes=(cma + elsewhere) * MIB),),
        cma_bytes=cma * MIB,
        driver_rss_bytes=mapped * MIB,
    )


def judged(memory, **given):
    return with_measured_fit(Result(job=memory), execution(**{"headroom": headroom(), "board": BOARD} | given))


def board_margin(result):
    return (sum(part.bytes for part in result.fit.gives) - sum(part.bytes for part in result.fit.needs)) / MIB


@pytest.mark.parametrize(
    ("meminfo", "margin"),
    [
        ({}, 28),
        ({"CmaFree": 4, "MemFree": 20, "Cached": 380}, 28),
        ({"CmaFree": 108, "MemFree": 380}, 8),
        ({"CmaFree": 4, "MemFree": 20, "Cached": 360}, 8),
        ({"CmaFree": 128, "MemFree": 300}, 28),
        ({"CmaFree": 60, "MemFree": 332}, 0),
    ],
    ids=["idle", "cache", "another-driver", "both", "a-driver-elsewhere", "it-got-more"],
)
def test_cma_gives_all_but_what_other_drivers_hold(meminfo, margin):
    fit = judged(job(cma=96), headroom=headroom(**meminfo)).fit
    assert (fit.verdict, fit.limit_kind, fit.needed_bytes) == ("fits", "cma", 96 * MIB)
    assert (fit.margin_bytes, fit.tight) == (margin * MIB, not margin)


def test_cma_is_no_limit_for_a_job_that_holds_none():
    fit = judged(job(elsewhere=32)).fit
    assert (fit.limit_kind, fit.limits) == ("board", ())


def test_the_targets_cma_stands_in_where_the_kernel_states_none():
    silent = headroom(CmaTotal=None, CmaFree=None)
    assert judged(job(cma=32), headroom=silent, profile_cma_bytes=64 * MIB).fit.margin_bytes == 30 * MIB
    assert judged(job(cma=32), profile_cma_bytes=64 * MIB).fit.margin_bytes == 92 * MIB


def test_what_an_attached_job_held_already_is_not_another_drivers():
    timeline = sealed(f"point ms=0 rss={MIB} anon={MIB} swap=0 shared=0 total={65 * MIB}")
    given = {"headroom": headroom(CmaFree=64, MemFree=336), "attached": True, "timeline": timeline}
    assert judged(job(cma=96), **given).fit.margin_bytes == 28 * MIB


def test_buffers_in_cma_lie_there_and_other_buffers_cannot():
    assert board_margin(judged(job(cma=96))) > board_margin(judged(job(anonymous=97)))
    assert board_margin(judged(job(elsewhere=200))) < board_margin(judged(job(anonymous=201))) - 12
    old = replace(BOARD, kernel="4.14.0")
    assert board_margin(judged(job(cma=96), board=old)) == board_margin(judged(job(), board=old))


def test_a_cgroup_does_not_count_cma():
    cgroup = CgroupLimit(path="/app", limit_bytes=25 * MIB, used_bytes=0, cache_bytes=0)
    assert board_margin(judged(job(cma=96), headroom=replace(headroom(), cgroups=(cgroup,)))) == pytest.approx(23)


def test_a_drivers_pages_in_rss_cannot_be_dropped():
    fit = judged(job(mapped=32)).fit
    assert (fit.firm_bytes, fit.droppable_bytes) == (33 * MIB, 0)


@pytest.mark.parametrize(("anonymous_rate", "limit"), [(0, "the available CMA"), (5, "the board's memory")])
def test_a_leak_reaches_the_end_of_cma_only_if_it_can_lie_there(anonymous_rate, limit):
    points = tuple(
        TimelinePoint(
            seconds=at, rss_bytes=0, heap_bytes=0, anonymous_bytes=at * anonymous_rate * MIB, total_bytes=at * 5 * MIB
        )
        for at in range(11)
    )
    growth = SteadyGrowth(verdict="grows", from_seconds=0, to_seconds=10, measure="total", bytes_per_second=5 * MIB)
    growth = with_time_until_full(replace(judged(job(cma=54)), timeline=points, growth=growth, rss=True)).growth
    assert growth.limit == limit
    assert anonymous_rate or growth.seconds_until_full == 14


def refusal(device="/dev/video1", asked=0, got=0):
    return sealed(f"driver-refusal pid=7 device={device} request=0x56 asked={asked} got={got} bytes=0 image=1 stack=0")


def diagnosed(memory, status, count, lines=(), findings=(), **given):
    failures = CmaFailures(count=count, lines=lines)
    saved = execution(headroom=headroom(), board=BOARD, cma_failures=failures, **given)
    owners = (Holder(name="libc.so.6", kind="mapping", bytes=MIB),)
    result = Result(job=memory, status=status, owners=owners, findings=findings)
    return with_measured_fit(with_driver_refusals(result, saved, ParsedExecution(saved), []), saved)


STATIC = {"unhooked": "it is static"}


@pytest.mark.parametrize(
    ("memory", "status", "count", "lines", "given"),
    [
        (job(124), "crashed", 1, (), {"endings": refusal()}),
        (job(124), "ok", 1, (), {"endings": refusal()}),
        (job(124), "timeout", 1, (), {"endings": refusal()}),
        (job(), "crashed", 1, (), {"endings": refusal()}),
        (job(124), "ok", None, (), {"endings": refusal()}),
        (job(), "ok", 0, (), {"endings": refusal("/dev/dma_heap/linux,cma")}),
        (job(20), "ok", 1, (), {"endings": refusal(asked=8, got=5)}),
        (job(), "crashed", 1, (), STATIC),
        (job(124), "crashed", None, (), STATIC),
        (job(124), "ok", 1, (), STATIC),
        (job(20, elsewhere=32), "ok", None, (CMA_LINE, DRIVER_LINE), STATIC),
    ],
)
def test_running_out_of_cma_is_named_and_no_library_is_blamed(memory, status, count, lines, given):
    result = diagnosed(memory, status, count, lines, **given)
    assert (result.status, result.fit.verdict, result.fit.limit_kind) == ("out-of-memory", "does-not-fit", "cma")
    assert "out of memory in CMA" in finding_of(result, "out-of-memory").message
    sentence = verdict_of(result).sentence
    assert sentence.startswith("CMA ran out") and "libc" not in sentence


@pytest.mark.parametrize(
    ("memory", "status", "count", "given", "expected"),
    [
        (job(124, elsewhere=36), "ok", 9, {}, ("ok", "fits", {"cma-exhausted", "tight"})),
        (job(124, elsewhere=36), "ok", 9, STATIC, ("ok", "fits", {"cma-exhausted", "tight"})),
        (job(), "ok", 1, {}, ("ok", "fits", {"cma-exhausted"})),
        (job(), "crashed", 1, {}, ("crashed", "unknown", {"cma-exhausted"})),
        (job(), "ok", 1, STATIC, ("ok", "unknown", {"allocation-refused"})),
        (job(100), "ok", 0, {"endings": refusal(asked=40, got=32)}, ("ok", "fits", set())),
        (job(100), "crashed", 0, STATIC, ("crashed", "unknown", set())),
        (job(100), "ok", 0, {"endings": refusal()}, ("ok", "unknown", {"allocation-refused"})),
        (
            job(),
            "crashed",
            0,
            {"endings": refusal()},
            ("out-of-memory", "does-not-fit", {"out-of-memory", "driver-refused"}),
        ),
    ],
)
def test_the_kernels_line_alone_proves_no_failure_and_not_every_refusal_is_cmas(memory, status, count, given, expected):
    result = diagnosed(memory, status, count, (CMA_LINE,) if count else (), **given)
    assert (result.status, result.fit.verdict, codes_of(result)) == expected


def test_a_bad_alloc_for_a_drivers_refusal_has_one_explanation():
    thrown = (Finding.of(Code.OUT_OF_MEMORY, "libc held the most."),)
    result = diagnosed(job(124), "out-of-memory", 1, findings=thrown, endings=refusal(), output="std::bad_alloc")
    assert "/dev/video1" in finding_of(result, "out-of-memory").message


class FakeAgent:
    def __init__(self, log, count):
        self.log, self.count = log, count

    def kernel_log(self, most_bytes=16000):
        return self.log[-most_bytes:]

    def field(self, path, key):
        return self.count


@pytest.mark.parametrize("earlier", ["", f"{CMA_LINE}\n{DRIVER_LINE}\n" * 9])
def test_only_the_failures_since_the_start_count(earlier):
    agent = FakeAgent(earlier, 9)
    watch = CmaWatch(agent, headroom())
    assert watch.failures() == CmaFailures(count=0)
    later = CMA_LINE.replace("9.1", "20.5")
    agent.log, agent.count = f"{earlier}<6>[ 20.0] eth0: link up\n{later}\n", 10
    assert watch.failures() == CmaFailures(count=1, lines=(later,))
