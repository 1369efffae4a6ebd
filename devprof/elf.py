"""What an ELF file needs in order to run, and what a library provides."""

import contextlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from devprof.arch import Abi, abi_of
from devprof.errors import InputError

HOOKS_SECTION = "devprof_text"


class Needs(NamedTuple):
    """`libraries` maps each needed library to the symbol versions wanted from it."""

    abi: Abi
    loader: str | None
    libraries: dict[str, tuple[str, ...]]
    search_path: tuple[str, ...]
    has_hooks: bool
    alignment: int


@contextlib.contextmanager
def opened(stream: IO[bytes], name: str) -> Iterator[Any]:
    """An ELFFile. pyelftools raises many kinds of error on a damaged file; here they become one."""
    from elftools.common.exceptions import DWARFError, ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        yield ELFFile(stream)
    except (ELFError, DWARFError, ConstructError, struct.error, ValueError, LookupError, OverflowError, AssertionError) as error:
        raise InputError(f"{name} is a damaged ELF file: {error}.", "Copy or build it again.") from error


def _sections(elf: Any, kind: str) -> Iterator[Any]:
    """Reads headers alone until one fits: making every section would read symbol and hash tables too."""
    for index in range(elf.num_sections()):
        if elf._get_section_header(index)["sh_type"] == kind:
            yield elf.get_section(index)


def read_needs(stream: IO[bytes], name: str) -> Needs:
    abi = abi_of(stream.read(40))
    if abi is None:
        raise InputError(f"{name} is neither a project folder nor an ELF program.", "For a script, measure its interpreter: --on-board /bin/sh -- SCRIPT")
    with opened(stream, name) as elf:
        if elf["e_type"] not in ("ET_EXEC", "ET_DYN") or not elf["e_entry"]:
            raise InputError(f"{name} is a library or an object file, not a program.", "Give the linked program.")
        segments = [elf._get_segment_header(index) for index in range(elf.num_segments())]
        loader, libraries, search = None, dict[str, tuple[str, ...]](), list[str]()
        for index, header in enumerate(segments):
            if header["p_type"] == "PT_INTERP":
                loader = elf.get_segment(index).get_interp_name()
            elif header["p_type"] == "PT_DYNAMIC":
                for tag in elf.get_segment(index).iter_tags():
                    if tag["d_tag"] == "DT_NEEDED":
                        libraries[tag.needed] = ()
                    search += (getattr(tag, "runpath", "") or getattr(tag, "rpath", "")).split(":")
        for section in _sections(elf, "SHT_GNU_verneed"):
            for library, versions in section.iter_versions():
                libraries[library.name] = tuple(version.name for version in versions)
        names = elf.get_section(elf.get_shstrndx()).data() if elf.num_sections() else b""
        alignment = min((header["p_align"] for header in segments if header["p_type"] == "PT_LOAD"), default=0)
        return Needs(abi, loader, libraries, tuple(filter(None, search)), HOOKS_SECTION.encode() in names, alignment)


def needs_of(path: Path) -> Needs:
    try:
        with path.open("rb") as stream:
            return read_needs(stream, str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def needed_by_library(path: Path) -> dict[str, tuple[str, ...]]:
    with path.open("rb") as stream, opened(stream, str(path)) as elf:
        tags = [tag for section in _sections(elf, "SHT_DYNAMIC") for tag in section.iter_tags("DT_NEEDED")]
        needed: dict[str, tuple[str, ...]] = {tag.needed: () for tag in tags}
        for section in _sections(elf, "SHT_GNU_verneed"):
            needed |= {library.name: tuple(v.name for v in versions) for library, versions in section.iter_versions()}
        return needed


def defined_versions(stream: IO[bytes], name: str) -> frozenset[str]:
    with opened(stream, name) as elf:
        sections = list(_sections(elf, "SHT_GNU_verdef"))
        return frozenset(next(names).name for section in sections for _, names in section.iter_versions())


def version_key(version: str) -> tuple[int, ...]:
    """Orders GLIBC_2.4 before GLIBC_2.34."""
    match = re.search(r"_(\d+(?:\.\d+)*)$", version)
    return tuple(map(int, match[1].split("."))) if match else ()


def newest(versions: frozenset[str] | tuple[str, ...], prefix: str) -> str | None:
    return max((v for v in versions if v.startswith(prefix + "_") and version_key(v)), key=version_key, default=None)
