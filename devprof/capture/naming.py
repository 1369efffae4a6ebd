"""Looks up the names for an execution's records, in the host's copies of the program's files."""

import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from devprof import __version__
from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.units import KIB
from devprof.capture import older_formats
from devprof.capture.ending_records import EndingRecord
from devprof.capture.evidence import Evidence
from devprof.capture.hooks import Capture
from devprof.capture.names import (
    CodeName,
    InlineFrame,
    Names,
    ProgramLayout,
    StaticObject,
    calling_instruction,
    is_hooks_library,
    is_runtime_library,
    is_shared_library,
)
from devprof.capture.parsing import Records, parse_stream
from devprof.capture.profiles import Profile, read_profiles
from devprof.capture.records import (
    CodeRecord,
    FaultRecord,
    ImageRecord,
    OverrunCallRecord,
    UntaggedRecord,
)
from devprof.capture.snapshot import image_name, program_name
from devprof.formats.binutils import InlineChains, SourceLine, ToolFinder, demangle, find_symbolizer, source_lines
from devprof.formats.calls import CALL_BYTES, called_address, end_of_call
from devprof.formats.debug_files import DebugInfo, best_for_names, debug_info
from devprof.formats.symbols import SymbolTable, symbols_of, variable_name

_LARGE_OBJECT = 64 * KIB
# What a compiler adds to the name of a function's copy or part.
_CLONE_SUFFIX = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|localalias|\d+))+$")


class HostCopies(NamedTuple):
    """The host's copies of a program's files, and the tools that read them.

    `locate` gives the copies and debug files of a file on the board, from the path there and the build id, if known.
    """

    file_name: str
    locate: Callable[[str, str], list[Path]]
    find_tool: ToolFinder
    weight_symbols: Collection[str] = ()
    source_root: Path | None = None


def _offsets_by_file(records: Records) -> dict[str, set[int]]:
    """Returns the offsets of the calls that records give as single addresses, by the path of their file."""
    code = records.all(CodeRecord)
    with_callers = records.all(UntaggedRecord) + records.all(FaultRecord) + records.all(OverrunCallRecord)
    callers = {record.caller for record in with_callers if record.caller}
    callers.update(*older_formats.return_addresses(records).values())
    offsets: dict[str, set[int]] = defaultdict(set)
    for caller in callers:
        if place := calling_instruction(caller, code):
            offsets[place.path].add(place.offset)
    for ending in records.all(EndingRecord):
        if ending.path:
            offsets[ending.path].add(ending.offset)
    return offsets


def _frame(line: SourceLine, readable: dict[str, str], root: Path | None) -> InlineFrame:
    source = line.place
    if source and root:
        source = source.removeprefix(f"{root}/")
    return InlineFrame(function=readable.get(line.symbol or ""), source=source)


def _plain_symbol(symbol: str | None) -> str | None:
    return _CLONE_SUFFIX.sub("", symbol) if symbol else None


def _function_symbol(table: SymbolTable, address: int, chain: list[SourceLine]) -> str | None:
    if symbol := table.function_at(address):
        return _plain_symbol(symbol.name)
    if chain:  # a stripped file, whose debug file has been found
        return chain[-1].symbol
    return None


def _read_names(
    table: SymbolTable, info: DebugInfo | None, addresses: Sequence[int], copies: HostCopies
) -> dict[int, CodeName]:
    chains: InlineChains = {address: [] for address in addresses}
    if info:
        for address, chain in source_lines(copies.find_tool, info, addresses).items():
            chains[address] = [line._replace(symbol=_plain_symbol(line.symbol)) for line in chain]
    symbols = {address: _function_symbol(table, address, chain) for address, chain in chains.items()}
    inlined = [line.symbol for chain in chains.values() for line in chain]
    readable = demangle(copies.find_tool, set(filter(None, [*symbols.values(), *inlined])))
    names = {}
    for address, symbol in symbols.items():
        function = table.function_at(address)
        names[address] = CodeName(
            address=address,
            symbol=symbol,
            function=readable.get(symbol or ""),
            frames=tuple(_frame(line, readable, copies.source_root) for line in chains[address]),
            extent=(function.start, function.end) if function else None,
            in_hooks=any(section.start <= address < section.end for section in table.hooks),
            has_split_dwarf=info is not None and info.is_split,
        )
    return names


