"""The folder of a board's sockets and logs, which lasts as long as something uses it, however that ends."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from devprof.base.tools import find_tool

_PREFIX = "devprof-board-"


@dataclass
class BoardFolder:
    """A board's folder.

    One that is `kept` stays until each process that has inherited the descriptor `lock` has ended.
    """

    path: Path
    lock: int
    kept: bool = False


def _parent() -> str:
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) >= 60:  # a socket's path is limited to 108 bytes
        return "/tmp"
    return parent


def remove_folder(path: Path) -> None:
    if path.name.startswith(_PREFIX):
        shutil.rmtree(path, ignore_errors=True)


def remove_abandoned_folders() -> None:
    """Removes the folders of this user's boards that were killed along with the process that would have removed them.

    A folder without a lock is left alone, since nothing tells whether its board runs.
    """
    for path in Path(_parent()).glob(_PREFIX + "*"):
        with contextlib.suppress(OSError):
            if path.lstat().st_uid == os.geteuid():
                with (path / "lock").open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_folder(path)


def _remove_when_free(path: Path) -> None:
    """Starts a process that removes the folder once its lock is free.

    It may outlive this one, so it is not its child.
    """
    command = [find_tool("flock", "util-linux", os.defpath), str(path / "lock"), "rm", "-rf", str(path)]
    subprocess.run(
        ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", *command],
        cwd="/",
        env={"PATH": os.defpath},
        start_new_session=True,
        timeout=60,
        check=False,
    )


@contextlib.contextmanager
def board_folder() -> Iterator[BoardFolder]:
    """Yields a new folder, which ends with the block unless it is kept."""
    remove_abandoned_folders()
    path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_parent()))
    with (path / "new-lock").open("wb") as lock:
        folder = BoardFolder(path, lock.fileno())
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Only now, or another devprof could take the folder for abandoned.
            (path / "new-lock").rename(path / "lock")
            _remove_when_free(path)
            yield folder
        finally:
            if not folder.kept:
                remove_folder(path)
