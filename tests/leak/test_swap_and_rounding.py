"""Memory that goes to swap or CMA, and figures that are too coarse to tell."""

import pytest

from devprof import api
from devprof.analysis.growth.leak.in_process import Inside
from devprof.analysis.growth.leak.result import judge_leak
from devprof.capture.evidence import Reading, Sample
from devprof.model import Result

KIB, MIB = 1 << 10, 1 << 20
HEADING = "  total used free shared buff/cache available\n"


def read(tmp_path, tables, runs=10):
    (tmp_path / "log").write_text("".join(tables))
    return api.leak_from_log(tmp_path / "log", runs).results[0]


def memory_row(used, label="Mem:"):
    return f"{HEADING}{label} 500000 {used} {420000 - used} 900 80000 {500000 - used}\n"


def swap_row(used, label="Swap:"):
    return f"{label} 300000 {used} {300000 - used}\n"


def meminfo(**changed):
    fields = {"MemTotal": 500000, "MemFree": 90000, "MemAvailable": 200000, "AnonPages": 150000, "Shmem": 900}
    return "".join(f"{name}: {value} kB\n" for name, value in (fields | changed).items())


WITH_SWAP = {
    "plain": lambda ram, swap: memory_row(ram) + swap_row(swap),
    "with totals": lambda ram, swap: (
        memory_row(ram) + swap_row(swap) + f"Total: 800000 {ram + swap} {800000 - ram - swap}\n"
    ),
    "translated, with low and high": lambda ram, swap: (
        memory_row(ram, "Speicher:")
        + f"Niedrig: 500000 {ram} {500000 - ram}\nHoch: 0 0 0\n"
        + swap_row(swap, "Auslager:")
    ),
    "interrupted": lambda ram, swap: memory_row(ram) + "[   12.000000] eth0: link up\n" + swap_row(swap),
    "one line": lambda ram, swap: f"SwapUse {swap} CachUse 80000 MemUse {ram} MemFree {420000 - ram}\n",
    "meminfo": lambda ram, swap: meminfo(MemAvailable=500000 - ram, SwapTotal=300000, SwapFree=300000 - swap),
}


@pytest.mark.parametrize("layout", WITH_SWAP)
def test_a_logs_swap_is_memory_in_use(tmp_path, layout):
    table = WITH_SWAP[layout]
    leak = read(tmp_path, (table(350000, 1000 + 5000 * run) for run in range(11))).leak
    assert (leak.verdict, leak.bytes_per_run, leak.where[0].name) == ("leak", 5000 * KIB, "swap")
    moved = read(tmp_path, (table(350000 - 5000 * run, 1000 + 5000 * run) for run in range(11))).leak
    assert (moved.verdict, moved.bytes_per_run) == ("no-leak", 0)


def test_a_log_that_loses_sight_of_swap_clears_nothing(tmp_path):
    assert read(tmp_path, [WITH_SWAP["plain"](350000, 9000), memory_row(350000)]).leak.verdict == "inconclusive"


def in_tenths_of_a_gib(available, swap=0):
    used = 38 - available
    row = f"Mem: 3.8Gi {used / 10}Gi {(available - 5) / 10}Gi 9.0Mi 512Mi {available / 10}Gi\n"
    return f"$ free -h\n{HEADING}{row}Swap: 8.0Gi {1 + swap / 10:.1f}Gi {7 - swap / 10:.1f}Gi\n"


@pytest.mark.parametrize("available", range(16, 28))
def test_one_step_of_rounding_is_no_verdict(tmp_path, available):
    before, after = in_tenths_of_a_gib(available), in_tenths_of_a_gib(available - 1)
    for tables, runs in (([before, after], 10), ([before, after], 200), ([before] * 5 + [after] * 6, 10)):
        assert read(tmp_path, tables, runs).leak.verdict == "inconclusive"
    assert read(tmp_path, [before, in_tenths_of_a_gib(available, swap=1)]).leak.verdict == "inconclusive"
    assert read(tmp_path, [before, in_tenths_of_a_gib(available - 2)]).leak.verdict == "leak"


def test_a_log_whose_unit_changes_is_only_as_fine_as_its_coarsest_figure(tmp_path):
    """The first figure may stand for 980 MiB, so nothing need have changed."""
    tables = [f"$ free -h\n{HEADING}Mem: 3.8Gi 2.8Gi 512Mi 9.0Mi 512Mi {left}\n" for left in ("1.0Gi", "980Mi")]
    assert read(tmp_path, tables).leak.verdict == "inconclusive"


