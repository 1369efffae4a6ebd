"""The symbols and sections of an ELF file, by address."""

import bisect
import contextlib
import functools
import itertools
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from devprof.base.text import decode_output
from devprof.errors import DevprofError
from devprof.formats import elf

_EXECUTABLE_SECTION = 4
_OBJECT, _FUNCTION = 1, 2
# The hooks keep no more of a build id than this.
_NOTE_HEADER_BYTES, _LONGEST_BUILD_ID = 16, 20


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


@dataclass
class SymbolTable:
    """The symbols, sections and segments of one ELF file.

    `functions` and `objects` are sorted by address. `code` and `hooks` are sections. Unless it `is_whole`, it has the
    exported symbols alone. A separate debug file has no instructions.
    """

    machine: str = ""
    build_id: str = ""
    is_whole: bool = False
    has_instructions: bool = False
    functions: list[Symbol] = field(default_factory=list)
    objects: list[Symbol] = field(default_factory=list)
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
        index = bisect.bisect_right(self.functions, address, key=lambda symbol: symbol.start) - 1
        if index >= 0 and address < self.functions[index].end:
            return self.functions[index]
        return None


def _entries(file: Any, header: Any) -> Iterator[tuple[int, int, int, int]]:
    """Yields the name's offset, the type, the address and the size of each symbol.

    pyelftools takes some 40 µs for each.
    """
    file.stream.seek(header["sh_offset"])
    data = file.stream.read(header["sh_size"] // (header["sh_entsize"] or 1) * header["sh_entsize"])
    if file.elfclass == 64:
        for name, info, _, _, start, size in struct.iter_unpack("<IBBHQQ", data):
            yield name, info & 15, start, size
    else:
        for name, start, size, info, _, _ in struct.iter_unpack("<IIIBBH", data):
            yield name, info & 15, start, size


def _add_symbols(table: SymbolTable, file: Any, header: Any) -> None:
    names = file.get_section(header["sh_link"]).data()
    has_thumb_bit = file["e_machine"] == "EM_ARM"
    for name_offset, kind, start, size in _entries(file, header):
        if not size or not start or kind not in (_FUNCTION, _OBJECT):
            continue
        name = decode_output(names[name_offset : names.find(b"\0", name_offset)])
        if kind == _OBJECT:
            table.objects.append(Symbol(start, start + size, name))
            continue
        if has_thumb_bit:
            start &= ~1
        table.functions.append(Symbol(start, start + size, name))
    table.functions.sort()
    table.objects.sort()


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
        if header := sections.get(".note.gnu.build-id"):
            stream.seek(header["sh_offset"] + _NOTE_HEADER_BYTES)
            table.build_id = stream.read(min(header["sh_size"] - _NOTE_HEADER_BYTES, _LONGEST_BUILD_ID)).hex()
        if header := sections.get(".symtab") or sections.get(".dynsym"):
            _add_symbols(table, file, header)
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
