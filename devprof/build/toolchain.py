"""Finds a target's compilers."""

import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from devprof.base.debug_log import log_command
from devprof.base.folders import cache_dir, cache_key
from devprof.base.tools import check_disk_space, find_tool, make_environment, run_tool
from devprof.errors import BuildError, InputError
from devprof.target import ToolchainSettings
from devprof.target.arch import Isa, host_arch


class Toolchain(NamedTuple):
    """A target's compilers. `cc` and `cxx` are whole commands. The user's `flags` go last on each command line."""

    isa: Isa
    cc: tuple[str, ...]
    cxx: tuple[str, ...]
    flags: tuple[str, ...]
    path: str
    version: str
    identity: str

    @property
    def environment(self) -> dict[str, str]:
        return make_environment(os.environ) | {"PATH": self.path}

    @property
    def sysroot(self) -> Path | None:
        """The sysroot that the target's file or its SDK gives."""
        given = [word.removeprefix("--sysroot=") for word in self.cc if word.startswith("--sysroot=")]
        return Path(given[-1]) if given else None

    def run(self, command: list[str | Path], what: str, cwd: Path | None = None) -> str:
        done = run_tool(command, env=self.environment, cwd=cwd)
        check_disk_space(done, cache_dir())
        if done.returncode:
            lines = done.stdout.strip().splitlines() or [f"exit status {done.returncode}"]
            reason = next((line for line in lines if "error" in line or "cannot" in line), lines[-1])
            raise BuildError(
                f"Cannot {what} with {self.cc[0]}: {reason}", "Check the target's toolchain and its sysroot."
            )
        return done.stdout

    def tool(self, name: str) -> str:
        """Returns the path of one of the binutils that belong to the compiler."""
        return _binutil(self, name)

    def library(self, name: str) -> Path | None:
        """The toolchain's own copy of a shared library."""
        path = Path(self.run([*self.cxx, f"-print-file-name={name}"], f"find {name}").strip())
        return path if path.is_absolute() and path.is_file() else None


@functools.cache
def _binutil(toolchain: Toolchain, name: str) -> str:
    beside = toolchain.cc[0].removesuffix("gcc") + name
    if toolchain.cc[0].endswith("-gcc") and os.access(beside, os.X_OK):
        return beside
    found = toolchain.run([*toolchain.cc, f"-print-prog-name={name}"], f"find {name}").strip()
    return find_tool(found, "binutils", toolchain.path)


def _source_sdk(script: str) -> dict[str, str]:
    if not os.path.isfile(script):
        raise InputError(f"The SDK environment file {script} does not exist.", "Correct sdk_env in the target file.")
    # The file gives up without setting anything when LD_LIBRARY_PATH is set.
    clean = {name: value for name, value in make_environment(os.environ).items() if name != "LD_LIBRARY_PATH"}
    shell = shutil.which("bash") or "sh"
    command = [shell, "-c", '. "$1" >&2 && exec env -0', "sh", script]
    log_command(command)
    try:
        done = subprocess.run(
            command,
            env=clean,
            capture_output=True,
            timeout=60,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise BuildError(f"{script} did not finish.", "Source it by hand to see why.") from error
    variables = dict(entry.split("=", 1) for entry in os.fsdecode(done.stdout).split("\0") if "=" in entry)
    if done.returncode or not {"CC", "CXX"} <= variables.keys():
        said = os.fsdecode(done.stderr).strip()[-200:]
        raise BuildError(f"{script} did not set CC and CXX. {said}".strip(), "Source it by hand to see why.")
    return variables


def _split(command: str) -> list[str]:
    try:
        words = [command] if os.path.isfile(command) else shlex.split(command)
    except ValueError:
        words = []
    if not words:
        raise InputError(f"{command!r} is not a compiler command.", "Correct the target's toolchain.")
    return words


class _Compilers(NamedTuple):
    """Two commands as they were given, and the PATH on which to look for them."""

    cc: list[str]
    cxx: list[str]
    path: str


def _c_compiler_beside(cxx: list[str]) -> list[str]:
    folder, name = os.path.split(cxx[0])
    name = name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")
    return [os.path.join(folder, name), *cxx[1:]]


def _named_compilers(settings: ToolchainSettings, usual_prefix: str) -> _Compilers:
    path = os.environ.get("PATH", os.defpath)
    if settings.sdk_env:
        variables = _source_sdk(settings.sdk_env)
        return _Compilers(_split(variables["CC"]), _split(variables["CXX"]), variables.get("PATH", path))
    if settings.cxx:
        cxx = _split(settings.cxx)
    elif settings.prefix is not None:
        cxx = [settings.prefix + "g++"]
    else:
        cxx = [usual_prefix + "g++"]
    if settings.cc:
        return _Compilers(_split(settings.cc), cxx, path)
    return _Compilers(_c_compiler_beside(cxx), cxx, path)


def _whole_command(words: list[str], settings: ToolchainSettings, package: str, path: str) -> tuple[str, ...]:
    """Returns a compiler's command with its full path and the sysroot."""
    try:
        command = (find_tool(words[0], package, path), *words[1:])
    except BuildError as error:
        if not (settings.prefix or settings.cxx or settings.cc or settings.sdk_env):
            raise
        hint = f"Correct the target's toolchain, or remove it and use Debian's. {error.hint}"
        raise BuildError(error.message, hint) from None
    if settings.sysroot:
        return (*command, f"--sysroot={settings.sysroot}")
    return command


@functools.cache
def find_toolchain(settings: ToolchainSettings, isa: Isa) -> Toolchain:
    if isa == host_arch().isa:
        prefix, package = "", "g++"
    else:
        prefix, package = isa.triplet + "-", isa.cross_package
    named = _named_compilers(settings, prefix)
    if settings.sysroot and not os.path.isdir(settings.sysroot):
        raise InputError(f"The sysroot {settings.sysroot} is not a folder.", "Correct it in the target file.")
    cxx = _whole_command(named.cxx, settings, package, named.path)
    cc = _whole_command(named.cc, settings, package, named.path)
    version = run_tool([cxx[0], "--version"], seconds=60).stdout.partition("\n")[0]
    stats = [(status.st_size, status.st_mtime_ns) for status in (os.stat(cc[0]), os.stat(cxx[0]))]
    return Toolchain(isa, cc, cxx, settings.flags, named.path, version, cache_key(cc, cxx, version, stats))
