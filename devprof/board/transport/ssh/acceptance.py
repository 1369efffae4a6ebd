"""Decides whether a host may be sent a password: only if a person or the SSH configuration has accepted its key.

A key that devprof has only remembered from a first use does not count. It is enough for a login with keys, which gives
an impostor nothing that it could use elsewhere.
"""

import pkgutil
import threading

from devprof.base.folders import state_dir
from devprof.base.progress import Task
from devprof.board.transport.ssh import host_keys
from devprof.board.transport.ssh.host_keys import HostKey
from devprof.board.transport.ssh.route import Hop
from devprof.errors import AccessError

# Named as the providers are in `target.schemes`, since they are built on the transports.
_RUNNING_BOARD = "devprof.board.providers.virtual.machine:running_board"
# Many targets may lie behind one jump host, and a person is asked about it once.
_asking = threading.Lock()


def _is_own_virtual_board(hop: Hop) -> bool:
    """Says whether the hop is a port of this machine that leads to a board which this user's `board up` started."""
    if not hop.is_board or hop.path or hop.endpoint.host != "127.0.0.1":
        return False
    boards = (pkgutil.resolve_name(_RUNNING_BOARD)(record.stem) for record in state_dir().glob("boards/*.json"))
    return any(board and board.port == hop.endpoint.port for board in boards)


def needs_no_acceptance(hop: Hop) -> bool:
    """Says whether the host may have a password with any key that is not known to have changed."""
    return not hop.checks_key or hop.endpoint.accepts_new_keys or _is_own_virtual_board(hop)


def _unaccepted_key_error(hop: Hop, key: HostKey) -> AccessError:
    message = (
        f"The host key of {hop.endpoint.key_name} is unknown: nobody has accepted {key.fingerprint}. "
        "No password was sent."
    )
    if hop.endpoint.remembers_host_keys:
        return AccessError(message, f"If that is the host's key, accept it: {host_keys.trust_command(hop)}")
    hint = "The SSH configuration keeps no host keys. Name a UserKnownHostsFile, or set StrictHostKeyChecking there."
    return AccessError(message, hint)


def objection_to_password(hop: Hop, key: HostKey, task: Task) -> AccessError | None:
    """Returns why the host with this verified key may have no password, or None if it may. It may ask the user."""
    if needs_no_acceptance(hop):
        return None
    with _asking:
        if key in host_keys.accepted_keys(hop.endpoint):
            return None
        question = f"The host key of {hop.endpoint.key_name} is {key.fingerprint}. Trust it with a password?"
        is_accepted = task.progress.confirm(question)
        if is_accepted is None:
            return _unaccepted_key_error(hop, key)
        if not is_accepted:
            raise _unaccepted_key_error(hop, key)
        host_keys.accept(hop.endpoint, key, task)
    return None
