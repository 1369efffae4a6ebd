"""Source lines, inlined frames and demangled names, from a toolchain's addr2line and c++filt.

addr2line cannot read split DWARF, loses inlined functions in Clang's DWARF 5, and knows no form that is newer than
itself. llvm-symbolizer reads those, but not the files of dwz.
"""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from devprof.base.tools import run_tool
from devprof.errors import DevprofError
from devprof.formats.debug_files import DebugInfo
from devprof.formats.symbols import symbols_of

# Gives the path of one of the toolchain's programs.
ToolFinder = Callable[[str], str]

_ANSWER = re.compile(
    r"(?:0x(?P<address>[0-9a-f]+):| \(inlined by\)) (?P<symbol>.+?) at (?P<file>.+):(?P<line>\d+|\?)"
    r"(?: \(discriminator \d+\))?"
)
_MANGLED = re.compile(r"_Z[\w.$]{1,4000}")
# Within the kernel's limit on arguments, even for the longest names.
_NAMES_AT_ONCE = 400
# Debian's packages of one release add its number to the name. The first with JSON output is 13.
_SYMBOLIZERS = ("llvm-symbolizer", *(f"llvm-symbolizer-{release}" for release in range(30, 12, -1)))


class SourceLine(NamedTuple):
    """A line in the function `symbol`, which is mangled. `place` is `file:line`, or None if that is not known."""

    symbol: str | None
    place: str | None


# For each address: its own line, and then the call of each function that was inlined around it.
InlineChains = dict[int, list[SourceLine]]


class _SymbolizedFrame(msgspec.Struct, rename="pascal"):
    """A frame as llvm-symbolizer gives it. `start_line` is that of the function, and 0 if DWARF does not have that."""

    function_name: str
    file_name: str
    line: int
    start_line: int


class _SymbolizedAddress(msgspec.Struct, rename="pascal"):
    address: str
    symbol: list[_SymbolizedFrame] = []


def _place(file: str, line: int) -> str | None:
    return f"{os.path.normpath(file)}:{line}" if line and file not in ("", "??") else None


def parse_addr2line(output: str) -> InlineChains:
    """Reads what `addr2line -afip` prints. An address that it knows nothing of is left out."""
    chains: InlineChains = {}
    chain: list[SourceLine] = []
    for text in output.splitlines():
        answer = _ANSWER.fullmatch(text)
        if answer is None:
            continue
        if answer["address"]:
            chain = chains[int(answer["address"], 16)] = []
        place = _place(answer["file"], int(answer["line"].replace("?", "0")))
        chain.append(SourceLine(None if answer["symbol"] == "??" else answer["symbol"], place))
    # Without debug information it names the nearest symbol below, however far away that is.
    return {address: chain for address, chain in chains.items() if any(line.place for line in chain)}


def _parse_symbolizer(output: str, *, is_split: bool) -> InlineChains:
    """Reads what `llvm-symbolizer --output-style=JSON` prints. An address that it knows nothing of is left out.

    So is one whose .dwo file it lacks. It then has only the innermost line, which may be any inlined function's.
    """
    answers: list[_SymbolizedAddress] = []
    for text in output.splitlines():
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):  # a warning
            answers += msgspec.json.decode(text, type=list[_SymbolizedAddress])
    chains: InlineChains = {}
    for answer in answers:
        chain = [
            SourceLine(frame.function_name or None, _place(frame.file_name, frame.line)) for frame in answer.symbol
        ]
        has_function = len(chain) > 1 or any(frame.start_line for frame in answer.symbol)
        if any(line.place for line in chain) and (has_function or not is_split):
            chains[int(answer.address, 16)] = chain
    return chains


def _run(find_tool: ToolFinder, name: str, *arguments: str | Path, folder: Path | None = None) -> str:
    """Returns a tool's output, or nothing if it is missing or fails: names are not worth a failed measurement."""
    # LLVM's tools would ask these servers for debug files.
    environment = os.environ | {"DEBUGINFOD_URLS": "", "LC_ALL": "C"}
    try:
        return run_tool([find_tool(name), *arguments], env=environment, cwd=folder).stdout
    except DevprofError:
        return ""


@contextlib.contextmanager
def _beside_its_alt_file(info: DebugInfo) -> Iterator[Path]:
    """Yields a path to the debug file from which addr2line finds the file of dwz.

    It knows no sysroot, and takes even an absolute link from the debug file's folder.
    """
    link = symbols_of(info.file).alt_link
    if link is None or info.alt_file is None:
        yield info.file.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="devprof-") as scratch:
        folder = Path(scratch, *["down"] * link.path.count(".."))  # so that the link stays inside
        for path, file in ((folder / "debug-file", info.file), (folder / link.path.lstrip("/"), info.alt_file)):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(file.absolute())
        yield folder / "debug-file"


def _ask_addr2line(find_tool: ToolFinder, info: DebugInfo, addresses: Sequence[int]) -> InlineChains:
    with _beside_its_alt_file(info) as path:
        return parse_addr2line(_run(find_tool, "addr2line", "-afip", "-e", path, *map(hex, addresses)))


@functools.cache
def find_symbolizer() -> str | None:
    """Returns the path of llvm-symbolizer, which reads every architecture, or None if it is not installed."""
    return next(filter(None, map(shutil.which, _SYMBOLIZERS)), None)


def _ask_symbolizer(info: DebugInfo, addresses: Sequence[int]) -> InlineChains:
    """Asks with the .dwo files where they were built, and then with each of the others while addresses are left."""
    found: InlineChains = {}
    symbolizer, path = find_symbolizer(), info.file.absolute()
    for more in ((), *((f"--dwp={file.absolute()}",) for file in info.split_files)):
        left = [hex(address) for address in addresses if address not in found]
        if symbolizer is None or not left:
            break
        options = ("--output-style=JSON", "--no-demangle", f"--obj={path}", *more)
        found |= _parse_symbolizer(_run(str, symbolizer, *options, *left, folder=path.parent), is_split=info.is_split)
    return found


def source_lines(find_tool: ToolFinder, info: DebugInfo, addresses: Sequence[int]) -> InlineChains:
    """Returns the source lines of those addresses in a file that have any."""
    table = symbols_of(info.file)
    if not table.has_dwarf:
        return {}
    if info.is_split:
        return _ask_symbolizer(info, addresses)
    if table.has_debug_addr and not table.alt_link:
        return _ask_symbolizer(info, addresses) or _ask_addr2line(find_tool, info, addresses)
    return _ask_addr2line(find_tool, info, addresses) or _ask_symbolizer(info, addresses)


def demangle(find_tool: ToolFinder, symbols: Collection[str]) -> dict[str, str]:
    """Returns each symbol's readable name, without parameters. addr2line keeps those, and cannot name data."""
    readable = {symbol: symbol for symbol in symbols}
    mangled = sorted(filter(_MANGLED.fullmatch, readable))
    for start in range(0, len(mangled), _NAMES_AT_ONCE):
        batch = mangled[start : start + _NAMES_AT_ONCE]
        names = _run(find_tool, "c++filt", "-p", *batch).splitlines()
        if len(names) == len(batch):
            readable.update(zip(batch, names, strict=True))
    return readable
