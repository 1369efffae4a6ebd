"""Shows progress on stderr: a live table on a terminal, and plain lines elsewhere."""

import contextlib
import getpass
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from devprof.base.progress import Progress
from devprof.base.text import one_line
from devprof.base.units import size
from devprof.cli.debug import is_logging
from devprof.cli.output import say

if TYPE_CHECKING:
    import rich.progress

_LINE_EVERY_SECONDS = 5


class _StageClock:
    """One stage's clock: when it started, and when its progress was last shown."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.started = self.shown = time.monotonic()

    def describe(self, done: int, total: int, unit: str) -> str:
        rate = done / max(time.monotonic() - self.started, 1e-3)
        left = ""
        if rate and done < total:
            left = f", {(total - done) / rate:.0f} s left"
        if unit == "bytes":
            return f"{size(done)} of {size(total)}, {size(rate)}/s{left}"
        return f"{done} of {total} {unit}{left}"


def _read_line(prompt: str) -> str:
    """Returns a line that the user types. Like getpass, it asks on the terminal, even if stderr goes to a file."""
    try:
        with open("/dev/tty", "r+b", buffering=0) as terminal:
            terminal.write(prompt.encode(errors="replace"))
            return terminal.readline().decode(errors="replace")
    except OSError:  # the process has no controlling terminal
        say(prompt, error=True)
        return os.read(sys.stdin.fileno(), 1024).decode(errors="replace")


class Lines(Progress):
    """Progress as plain lines: one for each stage, and one every few seconds while a stage lasts."""

    def __init__(self) -> None:
        self._clocks: dict[str, _StageClock] = {}
        self._asking = threading.Lock()

    def _say(self, target: str, text: str) -> None:
        say(one_line(f"{target}: {text}"), error=True)

    def stage(self, target: str, text: str) -> None:
        if target not in self._clocks or self._clocks[target].text != text:
            self._clocks[target] = _StageClock(text)
            self._show(target, text)

    def _show(self, target: str, text: str) -> None:
        self._say(target, text)

    def advance(self, target: str, done: int, total: int, unit: str) -> None:
        clock = self._clocks.setdefault(target, _StageClock(""))
        if time.monotonic() - clock.shown > _LINE_EVERY_SECONDS:
            clock.shown = time.monotonic()
            self._say(target, clock.describe(done, total, unit))

    def note(self, target: str, text: str) -> None:
        self._say(target, text)

    def finish(self, target: str, text: str) -> None:
        self._clocks.pop(target, None)
        self._show(target, text)

    def _ask(self, read: Callable[[str], str], prompt: str) -> str | None:
        """Returns what `read` gets from the user, or None if there is no terminal."""
        if not sys.stdin or not sys.stdin.isatty():
            return None
        import termios

        with self._asking, contextlib.suppress(EOFError, OSError, termios.error):  # the terminal may hang up
            return read(one_line(prompt) + ": ")
        return None

    def ask_password(self, prompt: str) -> str | None:
        return self._ask(getpass.getpass, prompt)

    def confirm(self, question: str) -> bool | None:
        answer = self._ask(_read_line, f"{question} (yes/no)")
        return None if answer is None else answer.strip().lower() in ("yes", "y")


class Live(Lines):
    """Progress as a table that is redrawn in place, with a row for each target."""

    def __init__(self, display: "rich.progress.Progress") -> None:
        super().__init__()
        self._display = display
        self._rows: dict[str, rich.progress.TaskID] = {}

    def _say(self, target: str, text: str) -> None:
        self._display.console.print(
            one_line(f"{target}: {text}"), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def _show(self, target: str, text: str) -> None:
        if target not in self._rows:
            self._rows[target] = self._display.add_task("", target=one_line(target, 50), detail="")
        self._display.update(self._rows[target], description=one_line(text, 80), total=1, completed=0, detail="")

    def advance(self, target: str, done: int, total: int, unit: str) -> None:
        if target in self._rows and target in self._clocks:
            detail = self._clocks[target].describe(done, total, unit)
            self._display.update(self._rows[target], completed=done, total=total, detail=detail)

    def finish(self, target: str, text: str) -> None:
        super().finish(target, text)
        self._display.update(self._rows[target], completed=1)

    def _ask(self, read: Callable[[str], str], prompt: str) -> str | None:
        self._display.stop()
        try:
            return super()._ask(read, prompt)
        finally:
            self._display.start()


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """Yields the display of progress that suits stderr, and clears a live one afterwards."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb" or is_logging():
        yield Lines()
        return
    import termios

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.fields[target]}", style="bold", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.description}", markup=False),
        progress.TextColumn("{task.fields[detail]}", style="dim", markup=False),
    )
    try:
        settings = termios.tcgetattr(sys.stderr)
    except termios.error:  # it has hung up meanwhile
        yield Lines()
        return
    try:
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=5
        ) as display:
            yield Live(display)
    except KeyboardInterrupt:
        with contextlib.suppress(termios.error):  # the interrupt may be the terminal's hanging up
            termios.tcsetattr(sys.stderr, termios.TCSANOW, settings)  # a password prompt may have turned echo off
        raise
