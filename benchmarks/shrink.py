"""Measures what `shrink` costs: its own time, and the instructions that an inference takes afterwards."""

import json
import re
import resource
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import DEVPROF, Row, Setting, command, seconds
from devprof import api
from devprof.base.units import exact


class _Cost(NamedTuple):
    """The time that a command took. Other work on the machine moves `processor_seconds` far less than `seconds`."""

    seconds: float
    processor_seconds: float


def _cost(work: Callable[[], object]) -> _Cost:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    elapsed = seconds(work)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return _Cost(elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def _instructions(setting: Setting, project: Path) -> int:
    """Returns the instructions of Network::run(), by callgrind, with one thread so that no waiting is counted."""
    (result,) = api.build(project, ["x86-avx"]).results
    assert result.build, result.error
    counts = setting.folder / "callgrind.out"
    tool = ("valgrind", "--tool=callgrind", "--toggle-collect=Network::run(*)", f"--callgrind-out-file={counts}")
    program = command(
        *tool, result.build.elf, *setting.inputs(), cwd=setting.folder, OMP_NUM_THREADS=1, DEVPROF_HOOKS="off"
    )
    program()
    total = re.search(r"^(?:summary|totals): (\d+)", counts.read_text(), re.MULTILINE)
    assert total
    return int(total[1])


def shrinking(setting: Setting) -> Iterator[Row]:
    # Each copy is new to the cache, so nothing of it has been compiled.
    first, second = (shutil.copytree(setting.project, setting.folder / name / setting.project.name) for name in "ab")
    api.build(api.EXAMPLE, ["x86-avx"])  # the hooks are compiled once for each toolchain
    cold = _cost(command(DEVPROF, "build", first, "-t", "x86-avx"))
    out = setting.folder / "out"
    whole = _cost(command(DEVPROF, "shrink", second, "-t", "x86-avx", "--threads", 2, "--out", out))
    (result,) = json.loads((out / "result.json").read_text())["results"]
    before, after = (exact(result["shrink"][when]["heap_bytes"]) for when in ("before", "after"))
    detail = f"{whole.seconds:.1f} s and {cold.seconds:.1f} s; heap {before} to {after}"
    yield Row("shrink, to a cold build", whole.seconds / cold.seconds, detail, at_most=4)
    detail = f"{whole.processor_seconds:.1f} s and {cold.processor_seconds:.1f} s"
    yield Row("  the same in processor time", whole.processor_seconds / cold.processor_seconds, detail)
    old, new = _instructions(setting, first), _instructions(setting, out / setting.project.name)
    yield Row("instructions for an inference, after shrink to before", new / old, f"{new:,} and {old:,}", 1.05)
