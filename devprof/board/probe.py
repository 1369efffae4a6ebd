"""Asks a board what it is and what it has."""

import json
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Sequence
from typing import IO, Literal, cast

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.text import decode_output
from devprof.board.agent.client import RemoteFile
from devprof.board.glibc import glibc_release
from devprof.board.headroom import memory_summary
from devprof.board.providers.virtual.identity import identity_in
from devprof.board.session import Session
from devprof.errors import InputError
from devprof.formats import elf
from devprof.formats.meminfo import available
from devprof.model import Board
from devprof.target.arch import SOFT_FLOAT, Abi, Isa, abi_of, cpu_features

# Those of glibc, musl and uClibc, by the ABI's name.
_LOADERS = {
    "x86_64": ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1", "/lib/ld64-uClibc.so.0"),
    "aarch64": ("/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1", "/lib/ld-uClibc.so.0"),
    "armhf": ("/lib/ld-linux-armhf.so.3", "/lib/ld-musl-armhf.so.1", "/lib/ld-uClibc.so.0"),
    "armel": ("/lib/ld-linux.so.3", "/lib/ld-musl-arm.so.1", "/lib/ld-uClibc.so.0"),
}
_DESCRIBING_FILES = (
    "/proc/cpuinfo",
    "/sys/kernel/mm/transparent_hugepage/enabled",
    "/sys/firmware/devicetree/base/compatible",
    "/proc/sys/kernel/osrelease",
    "/proc/sys/kernel/random/boot_id",
    "/proc/cmdline",
)
# A library's first bytes hold its build id, or at least its layout.
_FIRST_BYTES = 640
RUNTIME_LIBRARIES = {"libc.so.6": "GLIBC", "libstdc++.so.6": "GLIBCXX", "libgcc_s.so.1": "GCC", "libgomp.so.1": "GOMP"}


def _folders(isa: Isa, abi: Abi) -> list[str]:
    triplet = "arm-linux-gnueabi" if abi == SOFT_FLOAT else isa.triplet
    folders = [f"/lib/{triplet}", f"/usr/lib/{triplet}"]
    if isa.pointer_bytes == 8:
        folders += ["/lib64", "/usr/lib64"]
    return [*folders, "/lib", "/usr/lib", "/usr/local/lib"]


def is_part_of_loader(name: str, loader: str | None) -> bool:
    """Whether the library `name` is the loader itself. musl's loader is its C library too."""
    if loader is None:
        return False
    return name == posixpath.basename(loader) or ("musl" in loader and name.startswith("libc."))


class Libraries:
    """The board's shared libraries, found without ldd, which many boards lack."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._folders = _folders(session.isa, session.abi)
        self._found: dict[str, frozenset[str] | None] = {}
        # For each that was found, its path and what identifies that build.
        self._places: dict[str, tuple[str, str]] = {}
        # Each file that was looked for, with its size and first bytes if it is there.
        self._heads: dict[str, tuple[int, bytes] | None] = {}
        self._present: dict[str, bool] = {}

    def _look_at(self, paths: Iterable[str]) -> None:
        unknown = [path for path in dict.fromkeys(paths) if path not in self._heads]
        self._heads.update(zip(unknown, self._session.agent.heads(unknown, _FIRST_BYTES), strict=True))

    def _look_ahead(self, names: Iterable[str]) -> None:
        """Looks for libraries in the likeliest folders, in one round trip.

        A slow line has no bytes to spare for wrong guesses.
        """
        if self._session.agent.link.rate is None:
            self._look_at(posixpath.join(folder, name) for name in names for folder in self._folders[:2])

    def exists(self, path: str) -> bool:
        if path not in self._present:
            self._present[path] = self._session.agent.select(path) is not None
        return self._present[path]

    def versions(self, name: str, search_path: tuple[str, ...] = ()) -> frozenset[str] | None:
        """The symbol versions that the library defines; None if the board does not have it."""
        if self._found.get(name) is None and (name not in self._found or search_path):
            found = self._search([posixpath.join(folder, name) for folder in (*search_path, *self._folders)])
            if found is None:
                cache = self._session.agent.read("/etc/ld.so.cache", 1 << 18) or b""
                paths = re.findall(rb"\0(/[!-~]*/" + re.escape(name.encode()) + rb")(?=\0)", cache)
                found = self._search([decode_output(path) for path in paths])
            self._found[name] = found
        return self._found[name]

    def _search(self, paths: list[str]) -> frozenset[str] | None:
        agent = self._session.agent
        for path in paths:
            self._look_at([path])
            size, start = self._heads[path] or (0, b"")
            abi = abi_of(start)
            if abi is None or abi.isa != self._session.isa:
                continue
            if (folder := posixpath.dirname(path)) in self._folders:  # the next one is likely here too
                self._folders.sort(key=folder.__ne__)
            cached = cache_dir() / "libraries" / cache_key(path, size, start)
            self._places[posixpath.basename(path)] = path, cached.name
            try:
                return frozenset(json.loads(cached.read_bytes()))
            except (OSError, ValueError):
                agent.select(path)
                versions = elf.defined_versions(cast("IO[bytes]", RemoteFile(agent, size)), f"The board's {path}")
                write_atomically(cached, json.dumps(sorted(versions)).encode())
                return versions
        return None

    def unmet_needs(self, needs: elf.Needs) -> dict[str, str]:
        """Returns why the program cannot start on the board as it is, for each library that stands in the way."""
        if needs.loader and not self.exists(needs.loader):
            return {posixpath.basename(needs.loader): f"the board has no loader {needs.loader}"}
        found = {}
        self._look_ahead(name for name in needs.libraries if not is_part_of_loader(name, needs.loader))
        for name, wanted in needs.libraries.items():
            if is_part_of_loader(name, needs.loader):
                continue
            present = self.versions(name, tuple(folder for folder in needs.search_path if folder.startswith("/")))
            if present is None:
                found[name] = f"the board has no {name}"
            elif lacking := sorted(set(wanted) - present, key=elf.version_key):
                has = elf.newest(present, lacking[-1].rpartition("_")[0]) or "none of its kind"
                found[name] = f"the program needs {lacking[-1]}, and the board's {name} has {has}"
        return found

    def loader(self) -> str | None:
        return next((path for path in _LOADERS[self._session.abi.name] if self.exists(path)), None)

    def newest(self, name: str) -> str | None:
        """Returns a runtime library's newest symbol version: `present` if it has none, and None if it is missing."""
        versions = self.versions(name)
        if versions is None:
            return None
        return elf.newest(versions, RUNTIME_LIBRARIES[name]) or "present"

    def glibc(self) -> str | None:
        """Returns glibc's name and release; or, if it does not state that, the oldest release that has its symbols."""
        symbols = self.newest("libc.so.6")
        if symbols is None:
            return None
        if release := glibc_release(self._session.agent, *self._places["libc.so.6"]):
            return f"glibc {release}"
        if symbols.startswith("GLIBC_"):
            return f"glibc {symbols.removeprefix('GLIBC_')} or later"
        return symbols


