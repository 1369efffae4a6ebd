"""Builds a network's program for a target, and hands over the binaries."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.base.text import slug
from devprof.engines.interface import Network, Program
from devprof.jobs.machine import require_machine
from devprof.model import Build, Result
from devprof.target import Target


def _copied(program: Program, folder: Path) -> Build:
    folder.mkdir(parents=True, exist_ok=True)
    name = program.executable.name
    stripped = shutil.copy(program.stripped or program.executable, folder / name)
    with_symbols = shutil.copy(program.executable, folder / f"{name}.debug")
    return replace(program.build, stripped_elf=str(stripped), elf=str(with_symbols))


def build_for(network: Network, target: Target, out: Path | None, task: Task) -> Result:
    program = network.preparer.prepare(require_machine(target, None), task)
    assert isinstance(program, Program)
    build = program.build
    if out is not None:
        build = _copied(program, (out / slug(target.name)).absolute())
    task.progress.finish(target.name, "built")
    return Result(target=target.name, program=network.name, build=build).adding(*program.findings)
