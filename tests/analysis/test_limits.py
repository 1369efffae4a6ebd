"""The address space, `ulimit` and strict overcommit, and the time until each limit is reached."""

import pytest
from msgspec.structs import replace
from support.evidence import execution, finding_of, sealed

from devprof.analysis.fit.fit import ExpectedBoard, with_measured_fit, with_predicted_fit
from devprof.analysis.fit.limits import limits_of_login
from devprof.analysis.fit.supply import supply_of_profile, supply_of_run
from devprof.analysis.growth.time_until_full import with_time_until_full
from devprof.base.units import GIB, MIB
from devprof.capture.headroom import Headroom, ProcessLimits
from devprof.model import Board, Estimate, JobMemory, Process, Result, Rss, SteadyGrowth, TimelinePoint
from devprof.target import Target

BOARD = Board(abi="armhf", kernel="6.1.0", cores=2, page_bytes=4096)
ROOMY = Headroom(meminfo={"MemAvailable": 8 * GIB, "CommitLimit": 330 * MIB, "Committed_AS": 100 * MIB})
STRICT = replace(ROOMY, commit_reserve_bytes=10 * MIB)
JOB = JobMemory(total_bytes=10 * MIB, rss_bytes=10 * MIB, anonymous_bytes=10 * MIB, swap_bytes=0, heap_bytes=10 * MIB)
MEASURED = Result(job=JOB, rss=Rss(peak_bytes=10 * MIB, source="smaps"))
SPLIT_3G, SPLIT_2G, UNDER_64_BIT_KERNEL, X86_64 = 0xBEE8A000, 0x7EA00000, 0xFFB00000, 0x7FFC00000000


def limit(on, used, most=None):
    """Returns the line of a record. `used` is MiB, and `most` bytes."""
    return f"limit on={on} used={used * MIB}" + (f" limit={most} pid=8\n" if most else "\n")


def saved(records, **given):
    return execution(**{"capture": sealed(records), "board": BOARD, "headroom": ROOMY} | given)


def judged(records, result=MEASURED, **given):
    return with_measured_fit(result, saved(records, **given))


@pytest.mark.parametrize(
    ("records", "given", "kind", "margin"),
    [
        (limit("addresses", 1000, SPLIT_3G), {}, "addresses", 1872),
        (limit("addresses", 1000, SPLIT_2G), {}, "addresses", 848),
        (limit("addresses", 1000, UNDER_64_BIT_KERNEL), {}, "addresses", 2912),
        (limit("addresses", 9000, X86_64), {}, "board", 7841),
        (limit("addresses", 30, SPLIT_3G) + limit("ulimit-v", 30, 200 * MIB), {}, "ulimit", 170),
        (limit("ulimit-v", 30, 200 * MIB) + limit("ulimit-d", 20, 50 * MIB), {}, "ulimit", 30),
        (limit("ulimit-v", 30, 200 * MIB) + limit("ulimit-v", 90, 200 * MIB), {}, "ulimit", 110),
        (limit("ulimit-d", 20, 50 * MIB), {"board": replace(BOARD, kernel="4.4.0")}, "board", 7841),
        (limit("ulimit-v", 30, 200 * MIB), {"budget": 15 * MIB}, "budget", 5),
        (limit("ulimit-v", 30, 200 * MIB), {"budget": GIB}, "ulimit", 170),
        (limit("commit", 150), {"headroom": STRICT}, "overcommit", 170),
        (limit("commit", 60), {"headroom": STRICT}, "overcommit", 210),
        ("", {"headroom": STRICT}, "overcommit", 210),
    ],
)
def test_the_margin_is_for_the_limit_with_the_least_room(records, given, kind, margin):
    fit = judged(records, **given).fit
    assert (fit.verdict, fit.limit_kind, round(fit.margin_bytes / MIB)) == ("fits", kind, margin)
    assert fit.margin_bytes == fit.available_bytes - fit.needed_bytes


def test_a_job_that_got_more_addresses_than_are_sure_fits_with_nothing_to_spare():
    result = judged(limit("addresses", 3000, SPLIT_3G))
    assert (result.fit.verdict, result.fit.margin_bytes, result.fit.tight) == ("fits", 0, True)
    assert "32-bit address space" in finding_of(result, "tight").message


