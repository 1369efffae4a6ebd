"""The largest owners of a job's memory, and their order."""

import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evidence import PAGE, analyse, names_for, profile, sealed, site, snapshot_text

from devprof.analysis.ledger.ranking import MOST_OWNERS, ranked, with_owners_from_figures
from devprof.capture.evidence import Ending
from devprof.model import Buffer, Estimate, Heap, Holder, JobMemory, LedgerRow, Result, RowId, Rss, Share, Site

START = "start version=1 page=4096 emulated=0\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
PATHS = {1: "main;load", 2: "main;retry;load", 3: "main;decode", 4: "main;open_ring"}
HEAP = "map start=0x10000 size=40960 mode=rw-p rss=40960 anon=40960 path=[heap]\npages runs=10a\n"
ALLOCATOR = RowId.ALLOCATOR.label


def measured(snapshot, sites="", records=END, *, others="", **given):
    snapshot = snapshot_text(snapshot) if snapshot else ""
    stacks = profile(PATHS, sites) + others
    return analyse(capture=sealed(START + records), snapshot=snapshot, stacks=stacks, names=names_for(PATHS), **given)


def figures(owners):
    return [(owner.name, owner.bytes, owner.requested_bytes) for owner in owners]


def processes(*sizes, together=0, then=None):
    line = "process pid={0} order={0} command=p{0} rss={1} swap=0 anon=0 shared=0 tables=0 table=0 heap=900 hooked=1 "
    line += "finished=1 replaced=0 running=0 then={2}\n"
    job = f"job rss={together} swap=0 anon=0 shared=0 tables=0 processes={len(sizes)} largest=0 maxrss=0 overrun=0\n"
    return "".join(line.format(pid, *pair) for pid, pair in enumerate(zip(sizes, then or sizes, strict=True), 7)) + job


def snapshot_of(pid, records):
    return sealed(f"snapshot-of pid={pid} last=0") + snapshot_text(records)


def test_each_resident_byte_has_one_owner_and_none_is_the_hooks():
    snapshot = f"""
        {HEAP}
        block at=0x10000 bytes=9000 stack=1
        block at=0x13000 bytes=5000 stack=2
        block at=0x15000 bytes=7000 tagged=1
        small map=0x10000 bytes=500
        {site("peak", 1, 9100, 2) + site("peak", 2, 5000) + site("peak", 3, 300) + site("peak", 0, 100)}
        map start=0x50000 size=20480 mode=rw-p rss=8192 anon=8192
        pages runs=2a3n
        range owner=hooks start=0x50000 size=4096
        range owner=program start=0x51000 size=16384 stack=4
    """
    buffer = "alloc name=conv kind=scratch site=n.cpp:3 phase=init bytes=7000 at=0x15000\n"
    result = measured(snapshot, records=buffer + END)
    assert [
        (owner.kind, owner.source, *row) for owner, row in zip(result.owners, figures(result.owners), strict=True)
    ] == [
        ("row", None, ALLOCATOR, 10 * PAGE - 21_500, None),
        ("site", "src/load.c:1", "load", 14_100, 14_100),
        ("buffer", "n.cpp:3", "conv", 7000, 7000),
        ("mapping", "src/open_ring.c:1", "open_ring", PAGE, 4 * PAGE),
        ("site", "src/decode.c:1", "decode", 300, 300),
        ("row", None, "other heap", 100, None),
    ]
    assert sum(owner.bytes for owner in result.owners) == result.job.rss_bytes == 11 * PAGE


def test_small_blocks_own_no_more_than_the_ledger_has_of_them():
    result = measured(HEAP + "small map=0x10000 bytes=500\n" + site("peak", 1, 400) + site("peak", 3, 300))
    assert figures(result.owners)[1:] == [("load", 400, 400), ("decode", 100, 300)]


