"""Names single return addresses by function and source line, and tells the runtimes' calls from the program's."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from devprof.analysis.stacks.frame_filter import SYSTEM_HEADER
from devprof.base.units import KIB
from devprof.capture.names import CodeName, Names, calling_instruction, is_runtime_library
from devprof.capture.records import CodeRecord, SiteRecord
from devprof.model import Site

# The runtimes' code, when it is linked statically.
_RUNTIME_FUNCTION = re.compile(
    r"eh_alloc|^_IO_|^_+dl_|^__libc|^gomp|^GOMP|^_nl_|^__gconv|allocate_dtv|^initialize_env|^__cxa|^_*tz|^__fopen"
    r"|^__new_exitfn|^_ZNSt13basic_filebuf|^__register_atfork|^init_object|^start_fde_sort|^htab_"
    r"|^_*kmp|^_Z\w*?\d_*kmp_|^_ZNSt3__113basic_filebuf"
)
# The libraries whose functions also allocate for their callers, as asprintf and std::string do.
_ALLOCATING_LIBRARY = re.compile(r"(libc|ld-musl|libstdc\+\+|libc\+\+)[-.]")
_ALLOCATING_FUNCTION = re.compile(r"asprintf|getdelim|realpath|getcwd|scandir|wcsdup|tempnam|backtrace_symbols")
# No site of those libraries keeps more than this for itself, as stream buffers or as the pool for exceptions.
_MOST_INTERNAL_BYTES = 256 * KIB
_MOST_INTERNAL_BLOCKS = 64
# sync_with_stdio(false) gives the three narrow and the three wide streams a buffer each, by new.
_STREAM_BUFFERS = {(3, 3 * 8192), (3, 3 * 8192 * 4)}


class Caller(NamedTuple):
    """A call at `offset` in the file `module`. It has a `name` only if the host had that file."""

    module: str
    offset: int
    name: CodeName | None


def _is_user_source(source: str | None) -> bool:
    return source is not None and not SYSTEM_HEADER.search(source)


def _source_line(name: CodeName) -> str | None:
    """Returns the innermost line that is not in a system header, or else the innermost."""
    sources = [frame.source for frame in name.frames if frame.source]
    return next(filter(_is_user_source, sources), next(iter(sources), None))


class SiteNamer:
    """Names the single return addresses in the records of one process."""

    def __init__(self, code: Sequence[CodeRecord], names: Names) -> None:
        self._code, self._names = code, names
        self._has_runtime_libraries = any(is_runtime_library(mapping.path) for mapping in code) or not code

    def caller_at(self, caller: int) -> Caller | None:
        """Returns the call that returns to an address, or None if that lies in no known file."""
        place = calling_instruction(caller, self._code)
        if place is None:
            return None
        name = self._names.code.get(place.path, {}).get(place.offset)
        return Caller(posixpath.basename(place.path), place.offset, name)

    def _is_in_runtime(self, call: Caller | None, *, by_new: bool) -> bool:
        if call is None or (call.name is None and not self._has_runtime_libraries):
            return not by_new  # no way to tell, but the runtimes use malloc
        if call.name and _RUNTIME_FUNCTION.search(call.name.symbol or ""):
            return True
        return is_runtime_library(call.module)

    def is_runtime(self, caller: int, *, by_new: bool = False) -> bool:
        """Says whether the C or C++ runtime made the call for itself."""
        return self._is_in_runtime(self.caller_at(caller), by_new=by_new)

    def is_runtime_internal(self, call: Caller | None, site: SiteRecord) -> bool:
        """Says whether a runtime keeps the blocks of this innermost `call` for itself.

        Often not even the name of its function is known, so the amount has to tell too.
        """
        if not self._is_in_runtime(call, by_new=site.by_new):
            return False
        if call and is_runtime_library(call.module) and not _ALLOCATING_LIBRARY.match(call.module):
            return True
        if site.bytes > _MOST_INTERNAL_BYTES or site.blocks > _MOST_INTERNAL_BLOCKS:
            return False
        symbol = (call.name.symbol or "") if call and call.name else ""
        if _ALLOCATING_FUNCTION.search(symbol):
            return False
        if _RUNTIME_FUNCTION.search(symbol) or (site.blocks, site.bytes) in _STREAM_BUFFERS:
            return True
        return not site.by_new

    def site(self, caller: int, size: int = 0, blocks: int = 1) -> Site:
        """Returns the site of the call that returns to `caller`."""
        call = self.caller_at(caller)
        if call is None:
            return Site(function=None, source=None, module=None, bytes=size, blocks=blocks)
        name = call.name or CodeName(address=call.offset)
        function = name.function or f"{call.module}+{name.address:#x}"
        return Site(function=function, source=_source_line(name), module=call.module, bytes=size, blocks=blocks)
