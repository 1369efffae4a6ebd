"""The estimate of GGUF models against llama.cpp's real RSS and its own fit, and how quick estimates are."""

import itertools
import re
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from support.gguf_models import Design, Type, write_gguf

from benchmarks.common import DEVPROF, Row, Setting, command, medians
from devprof import api
from devprof.base.units import MIB, size
from devprof.engines.interface import Case, Machine, ModelOptions
from devprof.engines.llama.network import open_model
from devprof.target.arch import host_arch

# The models and builds take these in turn.
SETTINGS = (
    {"context": "4096"},
    {"context": "1024", "mmap": "false"},
    {"context": "8192", "cache_type": "q8_0"},
    {"context": "2048", "ubatch": "128"},
    {"context": "2048", "flash_attention": "false"},
)
DESIGNS = {
    "llama": Design("llama", 12, 576, 1536, 9, 3, 64, 8192, 49152),
    "gemma3": Design("gemma3", 12, 640, 2048, 4, 1, 256, 32768, 262144, keys={"attention.sliding_window": 512}),
    "qwen3moe": Design("qwen3moe", 8, 512, 256, 8, 2, 64, 8192, 32000, experts=16, experts_used=4, tied=False),
    "phi3": Design("phi3", 6, 1536, 4096, 16, 16, 96, 8192, 32000, Type.Q4_K, Type.Q6_K, tied=False),
}
LARGE = Design("llama", 80, 8192, 28672, 64, 8, 128, 131072, 262144, Type.Q4_K, Type.Q6_K, tied=False)
BOARDS = ("raspberry-pi-5", "raspberry-pi-zero-2w", "jetson-orin-nano", "rk3566")


class Unprofiled(NamedTuple):
    """A run without devprof: the kernel's peak RSS, and what llama.cpp's own fit said, in bytes."""

    rss: int
    fit: int | None


def peak_rss(words: list[object], cwd: Path | None = None) -> tuple[int, str]:
    """Returns a command's peak RSS in bytes, and its output."""
    timed = ["/usr/bin/time", "-f", "\npeak %M", *map(str, words)]
    done = subprocess.run(timed, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return int(done.stderr.rpartition("peak ")[2]) << 10, done.stderr


def unprofiled(program: Path, model: Path, settings: dict[str, str], folder: Path) -> Unprofiled:
    network = open_model(model, ModelOptions(settings=settings, program=program))
    arguments = network.preparer.arguments_from_help(command(program, "--help")(), Machine(host_arch()))
    feed = network.feeder.feed(Case("seeded"), None, folder)
    rss, log = peak_rss([program, *arguments, *feed.arguments, *feed.files], model.parent)
    fit = re.search(r"projected to use (\d+) MiB", log)
    return Unprofiled(rss, int(fit[1]) * MIB if fit else None)


def _summary(name: str, errors: list[float], **targets: float) -> Iterator[Row]:
    if errors:
        sizes, detail = list(map(abs, errors)), f"{len(errors)} runs, from {min(errors):+.1%} to {max(errors):+.1%}"
        yield Row(f"{name}: median error", statistics.median(sizes), detail, at_most=targets.get("median"))
        yield Row(f"{name}: worst error", max(sizes), "", at_most=targets.get("worst"))


def accuracy(setting: Setting) -> Iterator[Row]:
    programs = setting.engine_programs or [Path(found) for found in [shutil.which("llama-completion")] if found]
    assert programs, "Give llama.cpp's llama-completion with --engine-program."
    models = sorted(setting.models.resolve().glob("*.gguf")) if setting.models else []
    models = models or [write_gguf(setting.folder / f"{name}.gguf", design) for name, design in DESIGNS.items()]
    cases = list(zip(itertools.product(models, programs), itertools.cycle(SETTINGS)))
    # Every run is recorded before any estimate is made.
    runs = [unprofiled(program, model, settings, setting.folder) for (model, program), settings in cases]
    errors, errors_of_fit = [], []
    for ((model, program), settings), run in zip(cases, runs, strict=True):
        estimate = api.estimate(model, settings=settings, threads=1, engine_program=program).results[0].estimate
        assert estimate and estimate.rss_bytes
        errors.append(estimate.rss_bytes / run.rss - 1)
        errors_of_fit += [run.fit / run.rss - 1] if run.fit else []
        words = " ".join(f"{key}={value}" for key, value in settings.items())
        detail = f"{size(run.rss)}, ± {size(estimate.tolerance_bytes)}; its fit {size(run.fit)}; {words}; {program}"
        yield Row(f"{model.name}: predicted RSS, to the real", estimate.rss_bytes / run.rss, detail)
    yield from _summary("devprof", errors, median=0.03, worst=0.10)
    yield from _summary("llama.cpp's own fit", errors_of_fit)


def estimate_speed(setting: Setting) -> Iterator[Row]:
    """Times the estimate of a file of 40 GB, which has holes for weights, and a table of five models on four boards."""
    models = [write_gguf(setting.folder / f"{name}.gguf", one, sparse=True) for name, one in DESIGNS.items()]
    large = write_gguf(setting.folder / "large.gguf", LARGE, sparse=True)
    on_one, on_four = ["-t", BOARDS[0]], [word for board in BOARDS for word in ("-t", board)]
    alone = [command(DEVPROF, "estimate", model, *on_one) for model in (*models, large)]
    *times, table = medians(5, [*alone, command(DEVPROF, "estimate", *models, large, *on_four)])
    yield Row("estimate of 40 GB, to that of 230 MB", times[-1] / times[1], f"{times[-1]:.2f} s", at_most=1.5)
    rss = peak_rss([DEVPROF, "estimate", large, *on_one])[0]
    yield Row("its memory, to 150 MB", rss / 150e6, size(rss), at_most=1)
    yield Row("five models on four boards, to the slowest alone", table / max(times), f"{table:.2f} s", at_most=2)
