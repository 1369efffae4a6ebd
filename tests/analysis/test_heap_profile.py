"""What the sites and stacks of a process held, from profiles and snapshots that are written out by hand."""

import signal

import pytest
from support.evidence import (
    PAGE,
    analyse,
    codes_of,
    execution,
    finding_of,
    names_for,
    profile,
    sealed,
    site,
    snapshot_text,
)

from devprof.analysis.execution import ProfiledExecution, stacks_of
from devprof.capture.evidence import Ending

START = "start version=1 page=4096 emulated=0\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
PATHS = {1: "main;load", 2: "main;retry;load;xmalloc", 3: "main;decode", 4: "main;open_ring", 5: "main;load"}
# Of the ten pages, the first five are resident.
HEAP = "map start=0x10000 size=40960 mode=rw-p rss=20480 anon=20480 path=[heap]\n"
PAGES = "pages runs=5a5n\n"
RING = """
    map start=0x50000 size=16384 mode=rw-p rss=4096 anon=4096
    pages runs=1a3n
    range owner=program start=0x50000 size=8192 stack=4
    range owner=program start=0x52000 size=8192 stack=4
"""
KILLED = Ending(pid=7, exit_status=None, signal=signal.SIGKILL)


def evidence(sites, snapshot=None, **given):
    usual = {"capture": sealed(START + END), "stacks": profile(PATHS, sites), "names": names_for(PATHS)}
    return usual | {"snapshot": snapshot_text(snapshot) if snapshot else ""} | given


def figures(sites):
    return [(each.function, each.bytes, each.blocks, each.resident_bytes) for each in sites]


def test_stacks_that_have_one_site_are_summed_and_the_largest_comes_first():
    sites = site("heap", 3, 500) + site("heap", 1, 400, 2) + site("heap", 0, 900, 9) + site("heap", 2, 300)
    result = analyse(**evidence(sites))
    assert figures(result.heap.sites) == [("load", 700, 3, None), ("decode", 500, 1, None), (None, 900, 9, None)]
    assert (result.heap.sites[0].source, result.stacks_file) == ("src/load.c:1", "stacks.json")


@pytest.mark.parametrize(
    ("at_heap_peak", "pages", "resident"),
    [
        (20_000, PAGES, 2 * PAGE + 100),
        (21_000, PAGES, 2 * PAGE + 100),
        (21_100, PAGES, None),
        (19_000, PAGES, None),
        (20_000, "", None),
    ],
)
def test_a_site_has_resident_bytes_if_it_held_as_much_at_the_peak_of_rss(at_heap_peak, pages, resident):
    snapshot = HEAP + pages + site("peak", 1, 20_000, 3) + "block at=0x13000 bytes=19900 stack=1"
    (only,) = analyse(**evidence(site("heap", 1, at_heap_peak), snapshot)).heap.sites
    assert (only.bytes, only.resident_bytes) == (at_heap_peak, resident)


def test_no_more_of_a_site_is_resident_than_it_requested():
    snapshot = HEAP + PAGES + site("peak", 1, 1000)
    assert figures(analyse(**evidence(site("heap", 1, 990), snapshot)).heap.sites) == [("load", 990, 1, 990)]


def test_mappings_are_from_the_snapshot_or_else_from_the_exit():
    at_exit = site("mapped", 4, 8192)
    assert figures(analyse(**evidence(at_exit, RING)).heap.mappings) == [("open_ring", 4 * PAGE, 2, PAGE)]
    assert figures(analyse(**evidence(at_exit)).heap.mappings) == [("open_ring", 2 * PAGE, 1, None)]


def test_each_distinct_stack_has_its_bytes_at_both_peaks():
    at_rss_peak = site("peak", 1, 8000) + site("peak", 5, 50) + site("peak", 0, 5000)
    blocks = "block at=0x14000 bytes=8000 stack=1\nblock at=0x10000 bytes=4500 stack=9\n"
    at_heap_peak = site("heap", 1, 100) + site("heap", 5, 20, 2) + site("heap", 3, 9000)
    stacks = stacks_of(
        ProfiledExecution(execution(**evidence(at_heap_peak, HEAP + PAGES + at_rss_peak + blocks + RING)))
    )
    assert [
        (";".join(frame.function for frame in each.frames), each.kind, each.bytes, each.blocks) for each in stacks
    ] == [
        ("main;open_ring", "mapping", 0, 0),
        ("main;decode", "heap", 9000, 1),
        ("main;load", "heap", 120, 3),
        ("", "heap", 0, 0),
    ]
    assert [(each.requested_bytes, each.resident_bytes) for each in stacks] == [
        (4 * PAGE, PAGE),
        (0, 0),
        (8050, PAGE + 50),
        (5000, 5000),
    ]


def test_another_process_has_sites_and_stacks_but_no_resident_bytes():
    process = "process pid={} order=0 command=/bin/p rss=1 swap=0 anon=0 shared=0 tables=0 table=0 {} hooked=1 "
    process += "finished=1 replaced=0 running=0\n"
    job = "job rss=0 swap=0 anon=0 shared=0 tables=0 processes=3 largest=0 maxrss=0 overrun=0"
    records = START + END + process.format(7, "heap=50") + process.format(8, "heap=60") + process.format(9, "") + job
    stacks = "".join(profile(PATHS, site("heap", 1, size), pid=pid) for pid, size in ((9, 70), (8, 60), (7, 50)))
    given = evidence("", HEAP + PAGES + site("peak", 1, 50), capture=sealed(records.replace("  ", " ")), stacks=stacks)
    assert [figures(each.sites) for each in analyse(**given).processes] == [
        [("load", 50, 1, 50)],
        [("load", 60, 1, None)],
        [],
    ]
    assert [(each.process, each.resident_bytes) for each in stacks_of(ProfiledExecution(execution(**given)))] == [
        ("p (pid 7)", 50),
        ("p (pid 8)", None),
    ]


@pytest.mark.parametrize(
    ("given", "complete"),
    [
        ({}, True),
        ({"ending": KILLED}, False),
        ({"interrupted": True}, False),
        ({"ending": Ending(pid=7, exit_status=None, signal=signal.SIGTERM, timed_out=True), "duration": 1}, True),
    ],
)
def test_the_profile_keeps_the_peak_of_a_program_that_ran_no_exit_handlers(given, complete):
    heap = analyse(capture=sealed(START), stacks=profile({}, peak=7000, mapped=4096), **given).heap
    assert (heap.peak_bytes, heap.mapped_peak_bytes, heap.complete) == (7000, 4096, complete)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"capture": sealed(START + END), "unhooked": "it is static"}, "it is static"),
        ({"capture": sealed(START + "own-allocator\n" + END)}, "a malloc of its own"),
        ({"capture": sealed(START + END.replace("overflowed=0", "overflowed=1"))}, "gave it up"),
        ({"capture": sealed(START), "stacks": profile({}, overflowed=1)}, "gave it up"),
        ({"capture": sealed(START)}, "without running its exit handlers"),
        ({"capture": sealed(START), "ending": KILLED}, "did not reach its end"),
        ({}, "did not load"),
    ],
)
def test_a_heap_that_is_not_known_is_null_with_the_reason(given, words):
    result = analyse(**given)
    assert (result.heap, result.stacks_file) == (None, None)
    assert words in finding_of(result, "heap-not-tracked").message


@pytest.mark.parametrize("shortened", [0, 1])
def test_stacks_that_were_shortened_are_reported(shortened):
    result = analyse(capture=sealed(START + END), stacks=profile({}, shortened=shortened))
    assert ("stacks-cut" in codes_of(result)) == shortened
