"""SSH through the system's client, for all that paramiko cannot do."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from devprof.base.progress import Task
from devprof.base.tools import find_tool
from devprof.board.transport.local import ProcessChannel
from devprof.board.transport.shell import Channel
from devprof.board.transport.ssh import system_options
from devprof.board.transport.ssh.fallback_cache import Fallback
from devprof.board.transport.ssh.remote import STDERR_KEPT, RemoteShell, proxy_command, remote_command
from devprof.board.transport.ssh.route import Hop
from devprof.board.transport.ssh.supported_options import variables_to_send
from devprof.board.transport.ssh.system_failure import HungUp, TooManyKeys
from devprof.board.transport.ssh.system_login import Master


def _private_folder() -> Path:
    """Makes a private folder whose path is short enough for a socket, and holds nothing that ssh would expand."""
    parent = tempfile.gettempdir()
    if not re.fullmatch(r"[\w/.-]{1,50}", parent, re.ASCII):
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix="devprof-ssh-", dir=parent))


def _users_master(hop: Hop) -> str | None:
    """The socket of a connection that the user has open, and that ssh would go through without a login."""
    path = hop.endpoint.setting("controlpath")
    if path is None or hop.accept_key:
        return None
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(1)
        probe.connect(path)
        return os.path.abspath(path)
    return None


def _fewer_keys(hop: Hop) -> Iterator[str]:
    """Yields options that get devprof's own credentials tried, where the agent's keys have used up all attempts."""
    if hop.target.ssh.identity_file:
        yield "IdentitiesOnly=yes"
    if hop.passwords.known is not None:
        yield "PubkeyAuthentication=no"


class SystemSshShell(RemoteShell):
    """The system's client. It logs in once to each hop, and sends every command through that connection."""

    def __init__(self, route: Sequence[Hop], task: Task) -> None:
        super().__init__(str(route[-1]))
        self._ssh = find_tool("ssh", "openssh-client")
        self._board, self._task = route[-1], task
        self._stack = contextlib.ExitStack()
        self._folder = _private_folder()
        self._stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
        try:
            self._control = self._connect(route)
        except BaseException:
            self.close()
            raise

    def _connect(self, route: Sequence[Hop]) -> Path:
        """Logs in to each hop, and returns the socket of a master for the last."""
        *earlier, hop = route
        if shared := _users_master(hop):
            link = self._folder / f"shared-{len(route)}"
            link.symlink_to(shared)
            return link
        options = []
        if earlier:
            tunnel = self._through(self._connect(earlier), "-W", "[HOST]:PORT")
            command = proxy_command(tunnel).replace("[HOST]:PORT", "[%h]:%p")
            options = [f"ProxyCommand={command}", "ProxyUseFdpass=no"]
        return self._log_in_with_fewer_keys(route, options, list(_fewer_keys(hop)))

    def _log_in_with_fewer_keys(self, route: Sequence[Hop], options: list[str], fallbacks: list[str]) -> Path:
        """Logs in, and adds one of the `fallbacks` after another to the `options`, as far as they are needed."""
        if not fallbacks:
            return self._log_in(route[-1], options)
        option, *further = fallbacks
        fallback = Fallback(option, route)
        if not fallback.was_needed:
            with contextlib.suppress(TooManyKeys, HungUp):
                return self._log_in(route[-1], options)
        with fallback.attempt():
            return self._log_in_with_fewer_keys(route, [*options, option], further)

    def _log_in(self, hop: Hop, options: Sequence[str]) -> Path:
        master = Master(self._ssh, hop, self._task, self._folder)
        self._stack.callback(master.close)
        master.log_in(options)
        return master.control

    def _through(self, control: Path, *arguments: str) -> list[str]:
        """Returns an ssh command that uses a master. If that has gone, it fails, and does not connect by itself."""
        return [self._ssh, "-F", os.devnull, "-S", str(control), "-oProxyCommand=false", *arguments, "master"]

    def spawn(self, script: str) -> Channel:
        sent = [f"-oSendEnv={pattern}" for pattern in variables_to_send(self._board.endpoint)]
        command = [*self._through(self._control, "-T", *sent), remote_command(script)]
        with (self._folder / "stderr").open("wb") as errors:
            return ProcessChannel(command, system_options.environment(self._board), errors.fileno())

    def end_input(self, channel: Channel) -> None:
        assert isinstance(channel, ProcessChannel)
        channel.end_input()

    def _stderr(self, channel: Channel) -> bytes:
        assert isinstance(channel, ProcessChannel)
        with contextlib.suppress(subprocess.TimeoutExpired):
            channel.process.wait(3)
        return (self._folder / "stderr").read_bytes()[-STDERR_KEPT:]

    def close(self) -> None:
        self._stack.close()
