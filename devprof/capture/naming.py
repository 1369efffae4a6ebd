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
from devprof.formats.binutils import SourceLine, ToolFinder, demangle, source_lines
from devprof.formats.symbols import symbols_of, variable_name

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


def _name_code(file: Path, offsets: set[int], copies: HostCopies, *, with_lines: bool) -> dict[int, CodeName]:
    table = symbols_of(file)
    addresses = {offset: address for offset in sorted(offsets) if (address := table.address_of(offset)) is not None}
    chains = source_lines(copies.find_tool, file, addresses.values()) if addresses and with_lines else {}
    symbols = {address: table.function_at(address) for address in addresses.values()}
    for address, chain in chains.items():
        if chain and symbols[address] is None:  # a stripped file, whose debug file has been found
            symbols[address] = chain[-1].symbol
    inlined = [line.symbol for chain in chains.values() for line in chain]
    readable = demangle(copies.find_tool, set(filter(None, [*symbols.values(), *inlined])))
    return {
        offset: CodeName(
            address=address,
            symbol=symbols[address],
            function=readable.get(symbols[address] or ""),
            frames=tuple(_frame(line, readable, copies.source_root) for line in chains.get(address, ())),
        )
        for offset, address in addresses.items()
    }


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
            code[path] = _name_code(file, offsets, copies, with_lines=not is_runtime_library(path))
    program = _program_file(records.all(ImageRecord), copies)
    return Names(code=code, program=_program_layout(program, copies) if program else None)
