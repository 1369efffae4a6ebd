"""The size from which glibc maps a block, and so gives it back when it is freed. Left alone, it rises to 32 MiB."""

from collections.abc import Mapping

from devprof.engines.model_file.engine import SettingChange
from devprof.engines.model_file.settings import THRESHOLD

_M_MMAP_THRESHOLD = -3

CHANGE = SettingChange(
    "allocator-threshold", "allocator", {THRESHOLD: "65536"}, "malloc gives back blocks of 64 KiB or more"
)


def in_c(settings: Mapping[str, str]) -> list[str]:
    if THRESHOLD not in settings:
        return []
    return [f"mallopt(M_MMAP_THRESHOLD, {settings[THRESHOLD]}); /* from <malloc.h>, first thing in main() */"]


def in_python(settings: Mapping[str, str]) -> list[str]:
    if THRESHOLD not in settings:
        return []
    return [
        "import ctypes",
        f"ctypes.CDLL(None).mallopt({_M_MMAP_THRESHOLD}, {settings[THRESHOLD]})  # M_MMAP_THRESHOLD",
    ]
