"""Opens a serial device, a console server or a virtual board's socket as a channel."""

import contextlib
import errno
import os
import re
import socket
import stat

import serial

from devprof.base.deadline import Deadline, pause
from devprof.base.folders import cache_key
from devprof.base.locks import machine_wide_lock
from devprof.base.progress import Task
from devprof.base.text import one_line
from devprof.board.transport.local import WRITE_SECONDS, SocketChannel
from devprof.board.transport.serial.telnet import LineSettings, ServerChannel
from devprof.board.transport.shell import Channel
from devprof.errors import AccessError, BoardError, InputError, LinkLost
from devprof.target import Target

_BUSY = (errno.EBUSY, errno.EAGAIN)


class _PortChannel:
    """A pyserial port as a channel."""

    def __init__(self, port: serial.Serial) -> None:
        self._port = port

    def write(self, data: bytes) -> None:
        try:
            self._port.write(data)
        except OSError as error:
            raise LinkLost(f"The serial port no longer takes data: {error}.") from error

    def read(self, seconds: float) -> bytes:
        # The port's timeout is set once: each change sets the whole port up again.
        deadline = Deadline(seconds)
        try:
            while not (data := self._port.read(1)) and not deadline.passed:
                continue
            if data:
                data += self._port.read(self._port.in_waiting)
            return data
        except OSError as error:
            hint = "The adapter was unplugged, the board is off, or another terminal program is reading the port."
            raise LinkLost(f"The serial port failed: {error}.", hint) from error

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._port.close()


def _open_device(target: Target) -> Channel:
    port = serial.Serial(
        baudrate=target.address.baud,
        timeout=0.01,
        write_timeout=WRITE_SECONDS,
        rtscts=target.serial.rtscts,
        exclusive=True,
    )
    port.port = target.address.path
    if target.serial.dtr is not None:
        port.dtr = target.serial.dtr
    if target.serial.rts is not None:
        port.rts = target.serial.rts
    port.open()
    return _PortChannel(port)


def _open_server(target: Target) -> Channel:
    """Connects to a console server.

    pyserial's socket handler drops early input, reads a byte at a time and leaves Nagle's delay on.
    """
    address, lines = target.address, target.serial
    connection = socket.create_connection((address.host, address.port or 0), target.connect_timeout)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    channel = SocketChannel(connection)
    if address.scheme == "serial+rfc2217":
        settings = LineSettings(address.baud, lines.rtscts, dtr=lines.dtr is not False, rts=lines.rts is not False)
        return ServerChannel(channel, settings, asks=True)
    return ServerChannel(channel, asks=address.scheme != "serial+socket")


def _open_unix_socket(target: Target) -> Channel:
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(target.connect_timeout)
        connection.connect(target.address.path)
        stack.pop_all()
    return SocketChannel(connection)


def _open_once(target: Target) -> Channel:
    if target.address.scheme != "serial":
        return _open_server(target)
    if stat.S_ISSOCK(os.stat(target.address.path).st_mode):
        return _open_unix_socket(target)
    return _open_device(target)


def _open_with_retry(target: Target) -> Channel:
    """Opens the port, and tries once more if it is busy."""
    try:
        return _open_once(target)
    except OSError as error:
        if error.errno not in _BUSY:
            raise
    pause(0.5)
    return _open_once(target)


def port_name(target: Target) -> str:
    """The device's path, or the console server's host and port."""
    address = target.address
    if address.scheme == "serial":
        return address.path
    return f"{address.host}:{address.port}"


def open_port(target: Target, task: Task, stack: contextlib.ExitStack) -> Channel:
    """Opens the target's port, after waiting for any other devprof that has it. `stack` closes and releases it."""
    name, local = port_name(target), target.address.scheme == "serial"
    identity = os.path.realpath(name) if local else name
    stack.enter_context(
        machine_wide_lock(f"port-{cache_key(identity)}", f"the serial port {name}", target.lock_timeout, task)
    )
    try:
        channel = _open_with_retry(target)
    except ValueError as error:
        raise InputError(f"Cannot set up the serial port {name}: {error}.", "Check the baud rate.") from error
    except OSError as error:
        raise _explain(name, error, local=local) from error
    stack.callback(channel.close)
    return channel


def _explain(name: str, error: OSError, *, local: bool) -> Exception:
    if not local:
        return BoardError(
            f"Cannot reach the console server at {name}: {error.strerror or error}.", "Check its address and port."
        )
    if error.errno == errno.ENOENT:
        from serial.tools import list_ports

        present = ", ".join(port.device for port in list_ports.comports()) or "none"
        return BoardError(f"The serial port {name} does not exist.", f"Plug the adapter in. Ports present: {present}.")
    if error.errno in (errno.EACCES, errno.EPERM):
        return AccessError(
            f"You have no permission to open {name}.", "Join its group (usually dialout) and log in again."
        )
    if error.errno in _BUSY:
        return BoardError(
            f"The serial port {name} is busy.", "Close the program that has it, such as minicom or screen."
        )
    return BoardError(f"Cannot open {name} as a serial port: {error.strerror or error}.", "Check the device's name.")


def hang_up_error(target: Target, said: str) -> BoardError:
    """The error for a console server that took the connection, said `said`, and hung up."""
    name, last = port_name(target), one_line(said.strip().rpartition("\n")[2], 160)
    if re.search(r"(?i)in use|busy|already", last):
        message = f"The port of the console server at {name} is busy: {last}"
        return BoardError(message, "Close the other connection to it, such as a telnet session or a LAVA job.")
    message = f"The console server at {name} hung up at once" + (f": {last}" if last else ".")
    return BoardError(message, "Check that its serial device is plugged in, and that no one else is connected.")
