"""SSH through paramiko. It needs no SFTP, scp or terminal on the board."""

import contextlib
import logging
import os
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

import paramiko

from devprof.base.debug_log import log_text
from devprof.base.progress import Task
from devprof.board.transport.local import WRITE_SECONDS, ProcessChannel
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.shell import Channel, CommandShell
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.config import Endpoint, jump_url, resolve
from devprof.errors import BoardError, DevprofError, InputError, LinkLost
from devprof.target import Target, parse_address

# Without a handler, paramiko's thread prints tracebacks of errors that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_BROKEN = (OSError, EOFError, paramiko.SSHException)
_MOST_JUMPS = 8
# Dropbear hangs up after ten attempts, and the password needs its turn.
_MOST_KEYS = 4
_PASSWORD_METHODS = {"password", "keyboard-interactive"}


class _SshChannel:
    """A paramiko channel as devprof's."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self.channel = channel

    def write(self, data: bytes) -> None:
        self.channel.settimeout(WRITE_SECONDS / 2)
        try:
            self.channel.sendall(data)
        except _BROKEN as error:
            raise LinkLost("The SSH connection broke.") from error

    def read(self, seconds: float) -> bytes:
        self.channel.settimeout(max(seconds, 0.001))
        try:
            data = self.channel.recv(1 << 16)
        except TimeoutError:
            return b""
        if not data:
            raise LinkLost("The SSH connection closed.")
        return data

    def close(self) -> None:
        with contextlib.suppress(*_BROKEN):
            self.channel.shutdown_write()
            self.channel.status_event.wait(0.5)
            self.channel.close()


class SshShell(CommandShell):
    """One SSH connection, with a channel for each command."""

    kind = "ssh"

    def __init__(self, target: Target, endpoint: Endpoint, task: Task, passwords: PasswordSource | None) -> None:
        """With no `passwords` it only accepts the host's present key, and does not log in."""
        self._target, self._task = target, task
        self._stack = contextlib.ExitStack()
        try:
            self._transport = self._handshake(endpoint, self._route(endpoint, 0))
            accept = passwords is None
            if target.ssh.host_key == "check" or accept:
                host_keys.verify(endpoint, _offered_key(self._transport), target.origin, task, accept=accept)
            if passwords:
                self._log_in(self._transport, endpoint, passwords)
        except BaseException:
            self.close()
            raise

    def _jump_host(self, jumps: str, depth: int) -> paramiko.Transport:
        """Logs in to the last of `jumps`. The target's password and its `host_key` setting are the board's alone."""
        earlier, _, last = jumps.rpartition(",")
        url = jump_url(last)
        hop = resolve(parse_address(url))
        hop = hop._replace(jump=earlier or hop.jump)
        transport = self._handshake(hop, self._route(hop, depth + 1))
        host_keys.verify(hop, _offered_key(transport), url, self._task)
        self._log_in(transport, hop, PasswordSource.for_jump_host(self._task))
        return transport

    def _route(self, endpoint: Endpoint, depth: int) -> Any:
        """Something like a socket that leads to `endpoint`."""
        seconds = self._target.connect_timeout
        if depth > _MOST_JUMPS:
            raise InputError(f"The jump hosts of {endpoint.host} form a loop.", "Correct ProxyJump in ~/.ssh/config.")
        try:
            if endpoint.jump:
                transport = self._jump_host(endpoint.jump, depth)
                return transport.open_channel("direct-tcpip", (endpoint.host, endpoint.port), ("", 0), timeout=seconds)
            if endpoint.proxy_command:
                command = ["/bin/sh", "-c", f"exec {endpoint.proxy_command}"]
                proxy = ProcessChannel(command, None, subprocess.DEVNULL, private=True)
                self._stack.callback(proxy.close)
                return proxy.socket
            connection = self._stack.enter_context(socket.create_connection((endpoint.host, endpoint.port), seconds))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        except (*_BROKEN, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            message = f"Cannot reach {endpoint.host} on port {endpoint.port}: {reason}."
            raise BoardError(message, "Check that the board is up, and its address and SSH server.") from error

    def _handshake(self, endpoint: Endpoint, route: Any) -> paramiko.Transport:
        log_text("ssh handshake with", str(endpoint))
        transport = paramiko.Transport(route)
        self._stack.callback(transport.close)
        seconds = transport.banner_timeout = transport.handshake_timeout = self._target.connect_timeout
        _prefer_known_key_types(transport, endpoint)
        try:
            transport.start_client(timeout=seconds + 1)
            transport.get_remote_server_key()  # raises if the handshake has not finished
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise _old_algorithms_error(endpoint, transport.remote_version, error) from error
        except _BROKEN as error:
            reason = str(error) or "the connection closed"
            message = f"No SSH server answers at {endpoint.host} on port {endpoint.port}: {reason}."
            raise BoardError(message, "Check the port, and that the board has finished booting.") from error
        return transport

    def _keys(self, endpoint: Endpoint) -> Iterator[paramiko.PKey]:
        chosen = self._target.ssh.identity_file
        for path in filter(None, (chosen, *endpoint.identity_files)):
            try:
                yield paramiko.PKey.from_path(path)
            except (*_BROKEN, ValueError, TypeError, paramiko.pkey.UnknownKeyType) as error:
                if path == chosen and not os.path.isfile(path):
                    raise InputError(f"The SSH key {path} does not exist.", "Correct identity_file.") from error
        with contextlib.suppress(*_BROKEN):
            yield from self._stack.enter_context(contextlib.closing(paramiko.Agent())).get_keys()

    def _log_in(self, transport: paramiko.Transport, endpoint: Endpoint, passwords: PasswordSource) -> None:
        log_text("ssh login at", transport.remote_version)
        transport.auth_timeout = max(30, self._target.connect_timeout)
        try:
            methods = self._try_blank_password(transport, endpoint.user)
            if "publickey" in methods:
                self._try_keys(transport, endpoint, has_password=passwords.known is not None)
            if not transport.is_authenticated() and not _PASSWORD_METHODS.isdisjoint(methods):
                _try_password(transport, endpoint.user, passwords.get(str(endpoint)))
        except _BROKEN as error:
            raise BoardError(f"{endpoint.host} hung up during the login: {error}.", "Try again.") from error
        if not transport.is_authenticated():
            raise passwords.refusal(str(endpoint), ", or offer a key through ssh-agent or identity_file")

    def _try_blank_password(self, transport: paramiko.Transport, user: str) -> list[str]:
        """Logs in as Dropbear allows for an account without a password. Returns the methods that are left to try."""
        try:
            transport.auth_none(user)
        except paramiko.BadAuthenticationType as refusal:
            return list(refusal.allowed_types)
        except paramiko.AuthenticationException:
            self._check_alive(transport)
        return ["publickey", "password"]

    def _try_keys(self, transport: paramiko.Transport, endpoint: Endpoint, *, has_password: bool) -> None:
        for count, key in enumerate(self._keys(endpoint)):
            if transport.is_authenticated() or (count >= _MOST_KEYS and has_password):
                return
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_publickey(endpoint.user, key)

    @staticmethod
    def _check_alive(transport: paramiko.Transport) -> None:
        if not transport.is_active():
            raise EOFError("the connection closed")

    def spawn(self, script: str) -> Channel:
        seconds = max(30, self._target.connect_timeout)
        # Dropbear closes a channel that has no command yet if an earlier command's process ends just then.
        for attempts_left in (3, 2, 1, 0):
            try:
                channel = self._transport.open_session(timeout=seconds)
                channel.set_combine_stderr(True)
                _exec_within(channel, f"sh -c {shlex.quote(script)}", seconds)
                break
            except _BROKEN as error:
                if not attempts_left or not self._transport.is_active():
                    reason = str(error).rstrip(".") or "the connection closed"
                    raise LinkLost(f"The board did not start a command over SSH: {reason}.") from error
        return _SshChannel(channel)

    def end_input(self, channel: Channel) -> None:
        assert isinstance(channel, _SshChannel)
        with contextlib.suppress(*_BROKEN):
            channel.channel.shutdown_write()

    def close(self) -> None:
        with contextlib.suppress(*_BROKEN, DevprofError):
            self._stack.close()


def _prefer_known_key_types(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    """A server with several keys would otherwise offer another one, which would look like a change."""
    known = tuple(key.type.replace("ssh-rsa", "rsa-sha2") for key in host_keys.known_keys(endpoint))
    options = transport.get_security_options()
    options.key_types = sorted(options.key_types, key=lambda name: not name.startswith(known))


def _old_algorithms_error(endpoint: Endpoint, version: str, error: Exception) -> InputError:
    message = (
        f"The SSH server on {endpoint.host} ({version}) offers only old algorithms such as ssh-rsa, "
        f"which paramiko no longer has ({error})."
    )
    hint = (
        "Put legacy_algorithms = true under [ssh] in the target file to use the system's ssh; "
        "or give the board an ECDSA host key, or use its serial console."
    )
    return InputError(message, hint)


def _offered_key(transport: paramiko.Transport) -> host_keys.HostKey:
    key = transport.get_remote_server_key()
    return host_keys.HostKey(key.get_name(), key.get_base64())


def _try_password(transport: paramiko.Transport, user: str, password: str | None) -> None:
    if password is not None:
        with contextlib.suppress(paramiko.AuthenticationException):
            transport.auth_password(user, password, fallback=True)


def _exec_within(channel: paramiko.Channel, command: str, seconds: float) -> None:
    """Starts a command, or closes the connection: paramiko waits for the server's answer without any limit."""
    timer = threading.Timer(seconds, channel.get_transport().close)
    timer.daemon = True
    timer.start()
    try:
        channel.exec_command(command)
    finally:
        timer.cancel()
