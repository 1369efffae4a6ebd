"""What an ELF file needs in order to run, and what a library provides."""

import contextlib
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from devprof.errors import InputError
from devprof.target.arch import Abi, abi_of, abi_of_file

HOOKS_SECTION = "devprof_text"

# Libraries that have entry points of their own beside the malloc family.
OTHER_ALLOCATOR = re.compile(r"lib(jemalloc|tcmalloc|mimalloc)")

OwnHeap = Literal["sanitizer", "go", "allocator"]
_SANITIZER_LIBRARY = re.compile(r"lib(clang_rt\.)?(a|t|l|m|hwa)san")
_SANITIZER_SYMBOLS = (b"__asan_init", b"__tsan_init", b"__lsan_init", b"__msan_init", b"__hwasan_init")
# Allocators that are linked in under names of their own, as in Rust programs.
_ALLOCATOR_SYMBOLS = (b"_rjem_malloc", b"je_malloc", b"je_mallocx", b"mi_heap_malloc", b"rpmalloc", b"dlmalloc")


class Needs(NamedTuple):
    """What a program needs in order to run, and what stands in the way of hooking it.

    `libraries` maps each needed library to the symbol versions wanted from it. `own_heap` says what keeps the
    program's heap from malloc, if anything does. The host may have copies of its libraries in `host_folders`.
    """

    abi: Abi
    loader: str | None
    libraries: dict[str, tuple[str, ...]]
    search_path: tuple[str, ...]
    has_hooks: bool
    has_symbols: bool
    alignment: int
    own_heap: OwnHeap | None = None
    host_folders: tuple[str, ...] = ()

    def with_libraries(self, more: Mapping[str, tuple[str, ...]]) -> "Needs":
        libraries = dict(self.libraries)
        for name, versions in more.items():
            libraries[name] = tuple(dict.fromkeys((*libraries.get(name, ()), *versions)))
        return self._replace(libraries=libraries)


@contextlib.contextmanager
def opened(stream: IO[bytes], name: str) -> Iterator[Any]:
    """Yields an ELFFile. pyelftools raises many kinds of error on a damaged file; here they become one."""
    from elftools.common.exceptions import DWARFError, ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        yield ELFFile(stream)
    except (
        ELFError,
        DWARFError,
        ConstructError,
        struct.error,
        ValueError,
        LookupError,
        OverflowError,
        AssertionError,
    ) as error:
        raise InputError(f"{name} is a damaged ELF file: {error}.", "Copy or build it again.") from error


def _headers(elf: Any, layout: Any, table: str, count: int) -> list[Any]:
    """Reads a table of headers. pyelftools' own iterators also read hash tables, which is slow over a serial line."""
    elf.stream.seek(elf[f"e_{table}off"])
    size = elf[f"e_{table}entsize"]
    data = elf.stream.read(size * min(count, 4096))
    return [layout.parse(data[at : at + size]) for at in range(0, len(data), size or 1)]


def segment_headers(elf: Any) -> list[Any]:
    return _headers(elf, elf.structs.Elf_Phdr, "ph", elf.num_segments())


def section_headers(elf: Any) -> dict[str, Any]:
    headers = _headers(elf, elf.structs.Elf_Shdr, "sh", elf.num_sections())
    names = elf.get_section(elf.get_shstrndx()).data() if headers else b""
    return {names[header["sh_name"] :].partition(b"\0")[0].decode("latin-1"): header for header in headers}


def section_bytes(elf: Any, header: Any) -> bytes:
    """Returns a section as the file has it, or nothing if there is no header or the section takes no room there."""
    if header is None or header["sh_type"] == "SHT_NOBITS":
        return b""
    elf.stream.seek(header["sh_offset"])
    data: bytes = elf.stream.read(min(header["sh_size"], elf.stream_len))
    return data


def _sections(elf: Any, kind: str) -> list[Any]:
    headers = _headers(elf, elf.structs.Elf_Shdr, "sh", elf.num_sections())
    return [elf.get_section(index) for index, header in enumerate(headers) if header["sh_type"] == kind]


