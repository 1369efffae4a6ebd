"""Locks between devprof processes."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from devprof.base.deadline import Deadline, pause
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.errors import BoardError, InputError


def _try_lock(file: IO[bytes]) -> bool:
    """Locks a file until it is closed, and returns False if another holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def locked(path: Path, seconds: float = 3600) -> Iterator[None]:
    """Holds a lock shared by all devprof processes and threads on this machine."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = Deadline(seconds)
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644), "rb") as file:
        while not _try_lock(file):
            if deadline.passed:
                raise InputError(f"Another devprof is using {path.parent}.", "Wait for it to end.")
            pause(0.05)
        yield


def holder_name() -> str:
    """Returns a description of this process, for others who wait on its locks."""
    user = os.environ.get("USER") or os.environ.get("LOGNAME") or f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename} (pid {os.getpid()}, since {time.strftime('%H:%M:%S')})"


def wait_for_lock(attempt: Callable[[], str | None], what: str, seconds: float, task: Task) -> None:
    """Repeats `attempt`, which returns None once it has the lock, and else who holds it."""
    deadline, told = Deadline(seconds), None
    while (holder := attempt()) is not None:
        holder = holder or "another job"
        if deadline.passed:
            raise BoardError(
                f"After {seconds:g} s, {what} is still held by {holder}.", "Try later, or raise lock_timeout."
            )
        if told != holder:
            task.note(f"Waiting for {what}, which is held by {holder}.")
            told = holder
        pause(0.25)


def _shared_folder() -> str:
    """Returns a folder that all users share. TMPDIR may differ between them, so it is the last choice."""
    if os.access("/tmp", os.W_OK):
        return "/tmp"
    return tempfile.gettempdir()


@contextlib.contextmanager
def machine_wide_lock(name: str, what: str, seconds: float, task: Task) -> Iterator[None]:
    """Holds a lock that all users of this machine share. It is freed when its holder ends, in any way."""
    path = os.path.join(_shared_folder(), f"devprof-{name}.lock")
    with contextlib.suppress(FileExistsError):
        created = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o666)
        os.close(created)
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:

        def attempt() -> str | None:
            return None if _try_lock(file) else decode_output(os.pread(file.fileno(), 200, 0))

        wait_for_lock(attempt, what, seconds, task)
        file.truncate(0)
        file.write(holder_name().encode())
        yield
