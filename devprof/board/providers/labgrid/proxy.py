"""Reaches a board through a proxy, which is an SSH server in its lab."""

import contextlib
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.base.deadline import POLL_SECONDS
from devprof.base.debug_log import log_command
from devprof.base.progress import Task
from devprof.board.providers.labgrid.route import Route
from devprof.board.transport import open_shell
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.shell import Shell
from devprof.board.transport.ssh.tunnel import Tunnel, TunnelledShell
from devprof.errors import BoardError, DevprofError
from devprof.target import Target
from devprof.target.address import url_host

# A console's login attempts are counted by its port, so each keeps the local port that it had first.
_local_ports: dict[tuple[str, str], int] = {}


def _reword(error: DevprofError, message: str, hint: str) -> None:
    """Changes an error's words in place, so that it keeps its class and its exit code."""
    error.message, error.hint, error.args = message, hint, (f"{message} {hint}",)


def _log_in(proxies: Sequence[str], target: Target, task: Task) -> tuple[str, Tunnel]:
    """Logs in to the first of the proxies that lets us in, and returns its name and the connection."""
    proxy, *others = proxies
    try:
        return proxy, Tunnel(proxy, target, task)
    except DevprofError as error:
        message = f"Cannot use the labgrid proxy {proxy}. {error.message}"
        if not others:
            is_unreachable = isinstance(error, BoardError)
            _reword(error, message, f"Check that `ssh {proxy}` logs in." if is_unreachable else error.hint)
            raise
    task.note(f"{message} Trying {others[0]}.")
    return _log_in(others, target, task)


def _listen(key: tuple[str, str]) -> socket.socket:
    try:
        server = socket.create_server(("127.0.0.1", _local_ports.get(key, 0)))
    except OSError:
        server = socket.create_server(("127.0.0.1", 0))
    _local_ports[key] = server.getsockname()[1]
    return server


class LabProxy:
    """A login at the proxy called `name`, through which `target` is reached. It never outlives devprof."""

    def __init__(self, route: Route, target: Target, task: Task) -> None:
        self._route, self._target, self._task = route, target, task
        self._destination = f"{url_host(target.address.host)}:{target.address.port}"
        self._forwarders: list[subprocess.Popen[bytes]] = []
        self.name, self._tunnel = _log_in(route.proxies, target, task)

    def _command(self) -> list[str]:
        """Returns a command whose stdin and stdout lead to the board."""
        if interface := self._route.interface:
            address = self._target.address
            helper = ["sudo", "--non-interactive", "labgrid-bound-connect", interface, address.host, str(address.port)]
            return self._tunnel.shell_command(shlex.join(helper))
        return self._tunnel.forward_command(self._destination)

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DevprofError as error:
            if reason := self._tunnel.refusal():
                message = f"The labgrid proxy {self.name} cannot reach {self._destination}: {reason}."
                raise BoardError(
                    message, "Check that the board is up, and that the proxy may forward to it."
                ) from error
            _reword(error, f"{error.message.rstrip('.')} (through the labgrid proxy {self.name}).", error.hint)
            raise

    def _ssh_shell(self, *, accept_key: bool) -> Shell:
        passwords = PasswordSource.for_board(self._target, self._task, self._route.password)
        return TunnelledShell(
            self._command(), self._route.key_name, self._target, self._task, passwords, accept_key=accept_key
        )

    def _forward(self, server: socket.socket, stop: threading.Event) -> None:
        """Hands each connection to an ssh of its own."""
        server.settimeout(POLL_SECONDS)
        while not stop.is_set():
            with contextlib.suppress(OSError), server.accept()[0] as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                log_command(command := self._command())
                ends = connection.fileno()
                self._forwarders.append(
                    subprocess.Popen(
                        command, stdin=ends, stdout=ends, stderr=subprocess.DEVNULL, start_new_session=True
                    )
                )

    def _serial_shell(self) -> Shell:
        """Logs in to the console through a forwarded local port.

        The local port is open only during the login, so that others on this machine find no way to the console.
        """
        stop = threading.Event()
        with _listen((self.name, self._destination)) as server:
            local = f"127.0.0.1:{server.getsockname()[1]}"
            forwarder = threading.Thread(target=self._forward, args=(server, stop), daemon=True)
            forwarder.start()
            try:
                url = self._route.url.replace(self._destination, local, 1)
                return open_shell(replace(self._target, url=url), self._task, self._route.password)
            except DevprofError as error:
                _reword(error, error.message.replace(local, self._destination), error.hint)
                raise
            finally:
                stop.set()
                forwarder.join()

    def connect(self) -> Shell:
        with self._named_in_errors():
            if self._route.is_console:
                return self._serial_shell()
            return self._ssh_shell(accept_key=False)

    def trust(self) -> None:
        with self._named_in_errors():
            self._ssh_shell(accept_key=True).close()

    def close(self) -> None:
        while self._forwarders:
            forwarder = self._forwarders.pop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                forwarder.wait(1)  # for the last that was typed to reach the console
            forwarder.kill()
            forwarder.wait()
        self._tunnel.close()
