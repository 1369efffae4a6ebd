"""The wording of places, rates and times, which the verdict, the advice and the tables share."""

import posixpath
import re

from devprof.base.units import duration, size
from devprof.report.document.prose import plain

_LONGEST_NAME = 80
_FOLDERS_FROM_THE_ROOT = re.compile(r"(?<= )/\S*/")
_LONG_UNITS = ((365 * 86400, "years"), (86400, "days"), (3600, "h"), (60, "min"))


def file_and_line(source: str) -> str:
    return plain(posixpath.basename(source), _LONGEST_NAME)


def short_source(source: str | None) -> str:
    """Shortens a path from the root, which says more of the build machine than of the code.

    A path inside a project stays whole.
    """
    if source is None:
        return ""
    if source.startswith(("/", "..")):
        return file_and_line(source)
    return plain(_FOLDERS_FROM_THE_ROOT.sub("", source), 200)


def place(name: str, source: str | None) -> str:
    """Returns a name with its file and line, as in `make_ring (camera.cpp:17)`."""
    if source:
        return f"{plain(name, _LONGEST_NAME)} ({file_and_line(source)})"
    return plain(name, _LONGEST_NAME)


def rate(bytes_per_second: float) -> str:
    """Returns a rate for each second, or for each hour if that would be less than a byte."""
    if abs(bytes_per_second) >= 1:
        return f"{size(bytes_per_second)}/s"
    return f"{size(3600 * bytes_per_second)}/h"


def time_span(seconds: float) -> str:
    """Returns a time from microseconds to years, in the largest unit of which there are two."""
    if seconds == 0:
        return "0 s"
    for unit, name in _LONG_UNITS:
        if seconds >= 10 * unit:
            return f"{seconds / unit:,.0f} {name}"
        if seconds >= 2 * unit:
            return f"{seconds / unit:.1f} {name}"
    return duration(seconds)
