"""Carries the libraries that a board lacks."""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from devprof.board.probe import Libraries
from devprof.build.toolchain import Toolchain
from devprof.errors import BoardError
from devprof.formats import elf
from devprof.target.arch import abi_of

# These are made for each other and for their loader, so they travel together.
_GLIBC = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|util|resolv|mvec)\.so")


class Carried(NamedTuple):
    """With a `loader`, the program is started through it and uses none of the board's libraries."""

    libraries: dict[str, Path]
    loader: str | None = None


def _find(name: str, program: Path, needs: elf.Needs, toolchain: Toolchain) -> Path | None:
    folders = [re.sub(r"\$\{?ORIGIN\}?", lambda _: str(program.parent), folder) for folder in needs.search_path]
    for folder in (*folders, str(program.parent)):
        if os.path.isfile(path := Path(folder, name)):
            with path.open("rb") as file:
                if abi_of(file.read(40)) == needs.abi:
                    return path
    return toolchain.library(name)


def carry(
    program: Path,
    needs: elf.Needs,
    reasons: dict[str, str],
    board: Libraries,
    toolchain: Toolchain,
    *,
    everything: bool = False,
) -> Carried:
    """`reasons` says why the board's own copy of each library will not do."""
    everything = everything or any(map(_GLIBC.match, reasons)) or posixpath.basename(needs.loader or "") in reasons
    loader = posixpath.basename(needs.loader) if everything and needs.loader else None
    waiting = [*filter(None, [loader]), *needs.libraries] if everything else list(reasons)
    carried: dict[str, Path] = {}
    for name in waiting:
        if name in carried:
            continue
        if "/" in name or (path := _find(name, program, needs, toolchain)) is None:
            why = "; ".join(reasons.values()) or "its libraries were to be carried"
            raise BoardError(
                f"The program cannot start: {why}, and the toolchain has no {name} to carry.",
                "Put the library beside the program, install it on the board, or link statically.",
            )
        carried[name] = path
        further = elf.needed_by_library(path)
        lacking = further if everything else board.shortfalls(needs._replace(libraries=further))
        if not everything and any(map(_GLIBC.match, lacking)):
            return carry(program, needs, reasons, board, toolchain, everything=True)
        waiting += lacking
    return Carried(carried, loader)


def emulator_root(needs: elf.Needs, toolchain: Toolchain) -> str:
    """The folder under which qemu-user finds the program's loader."""
    loader = toolchain.library(posixpath.basename(needs.loader or "")) if needs.loader else None
    for folder in loader.resolve().parents if loader else ():
        if os.path.exists(f"{folder}{needs.loader}"):
            return str(folder)
    return "/"
