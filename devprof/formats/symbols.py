"""The symbols and sections of an ELF file, by address."""

import bisect
import contextlib
import functools
import io
import itertools
import lzma
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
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
    """Symbols in the order of their addresses. A large library has very many, so a name is read only when asked for."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, int, int]] = []
        self._names = b""

    def add(self, entries: list[tuple[int, int, int]], names: bytes) -> None:
        """Adds symbols, each as its start, its end and the offset of its name in `names`."""
        if earlier := len(self._names):
            entries = [(start, end, earlier + name) for start, end, name in entries]
        self._entries, self._names = sorted(self._entries + entries), self._names + names

    def _symbol(self, start: int, end: int, name: int) -> Symbol:
        return Symbol(start, end, decode_output(self._names[name : self._names.find(b"\0", name)]))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Symbol]:
        return itertools.starmap(self._symbol, self._entries)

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


def _entries(file: Any, header: Any, wanted: int) -> list[tuple[int, int, int]]:
    """Returns the start, the end and the name's offset of each symbol of one type.

    pyelftools takes some 40 µs for each.
    """
    file.stream.seek(header["sh_offset"])
    data = file.stream.read(header["sh_size"] // (header["sh_entsize"] or 1) * header["sh_entsize"])
    if file.elfclass == 64:
        entries = struct.iter_unpack("<IB3xQQ", data)
        return [(at, at + size, name) for name, info, at, size in entries if info & 15 == wanted and size and at]
    mask = ~1 if wanted == _FUNCTION and file["e_machine"] == "EM_ARM" else ~0  # the low bit marks Thumb code
    entries = struct.iter_unpack("<IIIB3x", data)
    return [
        (at & mask, (at & mask) + size, name) for name, at, size, info in entries if info & 15 == wanted and size and at
    ]


def _add_symbols(table: SymbolTable, file: Any, header: Any) -> None:
    names = file.get_section(header["sh_link"]).data()
    table.functions.add(_entries(file, header, _FUNCTION), names)
    table.objects.add(_entries(file, header, _OBJECT), names)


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
