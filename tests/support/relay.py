"""A serial line between devprof and a console: it paces, delays and damages bytes."""

import contextlib
import os
import pty
import queue
import random
import select
import socket
import threading
import time
import tty

from devprof.base.progress import Task
from devprof.board.session import open_session
from devprof.target import load_target


class Faults:
    """Drops, flips or inserts a byte, or adds a kernel message, about once in `every` bytes."""

    def __init__(self, seed, every, *, messages):
        self._random, self.every, self._messages = random.Random(seed), every, messages
        self._until = self._gap()
        self.count = 0

    def _gap(self):
        return int(self._random.expovariate(1 / self.every))

    def apply(self, data):
        out = bytearray()
        while self._until < len(data):
            out += data[: self._until]
            byte, data = data[self._until], data[self._until + 1 :]
            kind = self._random.randrange(3 + self._messages)
            if kind == 1:
                out.append(byte ^ 1 << self._random.randrange(8))
            elif kind == 2:
                out += bytes([byte, self._random.randrange(256)])
            elif kind == 3:
                out += b"[  123.456789] usb 1-1: new high-speed USB device number 2\r\n" + bytes([byte])
            self._until, self.count = self._gap(), self.count + 1
        self._until -= len(data)
        return bytes(out + data)


class Relay:
    """Serves the console at `board` (a file descriptor) on a loopback port, or on a pty with `device`.

    With `stall_every`, the board stops reading for most of a second after so many bytes.
    """

    def __init__(
        self, board, *, baud=None, latency=0.0, fault_every=None, seed=0, device=False, port=0, stall_every=None
    ):
        self._stall_every, self._since_stall = stall_every, 0
        self._board, self._rate, self._latency = board, baud and baud / 10, latency
        self.faults = [Faults(seed * 2 + n, fault_every, messages=n) for n in (0, 1)] if fault_every else []
        self.sent, self.received = bytearray(), bytearray()
        self._stop, self._host = threading.Event(), None
        self._lines = [queue.Queue(), queue.Queue()]
        self._free_at = [0.0, 0.0]
        self._closing = contextlib.ExitStack()
        self._server = None
        if device:
            self._host, far = pty.openpty()
            tty.setraw(far)
            for descriptor in (self._host, far):
                self._closing.callback(os.close, descriptor)
            self.url = f"serial://{os.ttyname(far)}?baud={baud or 115200}"
        else:
            self._server = self._closing.enter_context(socket.create_server(("127.0.0.1", port)))
            self.port = self._server.getsockname()[1]
            self.url = f"serial+socket://127.0.0.1:{self.port}?baud={baud or 3000000}"
        self._threads = [
            threading.Thread(target=job, args=arguments, daemon=True)
            for job, *arguments in ((self._read,), (self._write, 0), (self._write, 1))
        ]
        for thread in self._threads:
            thread.start()

    def _enqueue(self, direction, data):
        (self.sent, self.received)[direction].extend(data)
        data = self.faults[direction].apply(data) if self.faults else data
        step = 64 if self._rate or self._stall_every else len(data) or 1
        for start in range(0, len(data), step):
            chunk = data[start : start + step]
            self._free_at[direction] = max(self._free_at[direction], time.monotonic()) + (
                len(chunk) / self._rate if self._rate else 0
            )
            if self._stall_every and direction == 0:
                stalls, self._since_stall = divmod(self._since_stall + len(chunk), self._stall_every)
                self._free_at[0] += 0.7 * stalls
            self._lines[direction].put((self._free_at[direction] + self._latency, chunk))

    def _read(self):
        while not self._stop.is_set():
            watched = [fd for fd in (self._board, self._host, self._server) if fd is not None]
            for ready in select.select(watched, [], [], 0.05)[0]:
                if ready is self._server:
                    connection = self._closing.enter_context(self._server.accept()[0])
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._host = connection.fileno()
                    continue
                try:
                    data = os.read(ready, 65536)
                except OSError:
                    data = b""
                if data:
                    self._enqueue(int(ready == self._board), data)
                elif ready == self._board:
                    self._board = None  # a dead board is silent; its line stays open
                elif ready == self._host:
                    self._host = None

    def _write(self, direction):
        while not self._stop.is_set():
            with contextlib.suppress(queue.Empty, OSError, TypeError):
                due, chunk = self._lines[direction].get(timeout=0.05)
                time.sleep(max(0, due - time.monotonic()))
                while chunk and not self._stop.is_set():
                    if select.select([], [fd := (self._board, self._host)[direction]], [], 0.05)[1]:
                        chunk = chunk[os.write(fd, chunk[:1024]) :]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join(2)
        self._closing.close()


def connect(relay, folder, progress=None):
    target = load_target(f"{relay.url}&work_root={folder}")
    return open_session(target, Task("test", progress))


@contextlib.contextmanager
def board_relay(serial_socket, **options):
    """A relay to a virtual board's UART."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(serial_socket)
        with Relay(connection.fileno(), **options) as relay:
            yield relay
