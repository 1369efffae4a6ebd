"""Finds out whether a program can use `--threads`, which for one that devprof did not build only sets a variable."""

import functools
import mmap
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from devprof.board import probe
from devprof.board.session import Session
from devprof.capture.metadata import JobMetadata
from devprof.engines.interface import Network
from devprof.formats import elf
from devprof.model import Code, Finding
from devprof.options.request import Request

_VARIABLE = "OMP_NUM_THREADS"
_OPENMP = re.compile(r"lib(g|i)?omp\d*[.-]")
# The C and C++ runtimes, which never read the variable.
_RUNTIME_LIBRARY = re.compile(r"ld-|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+|c\+\+|c\+\+abi|atomic)\.")
# Each names a way of reading the variable, or of handing it on to code that may.
_MARKERS = (_VARIABLE.encode(), b"execv", b"execl", b"posix_spawn", b"popen\0", b"system\0")


def _may_read_variable(needs: elf.Needs | None, holds: Callable[[bytes], bool]) -> bool:
    """Says whether a program may read the variable.

    A script has no `needs`. `holds` says whether the program's file has the given bytes in it.
    """
    if needs is None or not all(map(_RUNTIME_LIBRARY.match, needs.libraries)):
        return True
    if needs.loader is None:  # the C library's own code is in the file, and has many of the markers
        return holds(_VARIABLE.encode())
    return any(map(holds, (*_MARKERS, b"dlopen\0")))


def _host_file_holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(text) >= 0


def _with_threads_unused(metadata: JobMetadata, reason: str) -> JobMetadata:
    message = f"--threads changes nothing: it sets {_VARIABLE}, and {reason}."
    finding = Finding.of(Code.THREADS_UNUSED, message)
    return replace(metadata, heeds_threads=False, findings=(*metadata.findings, finding))


def _with_file_searched(metadata: JobMetadata, needs: elf.Needs | None, holds: Callable[[bytes], bool]) -> JobMetadata:
    if _may_read_variable(needs, holds):
        return metadata
    return _with_threads_unused(metadata, f"nothing in {metadata.program} reads that. Give the program its own option")


def with_use_of_threads(metadata: JobMetadata, network: Network, request: Request) -> JobMetadata:
    """Returns the metadata with whether the program uses the count of threads, as far as the host can tell."""
    if network.preparer.compiles or network.configure or request.project:
        return metadata
    needs = network.preparer.prebuilt
    if request.threads is None:  # OpenMP then takes every core
        links_openmp = needs is not None and any(map(_OPENMP.match, needs.libraries))
        return replace(metadata, heeds_threads=links_openmp and _VARIABLE not in request.variables)
    if request.variables.get(_VARIABLE, str(request.threads)) != str(request.threads):
        return _with_threads_unused(metadata, "--env gives that another value")
    if request.kind == "on-board":
        return metadata
    return _with_file_searched(metadata, needs, functools.partial(_host_file_holds, Path(request.path)))


def with_installed_use_of_threads(metadata: JobMetadata, request: Request, session: Session) -> JobMetadata:
    """Returns the metadata with whether a program that only the board has uses the count of threads."""
    if request.kind != "on-board" or request.python_folder is not None or not metadata.heeds_threads:
        return metadata
    path, needs = probe.installed_program(session, request.path)
    return _with_file_searched(metadata, needs, lambda text: session.agent.find(path, text) is not None)
