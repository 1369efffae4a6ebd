"""Finds each time that the kernel ran short of memory in a log, among any other lines and behind any prefix."""

import re
from collections import deque

from devprof.base.text import has_any
from devprof.formats.oom_report import KILLED, Cause, OomReport, parse_report

# The lines with which the kernel begins a report.
_BEGINNINGS: dict[Cause, re.Pattern[str]] = {
    "oom-killer": re.compile(r"invoked oom-killer"),
    "pages": re.compile(r"page allocation failure[:.] order"),
    # -4 is a signal to the caller, and no lack of memory.
    "cma": re.compile(r"cma_alloc.{0,80}alloc failed, req-size: \d+ pages(?!, ret: -4\b)"),
}
# V4L2 and DRM give up on a contiguous buffer with these. They mostly follow CMA's own line, which a driver may silence.
_OF_A_DRIVER = re.compile(r"dma[ _]alloc(?:_coherent)? of size \d+ failed|failed to allocate buffer with size \d")
# Lines that only a kill, or an attempt at one, prints. A report whose start is cut off is known by them.
_OF_A_KILL = re.compile(
    rf"tgid\s+total_vm|oom-kill:constraint|{KILLED}|[Oo]ut of [Mm]emory(?: \(\w+\))?: Kill(?!ed process )"
    r"|Out of memory and no killable|not syncing: (?:Out of memory|System is deadlocked on memory)"
    r"|lowmemorykiller: Kill"
)
# Lines that follow a kill. They are all that `journalctl -u` or the end of a log has of it.
_AFTER_A_KILL = re.compile(r"oom_reaper: reaped process|killed by the OOM killer|with result 'oom-kill'")
_LAST_OF_A_KILL = re.compile(rf"{KILLED}\d|lowmemorykiller: Kill")
# A line with none of these matches no pattern above.
_KEYWORDS = ("Kill", "kill", "oom_reaper", "total_vm", "not syncing", "alloc")
# A report ends this many lines after the last that was known for one of its own. A table of tasks may be that long.
_MOST_LINES = 5000
# The kernel prints at most 1024 characters at a time.
_LONGEST_LINE = 2000
# Only the latest reports keep their figures, so that a log of any length needs little memory.
_REPORTS_KEPT_WHOLE = 100


def tells_of_cma_failure(line: str) -> bool:
    """Says whether a line of the kernel's tells of a contiguous buffer that could not be had."""
    return bool(_BEGINNINGS["cma"].search(line) or _OF_A_DRIVER.search(line))


class KernelLog:
    """Collects the kernel's reports from the lines of a log, which are fed to it in order."""

    def __init__(self) -> None:
        self._reports: list[OomReport] = []
        self._lines: deque[str] = deque(maxlen=_MOST_LINES)
        self._cause: Cause | None = None
        self._known_line = 0
        # What was matched in the open report. It says nothing twice, so a repeat begins the next.
        self._marks: set[str] = set()

    def feed(self, first: int, lines: list[str]) -> None:
        """Reads some lines, of which the `first` has that number."""
        if self._cause and first + len(lines) - self._known_line >= _MOST_LINES:
            self._close()
        if not has_any("\n".join(lines), _KEYWORDS):
            self._lines.extend(lines)
            return
        for number, line in enumerate(lines, first):
            if has_any(line, _KEYWORDS):
                self._read(number, line[-_LONGEST_LINE:])
            else:
                self._lines.append(line)

    def finish(self) -> list[OomReport]:
        """Returns all the reports, in the order of the log."""
        self._close()
        return self._reports

    def _read(self, number: int, line: str) -> None:
        cause = self._begins(line)
        if cause == "cma" and self._cause == "oom-killer":  # a driver may go on asking while the report is printed
            self._reports.append(parse_report(cause, number, line))
        elif cause:
            self._close()
            self._cause, self._known_line = cause, number
        elif mark := _OF_A_KILL.search(line) or self._all_that_is_left_of_a_kill(line):
            if self._cause not in (None, "oom-killer") or mark[0] in self._marks:
                self._close()
            self._marks.add(mark[0])
            self._cause, self._known_line = "oom-killer", number
        self._lines.append(line)
        if self._cause == "oom-killer" and _LAST_OF_A_KILL.search(line):
            self._close()

    def _begins(self, line: str) -> Cause | None:
        """Returns the cause of the report that a line begins, if it does."""
        if self._cause is None and _OF_A_DRIVER.search(line):
            return "cma"
        return next((cause for cause, pattern in _BEGINNINGS.items() if pattern.search(line)), None)

    def _all_that_is_left_of_a_kill(self, line: str) -> re.Match[str] | None:
        return None if self._reports and self._reports[-1].victim else _AFTER_A_KILL.search(line)

    def _close(self) -> None:
        if self._cause:
            text = "\n".join(line[-_LONGEST_LINE:] for line in self._lines)
            self._reports.append(parse_report(self._cause, self._known_line, text))
            if len(self._reports) > _REPORTS_KEPT_WHOLE:
                old = -_REPORTS_KEPT_WHOLE - 1
                self._reports[old] = self._reports[old]._replace(tasks=(), board=None)
        self._cause = None
        self._lines.clear()
        self._marks.clear()
