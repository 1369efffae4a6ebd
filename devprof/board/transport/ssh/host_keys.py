"""Host keys. devprof keeps its own known_hosts file; it reads the user's, and never writes to it."""

import base64
import binascii
import fnmatch
import hashlib
import hmac
import shlex
from pathlib import Path
from typing import NamedTuple

from devprof.base.files import write_atomically
from devprof.base.folders import state_dir
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.board.transport.ssh.config import Endpoint
from devprof.errors import AccessError


class HostKey(NamedTuple):
    """A server's public key, as a known_hosts line has it."""

    type: str
    base64: str

    @property
    def fingerprint(self) -> str:
        try:
            digest = hashlib.sha256(base64.b64decode(self.base64)).digest()
        except binascii.Error:
            return f"{self.type} (unreadable)"
        return f"{self.type} SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def store_path() -> Path:
    return state_dir() / "known_hosts"


def _lines(path: Path) -> list[str]:
    try:
        return decode_output(path.read_bytes()).splitlines()
    except OSError:
        return []


def _matches_hash(hashed: str, name: str) -> bool:
    try:
        salt, digest = map(base64.b64decode, hashed.split("|"))
    except ValueError:
        return False
    return hmac.digest(salt, name.encode(), "sha1") == digest


def _matches_wildcard(pattern: str, name: str) -> bool:
    """A bracket is a plain character here, as in `[host]:2222`."""
    return fnmatch.fnmatch(name.lower(), pattern.lower().replace("[", "[[]"))


def _matches(patterns: str, name: str) -> bool:
    """Whether the first field of a known_hosts line covers `name`."""
    if patterns.startswith("|1|"):
        return _matches_hash(patterns.removeprefix("|1|"), name)
    hits = [pattern for pattern in patterns.split(",") if _matches_wildcard(pattern.lstrip("!"), name)]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _keys(path: Path, name: str, marker: str = "") -> list[HostKey]:
    """The keys for `name` in a file, on the lines that have just this `marker`, such as `@revoked`."""
    found = []
    for line in _lines(path):
        words = line.split()
        marked = ""
        if words and words[0].startswith(("@", "#")):
            marked = words.pop(0)
        if marked == marker and len(words) >= 3 and _matches(words[0], name):
            found.append(HostKey(words[1], words[2]))
    return found


def _users_keys(endpoint: Endpoint, marker: str = "") -> list[HostKey]:
    return [key for path in endpoint.known_hosts for key in _keys(path, endpoint.key_name, marker)]


def known_keys(endpoint: Endpoint) -> list[HostKey]:
    """The keys that the host may have.

    devprof's own entry wins, so that accepting a new key needs no change to the user's file.
    Under strict checking it counts for nothing: it was trusted on first use, which that setting forbids.
    """
    if endpoint.strict:
        return _users_keys(endpoint)
    return _keys(store_path(), endpoint.key_name) or _users_keys(endpoint)


def only_ssh_can_verify(endpoint: Endpoint) -> bool:
    """Whether strict checking rests on a certificate, a command or a revocation list, which devprof does not read."""
    return endpoint.strict and (endpoint.other_key_sources or bool(_users_keys(endpoint, "@cert-authority")))


def replace_key(name: str, key: HostKey | None) -> None:
    """Makes `key` the only one for `name` in devprof's own file; None forgets the host."""
    with locked(store_path().with_suffix(".lock"), 60):
        lines = [line for line in _lines(store_path()) if line.split() and not _matches(line.split()[0], name)]
        if key:
            lines.append(f"{name} {key.type} {key.base64}")
        write_atomically(store_path(), "".join(line + "\n" for line in lines).encode(), 0o600)


def changed_key_error(name: str, spec: str, detail: str = "") -> AccessError:
    return AccessError(
        f"The host key of {name} has changed{detail}. No credentials were sent.",
        f"If the board was reflashed, accept its new key: devprof targets trust {shlex.quote(spec)}",
    )


def unpinned_key_error(endpoint: Endpoint, offered: str = "The host key") -> AccessError:
    files = " or ".join(map(str, endpoint.known_hosts)) or "a known_hosts file"
    message = (
        f"{offered} of {endpoint.key_name} is not pinned in {files}, and the SSH configuration says "
        "StrictHostKeyChecking yes. No credentials were sent."
    )
    return AccessError(message, "If that key is the right one, put it in the file, so that `ssh` logs in.")


def verify(endpoint: Endpoint, key: HostKey, spec: str, task: Task, *, accept: bool = False) -> None:
    """Trusts an unknown host on first use, unless checking is strict. `spec` is how the user would name the host."""
    name = endpoint.key_name
    if key in _users_keys(endpoint, "@revoked"):
        raise AccessError(f"The host key of {name} is marked as revoked in known_hosts.", "Give the board a new key.")
    known = known_keys(endpoint)
    if key in known:
        return
    if endpoint.strict:
        raise unpinned_key_error(endpoint, f"The host key {key.fingerprint}")
    if known and not accept:
        raise changed_key_error(name, spec, f" from {known[0].fingerprint} to {key.fingerprint}")
    replace_key(name, key)
    task.note(f"Trusting the host key of {name} from now on: {key.fingerprint}")
