"""The setting of glibc's mmap threshold: the size from which a block is mapped, and so given back when it is freed."""

from collections.abc import Mapping

from devprof.engines.model_file.settings import THRESHOLD
from devprof.engines.setting_search import SettingChange

_M_MMAP_THRESHOLD = -3

CHANGE = SettingChange(
    "allocator-threshold", "allocator", {THRESHOLD: "65536"}, "malloc gives back blocks of 64 KiB or more"
)


def in_c(settings: Mapping[str, str]) -> list[str]:
    """Returns the lines of C that set the threshold, if the settings have one."""
    if THRESHOLD not in settings:
        return []
    return [f"mallopt(M_MMAP_THRESHOLD, {settings[THRESHOLD]}); /* from <malloc.h>, first thing in main() */"]


def in_python(settings: Mapping[str, str]) -> list[str]:
    """Returns the lines of Python that set the threshold, if the settings have one."""
    if THRESHOLD not in settings:
        return []
    return [
        "import ctypes",
        f"ctypes.CDLL(None).mallopt({_M_MMAP_THRESHOLD}, {settings[THRESHOLD]})  # M_MMAP_THRESHOLD",
    ]
