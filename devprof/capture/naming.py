"""Looks up the names for an execution's records, in the host's copies of the program's files."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.capture.evidence import Evidence
from devprof.capture.hooks import Capture
from devprof.capture.names import (
    CodeName,
    InlineFrame,
    Names,
    ProgramLayout,
    StaticObject,
    calling_instruction,
    is_runtime_library,
)
from devprof.capture.records import (
    CodeRecord,
    FaultRecord,
    FrameRecord,
    ImageRecord,
    Records,
    SiteRecord,
    UntaggedRecord,
    parse_records,
)
from devprof.capture.snapshot import image_name, program_name
from devprof.formats.binutils import InlineChains, SourceLine, ToolFinder, demangle, source_lines
from devprof.formats.symbols import SymbolTable, symbols_of, variable_name

_LARGE_OBJECT = 64 * KIB
# A snapshot may have megabytes of other records.
_WITH_ADDRESSES = re.compile(r"devprof: (?:start|code|image|site|untagged|fault|frame) .*")


class HostCopies(NamedTuple):
    """What the host has of a program. `locate` gives its copy of a file on the board, if there is one."""

    file_name: str
    locate: Callable[[str], Path | None]
    find_tool: ToolFinder
    weight_symbols: Collection[str] = ()
    source_root: Path | None = None


def _offsets_by_file(records: Records) -> dict[str, set[int]]:
    code = records.all(CodeRecord)
    callers = {
        record.caller
        for record in records.in_order
        if isinstance(record, SiteRecord | UntaggedRecord | FaultRecord | FrameRecord)
    }
    offsets: dict[str, set[int]] = defaultdict(set)
    for caller in callers:
        if place := calling_instruction(caller, code):
            offsets[place.path].add(place.offset)
    return offsets


def _frame(line: SourceLine, readable: dict[str, str], root: Path | None) -> InlineFrame:
    source = line.place
    if source and root:
        source = source.removeprefix(f"{root}/")
    return InlineFrame(function=readable.get(line.symbol or ""), source=source)


def _function_symbol(table: SymbolTable, address: int, chain: list[SourceLine]) -> str | None:
    if symbol := table.function_at(address):
        return symbol
    if chain:  # a stripped file, whose debug file has been found
        return chain[-1].symbol
    return None


def _name_addresses(file: Path, addresses: set[int], copies: HostCopies, *, with_lines: bool) -> dict[int, CodeName]:
    table = symbols_of(file)
    chains: InlineChains = {address: [] for address in addresses}
    if with_lines:
        chains = source_lines(copies.find_tool, file, addresses)
    symbols = {address: _function_symbol(table, address, chain) for address, chain in chains.items()}
    inlined = [line.symbol for chain in chains.values() for line in chain]
    readable = demangle(copies.find_tool, set(filter(None, [*symbols.values(), *inlined])))
    names = {}
    for address, symbol in symbols.items():
        frames = tuple(_frame(line, readable, copies.source_root) for line in chains[address])
        names[address] = CodeName(address=address, symbol=symbol, function=readable.get(symbol or ""), frames=frames)
    return names


def _name_offsets(file: Path, offsets: set[int], copies: HostCopies, *, with_lines: bool) -> dict[int, CodeName]:
    table, addresses = symbols_of(file), {}
    for offset in sorted(offsets):
        if (address := table.address_of(offset)) is not None:
            addresses[offset] = address
    if not addresses:
        return {}
    names = _name_addresses(file, set(addresses.values()), copies, with_lines=with_lines)
    return {offset: names[address] for offset, address in addresses.items()}


def _program_file(images: list[ImageRecord], copies: HostCopies) -> Path | None:
    name = program_name(images, copies.file_name)
    for image in images:
        if image_name(image) == name:
            return copies.locate(image.path)
    return None


def _program_layout(file: Path, copies: HostCopies) -> ProgramLayout | None:
    table = symbols_of(file)
    if not table.code:
        return None
    weight_symbols = frozenset(copies.weight_symbols)
    weights = {symbol for symbol in table.objects if weight_symbols and variable_name(symbol.name) in weight_symbols}
    notable = [symbol for symbol in table.objects if symbol in weights or symbol.end - symbol.start >= _LARGE_OBJECT]
    readable = demangle(copies.find_tool, [symbol.name for symbol in notable])
    return ProgramLayout(
        code=tuple((section.start, section.end) for section in table.code),
        hooks=tuple((section.start, section.end) for section in table.hooks),
        objects=tuple(
            StaticObject(start=symbol.start, end=symbol.end, name=readable[symbol.name], is_weights=symbol in weights)
            for symbol in notable
        ),
    )


def look_up_names(evidence: Evidence, copies: HostCopies) -> Names:
    snapshot = parse_records(_WITH_ADDRESSES.findall(evidence.snapshot))
    capture = Capture(parse_records(_WITH_ADDRESSES.findall(evidence.capture)))
    records = Records([*snapshot, *capture.in_order])
    code = {}
    for path, offsets in sorted(_offsets_by_file(records).items()):
        if file := copies.locate(path):
            # The runtimes' own lines would mean nothing to the user, and their debug files are large.
            code[path] = _name_offsets(file, offsets, copies, with_lines=not is_runtime_library(path))
    program = _program_file(records.all(ImageRecord), copies)
    return Names(code=code, program=_program_layout(program, copies) if program else None)
