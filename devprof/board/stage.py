"""Decides how a program gets onto a board: which files go where, and how it is started with the hooks."""

import hashlib
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from devprof.base.folders import cache_dir
from devprof.base.locks import locked
from devprof.base.tools import find_tool
from devprof.base.units import MIB, size
from devprof.board import probe, runtime
from devprof.board.agent.transfer import HostFile, download_to
from devprof.board.interpreter import FIRST_LINE_BYTES, check_interpreter
from devprof.board.session import Session
from devprof.board.user_files import UserFiles
from devprof.board.user_libraries import UserLibraries
from devprof.build import firmware
from devprof.build.toolchain import Toolchain
from devprof.engines.interface import InstalledProgram, Program
from devprof.errors import BoardError, InputError
from devprof.formats import elf
from devprof.model import Board, Build, Code, Finding

# An installed program up to this size is copied to the host, for its symbols.
_MOST_FETCHED_BYTES = 64 * MIB


class UserData(NamedTuple):
    """What the user adds to a program: arguments, those of them that are files on the host, more files, variables.

    The files `beside` a script are sent, and those that are `linked` stay on this machine. Both are by name in run/.
    """

    arguments: Sequence[str] = ()
    argument_files: Mapping[str, str] = {}
    files: Sequence[str] = ()
    variables: Mapping[str, str] = {}
    beside: Mapping[str, Path] = {}
    linked: Mapping[str, Path] = {}


@dataclass(frozen=True)
class Staged:
    """A program that is ready to be deployed and launched. Each step of staging gives a copy with more."""

    command: tuple[str, ...]
    # The name of the program's own file.
    file_name: str
    build: Build
    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # By path in the work folder.
    files: Mapping[str, HostFile] = field(default_factory=dict)
    # The text of each symbolic link, likewise.
    links: Mapping[str, str] = field(default_factory=dict)
    # The host's copies, with symbols, by the name of the file on the board.
    host_copies: Mapping[str, Path] = field(default_factory=dict)
    source_root: Path | None = None
    # More files on the host that must not change before a run is resumed, by a name for the user.
    identifying_files: Mapping[str, Path] = field(default_factory=dict)
    # The hooks' library, if they are not linked in.
    preload: str | None = None
    # Why there can be no hooks.
    unhooked: str | None = None
    findings: tuple[Finding, ...] = ()

    def with_files(self, files: Mapping[str, Path]) -> "Staged":
        return replace(self, files={**self.files, **{name: HostFile.of(path) for name, path in files.items()}})


def _without_hooks(staged: Staged, own_heap: elf.OwnHeap) -> Staged:
    """Notes why a program with a heap of its own gets no hooks. It is then traced from outside."""
    if own_heap == "go":
        return replace(staged, unhooked="the program is written in Go, whose heap does not come from malloc")
    if own_heap == "allocator":
        return replace(staged, unhooked="the program has an allocator of its own linked in")
    # LeakSanitizer traces the program itself, and fails if something else does.
    variables = {**staged.variables, "LSAN_OPTIONS": "detect_leaks=0"}
    reason = (
        "the program is built with a sanitizer, which has its own allocator and adds much memory; "
        "its leak check was off"
    )
    return replace(staged, unhooked=reason, variables=variables)


def _with_own_files(staged: Staged, files: Mapping[str, Path], *, in_place: bool) -> Staged:
    """Adds the files that a program needs in its working folder. One that runs `in_place` gets links to them."""
    if in_place:
        return replace(staged, links={f"run/{name}": str(path) for name, path in files.items()})
    return staged.with_files({f"run/{name}": path for name, path in files.items()})


def _needs_of(program: Program) -> elf.Needs:
    """Returns a program's needs, with those of the libraries that it opens, whose own may lie beside them."""
    needs = elf.needs_of(program.stripped or program.executable)
    opened = [*program.libraries.values(), *(path for path in program.files.values() if elf.is_elf(path))]
    for path in opened:
        needs = needs.with_libraries(elf.needed_by_library(path))
    return needs._replace(host_folders=tuple(dict.fromkeys(str(path.parent) for path in opened)))


def search_path(session: Session, *folders: str) -> str:
    """Returns a search path for a loader or an interpreter, made of folders in the work folder."""
    work = session.folder
    if re.search("[:;]", work):
        work = ".."  # a search path has no way to quote these; the program starts in run/
    return ":".join(f"{work}/{folder}" for folder in dict.fromkeys(folders))


