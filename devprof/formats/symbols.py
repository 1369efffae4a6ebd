"""The symbols and sections of an ELF file, by address."""

import bisect
import contextlib
import functools
import io
import itertools
import lzma
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from devprof.base.text import decode_output
from devprof.base.units import MIB
from devprof.errors import DevprofError
from devprof.formats import elf

_EXECUTABLE_SECTION = 4
_OBJECT, _FUNCTION = 1, 2
# The hooks keep no more of a build id than this.
_NOTE_HEADER_BYTES, _LONGEST_BUILD_ID = 16, 20
_MOST_MINI_DEBUG_INFO_BYTES = 256 * MIB
# A symbol's start, its end, and the offset of its name.
_Entry = tuple[int, int, int]


class Symbol(NamedTuple):
    """A symbol or a section. `name` is mangled, and `end` exclusive."""

    start: int
    end: int
    name: str


class Segment(NamedTuple):
    """A part of the file that is loaded at `address`."""

    offset: int
    size: int
    address: int


class DebugLink(NamedTuple):
    """The name of a stripped file's debug file, and the CRC-32 of its contents."""

    name: str
    crc: int


class AltLink(NamedTuple):
    """The path and the build id of the file into which dwz has moved what several debug files share."""

    path: str
    build_id: str


class Symbols:
    """The symbols of one type. A large library has very many, so they are read and sorted only when asked for."""

    def __init__(self) -> None:
        self._sources: list[Callable[[], list[_Entry]]] = []
        self._names = b""

    def add(self, read_entries: Callable[[int], list[_Entry]], names: bytes) -> None:
        """Adds a table. `read_entries` is given the offset at which its `names` lie among all."""
        self._sources.append(functools.partial(read_entries, len(self._names)))
        self._names += names

    @functools.cached_property
    def _entries(self) -> list[_Entry]:
        return sorted(itertools.chain.from_iterable(read() for read in self._sources))

    def _symbol(self, start: int, end: int, name: int) -> Symbol:
        return Symbol(start, end, decode_output(self._names[name : self._names.find(b"\0", name)]))

    @property
    def name_bytes(self) -> int:
        """The size of the tables of names, which tells how many symbols there are without reading them."""
        return len(self._names)

    def __iter__(self) -> Iterator[Symbol]:
        return itertools.starmap(self._symbol, self._entries)

    def of_size(self, least: int) -> list[Symbol]:
        """Returns the symbols of at least so many bytes, in the order of their addresses."""
        return [self._symbol(start, end, name) for start, end, name in self._entries if end - start >= least]

    def at(self, address: int) -> Symbol | None:
        """Returns the symbol in which an address lies. Of several names for it, that is the last in the alphabet."""
        after = bisect.bisect_left(self._entries, (address + 1,))
        if not after or address >= self._entries[after - 1][1]:
            return None
        first = bisect.bisect_left(self._entries, self._entries[after - 1][:2])
        return max(itertools.starmap(self._symbol, self._entries[first:after]))


@dataclass
class SymbolTable:
    """The symbols, sections and segments of one ELF file.

    `code` and `hooks` are sections. Unless it `is_whole`, it has the
    exported symbols alone, and those of its MiniDebugInfo. A separate debug file has no instructions.
    """

    machine: str = ""
    build_id: str = ""
    is_whole: bool = False
    has_instructions: bool = False
    has_dwarf: bool = False
    # Split DWARF has this table, and so has DWARF 5 from Clang.
    has_debug_addr: bool = False
    debug_link: DebugLink | None = None
    alt_link: AltLink | None = None
    functions: Symbols = field(default_factory=Symbols)
    objects: Symbols = field(default_factory=Symbols)
    code: list[Symbol] = field(default_factory=list)
    hooks: list[Symbol] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)

    def address_of(self, offset: int) -> int | None:
        for segment in self.segments:
            if 0 <= offset - segment.offset < segment.size:
                return segment.address + offset - segment.offset
        return None

    def offset_of(self, address: int) -> int | None:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        return None

    def function_at(self, address: int) -> Symbol | None:
        return self.functions.at(address)


def _read_entries(data: bytes, bits: int, wanted: int, mask: int, names_at: int) -> list[_Entry]:
    """Returns the symbols of one type in a table. pyelftools takes some 40 µs for each."""
    if bits == 64:
        entries = struct.iter_unpack("<IB3xQQ", data)
    else:
        entries = map(itemgetter(0, 3, 1, 2), struct.iter_unpack("<IIIB3x", data))
    return [
        (at & mask, (at & mask) + size, names_at + name)
        for name, info, at, size in entries
        if info & 15 == wanted and size and at
    ]


