"""Builds a project's debug binary, with the hooks linked in."""

from collections.abc import Mapping
from pathlib import Path

from devprof.base.progress import Task
from devprof.build.recipe import MakeProject, Variant
from devprof.engines.interface import Machine, Preparer, Program


def make(project: MakeProject, variant: Variant, machine: Machine, task: Task) -> Program:
    """Builds a project for a machine, and returns the program or library that it made."""
    # An estimate needs neither of these.
    from devprof.build.project import build_project
    from devprof.build.toolchain import find_toolchain

    toolchain = find_toolchain(machine.toolchain, machine.arch.isa)
    built = build_project(project, variant, toolchain, task, static=machine.static)
    assert built.build.elf and built.build.stripped_elf
    return Program(
        Path(built.build.elf),
        built.build,
        stripped=Path(built.build.stripped_elf),
        source_root=project.root,
        findings=built.findings,
    )


class MakePreparer(Preparer):
    compiles = True

    def __init__(self, project: MakeProject) -> None:
        self._project = project

    def prepare(self, machine: Machine, task: Task) -> Program:
        return make(self._project, Variant(machine.arch, machine.toolchain.flags), machine, task)

    def sources(self) -> Mapping[str, Path]:
        return self._project.files()
