"""Source lines, inlined frames and demangled names, from a toolchain's addr2line and c++filt.

addr2line finds separate debug files by itself, through a debug link or a build id.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.tools import run_tool
from devprof.errors import DevprofError
from devprof.formats.symbols import file_version

# Gives the path of one of the toolchain's programs.
ToolFinder = Callable[[str], str]

_ANSWER = re.compile(
    r"(?:0x(?P<address>[0-9a-f]+):| \(inlined by\)) (?P<symbol>.+?) at (?P<file>.+):(?P<line>\d+|\?)"
    r"(?: \(discriminator \d+\))?"
)
_MANGLED = re.compile(r"_Z[\w.$]{1,4000}")
# Within the kernel's limit on arguments, even for the longest names.
_NAMES_AT_ONCE = 200


class SourceLine(NamedTuple):
    """A line in the function `symbol`, which is mangled. `place` is `file:line`, or None if that is not known."""

    symbol: str | None
    place: str | None


# For each address: its own line, and then the call of each function that was inlined around it.
InlineChains = dict[int, list[SourceLine]]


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
        place = None
        if answer["file"] != "??" and answer["line"] not in ("0", "?"):
            place = f"{os.path.normpath(answer['file'])}:{answer['line']}"
        chain.append(SourceLine(None if answer["symbol"] == "??" else answer["symbol"], place))
    # Without debug information it names the nearest symbol below, however far away that is.
    return {address: chain for address, chain in chains.items() if any(line.place for line in chain)}


def _run(find_tool: ToolFinder, name: str, *arguments: str | Path, folder: Path | None = None) -> str:
    """Returns a tool's output, or nothing if it is missing or fails: names are not worth a failed measurement."""
    # LLVM's addr2line would ask these servers for debug files.
    environment = os.environ | {"DEBUGINFOD_URLS": "", "LC_ALL": "C"}
    try:
        return run_tool([find_tool(name), *arguments], env=environment, cwd=folder).stdout
    except DevprofError:
        return ""


def source_lines(find_tool: ToolFinder, path: Path, addresses: Collection[int]) -> InlineChains:
    """Returns the source lines of addresses in a file.

    Reading debug information is slow, so one call of addr2line serves all that are not cached.
    """
    cache = cache_dir() / "source-lines" / cache_key(path, file_version(path))
    known: InlineChains = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(cache.read_bytes(), type=InlineChains)
    if missing := sorted(set(addresses) - known.keys()):
        # It looks for a .build-id folder where it is started, as well as in /usr/lib/debug.
        answers = _run(find_tool, "addr2line", "-afip", "-e", path.absolute(), *map(hex, missing), folder=path.parent)
        found = parse_addr2line(answers)
        known |= {address: found.get(address, []) for address in missing}
        # A file without any lines is quick to ask again, and its debug file may yet be installed.
        if any(known.values()):
            with contextlib.suppress(OSError, UnicodeError):
                write_atomically(cache, msgspec.json.encode(known))
    return {address: known[address] for address in addresses}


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
