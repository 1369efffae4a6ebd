"""The names of the code and data that an execution's records point at.

They are looked up while the program's files are at hand, and kept, so that analysis needs no ELF file and no tool.
"""

import functools
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from devprof.capture.records import CodeRecord
from devprof.model import Value

_RUNTIME_LIBRARY = re.compile(
    r"(ld|libc|libm|libdl|librt|libpthread|libnss_\w+"
    r"|libgcc_s|libstdc\+\+|libgomp"  # GCC's
    r"|libunwind|libc\+\+|libc\+\+abi|libomp|libomp5|libiomp5|libarcher)[-.]"  # LLVM's
)

# The file through which the processes of a job and the agent share their figures.
PROCESS_TABLE = "roster"


class InlineFrame(Value, frozen=True, kw_only=True):
    """A source line, as `file:line`, and the function in which it is written."""

    function: str | None
    source: str | None


class CodeName(Value, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """The function and the source lines of the instruction at `address` in its file.

    `symbol` is the mangled name of the function that holds it, and `function` the readable one. `frames` are its own
    line, and then the call of each function that was inlined around it. If the instruction calls a function of the same
    file directly, that is its `callee`. With `has_split_dwarf`, its file keeps most debug information in other files.
    """

    address: int
    symbol: str | None = None
    function: str | None = None
    frames: tuple[InlineFrame, ...] = ()
    # The addresses of the function's start and end.
    extent: tuple[int, int] | None = None
    in_hooks: bool = False
    callee: "CodeName | None" = None
    has_split_dwarf: bool = False


class StaticObject(Value, frozen=True, kw_only=True):
    """A variable that is large or holds weights. `name` is its readable name."""

    start: int
    end: int
    name: str
    is_weights: bool = False


class ProgramLayout(Value, frozen=True, kw_only=True):
    """The address ranges of the program's code, of the hooks' sections and of its notable variables."""

    code: tuple[tuple[int, int], ...]
    hooks: tuple[tuple[int, int], ...] = ()
    objects: tuple[StaticObject, ...] = ()


class Names(Value, frozen=True, kw_only=True):
    """The names in each file of which the host had a copy, by the file's path on the board.

    `code` is by the offset in the file, and `calls`, which are the frames of stacks, by the return address.
    """

    code: dict[str, dict[int, CodeName]] = {}
    calls: dict[str, dict[int, CodeName]] = {}
    program: ProgramLayout | None = None
    # The programs of the other processes.
    programs: dict[str, ProgramLayout] = {}
    # The weights in each library that has any.
    library_weights: dict[str, tuple[StaticObject, ...]] = {}


class FileOffset(NamedTuple):
    """A place in the file that has this path on the board."""

    path: str
    offset: int


def calling_instruction(caller: int, code: Sequence[CodeRecord]) -> FileOffset | None:
    """Returns the file and the offset of the call that returns to `caller`.

    A later record of a mapping replaces an earlier one.
    """
    # A return address lies after its call, and on ARM its low bit marks Thumb code.
    address = (caller & ~1) - 1
    for mapping in reversed(code):
        if 0 <= address - mapping.start < mapping.size:
            return FileOffset(mapping.path, address - mapping.start + mapping.offset)
    return None


@functools.lru_cache(maxsize=1024)
def is_runtime_library(path: str) -> bool:
    """Says whether a file belongs to the C, C++ or OpenMP runtime."""
    return bool(_RUNTIME_LIBRARY.match(posixpath.basename(path)))


@functools.lru_cache(maxsize=1024)
def is_python_interpreter(path: str) -> bool:
    """Says whether a file is named as Python's program or library is."""
    return bool(re.fullmatch(r"(lib)?(python|pypy)[\d.]*[dmtu]*(-c)?(\.so[\d.]*)?", posixpath.basename(path)))


def is_hooks_file(path: str) -> bool:
    """Says whether a mapped file is the hooks' library, or one through which they share memory with the agent."""
    return is_hooks_library(path) or path.endswith((f"/out/{PROCESS_TABLE}", "devprof-profiles"))


def is_shared_library(name: str) -> bool:
    """Says whether a file is named as a shared library is: `libz.so` or `libz.so.1.2`, but not `resnet.softmax.bin`."""
    return re.search(r"\.so(\.\d[^/ ]*)?( \(deleted\))?$", name) is not None


@functools.lru_cache(maxsize=1024)
def is_hooks_library(path: str) -> bool:
    """Says whether a file is devprof's own preloaded library."""
    return posixpath.basename(path).startswith("devprof-hooks")