def test_a_job_that_was_refused_memory_is_held_to_the_limit_that_refused_it():
    records = limit("ulimit-v", 30, 50 * MIB)
    processes = (Process(pid=7, command="sh"), Process(pid=8, command="/opt/worker"))
    fit = judged(records, replace(MEASURED, status="out-of-memory", processes=processes)).fit
    assert (fit.verdict, fit.margin_bytes) == ("does-not-fit", None)
    assert fit.limit == "the address space that ulimit -v allows for worker"
    assert supply_of_run(*saved(records)[:2]).total_bytes == 50 * MIB


def estimated(mebibytes, pointer_bytes=8, headroom=ROOMY, threads=1, touched=None, **login):
    resident = (touched or mebibytes) * MIB
    estimate = Estimate(persistent_bytes=mebibytes * MIB, rss_bytes=resident, tolerance_bytes=resident // 20)
    limits = limits_of_login(headroom, ProcessLimits(**login), "6.1")
    board = ExpectedBoard(supply_of_profile(Target(memory="8GiB")), limits, pointer_bytes)
    return with_predicted_fit(Result(estimate=estimate, threads=threads), board, None).fit


@pytest.mark.parametrize(
    ("mebibytes", "given", "verdict", "kind"),
    [
        (4772, {}, "fits", "board"),
        (4772, {"pointer_bytes": 4}, "does-not-fit", "addresses"),
        (4772, {"pointer_bytes": 4, "touched": 100}, "does-not-fit", "addresses"),
        (3400, {"pointer_bytes": 4}, "unknown", "addresses"),
        (3400, {"pointer_bytes": 4, "stack_start": SPLIT_3G}, "does-not-fit", "addresses"),
        (3400, {"pointer_bytes": 4, "stack_start": UNDER_64_BIT_KERNEL}, "fits", "addresses"),
        (2000, {"pointer_bytes": 4}, "fits", "addresses"),
        (230, {"address_bytes": 200 * MIB}, "does-not-fit", "ulimit"),
        (150, {"address_bytes": 200 * MIB}, "fits", "ulimit"),
        (150, {"address_bytes": 200 * MIB, "threads": 8}, "unknown", "ulimit"),
        (230, {"data_bytes": 200 * MIB}, "does-not-fit", "ulimit"),
        (250, {"headroom": STRICT}, "does-not-fit", "overcommit"),
    ],
)
def test_an_estimate_for_a_board_with_8_gib(mebibytes, given, verdict, kind):
    fit = estimated(mebibytes, **given)
    assert (fit.verdict, fit.limit_kind) == (verdict, kind)


def grown(records="", measure="total", resident=1.0, addresses=None, budget=None, budget_on="total", **given):
    """Returns the growth of a job, with its time until full. Rates are MiB a second, and the budget is MiB."""
    growth = SteadyGrowth(verdict="grows", from_seconds=0, to_seconds=2, bytes_per_second=(addresses or resident) * MIB)
    growth = replace(growth, measure=measure, resident_bytes_per_second=resident and resident * MIB)
    growth = replace(growth, address_bytes_per_second=addresses and addresses * MIB)
    points = tuple(
        TimelinePoint(seconds=second, rss_bytes=MIB, anonymous_bytes=second * MIB // 2, heap_bytes=None)
        for second in range(3)
    )
    result = replace(MEASURED, growth=growth, timeline=points, budget_on=budget_on if budget else None)
    result = judged(records, result, budget=budget and budget * MIB, budget_on=budget_on, **given)
    return with_time_until_full(result).growth


@pytest.mark.parametrize(
    ("given", "seconds", "words"),
    [
        ({}, 7841, "board"),
        ({"budget": 110}, 100, "budget"),
        ({"budget": 5}, 7841, "board"),
        ({"budget": 110, "budget_on": "anonymous"}, 200, "budget"),
        ({"budget": 110, "budget_on": "rss"}, 7841, "board"),
        ({"records": limit("addresses", 872, SPLIT_3G)}, 7841, "board"),
        ({"records": limit("addresses", 872, SPLIT_3G), "addresses": 100, "budget": 110}, 20, "32-bit address space"),
        ({"records": limit("ulimit-v", 30, 130 * MIB), "measure": "heap"}, 100, "ulimit -v"),
        (
            {"records": limit("ulimit-v", 30, 130 * MIB), "measure": "addresses", "resident": None, "addresses": 4},
            25,
            "-v",
        ),
        ({"records": limit("commit", 120), "headroom": STRICT}, 200, "overcommit"),
    ],
)
def test_the_time_until_full_is_for_the_limit_that_is_reached_first(given, seconds, words):
    growth = grown(**given)
    assert growth.seconds_until_full == pytest.approx(seconds, rel=0.01) and words in growth.limit
