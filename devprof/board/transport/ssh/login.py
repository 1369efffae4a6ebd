"""Chooses the SSH client for a target, and logs in with it. paramiko is slow to import, so that waits for its turn."""

from collections.abc import Sequence

from devprof.base.debug_log import log_text
from devprof.base.progress import Task
from devprof.base.text import listing
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.shell import Shell
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.fallback_cache import Fallback
from devprof.board.transport.ssh.remote import NoCommonAlgorithm
from devprof.board.transport.ssh.route import Hop, find_route
from devprof.board.transport.ssh.supported_options import unsupported_options
from devprof.target import Target

# To go on without these would admit a host that the user has ruled out.
_NEVER_IGNORED = {"revokedhostkeys", "knownhostscommand"}


def _reasons_for_ssh(route: Sequence[Hop]) -> list[str]:
    """Returns the options on the route that paramiko does not support."""
    reasons = []
    for hop in route:
        reasons += unsupported_options(hop.endpoint)
        if hop.checks_key and host_keys.only_ssh_can_verify(hop.endpoint):
            reasons.append("known_hosts")
    return list(dict.fromkeys(reasons))


def _with_ssh(route: Sequence[Hop], task: Task, reason: str) -> Shell:
    from devprof.board.transport.ssh.system_shell import SystemSshShell

    log_text("using the system's ssh for", reason)
    return SystemSshShell(route, task)


def _with_paramiko(route: Sequence[Hop], task: Task) -> Shell:
    """Logs in with paramiko. Falls back to ssh, if there is one, where paramiko finds that it lacks something."""
    fallback = Fallback("ssh", route)
    if fallback.was_needed and route[-1].endpoint.ssh:
        with fallback.attempt():
            return _with_ssh(route, task, "a login that needed it within the last hour")

    from devprof.board.transport.ssh.paramiko_login import NeedsSsh
    from devprof.board.transport.ssh.paramiko_shell import ParamikoShell

    try:
        return ParamikoShell(route, task)
    except (NeedsSsh, NoCommonAlgorithm) as error:
        if route[-1].endpoint.ssh is None:
            raise
        try:
            with fallback.attempt():
                return _with_ssh(route, task, error.message)
        except NoCommonAlgorithm as same:
            if isinstance(error, NoCommonAlgorithm):
                raise error from same  # it names the server's version
            raise


def _open(route: Sequence[Hop], task: Task) -> Shell:
    board = route[-1]
    if board.target.ssh.client == "system" or board.target.ssh.legacy_algorithms:
        return _with_ssh(route, task, "the target file")
    if reasons := _reasons_for_ssh(route):
        if board.endpoint.ssh or not _NEVER_IGNORED.isdisjoint(reasons):
            return _with_ssh(route, task, listing(reasons))
        task.note(f"Without the system's ssh, these are not fully obeyed: {listing(reasons)}.")
    return _with_paramiko(route, task)


def connect(target: Target, task: Task, passwords: PasswordSource) -> Shell:
    return _open(find_route(target, task, passwords), task)


def trust_host_key(target: Target, task: Task) -> None:
    """Accepts whichever key the board's SSH server has now. It logs in only to the jump hosts."""
    *jumps, board = find_route(target, task, PasswordSource.for_board(target, task))
    _open([*jumps, board._replace(accept_key=True)], task).close()
