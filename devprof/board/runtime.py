"""Carries the libraries that a board lacks."""

import os
import posixpath
import re
import resource
from pathlib import Path
from typing import NamedTuple

from devprof.base.units import GIB, MIB, size
from devprof.board.probe import Libraries, is_part_of_loader
from devprof.build.toolchain import Toolchain
from devprof.errors import BoardError, InputError
from devprof.formats import elf
from devprof.target.arch import SOFT_FLOAT, Abi, Isa, abi_of_file

# These are made for each other and for their loader, so they travel together.
_GLIBC = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|util|resolv|mvec)\.so")
# What qemu-user maps for itself.
_EMULATOR_BYTES = 300 * MIB
# Where Debian's packages for soft-float ARM put their libraries.
_SOFT_FLOAT_FOLDER = Path("/usr/arm-linux-gnueabi/lib")


class Carried(NamedTuple):
    """The libraries to send. With a `loader`, the program is started through it, and uses none of the board's."""

    libraries: dict[str, Path]
    loader: str | None = None


def _toolchain_library(name: str, abi: Abi, toolchain: Toolchain) -> Path | None:
    """Returns the toolchain's copy of a library, unless it is for another ABI. Soft-float ARM then gets Debian's."""
    path = toolchain.library(name)
    if path and abi_of_file(path) in (abi, None):
        return path
    if abi == SOFT_FLOAT and (_SOFT_FLOAT_FOLDER / name).is_file():
        return _SOFT_FLOAT_FOLDER / name
    return None


def _lacking_for_soft_float(name: str) -> InputError:
    return InputError(
        f"The program is built for soft-float ARM (armel), and neither the board nor this machine has {name} for that.",
        "Put it beside the program, or name the program's toolchain in the target file. Debian's libraries come with: "
        "apt-get install g++-arm-linux-gnueabi",
    )


def _find(name: str, program: Path, needs: elf.Needs, toolchain: Toolchain) -> Path | None:
    """Finds a library on the host: where the program looks, among the user's files, beside it, or in the toolchain."""
    if "/" in name:
        return None
    folders = [re.sub(r"\$\{?ORIGIN\}?", lambda _: str(program.parent), folder) for folder in needs.search_path]
    for folder in (*folders, *needs.host_folders, str(program.parent)):
        if os.path.isfile(path := Path(folder, name)) and abi_of_file(path) == needs.abi:
            return path
    return _toolchain_library(name, needs.abi, toolchain)


class _LibraryCollector:
    """Finds the host's copies of a program's libraries."""

    def __init__(self, program: Path, needs: elf.Needs, reasons: dict[str, str], toolchain: Toolchain) -> None:
        self._program, self._needs, self._reasons, self._toolchain = program, needs, reasons, toolchain

    def _require(self, name: str) -> Path:
        if path := _find(name, self._program, self._needs, self._toolchain):
            return path
        if self._needs.abi == SOFT_FLOAT:
            raise _lacking_for_soft_float(name)
        why = "; ".join(self._reasons.values()) or "its libraries were to be carried"
        raise BoardError(
            f"The program cannot start: {why}, and the toolchain has no {name} to carry.",
            "Put the library beside the program, install it on the board, or link statically.",
        )

    def lacking(self, board: Libraries) -> dict[str, Path] | None:
        """Returns the libraries that the board lacks, with those that they need.

        None if a part of glibc is among them.
        """
        waiting, found = list(self._reasons), dict[str, Path]()
        for name in waiting:
            if any(map(_GLIBC.match, waiting)):
                return None
            if name not in found:
                found[name] = self._require(name)
                waiting += board.unmet_needs(self._needs._replace(libraries=elf.needed_by_library(found[name])))
        return found

    def everything(self, loader: str) -> dict[str, Path]:
        waiting, found = [*self._needs.libraries], {loader: self._require(loader)}
        for name in waiting:
            if name not in found and not is_part_of_loader(name, loader):
                found[name] = self._require(name)
                waiting += elf.needed_by_library(found[name])
        return found


def carry(program: Path, needs: elf.Needs, reasons: dict[str, str], board: Libraries, toolchain: Toolchain) -> Carried:
    """Chooses the libraries to send with a program.

    `reasons` says why the board's own copy of each library will not do. With none, all are carried.
    """
    assert needs.loader
    loader, collector = posixpath.basename(needs.loader), _LibraryCollector(program, needs, reasons, toolchain)
    if reasons and loader not in reasons and (lacking := collector.lacking(board)):
        return Carried(lacking)
    libraries = collector.everything(loader)
    if "uClibc" in loader and b"--library-path" not in libraries[loader].read_bytes():
        raise InputError(
            f"uClibc cannot be carried to the board: its loader {loader} cannot be run as a program.",
            "Install the program's libraries on the board, link it statically, or build uClibc with "
            "LDSO_STANDALONE_SUPPORT.",
        )
    return Carried(libraries, loader)


def check_room_for_emulator(isa: Isa) -> None:
    """Refuses a limit on address space that is too low for qemu-user.

    qemu-user inherits devprof's limit, and its failure to start would look like the program's crash.
    """
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    least = _EMULATOR_BYTES
    if isa.pointer_bytes == 4:
        least += 4 * GIB  # it reserves every address that the program could have
    if limit != resource.RLIM_INFINITY and limit < least:
        raise InputError(
            f"qemu-user needs {size(least)} of addresses for {isa.machine}, and is limited to {size(limit)}.",
            "Raise the limit, with `ulimit -v`.",
        )


def emulator_root(needs: elf.Needs, toolchain: Toolchain) -> str:
    """The folder under which qemu-user finds the program's loader."""
    if needs.loader is None:
        return "/"
    name = posixpath.basename(needs.loader)
    loader = _toolchain_library(name, needs.abi, toolchain)
    if loader is None and needs.abi == SOFT_FLOAT and not os.path.exists(needs.loader):
        raise _lacking_for_soft_float(name)
    if loader is None:
        return "/"
    for folder in loader.resolve().parents:
        if os.path.exists(f"{folder}{needs.loader}"):
            return str(folder)
    return "/"