class Stager:
    """Stages programs for one board, with the data that the user gave."""

    def __init__(
        self, session: Session, libraries: probe.Libraries, board: Board, toolchain: Toolchain, data: UserData
    ) -> None:
        self._session, self._libraries, self._board = session, libraries, board
        self._toolchain, self._data = toolchain, data
        self._runs_on_host = session.target.capabilities.runs_on_host
        self._is_emulated = session.target.capabilities.emulation == "user"
        self._user_files = UserFiles(map(Path, data.files), session.agent.lacks)
        self._user_files.add_folder(data.beside, data.linked)
        self._user_arguments = self._place_arguments()
        self._user_libraries = UserLibraries(self._user_files.files, toolchain.isa)

    def unmet_needs(self, needs: elf.Needs) -> dict[str, str]:
        """Returns why a program cannot start on the board as it is, for each library that stands in the way."""
        if self._runs_on_host:
            return {}  # here the loader is the better judge; it knows every search path
        sent = self._user_libraries.found
        return {name: why for name, why in self._libraries.unmet_needs(needs).items() if name not in sent}

    def stage(self, program: Program | InstalledProgram) -> Staged:
        """Decides which files a program needs on the board, and the command that starts it there."""
        if isinstance(program, InstalledProgram):
            staged, needs = self._find_installed(program)
        elif not elf.is_elf(program.executable):
            self._refuse_under_emulation("has no shell that could run a script")
            with program.executable.open("rb") as script:
                self._check_interpreter(program.executable.name, script.read(FIRST_LINE_BYTES))
            staged, needs = self._place(program, None), None
        else:
            needs = self._user_libraries.added_to(_needs_of(program))
            staged = self._with_runtime(self._place(program, needs), program, needs)
        return self._with_data(self._with_hooks(staged, needs))

    def _check_interpreter(self, name: str, start: bytes) -> None:
        sent = (*self._user_files.files, *self._user_files.links)
        check_interpreter(self._session, name, start, sent, self._data.variables.get("PATH"))

    def _check_loader(self, name: str, needs: elf.Needs) -> None:
        if needs.loader and not self._libraries.exists(needs.loader):
            raise InputError(
                f"{name} needs the loader {needs.loader}, which the board does not have.",
                "Build it for the board's C library, or link it statically.",
            )

    def _refuse_under_emulation(self, why: str) -> None:
        if self._is_emulated:
            raise InputError(f"qemu-user {why}.", "Give the ELF file instead, or use a virtual board.")

    def _place(self, program: Program, needs: elf.Needs | None) -> Staged:
        """Gives the program and its own files their places in the work folder. A script has no `needs`."""
        name, page = program.executable.name, self._board.page_bytes
        if needs and not self._is_emulated and 0 < needs.alignment < page:
            raise InputError(
                f"{name} is linked for {size(needs.alignment)} pages; the board's are {size(page)}.",
                "Link it with -Wl,-z,max-page-size=65536.",
            )
        files = {f"lib/{name}": path for name, path in program.libraries.items()}
        in_place = self._runs_on_host and program.runs_in_place
        if in_place:
            path = str(program.executable)
        else:
            path = f"{self._session.folder}/bin/{name}"
            files[f"bin/{name}"] = self._copy_to_send(program, needs)
        staged = Staged(
            command=(path,),
            file_name=name,
            build=program.build,
            arguments=program.arguments,
            host_copies={name: program.executable},
            source_root=program.source_root,
            findings=program.findings,
        )
        return _with_own_files(staged.with_files(files), program.files, in_place=in_place)

    def _copy_to_send(self, program: Program, needs: elf.Needs | None) -> Path:
        if program.stripped:
            return program.stripped
        if needs and needs.has_symbols and not self._runs_on_host:
            return firmware.stripped(self._toolchain, program.executable, program.build.sha256)
        return program.executable

    def _with_runtime(self, staged: Staged, program: Program, needs: elf.Needs) -> Staged:
        """Adds the emulator, or the libraries that the board lacks."""
        if self._is_emulated:
            runtime.check_room_for_emulator(self._toolchain.isa)
            qemu = find_tool(f"qemu-{self._toolchain.isa.qemu}", "qemu-user")
            root = runtime.emulator_root(needs, self._toolchain)
            if root == "/":
                self._check_loader(staged.file_name, needs)
            return replace(staged, command=(qemu, "-L", root, *staged.command))
        reasons, wanted = self.unmet_needs(needs), self._session.target.runtime
        if reasons and wanted == "board":
            self._check_loader(staged.file_name, needs)
            raise BoardError(
                f"The program cannot start: {'; '.join(reasons.values())}.",
                'Build with the board\'s SDK, or set runtime = "auto".',
            )
        if needs.loader and (reasons or wanted == "carried"):
            try:
                carried = runtime.carry(program.executable, needs, reasons, self._libraries, self._toolchain)
            except BoardError:
                self._check_loader(staged.file_name, needs)
                raise
            return self._with_carried(staged, carried, reasons)
        self._check_loader(staged.file_name, needs)
        return staged

    def _with_carried(self, staged: Staged, carried: runtime.Carried, reasons: dict[str, str]) -> Staged:
        folder = self._session.folder
        if carried.loader:
            folders = search_path(self._session, "lib", "run", *self._user_libraries.folders)
            loader = (f"{folder}/lib/{carried.loader}", "--library-path", folders)
            staged = replace(staged, command=(*loader, *staged.command))
        else:
            staged = replace(
                staged, variables={**staged.variables, "LD_LIBRARY_PATH": search_path(self._session, "lib")}
            )
        message = f"Carried {', '.join(carried.libraries)} to the board"
        if reasons:
            message += f", since {'; '.join(reasons.values())}"
        return replace(
            staged.with_files({f"lib/{name}": path for name, path in carried.libraries.items()}),
            host_copies={**staged.host_copies, **carried.libraries},
            build=msgspec.structs.replace(staged.build, runtime="carried"),
            findings=(*staged.findings, Finding.of(Code.RUNTIME_CARRIED, f"{message}. That changes RSS.")),
        )

    def _size_and_digest(self, path: str) -> tuple[int, bytes]:
        """Returns the size and SHA-256 of an installed program. The host hashes ten times as fast as the agent."""
        if self._runs_on_host:
            with suppress(OSError), Path(path).open("rb") as file:
                # As in the agent: reading ahead would cache large folios, which raise the program's RSS.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                digest = hashlib.file_digest(file, "sha256").digest()
                return file.tell(), digest
        return self._session.agent.digests({path: _MOST_FETCHED_BYTES})[path] or (0, b"")

    def _find_installed(self, program: InstalledProgram) -> tuple[Staged, elf.Needs | None]:
        """Stages a program that is on the board already, and returns its needs too. A script has none."""
        self._refuse_under_emulation("has no board on which a program could be installed")
        path, needs = probe.installed_program(self._session, program.path, program.other_names)
        if needs:
            self._check_loader(path, needs)
        elif (start := self._session.agent.read(path, FIRST_LINE_BYTES) or b"").startswith(b"#!"):
            self._check_interpreter(path, start)
        length, digest = self._size_and_digest(path)
        build = Build(sha256=digest.hex(), runtime="static" if needs and not needs.loader else "board")
        staged = Staged(command=(path,), file_name=posixpath.basename(path), build=build)
        staged = _with_own_files(staged, program.files, in_place=self._runs_on_host)
        is_worth_fetching = not self._runs_on_host and self._session.shell.rate is None
        if needs and needs.has_symbols and is_worth_fetching and length <= _MOST_FETCHED_BYTES:
            staged = replace(staged, host_copies={staged.file_name: self._fetch_program(path, length, digest)})
        return staged, needs

    def _fetch_program(self, path: str, length: int, digest: bytes) -> Path:
        copy = cache_dir() / "programs" / digest.hex()[:16] / "installed"
        with locked(copy.with_name("lock")):
            if not copy.exists():
                download_to(self._session.agent, path, length, copy.with_name("draft"))
                copy.with_name("draft").replace(copy)
        return copy

    def _with_hooks(self, staged: Staged, needs: elf.Needs | None) -> Staged:
        """Adds the hooks' library to preload, or the reason why there can be none."""
        if needs and needs.has_hooks:
            return staged
        if needs and not needs.loader:
            return replace(staged, unhooked="the program is linked statically, so no hooks can be preloaded")
        if needs and needs.own_heap:
            return _without_hooks(staged, needs.own_heap)
        named = [
            *(needs.libraries if needs else ()),
            *self._user_libraries.found,
            self._data.variables.get("LD_PRELOAD", ""),
        ]
        library = firmware.preload_library(
            self._toolchain, other_allocators=any(map(elf.OTHER_ALLOCATOR.search, named))
        )
        folder = self._session.folder
        if re.search(r"[\s:,]", folder):
            folder = ".."  # LD_PRELOAD has no way to quote these; the program starts in run/
        return replace(staged.with_files({"lib/devprof-hooks.so": library}), preload=f"{folder}/lib/devprof-hooks.so")

    def _name_on_board(self, word: str) -> str | None:
        """Returns the name on the board for an argument that is a file on the host.

        A path that the board has stays its own.
        """
        if word not in self._data.argument_files or (word.startswith("/") and self._session.agent.select(word)):
            return None
        name = os.path.normpath(word)
        return os.path.basename(name) if name.startswith(("/", "..")) else name

    def _place_arguments(self) -> list[str]:
        """Adds the files that arguments name, and returns the arguments with the names that those have on the board."""
        names = {word: name for word in self._data.arguments if (name := self._name_on_board(word))}
        # Those that are inside the working folder come first, and keep the name that the user gave them.
        for word in sorted(names, key=lambda word: names[word] != os.path.normpath(word)):
            names[word] = self._user_files.add_argument(names[word], Path(self._data.argument_files[word]))
        return [names.get(word, word) for word in self._data.arguments]

    def _with_data(self, staged: Staged) -> Staged:
        variables = dict(staged.variables)
        if folders := self._user_libraries.folders:
            variables["LD_LIBRARY_PATH"] = search_path(self._session, *folders, "lib")
        arguments = (*staged.arguments, *self._user_arguments)
        staged = staged.with_files(self._user_files.files)
        return replace(
            staged, links={**staged.links, **self._user_files.links}, arguments=arguments, variables=variables
        )
