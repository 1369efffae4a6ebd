"""Turns the hooks' return addresses into functions and source lines, and tells the runtimes' from the program's."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from devprof.capture.records import Record
from devprof.formats import symbols
from devprof.model import Site

# The host's copy of a file on the board, if there is one.
Locator = Callable[[str], Path | None]

_RUNTIME_MODULE = re.compile(r"(ld|libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libgomp|libnss_\w+)[-.]")
# The same code, when it is linked statically.
_RUNTIME_FUNCTION = re.compile(
    r"eh_alloc|^_IO_|^_+dl_|^__libc|^gomp|^GOMP|^_nl_|^__gconv|allocate_dtv|^initialize_env|^__cxa|^_*tz|^__fopen"
    r"|^__new_exitfn|^_ZNSt13basic_filebuf|^__register_atfork|^init_object|^start_fde_sort|^htab_"
)


class _Place(NamedTuple):
    module: str | None
    file: Path | None
    address: int
    function: str | None


class Sites:
    def __init__(self, records: Iterable[Record], locate: Locator) -> None:
        self._code = [record for record in records if record.type == "code"]
        self._locate = locate

    def _place(self, caller: int) -> _Place:
        # A return address lies after its call, and on ARM its low bit marks Thumb code.
        caller = (caller & ~1) - 1
        for code in reversed(self._code):
            if 0 <= caller - code.number("start") < code.number("size"):
                path, offset = code.text("path"), caller - code.number("start") + code.number("offset")
                file = self._locate(path)
                layout = symbols.layout_of(file) if file else None
                address = symbols.address_of(layout, offset) if layout else None
                if layout is None or address is None:
                    return _Place(posixpath.basename(path), None, offset, None)
                return _Place(posixpath.basename(path), file, address, symbols.function_at(layout, address))
        return _Place(None, None, caller, None)

    def is_runtime(self, record: Record) -> bool:
        """Whether the C or C++ runtime made the block for itself."""
        place = self._place(record.number("caller"))
        if place.function and _RUNTIME_FUNCTION.search(place.function):
            return True
        if place.module is None or (place.file is None and not any(map(self._is_library, self._code))):
            return not record.number("new")  # no way to tell, but the runtimes use malloc
        return bool(_RUNTIME_MODULE.match(place.module))

    @staticmethod
    def _is_library(code: Record) -> bool:
        return bool(_RUNTIME_MODULE.match(posixpath.basename(code.text("path"))))

    def name(self, records: list[Record]) -> list[Site]:
        """One site for each record."""
        places = [self._place(record.number("caller")) for record in records]
        by_file: dict[Path, list[int]] = defaultdict(list)
        for place in places:
            if place.file:
                by_file[place.file].append(place.address)
        lines = {file: symbols.sources_of(file, addresses) for file, addresses in by_file.items()}
        functions = symbols.demangle([place.function or "" for place in places])
        return [
            Site(
                function=function or (f"{place.module}+{place.address:#x}" if place.module else None),
                source=lines[place.file][place.address] if place.file else None,
                module=place.module,
                bytes=record.number("bytes"),
                blocks=record.maybe("blocks") or 1,
            )
            for record, place, function in zip(records, places, functions, strict=True)
        ]

    def name_own(self, stacks: list[list[Record]]) -> list[Site]:
        """For each stack, its innermost frame in the program's own source; or else its first."""
        named = iter(self.name([frame for stack in stacks for frame in stack]))
        frames = [[next(named) for _ in stack] for stack in stacks]
        return [
            next((site for site in stack if site.source and not symbols.SYSTEM_HEADER.search(site.source)), stack[0])
            for stack in frames
        ]
