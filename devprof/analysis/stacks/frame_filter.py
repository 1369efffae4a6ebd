"""Decides which frames are skipped when a site is named: those of runtimes, containers and wrappers of malloc."""

import functools
import re

from devprof.capture.names import is_runtime_library
from devprof.model import Frame

SYSTEM_HEADER = re.compile(r"/include/c\+\+/|^/usr/(lib|include)/|/usr/include/|^/rustc/")
_LIBRARY_FUNCTION = re.compile(
    r"<?(std|__gnu_cxx|__cxxabiv1|boost|absl|Eigen|llvm|gsl|alloc|core|hashbrown|google::protobuf|flatbuffers|Ort)::"
    r"|operator new|__rust_|__rdl_|cv::(U?Mat|_OutputArray|AutoBuffer)\b|_start$|__libc_|__clone|start_thread$"
    r"|v4l[12]_mmap$|drmMap$"
)
# Libraries that only pass a program's calls on to a driver.
_DRIVER_WRAPPER = re.compile(r"(libv4l\w*|v4l[12]co\w+|libdrm(_\w+)?|libgbm|libkms|libdmabufheap|libion)[-.]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
# A name that has one of these anywhere is a wrapper's: xmalloc, av_malloc, sqlite3MemRealloc.
_C_LIBRARY_NAME = re.compile(r"(m|c|re)alloc(?!at)|memalign|strn?dup|memdup", re.IGNORECASE)
_ALLOCATING_WORD = re.compile(r"[xzpe]?((re)?alloc(ate)?|mmap)")
_ALLOCATOR_CLASS = re.compile(r".*(alloc(ator)?|arena|(^|mem|memory|object|block|buffer)_?pool)", re.IGNORECASE)
# The words that may stand beside those in a name which still does not say what the memory is for.
_GENERIC_WORD = re.compile(
    r"aligned|align|array|block|buffer|bytes|checked|cpu|data|default|die|do|fast|from|heap|impl|internal|mem|memory"
    r"|must|my|n|or|raw|safe|sys|try|with|x|zero|zeroed"
)


def _without_templates(name: str) -> str:
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return name


@functools.lru_cache(maxsize=4096)
def is_wrapper_name(function: str) -> bool:
    """Says whether a function's name is that of a wrapper around malloc.

    `xalloc`, `lzma_alloc` and `Arena::Alloc` only pass a size on. `alloc_frames` says what the memory is for.
    """
    scope, _, name = _without_templates(function).rpartition("::")
    if _C_LIBRARY_NAME.search(name):
        return True
    words = [word.lower() for word in _WORD.findall(name)]
    allocating = [index for index, word in enumerate(words) if _ALLOCATING_WORD.fullmatch(word)]
    if _ALLOCATOR_CLASS.fullmatch(scope.rpartition("::")[2]):
        return True
    if not allocating:
        return False
    # One word before it may be a library's prefix.
    others = words[: allocating[0]][1:] + words[allocating[0] + 1 :]
    return all(map(_GENERIC_WORD.fullmatch, others))


def is_runtime(frame: Frame) -> bool:
    """Says whether a frame lies in a library of the C, C++ or OpenMP runtime."""
    return frame.module is not None and is_runtime_library(frame.module)


@functools.lru_cache(maxsize=1 << 14)
def is_skipped(frame: Frame) -> bool:
    """Says whether a frame tells nothing of what the memory is for, and so should not name a site."""
    if is_runtime(frame) or SYSTEM_HEADER.search(frame.source or "") or _DRIVER_WRAPPER.match(frame.module or ""):
        return True
    return bool(_LIBRARY_FUNCTION.match(frame.function)) or is_wrapper_name(frame.function)
