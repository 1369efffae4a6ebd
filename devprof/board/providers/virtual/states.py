"""The cache of saved machine states, from which boards resume instead of booting.

A state is saved before its board has a password, a host key or a seed of its own. It is a folder whose name holds its
key and the sizes and times of its files, so one that was changed or cut short is not found.
"""

import contextlib
import os
import shlex
import shutil
import socket
from pathlib import Path
from typing import NamedTuple

from devprof.base.debug_log import log_event
from devprof.base.folders import cache_dir, cache_key
from devprof.base.locks import locked
from devprof.base.units import GIB, MIB
from devprof.board.providers.virtual.emulator import BootError, Emulator
from devprof.errors import DevprofError

MOST_BYTES = 2 * GIB
_SAVE_SECONDS = 120


class State(NamedTuple):
    """The files of a saved board: its memory and devices, and its root disk in the qcow2 format."""

    memory: Path
    disk: Path


def _states() -> Path:
    # Not beside the images, which CI jobs keep: a state fits only the files and the QEMU that it was made with.
    return cache_dir() / "machine-states"


def _state_in(folder: Path) -> State:
    return State(folder / "memory", folder / "disk")


def file_stamps(*paths: Path) -> list[tuple[int, int]]:
    """Returns the size and time of each file, which change when it does."""
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]


def _name(key: str, state: State) -> str:
    return f"{key}-{cache_key(file_stamps(*state))}"


def find_state(key: str) -> State | None:
    """Returns the whole and unchanged state that was saved under `key`, if there is one."""
    for folder in _states().glob(f"{key}-*"):
        with contextlib.suppress(OSError):
            if folder.name == _name(key, _state_in(folder)):
                os.utime(folder)
                return _state_in(folder)
    return None


def discard_state(state: State) -> None:
    shutil.rmtree(state.memory.parent, ignore_errors=True)


def _prune() -> None:
    """Removes the states that were used longest ago, until the rest fit in MOST_BYTES. The newest always stays."""
    folders = sorted((path for path in _states().iterdir() if path.is_dir()), key=os.path.getmtime, reverse=True)
    used = 0
    for folder in folders:
        used += sum(path.stat().st_size for path in folder.iterdir())
        if used > MOST_BYTES and folder != folders[0]:
            shutil.rmtree(folder, ignore_errors=True)


def _write_disk(emulator: Emulator, path: Path) -> None:
    copy: dict[str, object] = {"job-id": "copy", "device": "root", "sync": "full", "format": "qcow2"}
    emulator.request("drive-backup", copy | {"target": str(path)})
    if error := emulator.event("BLOCK_JOB_COMPLETED").get("error"):
        raise BootError(error)


def _await_migration(emulator: Emulator) -> None:
    while (status := emulator.event("MIGRATION")["status"]) != "completed":
        if status == "failed":
            raise BootError("QEMU could not move its memory")


def _migrate(emulator: Emulator, command: str, uri: str) -> None:
    emulator.request("migrate-set-capabilities", {"capabilities": [{"capability": "events", "state": True}]})
    emulator.request("migrate-set-parameters", {"max-bandwidth": 64 * GIB})
    emulator.request(command, {"uri": uri})


def _write_memory(emulator: Emulator, path: Path) -> None:
    """Writes a board's memory and devices. They come through a socket, since QEMU ignores a command that fails."""
    address = str(emulator.folder / "state")
    with socket.create_server(address, family=socket.AF_UNIX) as server, path.open("wb") as file:
        server.settimeout(_SAVE_SECONDS)
        _migrate(emulator, "migrate", f"unix:{address}")
        with server.accept()[0] as connection:
            connection.settimeout(_SAVE_SECONDS)
            try:
                while data := connection.recv(MIB):
                    file.write(data)
            finally:
                connection.close()
                _await_migration(emulator)  # the board cannot go on before its end


def _write(emulator: Emulator, state: State) -> None:
    """Writes the state of a board that is stopped, so that it outlasts a power cut."""
    _write_disk(emulator, state.disk)
    _write_memory(emulator, state.memory)
    for path in state:
        with path.open("rb") as file:
            os.fsync(file.fileno())


def load_state(emulator: Emulator, state: State) -> None:
    """Sets a board going that was started on this state's disk, and waits for its memory."""
    _migrate(emulator, "migrate-incoming", f"exec:exec cat {shlex.quote(str(state.memory))}")
    _await_migration(emulator)
    emulator.request("cont")


def save_state(emulator: Emulator, key: str) -> None:
    """Saves a board under `key`, unless another has been. If that fails, as on a full disk, the next one boots."""
    draft = _states() / "draft"
    emulator.request("stop")
    try:
        with locked(_states() / "lock", _SAVE_SECONDS):
            if find_state(key) is None:
                for folder in (draft, *_states().glob(f"{key}-*")):
                    shutil.rmtree(folder, ignore_errors=True)
                draft.mkdir()
                try:
                    _write(emulator, _state_in(draft))
                    draft.rename(_states() / _name(key, _state_in(draft)))
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
                _prune()
    except (OSError, DevprofError) as error:
        log_event("the board's state was not saved: %s", error)
    emulator.request("cont")
