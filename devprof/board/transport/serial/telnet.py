"""Telnet (RFC 854) as console servers speak it, with binary mode (RFC 856) and port settings (RFC 2217).

pyserial's client refuses a server that lacks RFC 2217, and Python's own telnetlib is gone from 3.13.
"""

import contextlib
import re
import threading
from typing import NamedTuple

from devprof.base.deadline import Deadline
from devprof.base.debug_log import log_event
from devprof.board.transport.shell import Channel
from devprof.errors import InputError, LinkLost

IAC, DONT, DO, WONT, WILL, BEGIN, END = 255, 254, 253, 252, 251, 250, 240
BINARY, ECHO, NO_GO_AHEAD, COM_PORT = 0, 1, 3, 44
_SET_BAUD, _SET_DATA_BITS, _SET_PARITY, _SET_STOP_BITS, _SET_CONTROL = 1, 2, 3, 4, 5
_NO_PARITY = _NO_FLOW_CONTROL = 1
_HARDWARE_FLOW_CONTROL, _DTR_ON, _DTR_OFF, _RTS_ON, _RTS_OFF = 3, 8, 9, 11, 12
_BAUD_WAS_SET = bytes([COM_PORT, 100 + _SET_BAUD])
_BAUD_TOLERANCE = 0.05

_COMMAND = re.compile(
    rb"\xff(?:(?P<verb>[\xfb-\xfe])(?P<option>.)|\xfa(?P<details>(?:[^\xff]|\xff\xff){0,256})\xff[^\xff]|[^\xfa-\xfe])",
    re.DOTALL,
)
_LONGEST_COMMAND = 520
# What servers open or answer with. It leaves out WILL COM_PORT, which may be a terminal's echo of the client's own.
_GREETING = re.compile(rb"\xff(?:[\xfb-\xfe][\x00\x01\x03\x05\x18\x1f-\x27]|[\xfd\xfe]\x2c)")
_START_OF_GREETING = re.compile(rb"\xff[\xfb-\xfe]?\Z")
# A server greets at once. Binary data from the board, which could look the same, follows far more typing than this.
_WRITTEN_BEFORE_RAW = 256


class LineSettings(NamedTuple):
    """What an RFC 2217 server is asked to set its port to, besides 8N1."""

    baud: int
    rtscts: bool = False
    dtr: bool = True
    rts: bool = True

    def commands(self) -> bytes:
        settings = [
            (_SET_BAUD, self.baud.to_bytes(4)),
            (_SET_DATA_BITS, bytes([8])),
            (_SET_PARITY, bytes([_NO_PARITY])),
            (_SET_STOP_BITS, bytes([1])),
            (_SET_CONTROL, bytes([_HARDWARE_FLOW_CONTROL if self.rtscts else _NO_FLOW_CONTROL])),
            (_SET_CONTROL, bytes([_DTR_ON if self.dtr else _DTR_OFF])),
        ]
        if not self.rtscts:
            settings.append((_SET_CONTROL, bytes([_RTS_ON if self.rts else _RTS_OFF])))
        return b"".join(
            bytes([IAC, BEGIN, COM_PORT, setting]) + _doubled(value) + bytes([IAC, END]) for setting, value in settings
        )


def _doubled(data: bytes) -> bytes:
    return data.replace(b"\xff", b"\xff\xff")


class _TelnetOptions:
    """The options of one end. No answer is ever answered, so a negotiation cannot loop."""

    def __init__(self, wanted: set[int], yes: int, no: int) -> None:
        self._wanted, self._yes, self._no = wanted, yes, no
        self._asked: set[int] = set()
        self.enabled: set[int] = set()

    def ask(self) -> bytes:
        """Returns the requests for BINARY and COM_PORT.

        On a port that is raw after all, NO_GO_AHEAD would be a Ctrl-C.
        """
        self._asked = self._wanted & {BINARY, COM_PORT}
        return b"".join(bytes([IAC, self._yes, option]) for option in sorted(self._asked))

    def answer(self, option: int, *, on: bool) -> bytes:
        was_asked, was_on = option in self._asked, option in self.enabled
        self._asked.discard(option)
        if on and option not in self._wanted:
            return bytes([IAC, self._no, option])
        if on:
            self.enabled.add(option)
        else:
            self.enabled.discard(option)
        if was_asked or on == was_on:
            return b""
        return bytes([IAC, self._yes if on else self._no, option])


