"""What `shrink` costs: its own time, and the instructions that an inference takes afterwards."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import DEVPROF, Row, Setting, command, seconds
from devprof import api
from devprof.base.units import size


def _instructions(setting: Setting, project: Path) -> int:
    """Of Network::run(), by callgrind, with one thread so that no waiting is counted."""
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
    cold = seconds(command(DEVPROF, "build", first, "-t", "x86-avx"))
    out = setting.folder / "out"
    whole = seconds(command(DEVPROF, "shrink", second, "-t", "x86-avx", "--threads", 2, "--out", out))
    (result,) = json.loads((out / "result.json").read_text())["results"]
    before, after = (size(result["shrink"][when]["heap_bytes"]) for when in ("before", "after"))
    yield Row("shrink, to a cold build", whole / cold, f"{whole:.1f} s and {cold:.1f} s; heap {before} to {after}", 4)
    old, new = _instructions(setting, first), _instructions(setting, out / setting.project.name)
    yield Row("instructions for an inference, after shrink to before", new / old, f"{new:,} and {old:,}", 1.02)
