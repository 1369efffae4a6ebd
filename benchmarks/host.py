"""Work on the host alone."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from support import projects

from benchmarks.common import DEVPROF, Row, Setting, command, medians, seconds
from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.target.arch import ARCHES

# A child inherits its parent's peak RSS, so a small parent stands in between.
_PEAK = (
    "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


def time_and_memory(*words: object, **variables: object) -> tuple[float, float]:
    """A command's seconds, and its peak RSS in MB."""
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


def scale(setting: Setting) -> Iterator[Row]:
    measured: dict[str, list[tuple[float, float]]] = {}
    for layers in (200, 2000):
        folder = setting.folder / str(layers)
        root = projects.chain(folder / "net", [(1, 8, 8, 8)] * layers, owners=layers // 2)
        command(DEVPROF, "flash-and-measure", root, "--out", folder / "run")()
        records = "".join(
            path.read_text() for name in ("capture", "output") for path in (folder / "run").glob(f"*/{name}.txt")
        )
        noise = "[2026-01-01 10:00:00] eth0: a line of some other program, with=fields and 12345 numbers\r\n"
        (folder / "log").write_text(noise * (layers * 50_000 // len(noise)) + records)
        works = {
            "estimate": ("estimate", root),
            "report": ("report", folder / "run", "--format", "html"),
            "reconcile --log": ("reconcile", "--log", folder / "log"),
        }
        for name, words in works.items():
            measured.setdefault(name, []).append(time_and_memory(DEVPROF, *words, XDG_CACHE_HOME=folder / "cache"))
    for name, ((small, _), (large, memory)) in measured.items():
        yield Row(f"{name} at ten times the size, to once", large / small, f"{large:.2f} and {small:.2f} s", at_most=12)
        yield Row(f"{name} at ten times the size, memory to 300 MB", memory / 300, f"{memory:.0f} MB", at_most=1)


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
