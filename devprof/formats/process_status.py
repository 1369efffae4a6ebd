"""Finds the readings of /proc/PID/status in a log: whole copies or a few of their lines, behind any prefix."""

import re
from typing import NamedTuple

from devprof.base.text import has_any
from devprof.base.units import KIB

_SIZE = re.compile(r"\b(VmRSS|RssAnon|RssShmem|VmSwap|VmSize):\s*(\d{1,15})(?!\d)(\s*k[Bb]\b)?")
# grep puts the file's name before each line if it is given several.
_PID = re.compile(r"(?:/proc/|(?<!\w)Pid:\s*)(\d{1,9})\b(?:/status:|\s|$)")
_GONE = re.compile(r"/proc/\d*/status'?: No such|State:\s+Z \(zombie\)")
_KEYWORDS = ("Vm", "Rss", "Pid:", "/status", "zombie")


class StatusReading(NamedTuple):
    """The `sizes` of a process at `line` of a log, in bytes and by the kernel's names."""

    line: int
    pid: int | None
    sizes: dict[str, int]


class StatusLog:
    """Collects readings from the lines of a log, which are fed to it in order. A field that comes again begins one.

    `damaged_line` is the first with a size that has no unit, and `gone_line` the last that shows no process.
    """

    def __init__(self) -> None:
        self.readings: list[StatusReading] = []
        self.damaged_line: int | None = None
        self.gone_line: int | None = None
        self._pid: int | None = None

    def feed(self, first: int, lines: list[str]) -> None:
        """Reads some lines, of which the `first` has that number."""
        if has_any("\n".join(lines), _KEYWORDS):
            for number, line in enumerate(lines, first):
                self._read(number, line)

    def _read(self, number: int, line: str) -> None:
        if _GONE.search(line):
            self.gone_line = number
        elif pid := _PID.search(line):
            self._pid = int(pid[1])
        for name, kib, unit in _SIZE.findall(line):
            if not unit:
                self.damaged_line = self.damaged_line or number
                continue
            if not self.readings or name in self.readings[-1].sizes or self._pid != self.readings[-1].pid:
                self.readings.append(StatusReading(number, self._pid, {}))
            self.readings[-1].sizes[name] = int(kib) * KIB
