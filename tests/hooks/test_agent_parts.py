"""The agent's functions, compiled for this machine and called directly, on a made-up /proc."""

import ctypes
import lzma
import mmap
import random
import struct
import subprocess

import pytest
from support.programs import KIB, MIB

from devprof.build import firmware

pytestmark = pytest.mark.compiler

PAGE = mmap.PAGESIZE
PRESENT_FROM_FILE = 1 << 63 | 1 << 61
# Above the kernel's largest pid, so that no real process is meant.
FIRST, SECOND = 5_000_001, 5_000_002


class Usage(ctypes.Structure):
    """The agent's `struct dp_usage`."""

    _fields_ = [(name, ctypes.c_uint64) for name in ("rss", "swap", "anonymous", "shared", "page_tables")]


@pytest.fixture
def add_process(agent, tmp_path):
    """Makes up a process with hooks and one mapping. `figures` are its lines of smaps, in KiB."""

    def add(pid, figures, path="", file_pages=()):
        folder = tmp_path / str(pid)
        folder.mkdir()
        (folder / "stat").write_text(f"{pid} (a b) S" + " 1" * 49 + "\n")
        status = {"VmRSS": figures["Rss"], "RssAnon": figures.get("Anonymous", 0), "VmSwap": figures.get("Swap", 0)}
        (folder / "status").write_text(kib_lines(status))
        heading = f"0-{256 * PAGE:x} rw-p 00000000 08:01 {77 if path else 0}    {path}\n"
        (folder / "smaps").write_text(heading + kib_lines(figures))
        entries = [PRESENT_FROM_FILE if page in file_pages else 0 for page in range(256)]
        (folder / "pagemap").write_bytes(struct.pack("256Q", *entries))
        agent.claim_slot(ctypes.c_long(pid))

    return add


def kib_lines(figures):
    return "".join(f"{key}: {value:>10} kB\n" for key, value in figures.items())


def sample(agent):
    pids = (ctypes.c_long * 512)()
    return pids[: agent.sample_processes(pids)]


def read_job(agent, *, requested=True):
    """Returns the memory of the processes together, or None if the monitor chose not to read it."""
    sample(agent)
    usage = Usage()
    return usage if agent.read_job(requested, ctypes.byref(usage)) else None


def anonymous(kib, **more):
    return {"Rss": kib, "Pss": kib, "Anonymous": kib, **more}


def test_every_process_with_a_slot_is_found_even_if_it_has_gone(agent):
    for pid in (FIRST, SECOND):
        agent.claim_slot(ctypes.c_long(pid))
    assert sample(agent) == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("swap", "job_swap_kib"),
    [({"Swap": 300, "SwapPss": 200}, 400), ({"Swap": 300}, 600)],
    ids=["shared swap counts once", "a kernel without SwapPss"],
)
def test_swap_is_part_of_the_jobs_memory(agent, add_process, swap, job_swap_kib):
    add_process(FIRST, anonymous(100, **swap))
    add_process(SECOND, anonymous(40, **swap))
    usage = read_job(agent)
    assert (usage.rss, usage.swap, usage.anonymous) == (140 * KIB, job_swap_kib * KIB, (140 + job_swap_kib) * KIB)


