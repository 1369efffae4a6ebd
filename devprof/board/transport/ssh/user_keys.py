"""The keys that the paramiko client offers, in the order in which ssh would."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from devprof.board.transport.ssh.route import Hop
from devprof.errors import InputError

# An agent may wait for a person to confirm.
_AGENT_SECONDS = 30
_PLAIN_TYPES = {"ssh-ed25519", "ssh-rsa", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"}


class _TimedKeyAgent(AgentSSH):
    """A client of ssh-agent like paramiko's, on a socket that has a time limit."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


def _public_half(path: str) -> str | None:
    """The base64 of the public key that lies beside a key file, or that the file is."""
    with contextlib.suppress(OSError, IndexError):
        return Path(path.removesuffix(".pub") + ".pub").read_text(errors="replace").split()[1]
    return None


def _others_can_read(path: str) -> bool:
    """Whether other users can read a key file. ssh refuses such a key."""
    status = os.stat(path)
    return status.st_uid == os.getuid() and bool(status.st_mode & 0o077)


class UserKeys:
    """Iterates over the keys for one host. Files are loaded only when their turn comes.

    Afterwards, `left_to_ssh` says that one was passed over which ssh may be able to use, such as a security key or a
    certificate, and `locked` that one was for its passphrase.
    """

    def __init__(self, hop: Hop, stack: contextlib.ExitStack) -> None:
        self._hop, self._stack = hop, stack
        self.left_to_ssh = self.locked = False

    def __iter__(self) -> Iterator[paramiko.PKey]:
        offered = set()
        for key in self._candidates():
            if key.get_base64() not in offered:
                offered.add(key.get_base64())
                yield key

    def _candidates(self) -> Iterator[paramiko.PKey]:
        if self._hop.is_board:
            yield from self._targets_key()
        files = {path: _public_half(path) for path in self._hop.endpoint.identity_files}
        in_agent = self._agent_keys()
        yield from sorted(in_agent.values(), key=lambda key: key.get_base64() not in files.values())
        for path, public in files.items():
            self._note_certificate(path)
            if public in in_agent or not os.path.exists(path):
                continue
            if self._hop.endpoint.ssh and _others_can_read(path):
                self.left_to_ssh = True
            else:
                yield from self._load(path)
        if not self._hop.is_board:
            yield from self._targets_key()

    def _targets_key(self) -> Iterator[paramiko.PKey]:
        if path := self._hop.target.ssh.identity_file:
            if not os.path.isfile(path):
                raise InputError(f"The SSH key {path} does not exist.", "Correct identity_file.")
            self._note_certificate(path)
            yield from self._load(path)

    def _note_certificate(self, path: str) -> None:
        """Leaves a key with a certificate to ssh, which offers it both with and without. paramiko does only one."""
        if os.path.exists(f"{path}-cert.pub"):
            self.left_to_ssh = True

    def _load(self, path: str) -> Iterator[paramiko.PKey]:
        try:
            key = paramiko.PKey.from_path(path)
        except TypeError:  # how the cryptography library asks for a passphrase
            self.locked = True
        except Exception:  # it and paramiko have an exception of their own for each kind of key that they lack
            self.left_to_ssh = True
        else:
            yield key

    def _agent_keys(self) -> dict[str, paramiko.AgentKey]:
        """Returns the agent's plain keys, by their base64.

        paramiko signs before it knows that a key is wanted, which would cost a touch on a security key.
        """
        path = os.environ.get("SSH_AUTH_SOCK")
        if not path:
            return {}
        connection = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(_AGENT_SECONDS)
        try:
            connection.connect(path)
            keys = _TimedKeyAgent(connection).get_keys()
        except OSError:
            return {}
        except (paramiko.SSHException, ValueError):
            self.left_to_ssh = True
            return {}
        plain = [key for key in keys if key.name in _PLAIN_TYPES]
        if len(plain) < len(keys):
            self.left_to_ssh = True
        return {key.get_base64(): key for key in plain}
