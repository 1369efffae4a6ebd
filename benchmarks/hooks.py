"""What the hooks cost."""

import math
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Row, Setting, command, medians, seconds
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings
from devprof.target.arch import host_arch


def allocations(setting: Setting) -> Iterator[Row]:
    program, capture = setting.folder / "pairs", setting.folder / "capture"
    command("gcc", "-O2", "-g", "-pthread", Path(__file__).with_name("pairs.c"), "-o", program)()
    library = firmware.preload_library(find_toolchain(ToolchainSettings(), host_arch().isa), needs_libdl=False)
    for threads in (1, 2):
        hooked = command(
            program, threads, LD_PRELOAD=library, DEVPROF_CAPTURE=capture, DEVPROF_PEAK=setting.folder / "peak"
        )
        native, tracked = medians(15, [command(program, threads), hooked])
        counted = int(re.findall(r"end peak=\d+ count=(\d+)", capture.read_text())[-1])
        assert counted - 3_000_000 in range(threads), counted
        heaptrack = seconds(command("heaptrack", program, threads, cwd=setting.folder))
        massif = seconds(command("valgrind", "--tool=massif", program, threads, cwd=setting.folder))
        peers = f"native {native * 1e3:.0f} ms; heaptrack {heaptrack / native:.0f}x, massif {massif / native:.0f}x"
        yield Row(f"3 million malloc/free pairs, threads: {threads}, to native", tracked / native, peers, at_most=3)


def inference(setting: Setting) -> Iterator[Row]:
    """By the program's own clock. One thread, because waking a second one varies by more than 2%.

    A machine's speed drifts by far more than that, so each run is held against its neighbour, in either order.
    """
    words, folder = (setting.binary("x86-avx"), *setting.inputs()), setting.folder
    variables = {
        "OMP_NUM_THREADS": 1,
        "DEVPROF_UNCHECKED": 1,
        "DEVPROF_CAPTURE": folder / "capture",
        "DEVPROF_PEAK": folder / "peak",
    }

    def microseconds(state: str) -> int:
        found = re.search(r"TotalRunTime (\d+)", command(*words, cwd=folder, DEVPROF_HOOKS=state, **variables)())
        assert found, "the program does not print TotalRunTime"
        return int(found[1])

    pairs, until = [], time.monotonic() + 60
    while len(pairs) < 20 or time.monotonic() < until:
        pairs += [{state: microseconds(state) for state in order} for order in (("on", "off"), ("off", "on"))]
    ratios = sorted(pair["on"] / pair["off"] for pair in pairs)
    middle, reach = len(ratios) // 2, math.isqrt(len(ratios))  # the 95% interval of a median
    dormant = statistics.median(pair["off"] for pair in pairs)
    detail = f"between {ratios[middle - reach]:.3f} and {ratios[middle + reach]:.3f}; dormant {dormant:.0f} µs"
    yield Row("an inference, to one with the hooks dormant", ratios[middle], detail, at_most=1.02)
