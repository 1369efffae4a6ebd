"""The servers between this machine and a board."""

import re
from typing import NamedTuple

from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.ssh.config import Endpoint, resolve
from devprof.errors import InputError
from devprof.target import Target, parse_address

_MOST_JUMPS = 8


class Hop(NamedTuple):
    """One server to log in to: a jump host, or the board.

    `spec` is how the user would name it to `targets trust`. `accept_key` says to take whichever host key it has now,
    and to leave without logging in.
    """

    endpoint: Endpoint
    target: Target
    passwords: PasswordSource
    spec: str
    is_board: bool
    accept_key: bool = False

    @property
    def checks_key(self) -> bool:
        """Whether the host key is checked. The target's `host_key` setting is the board's alone."""
        return self.accept_key or not self.is_board or self.target.ssh.host_key == "check"

    @property
    def seconds(self) -> float:
        """The seconds that the server may take to answer."""
        configured = self.endpoint.setting("connecttimeout") or ""
        return max(self.target.connect_timeout, int(configured) if configured.isdecimal() else 0)

    @property
    def path(self) -> str:
        """The jump hosts or the command through which the server is reached, if any."""
        return self.endpoint.setting("proxyjump") or self.endpoint.setting("proxycommand") or ""

    def __str__(self) -> str:
        if self.is_board:
            return str(self.endpoint)
        return f"the jump host {self.endpoint}"


def jump_urls(endpoint: Endpoint) -> list[str]:
    """Returns the entries of the endpoint's ProxyJump as URLs, the nearest first."""
    listed = endpoint.setting("proxyjump")
    if listed is None:
        return []
    tokens = {"h": endpoint.host, "n": endpoint.address.host, "p": str(endpoint.port), "r": endpoint.user, "%": "%"}
    listed = re.sub(r"%([hnpr%])", lambda token: tokens[token[1]], listed)
    # `ssh -G` puts an IPv4 address in brackets, which a URL keeps for IPv6.
    listed = re.sub(r"\[([^:\]]*)\]", r"\1", listed)
    # What is still a percent sign begins an IPv6 address's zone.
    return [jump if "://" in jump else "ssh://" + jump.replace("%", "%25") for jump in listed.split(",")]


def find_route(target: Target, task: Task, passwords: PasswordSource) -> list[Hop]:
    """Returns the servers to log in to: the nearest jump host first, and the board last."""
    board = resolve(target.address) if target.ssh.use_config else Endpoint(target.address, {})
    route = [Hop(board, target, passwords, target.origin, is_board=True)]
    # As in ssh, only the first of a list goes by its own ProxyJump.
    while urls := jump_urls(route[0].endpoint):
        if len(route) > _MOST_JUMPS:
            raise InputError(f"The jump hosts of {board.host} form a loop.", "Correct ProxyJump in ~/.ssh/config.")
        route[:0] = [
            Hop(resolve(parse_address(url)), target, PasswordSource.for_jump_host(task), url, is_board=False)
            for url in urls
        ]
    return route
