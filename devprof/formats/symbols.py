"""Names addresses in an ELF file: symbols at once, and source lines from only the units that are asked for."""

import bisect
import contextlib
import functools
import json
import os
import re
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.tools import run_tool
from devprof.base.units import MIB
from devprof.errors import DevprofError
from devprof.formats import elf

SYSTEM_HEADER = re.compile(r"/include/c\+\+/|^/usr/(lib|include)/|/usr/include/")
# pyelftools copies whole sections into memory.
_MOST_DEBUG_INFO = 96 * MIB
_EXECUTABLE = 4
_FUNCTION, _OBJECT = 2, 1


class Symbol(NamedTuple):
    start: int
    end: int
    name: str


class Layout(NamedTuple):
    """Sorted by address. Each of `segments` is a file offset, its length, and its address."""

    functions: list[Symbol]
    objects: list[Symbol]
    code: list[Symbol]
    hooks: list[Symbol]
    segments: list[tuple[int, int, int]]


def demangle(names: Sequence[str]) -> list[str]:
    tool = shutil.which("c++filt")
    mangled = sorted({name for name in names if re.fullmatch(r"_Z[\w.$]{1,4000}", name)})
    readable: dict[str, str] = {}
    for start in range(0, len(mangled) if tool else 0, 200):
        batch = mangled[start : start + 200]
        with contextlib.suppress(DevprofError):
            readable |= zip(batch, run_tool([str(tool), "-p", *batch]).stdout.splitlines(), strict=False)
    return [readable.get(name, name) for name in names]