def _emulation(session: Session, cpuinfo: str, device_tree: str) -> Literal["system", "user"] | None:
    if emulation := session.target.capabilities.emulation:
        return emulation
    if "QEMU" in cpuinfo or "dummy-virt" in device_tree:
        return "system"
    return None


def _c_library(libraries: Libraries, loader: str | None) -> str | None:
    if glibc := libraries.glibc():
        return glibc
    return next((name for name in ("musl", "uClibc") if name in (loader or "")), None)


def examine(session: Session, libraries: Libraries) -> Board:
    """Returns the facts about the board: its CPU, kernel, memory, C library and work folder."""
    agent = session.agent
    cpuinfo, huge_pages, device_tree, kernel, boot_id, command_line = agent.texts(_DESCRIBING_FILES, 4096)
    memory = memory_summary(session)
    huge = re.search(r"\[(\w+)\]", huge_pages)
    model = re.search(r"^(?:model name|Hardware|CPU part)\s*:\s*(.+)", cpuinfo, re.MULTILINE)
    space, loader, emulation = (
        agent.space(session.folder),
        libraries.loader(),
        _emulation(session, cpuinfo, device_tree),
    )
    return Board(
        abi=session.abi.name,
        kernel=kernel.strip(),
        cores=max(1, agent.cores),
        page_bytes=agent.page_bytes,
        transport=session.shell.kind,
        emulation=emulation,
        image=identity_in(command_line) if emulation == "system" else None,
        cpu=model[1] if model else None,
        cpu_features=() if emulation == "user" else cpu_features(cpuinfo),
        huge_pages=huge[1] if huge else None,
        memory_bytes=memory.get("MemTotal"),
        available_bytes=available(memory),
        cma_bytes=memory.get("CmaTotal"),
        cma_free_bytes=memory.get("CmaFree"),
        loader=loader,
        libc=_c_library(libraries, loader),
        work_folder=session.folder,
        work_free_bytes=space.free_bytes,
        work_in_ram=space.in_ram,
        boot_id=boot_id.strip() or None,
    )


def find_program(session: Session, name: str, search_path: str | None = None) -> str | None:
    """Returns a program's path on the board: in `search_path` or this machine's PATH, or else in a usual folder."""
    if session.target.capabilities.runs_on_host and "/" not in name and (found := shutil.which(name, path=search_path)):
        return os.path.abspath(found)
    folders = [folder for folder in (search_path or "").split(":") if folder.startswith("/")]
    folders += ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"]
    paths = dict.fromkeys(posixpath.join(folder, name) for folder in folders)
    return next((path for path in paths if session.agent.select(path, wanted=4)), None)


def installed_program(session: Session, name: str, other_names: Sequence[str] = ()) -> tuple[str, elf.Needs | None]:
    """Finds a program on the board by the first name that it has, and returns its path and its needs.

    A script has no needs of its own.
    """
    path = next(filter(None, (find_program(session, one) for one in (name, *other_names))), None)
    if path is None and other_names:
        names = " or ".join((name, *other_names))
        raise InputError(f"The board has no {names}.", "Install it there, or give your build with --engine-program.")
    selected = session.agent.select(path, wanted=4) if path else None
    if path is None or selected is None:
        raise InputError(f"The board has no program {name}.", "Give its full path on the board.")
    if selected[1] != b"\x7fELF":
        return path, None
    return path, elf.read_needs(cast("IO[bytes]", RemoteFile(session.agent, selected[0])), path)
