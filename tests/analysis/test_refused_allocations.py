"""What refused allocations and damaged tables do to a result, from evidence that is written out by hand."""

import pytest
from support.evidence import analyse, codes_of, finding_of, names_for, profile, sealed, site, snapshot_text
from support.executions import END, KILLED, SEGFAULT, START, exited, process

from devprof.analysis.ledger.refusals import went_without_memory
from devprof.base.units import MIB
from devprof.capture.hooks import Capture
from devprof.model import RowId

PATHS = {1: "main;load", 2: "main;cache"}
REFUSED = f"refused phase=main bytes={8 * MIB} caller=0x1 stack=1\n"


def refusals(pid=7, needed=0, absurd=0, size=8 * MIB):
    return f"refusals pid={pid} needed={needed} absurd={absurd} largest={size} last={size}\n"


@pytest.mark.parametrize(
    ("records", "is_probe", "is_short"),
    [
        ("", False, False),
        (REFUSED + refusals(needed=1), False, True),
        (refusals(pid=8, needed=1), False, True),
        (REFUSED, False, True),  # the monitor has not counted it
        (REFUSED + refusals(absurd=1), True, False),
        (REFUSED + refusals(), False, False),  # the first step of a search
    ],
)
def test_only_memory_that_was_needed_makes_a_lower_bound(records, is_probe, is_short):
    capture = sealed(START + records + END)
    result = analyse(capture=capture)
    assert (result.status, "allocation-refused" in codes_of(result)) == ("ok", is_short)
    assert ("allocation-probe" in codes_of(result)) == is_probe and result.job.complete != is_short
    assert went_without_memory(Capture.parse(capture), 7) == is_short == (not result.heap.complete)


def test_the_finding_counts_all_processes_and_names_the_largest_that_was_needed():
    records = refusals(absurd=2, size=1 << 50) + refusals(8, needed=3) + refusals(9, needed=1, size=MIB) + process(8)
    stacks = profile(PATHS, site("largest-refusal", 2, 8 * MIB), pid=8)
    result = analyse(capture=sealed(START + END + records), stacks=stacks, names=names_for(PATHS))
    message = finding_of(result, "allocation-refused").message
    assert "6 allocations, the largest of 8,388,608 B for cache (cache.c:1) in p8 (pid 8)." in message


@pytest.mark.parametrize(
    ("ending", "records", "status"),
    [
        (exited(1), refusals(absurd=1), "out-of-memory"),
        (SEGFAULT, refusals(pid=8, needed=1), "out-of-memory"),
        (SEGFAULT, REFUSED + refusals(), "crashed"),
        (KILLED, refusals(needed=1), "crashed"),
    ],
)
def test_a_failure_after_a_refusal_is_for_lack_of_memory(ending, records, status):
    assert analyse(ending=ending, capture=sealed(START + records)).status == status


@pytest.mark.parametrize(
    ("ending", "refused", "owners"),
    [
        (SEGFAULT, 900, [("load", 1000), ("cache", 500)]),
        (SEGFAULT, 30, [("cache", 500), ("load", 130)]),
        (exited(0), 900, [("cache", 500), ("load", 100)]),
    ],
)
def test_the_request_that_a_program_failed_of_ranks_among_the_owners(ending, refused, owners):
    stacks = profile(PATHS, site("heap", 1, 100) + site("heap", 2, 500) + site("last-refusal", 1, refused), peak=600)
    result = analyse(ending=ending, capture=sealed(START), stacks=stacks, names=names_for(PATHS))
    assert [(owner.name, owner.requested_bytes) for owner in result.owners] == owners


@pytest.mark.parametrize("impossible_blocks", [1, 2])
def test_a_heap_whose_table_was_overwritten_is_a_lower_bound(impossible_blocks):
    records = "map start=0x1000 size=4096 mode=rw-p rss=4096\n" + f"block at=0x8 bytes={1 << 39}\n" * impossible_blocks
    heap = analyse(capture=sealed(START + END), snapshot=snapshot_text(records)).heap
    assert heap.complete == (impossible_blocks < 2)


def test_without_pagemap_the_hooks_tables_and_files_are_still_theirs():
    records = """
        map start=0x10000 size=8192 mode=rw-p rss=8192 anon=8192
        map start=0x20000 size=16384 mode=rw-p rss=16384 anon=16384
        map start=0x30000 size=4096 mode=r-xp rss=4096 path=/work/lib/devprof-hooks.so
        range owner=hooks start=0x10000 size=4096
        range owner=hooks start=0x11000 size=4096
    """
    rss = analyse(capture=sealed(START + END), snapshot=snapshot_text(records)).rss
    assert (rss.row(RowId.HOOKS).bytes, rss.row(RowId.ANONYMOUS_MAPPINGS).bytes) == (12288, 16384)
