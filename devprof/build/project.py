"""Builds a project with its own Makefile, in a private copy, with the hooks linked in; or its library."""

import os
import re
import shlex
import shutil
import threading
from pathlib import Path

import msgspec

from devprof.base.deadline import Deadline
from devprof.base.files import file_sha256, write_atomically, write_file
from devprof.base.folders import cache_dir, cache_key
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.text import decode_output, strip_escapes
from devprof.base.tools import check_disk_space, find_make, run_tool
from devprof.build import firmware, mirror
from devprof.build.recipe import MakeProject, Recipe, Variant
from devprof.build.toolchain import Toolchain
from devprof.errors import BuildError
from devprof.formats.elf import needs_of
from devprof.model import Build, Code, Finding, Value

_COMPILED = "devprof: compiled"
_WANTS_STATIC = "devprof: the Makefile links statically"
_BUILD_SECONDS = 3600
_KEPT_OUTPUTS = 4
# Each build uses every core already.
_one_at_a_time = threading.Lock()

# Stands in for $(CXX) or $(CC). It drops -s, since the host needs the symbols.
_WRAPPER = """#!/bin/sh
link=yes output= previous= static=
for word do
  shift
  case $word in -s) continue ;; -c | -E | -S | -M | -MM) link= ;; -static | -static-pie) static=yes ;; esac
  [ "$previous" = -o ] && output=$word
  previous=$word
  set -- "$@" "$word"
done
[ -n "$output" ] || exec {compiler} {first} "$@" {flags}
[ -z "$link" ] || [ -z "$static" ] || {{ {if_static}; }}
[ -z "$link" ] || exec {compiler} {first} "$@" {flags} {link}
{compiler} {first} "$@" {flags} -MMD -MF "$output"{dependencies} && echo '{compiled}'
"""


class Built(Value, frozen=True, kw_only=True):
    build: Build
    findings: tuple[Finding, ...] = ()


def _build_folder(project: MakeProject, variant: Variant, toolchain: Toolchain) -> Path:
    key = cache_key(project.root, variant, toolchain.identity, firmware.header_version())
    return cache_dir() / "builds" / f"{variant.arch.name}-{key}"


