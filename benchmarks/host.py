"""Work on the host alone."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import DEVPROF, Row, Setting, command, medians, seconds
from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.target.arch import ARCHES

# A child inherits its parent's peak RSS, so a small parent stands in between.
_PEAK = (
    "import resource as r, subprocess as s, sys; assert s.run(sys.argv[1:], stdout=s.DEVNULL).returncode in (0, 1); "
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


def time_and_memory(*words: object, **variables: object) -> tuple[float, float]:
    """A command's seconds, and its peak RSS in MB. Its verdict may be a failure."""
    started = time.perf_counter()
    kib = int(command(sys.executable, "-S", "-c", _PEAK, *words, **variables)())
    return time.perf_counter() - started, kib * 1024 / 1e6


def cold_build(setting: Setting) -> Iterator[Row]:
    """Cold for the project. The hooks are compiled once for each toolchain, beforehand."""
    cache, theirs, ours = setting.folder / "cache", [], []
    command(DEVPROF, "build", "--example", "-t", "armv7-neon", XDG_CACHE_HOME=cache)()
    recipe = BlueoilProject(setting.project).recipe(Variant(ARCHES["armv7-neon"]))
    for number in range(2):
        copy = Path(shutil.copytree(setting.project, setting.folder / f"copy{number}"))
        build = command(DEVPROF, "build", copy, "-t", "armv7-neon", "--json", XDG_CACHE_HOME=cache)
        ours.append(seconds(build))
        source = copy / recipe.sources[-1]
        source.write_text(source.read_text() + "\n")
        compiled = json.loads(build())["results"][0]["build"]["compiled_files"]
        for main in copy.glob("mains/*.cpp"):  # the least that makes a release compile with GCC 12
            main.write_text("#include <iterator>\n" + main.read_text())
        theirs.append(seconds(command("make", f"-j{len(os.sched_getaffinity(0))}", *recipe.arguments, cwd=copy)))
    yield Row(
        "a cold build, to make -j", min(ours) / min(theirs), f"{min(ours):.1f} and {min(theirs):.1f} s", at_most=1.15
    )
    yield Row("files compiled after one source file changes", compiled, f"of {len(recipe.sources)}", at_most=1)


def start_up(setting: Setting) -> Iterator[Row]:
    import_click = command(sys.executable, "-c", "import click")
    click, ours = medians(21, [import_click, command(DEVPROF, "--help")])
    yield Row(
        "devprof --help, to importing click", ours / click, f"{ours * 1e3:.0f} and {click * 1e3:.0f} ms", at_most=3
    )
    estimate = (DEVPROF, "estimate", setting.project, "-t", "armv7-neon")
    caches = (setting.folder / str(number) for number in range(99))
    click, first, again = medians(
        21, [import_click, lambda: command(*estimate, XDG_CACHE_HOME=next(caches))(), command(*estimate)]
    )
    yield Row(
        "estimate with nothing cached, to importing click",
        first / click,
        f"{first * 1e3:.0f} and {click * 1e3:.0f} ms; {again * 1e3:.0f} ms when repeated",
        at_most=5,
    )


def large_file(setting: Setting) -> Iterator[Row]:
    """The program only looks at the file's size, so this is the cost of bringing it to the board."""
    target = setting.here()
    model, measured = setting.folder / "model.bin", []
    for size in (1, 3 << 20, 3 << 30):  # the first fills the caches
        with model.open("wb") as file:
            file.truncate(size)
        words = ("flash-and-measure", "--on-board", "test", "-t", target, "--file", model, "--", "-s", model.name)
        measured.append(time_and_memory(DEVPROF, *words))
    shutil.rmtree(setting.folder)
    _, (_, small), (elapsed, large) = measured
    detail = f"{large:.0f} and {small:.0f} MB; {elapsed:.0f} s"
    yield Row("the host's memory for a 3 GiB file, to a 3 MiB one", large / small, detail, at_most=1.1)
