"""Builds a project's static and shared libraries with its own Makefile, and links an application to each."""

import math
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.files import file_sha256
from devprof.base.progress import Task
from devprof.build import firmware
from devprof.build.project import forget_builds, private_copy, reuse_objects
from devprof.build.recipe import LibraryKind, MakeProject, Recipe, Variant
from devprof.build.toolchain import find_toolchain
from devprof.engines.blueoil.project.build import make
from devprof.engines.blueoil.shrink.planning.outline import Outline
from devprof.engines.blueoil.shrink.proof.probes import ProbeProject, tensor_shapes
from devprof.engines.interface import Machine, Preparer, Program
from devprof.errors import BuildError, InputError
from devprof.model import Build

_KINDS: tuple[LibraryKind, ...] = ("static", "shared")
_C_INTERFACE = {"network_create", "network_init", "network_run"}
_NETWORK = "src/network.cpp"
_OWN_FILES = re.compile(r"-c|-o.*|-M.*|-flto.*|(\./)?src/network\.(cpp|o|d)")


def library_kinds(project: MakeProject, variant: Variant) -> Iterator[LibraryKind]:
    """Yields each kind of library that the project's Makefile has a rule for."""
    for kind in _KINDS:
        try:
            recipe = project.recipe(variant._replace(library=kind))
        except (BuildError, InputError):
            continue
        if recipe.program not in project.files():  # a vendor's library, which the Makefile only links
            yield kind


def _application_flags(recipe: Recipe) -> list[str]:
    """Returns the flags with which the Makefile compiles the network, without those that name its own files."""
    words = recipe.commands[recipe.sources.index(_NETWORK)]
    values = {at + 1 for at, word in enumerate(words) if word in ("-o", "-MF", "-MT", "-MQ")}
    return [word for at, word in enumerate(words) if at not in values and not _OWN_FILES.fullmatch(word)]


class Application(Preparer):
    """A program that is linked to a library already. `shared` has the library if the program loads it."""

    def __init__(self, executable: Path, shared: Sequence[Path]) -> None:
        self._executable, self.shared = executable, shared

    def prepare(self, machine: Machine, task: Task) -> Program:
        return Program(self._executable, Build(sha256=file_sha256(self._executable)))


class LibraryBuilder:
    """Builds the libraries of the original, or those of one copy after another, with its applications in `folder`."""

    def __init__(self, folder: Path, name: str, outline: Outline, machine: Machine, task: Task) -> None:
        self._folder, self._name, self._outline, self._task = folder, name, outline, task
        self._program = Variant(machine.arch, machine.toolchain.flags)
        # Debug information takes long to write, and changes no code.
        settings = replace(machine.toolchain, flags=(*machine.toolchain.flags, "-g0"))
        self._machine = machine._replace(toolchain=settings)
        self._toolchain = find_toolchain(settings, machine.arch.isa)
        self._built: list[tuple[MakeProject, Variant]] = []
        self._objects: dict[tuple[str, ...], Path] = {}

    def _library(self, project: MakeProject, variant: Variant) -> Path:
        """Builds a library. It takes the other library's objects if the Makefile compiles both in the same way."""
        if self._built:
            last, other = self._built[-1]
            if last is project and project.recipe(variant).shares_objects_with(project.recipe(other)):
                reuse_objects(project, project, variant, self._toolchain, built_as=other)
        self._built.append((project, variant))
        library = make(project, variant, self._machine, self._task).stripped
        assert library
        return library

    def _interface(self, library: Path, kind: LibraryKind) -> str:
        """Returns the flag that makes the application call the C functions, or the class if the library lacks those."""
        table = "--dynamic" if kind == "shared" else "--extern-only"
        symbols = self._toolchain.run([self._toolchain.tool("nm"), table, "--defined-only", library], "list symbols")
        if _C_INTERFACE.issubset(symbols.split()):
            return "-DC_INTERFACE"
        network = self._outline.trace.network.type.declaration
        assert network
        return f'-DNETWORK_HEADER="{network.document.view.file.name}"'

    def _compile(self, compiler: Sequence[str], interface: str, tree: Path) -> Path:
        given, result = map(math.prod, tensor_shapes(self._outline))
        sizes = (f"-DINPUT_VALUES={given}", f"-DOUTPUT_VALUES={result}")
        command = (*compiler, interface, *sizes, "-iquote.", "-O0", "-w")
        if command not in self._objects:
            output = self._folder / f"application-{len(self._objects)}.o"
            source = firmware.source_folder() / "project/devprof/library_main.cpp"
            self._toolchain.run([*command, "-c", source, "-o", output], "compile an application", tree)
            self._objects[command] = output
        return self._objects[command]

    def _application(self, project: MakeProject, kind: LibraryKind) -> Application:
        variant = self._program._replace(library=kind)
        library, tree = self._library(project, variant), private_copy(project, variant, self._toolchain)
        self._task.stage("build", f"linking an application to the {kind} library of {self._name}")
        compiler = [*self._toolchain.cxx, *_application_flags(project.recipe(variant)), *self._toolchain.flags]
        main, executable = self._compile(compiler, self._interface(library, kind), tree), self._folder / f"{kind}-app"
        if kind == "shared":
            linked = [f"-L{library.parent}", f"-l:{library.name}"]
        else:
            linked = [str(library), *project.recipe(self._program).linked, *["-static"] * self._machine.static]
        self._toolchain.run(
            [*compiler, main, *linked, "-pthread", "-ldl", "-s", "-o", executable], "link an application", tree
        )
        return Application(executable, [self._under_its_soname(library)] if kind == "shared" else [])

    def _under_its_soname(self, library: Path) -> Path:
        """Returns a shared library by the name under which the application loads it."""
        dynamic = self._toolchain.run([self._toolchain.tool("objdump"), "-p", library], "read the library")
        soname = re.search(r"^\s*SONAME\s+(\S+)", dynamic, re.MULTILINE)
        return Path(shutil.copy(library, self._folder / (Path(soname[1]).name if soname else library.name)))

    def build(
        self, base: MakeProject, changed: Mapping[str, bytes], kinds: Sequence[LibraryKind]
    ) -> dict[LibraryKind, Application | BuildError]:
        """Returns an application for each kind of library, or else the error that building it gave."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._objects.clear()
        project = ProbeProject(self._folder, f"a library of {self._name}", base, changed)
        applications: dict[LibraryKind, Application | BuildError] = {}
        for kind in kinds:
            try:
                applications[kind] = self._application(project, kind)
            except BuildError as error:
                applications[kind] = error
        return applications

    def clean_up(self) -> None:
        for project, variant in self._built:
            forget_builds(project, variant, self._toolchain)
