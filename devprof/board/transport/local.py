"""This machine, and channels to child processes."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence

from devprof.base.deadline import Deadline
from devprof.base.debug_log import log_command
from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.shell import MOST_REPLY, Channel, CommandShell
from devprof.errors import LinkLost
from devprof.target import Target

# Passwords stay out of the program's reach, and MALLOC_ and OMP_ settings out of its figures.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "LD_LIBRARY_PATH")
WRITE_SECONDS = 60


class SocketChannel:
    """A channel over a connected socket."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._early = b""

    def write(self, data: bytes) -> None:
        rest, deadline = memoryview(data), Deadline(WRITE_SECONDS)
        while rest:
            if deadline.passed:
                raise LinkLost("The board no longer takes data.")
            self.socket.settimeout(deadline.slice or 0.001)
            try:
                rest = rest[self.socket.send(rest) :]
            except TimeoutError:
                # The other end may be waiting for its own output to be taken.
                earlier, self._early = self._early[-MOST_REPLY:], b""
                self._early = earlier + self.read(0)
            except OSError as error:
                raise LinkLost(f"The connection broke: {error.strerror}.") from error

    def read(self, seconds: float) -> bytes:
        if early := self._early:
            self._early = b""
            return early
        self.socket.settimeout(max(seconds, 0.001))
        try:
            data = self.socket.recv(1 << 16)
        except TimeoutError:
            return b""
        except OSError as error:
            raise LinkLost(f"The connection broke: {error.strerror}.") from error
        if not data:
            raise LinkLost("The connection closed.")
        return data

    def close(self) -> None:
        self.socket.close()


class ProcessChannel(SocketChannel):
    """A channel to a child process.

    It has its own session, so that Ctrl-C reaches devprof alone, which ends things in order.
    """

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None,
        errors: int = subprocess.STDOUT,
        *,
        private: bool = False,
    ) -> None:
        log_command(command, private=private)
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        with theirs:
            self.process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors, env=env, start_new_session=True
            )

    def end_input(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        super().close()
        try:
            self.process.wait(3)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class LocalShell(CommandShell):
    """A shell on this machine, with few of the user's variables."""

    kind = "local"

    def spawn(self, script: str) -> Channel:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return ProcessChannel(["/bin/sh", "-c", script], environment)

    def query(self, script: str) -> str:
        return super().query(f"PATH=$PATH:{os.defpath};{script}")

    def end_input(self, channel: Channel) -> None:
        assert isinstance(channel, ProcessChannel)
        channel.end_input()

    def close(self) -> None:
        """Does nothing, since there is no connection to end."""


def connect(target: Target, task: Task, passwords: PasswordSource) -> LocalShell:
    """Returns a shell on this machine, which needs no address and no login."""
    return LocalShell()
