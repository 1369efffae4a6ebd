"""What profiling a Python program costs, beside memray."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import DEVPROF, PYTHON, Row, Setting, command, medians
from devprof import api

MEMRAY = PYTHON.with_name("memray")
_PEAK = """
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
# Each takes the number of its rounds.
_PROGRAMS = {
    "small objects": """
import collections, json
def make(n): return [{"id": i, "name": f"item{i}", "tags": [str(j) for j in range(5)], "v": i * 0.5} for i in range(n)]
for _ in range(4 * ROUNDS):
    rows = json.loads(json.dumps(make(40000)))
    counts = collections.Counter(tag for row in rows for tag in row["tags"])
    rows.sort(key=lambda row: row["name"])
""",
    "small arrays": """
import numpy as np
tile = np.ones((64, 64))
for _ in range(150000 * ROUNDS): total = (tile * 2 + 1).sum()
""",
    "a camera loop": """
import numpy as np
ring, history = [np.full((720, 1280, 3), i, np.uint8) for i in range(8)], []
for i in range(1500 * ROUNDS):
    small = ring[i % 8][::4, ::6].astype(np.float32) / 255
    scores = small.mean(axis=(0, 2))
    history = history[-200:] + [[{"class": k, "score": float(score)} for k, score in enumerate(scores)]]
""",
}


def _compared(name: str, script: Path, target: Path, rounds: int) -> Iterator[Row]:
    run, trace = script.parent / "run", script.parent / "trace.bin"
    report = command(MEMRAY, "flamegraph", "-f", "-o", script.parent / "trace.html", trace)

    def memray(*options: str) -> object:
        return command(MEMRAY, "run", "-q", "-f", "-o", trace, *options, script)(), report()

    works = [
        command(PYTHON, script),
        command(DEVPROF, "flash-and-measure", PYTHON, "-t", target, "--out", run, "--", script),
        memray,
        lambda: memray("--trace-python-allocators"),
    ]
    works[1]()  # so that the hooks have been compiled
    alone, *others = medians(rounds, works)
    ours, default, traced = (seconds - alone for seconds in others)
    work = f"added time, {name}, {alone:.1f} s alone"
    yield Row(f"{work}, to memray's", ours / default, f"{ours:.2f} and {default:.2f} s", at_most=1)
    yield Row(f"{work}, to that with objects", ours / traced, f"{traced:.2f} s", at_most=0.25)
    (result,) = api.load_run(run).results
    assert result.job and result.job.total_bytes and result.heap and result.heap.sites[0].source, result
    kernel = int(str(works[0]()).split()[-1]) * 1024
    error = result.job.total_bytes / kernel - 1
    yield Row("error of the total, to the unprofiled peak of RSS", abs(error), f"{error:+.1%}", at_most=0.03)


def beside_memray(setting: Setting) -> Iterator[Row]:
    """Each command is whole: memray's ends with its flame graph, and devprof's with its report."""
    assert MEMRAY.exists(), f"scripts/benchmark installs {MEMRAY}"
    for number, (name, source) in enumerate(_PROGRAMS.items()):
        for size, rounds in ((1, 5), (5, 3)):
            (script := setting.folder / f"{number}-{size}/app.py").parent.mkdir()
            script.write_text(f"ROUNDS = {size}{source}{_PEAK}")
            yield from _compared(name, script, setting.here(), rounds)
