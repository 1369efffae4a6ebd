"""Finds the files over which a program's debug information is spread, in the places where gdb looks."""

import contextlib
import functools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from devprof.base.units import MIB
from devprof.errors import DevprofError
from devprof.formats import elf
from devprof.formats.symbols import file_version, symbols_of

DEBUG_FOLDER = "usr/lib/debug"


class DebugInfo(NamedTuple):
    """The `file` with a program's DWARF, and the other files that it needs.

    `alt_file` is the one that dwz made. If the DWARF `is_split`, the rest of it is in .dwo files at the paths that
    `file` gives, or in `split_files`: a .dwp package, or .dwo files that were moved along with the program.
    """

    file: Path
    alt_file: Path | None = None
    is_split: bool = False
    split_files: tuple[Path, ...] = ()


def by_build_id(folder: Path, build_id: str) -> Path:
    """Returns the path that a debug file has in the .build-id tree of a folder."""
    return folder / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def debug_file_paths(copy: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yields the paths at which a file's debug file may be: beside it, and in the debug folder of each root."""
    link = symbols_of(copy).debug_link
    for file in dict.fromkeys((copy, Path(os.path.realpath(copy)))):
        folders = [file.parent, file.parent / ".debug"]
        for root in roots:
            inside = file.parent.relative_to(root if file.is_relative_to(root) else file.anchor)
            folders.append(root / DEBUG_FOLDER / inside)
        names = [*([link.name] if link else []), f"{file.name}.debug", file.name]
        yield from (folder / name for folder in folders for name in names)


@functools.lru_cache(maxsize=32)
def _crc(path: Path, version: object) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(MIB):
            crc = zlib.crc32(block, crc)
    return crc


def is_linked_from(candidate: Path, copy: Path) -> bool:
    """Says whether a file has the name and the CRC that the debug link of `copy` gives."""
    link = symbols_of(copy).debug_link
    if link is None or candidate.name != link.name:
        return False
    try:
        return _crc(candidate, file_version(candidate)) == link.crc
    except OSError:
        return False


def best_for_names(files: Sequence[Path]) -> Path:
    """Returns the one of a build's copies and debug files that names most."""

    def worth(file: Path) -> tuple[bool, bool, int]:
        table = symbols_of(file)
        return table.has_dwarf, table.is_whole, table.functions.name_bytes

    return max(files, key=worth)


@functools.lru_cache(maxsize=32)
def _dwo_names(path: Path, version: object) -> tuple[str, ...]:
    """Returns the .dwo files that a file names."""
    with contextlib.suppress(DevprofError, OSError, zlib.error), path.open("rb") as stream:
        with elf.opened(stream, str(path)) as file:
            strings = file.get_section_by_name(".debug_str")
            before_each = strings.data().split(b".dwo\0")[:-1] if strings else []
        return tuple(os.fsdecode(text.rpartition(b"\0")[2]) + ".dwo" for text in before_each)
    return ()


def _split_files(files: Sequence[Path], dwo_names: Sequence[str]) -> tuple[Path, ...]:
    real = [Path(os.path.realpath(file)) for file in files]
    paths = [file.with_name(f"{file.name}.dwp") for file in (*files, *real)]
    for folder in dict.fromkeys(file.parent for file in real):
        paths += [folder / path for name in dwo_names for path in (name, os.path.basename(name))]
    return tuple(filter(os.path.isfile, dict.fromkeys(paths)))


def _alt_file(file: Path, locate: Callable[[str, str], list[Path]]) -> Path | None:
    link = symbols_of(file).alt_link
    if link is None:
        return None
    real = Path(os.path.realpath(file))
    # An absolute path starts from the root of the tree into which the debug files were unpacked.
    paths = [real.parent / link.path, real.with_name(os.path.basename(link.path) or real.name)]
    paths += [path for up in real.parents for path in (up / link.path.lstrip("/"), by_build_id(up, link.build_id))]
    found = [*filter(os.path.isfile, paths), *locate(link.path, link.build_id)]
    return next((path for path in found if symbols_of(path).build_id == link.build_id), None)


def debug_info(files: Sequence[Path], locate: Callable[[str, str], list[Path]]) -> DebugInfo:
    """Returns the debug information of a build, given its copies and debug files.

    `locate` gives the host's copies of a file on the board, from its path there and its build id.
    """
    file = best_for_names(files)
    dwo_names = _dwo_names(file, file_version(file)) if symbols_of(file).has_debug_addr else ()
    split_files = _split_files(files, dwo_names) if dwo_names else ()
    return DebugInfo(file, _alt_file(file, locate), bool(dwo_names), split_files)
