"""Reads and writes files on the host."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from devprof.base.units import size
from devprof.errors import InputError

_CHUNK_BYTES = 1 << 18


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_limited(path: Path, limit: int, what: str) -> bytes:
    """Reads a user's file, refusing one that is implausibly large for `what` it should be."""
    chunks, length = [], 0
    try:
        with path.open("rb") as file:
            # It reads in chunks, since a read allocates all that it asks for, and a pipe does not tell its size.
            wanted = min(limit + 1, os.fstat(file.fileno()).st_size) or _CHUNK_BYTES
            while length <= limit and (chunk := file.read(wanted)):
                chunks.append(chunk)
                length, wanted = length + len(chunk), _CHUNK_BYTES
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.", "Check the path.") from error
    if length > limit:
        raise InputError(f"{path} is larger than {size(limit)}, the limit for a {what}.", "Check the path.")
    return b"".join(chunks)


@contextlib.contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Gives `path` to an OSError that names no file. That of a write never does, as when a disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for writing, and names it in any OSError."""
    with naming(path), path.open("wb") as file:
        yield file


def write_file(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def write_atomically(path: Path, data: bytes, mode: int = 0o666, *, durable: bool = False) -> None:
    """Replaces a file so that a reader sees the old contents or the new. `durable` also outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # the draft means nothing to the user
    finally:
        draft.unlink(missing_ok=True)