@pytest.mark.parametrize(("freed", "source"), [(20_431, "mostly freed from decode (decode.c:1)"), (20_430, None)])
def test_the_allocators_row_says_whose_memory_it_keeps_if_that_is_over_half(freed, source):
    result = measured(HEAP + "small map=0x10000 bytes=100\n" + site("peak", 1, 100), site("heap", 3, freed + 100))
    assert (result.owners[0].name, result.owners[0].bytes, result.owners[0].source) == (ALLOCATOR, 40_860, source)


def test_what_the_monitor_saw_beyond_the_snapshot_is_unexplained():
    result = measured(HEAP, records=END + processes(13 * PAGE))
    assert figures(result.owners) == [(ALLOCATOR, 10 * PAGE, None), ("unexplained", 3 * PAGE, None)]


def test_a_killed_program_is_blamed_for_what_it_asked_for_after_the_snapshot():
    snapshot = HEAP + "block at=0x10000 bytes=8192 stack=1\n" + site("peak", 1, 8192)
    at_exit = site("exit", 1, 100 * PAGE) + site("mapped", 4, 20 * PAGE)
    killed = Ending(pid=7, exit_status=None, signal=signal.SIGKILL)
    assert figures(measured(snapshot, at_exit, processes(60 * PAGE), ending=killed).owners) == [
        ("load", 2 * PAGE, 100 * PAGE),
        ("filled after the last snapshot", 50 * PAGE, None),
        ("open_ring", None, 20 * PAGE),
        (ALLOCATOR, 8 * PAGE, None),
    ]


@pytest.mark.parametrize(("held", "source"), [(2048, "2.00 KiB in decode, decode.c:1"), (2047, None)])
def test_a_process_without_a_ledger_is_one_owner_with_a_site_that_explains_a_tenth_of_it(held, source):
    other = profile(PATHS, site("heap", 3, held), pid=8)
    owners = measured(HEAP, records=END + processes(10 * PAGE, 5 * PAGE, together=14 * PAGE), others=other).owners
    assert figures(owners) == [(ALLOCATOR, 10 * PAGE, None), ("p8 (pid 8)", 4 * PAGE, None)]
    assert (owners[1].kind, owners[1].source) == ("process", source)


def test_the_owners_are_those_of_the_jobs_peak():
    records = END + processes(10 * PAGE, 5 * PAGE, 11 * PAGE, together=13 * PAGE, then=(2 * PAGE, 0, 11 * PAGE))
    assert figures(measured(HEAP, records=records).owners) == [
        ("p9 (pid 9)", 11 * PAGE, None),
        ("p7 (pid 7)", 2 * PAGE, None),
    ]


def test_a_library_counts_once_and_a_site_in_each_process():
    library = "map start=0x50000 size=16384 mode=r-xp rss={} path=/lib/libz.so\npages runs={}\n"
    heap = HEAP + "block at=0x10000 bytes=40960 stack=1\n" + site("peak", 1, 10 * PAGE)
    result = measured(
        heap + library.format(2 * PAGE, "2s2n"),
        records=END + processes(12 * PAGE, 13 * PAGE, together=23 * PAGE),
        others=profile(PATHS, pid=8),
        further_snapshots=snapshot_of(8, heap + library.format(3 * PAGE, "3s1n")),
    )
    assert figures(result.owners) == [("load", 20 * PAGE, 20 * PAGE), ("libz.so", 3 * PAGE, None)]
    assert [sum(row.bytes for row in process.ledger) for process in result.processes] == [12 * PAGE, 13 * PAGE]


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 30)), min_size=2, max_size=20), st.integers(0, 200))
def test_whatever_the_processes_had_the_owners_add_up_and_none_is_negative(pages, together):
    peaks, then = ([PAGE * size for size in sizes] for sizes in zip(*pages, strict=True))
    further = "".join(snapshot_of(pid, HEAP) for pid in range(8, 7 + len(pages), 2))
    records = END + processes(*peaks, together=together * PAGE, then=then)
    result = measured(HEAP, records=records, further_snapshots=further)
    sizes = [owner.bytes for owner in result.owners]
    assert sum(sizes) == result.job.rss_bytes and min(sizes) > 0


