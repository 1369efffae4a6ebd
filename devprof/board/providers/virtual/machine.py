"""Starts and stops virtual boards."""

import contextlib
import json
import os
import shlex
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from devprof.base.deadline import Deadline, pause
from devprof.base.files import write_atomically
from devprof.base.folders import cache_key, state_dir
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.text import slug
from devprof.base.units import size
from devprof.board.providers.virtual.boot import Booted, bring_up
from devprof.board.providers.virtual.emulator import console_log, is_running
from devprof.board.providers.virtual.folder import remove_abandoned_folders, remove_folder
from devprof.board.providers.virtual.hardware import Hardware, Sizes
from devprof.errors import InputError
from devprof.target import Target
from devprof.target.schema import VirtualSettings


class VirtualBoard(NamedTuple):
    """A board that runs under QEMU. `folder` holds its sockets and logs, and `port` leads to its SSH server.

    `settings_key` stands for what its target's file said when it started. Earlier releases recorded none.
    """

    pid: int
    folder: str
    port: int
    password: str
    memory_bytes: int
    user: str = "root"
    swap_bytes: int = 0
    settings_key: str | None = None

    @property
    def ssh(self) -> str:
        return f"ssh://{self.user}@127.0.0.1:{self.port}"

    @property
    def serial_socket(self) -> str:
        return os.path.join(self.folder, "serial")

    def console_log(self) -> str:
        return console_log(self.folder)

    def is_alive(self) -> bool:
        return is_running(self.pid, self.folder)


def _record(name: str) -> Path:
    return state_dir() / "boards" / f"{slug(name)}.json"


def _recorded_board(name: str) -> VirtualBoard | None:
    try:
        saved = json.loads(_record(name).read_bytes())
        return VirtualBoard(**{key: saved[key] for key in VirtualBoard._fields if key in saved})
    except (OSError, ValueError, TypeError):
        return None


def running_board(name: str) -> VirtualBoard | None:
    """The board that `board up` started under this name."""
    board = _recorded_board(name)
    return board if board and board.is_alive() else None


def _settings_key(target: Target) -> str:
    """Returns a name that differs whenever two targets' files ask for different boards."""
    cma = None if target.cma is None else target.cma_bytes
    return cache_key(msgspec.json.encode(target.virtual), target.cores, target.memory_bytes, target.swap_bytes, cma)


def _kept_board(target: Target) -> VirtualBoard | None:
    """Returns the board that is up under the target's name. One that its file no longer describes is an error."""
    board = running_board(target.name)
    if board is None or board.settings_key == _settings_key(target):
        return board
    virtual = target.virtual or VirtualSettings()
    if board.settings_key or virtual.release or virtual.modules or virtual.packages or target.cma is not None:
        raise InputError(
            f"{target.name} is already up, with other settings than its target file now has.",
            f"First run: devprof board down {shlex.quote(target.file or target.name)}",
        )
    return board


def _forget(name: str) -> None:
    """Removes what is left of a board that has ended."""
    if board := _recorded_board(name):
        remove_folder(Path(board.folder))
    _record(name).unlink(missing_ok=True)
    remove_abandoned_folders()


def _described(target: Target, hardware: Hardware, booted: Booted) -> VirtualBoard:
    board = VirtualBoard(
        booted.emulator.pid, str(booted.emulator.folder), booted.port, booted.password, hardware.memory
    )
    return board._replace(swap_bytes=hardware.swap, settings_key=_settings_key(target))


@contextlib.contextmanager
def on_demand(target: Target, task: Task) -> Iterator[VirtualBoard]:
    """The board that is up under the target's name, or else one that lasts as long as the block."""
    with contextlib.ExitStack() as stack:
        board = _kept_board(target)
        if board is None:
            hardware = Hardware(target, Sizes(), task)
            board = _described(target, hardware, bring_up(target, hardware, task, stack, with_agent=True))
        yield board


def _check_same_sizes(name: str, board: VirtualBoard, sizes: Sizes) -> None:
    hint = f"First run: devprof board down {name}"
    if sizes.memory and sizes.memory != board.memory_bytes:
        raise InputError(f"{name} is already up, with {size(board.memory_bytes)}.", hint)
    if sizes.swap is not None and sizes.swap != board.swap_bytes:
        raise InputError(f"{name} is already up, with {size(board.swap_bytes)} of swap.", hint)


def start(target: Target, memory: int | None, task: Task, *, swap: int | None = None) -> VirtualBoard:
    """Starts a board that stays up, or returns the one that is."""
    sizes = Sizes(memory, swap)
    with locked(_record(target.name).with_suffix(".lock")):
        if board := _kept_board(target):
            _check_same_sizes(target.name, board, sizes)
            return board
        _forget(target.name)
        with contextlib.ExitStack() as stack:
            hardware = Hardware(target, sizes, task)
            booted = bring_up(target, hardware, task, stack, with_agent=False)
            booted.emulator.wait_for("login:")
            board = _described(target, hardware, booted)
            write_atomically(_record(target.name), json.dumps({"format": 1} | board._asdict()).encode(), 0o600)
            booted.emulator.detach()
        return board


def stop(name: str) -> VirtualBoard | None:
    """Stops the board that is up under this name, and returns it."""
    with locked(_record(name).with_suffix(".lock")):
        board = running_board(name)
        if board:
            os.kill(board.pid, signal.SIGKILL)
            deadline = Deadline(10)
            while board.is_alive() and not deadline.passed:
                pause(0.02)
        _forget(name)
    return board
