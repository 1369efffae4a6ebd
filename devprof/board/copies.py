"""Finds the host's copies of the files that a program had on the board."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from devprof.board.session import Session
from devprof.board.stage import Staged
from devprof.build.toolchain import Toolchain
from devprof.capture.names import is_runtime_library
from devprof.capture.naming import HostCopies
from devprof.formats.debug_files import DEBUG_FOLDER, by_build_id, debug_file_paths, is_linked_from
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


def _files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def find_copies(path: str, build_id: str, sent: Sequence[Path], sysroot: Path | None) -> list[Path]:
    """Returns the host's copies of the board's file at `path`, and after them its debug files.

    Another build would give wrong names, so a file that was not `sent` must prove itself: by its build id, or by the
    CRC in the debug link of one that was.
    """
    roots = [root for root in (sysroot, Path("/")) if root]
    # The runtimes' debug files are large, and their lines are not shown.
    debug_roots = [] if is_runtime_library(path) else roots
    if not build_id:
        copies = _files(sent)
        if copies and (own_id := symbols_of(copies[0]).build_id):
            return find_copies(path, own_id, copies, sysroot)
        places = _files(place for copy in copies for place in debug_file_paths(copy, debug_roots))
        return _files([*copies, *(place for place in places if is_linked_from(place, copies[0]))])
    copies = list(sent)
    if build_id.isalnum():
        copies += [root / inside.lstrip("/") for root in roots for inside in (path, path.removeprefix("/usr"))]
        folders = [*(root / DEBUG_FOLDER for root in debug_roots), *(copy.parent for copy in copies)]
        copies += [place for copy in copies for place in debug_file_paths(copy, debug_roots)]
        copies += [by_build_id(folder, build_id) for folder in folders]
    return [file for file in _files(copies) if symbols_of(file).build_id == build_id]


def host_copies(
    session: Session, toolchain: Toolchain, staged: Staged, weight_symbols: Collection[str] = ()
) -> HostCopies:
    def locate(path: str, build_id: str) -> list[Path]:
        return find_copies(path, build_id, list(_sent_copies(path, session, staged)), toolchain.sysroot)

    return HostCopies(staged.file_name, locate, toolchain.tool, weight_symbols, staged.source_root)
