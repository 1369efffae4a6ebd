"""Builds a network's program for a target, and hands over the binaries."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.base.text import slug
from devprof.build.recipe import LibraryKind
from devprof.engines.interface import Network, Program
from devprof.errors import InputError
from devprof.jobs.machine import require_machine
from devprof.model import Build, Result
from devprof.target import Target


def _copied(program: Program, folder: Path) -> Build:
    folder.mkdir(parents=True, exist_ok=True)
    name = program.executable.name
    stripped = shutil.copy(program.stripped or program.executable, folder / name)
    with_symbols = shutil.copy(program.executable, folder / f"{name}.debug")
    return replace(program.build, stripped_elf=str(stripped), elf=str(with_symbols))


def _copied_archive(program: Program, folder: Path) -> Build:
    """Copies a static library with its debug information, by which the application's report names lines.

    The application is stripped later.
    """
    folder.mkdir(parents=True, exist_ok=True)
    return replace(program.build, stripped_elf=None, elf=str(shutil.copy(program.executable, folder)))


def _program(network: Network, target: Target, library: LibraryKind | None, task: Task) -> Program:
    if not network.preparer.compiles:
        raise InputError(
            f"devprof builds nothing for {network.name}: it runs your own build.", "Use flash-and-measure."
        )
    machine = require_machine(target, None)
    if library is None:
        program = network.preparer.prepare(machine, task)
        assert isinstance(program, Program)
        return program
    if network.library is None:
        raise InputError(f"{network.name} cannot be built as a library.", "Leave out --library.")
    return network.library.build(machine, library, task)


def build_for(network: Network, target: Target, out: Path | None, library: LibraryKind | None, task: Task) -> Result:
    program = _program(network, target, library, task)
    build = program.build
    if out is not None:
        copy = _copied_archive if library == "static" else _copied
        build = copy(program, (out / slug(target.name)).absolute())
    task.progress.finish(target.name, "built")
    return Result(target=target.name, program=network.name, build=build).adding(*program.findings)
