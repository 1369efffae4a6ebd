"""The marks by which a copy that `shrink` has written is recognised, and what reading and building one needs."""

import re
from collections.abc import Iterator

from devprof.engines.blueoil.cpp.program import CppProgram

HEADER = "network_arena.h"
CHECKER = "network_arena.awk"
SUMS = "network_arena.sums"
# The build defines it once the checker has found the sources unchanged.
CHECKED = "NETWORK_ARENA_CHECKED"
ARENA_BYTES = "network_arena::bytes"
MAKEFILE_LINES = f"""
# The memory plan in {HEADER} is used only while the code that it was made for is unchanged.
ARENA_CHECK := $(shell awk -f {CHECKER} {SUMS} 2>&1)
ifeq ($(ARENA_CHECK),unchanged)
override CXXFLAGS += -D{CHECKED}
else ifneq ($(MAKECMDGOALS),clean)
$(error $(ARENA_CHECK))
endif
"""

_ROWS = re.compile(r"\bRows (\w+)\([^,;]+, (\d+), (\d+)\);")
_BAND = re.compile(r"\bband_of(?:<\d>)?\((\w+), (\w+)\)")


def rows_held(loop: str) -> Iterator[tuple[str, int, int]]:
    """Yields each view of which a loop over bands holds only some rows, the most of those, and the view's height."""
    rows = {name: (int(count), int(height)) for name, count, height in _ROWS.findall(loop)}
    for view, name in _BAND.findall(loop):
        if name in rows:
            yield view, min(rows[name]), rows[name][1]


def already_checked(program: CppProgram) -> dict[str, bytes]:
    """Returns the files with which a copy builds although hooks are written into its source; none for an original.

    Reading the copy has run its Makefile's check on the true source. With the Makefile as it was before, the objects of
    the original can be reused.
    """
    root = program.preprocessor.root
    header = next((name for name, _ in program.documents if name.endswith(HEADER)), None)
    # For an architecture that was not shrunk, the header has no code and is no document, but the Makefile still checks.
    if header is None and not (root / SUMS).exists():
        return {}
    files = {SUMS: b""}
    if header and any(ARENA_BYTES in code for _, code in program.documents):
        files[header] = f"#define {CHECKED} 1\n".encode() + (root / header).read_bytes().removeprefix(b"\xef\xbb\xbf")
    for path in root.glob("*[Mm]akefile"):
        files[path.name] = path.read_bytes().replace(MAKEFILE_LINES.encode(), b"")
    return files
