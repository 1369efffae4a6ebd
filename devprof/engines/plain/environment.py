"""The environment variables that may make a program take less memory, with no rebuild.

A setting's key is the name of a variable, or that of one of glibc's tunables. Within a group, the change that can save
most comes first.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from devprof.engines.setting_search import SettingChange

_TUNABLES = "GLIBC_TUNABLES"
# glibc ignores any other entry, so it is never handed over.
_TUNABLE = re.compile(r"glibc\.[\w.]+=[\w,+-]*")
# Every release of glibc reads these variables. From 2.26 on, each is also a tunable.
_ALIASES = {
    "MALLOC_ARENA_MAX": "glibc.malloc.arena_max",
    "MALLOC_MMAP_THRESHOLD_": "glibc.malloc.mmap_threshold",
    "MALLOC_TRIM_THRESHOLD_": "glibc.malloc.trim_threshold",
    "MALLOC_TOP_PAD_": "glibc.malloc.top_pad",
}
_NO_TCACHE = {"glibc.malloc.tcache_count": "0"}

ALLOCATOR_CHANGES = (
    SettingChange("one-arena", "arenas", {"MALLOC_ARENA_MAX": "1"}, "all threads share one arena of malloc"),
    SettingChange("two-arenas", "arenas", {"MALLOC_ARENA_MAX": "2"}, "all threads share two arenas of malloc"),
    SettingChange(
        "mmap-from-64k", "mmap", {"MALLOC_MMAP_THRESHOLD_": "65536"}, "malloc gives back blocks of 64 KiB or more"
    ),
    SettingChange(
        "mmap-from-1m", "mmap", {"MALLOC_MMAP_THRESHOLD_": "1048576"}, "malloc gives back blocks of 1 MiB or more"
    ),
    SettingChange("trim", "trim", {"MALLOC_TRIM_THRESHOLD_": "0"}, "malloc gives back the free top of a heap at once"),
    SettingChange("no-top-pad", "top-pad", {"MALLOC_TOP_PAD_": "0"}, "malloc keeps nothing spare at the top of a heap"),
    SettingChange("no-tcache", "caches", _NO_TCACHE, "no thread keeps small free blocks for itself"),
    SettingChange(
        "no-tcache-or-fastbins",
        "caches",
        {**_NO_TCACHE, "glibc.malloc.mxfast": "0"},
        "small free blocks merge with their neighbours at once",
    ),
)
PYTHON_CHANGES = (
    SettingChange("no-huge-arrays", "numpy", {"NUMPY_MADVISE_HUGEPAGE": "0"}, "NumPy asks for no huge pages"),
    SettingChange("python-malloc", "python", {"PYTHONMALLOC": "malloc"}, "Python's small objects come from malloc"),
)
# MKL, BLIS, OpenBLAS and PyTorch all follow OpenMP's count, unless they are given their own.
_THREAD_POOLS = (
    ("openblas", "OPENBLAS_NUM_THREADS", "OpenBLAS"),
    ("opencv", "OPENCV_FOR_THREADS_NUM", "OpenCV"),
    ("openmp", "OMP_NUM_THREADS", "OpenMP, with the libraries that follow it,"),
)


def thread_changes(cores: int) -> Iterator[SettingChange]:
    """Yields the changes to one thread and to half the cores, for each library that starts one for every core."""
    for group, variable, library in _THREAD_POOLS:
        for count in sorted({1, max(1, cores // 2)} - {cores}):
            description = f"{library} runs on {count} of the {cores} cores"
            yield SettingChange(f"{group}-threads-{count}", group, {variable: str(count)}, description)


def _given_tunables(given: Mapping[str, str]) -> list[str]:
    return list(filter(_TUNABLE.fullmatch, given.get(_TUNABLES, "").split(":")))


def is_decided(change: SettingChange, given: Mapping[str, str]) -> bool:
    """Says whether the user's own variables set something that the change would set."""
    decided = {*given, *(entry.partition("=")[0] for entry in _given_tunables(given))}
    return any(key in decided or _ALIASES.get(key) in decided for key in change.settings)


def variables_for(changes: Iterable[SettingChange], given: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that make these changes. GLIBC_TUNABLES begins with the user's own tunables."""
    settings = {key: value for change in changes for key, value in change.settings.items()}
    variables = {key: value for key, value in settings.items() if not key.startswith("glibc.")}
    if tunables := [f"{key}={value}" for key, value in settings.items() if key not in variables]:
        variables[_TUNABLES] = ":".join((*_given_tunables(given), *tunables))
    return variables
