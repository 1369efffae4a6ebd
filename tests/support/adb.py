"""The real adbd in a virtual board, an adb server of the tests' own, and a relay that makes an adbd look old."""

import contextlib
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from devprof import api
from support.boards import Board, free_port, listening
from support.cli import wait_until

_HEADER = struct.Struct("<4sIIIII")
_OLD_VERSION, _OLD_PACKET_BYTES = 0x01000000, 4096


@contextlib.contextmanager
def own_server():
    """Gives `adb` a server that looks for no device by itself."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ADB_EMU", "ADB_MDNS", "ADB_USB"):
            patch.setenv(name, "0")
        for name in ("ANDROID_SERIAL", "ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS"):
            patch.delenv(name, raising=False)
        patch.setenv("ANDROID_ADB_SERVER_PORT", str(free_port()))
        try:
            yield
        finally:
            subprocess.run(["adb", "kill-server"], capture_output=True, timeout=30)


@contextlib.contextmanager
def adbd_board(folder):
    """Yields a virtual board, and the loopback port of its adbd, which would listen on every address of a host."""
    target, port = folder / "adbd.toml", free_port()
    target.write_text('extends = "armv7-neon"\n[virtual]\nrelease = "trixie"\npackages = ["adbd"]\n')
    try:
        board = Board(target, api.board_up(target))
        board.sh("setsid adbd </dev/null >/dev/null 2>&1 & until netstat -ltn | grep -q :5555; do sleep 0.1; done")
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(Path(board.running.folder, "monitor")))
            monitor.sendall(f"hostfwd_add net tcp:127.0.0.1:{port}-10.0.2.15:5555\n".encode())
            wait_until(lambda: listening(port))
        yield board, port
    finally:
        api.board_down(target)


def _as_of_old(command, first, second, payload):
    """Returns a packet as it would be with an adbd that has no features, small packets and a plain terminal."""
    if command == b"CNXN":
        first, second, payload = _OLD_VERSION, _OLD_PACKET_BYTES, payload.partition(b"features=")[0]
    assert len(payload) <= _OLD_PACKET_BYTES
    if command == b"OPEN":
        payload = payload.replace(b"shell:", b"shell,pty:", 1)
    magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
    return _HEADER.pack(command, first, second, len(payload), sum(payload), magic) + payload


class OldAdbd:
    """A relay on loopback, through which both ends speak the protocol from before shell_v2."""

    def __init__(self, onward_port):
        self._onward_port, self._connections = onward_port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"adb://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        """Goes away, as a board whose cable is pulled."""
        for connection in (self._listener, *self._connections):
            with contextlib.suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._onward_port))
                self._connections += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, destination):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), source.makefile("rb") as packets:
            while len(header := packets.read(_HEADER.size)) == _HEADER.size:
                command, first, second, length, _, _ = _HEADER.unpack(header)
                destination.sendall(_as_of_old(command, first, second, packets.read(length)))
