"""One program, made ready to run on one board."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.assemble import Context
from devprof.base.files import file_sha256, read_limited, write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.progress import Task
from devprof.base.tools import find_tool
from devprof.base.units import GIB, MIB, size
from devprof.board import probe, runtime
from devprof.board.deploy import deploy
from devprof.board.execute import Execution, Launch, fetch_file, output_path
from devprof.board.session import Session
from devprof.build import firmware
from devprof.build.project import Built, build_project
from devprof.build.toolchain import Toolchain, find_toolchain
from devprof.capture.evidence import Evidence
from devprof.engines.interface import Dialect, Project, Variant
from devprof.engines.plain.stated import read_estimate
from devprof.errors import BoardError, DevprofError, InputError, LinkLost
from devprof.formats import elf
from devprof.jobs import projects
from devprof.jobs.cases import Case, case_files, cases_of, check_cases
from devprof.model import Build, Finding, Result, Transfer
from devprof.model import Execution as RunFacts
from devprof.runs.request import Request
from devprof.target import Target, ToolchainSettings
from devprof.target.arch import ARCHES, Arch, Isa, best_arch


def agent_for(target: Target, isa: Isa) -> bytes:
    """Under qemu-user the agent is this machine's, whatever the target's toolchain builds for."""
    settings = ToolchainSettings() if target.scheme == "qemu-user" else target.toolchain
    return firmware.agent(find_toolchain(settings, isa)).read_bytes()


class Bench:
    """`result` always holds all that is known so far, so that a failure can be reported with it."""

    session: Session
    toolchain: Toolchain

    def __init__(self, request: Request, target: Target, task: Task) -> None:
        self.request, self.target, self.task = request, target, task
        self.result = Result(target=target.name, program=request.name, threads=request.threads)
        self.project: Project | None = None
        self.cases: list[Case] = []
        self.context = Context(projects.DEFAULT_DIALECT)
        self.variables: dict[str, str] = {}
        self._command: list[str] = []
        self._arguments: list[str] = []
        self._files: dict[str, bytes] = {}
        self._on_host: dict[str, Path] = {}
        self._preload: str | None = None
        self._compiled = 0

    def check(self) -> None:
        """Finds all that can be wrong before the board is touched."""
        request, arch = self.request, projects.known_arch(self.target)
        _ = self.target.address
        if request.kind == "project":
            self.project = projects.open_project(Path(request.path))
        elif request.kind == "elf":
            self._check_isa(elf.needs_of(Path(request.path)), arch.isa if arch and self.target.arch else None)
        if request.estimate_file:
            stated = read_estimate(Path(request.estimate_file))
            self.result = replace(self.result, estimate=stated.estimate, buffers=stated.buffers)
        if request.announce_pattern:
            self.context = Context(Dialect(re.compile(request.announce_pattern), request.announce_unit))
        self.cases = cases_of(request, self.project)
        if self.project and arch:
            cores = projects.known_cores(self.target)
            self._estimate(self.project, arch, request.threads or cores or 1, cores)
        if self.target.arch:
            self.toolchain = find_toolchain(self.target.toolchain, ARCHES[self.target.arch].isa)
            # A board that others wait for is not held through the build. Over SSH, a dead host shows first.
            if self.project and self.target.scheme != "ssh":
                self._build(self.project, ARCHES[self.target.arch], static=self.target.runtime == "static")

    def _check_isa(self, needs: elf.Needs, isa: Isa | None) -> None:
        if needs.abi.isa is None or (isa and needs.abi.isa != isa):
            runs = f"{self.target.name} runs {isa.machine}" if isa else "devprof does not support that"
            raise InputError(
                f"{self.request.name} is built for {needs.abi.name}, but {runs}.", "Choose a matching target with -t."
            )

    def _estimate(self, project: Project, arch: Arch, threads: int, cores: int | None) -> None:
        self.task.stage("estimate", "reading the source")
        result, survey = projects.predicted(project, self.target, arch, threads, cores)
        self.result = replace(result, board=self.result.board)
        self.context = self.context._replace(survey=survey, arch=arch)
        self.task.current = "input"
        check_cases(self.cases, survey)

    def _build(self, project: Project, arch: Arch, *, static: bool) -> Built:
        self.task.current = "build"
        built = build_project(
            project, Variant(arch, self.target.toolchain.flags), self.toolchain, self.task, static=static
        )
        self._compiled += built.build.compiled_files or 0
        return built

    def set_up(self, session: Session) -> None:
        self.session, session.task = session, self.task
        self.task.stage("check", "examining the board")
        libraries = probe.Libraries(session)
        board = probe.examine(session, libraries)
        cores = (self.target.cores or board.cores) if board.emulation == "user" else board.cores
        self.result = replace(self.result, board=board, threads=self.request.threads or cores)
        arch = ARCHES[self.target.arch] if self.target.arch else best_arch(session.isa, board.cpu_features)
        self.toolchain = find_toolchain(self.target.toolchain, arch.isa)
        if self.project:
            if lacking := arch.lacking(board.cpu_features):
                raise InputError(
                    f"The board's CPU lacks {' and '.join(lacking)}, which a {arch.name} build needs.",
                    "Choose another arch.",
                )
            self._estimate(self.project, arch, self.request.threads or cores, board.cores)
            self._set_up_project(self.project, arch, libraries)
        elif self.request.kind == "elf":
            self._set_up_elf(Path(self.request.path), arch, libraries)
        else:
            self._set_up_installed(libraries)
        if self.project or self.request.threads:
            self.variables["OMP_NUM_THREADS"] = str(self.result.threads)
        self._add_data()
        self.context = self.context._replace(locate=self._locate)
        session.lock()

    def _locate(self, path: str) -> Path | None:
        local = self.session.shell.kind == "local" and os.path.isfile(path)
        return self._on_host.get(posixpath.basename(path)) or (Path(path) if local else None)

    def _shortfalls(self, needs: elf.Needs, libraries: probe.Libraries) -> dict[str, str]:
        """On this machine the loader is the better judge; it knows every search path."""
        if self.session.shell.kind == "local":
            return {}
        sent = {os.path.basename(file) for file in self.request.files}
        return {name: why for name, why in libraries.shortfalls(needs).items() if name not in sent}

    def _set_up_project(self, project: Project, arch: Arch, libraries: probe.Libraries) -> None:
        built = self._build(project, arch, static=self.target.runtime == "static")
        needs = elf.needs_of(Path(built.build.stripped_elf or ""))
        reasons = self._shortfalls(needs, libraries)
        if reasons and self.target.runtime == "auto":
            built = self._build(project, arch, static=True)
            message = f"Linked statically, since {'; '.join(reasons.values())}. That changes RSS."
            self.result = self.result.adding(Finding(code="linked-statically", message=message))
            needs, reasons = elf.needs_of(Path(built.build.stripped_elf or "")), {}
        self.result = replace(self.result, build=replace(built.build, compiled_files=self._compiled)).adding(
            *built.findings
        )
        self._place(Path(built.build.elf or ""), Path(built.build.stripped_elf or ""), needs, reasons, libraries)
        if self.context.survey and self.context.survey.dumps:
            self._files[f"run/{project.dump_folder}/.keep"] = b""

    def _set_up_elf(self, program: Path, arch: Arch, libraries: probe.Libraries) -> None:
        needs, digest = elf.needs_of(program), file_sha256(program)
        self._check_isa(needs, arch.isa)
        self.result = replace(
            self.result, build=Build(sha256=digest, elf=str(program), runtime="board" if needs.loader else "static")
        )
        sent = program
        if needs.has_symbols and self.session.shell.kind != "local":
            sent = firmware.stripped(self.toolchain, program, digest)
        self._place(program, sent, needs, self._shortfalls(needs, libraries), libraries)
        self._hook(needs, libraries)

    def _set_up_installed(self, libraries: probe.Libraries) -> None:
        if self.target.scheme == "qemu-user":
            raise InputError(
                "qemu-user has no board on which a program could be installed.", "Give the ELF file instead."
            )
        path, needs = probe.installed_program(self.session, self.request.path)
        self._command = [path]
        self.context = self.context._replace(name=posixpath.basename(path))
        length, digest = self.session.agent.digests({path: 64 * MIB})[path] or (0, b"")
        self.result = replace(
            self.result, build=Build(sha256=digest.hex(), runtime="static" if needs and not needs.loader else "board")
        )
        copy = cache_dir() / "programs" / digest.hex()[:16] / "installed"
        if needs and needs.has_symbols and self.session.shell.kind == "ssh" and length <= 64 * MIB:
            if not copy.exists():
                write_atomically(copy, fetch_file(self.session, path, 64 * MIB) or b"")
            self._on_host[posixpath.basename(path)] = copy
        self._hook(needs, libraries)

    def _place(
        self, program: Path, sent: Path, needs: elf.Needs, reasons: dict[str, str], libraries: probe.Libraries
    ) -> None:
        """Decides how the program gets onto the board and how it is started."""
        board, folder, name = self.result.board, self.session.folder, program.name
        if board and board.emulation != "user" and 0 < needs.alignment < board.page_bytes:
            raise InputError(
                f"{name} is linked for {size(needs.alignment)} pages; the board's are {size(board.page_bytes)}.",
                "Link it with -Wl,-z,max-page-size=65536.",
            )
        self._on_host[name] = program
        self.context = self.context._replace(name=name)
        # A program of this machine may find its libraries and data through its own path.
        in_place = self.session.shell.kind == "local" and not self.project and os.access(program, os.X_OK)
        self._command = [str(program) if in_place else f"{folder}/bin/{name}"]
        if not in_place:
            self._files[f"bin/{name}"] = read_limited(sent, 2 * GIB - 1, "program")
        if self.target.scheme == "qemu-user":
            qemu = find_tool(f"qemu-{self.toolchain.isa.qemu}", "qemu-user")
            self._command[:0] = [qemu, "-L", runtime.emulator_root(needs, self.toolchain)]
        elif reasons and self.target.runtime == "board":
            raise BoardError(
                f"The program cannot start: {'; '.join(reasons.values())}.",
                'Build with the board\'s SDK, or set runtime = "auto".',
            )
        elif needs.loader and (reasons or self.target.runtime == "carried"):
            carried = runtime.carry(program, needs, reasons, libraries, self.toolchain, everything=not reasons)
            self._files |= {f"lib/{library}": path.read_bytes() for library, path in carried.libraries.items()}
            self._on_host |= carried.libraries
            self.variables["LD_LIBRARY_PATH"] = f"{folder}/lib"
            if carried.loader:
                self._command[:0] = [
                    f"{folder}/lib/{carried.loader}",
                    "--library-path",
                    f"{self.variables.pop('LD_LIBRARY_PATH')}:{folder}/run",
                ]
            why = f", since {'; '.join(reasons.values())}" if reasons else ""
            message = f"Carried {', '.join(carried.libraries)} to the board{why}. That changes RSS."
            assert self.result.build
            self.result = replace(self.result, build=replace(self.result.build, runtime="carried"))
            self.result = self.result.adding(Finding(code="runtime-carried", message=message))

    def _hook(self, needs: elf.Needs | None, libraries: probe.Libraries) -> None:
        if needs and needs.has_hooks:
            return
        if needs and not needs.loader:
            self.context = self.context._replace(
                unhooked="the program is linked statically, so no hooks can be preloaded"
            )
            return
        libc = (
            None
            if "lib/libc.so.6" in self._files or self.target.scheme == "qemu-user"
            else libraries.newest("libc.so.6")
        )
        if (
            libc is None
            and (own := self.toolchain.library("libc.so.6"))
            and not (needs and "musl" in (needs.loader or ""))
        ):
            with own.open("rb") as file:
                libc = elf.newest(elf.defined_versions(file, str(own)), "GLIBC")
        old = libc is not None and () < elf.version_key(libc) < (2, 34)
        self._files["lib/devprof-hooks.so"] = firmware.preload_library(self.toolchain, needs_libdl=old).read_bytes()
        # LD_PRELOAD has no way to quote a space or a colon; the program starts in run/.
        awkward = re.search(r"[\s:,]", self.session.folder)
        self._preload = f"{'..' if awkward else self.session.folder}/lib/devprof-hooks.so"

    def _add_data(self) -> None:
        for given in map(Path, self.request.files):
            for path in sorted(given.rglob("*")) if given.is_dir() else [given]:
                if path.is_file():
                    self._files[f"run/{path.relative_to(given.parent)}"] = read_limited(path, 2 * GIB - 1, "data file")
            if ".so" in given.name:
                self.variables["LD_LIBRARY_PATH"] = f"{self.session.folder}/run:{self.session.folder}/lib"
        for word in self.request.arguments:
            on_host = self.request.argument_files.get(word)
            if on_host and not (word.startswith("/") and self.session.agent.select(word)):
                word = os.path.normpath(word)
                word = os.path.basename(word) if word.startswith(("/", "..")) else word
                self._files[f"run/{word}"] = read_limited(Path(on_host), 2 * GIB - 1, "data file")
            self._arguments.append(word)

    def data_fingerprints(self) -> dict[str, str]:
        data = {
            path.removeprefix("run/"): cache_key(data) for path, data in self._files.items() if path.startswith("run/")
        }
        return data | {case.name: case.fingerprint() for case in self.cases}

    def send(self, *cases: Case) -> list[list[str]]:
        """Deploys the program with the files of `cases`, and returns the arguments that name each one's."""
        files, arguments = dict(self._files), []
        for number, case in enumerate(cases):
            contents = case_files(case, self.context.survey)
            names = [f"{role}{number or ''}.npy" for role in ("input", "expected")][: len(contents)]
            files |= {f"run/{name}": data for name, data in zip(names, contents, strict=True)}
            arguments.append(names)
        self.task.current = "deploy"
        sent, before = deploy(self.session, files), self.result.transfer or Transfer()
        self.session.helper_bytes = 0
        total = {name: getattr(sent, name) + getattr(before, name) for name in Transfer.__struct_fields__}
        self.result = replace(
            self.result, transfer=Transfer(**total), run=RunFacts(arguments=(*self._arguments, *arguments[0]))
        )
        return arguments

    def context_for(self, case: Case) -> Context:
        return self.context._replace(checked=case.expected is not None or self.project is None)

    def execution(
        self,
        case: Case,
        arguments: list[str],
        folder: Path | None,
        *,
        dormant: bool = False,
        watched: bool = False,
        extra: Mapping[str, str] | None = None,
        repeats: int = 1,
    ) -> Execution:
        """With `watched`, RSS is read from outside; a program without hooks always is, unless `dormant`."""
        variables = self.variables | self.request.variables | dict(extra or {})
        variables |= {f"DEVPROF_{name.upper()}": output_path(self.session, name) for name in ("capture", "peak")}
        variables |= {"DEVPROF_HOOKS": "off" if dormant else "on", "DEVPROF_UNCHECKED": str(int(case.expected is None))}
        command = [*self._command, *self._arguments, *arguments]
        emulated = self.target.scheme == "qemu-user"
        if self._preload and not dormant:
            preload = " ".join(filter(None, [self._preload, variables.pop("LD_PRELOAD", "")]))
            if emulated:
                command[1:1] = ["-E", f"LD_PRELOAD={preload}"]
            else:
                variables["LD_PRELOAD"] = preload
        watched = not emulated and (watched or (bool(self.context.unhooked) and not dormant))
        return Execution(self.session, Launch(command, variables, self.request.timeout * repeats, watched), folder)

    def explained(self, error: DevprofError) -> DevprofError:
        board = self.result.board
        return self.session.explain(error, board.boot_id) if board and isinstance(error, LinkLost) else error

    def run(self, execution: Execution, doing: str) -> Evidence:
        self.task.stage("run", doing)
        return execution.run(self.result.board.boot_id if self.result.board else None)