def _lacked_a_tool(names: Collection[CodeName], *, has_lines: bool) -> bool:
    """Says whether names look as they do without c++filt or addr2line, either of which may yet be installed."""
    mangled = [name for name in names if (name.symbol or "").startswith("_Z")]
    if mangled and all(name.function == name.symbol for name in mangled):
        return True
    return has_lines and not any(name.frames for name in names)


def _name_addresses(
    files: list[Path], addresses: set[int], copies: HostCopies, *, with_lines: bool
) -> dict[int, CodeName]:
    """Returns the name of each address in a build. They are slow to read, so they are cached by its build id."""
    file = best_for_names(files)
    table, info = symbols_of(file), debug_info(files, copies.locate) if with_lines else None
    # A stripped copy has the same build id, and so has every build whose makefile gives a fixed one.
    build = table.build_id or file, (status := file.stat()).st_size, status.st_mtime_ns
    readers = info and table.has_dwarf and (info.alt_file, find_symbolizer())
    cache = cache_dir() / "names" / cache_key(__version__, build, readers, copies.source_root)
    known: dict[int, CodeName] = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(cache.read_bytes(), type=dict[int, CodeName])
    if missing := sorted(addresses - known.keys()):
        known |= _read_names(table, info, missing, copies)
        # A .dwo file that is missing may yet come back.
        if not (info and info.is_split) and not _lacked_a_tool(known.values(), has_lines=bool(readers)):
            with contextlib.suppress(OSError, UnicodeError):
                write_atomically(cache, msgspec.msgpack.encode(known))
    return {address: known[address] for address in addresses}


def _called_addresses(files: list[Path], return_addresses: set[int]) -> dict[int, int]:
    """Returns the target of each direct call, by its return address, if one of the files has the instructions."""
    file = next((file for file in files if symbols_of(file).has_instructions), None)
    if file is None:
        return {}
    table, called = symbols_of(file), {}
    with file.open("rb") as stream:
        for address in return_addresses:
            offset = table.offset_of(end_of_call(table.machine, address) - CALL_BYTES)
            code = os.pread(stream.fileno(), CALL_BYTES, offset) if offset is not None else b""
            target = called_address(table.machine, code, address)
            if target is not None and table.offset_of(target) is not None:
                called[address] = target
    return called


def _starts_a_function(name: CodeName) -> bool:
    if name.extent:
        return name.extent[0] == name.address
    return bool(name.frames)


def _name_calls(files: list[Path], return_addresses: set[int], copies: HostCopies, path: str) -> dict[int, CodeName]:
    machine = symbols_of(files[0]).machine
    instructions = {address: end_of_call(machine, address) - 1 for address in return_addresses}
    called = _called_addresses(files, return_addresses)
    wanted = {*instructions.values(), *called.values()}
    names = _name_addresses(files, wanted, copies, with_lines=not is_runtime_library(path))
    calls = {address: names[instruction] for address, instruction in instructions.items()}
    for address, target in called.items():
        if _starts_a_function(names[target]):
            calls[address] = replace(calls[address], callee=names[target])
    return calls


def _names_of_calls(profiles: Iterable[Profile], copies: HostCopies) -> dict[str, dict[int, CodeName]]:
    addresses: dict[tuple[str, str], set[int]] = defaultdict(set)
    for profile in profiles:
        for call in set(itertools.chain.from_iterable(profile.calls.values())):
            if call.file and not is_hooks_library(call.file.path):
                addresses[call.file.path, call.file.build_id].add(call.address)
    return {
        path: _name_calls(files, wanted, copies, path)
        for (path, build_id), wanted in sorted(addresses.items())
        if (files := copies.locate(path, build_id))
    }


