"""What the hooks cost."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Row, Setting, command, medians, seconds
from devprof.arch import host_arch
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings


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
    """By the program's own clock. One thread, because waking a second one varies by more than 2%."""
    words, folder = (setting.binary("x86-avx"), *setting.inputs()), setting.folder
    variables = {
        "OMP_NUM_THREADS": 1,
        "DEVPROF_UNCHECKED": 1,
        "DEVPROF_CAPTURE": folder / "capture",
        "DEVPROF_PEAK": folder / "peak",
    }
    runs = [command(*words, cwd=folder, DEVPROF_HOOKS=state, **variables) for state in ("off", "on")]
    times = [[re.findall(r"TotalRunTime (\d+)", run()) for run in runs] for _ in range(400)]
    assert times[0][0], "the program does not print TotalRunTime"
    dormant, active = (statistics.median(int(found[0]) for found in column) for column in zip(*times, strict=True))
    yield Row(
        "an inference, to one with the hooks dormant",
        active / dormant,
        f"{active:.0f} and {dormant:.0f} µs",
        at_most=1.02,
    )