def _symbols(file: Any, header: Any) -> Iterator[tuple[int, Symbol]]:
    """Unpacks the table whole: pyelftools takes some 40 µs for each entry."""
    names = file.get_section(header["sh_link"]).data()
    file.stream.seek(header["sh_offset"])
    data = file.stream.read(header["sh_size"] // (header["sh_entsize"] or 1) * header["sh_entsize"])
    wide, thumb = file.elfclass == 64, file["e_machine"] == "EM_ARM"
    for entry in struct.iter_unpack("<IBBHQQ" if wide else "<IIIBBH", data):
        name, info, start, size = (
            (entry[0], entry[1], entry[4], entry[5]) if wide else (entry[0], entry[3], entry[1], entry[2])
        )
        kind = info & 15
        if size and start and kind in (_FUNCTION, _OBJECT):
            start &= ~1 if thumb and kind == _FUNCTION else ~0
            yield kind, Symbol(start, start + size, names[name : names.find(b"\0", name)].decode(errors="replace"))


@functools.lru_cache(maxsize=32)
def _read_layout(path: Path, version: object) -> Layout:
    layout = Layout([], [], [], [], [])
    with contextlib.suppress(OSError, DevprofError), path.open("rb") as stream, elf.opened(stream, str(path)) as file:
        for segment in elf.segment_headers(file):
            if segment["p_type"] == "PT_LOAD":
                layout.segments.append((segment["p_offset"], segment["p_filesz"], segment["p_vaddr"]))
        sections = elf.section_headers(file)
        for name, header in sections.items():
            extent = Symbol(header["sh_addr"], header["sh_addr"] + header["sh_size"], name)
            if name.startswith("devprof_"):
                layout.hooks.append(extent)
            elif header["sh_flags"] & _EXECUTABLE:
                layout.code.append(extent)
        if table := sections.get(".symtab") or sections.get(".dynsym"):
            for kind, symbol in sorted(_symbols(file, table)):
                (layout.functions if kind == _FUNCTION else layout.objects).append(symbol)
    return layout


def _version(path: Path) -> tuple[int, int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        status = path.stat()
        return (status.st_size, status.st_mtime_ns, status.st_ino) if path.is_file() else None
    return None


def layout_of(path: Path) -> Layout:
    version = _version(path)
    return _read_layout(path, version) if version else Layout([], [], [], [], [])


def address_of(layout: Layout, offset: int) -> int | None:
    return next(
        (address + offset - start for start, size, address in layout.segments if 0 <= offset - start < size), None
    )


def function_at(layout: Layout, address: int) -> str | None:
    index = bisect.bisect_right(layout.functions, address, key=lambda symbol: symbol.start) - 1
    return layout.functions[index].name if index >= 0 and address < layout.functions[index].end else None


class _Unit:
    """One compilation unit's line table and inlined calls."""

    def __init__(self, dwarf: Any, unit: Any) -> None:
        self._dwarf, self._unit = dwarf, unit
        self._program = dwarf.line_program_for_CU(unit)
        self._rows: list[tuple[int, int, int, int]] = []
        previous, removed = None, False
        for entry in self._program.get_entries() if self._program else ():
            if (state := entry.state) is None:
                continue
            # The rows of a function that the linker dropped stay behind, at address 0.
            removed = state.address == 0 if previous is None else removed
            if previous and not removed and state.address > previous.address:
                self._rows.append((previous.address, state.address, previous.file, previous.line))
            previous = None if state.end_sequence else state

    def _place(self, file: int, line: int) -> str:
        """Indexes start at 0 from version 5 of the line table, whatever the unit's own version."""
        first = 0 if self._program["version"] >= 5 else 1
        entry = self._program["file_entry"][file - first]
        folder = self._program["include_directory"][entry.dir_index - first] if entry.dir_index else b""
        return f"{os.path.normpath(os.fsdecode(os.path.join(folder, entry.name)))}:{line}"

    def covers(self, die: Any, address: int) -> bool:
        attributes = die.attributes
        if "DW_AT_high_pc" in attributes:
            low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
            return bool(low and low <= address < high.value + (0 if "addr" in high.form else low))
        if "DW_AT_ranges" not in attributes:
            return False
        base = getattr(self._unit.get_top_DIE().attributes.get("DW_AT_low_pc"), "value", 0)
        for entry in self._dwarf.range_lists().get_range_list_at_offset(attributes["DW_AT_ranges"].value, self._unit):
            if hasattr(entry, "base_address"):
                base = entry.base_address
            elif entry.begin_offset <= address - (0 if entry.is_absolute else base) < entry.end_offset:
                return True
        return False

    def _callers(self, parent: Any, address: int) -> list[str]:
        """Where each inlined call around `address` was made, innermost first."""
        for die in parent.iter_children():
            if die.tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine", "DW_TAG_lexical_block") and self.covers(
                die, address
            ):
                file, line = (die.attributes.get(f"DW_AT_call_{key}") for key in ("file", "line"))
                return self._callers(die, address) + ([self._place(file.value, line.value)] if file and line else [])
        return []

    def source(self, address: int) -> str | None:
        """The innermost line that is not in a system header."""
        place = next((self._place(file, line) for start, end, file, line in self._rows if start <= address < end), None)
        if place and SYSTEM_HEADER.search(place):
            callers = self._callers(self._unit.get_top_DIE(), address)
            return next((caller for caller in callers if not SYSTEM_HEADER.search(caller)), place)
        return place


def _look_up_sources(path: Path, addresses: list[int], found: dict[str, str | None]) -> None:
    with path.open("rb") as stream, elf.opened(stream, str(path)) as file:
        info = elf.section_headers(file).get(".debug_info")
        if info is None or info["sh_size"] > _MOST_DEBUG_INFO:
            return
        dwarf = file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        ranges = dwarf.get_aranges()
        unit_at: Callable[[int], _Unit] = functools.cache(lambda offset: _Unit(dwarf, dwarf.get_CU_at(offset)))
        for address in addresses:
            if ranges and ranges.entries:
                offsets = [
                    entry.info_offset
                    for entry in ranges.entries
                    if entry.begin_addr and 0 <= address - entry.begin_addr < entry.length
                ]
            else:  # Clang leaves the index out
                offsets = [unit.cu_offset for unit in dwarf.iter_CUs()][:50]
            found[str(address)] = next(filter(None, (unit_at(offset).source(address) for offset in offsets)), None)


def sources_of(path: Path, addresses: list[int]) -> dict[int, str | None]:
    """`file:line` for each address. Decoding is slow, so the answers are cached."""
    cache = cache_dir() / "lines" / cache_key(path, _version(path))
    found: dict[str, str | None] = {}
    with contextlib.suppress(OSError, ValueError):
        found = json.loads(cache.read_bytes())
    if missing := [address for address in addresses if str(address) not in found]:
        found |= dict.fromkeys(map(str, missing))
        with contextlib.suppress(OSError, DevprofError, AttributeError, TypeError, NotImplementedError):
            _look_up_sources(path, missing, found)
        with contextlib.suppress(OSError):
            write_atomically(cache, json.dumps(found).encode())
    return {address: found[str(address)] for address in addresses}
