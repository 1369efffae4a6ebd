"""SSH through a host that the user's configuration does not name, such as a lab's proxy."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.base.text import decode_output, one_line
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.ssh.config import resolve
from devprof.board.transport.ssh.remote import proxy_command
from devprof.board.transport.ssh.route import Hop, find_route
from devprof.board.transport.ssh.system_shell import SystemSshShell
from devprof.target import Target


class Tunnel(SystemSshShell):
    """A login at `host`, which is a destination for ssh. Like any jump host, it never sees the board's password."""

    def __init__(self, host: str, target: Target, task: Task) -> None:
        url = host if "://" in host else f"ssh://{host}"
        *jumps, last = find_route(replace(target, url=url), task, PasswordSource.for_jump_host(task))
        super().__init__([*jumps, last._replace(spec=url, is_board=False)], task)

    def forward_command(self, destination: str) -> list[str]:
        """A command whose stdin and stdout are a connection from the host to `HOST:PORT`."""
        return self._through(self._control, "-W", destination)

    def shell_command(self, command: str) -> list[str]:
        """A command that runs this one on the host."""
        return [*self._through(self._control, "-T"), command]

    def refusal(self) -> str | None:
        """Returns why the host last failed to make a connection. A master of the user's own does not tell."""
        try:
            said = decode_output(self._control.with_name("log").read_bytes())
        except OSError:
            return None
        reasons = re.findall(r"^channel \d+: open failed: (?:connect failed: )?(.*?)\r?$", said, re.MULTILINE)
        return one_line(reasons[-1], 200) if reasons else None


class TunnelledShell(SystemSshShell):
    """A board at the other end of `command`, which takes the place of any route that the configuration gives.

    Its host key is remembered as `key_name`, unless the user has pinned keys or chosen a HostKeyAlias.
    """

    def __init__(
        self,
        command: Sequence[str],
        key_name: str | None,
        target: Target,
        task: Task,
        passwords: PasswordSource,
        *,
        accept_key: bool,
    ) -> None:
        self._options = [f"ProxyCommand={proxy_command(command)}", "ProxyUseFdpass=no", "CheckHostIP=no"]
        endpoint = resolve(target.address)
        # A master that the user has open to this address may lead to a board on another network.
        settings = {**endpoint.settings, "controlpath": ["none"]}
        # Refused passwords are remembered by the path, which must not change with each socket in `command`.
        settings |= {"proxyjump": ["none"], "proxycommand": [key_name or "a tunnel"]}
        if key_name and endpoint.checking != "strict" and not endpoint.setting("hostkeyalias"):
            settings["hostkeyalias"] = [key_name]
            self._options.append(f"HostKeyAlias={key_name}")
        board = Hop(endpoint._replace(settings=settings), target, passwords, target.origin, is_board=True)
        super().__init__([board._replace(accept_key=accept_key)], task)

    def _log_in(self, hop: Hop, options: Sequence[str]) -> Path:
        return super()._log_in(hop, [*self._options, *options])
