"""Turns Ctrl-C, SIGTERM and SIGHUP into a KeyboardInterrupt, at a moment when the command can answer it."""

import atexit
import os
import signal
import sys
from types import FrameType

_RETRY_SECONDS = 0.002
# How long an interrupted devprof may take to print its output and exit. A reader that has stopped could hold it up.
_GRACE_SECONDS = 2
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)

_printing = False
_overdue = False


def begin_output() -> None:
    """Stops signals from interrupting, since from here on they could only tear the output or add a second one."""
    global _printing
    if not _printing and signal.getitimer(signal.ITIMER_REAL)[0]:  # every retry so far has met an import
        _interrupt_in(0)
        raise KeyboardInterrupt
    _printing = True


def _is_importing(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _interrupt_in(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _on_signal(number: int, frame: FrameType | None) -> None:
    global _overdue
    if _printing and _overdue and number == signal.SIGALRM:
        os._exit(130)
    elif _printing:
        if not _overdue:
            _overdue = True
            _interrupt_in(_GRACE_SECONDS)
    elif _is_importing(frame):
        # A module would be left half loaded, and many turn the interrupt into an error of their own.
        _interrupt_in(_RETRY_SECONDS)
    else:
        _interrupt_in(0)
        raise KeyboardInterrupt


def _on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Repeats an interrupt that arrived in a finaliser, where Python would print it and drop it."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        _interrupt_in(_RETRY_SECONDS)
    else:
        sys.__unraisablehook__(unraisable)


def _ignore_signals() -> None:
    """Ignores signals at exit: Python drops its handlers then, and a signal would replace the exit code."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def install() -> None:
    """Installs the signal handlers. SIGHUP stays ignored under nohup."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    signal.signal(signal.SIGALRM, _on_signal)  # first, since the others set it off
    signal.signal(signal.SIGINT, _on_signal)
    signal.signal(signal.SIGTERM, _on_signal)
    if not under_nohup:
        signal.signal(signal.SIGHUP, _on_signal)
    sys.unraisablehook = _on_unraisable
    atexit.register(_ignore_signals)  # the first to be registered is the last to be called