def _add_symbols(table: SymbolTable, file: Any, header: Any) -> None:
    names, data = file.get_section(header["sh_link"]).data(), elf.section_bytes(file, header)
    data = data[: len(data) - len(data) % file.structs.Elf_Sym.sizeof()]
    code_mask = ~1 if file["e_machine"] == "EM_ARM" else ~0  # the low bit marks Thumb code
    table.functions.add(functools.partial(_read_entries, data, file.elfclass, _FUNCTION, code_mask), names)
    table.objects.add(functools.partial(_read_entries, data, file.elfclass, _OBJECT, ~0), names)


def _add_mini_debug_info(table: SymbolTable, packed: bytes) -> None:
    """Adds the symbols of .gnu_debugdata, an xz-packed ELF file with the functions that are not exported."""
    with contextlib.suppress(lzma.LZMAError, DevprofError):
        unpacked = lzma.LZMADecompressor().decompress(packed, _MOST_MINI_DEBUG_INFO_BYTES)
        with elf.opened(io.BytesIO(unpacked), ".gnu_debugdata") as file:
            if header := elf.section_headers(file).get(".symtab"):
                _add_symbols(table, file, header)


def _add_links(table: SymbolTable, file: Any, sections: dict[str, Any]) -> None:
    if link := elf.section_bytes(file, sections.get(".gnu_debuglink")):
        table.debug_link = DebugLink(os.fsdecode(link.partition(b"\0")[0]), int.from_bytes(link[-4:], "little"))
    if link := elf.section_bytes(file, sections.get(".gnu_debugaltlink")):
        path, _, build_id = link.partition(b"\0")
        table.alt_link = AltLink(os.fsdecode(path), build_id[:_LONGEST_BUILD_ID].hex())


def file_version(path: Path) -> tuple[int, ...]:
    """Returns a value that changes whenever the file does."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ino


@functools.lru_cache(maxsize=32)
def _read_table(path: Path, version: object) -> SymbolTable:
    table = SymbolTable()
    with contextlib.suppress(DevprofError), path.open("rb") as stream, elf.opened(stream, str(path)) as file:
        for segment in elf.segment_headers(file):
            if segment["p_type"] == "PT_LOAD":
                table.segments.append(Segment(segment["p_offset"], segment["p_filesz"], segment["p_vaddr"]))
        sections = elf.section_headers(file)
        for name, header in sections.items():
            extent = Symbol(header["sh_addr"], header["sh_addr"] + header["sh_size"], name)
            if name.startswith("devprof_"):
                table.hooks.append(extent)
            elif header["sh_flags"] & _EXECUTABLE_SECTION:
                table.code.append(extent)
                table.has_instructions |= header["sh_type"] != "SHT_NOBITS"
        table.machine, table.is_whole = file["e_machine"], ".symtab" in sections
        table.has_dwarf = ".debug_info" in sections or ".zdebug_info" in sections
        table.has_debug_addr = ".debug_addr" in sections
        note = elf.section_bytes(file, sections.get(".note.gnu.build-id"))
        table.build_id = note[_NOTE_HEADER_BYTES:][:_LONGEST_BUILD_ID].hex()
        _add_links(table, file, sections)
        if header := sections.get(".symtab") or sections.get(".dynsym"):
            _add_symbols(table, file, header)
        if not table.is_whole and (packed := elf.section_bytes(file, sections.get(".gnu_debugdata"))):
            _add_mini_debug_info(table, packed)
    return table


def symbols_of(path: Path) -> SymbolTable:
    """Returns a file's symbol table, which is empty if the file cannot be read."""
    try:
        return _read_table(path, file_version(path))
    except (OSError, ValueError):
        return SymbolTable()


def variable_name(symbol: str) -> str:
    """The last identifier of a mangled variable's name: the one that its declaration has."""
    if not symbol.startswith("_Z"):
        return symbol
    name, rest = symbol, symbol.removeprefix("_Z")
    while rest := rest.lstrip("NLE"):
        digits = "".join(itertools.takewhile(str.isdecimal, rest))
        if not digits:
            break
        end = len(digits) + int(digits)
        name, rest = rest[len(digits) : end], rest[end:]
    return name
