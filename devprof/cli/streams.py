"""Standard streams that never fail a write, so that the work goes on when its reader has gone or its disk is full."""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# A pipe or a socket that its reader has closed, and a descriptor that is not open for writing.
_NOBODY_READS = (errno.EPIPE, errno.ECONNRESET, errno.EBADF)


class _TolerantFile(io.FileIO):
    """A file that drops all output after a write has failed. `loss` is that failure, if the output was wanted."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_terminal = self.isatty()
        self._broken = False
        self.loss: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
        while not self._broken:
            try:
                return os.write(self.fileno(), data)
            except BlockingIOError:  # another process that shares the pipe has made it non-blocking
                import select

                select.select([], [self], [])
            except OSError as error:
                self._broken = True
                if error.errno not in _NOBODY_READS and not self._is_terminal:
                    self.loss = error
        return memoryview(data).nbytes


_stdout: _TolerantFile | None = None


def _reopen_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, or the next file to be opened would get its output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _text_stream(file: _TolerantFile, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True)


def install() -> None:
    """Replaces stdout and stderr with streams whose writes never fail."""
    global _stdout
    _reopen_closed_streams()
    _stdout = _TolerantFile(1)
    sys.stdout = _text_stream(_stdout, sys.stdout)
    sys.stderr = _text_stream(_TolerantFile(2), sys.stderr)


def lost_output() -> OSError | None:
    """Returns the error that kept output from stdout's file. A reader that stops early has lost nothing."""
    sys.stdout.flush()
    if _stdout is None or _stdout.loss is None:
        return None
    place = os.path.realpath("/proc/self/fd/1")
    return OSError(_stdout.loss.errno, _stdout.loss.strerror, f"standard output, {place}")
