"""Finds a target's Python, and asks it what it is."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from devprof.base.text import one_line
from devprof.base.tools import run_tool
from devprof.board import probe
from devprof.board.execute import run_helper
from devprof.board.interpreter import login_path
from devprof.board.session import Session
from devprof.build.wheels import Interpreter
from devprof.errors import InputError
from devprof.formats import elf
from devprof.model import Board

# It imports only what is built in, since a small board has little of the standard library.
_DESCRIBE = """import sys, posix, _frozen_importlib_external as importer
try:
    libc = posix.confstr("CS_GNU_LIBC_VERSION") or ""
except (AttributeError, OSError, ValueError):
    libc = ""
print("devprof:", ascii((sys.executable, sys.version_info[:3], sys.abiflags, importer.MAGIC_NUMBER.hex(), libc)))
"""
_SECONDS = 120
# In the spelling of wheels, by the board's ABI.
_MACHINES = {"armhf": "armv7l"}


def _missing(session: Session, name: str) -> InputError:
    capabilities = session.target.capabilities
    if capabilities.runs_on_host:
        return InputError(f"This machine has no {name}.", "Install it, or activate your virtual environment.")
    if name.startswith("/") or "." in name:
        hint = "To use the one that it has, put `python3 --` before the script in your command."
    elif session.target.virtual:
        hint = 'Stop it with `devprof board down`, or start it with packages = ["python3"] under [virtual] in its file.'
    else:
        hint = "Install Python there, name its folder with --env PATH=FOLDER, or use a virtual board: -t aarch64-neon"
    return InputError(f"The board has no {name}.", hint)


def _describe(session: Session, path: str) -> tuple[str, Sequence[int], str, str, str]:
    """Returns an interpreter's own path, its version, its ABI flags, its bytecode's number and its glibc."""
    command = [path, "-B", "-c", _DESCRIBE]
    if session.target.capabilities.runs_on_host:
        output = run_tool(command, seconds=_SECONDS).stdout  # a shim chooses by the user's folder and variables
    else:
        session.lock()
        output = run_helper(session, command, _SECONDS).output
    if found := re.search(r"^devprof: (\(.*\))$", output, re.MULTILINE):
        executable, version, flags, magic, libc = ast.literal_eval(found[1])
        return executable, version, flags, magic, libc
    raise InputError(
        f"{path} does not run as Python 3: {one_line(output[-300:]).strip()}", "Run it by hand to see why."
    )


def find_interpreter(session: Session, name: str, search_path: str | None) -> str:
    """Returns the path of an interpreter on the target, with its links kept: a virtual environment depends on them.

    `search_path` is the PATH that the user gave the job. Where there is no `python`, `python3` stands in.
    """
    for candidate in (name, "python3") if name == "python" else (name,):
        if path := probe.find_program(session, candidate, search_path or login_path(session)):
            # A shim, such as pyenv's, would be measured along with the application.
            is_shim = session.target.capabilities.runs_on_host and not elf.is_elf(Path(path))
            return _describe(session, path)[0] if is_shim else path
    raise _missing(session, name)


def examine_interpreter(session: Session, board: Board, path: str) -> Interpreter:
    """Returns what decides which wheels and which bytecode suit the interpreter at a path on the target."""
    _, (major, minor, micro), flags, magic, libc = _describe(session, path)
    glibc = re.fullmatch(r"glibc 2\.(\d+).*", libc)
    return Interpreter(
        version=(major, minor, micro),
        abi_flags=flags,
        magic=magic,
        machine=_MACHINES.get(board.abi, board.abi),
        glibc_minor=int(glibc[1]) if glibc else None,
        has_musl=not glibc and "musl" in (board.loader or ""),
    )