@pytest.mark.parametrize(
    ("second_pages", "job_pages"), [(range(100), 100), (range(60, 160), 160), (range(100, 200), 200)]
)
def test_each_page_of_a_file_counts_once(agent, add_process, second_pages, job_pages):
    figures = {"Rss": 100 * PAGE // KIB, "Pss": 8}
    add_process(FIRST, figures, "/data/model.bin", range(100))
    add_process(SECOND, figures, "/data/model.bin", second_pages)
    usage = read_job(agent)
    assert (usage.rss, usage.anonymous) == (job_pages * PAGE, 0)


def test_a_running_count_that_lags_does_not_take_the_place_of_a_reading(agent, add_process, tmp_path):
    add_process(FIRST, anonymous(1300))
    (tmp_path / f"{FIRST}/status").write_text(kib_lines({"VmRSS": 260, "RssAnon": 260}))
    assert read_job(agent).rss == 1300 * KIB
    (tmp_path / f"{FIRST}/stat").write_text(f"{FIRST} (a b) S" + " 2" * 49 + "\n")  # it has had page faults
    assert read_job(agent).rss == 1300 * KIB


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("/tmp/work/lib/devprof-hooks.so", False),
        ("/tmp/work/out/roster", False),
        ("/memfd:devprof-profiles (deleted)", False),
        ("/tmp/work/run/roster", True),
        ("/tmp/work/run/my-devprof-hooks.so", True),
    ],
)
def test_the_hooks_own_files_are_no_part_of_the_job(agent, add_process, path, counts):
    add_process(FIRST, anonymous(100))
    add_process(SECOND, {"Rss": 10 * PAGE // KIB, "Pss": 8}, path, range(10))
    assert read_job(agent).rss == 100 * KIB + counts * 10 * PAGE


@pytest.mark.parametrize(
    ("may_be_peak", "requested", "spent_ms", "is_read"),
    [
        (False, False, 5_000, True),
        (False, False, 7_000, False),
        (False, True, 7_000, False),
        (True, False, 10_100, True),
        (True, False, 13_000, False),
        (True, True, 13_000, True),
    ],
)
def test_readings_take_a_twentieth_of_the_time_or_a_tenth_near_a_peak(
    agent, add_process, may_be_peak, requested, spent_ms, is_read
):
    add_process(FIRST, anonymous(100))
    add_process(SECOND, anonymous(100))
    agent.set_history(*map(ctypes.c_long, (100_000, spent_ms, 0 if may_be_peak else MIB)))
    assert (read_job(agent, requested=requested) is not None) == is_read


@pytest.mark.parametrize(
    ("milliseconds", "timeout"), [(0, [0, 0]), (50, [0, 50_000_000]), (1000, [1, 0]), (2999, [2, 999_000_000])]
)
def test_a_wait_is_given_to_the_kernel_in_seconds_and_nanoseconds(agent, milliseconds, timeout):
    agent.wait_readable(None, 0, milliseconds)
    assert list((ctypes.c_long * 2).in_dll(agent, "poll_timeout")) == timeout


@pytest.mark.parametrize(("lc", "lp", "pb"), [(2, 1, 1), (0, 2, 2)])
def test_thumb_code_that_xz_has_packed_is_restored(agent, lc, lp, pb):
    draw = random.Random(1)
    calls = [struct.pack("<HH", 0xF000 | draw.getrandbits(11), 0xF800 | draw.getrandbits(11)) for _ in range(50)]
    code = b"".join(draw.choice(calls) + draw.randbytes(draw.choice((0, 2, 4))) for _ in range(2000))
    filters = [{"id": lzma.FILTER_ARMTHUMB}, {"id": lzma.FILTER_LZMA1, "lc": lc, "lp": lp, "pb": pb}]
    packed, output = lzma.compress(code, lzma.FORMAT_RAW, filters=filters), ctypes.create_string_buffer(len(code))
    agent.lzma_decode.restype = ctypes.c_bool
    size = ctypes.c_size_t(len(code))
    assert agent.lzma_decode((pb * 5 + lp) * 9 + lc, packed, ctypes.c_size_t(len(packed)), output, size)
    assert output.raw != code
    agent.restore_thumb_calls(output, size)
    assert output.raw == code


def test_a_mapping_that_grew_between_two_reads_of_smaps_counts_once(compile_c, tmp_path):
    entries = (("1000-3000", 8), ("1000-4000", 12), ("4000-5000", 4))
    (tmp_path / "smaps").write_text("".join(f"{at} rw-p 00000000 00:00 0\nRss: {kib} kB\n" for at, kib in entries))
    source = """#include <stdio.h>
    #include "common/smaps.h"
    static void say(const struct dp_mapping *mapping, void *unused) { printf("%d ", (int)mapping->field[DP_RSS]); }
    int main(int argc, char **argv) { return !dp_each_mapping_in(argv[1], say, 0); }"""
    folder = firmware.source_folder()
    parts = [folder / "common" / name for name in ("smaps.c", "sys.c", "procfs.c")]
    program = compile_c(source, "-D_GNU_SOURCE", f"-I{folder}", "-ffunction-sections", "-Wl,--gc-sections", *parts)
    assert subprocess.check_output([program, tmp_path / "smaps"], text=True) == "12288 4096 "
