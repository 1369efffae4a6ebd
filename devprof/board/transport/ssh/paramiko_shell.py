"""SSH through paramiko. It needs no SFTP, scp or terminal on the board."""

import contextlib
import logging
import socket
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

import paramiko

from devprof.base.debug_log import log_text
from devprof.base.progress import Task
from devprof.board.transport.local import WRITE_SECONDS, ProcessChannel
from devprof.board.transport.shell import Channel
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.config import Endpoint
from devprof.board.transport.ssh.paramiko_login import BROKEN, Authentication, NeedsSsh
from devprof.board.transport.ssh.remote import (
    PENALTY_HINT,
    STDERR_KEPT,
    NoCommonAlgorithm,
    RemoteShell,
    remote_command,
)
from devprof.board.transport.ssh.route import Hop
from devprof.errors import BoardError, DevprofError, LinkLost

# Without a handler, paramiko's thread prints tracebacks of errors that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _SshChannel:
    """A paramiko channel as devprof's."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self.channel = channel
        self._stderr = b""

    def stderr(self) -> bytes:
        """The end of stderr so far. Until it is read, it takes up the window that stdout needs."""
        while self.channel.recv_stderr_ready():
            self._stderr = (self._stderr + self.channel.recv_stderr(1 << 16))[-STDERR_KEPT:]
        return self._stderr

    def write(self, data: bytes) -> None:
        self.channel.settimeout(WRITE_SECONDS / 2)
        try:
            self.channel.sendall(data)
        except BROKEN as error:
            raise LinkLost("The SSH connection broke.") from error

    def read(self, seconds: float) -> bytes:
        self.stderr()
        self.channel.settimeout(max(seconds, 0.001))
        try:
            data = self.channel.recv(1 << 16)
        except TimeoutError:
            return b""
        if not data:
            raise LinkLost("The SSH connection closed.")
        return data

    def close(self) -> None:
        with contextlib.suppress(*BROKEN):
            self.channel.shutdown_write()
            self.channel.status_event.wait(0.5)
            self.channel.close()


class ParamikoShell(RemoteShell):
    """The paramiko client. It raises NeedsSsh or NoCommonAlgorithm where the system's ssh may do better."""

    def __init__(self, route: Sequence[Hop], task: Task) -> None:
        super().__init__(str(route[-1]))
        self._seconds = max(30, route[-1].seconds)
        self._stack = contextlib.ExitStack()
        try:
            previous = None
            for hop in route:
                previous = self._transport = self._handshake(hop, self._reach(hop, previous))
                key = _offered_key(self._transport)
                if hop.checks_key:
                    host_keys.verify(hop, key, task)
                if not hop.accept_key:
                    Authentication(self._transport, hop, key, task).run()
        except BaseException:
            self.close()
            raise

    def _reach(self, hop: Hop, previous: paramiko.Transport | None) -> Any:
        """Returns something like a socket that leads to `hop`."""
        endpoint = hop.endpoint
        try:
            if previous:
                return previous.open_channel(
                    "direct-tcpip", (endpoint.host, endpoint.port), ("", 0), timeout=hop.seconds
                )
            if command := endpoint.setting("proxycommand"):
                proxy = ProcessChannel(["/bin/sh", "-c", f"exec {command}"], None, subprocess.DEVNULL, private=True)
                self._stack.callback(proxy.close)
                return proxy.socket
            connection = self._stack.enter_context(
                socket.create_connection((endpoint.host, endpoint.port), hop.seconds)
            )
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        except (*BROKEN, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            message = f"Cannot reach {endpoint.host} on port {endpoint.port}: {reason}."
            raise BoardError(message, "Check that the board is up, and its address and SSH server.") from error

    def _handshake(self, hop: Hop, connection: Any) -> paramiko.Transport:
        endpoint = hop.endpoint
        log_text("ssh handshake with", str(endpoint))
        transport = paramiko.Transport(connection)
        self._stack.callback(transport.close)
        transport.banner_timeout = transport.handshake_timeout = hop.seconds
        _choose_algorithms(transport, endpoint)
        try:
            transport.start_client(timeout=hop.seconds + 1)
            transport.get_remote_server_key()  # raises if the handshake has not finished
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise NoCommonAlgorithm(f"{endpoint.host} ({transport.remote_version})", str(error)) from error
        except (*BROKEN, ValueError) as error:
            reason = str(error) or "the connection closed"
            message = f"No SSH server answers at {endpoint.host} on port {endpoint.port}: {reason}."
            # A server that has said its name is there, and may get on better with ssh.
            kind = NeedsSsh if transport.remote_version else BoardError
            raise kind(message, f"Check the port, and that the board has finished booting. {PENALTY_HINT}") from error
        return transport

    def spawn(self, script: str) -> Channel:
        # Dropbear closes a channel that has no command yet if an earlier command's process ends just then.
        for attempts_left in (3, 2, 1, 0):
            try:
                channel = self._transport.open_session(timeout=self._seconds)
                _exec_within(channel, remote_command(script), self._seconds)
                break
            except BROKEN as error:
                if not attempts_left or not self._transport.is_active():
                    reason = str(error).rstrip(".") or "the connection closed"
                    raise LinkLost(f"The board did not start a command over SSH: {reason}.") from error
        return _SshChannel(channel)

    def end_input(self, channel: Channel) -> None:
        assert isinstance(channel, _SshChannel)
        with contextlib.suppress(*BROKEN):
            channel.channel.shutdown_write()

    def _stderr(self, channel: Channel) -> bytes:
        assert isinstance(channel, _SshChannel)
        return channel.stderr()

    def close(self) -> None:
        with contextlib.suppress(*BROKEN, DevprofError):
            self._stack.close()


def _allowed(ours: Sequence[str], endpoint: Endpoint, keyword: str) -> Sequence[str]:
    """Returns those of paramiko's algorithms that are in ssh's list."""
    listed = endpoint.setting(keyword)
    if listed is None or endpoint.ssh is None:
        return ours
    return [name for name in ours if name in listed.split(",")]


def _choose_algorithms(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    options = transport.get_security_options()
    options.kex = _allowed(options.kex, endpoint, "kexalgorithms")
    options.ciphers = _allowed(options.ciphers, endpoint, "ciphers")
    options.digests = _allowed(options.digests, endpoint, "macs")
    # A server with several keys would otherwise offer another one, which would look like a change.
    known = tuple(key.type.replace("ssh-rsa", "rsa-sha2") for key in host_keys.known_keys(endpoint))
    options.key_types = sorted(options.key_types, key=lambda name: not name.startswith(known))


def _offered_key(transport: paramiko.Transport) -> host_keys.HostKey:
    key = transport.get_remote_server_key()
    return host_keys.HostKey(key.get_name(), key.get_base64())


def _exec_within(channel: paramiko.Channel, command: str, seconds: float) -> None:
    """Starts a command, or closes the connection: paramiko waits for the server's answer without any limit."""
    timer = threading.Timer(seconds, channel.get_transport().close)
    timer.daemon = True
    timer.start()
    try:
        channel.exec_command(command)
    finally:
        timer.cancel()
