"""Fetches the wheels that suit a target's Python with the host's pip, and keeps them unpacked and compiled."""

import importlib.util
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from devprof.base.folders import cache_dir, cache_key
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.text import listing, one_line
from devprof.base.tools import check_disk_space, run_tool
from devprof.build.requirements import identity
from devprof.errors import BuildError, InputError

# The analysis tells installed code from the user's own by this name.
SITE_PACKAGES = "site-packages"
# Followed by a folder. Files have other times on a board, and some in a wheel are not meant to compile.
COMPILE = (
    "-c",
    "import sys; del sys.path[0]; import compileall, py_compile, warnings; warnings.simplefilter('ignore'); "
    f"compileall.compile_dir(sys.argv[1], ddir='{SITE_PACKAGES}', quiet=2, "
    "invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)",
)
SECONDS = 3600
# pip has options for the target's tags, but would judge markers such as `platform_machine` by this machine.
_PIP_FOR_TARGET = """import sys
del sys.path[0]
import platform, runpy
machine, version = sys.argv.pop(1), sys.argv.pop(1)
platform.machine = lambda: machine
platform.python_version = lambda: version
platform.python_version_tuple = lambda: tuple(version.split("."))
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
# The older names of manylinux tags, by glibc's minor version.
_LEGACY_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_URL = re.compile(r"\b(?!file:)[\w+]+://(?:.*@)?([\w.-]*)\S*")


class Interpreter(NamedTuple):
    """A target's CPython. `magic` is the number of its bytecode, and `machine` is spelt as in a wheel's name."""

    version: tuple[int, int, int]
    abi_flags: str
    magic: str
    machine: str
    glibc_minor: int | None = None
    has_musl: bool = False

    @property
    def platforms(self) -> list[str]:
        """The platform tags of the wheels that it can load, the best first."""
        if self.has_musl:
            return [f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1)]
        if self.glibc_minor is None:
            return ["any"]
        names: list[str] = []
        for minor in range(self.glibc_minor, min(_LEGACY_TAGS) - 1, -1):
            names += filter(None, [f"manylinux_2_{minor}", _LEGACY_TAGS.get(minor)])
        return [f"{name}_{self.machine}" for name in (*names, "linux")]

    def __str__(self) -> str:
        libc = f"glibc 2.{self.glibc_minor}" if self.glibc_minor else "musl" if self.has_musl else "its C library"
        return f"Python {self.version[0]}.{self.version[1]} on {self.machine} with {libc}"


def _failure(output: str, requirements: Path, python: Interpreter) -> InputError | BuildError:
    """Returns the error for what pip printed. Of a URL it keeps only the host, since any other part may be secret."""
    output = _URL.sub(r"\1", output)
    if retry := re.search(r"WARNING: Retrying .* after connection broken by '(\w+)", output):
        return BuildError(
            f"pip cannot reach an index for {requirements}: {retry[1]}.", "Check the network, and pip's settings."
        )
    if wanted := re.search(r"No matching distribution found for (.+)|(\S+) is not a supported wheel", output):
        offered = re.search(r"\(from versions: (\d.*)\)", output)
        others = f" The latest that have one: {listing(offered[1].split(', ')[:-4:-1])}." if offered else ""
        return InputError(
            f"pip finds no wheel of {one_line(wanted[1] or wanted[2], 200)} for {python}.{others}",
            f"Check its name and version in {requirements}, and the index's login. Or build a wheel for the target and "
            "name its folder there with --find-links, or install the package on the board.",
        )
    said = " ".join(re.findall(r"(?i)\berror: (.*)", output)) or output.strip().rpartition("\n")[2]
    return InputError(f"pip cannot fetch what {requirements} asks for: {one_line(said, 600)}", "Correct that file.")


def _download(requirements: Path, python: Interpreter, folder: Path) -> list[Path]:
    """Downloads the wheels into a folder. pip knows the user's index, proxy and certificates."""
    version = ".".join(map(str, python.version))
    command = [sys.executable, "-c", _PIP_FOR_TARGET, python.machine, version, "download", "--no-input"]
    command += ["--disable-pip-version-check", "--only-binary=:all:", f"--python-version={version}"]
    command += ["--implementation=cp", f"--abi=cp{python.version[0]}{python.version[1]}{python.abi_flags}"]
    command += [f"--platform={platform}" for platform in python.platforms]
    done = run_tool([*command, "--dest", folder, "-r", requirements], seconds=SECONDS, cwd=requirements.parent)
    check_disk_space(done, folder.parent)
    if done.returncode:
        raise _failure(done.stdout, requirements, python)
    files = sorted(folder.glob("*"))
    if sources := [path.name for path in files if path.suffix != ".whl"]:
        raise InputError(f"{listing(sources)} is not a wheel.", "Make its wheel with `pip wheel`, and name that file.")
    return files


def _unpack(wheel: Path, folder: Path) -> None:
    """Installs a wheel's modules, libraries and metadata. Its commands and headers are left out."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            member.filename = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
            if member.filename and not member.is_dir() and not re.match(r"[^/]+\.data/", member.filename):
                os.chmod(archive.extract(member, folder), 0o644 | member.external_attr >> 16 & 0o111)


def _host_python(python: Interpreter) -> str | None:
    """Returns an interpreter on this machine with the same bytecode, which is the same on every architecture."""
    if importlib.util.MAGIC_NUMBER.hex() == python.magic:
        return sys.executable
    for path in filter(None, map(shutil.which, (f"python3.{python.version[1]}", "python3"))):
        ask = [path, "-I", "-c", "import importlib.util; print(importlib.util.MAGIC_NUMBER.hex())"]
        if run_tool(ask, seconds=60).stdout.strip() == python.magic:
            return path
    return None


def compile_here(host_python: str, folder: Path) -> None:
    """Compiles the modules of a folder with an interpreter on this machine."""
    # Without the user's variables, which could put the bytecode elsewhere or optimise it.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = run_tool([host_python, *COMPILE, folder], seconds=SECONDS, env=env | {"PYTHONHASHSEED": "0"})
    if done.returncode:
        raise BuildError(f"Cannot compile the requirements: {done.stdout.strip()[-200:]}", "Run `devprof clean`.")


def site_packages(
    requirements: Path, python: Interpreter, task: Task, compile_on_target: Callable[[Path], None]
) -> Path:
    """Returns a folder in the cache with all that a requirements file asks for, compiled.

    Otherwise a job would compile what it imports, which takes memory that an installed application does not take.
    `compile_on_target` adds the bytecode to a folder, if no Python on this machine can.
    """
    key = cache_key(python, identity(requirements))
    folder = cache_dir() / "wheels" / key / SITE_PACKAGES
    with locked(folder.with_name("lock")):
        if folder.exists():
            return folder
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            task.stage("build", f"fetching wheels for {python} (once)")
            draft = Path(scratch, SITE_PACKAGES)
            draft.mkdir()
            for wheel in _download(requirements, python, Path(scratch, "wheels")):
                _unpack(wheel, draft)
            task.stage("build", "compiling the requirements (once)")
            if host_python := _host_python(python):
                compile_here(host_python, draft)
            else:
                compile_on_target(draft)
            draft.rename(folder)
    return folder