class _Builder:
    def __init__(self, project: MakeProject, variant: Variant, toolchain: Toolchain, static: bool, task: Task) -> None:
        self.project, self.variant, self.toolchain, self.static, self.task = project, variant, toolchain, static, task
        self.folder = _build_folder(project, variant, toolchain)
        self.copy = self.folder / "project"
        self.log = self.folder / "build.log"
        self.compiled = 0

    def build(self) -> Built:
        recipe = self.project.recipe(self.variant)
        if any(re.fullmatch(r"-m(arch|cpu)=native", flag) for flag in self.toolchain.flags + recipe.flags):
            self.task.note("The build uses a `native` CPU flag, which describes this machine and not a board.")
        detailed = self.project.instrumented(self.variant, detailed=True)
        if self.variant.library:
            return Built(build=self._build(recipe, dict(detailed)))
        # Remembers that these very sources did not compile with the detailed hooks.
        refused = self.folder / f"refused-{cache_key(sorted(detailed.items()))}"
        if not refused.exists():
            try:
                return Built(build=self._build(recipe, dict(detailed)))
            except BuildError as error:
                if not any(name in error.message for name in detailed):
                    raise
                reason = error.message
        else:
            reason = refused.read_text()
        build = self._build(recipe, dict(self.project.instrumented(self.variant, detailed=False)))
        write_atomically(refused, reason.encode(errors="replace"))
        message = (
            "The source does not compile with the hooks' calls for each buffer and layer, so there is no "
            f"debug-info string, and buffers are matched by size. {reason.splitlines()[0]}"
        )
        return Built(build=build, findings=(Finding.of(Code.HOOKS_LIMITED, message),))

    def _build(self, recipe: Recipe, edited: dict[str, bytes]) -> Build:
        stamps = list(self.folder.glob("*.stamp"))
        mirror.synchronise(self.copy, {**self.project.files(), **edited}, stamps)
        stamp = self.folder / f"{'static' if self.static else 'dynamic'}-{firmware.version()}.stamp"
        if stamp.exists():
            build = msgspec.json.decode(stamp.read_bytes(), type=Build)
            if build.stripped_elf and os.path.exists(build.stripped_elf):
                return build
        self.task.stage("build", f"building {self.project.name} for {self.variant.arch.name}")
        mirror.make_folders(self.copy, self.project.root)
        waiting = Deadline(_BUILD_SECONDS)
        while not _one_at_a_time.acquire(timeout=waiting.slice):
            if waiting.passed:
                raise BuildError("Another build has not finished within an hour.", "Try again.")
        try:
            self._make(recipe)
        finally:
            _one_at_a_time.release()
        build = self._keep(recipe)
        write_atomically(stamp, msgspec.json.encode(build))
        return msgspec.structs.replace(build, compiled_files=self.compiled)

    def _static_link(self, compiler: str, first: str, *, asked_for: bool) -> str:
        """Returns what the wrapper does with a link that is static by the project's own choice.

        That needs other hooks.
        """
        if not asked_for:
            return f"echo '{_WANTS_STATIC}'; exit 1"
        link = [word for word in firmware.link_arguments(self.toolchain, static=True) if word != "-static"]
        return f'exec {compiler} {first} "$@" {shlex.join([*self.toolchain.flags, *link])}'

    def _hooks(self) -> list[str]:
        if self.variant.library:
            return []
        return firmware.link_arguments(self.toolchain, static=self.static or "-static" in self.toolchain.flags)

    def _write_wrappers(self, *, links_statically: bool) -> None:
        includes = [f"-I{firmware.source_folder() / name}" for name in ("project", "include")]
        first = ["-g", f"-fdebug-prefix-map={self.copy}={self.project.root}", *includes]
        for name, compiler in (("cxx", self.toolchain.cxx), ("cc", self.toolchain.cc)):
            script = _WRAPPER.format(
                compiler=shlex.join(compiler),
                first=shlex.join(first),
                flags=shlex.join(self.toolchain.flags),
                link=shlex.join(self._hooks()),
                if_static=self._static_link(shlex.join(compiler), shlex.join(first), asked_for=links_statically),
                dependencies=mirror.DEPENDENCIES,
                compiled=_COMPILED,
            )
            write_atomically(self.folder / "bin" / f"devprof-{name}", os.fsencode(script), 0o777)

    def _make(self, recipe: Recipe, *, links_statically: bool = False) -> None:
        self._write_wrappers(links_statically=links_statically)
        (self.copy / recipe.program).unlink(missing_ok=True)
        objects = [self.copy / Path(source).with_suffix(".o") for source in recipe.sources]
        total = self.compiled + sum(not path.exists() for path in objects)

        def count(line: str) -> None:
            if line.startswith(_COMPILED):
                self.compiled += 1
                self.task.advance(self.compiled, max(total, self.compiled), "files")

        # The wrappers are found through PATH, because make cannot quote a folder with a space in its name.
        environment = self.toolchain.environment
        environment |= {"PATH": f"{self.folder / 'bin'}{os.pathsep}{environment['PATH']}", "PWD": str(self.copy)}
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        command = [find_make(), jobs, "--output-sync", *recipe.arguments, "CXX=devprof-cxx", "CC=devprof-cc"]
        if self.variant.library == "static":
            command.append(f"AR={shlex.quote(self.toolchain.tool('ar'))}")
        done = run_tool(command, cwd=self.copy, env=environment, seconds=_BUILD_SECONDS, on_output=count)
        check_disk_space(done, self.copy)
        if _WANTS_STATIC in done.stdout and not links_statically:
            self._make(recipe, links_statically=True)
            return
        write_file(self.log, done.stdout.encode(errors="replace"))
        if done.returncode or not (self.copy / recipe.program).is_file():
            complaint = first_error(done.stdout, self.project.root)
            raise BuildError(f"The build failed: {complaint}", f"The whole log is in {self.log}")

    def _keep(self, recipe: Recipe) -> Build:
        """Moves the program to a folder of its own, where a later build cannot change it under a running job."""
        program = self.copy / recipe.program
        needs = None if self.variant.library else needs_of(program)
        if needs and not needs.has_hooks:
            raise BuildError(
                f"The Makefile links {recipe.program} without $(CXX), so the hooks are missing.", "Link with $(CXX)."
            )
        outputs = self.folder / "outputs"
        folder = outputs / file_sha256(program)[:16]
        (folder / "stripped").mkdir(parents=True, exist_ok=True)
        elf, stripped = program.replace(folder / program.name), folder / "stripped" / program.name
        if not stripped.exists():
            # An archive keeps its symbols, since it is yet to be linked.
            options = ["--strip-debug"] if self.variant.library == "static" else ["-R", ".comment"]
            self.toolchain.run([self.toolchain.tool("strip"), *options, "-o", program, elf], "strip the program")
            program.replace(stripped)
        for old in sorted(outputs.iterdir(), key=lambda path: path.stat().st_mtime)[:-_KEPT_OUTPUTS]:
            shutil.rmtree(old, ignore_errors=True)
        return Build(
            sha256=file_sha256(stripped),
            elf=str(elf),
            stripped_elf=str(stripped),
            compiler=self.toolchain.version,
            flags=recipe.flags + self.toolchain.flags,
            runtime="static" if needs and not needs.loader else "board",
            compiled_files=0,
            log=str(self.log),
        )


