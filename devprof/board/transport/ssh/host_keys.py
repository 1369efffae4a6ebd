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
from devprof.board.transport.ssh.route import Hop
from devprof.errors import AccessError

# The comments on the lines of devprof's own file: for a key that was only seen, and for one that a person accepted.
# A line with neither may be either, since the first release wrote none.
_FIRST_USE, _ACCEPTED = "first-use", "accepted"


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
    """Whether a known_hosts pattern matches `name`. A bracket is a plain character here, as in `[host]:2222`."""
    return fnmatch.fnmatch(name.lower(), pattern.lower().replace("[", "[[]"))


def _matches(patterns: str, name: str) -> bool:
    """Whether the first field of a known_hosts line covers `name`."""
    if patterns.startswith("|1|"):
        return _matches_hash(patterns.removeprefix("|1|"), name)
    hits = [pattern for pattern in patterns.split(",") if _matches_wildcard(pattern.lstrip("!"), name)]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def read_keys(path: Path, name: str, marker: str = "") -> dict[HostKey, str]:
    """The keys for `name` in a file, each with its comment, on the lines with just this `marker`, such as @revoked."""
    found = {}
    for line in _lines(path):
        words = line.split()
        marked = ""
        if words and words[0].startswith(("@", "#")):
            marked = words.pop(0)
        if marked == marker and len(words) >= 3 and _matches(words[0], name):
            found[HostKey(words[1], words[2])] = " ".join(words[3:])
    return found


def _users_keys(endpoint: Endpoint, marker: str = "", name: str | None = None) -> list[HostKey]:
    return [key for path in endpoint.known_hosts for key in read_keys(path, name or endpoint.key_name, marker)]


def _stored_keys(endpoint: Endpoint, users_keys: list[HostKey]) -> list[HostKey]:
    """The keys in devprof's own file that count beside the user's.

    One that was trusted on first use gives way to the user's files. One that `targets trust` accepted does not, so
    that a reflash needs no change to those.
    """
    if not endpoint.remembers_host_keys:
        return []
    stored = read_keys(store_path(), endpoint.key_name)
    return [key for key, comment in stored.items() if comment != _FIRST_USE or not users_keys]


def known_keys(endpoint: Endpoint) -> list[HostKey]:
    """The keys that the host may have."""
    users_keys = _users_keys(endpoint)
    return [*_stored_keys(endpoint, users_keys), *users_keys]


def accepted_keys(endpoint: Endpoint) -> list[HostKey]:
    """Returns the host's keys that are in the user's files, or that a person has accepted through devprof."""
    stored = read_keys(store_path(), endpoint.key_name) if endpoint.remembers_host_keys else {}
    accepted = [key for key, comment in stored.items() if comment == _ACCEPTED]
    return [*accepted, *_users_keys(endpoint), *_keys_without_port(endpoint)]


def only_ssh_can_verify(endpoint: Endpoint) -> bool:
    """Whether the verdict rests on a certificate, or on how far ssh goes with a wrong key when checking is off."""
    if _users_keys(endpoint, "@cert-authority"):
        return True
    return endpoint.checking == "off" and bool(_users_keys(endpoint) or _users_keys(endpoint, "@revoked"))


def replace_key(name: str, key: HostKey | None, comment: str = "") -> None:
    """Makes `key` the only one for `name` in devprof's own file; None forgets the host."""
    with locked(store_path().with_suffix(".lock"), 60):
        lines = [line for line in _lines(store_path()) if line.split() and not _matches(line.split()[0], name)]
        if key:
            lines.append(f"{name} {key.type} {key.base64} {comment}".rstrip())
        write_atomically(store_path(), "".join(line + "\n" for line in lines).encode(), 0o600)


def trust_command(hop: Hop) -> str:
    return f"devprof targets trust {shlex.quote(hop.spec)}"


def changed_key_error(hop: Hop, detail: str = "") -> AccessError:
    hint = f"If the board was reflashed, accept its new key: {trust_command(hop)}"
    if not hop.endpoint.remembers_host_keys:
        hint = "If the board was reflashed, correct its entry in known_hosts."
    return AccessError(f"The host key of {hop.endpoint.key_name} has changed{detail}. No credentials were sent.", hint)


def unknown_key_error(hop: Hop) -> AccessError:
    message = f"The host key of {hop.endpoint.key_name} is unknown, and the SSH configuration says BatchMode yes."
    return AccessError(message, f"Accept it: {trust_command(hop)}")


def revoked_key_error(endpoint: Endpoint) -> AccessError:
    return AccessError(f"The host key of {endpoint.key_name} is marked as revoked.", "Give the board a new key.")


def unpinned_key_error(endpoint: Endpoint, offered: str = "The host key") -> AccessError:
    files = " or ".join(map(str, endpoint.known_hosts)) or "a known_hosts file"
    message = (
        f"{offered} of {endpoint.key_name} is not pinned in {files}, and the SSH configuration says "
        "StrictHostKeyChecking yes. No credentials were sent."
    )
    return AccessError(message, "If that key is the right one, put it in the file, so that `ssh` logs in.")


def _keys_without_port(endpoint: Endpoint) -> list[HostKey]:
    """Returns the keys in the host's entry for port 22, which ssh takes if there is none for the port in use."""
    if endpoint.setting("hostkeyalias") or _users_keys(endpoint):
        return []
    return _users_keys(endpoint, name=endpoint.host)


def verify(hop: Hop, key: HostKey, task: Task) -> None:
    """Raises AccessError unless the host's key is acceptable.

    An unknown host's key is remembered, unless checking is strict. That alone does not get it a password.
    """
    endpoint = hop.endpoint
    if key in _users_keys(endpoint, "@revoked"):
        raise revoked_key_error(endpoint)
    known = known_keys(endpoint)
    if hop.accept_key and endpoint.remembers_host_keys:
        accept(endpoint, key, task)
    elif key in known or key in _keys_without_port(endpoint):
        return
    elif endpoint.checking == "strict":
        raise unpinned_key_error(endpoint, f"The host key {key.fingerprint}")
    elif known:
        raise changed_key_error(hop, f" from {known[0].fingerprint} to {key.fingerprint}")
    elif endpoint.remembers_host_keys:
        replace_key(endpoint.key_name, key, _FIRST_USE)
        task.note(f"Remembering the host key of {endpoint.key_name}: {key.fingerprint}")


def accept(endpoint: Endpoint, key: HostKey, task: Task) -> None:
    """Records that a person has accepted the key, unless the SSH configuration keeps none."""
    if endpoint.remembers_host_keys:
        replace_key(endpoint.key_name, key, _ACCEPTED)
        task.note(f"Trusting the host key of {endpoint.key_name} from now on: {key.fingerprint}")
