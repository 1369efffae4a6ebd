"""What the hooks cost."""

import itertools
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.common import DEVPROF, Row, Setting, command, medians, seconds
from devprof import api
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings
from devprof.target.arch import host_arch


def allocations(setting: Setting) -> Iterator[Row]:
    program, capture = setting.folder / "pairs", setting.folder / "capture"
    command("gcc", "-O2", "-g", "-pthread", Path(__file__).with_name("pairs.c"), "-o", program)()
    library = firmware.preload_library(find_toolchain(ToolchainSettings(), host_arch().isa))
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
        yield Row(f"3 million malloc/free pairs, threads: {threads}, to native", tracked / native, peers)


def stacks(setting: Setting) -> Iterator[Row]:
    """Both commands are whole: heaptrack's ends with its summary, and devprof's with its report."""
    program, run = setting.folder / "pairs", setting.folder / "run"
    command("gcc", "-O2", "-g", "-pthread", Path(__file__).with_name("pairs.c"), "-o", program)()
    for millions, threads in itertools.product((3, 15), (1, 2)):
        arguments = (threads, "deep", millions)
        works = [
            command("heaptrack", "-o", setting.folder / "trace", program, *arguments),
            command(DEVPROF, "flash-and-measure", program, "--out", run, "--", *arguments),
        ]
        works[1]()  # so that the hooks have been compiled
        heaptrack, ours = medians(21 // millions + 2, works)
        (result,) = api.load_run(run).results
        assert result.heap and result.run and (result.heap.allocations or 0) >= millions * 1_000_000
        deepest = [line for line in api.report(run, "folded").splitlines() if line.count(";frame_") == 14]
        assert len(deepest) == 16 * threads, deepest
        detail = f"{heaptrack:.2f} and {ours:.2f} s, of which the program {result.run.seconds:.2f} s"
        work = f"heaptrack to devprof, {millions} million deep pairs, threads: {threads}"
        yield Row(work, heaptrack / ours, detail, at_least=3)


def _paired(work: str, microseconds: Callable[[bool], float]) -> Row:
    """A machine's speed drifts by far more than 2%, so each run is held against its neighbour, in either order."""
    pairs, until = [], time.monotonic() + 30
    while len(pairs) < 20 or time.monotonic() < until:
        pairs += [{hooked: microseconds(hooked) for hooked in order} for order in ((True, False), (False, True))]
    ratios = sorted(pair[True] / pair[False] for pair in pairs)
    middle, reach = len(ratios) // 2, math.isqrt(len(ratios))  # the 95% interval of a median
    disabled = statistics.median(pair[False] for pair in pairs)
    detail = f"between {ratios[middle - reach]:.3f} and {ratios[middle + reach]:.3f}; disabled {disabled:.0f} µs"
    return Row(work, ratios[middle], detail, at_most=1.02)


def _application(setting: Setting) -> Path:
    (built,) = api.build(setting.project, ["x86-avx"], library="static").results
    assert built.build, built.error
    source, program = Path(__file__).with_name("inferences.cpp"), setting.folder / "inferences"
    flags = [*built.build.flags, f"-I{setting.project}/include"]
    command("g++", *flags, source, built.build.elf, "-pthread", "-o", program)()
    return program


def inference(setting: Setting) -> Iterator[Row]:
    """By the program's own clock. One thread, because waking a second one varies by more than 2%."""
    folder, application = setting.folder, _application(setting)
    library = firmware.preload_library(find_toolchain(ToolchainSettings(), host_arch().isa))
    variables = {
        "OMP_NUM_THREADS": 1,
        "DEVPROF_UNCHECKED": 1,
        "DEVPROF_CAPTURE": folder / "capture",
        "DEVPROF_PEAK": folder / "peak",
    }

    def timed(*words: object, **more: object) -> Callable[[bool], float]:
        def microseconds(hooked: bool) -> float:
            output = command(*words, cwd=folder, DEVPROF_HOOKS="on" if hooked else "off", **variables, **more)()
            found = re.search(r"TotalRunTime (\d+)", output)
            assert found, "the program does not print TotalRunTime"
            return int(found[1])

        return microseconds

    yield _paired("an application's inferences, to disabled hooks", timed(application, LD_PRELOAD=library))
    yield _paired(
        "the debug binary's only inference, to disabled hooks", timed(setting.binary("x86-avx"), *setting.inputs())
    )