def _quote(complaint: str, root: Path) -> str:
    """Returns the user's own line that an error names. The compiler quotes the private copy, whose lines have moved."""
    if (place := re.match(r"(.+?):(\d+):", complaint)) and (root / place[1]).is_file():
        number = int(place[2])
        for line in decode_output((root / place[1]).read_bytes()).split("\n")[number - 1 : number]:
            return f"\n{number:5} | {line.strip()[:400]}"
    return ""


def first_error(log: str, root: Path) -> str:
    """Returns the first error of the compiler or linker, with the line of the project at `root` that it names."""
    lines = strip_escapes(log).splitlines()
    for pattern in (
        r"(?<!collect2): (fatal )?error\b|undefined reference|multiple definition|ld: cannot|Error: ",
        r"\*\*\*",
    ):
        for line in lines:
            if re.search(pattern, line):
                return line[:400] + _quote(line[:200], root)
    return "make left no program."


def build_project(
    project: MakeProject, variant: Variant, toolchain: Toolchain, task: Task, *, static: bool = False
) -> Built:
    """Builds a project in its private copy, or returns the last build if nothing has changed."""
    builder = _Builder(project, variant, toolchain, static, task)
    with locked(builder.folder / "lock", 2 * _BUILD_SECONDS):
        return builder.build()


def forget_builds(project: MakeProject, variant: Variant, toolchain: Toolchain) -> None:
    shutil.rmtree(_build_folder(project, variant, toolchain), ignore_errors=True)


def private_copy(project: MakeProject, variant: Variant, toolchain: Toolchain) -> Path:
    """Returns the folder in which make builds a project."""
    return _build_folder(project, variant, toolchain) / "project"


def reuse_objects(
    built: MakeProject, project: MakeProject, variant: Variant, toolchain: Toolchain, built_as: Variant | None = None
) -> None:
    """Starts the first build of a project from that of a similar one, so that only what differs is compiled.

    That one may have been `built_as` another variant, if its objects are compiled by the same commands.
    """
    source, folder = _build_folder(built, built_as or variant, toolchain), _build_folder(project, variant, toolchain)
    if source == folder:
        return
    forget_builds(project, variant, toolchain)
    with locked(source / "lock", 2 * _BUILD_SECONDS):
        if (source / "project").is_dir():
            mirror.duplicate(source / "project", folder / "project")
