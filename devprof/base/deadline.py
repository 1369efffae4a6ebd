"""Time limits, and the way that Ctrl-C reaches worker threads."""

import contextlib
import threading
import time
from collections.abc import Iterator

_worker = threading.local()

POLL_SECONDS = 0.1


def set_stop_event(stop: threading.Event) -> None:
    """Makes this thread's next wait raise KeyboardInterrupt once `stop` is set."""
    _worker.stop = stop


def check_interrupt() -> None:
    """Raises KeyboardInterrupt if this thread is to stop: once only, so that the clean-up can still wait."""
    stop = getattr(_worker, "stop", None)
    if stop is not None and stop.is_set():
        _worker.stop = None
        raise KeyboardInterrupt


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off any interrupt until the first check after the block, so that a clean-up can finish."""
    stop, _worker.stop = getattr(_worker, "stop", None), None
    try:
        yield
    finally:
        _worker.stop = stop


class Deadline:
    """The moment `seconds` from now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        """The seconds that are left."""
        return max(0.0, self._end - time.monotonic())

    @property
    def passed(self) -> bool:
        """Whether the time is up. Every waiting loop asks this, so it is also where an interrupt arrives."""
        check_interrupt()
        return self.remaining == 0

    @property
    def slice(self) -> float:
        """The seconds that the next blocking call may take."""
        return min(self.remaining, POLL_SECONDS)


def pause(seconds: float) -> None:
    """Sleeps, and raises KeyboardInterrupt if this thread is to stop meanwhile."""
    deadline = Deadline(seconds)
    while not deadline.passed:
        time.sleep(deadline.slice)