def _name_offsets(files: list[Path], offsets: set[int], copies: HostCopies, *, with_lines: bool) -> dict[int, CodeName]:
    table, addresses = symbols_of(files[0]), {}
    for offset in sorted(offsets):
        if (address := table.address_of(offset)) is not None:
            addresses[offset] = address
    if not addresses:
        return {}
    names = _name_addresses(files, set(addresses.values()), copies, with_lines=with_lines)
    return {offset: names[address] for offset, address in addresses.items()}


def _best_copy(path: str, copies: HostCopies) -> Path | None:
    """Returns the host's copy of a file, or its debug file if it has been stripped."""
    files = copies.locate(path, "")
    return best_for_names(files) if files else None


def _program_file(images: list[ImageRecord], copies: HostCopies) -> Path | None:
    name = program_name(images, copies.file_name)
    return next((_best_copy(image.path, copies) for image in images if image_name(image) == name), None)


def _library_weights(images: list[ImageRecord], copies: HostCopies) -> dict[str, tuple[StaticObject, ...]]:
    program, found = program_name(images, copies.file_name), {}
    for image in images if copies.weight_symbols else ():
        if image_name(image) == program or is_runtime_library(image.path) or is_hooks_library(image.path):
            continue
        file = _best_copy(image.path, copies)
        layout = _program_layout(file, copies) if file else None
        if layout and (weights := tuple(item for item in layout.objects if item.is_weights)):
            found[image.path] = weights
    return found


def _program_layout(file: Path, copies: HostCopies) -> ProgramLayout | None:
    table = symbols_of(file)
    if not table.code:
        return None
    weight_symbols = frozenset(copies.weight_symbols)
    objects = table.objects.of_size(1 if weight_symbols else _LARGE_OBJECT)
    weights = {symbol for symbol in objects if variable_name(symbol.name) in weight_symbols}
    notable = [symbol for symbol in objects if symbol in weights or symbol.end - symbol.start >= _LARGE_OBJECT]
    readable = demangle(copies.find_tool, [symbol.name for symbol in notable])
    return ProgramLayout(
        code=tuple((section.start, section.end) for section in table.code),
        hooks=tuple((section.start, section.end) for section in table.hooks),
        objects=tuple(
            StaticObject(start=symbol.start, end=symbol.end, name=readable[symbol.name], is_weights=symbol in weights)
            for symbol in notable
        ),
    )


def _other_programs(further_snapshots: str, copies: HostCopies) -> dict[str, ProgramLayout]:
    images = Records(parse_stream(further_snapshots)).all(ImageRecord)
    paths = {image.path for image in images if not is_shared_library(image_name(image))}
    files = {path: file for path in sorted(paths) if (file := _best_copy(path, copies))}
    return {path: layout for path, file in files.items() if (layout := _program_layout(file, copies))}


def look_up_names(evidence: Evidence, copies: HostCopies) -> Names:
    """Returns the names of all the code and data that the evidence points at."""
    capture = Capture.parse(evidence.capture)
    records = Records([*parse_stream(evidence.snapshot), *capture.in_order, *parse_stream(evidence.endings)])
    code = {}
    for path, offsets in sorted(_offsets_by_file(records).items()):
        if files := copies.locate(path, ""):
            # The runtimes' own lines would mean nothing to the user, and their debug files are large.
            code[path] = _name_offsets(files, offsets, copies, with_lines=not is_runtime_library(path))
    program = _program_file(records.all(ImageRecord), copies)
    calls = _names_of_calls(read_profiles(evidence.stacks, capture).values(), copies)
    return Names(
        code=code,
        calls=calls,
        program=_program_layout(program, copies) if program else None,
        programs=_other_programs(evidence.further_snapshots, copies),
        library_weights=_library_weights(records.all(ImageRecord), copies),
    )