def _dynamic(elf: Any) -> tuple[dict[str, tuple[str, ...]], tuple[str, ...]]:
    """The needed libraries with their versions, and the folders in which the file wants them looked for."""
    libraries: dict[str, tuple[str, ...]] = {}
    search: list[str] = []
    for section in _sections(elf, "SHT_DYNAMIC"):
        for tag in section.iter_tags():
            if tag["d_tag"] == "DT_NEEDED":
                libraries[tag.needed] = ()
            search += (getattr(tag, "runpath", "") or getattr(tag, "rpath", "")).split(":")
    for section in _sections(elf, "SHT_GNU_verneed"):
        libraries |= {library.name: tuple(v.name for v in versions) for library, versions in section.iter_versions()}
    return libraries, tuple(filter(None, search))


def _own_heap(elf: Any, sections: dict[str, Any], libraries: Iterable[str], *, by_symbols: bool) -> OwnHeap | None:
    if any(map(_SANITIZER_LIBRARY.match, libraries)):
        return "sanitizer"
    if ".go.buildinfo" in sections or ".note.go.buildid" in sections:
        return "go"
    table = sections.get(".strtab") or sections.get(".dynstr")
    if table is None or not by_symbols:
        return None
    names = section_bytes(elf, table)
    if any(b"\0%s\0" % symbol in names for symbol in _SANITIZER_SYMBOLS):
        return "sanitizer"
    if not any(map(OTHER_ALLOCATOR.search, libraries)) and any(
        b"\0%s\0" % name in names for name in _ALLOCATOR_SYMBOLS
    ):
        return "allocator"
    return None


def read_needs(stream: IO[bytes], name: str, *, by_symbols: bool = False) -> Needs:
    """Reads what a program needs in order to run.

    `by_symbols` reads the names of all symbols too, which is slow over a serial line.
    """
    abi = abi_of(stream.read(40))
    if abi is None:
        raise InputError(f"{name} is not an ELF program.", "Give the linked program.")
    with opened(stream, name) as elf:
        if elf["e_type"] not in ("ET_EXEC", "ET_DYN") or not elf["e_entry"]:
            raise InputError(f"{name} is a library or an object file, not a program.", "Give the linked program.")
        segments, sections = segment_headers(elf), section_headers(elf)
        loaders = [elf.get_segment(i).get_interp_name() for i, h in enumerate(segments) if h["p_type"] == "PT_INTERP"]
        alignment = min((header["p_align"] for header in segments if header["p_type"] == "PT_LOAD"), default=0)
        libraries, search = _dynamic(elf)
        return Needs(
            abi=abi,
            loader=next(iter(loaders), None),
            libraries=libraries,
            search_path=search,
            has_hooks=HOOKS_SECTION in sections,
            has_symbols=".symtab" in sections or ".gnu_debugdata" in sections,
            alignment=alignment,
            own_heap=_own_heap(elf, sections, libraries, by_symbols=by_symbols),
        )


def is_elf(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        return abi_of_file(path) is not None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def needs_of(path: Path) -> Needs:
    try:
        with path.open("rb") as stream:
            return read_needs(stream, str(path), by_symbols=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def needed_by_library(path: Path) -> dict[str, tuple[str, ...]]:
    with path.open("rb") as stream, opened(stream, str(path)) as elf:
        return _dynamic(elf)[0]


def defined_versions(stream: IO[bytes], name: str) -> frozenset[str]:
    with opened(stream, name) as elf:
        sections = _sections(elf, "SHT_GNU_verdef")
        return frozenset(next(names).name for section in sections for _, names in section.iter_versions())


def version_key(version: str) -> tuple[int, ...]:
    """Returns a key that orders GLIBC_2.4 before GLIBC_2.34."""
    match = re.search(r"_(\d+(?:\.\d+)*)$", version)
    return tuple(map(int, match[1].split("."))) if match else ()


def newest(versions: frozenset[str] | tuple[str, ...], prefix: str) -> str | None:
    return max((v for v in versions if v.startswith(prefix + "_") and version_key(v)), key=version_key, default=None)