class TelnetProtocol:
    """The client's end, with no input or output of its own. With `settings`, it offers RFC 2217."""

    def __init__(self, settings: LineSettings | None = None) -> None:
        self._settings = settings
        self._ours = _TelnetOptions({BINARY, NO_GO_AHEAD, COM_PORT} if settings else {BINARY, NO_GO_AHEAD}, WILL, WONT)
        self._theirs = _TelnetOptions({BINARY, ECHO, NO_GO_AHEAD}, DO, DONT)
        self._unfinished = b""
        self._after_return = False
        self._replies = self._ours.ask() + self._theirs.ask()

    def take_replies(self) -> bytes:
        """Removes and returns what has to be sent to the server, beginning with the client's own requests."""
        replies, self._replies = self._replies, b""
        return replies

    def encode(self, data: bytes) -> bytes:
        if BINARY not in self._ours.enabled:
            data = data.replace(b"\r", b"\r\0")
        return _doubled(data)

    def decode(self, received: bytes) -> bytes:
        """The board's own bytes among those received. A command may be split between calls."""
        stream, position, data = self._unfinished + received, 0, bytearray()
        self._unfinished = b""
        while (start := stream.find(IAC, position)) >= 0:
            data += self._without_padding(stream[position:start])
            if command := _COMMAND.match(stream, start):
                data += self._obey(command)
                position = command.end()
            elif len(stream) - start > _LONGEST_COMMAND:
                position = start + 2
            else:
                self._unfinished = stream[start:]
                return bytes(data)
        return bytes(data + self._without_padding(stream[position:]))

    def _without_padding(self, data: bytes) -> bytes:
        """Removes the null byte that follows a lone carriage return outside binary mode."""
        if not data or BINARY in self._theirs.enabled:
            return data
        is_padding, self._after_return = self._after_return and data[0] == 0, data.endswith(b"\r")
        if is_padding:
            data = data[1:]
        return data.replace(b"\r\0", b"\r")

    def _obey(self, command: re.Match[bytes]) -> bytes:
        """Carries out a command, and returns the data that it stands for, if any."""
        if command[0] == b"\xff\xff":
            self._after_return = False
            return b"\xff"
        if command["verb"]:
            self._negotiate(command["verb"][0], command["option"][0])
        elif command["details"]:
            self._check_baud(command["details"].replace(b"\xff\xff", b"\xff"))
        return b""

    def _negotiate(self, verb: int, option: int) -> None:
        could_set_port = COM_PORT in self._ours.enabled
        side = self._ours if verb in (DO, DONT) else self._theirs
        self._replies += side.answer(option, on=verb in (DO, WILL))
        if self._settings and COM_PORT in self._ours.enabled and not could_set_port:
            log_event("the console server takes port settings (RFC 2217)")
            self._replies += self._settings.commands()

    def _check_baud(self, details: bytes) -> None:
        if not self._settings or not details.startswith(_BAUD_WAS_SET):
            return
        wanted, given = self._settings.baud, int.from_bytes(details[2:6])
        if given and abs(given - wanted) > _BAUD_TOLERANCE * wanted:
            message = f"The console server cannot set its port to {wanted} baud, and keeps it at {given}."
            raise InputError(message, "Check the baud rate.")


class ServerChannel:
    """A connection to a console server. It turns to telnet if the server negotiates, and else stays raw.

    With `asks`, a server that has not greeted by the first write is asked to. A raw port passes that on as noise.
    """

    def __init__(self, channel: Channel, settings: LineSettings | None = None, *, asks: bool = False) -> None:
        self._channel, self._protocol, self._asks = channel, TelnetProtocol(settings), asks
        # None until it is known.
        self._is_telnet: bool | None = None
        self._held, self._written = b"", 0
        # The link's heartbeat writes from a thread of its own.
        self._writing = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._writing:
            self._written += len(data)
            if self._is_telnet is None and self._written > _WRITTEN_BEFORE_RAW:
                self._is_telnet = False
            if self._is_telnet:
                data = self._protocol.encode(data)
            if self._asks:
                data = self._protocol.take_replies() + data
            self._channel.write(data)

    def read(self, seconds: float) -> bytes:
        deadline = Deadline(seconds)
        while not (data := self._decode(self._channel.read(deadline.remaining))) and deadline.remaining:
            continue
        return data

    def _decode(self, received: bytes) -> bytes:
        received, self._held = self._held + received, b""
        if self._is_telnet is None and _GREETING.search(received):
            log_event("the console server speaks telnet")
            self._is_telnet = True
        if self._is_telnet is None and (start := _START_OF_GREETING.search(received)):
            received, self._held = received[: start.start()], start[0]
        if not self._is_telnet:
            return received
        with self._writing:
            data = self._protocol.decode(received)
            # A server that has hung up may have said why, and that is still to be read.
            with contextlib.suppress(LinkLost):
                self._channel.write(self._protocol.take_replies())
        return data

    def close(self) -> None:
        self._channel.close()
