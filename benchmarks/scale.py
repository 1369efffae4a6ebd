"""The time and the memory of each command at ten times the usual size of its input."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from support import onnx_models, projects, tflite_models
from support.gguf_models import write_gguf

from benchmarks.common import DEVPROF, Row, Setting, command
from benchmarks.history import write_nights
from benchmarks.host import time_and_memory
from devprof import api

# Each case is given a folder, a size and a target. It yields the names of commands with their arguments.
Commands = Iterator[tuple[str, list[object]]]


def _on_a_run(folder: Path, *formats: str) -> Commands:
    run = folder / "run"
    yield "analyse", ["analyse", run]
    for name in formats:
        yield f"report --format {name}", ["report", run, "--format", name]
    yield "diff", ["diff", run, shutil.copytree(run, folder / "copy")]


def _deeper_example(folder: Path, layers: int) -> Path:
    """Returns a copy of the example with so many more ReLUs, each with a buffer of its own."""
    root, names = projects.example_copy(folder / "deep.prj"), [f"more{number}" for number in range(layers)]
    view = "TensorView<float, MemoryLayout::NHWC>"
    run = "".join(
        f"{view}::tensor_info_t<std::size_t> {name}_shape = {{1, 16, 16, 32}};\n"
        f"{view} {name}({name}_raw, {name}_shape);\nfunc_Relu({before}, {name});\n"
        for before, name in itertools.pairwise(["relu3", *names])
    )
    projects.edit(root / "src/network.cpp", "func_AveragePool(relu3,", f"{run}func_AveragePool({names[-1]},")
    for file, line, more in (
        ("include/network.h", "  float *pool3_raw", "float *{}_raw = nullptr;\n"),
        ("src/network.cpp", "  pool3_raw = new", "{}_raw = new float[1 * 16 * 16 * 32]();\n"),
        ("src/network.cpp", "  delete[] pool3_raw", "delete[] {}_raw;\n"),
    ):
        projects.edit(root / file, line, "".join(map(more.format, names)) + line)
    return root


def _project(folder: Path, layers: int, target: Path) -> Commands:
    root = projects.chain(folder / "net", [(1, 8, 8, 8)] * layers, owners=layers // 2)
    yield "estimate", ["estimate", root, "-t", target]
    yield "build", ["build", root, "-t", target]
    yield "flash-and-measure", ["flash-and-measure", root, "-t", target, "--out", folder / "run"]
    yield from _on_a_run(folder, "text", "html")


def _shrinkable(folder: Path, layers: int, target: Path) -> Commands:
    yield "shrink", ["shrink", _deeper_example(folder, layers), "-t", target, "--out", folder / "small"]


def _log(folder: Path, megabytes: int, target: Path) -> Commands:
    command(DEVPROF, "flash-and-measure", "--example", "-t", target, "--out", folder / "run")()
    records = "".join((folder / f"run/here/{name}.txt").read_text() for name in ("capture", "output"))
    noise = "[2026-01-01 10:00:00] eth0: a line of some other program, with=fields and 12345 numbers\r\n"
    (folder / "log").write_text(noise * (megabytes * 10**6 // len(noise)) + records)
    yield "reconcile --log", ["reconcile", "--log", folder / "log"]


def _dumps(folder: Path, layers: int, target: Path) -> Commands:
    (folder / "a").mkdir()
    for layer in range(layers):
        np.save(folder / f"a/layer{layer}.npy", np.full((32, 32, 32), layer, np.float32))
    yield "compare", ["compare", folder / "a", shutil.copytree(folder / "a", folder / "b")]


def _on_a_model(model: Path, target: Path) -> Commands:
    yield "estimate", ["estimate", model, "-t", target]
    command(DEVPROF, "flash-and-measure", model, "-t", target, "--out", model.parent / "first")()  # builds the runner
    yield "flash-and-measure", ["flash-and-measure", model, "-t", target, "--out", model.parent / "run"]
    yield "shrink", ["shrink", model, "-t", target, "--out", model.parent / "small"]


def _litert(folder: Path, operators: int, target: Path) -> Commands:
    net = tflite_models.Net()
    last = net.input("x", [1, 16, 16, 8])
    for _ in range(operators // 2):
        last = tflite_models.elementwise(net, "TANH", tflite_models.convolve(net, last, 8))
    yield from _on_a_model(net.save(folder / "net.tflite", last), target)


def _onnx(folder: Path, operators: int, target: Path) -> Commands:
    net = onnx_models.GraphBuilder()
    last = net.input("x", [1, 8, 16, 16])
    for _ in range(operators // 2):
        last = net.add("Tanh", net.add("Conv", last, net.weights(8, 8, 3, 3, fan_in=72), pads=[1] * 4))
    yield from _on_a_model(net.save(folder / "net.onnx", last), target)


def _gguf(folder: Path, layers: int, target: Path) -> Commands:
    yield "estimate", ["estimate", write_gguf(folder / "net.gguf", layers=layers, sparse=True), "-t", target]


def _holder(folder: Path) -> Path:
    command("gcc", "-g", "-pthread", Path(__file__).with_name("scale.c"), "-o", folder / "holder")()
    return folder / "holder"


def _program(kind: str, *formats: str) -> Callable[[Path, int, Path], Commands]:
    def commands(folder: Path, count: int, target: Path) -> Commands:
        words = ["flash-and-measure", _holder(folder), "-t", target, "--out", folder / "run", "--", kind, count]
        yield "flash-and-measure", words
        if formats:
            yield from _on_a_run(folder, *formats)

    return commands


@contextlib.contextmanager
def _running(*words: object) -> Iterator[int]:
    with subprocess.Popen(list(map(str, words)), start_new_session=True) as process:
        try:
            yield process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _running_mappings(folder: Path, count: int, target: Path) -> Commands:
    with _running(_holder(folder), "mappings", count, 60) as pid:
        yield "attach", ["attach", pid, "-t", target, "--duration", 1, "--out", folder / "run"]


def _running_processes(folder: Path, count: int, target: Path) -> Commands:
    with _running("sh", "-c", f"for i in $(seq {count}); do sleep 60 & done; wait"):
        yield "meminfo", ["meminfo", "-t", target, "--out", folder / "run"]


def _repeats(folder: Path, runs: int, target: Path) -> Commands:
    yield "leak", ["leak", "--example", "-t", target, "--runs", runs, "--out", folder / "run"]


def _jobs(folder: Path, count: int, target: Path) -> Commands:
    jobs = "".join(f'[[job]]\nexample = true\nname = "net{number}"\n' for number in range(count))
    (folder / "plan.toml").write_text(f'targets = ["{target}"]\n{jobs}')
    yield "farm", ["farm", folder / "plan.toml", "--out", folder / "run"]
    yield "accept", ["accept", folder / "run"]


def _nights(folder: Path, count: int, target: Path) -> Commands:
    write_nights(api.flash_and_measure(api.make_request(api.EXAMPLE), [target]), folder / "nights", count)
    yield "history", ["history", folder / "nights", "-o", folder / "history.html"]


# The unit of each case, and its usual size.
CASES = {
    "layers of a project": (_project, 100),
    "layers added to the example": (_shrinkable, 30),
    "MB of log": (_log, 10),
    "layer dumps": (_dumps, 100),
    "LiteRT operators": (_litert, 200),
    "ONNX operators": (_onnx, 200),
    "GGUF layers": (_gguf, 32),
    "large blocks": (_program("blocks", "html"), 10_000),
    "stacks": (_program("stacks", "html", "folded", "massif"), 2000),
    "mappings": (_program("mappings"), 1000),
    "threads": (_program("threads"), 30),
    "processes": (_program("processes", "html"), 20),
    "mappings of a running process": (_running_mappings, 1000),
    "processes on the board": (_running_processes, 50),
    "runs": (_repeats, 20),
    "jobs": (_jobs, 5),
    "nights of 20 jobs": (_nights, 36),
}


def ten_times(setting: Setting) -> Iterator[Row]:
    """Each command runs once. Its memory is the highest RSS of devprof and of each program that it starts."""
    target = setting.here()
    command(DEVPROF, "flash-and-measure", "--example", "-t", target)()  # so that the hooks have been compiled
    for unit, (commands, usual) in CASES.items():
        measured: dict[str, list[tuple[float, float]]] = {}
        for size in (usual, 10 * usual):
            (folder := setting.folder / "case").mkdir()
            for name, words in commands(folder, size, target):
                measured.setdefault(name, []).append(time_and_memory(DEVPROF, *words))
            shutil.rmtree(folder)
        for name, ((short, little), (long, much)) in measured.items():
            detail = f"{long:.2f} and {short:.2f} s; {much:.0f} and {little:.0f} MB"
            worse = max(long / short, much / little)
            yield Row(f"{name}, {10 * usual:,} {unit} to {usual:,}", worse, detail, at_most=10)
