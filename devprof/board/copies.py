"""Finds the host's copies of the files that a program had on the board."""

import os
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path

from devprof.board.session import Session
from devprof.board.stage import Staged
from devprof.build.toolchain import Toolchain
from devprof.capture.names import is_runtime_library
from devprof.capture.naming import HostCopies
from devprof.formats.symbols import symbols_of


def _sent_copies(path: str, session: Session, staged: Staged) -> Iterator[Path]:
    """Yields the host's files that may have been sent to `path` on the board.

    The kernel names a file by its real path, and on many boards /tmp is a link. So only the last name is matched.
    """
    _, is_inside, name = path.rpartition(f"/{posixpath.basename(session.folder)}/")
    if copy := staged.host_copies.get(posixpath.basename(path)):
        yield copy
    if is_inside and name in staged.files:
        yield staged.files[name].path
    if session.target.capabilities.runs_on_host:
        yield Path(path)


def _debug_files_beside(copy: Path, build_id: str) -> Iterator[Path]:
    for name in (f"{copy.name}.debug", f".debug/{copy.name}", f".debug/{copy.name}.debug"):
        yield copy.parent / name
    yield copy.parent / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def _installed_copies(path: str, build_id: str, toolchain: Toolchain) -> Iterator[Path]:
    """Yields the paths at which the sysroot, or this machine, may have the same build or its debug file."""
    for root in filter(None, (toolchain.sysroot, Path("/"))):
        yield root / path.lstrip("/")
        yield root / path.removeprefix("/usr").lstrip("/")
        if not is_runtime_library(path):
            yield root / "usr/lib/debug/.build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def host_copies(
    session: Session, toolchain: Toolchain, staged: Staged, weight_symbols: Collection[str] = ()
) -> HostCopies:
    def locate(path: str, build_id: str) -> list[Path]:
        """Returns the host's copies of a file.

        Another build would give wrong names, so a file that was not sent must prove itself by its build id.
        """
        found = list(_sent_copies(path, session, staged))
        if build_id.isalnum():
            found += _installed_copies(path, build_id, toolchain)
            found += [debug for copy in found for debug in _debug_files_beside(copy, build_id)]
        files = [file for file in dict.fromkeys(found) if os.path.isfile(file)]
        return [file for file in files if not build_id or symbols_of(file).build_id == build_id]

    return HostCopies(staged.file_name, locate, toolchain.tool, weight_symbols, staged.source_root)