def test_one_mib_of_rounding_clears_a_log_only_if_it_spans_enough_runs(tmp_path):
    tables = [f"$ free -m\n{HEADING}Mem: 900 {used} {800 - used} 1 100 {900 - used}\n" for used in (300, 301)]
    assert [read(tmp_path, tables, runs).leak.verdict for runs in (5, 100)] == ["inconclusive", "no-leak"]


def test_cma_is_named_only_for_what_nothing_else_explains(tmp_path):
    def log(**gains):
        for run in range(11):
            changed = {name: 150000 + gain * run for name, gain in gains.items()}
            yield meminfo(CmaTotal=200000, CmaFree=180000 - 2000 * run, **changed)

    driver = read(tmp_path, log(MemAvailable=-2000))
    assert (driver.leak.where[0].name, driver.leak.where[0].bytes) == ("CMA", 2000 * KIB)
    assert "CMA" in driver.findings[0].message
    assert read(tmp_path, log(MemAvailable=-2000, AnonPages=2000)).leak.where[0].name == "processes"
    assert read(tmp_path, log(Cached=2000)).leak.verdict == "no-leak"


def replayed(compressed=0, own=0, **gains):
    """A leak test in which each field gains so many KiB with each run."""
    start = dict.fromkeys(("MemFree", "AnonPages", "SwapFree", "Cached", "Shmem", "FreeHugePages"), 100 * MIB)
    start |= {"MemTotal": 900 * MIB, "SwapTotal": 200 * MIB, "SwapCached": 20 * MIB, "SUnreclaim": MIB}

    def sample(run):
        fields = {name: value + gains.get(name, 0) * KIB * run for name, value in start.items()}
        own_bytes = 50 * MIB + own * KIB * run
        return Sample(seconds=run, meminfo=fields, compressed_bytes=compressed * KIB * run, own_bytes=own_bytes)

    readings = [Reading(kind="run" if run else "start", boot_id="a", sample=sample(run)) for run in range(31)]
    return judge_leak(Result(), readings, Inside()).leak


@pytest.mark.parametrize(
    "gains",
    [
        pytest.param({"AnonPages": -300, "MemFree": 300, "SwapFree": -300}, id="out"),
        pytest.param({"AnonPages": -300, "MemFree": 300, "SwapFree": -300, "own": -300}, id="devprof itself"),
        pytest.param({"AnonPages": -300, "MemFree": 200, "SwapFree": -300, "compressed": 100}, id="to zram"),
        pytest.param({"AnonPages": -300, "SwapCached": 300, "SwapFree": -300}, id="still cached"),
        pytest.param({"AnonPages": 300, "MemFree": -300, "SwapFree": 300}, id="in"),
        pytest.param({"AnonPages": 300, "MemFree": -300, "SwapCached": 300}, id="in, keeping its slot"),
    ],
)
def test_the_swapping_of_another_process_is_no_leak_and_hides_none(gains):
    clean = replayed(**gains)
    assert (clean.verdict, clean.bytes_per_run) == ("no-leak", 0)
    leaking = replayed(**(gains | {"MemFree": gains.get("MemFree", 0) - 64, "SUnreclaim": 64}))
    assert (leaking.verdict, leaking.bytes_per_run, leaking.where[0].name) == ("leak", 64 * KIB, "kernel slab")


def test_a_leak_that_goes_to_swap_is_still_one():
    leak = replayed(SwapFree=-300)
    assert (leak.verdict, leak.bytes_per_run, leak.where[0].name) == ("leak", 300 * KIB, "swap")


def test_one_page_in_ram_for_each_run_is_a_leak_even_while_other_memory_is_given_back():
    for freed in (0, 100):
        leak = replayed(Shmem=4, Cached=4, MemFree=freed - 4)
        assert (leak.verdict, leak.bytes_per_run) == ("leak", 4 * KIB)


def test_slab_that_grows_while_other_memory_is_given_back_is_not_cleared():
    assert replayed(SUnreclaim=64).verdict == "inconclusive"


def test_huge_pages_from_the_pool_are_a_leak():
    assert (replayed(FreeHugePages=-2048).verdict, replayed(FreeHugePages=-2048).bytes_per_run) == ("leak", 2 * MIB)


def test_a_log_is_not_cleared_if_a_leak_could_hide_in_it(tmp_path):
    assert read(tmp_path, (meminfo(Shmem=900 + 64 * run) for run in range(11))).leak.verdict == "inconclusive"
    for used, verdict in ((100000, "no-leak"), (490000, "inconclusive")):
        without_cache = f"  total used free shared buffers\nMem: 500000 {used} {500000 - used} 0 10\n"
        assert read(tmp_path, [without_cache] * 2).leak.verdict == verdict
