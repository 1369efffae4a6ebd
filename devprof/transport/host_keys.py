"""Host keys. devprof keeps its own known_hosts file; it reads the user's, and never writes to it."""

import base64
import binascii
import fnmatch
import hashlib
import hmac
import shlex
from pathlib import Path
from typing import NamedTuple

from devprof import host
from devprof.errors import AccessError
from devprof.progress import Task


class HostKey(NamedTuple):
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
    return host.state_dir() / "known_hosts"


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    hits = [p for p in patterns.split(",") if fnmatch.fnmatch(name.lower(), p.lstrip("!").lower().replace("[", "[[]"))]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _keys(path: Path, name: str, marker: str = "") -> list[HostKey]:
    found = []
    for line in _lines(path):
        words = line.split()
        marked = words.pop(0) if words and words[0][0] in "@#" else ""
        if marked == marker and len(words) >= 3 and _matches(words[0], name):
            found.append(HostKey(words[1], words[2]))
    return found


def _user_files() -> list[Path]:
    return [Path.home() / ".ssh/known_hosts", Path("/etc/ssh/ssh_known_hosts")]


def known_keys(name: str) -> list[HostKey]:
    """devprof's own entry wins, so that accepting a new key needs no change to the user's file."""
    return _keys(store_path(), name) or [key for path in _user_files() for key in _keys(path, name)]


def replace_key(name: str, key: HostKey | None) -> None:
    with host.locked(store_path().with_suffix(".lock"), 60):
        kept = [line for line in _lines(store_path()) if line.split() and not _matches(line.split()[0], name)]
        lines = kept + ([f"{name} {key.type} {key.base64}"] if key else [])
        host.write_atomically(store_path(), "".join(line + "\n" for line in lines).encode(), 0o600)


def changed_key_error(name: str, spec: str, detail: str = "") -> AccessError:
    return AccessError(
        f"The host key of {name} has changed{detail}. No credentials were sent.",
        f"If the board was reflashed, accept its new key: devprof targets trust {shlex.quote(spec)}",
    )


def verify(name: str, key: HostKey, spec: str, task: Task, *, accept: bool = False) -> None:
    """Trusts an unknown host on first use. `spec` is how the user would name the target."""
    if any(key in _keys(path, name, "@revoked") for path in _user_files()):
        raise AccessError(f"The host key of {name} is marked as revoked in known_hosts.", "Give the board a new key.")
    known = known_keys(name)
    if key in known:
        return
    if known and not accept:
        raise changed_key_error(name, spec, f" from {known[0].fingerprint} to {key.fingerprint}")
    replace_key(name, key)
    task.note(f"Trusting the host key of {name} from now on: {key.fingerprint}")
