"""Whether a job's count of threads means anything. To a program that devprof did not make, it is only a variable."""

import functools
import mmap
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from devprof.board import probe
from devprof.board.session import Session
from devprof.capture.metadata import Facts
from devprof.engines.interface import Network
from devprof.formats import elf
from devprof.model import Finding
from devprof.options.request import Request

_VARIABLE = "OMP_NUM_THREADS"
_OPENMP = re.compile(r"lib(g|i)?omp\d*[.-]")
_IGNORES_IT = re.compile(r"ld-|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+|c\+\+|c\+\+abi|atomic)\.")
# Each names a way of reading the variable, or of handing it on to code that may.
_SIGNS = (_VARIABLE.encode(), b"execv", b"execl", b"posix_spawn", b"popen\0", b"system\0")


def _may_read_it(needs: elf.Needs | None, holds: Callable[[bytes], bool]) -> bool:
    """A script has no `needs`. `holds` says whether the program's file has those bytes in it."""
    if needs is None or not all(map(_IGNORES_IT.match, needs.libraries)):
        return True
    if needs.loader is None:  # the C library's own code is in the file, and has many of the signs
        return holds(_VARIABLE.encode())
    return any(map(holds, (*_SIGNS, b"dlopen\0")))


def _host_file_holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(text) >= 0


def _unused(facts: Facts, reason: str) -> Facts:
    message = f"--threads changes nothing: it sets {_VARIABLE}, and {reason}."
    finding = Finding(code="threads-unused", severity="warning", message=message)
    return replace(facts, heeds_threads=False, findings=(*facts.findings, finding))


def _judged(facts: Facts, needs: elf.Needs | None, holds: Callable[[bytes], bool]) -> Facts:
    if _may_read_it(needs, holds):
        return facts
    return _unused(facts, f"nothing in {facts.program} reads that. Give the program its own option")


def with_use_of_threads(facts: Facts, network: Network, request: Request) -> Facts:
    """All that can be told on the host."""
    if network.preparer.compiles or network.configure or request.project:
        return facts
    needs = network.preparer.prebuilt
    if request.threads is None:  # OpenMP then takes every core
        links_openmp = needs is not None and any(map(_OPENMP.match, needs.libraries))
        return replace(facts, heeds_threads=links_openmp and _VARIABLE not in request.variables)
    if request.variables.get(_VARIABLE, str(request.threads)) != str(request.threads):
        return _unused(facts, "--env gives that another value")
    if request.kind == "on-board":
        return facts
    return _judged(facts, needs, functools.partial(_host_file_holds, Path(request.path)))


def with_installed_use_of_threads(facts: Facts, request: Request, session: Session) -> Facts:
    """For a program that only the board has."""
    if request.kind != "on-board" or not facts.heeds_threads:
        return facts
    path, needs = probe.installed_program(session, request.path)
    return _judged(facts, needs, lambda text: session.agent.find(path, text) is not None)
