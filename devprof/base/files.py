"""Reads and writes files on the host."""

import hashlib
import os
import threading
from pathlib import Path

from devprof.base.units import size
from devprof.errors import InputError


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_limited(path: Path, limit: int, what: str) -> bytes:
    """Reads a user's file, refusing one that is implausibly large for `what` it should be."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than {size(limit)}, the limit for a {what}.", "Check the path.")
    return data


def write_atomically(path: Path, data: bytes, mode: int = 0o666, *, durable: bool = False) -> None:
    """A reader sees the old contents or the new. `durable` also outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