def test_without_a_snapshot_the_owners_have_only_what_they_requested():
    owners = measured("", site("heap", 1, 700) + site("heap", 0, 200) + site("mapped", 4, 4096)).owners
    assert figures(owners) == [("open_ring", None, 4096), ("load", None, 700), ("other heap", None, 200)]


@pytest.mark.parametrize("is_resident", [True, False])
def test_a_long_list_ends_with_the_sum_of_the_rest(is_resident):
    def owners(count):
        return [
            Holder(name=str(size), kind="site", bytes=size if is_resident else None, requested_bytes=size)
            for size in range(count + 1)
        ]

    assert [owner.name for owner in ranked(owners(MOST_OWNERS + 1))] == [str(size) for size in range(13, 0, -1)]
    *largest, rest = ranked(owners(MOST_OWNERS + 3))
    assert [owner.name for owner in largest] == [str(size) for size in range(15, 3, -1)]
    assert (rest.kind, rest.bytes, rest.requested_bytes) == (("rest", 6, None) if is_resident else ("rest", None, 6))


def test_memory_that_was_requested_and_never_touched_does_not_rank():
    lazy = Holder(name="lazy", kind="site", bytes=10, requested_bytes=9000)
    busy = Holder(name="busy", kind="site", bytes=11, requested_bytes=11)
    assert ranked([lazy, busy]) == (busy, lazy)


BUFFERS = (
    Buffer(name="a", site="n.cpp:1", estimated_bytes=600, measured_bytes=500, resident_bytes=400),
    Buffer(name="temporary", site="n.cpp:2", persistent=False, estimated_bytes=50, measured_bytes=50),
)


@pytest.mark.parametrize(
    ("in_row", "first"), [(450, [("a", 400), ("other buffers", 50)]), (400, [("a", 400)]), (399, [("scratch", 399)])]
)
def test_a_stored_ledger_is_divided_among_its_buffers_unless_they_overlap(in_row, first):
    rows = {RowId.SCRATCH: in_row, RowId.HOOKS: 9000, RowId.STACKS: 20}
    ledger = tuple(LedgerRow(name=row.label, id=row, group=row.group, bytes=size) for row, size in rows.items())
    result = with_owners_from_figures(Result(rss=Rss(peak_bytes=0, source="smaps", ledger=ledger), buffers=BUFFERS))
    assert [(owner.name, owner.bytes) for owner in result.owners] == [*first, ("stacks", 20)]


def test_with_no_ledger_the_buffers_come_before_the_sites_that_hold_them():
    heap = Heap(peak_bytes=800, sites=(Site(function="init", source=None, module="app", bytes=800, blocks=2),))
    result = with_owners_from_figures(Result(job=JobMemory(), heap=heap, buffers=BUFFERS))
    assert figures(result.owners) == [("a", None, 500), ("other heap", None, 300)]
    (owner,) = with_owners_from_figures(Result(job=JobMemory(), heap=heap)).owners
    assert (owner.name, owner.source) == ("init", "app")


@pytest.mark.parametrize(
    ("rss", "owners"), [(1500, [("libraries", 800), ("a", 600), ("other buffers", 100)]), (None, [("a", 600)])]
)
def test_an_estimate_has_predicted_owners(rss, owners):
    parts = (Share(name="buffers", bytes=700, id=RowId.BUFFERS), Share(name="libraries", bytes=800, id=RowId.LIBRARIES))
    estimate = Estimate(persistent_bytes=600, rss_bytes=rss, rss_parts=parts)
    result = with_owners_from_figures(Result(estimate=estimate, buffers=BUFFERS))
    assert [(owner.name, owner.bytes) for owner in result.owners] == owners
