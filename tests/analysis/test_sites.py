"""Whose blocks a site holds, and lists of sites that add up."""

import pytest
from support.cli import measure
from support.evidence import analyse, names_for, profile, sealed, site

from devprof.capture.names import CodeName, Names
from devprof.engines.prediction import Prediction
from devprof.model import Estimate

START = "start version=1 page=4096 emulated=0\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
CODE = "code start=0x400000 size=4096 offset=0 path=/bin/net\n"
LIBRARY = "code start=0x700000 size=4096 offset=0 path=/lib/{}\n"
LIBC = LIBRARY.format("libc.so.6")


def named(path, symbol):
    return Names(code={path: {0x0F: CodeName(address=0, symbol=symbol, function=symbol)}})


def status_with_untagged_block(code, caller, names=None):
    records = f"untagged phase=init bytes=9000 at=0x9000 caller={caller} new=1\n"
    records += "phase name=init live=1 peak=1 count=1 requested=1\n"
    prediction = Prediction(estimate=Estimate(persistent_bytes=0), exhaustive=True)
    return analyse(capture=sealed(START + code + records + END), prediction=prediction, names=names).status


@pytest.mark.parametrize(
    ("library", "status"),
    [
        *((name, "ok") for name in ("libomp.so.5", "libiomp5.so", "libc++.so.1.0", "libc++abi.so.1", "libgomp.so.1")),
        *((name, "failed") for name in ("libompl.so.1", "libcamera.so.0")),
    ],
)
def test_the_blocks_of_clangs_runtimes_are_not_buffers(library, status):
    assert status_with_untagged_block(CODE + LIBRARY.format(library), 0x700010) == status


@pytest.mark.parametrize(
    ("symbol", "status"), [("___kmp_allocate", "ok"), ("_ZL15__kmp_str_buf_resv", "ok"), ("make_kmp_table", "failed")]
)
def test_nor_are_they_when_linked_statically(symbol, status):
    assert status_with_untagged_block(CODE, 0x400010, named("/bin/net", symbol)) == status


def test_a_list_that_is_cut_ends_with_its_remainder():
    paths = {number: f"main;make_{number}" for number in range(1, 61)}
    sites = ""
    for moment in ("heap", "exit"):
        sites += "".join(site(moment, number, 10_000) for number in paths) + site(moment, 0, 50_000, 40)
    heap = analyse(capture=sealed(START + CODE + LIBC + END), stacks=profile(paths, sites), names=names_for(paths)).heap
    for listed in (heap.sites, heap.at_exit):
        assert sum(each.bytes for each in listed) == 650_000 and sum(each.blocks for each in listed) == 100
        assert listed[-1].function is None
    assert (len(heap.sites), len(heap.at_exit)) == (51, 13)


def test_the_sites_of_the_heaps_own_peak_come_before_those_of_the_rss_peak():
    paths = {1: "main;small", 2: "main;large"}
    given = {"capture": sealed(START + END), "snapshot": sealed(site("peak", 1, 4096)), "names": names_for(paths)}
    heap = analyse(stacks=profile(paths, site("heap", 2, 20_000_000)), **given).heap
    assert [(each.function, each.bytes) for each in heap.sites] == [("large", 20_000_000)]
    assert [(each.function, each.bytes) for each in analyse(**given).heap.sites] == [(None, 4096)]


@pytest.mark.parametrize(
    ("library", "symbol", "size", "blocks", "by_new", "is_the_programs"),
    [
        ("libc.so.6", None, 4096, 1, 0, False),
        ("libc.so.6", None, 10_001_000, 1000, 0, True),
        ("libc.so.6", None, 3000, 300, 0, True),
        ("libc.so.6", "__vasprintf_internal", 30, 1, 0, True),
        ("ld-musl-armhf.so.1", None, 1 << 20, 1, 0, True),
        ("libstdc++.so.6", None, 72_704, 1, 0, False),
        ("libstdc++.so.6", None, 3 * 8192, 3, 1, False),
        ("libstdc++.so.6", None, 10_001, 1, 1, True),
        ("libomp.so.5", None, 1 << 20, 500, 0, False),
        ("ld-linux-armhf.so.3", None, 30_000, 128, 0, False),
    ],
)
def test_what_a_runtime_allocates_for_the_program_is_the_programs(
    library, symbol, size, blocks, by_new, is_the_programs
):
    path = f"/lib/{library}"
    in_library = f"file id=2 build= path={path}\nstack id=1 kind=0 calls=2:10"
    stacks = profile({}, site("exit", 1, size, blocks, new=by_new) + in_library)
    names = Names(calls={path: {0x10: CodeName(address=0, symbol=symbol, function=symbol)}} if symbol else {})
    heap = analyse(capture=sealed(START + CODE + LIBRARY.format(library) + END), stacks=stacks, names=names).heap
    assert [each.bytes for each in heap.at_exit] == ([size] if is_the_programs else [])


@pytest.mark.compiler
def test_blocks_lost_through_the_libraries_are_counted_and_their_own_are_not(compile_c, here):
    source = """
        #include <cstdio>
        #include <iostream>
        #include <string>
        int main() {
          std::ios::sync_with_stdio(false);
          std::puts("start");
          for (int i = 0; i < 500; i++) {
            char *text;
            (new std::string)->append(3000, 'x');
            if (asprintf(&text, "%5000d", i) < 0) return 1;
          }
        }"""
    at_exit = measure(compile_c(source, compiler="g++"), "-t", here)["heap"]["at_exit"]
    assert sum(each["bytes"] for each in at_exit) == 500 * (32 + 3001 + 5001)
