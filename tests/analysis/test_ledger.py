"""Small snapshots, written out by hand, whose right rows are known to the byte."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evidence import PAGE, analyse, codes_of, finding_of, sealed, snapshot_text

from devprof.analysis.ledger.accounting import make_ledger
from devprof.analysis.ledger.pages import OwnedRange, Owner, PageKind, ResidentPages
from devprof.base.ranges import union
from devprof.capture.evidence import Ending
from devprof.capture.names import Names, ProgramLayout, StaticObject
from devprof.capture.snapshot import Snapshot
from devprof.model import Buffer

HEAP = """
    map start=0x10000 size=16384 mode=rw-p rss=12288 anon=12288 path=[heap]
    pages runs=3a1n
"""
PROGRAM = """
    map start=0x400000 size=8192 mode=r-xp rss=8192 path=/bin/net
    pages runs=2f
    image start=0x400000 end=0x404f00 bias=0x400000 path=/bin/net
    map start=0x402000 size=4096 mode=rw-p rss=4096 path=/bin/net
    pages runs=1f
    map start=0x403000 size=8192 mode=rw-p rss=8192 anon=8192
    pages runs=2a
"""


def ledger_of(records, *, hooked=True, **known):
    snapshot = Snapshot.parse(snapshot_text(records, phase="run" if hooked else None))
    assert snapshot.is_whole
    return make_ledger(snapshot, snapshot.closing.rss, **known)


def rows_of(records, **options):
    return {row.name: row.bytes for row in ledger_of(records, **options).rows}


def test_a_heap_is_shared_between_a_buffer_other_blocks_and_the_allocator():
    blocks = "block at=0x10010 bytes=5000 tagged=1\nblock at=0x12000 bytes=8000\nsmall map=0x10000 bytes=300"
    buffer = Buffer(name="a", kind="activation", site="n.cpp:1", address=0x10010, measured_bytes=5000)
    ledger = ledger_of(HEAP + blocks, buffers=[buffer])
    assert {row.name: row.bytes for row in ledger.rows} == {
        "activations": 5000,
        "other heap": PAGE + 300,  # the large block's second page was never touched
        "allocator overhead and freed memory": 2 * PAGE - 5000 - 300,
        "unexplained": 0,
    }
    assert ledger.buffers[0].resident_bytes == 5000


def test_blocks_from_a_table_that_the_program_overwrote_own_nothing():
    real = HEAP + "block at=0x10010 bytes=5000\n"
    spoilt = real + "block at=0x10 bytes=1091984480473 tagged=1\n" * 2
    assert rows_of(spoilt) == rows_of(real)
    assert "hooks-overwritten" in codes_of(analyse(snapshot=snapshot_text(spoilt)))
    assert "hooks-overwritten" not in codes_of(analyse(snapshot=snapshot_text(real)))


def test_a_buffer_that_was_freed_before_the_peak_owns_nothing():
    freed = Buffer(name="a", site="n.cpp:1", address=0x10010, measured_bytes=5000, persistent=False)
    ledger = ledger_of(HEAP + "block at=0x10010 bytes=700 tagged=1", buffers=[freed])
    assert {row.name: row.bytes for row in ledger.rows}["temporaries"] == 700
    assert ledger.buffers[0].resident_bytes is None


def test_named_ranges_that_overlap_count_once_in_the_rows_and_whole_each():
    arena = Buffer(name="arena", kind="named", address=0x10000, measured_bytes=4 * PAGE)
    inner = Buffer(name="inner", kind="named", address=0x12800, measured_bytes=PAGE)
    ledger = ledger_of(HEAP, buffers=[arena, inner])
    assert [(row.name, row.bytes) for row in ledger.rows] == [("named buffers", 3 * PAGE), ("unexplained", 0)]
    assert [buffer.resident_bytes for buffer in ledger.buffers] == [3 * PAGE, PAGE // 2]


def test_the_program_is_divided_by_its_sections_and_symbols():
    layout = ProgramLayout(
        code=((0x100, 0x1000),),
        hooks=((0x1000, 0x1200),),
        objects=(
            StaticObject(start=0x2000, end=0x2800, name="w", is_weights=True),
            StaticObject(start=0x3000, end=0x4000, name="(anonymous namespace)::Pool<int, 4>::slots"),
        ),
    )
    assert rows_of(PROGRAM, file_name="net", names=Names(program=layout)) == {
        "program code": 0xF00,
        "devprof hooks": 0x200,
        "weights": 0x800,
        "static Pool::slots": PAGE,
        "program static data": 5 * PAGE - 0xF00 - 0x200 - 0x800 - PAGE,
        "unexplained": 0,
    }


def test_without_symbols_the_programs_code_is_its_executable_mappings():
    assert rows_of(PROGRAM) == {"program code": 2 * PAGE, "program static data": 3 * PAGE, "unexplained": 0}


def test_a_library_owns_its_unnamed_bss_and_its_kinds_of_page_are_told_apart():
    library = """
        map start=0x700000 size=16384 mode=r-xp rss=12288 shared=8192 path=/lib/libz.so.1
        pages runs=2s1f1n
        image start=0x700000 end=0x704010 bias=0x700000 path=/lib/libz.so.1
        map start=0x704000 size=4096 mode=rw-p rss=4096 anon=4096
        pages runs=1a
    """
    row, _ = ledger_of(library).rows
    assert (row.group, row.name, row.bytes) == ("libraries", "libz.so.1", 4 * PAGE)
    assert (row.anonymous_bytes, row.file_bytes) == (PAGE, 3 * PAGE)
    assert (row.private_bytes, row.shared_bytes) == (2 * PAGE, 2 * PAGE)


@pytest.mark.parametrize(
    ("path", "row"),
    [
        ("[stack]", "stacks"),
        ("[vdso]", "kernel pages"),
        ("/dev/shm/ring", "shared memory"),
        ("/data/model.bin%20(deleted)", "mapped file model.bin"),
        ("/data/resnet.softmax.bin", "mapped file resnet.softmax.bin"),
        ("/opt/x.so.d/weights", "mapped file weights"),
        ("/lib/libz.so", "libz.so"),
        ("/lib/libz.so.1.2.13%20(deleted)", "libz.so.1.2.13"),
    ],
)
def test_a_mapping_is_known_by_its_name(path, row):
    records = f"map start=0x1000 size=8192 mode=rw-p rss=4096 path={path}\npages runs=1n1f"
    assert rows_of(records) == {row: PAGE, "unexplained": 0}


def test_unnamed_mappings_are_known_by_their_shape_or_by_the_hooks():
    records = """
        map start=0x20000 size=4096 mode=---p rss=0
        map start=0x21000 size=65536 mode=rw-p rss=4096 anon=4096
        pages runs=15n1a
        map start=0x50000 size=24576 mode=rw-p rss=24576 anon=24576
        pages runs=6a
        range owner=hooks start=0x50000 size=4096
        range owner=program start=0x51000 size=8192
        range owner=loader start=0x53000 size=12288
        map start=0x100000 size=20480 mode=rw-p rss=20480 anon=20480
        pages runs=5a
        map start=0x105000 size=1028096 mode=---p rss=0
    """
    assert rows_of(records) == {
        "stacks": PAGE,
        "devprof hooks": PAGE,
        "direct anonymous mappings": 2 * PAGE,
        "loader and thread-local data": 3 * PAGE,
        "allocator overhead and freed memory": 5 * PAGE,
        "unexplained": 0,
    }


def test_what_has_no_owner_is_unexplained_and_not_guessed():
    stranger = "map start=0x51000 size=8192 mode=rw-p rss=8192 anon=8192\npages runs=2a"
    assert rows_of(stranger) == {"unexplained": 2 * PAGE}
    assert rows_of(HEAP + stranger, hooked=False) == {
        "malloc heap": 3 * PAGE,
        "anonymous mappings": 2 * PAGE,
        "unexplained": 0,
    }


def test_pages_that_disagree_with_smaps_show_as_a_signed_remainder():
    records = "map start=0x10000 size=16384 mode=rw-p rss=12288 anon=12288 path=[heap]\npages runs=2a2n"
    assert rows_of(records) == {"allocator overhead and freed memory": 2 * PAGE, "unexplained": PAGE}


def test_pages_that_a_running_program_filled_while_they_were_read_are_resident():
    records = "map start=0x10000 size=16384 mode=rw-p rss=8192 anon=8192 path=[heap]\npages runs=3a1n"
    assert rows_of(records) == {"allocator overhead and freed memory": 3 * PAGE, "unexplained": 0}


def test_the_zero_page_is_present_but_not_resident():
    records = "map start=0x10000 size=40960 mode=rw-p rss=4096 anon=4096 path=[heap]\npages runs=1a9z"
    assert rows_of(records + "\nblock at=0x10000 bytes=40000") == {"other heap": PAGE, "unexplained": 0}


def test_without_pagemap_each_mapping_is_given_whole():
    records = "map start=0x10000 size=16384 mode=rw-p rss=12288 anon=12288 path=[heap]"
    assert rows_of(records) == {"malloc heap": 3 * PAGE, "unexplained": 0}


def test_without_pagemap_a_buffers_resident_size_is_unknown():
    records = "map start=0x10000 size=16384 mode=rw-p rss=12288 anon=12288 path=[heap]"
    buffer = Buffer(name="a", kind="activation", site="n.cpp:1", address=0x10010, measured_bytes=5000)
    ledger = ledger_of(records + "\nblock at=0x10010 bytes=5000 tagged=1", buffers=[buffer])
    assert ledger.buffers[0].resident_bytes is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.rpartition("devprof: snapshot")[0],
        lambda text: text.replace("rss=12288 anon", "rss=12289 anon"),
        lambda text: sealed("block at=0x10010 byte=5000") + text,
    ],
    ids=["cut short", "a line lost", "a key misspelt"],
)
def test_a_snapshot_that_is_not_whole_gives_no_ledger(spoil):
    result = analyse(snapshot=spoil(snapshot_text(HEAP)), ending=Ending(pid=7, exit_status=0, max_rss_bytes=3 * PAGE))
    assert (result.rss.peak_bytes, result.rss.ledger) == (3 * PAGE, ())
    assert "no-ledger" in codes_of(result)


@pytest.mark.parametrize(("above", "missed"), [(512 << 10, 0), (513 << 10, 513 << 10)])
def test_a_higher_peak_of_the_kernels_counts_once_it_is_beyond_its_error(above, missed):
    end = sealed(f"end peak=0 count=0 mapped=0 overflowed=0 hwm={3 * PAGE + above}")
    result = analyse(snapshot=snapshot_text(HEAP), capture=end)
    assert (result.rss.peak_bytes, result.rss.ledger[-1].bytes) == (3 * PAGE + missed, missed)
    assert result.rss.anonymous_bytes == 3 * PAGE + missed
    assert ("peak-missed" in codes_of(result), result.rss.source) == ((True, "VmHWM") if missed else (False, "smaps"))


def test_swap_huge_pages_and_devices_are_reported_beside_the_ledger():
    records = """
        map start=0x200000 size=4194304 mode=rw-p rss=2097152 anon=2097152 huge=2097152 swap=8192 path=[heap]
        pages runs=512a512n
        map start=0x900000 size=65536 mode=rw-s rss=0 device=1 path=/dev/udmabuf0
    """
    result = analyse(snapshot=snapshot_text(records))
    assert (finding_of(result, "swapped").bytes, finding_of(result, "huge-pages").bytes) == (8192, 2 << 20)
    assert [(share.name, share.bytes) for share in result.rss.device_mappings] == [("/dev/udmabuf0", 65536)]


RANGES = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), max_size=5)


@given(st.sets(st.integers(0, 63)), st.lists(RANGES, max_size=4))
def test_each_byte_goes_to_the_first_range_that_has_it(resident, rounds):
    pages = ResidentPages((*extent, PageKind(True, False)) for extent in union((at, at + 1) for at in resident))
    got, right = {}, {}
    for number, ranges in enumerate(rounds):
        owned_ranges = [
            OwnedRange(start, start + length, Owner(str(number), f"{start}+{length}")) for start, length in ranges
        ]
        for (owner, _), taken in pages.take(owned_ranges).items():
            for at in (at for start, end in taken for at in range(start, end)):
                assert at not in got
                got[at] = owner
        for owned in sorted(owned_ranges):
            for at in resident & set(range(owned.start, owned.end)):
                right.setdefault(at, owned.owner)
    assert got == right


def test_a_stack_does_not_take_the_small_blocks_that_the_kernel_joined_to_it():
    records = """
        map start=0x10000 size=8192 mode=---p rss=0
        map start=0x12000 size=32768 mode=rw-p rss=20480 anon=20480
        pages runs=3n5a
        small map=0x12000 bytes=9000 start=0x17010 end=0x19f00
    """
    assert rows_of(records) == {
        "stacks": 2 * PAGE,
        "other heap": 9000,
        "allocator overhead and freed memory": 3 * PAGE - 9000,
        "unexplained": 0,
    }


def test_a_stack_in_a_hole_of_the_loaders_image_is_not_the_loaders():
    records = """
        map start=0x10000 size=4096 mode=r-xp rss=4096 path=/lib/ld-2.17.so
        pages runs=1f
        image start=0x10000 end=0x31000 bias=0x10000 path=/lib/ld-2.17.so
        map start=0x20000 size=8192 mode=rw-p rss=8192 anon=8192
        pages runs=2a
        range owner=stack start=0x20000 size=8192 stack=1
    """
    assert rows_of(records) == {"ld-2.17.so": PAGE, "stacks": 2 * PAGE, "unexplained": 0}


def test_stacks_in_a_mapping_too_large_for_its_pages_to_be_read():
    records = f"map start=0x100000000 size={9 << 30} mode=rw-p rss=81920 anon=81920\nguard-page at=0x100000000"
    assert rows_of(records) == {"stacks": 81920, "unexplained": 0}
