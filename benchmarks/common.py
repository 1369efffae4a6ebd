"""Timing, and the rows that are printed."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from devprof import api, engines
from devprof.engines.interface import Machine
from devprof.target.arch import ARCHES

DEVPROF = str(Path(sys.executable).with_name("devprof"))
# The Python that is profiled, which has memray too. scripts/benchmark installs it.
PYTHON = Path(__file__).parents[1] / ".venv-benchmark/bin/python"


class Setting(NamedTuple):
    project: Path
    folder: Path
    # The generated jobs, how many boards run them at a time, and where their run folders are kept.
    seeds: Sequence[int] = ()
    boards: int = 2
    keep: Path | None = None
    # A folder of models whose estimates are held against runs.
    models: Path | None = None
    # The builds of llama.cpp that run those of them that are GGUF files.
    engine_programs: Sequence[Path] = ()

    def here(self) -> Path:
        """Returns a target file for this machine, with a work folder and so a lock of its own."""
        (file := self.folder / "here.toml").write_text(f'extends = "x86"\nwork_root = "{self.folder}/board"\n')
        return file

    def binary(self, target: str) -> Path:
        (result,) = api.build(self.project, [target]).results
        assert result.build, result.error
        return Path(result.build.stripped_elf or "")

    def inputs(self) -> list[Path]:
        network = engines.open_project(self.project)
        assert network.estimator
        prediction = network.estimator.estimate(Machine(ARCHES["x86"]))
        return list(network.feeder.feed(network.feeder.default_case(), prediction, self.folder).files)


class Row(NamedTuple):
    work: str
    ratio: float
    detail: str
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        target, met = "", True
        if self.at_most is not None:
            target, met = f"<= {self.at_most:g}", 0 <= self.ratio <= self.at_most
        elif self.at_least is not None:
            target, met = f">= {self.at_least:g}", self.ratio >= self.at_least
        verdict = ("met" if met else "MISSED") if target else ""
        return f"{self.work:<58} {self.ratio:7.3f}x  {target:<8} {verdict:<6}  {self.detail}"


def command(*words: object, cwd: Path | None = None, **variables: object) -> Callable[[], str]:
    environment = os.environ | {name: str(value) for name, value in variables.items()}

    def run() -> str:
        done = subprocess.run(
            list(map(str, words)), env=environment, cwd=cwd, capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
        assert done.returncode == 0, (words, done.stderr[-2000:])
        return done.stdout.decode(errors="replace")

    return run


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(rounds: int, works: Sequence[Callable[[], object]]) -> list[float]:
    """The works take turns, so that a change in the machine's load falls on all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]
