"""Starts and stops virtual boards."""

import contextlib
import json
import os
import re
import secrets
import shlex
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from devprof.base.deadline import Deadline, pause
from devprof.base.debug_log import log_command
from devprof.base.files import write_atomically
from devprof.base.folders import cache_key, state_dir
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.text import decode_output, slug
from devprof.base.tools import find_tool, make_environment, run_tool
from devprof.base.units import GIB, MIB, size
from devprof.board.providers.virtual.folder import BoardFolder, board_folder, remove_abandoned_folders, remove_folder
from devprof.board.providers.virtual.identity import kernel_argument
from devprof.board.providers.virtual.image import Image, ensure_image, password_archive
from devprof.board.providers.virtual.modules import requested_modules
from devprof.errors import BoardError, DevprofError, InputError
from devprof.target import Target
from devprof.target.arch import ARCHES
from devprof.target.schema import VirtualSettings

_BOOT_SECONDS = 180
_LEAST_MEMORY = 64 * MIB
_DEFAULT_MEMORY = 448 * MIB
_DISK_BYTES = 8 * GIB
_LEAST_SWAP, _MOST_SWAP = MIB, 64 * GIB
# Write-protecting the kernel's modules and testing its ciphers take nearly half of an emulated boot, and change
# nothing in a process.
_FASTER_BOOT = "rodata=off cryptomgr.notests"
# This shell prints QEMU's process number, and ends QEMU when its input closes, so that even a killed devprof leaves no
# board behind. A line on its input detaches QEMU instead.
_SUPERVISOR = 'trap : PIPE; "$@" </dev/null >&2 & echo $!; read -r line || { kill -9 $!; wait; }'


class Sizes(NamedTuple):
    """The memory and the swap that were asked for, in bytes. None leaves one to the target's file."""

    memory: int | None = None
    swap: int | None = None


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
        """The last 64 KiB that its console has shown."""
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "console.log"), "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 16)))
            return decode_output(log.read())
        return ""

    def is_alive(self) -> bool:
        """Whether it still runs. The command line tells the board from a later process with the same number."""
        with contextlib.suppress(OSError):
            return os.fsencode(self.folder) in Path(f"/proc/{self.pid}/cmdline").read_bytes()
        return False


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


def _drive(path: Path, role: str, bus: str, options: str) -> list[str]:
    """QEMU's options for a disk. The board tells its `role` by its serial number."""
    escaped = str(path).replace(",", ",,")
    return [
        *("-drive", f"id={role},if=none,format=raw,{options},file={escaped}"),
        *("-device", f"virtio-blk-{bus},drive={role},serial={role}"),
    ]


def _empty_disk(folder: Path, role: str, length: int, bus: str) -> list[str]:
    """Makes an empty disk, which takes room only as it is written, and returns QEMU's options for it."""
    try:
        with (folder / role).open("wb") as disk:
            disk.truncate(length)
    except OSError as error:
        raise BoardError(
            f"Cannot make the virtual board's disk in {folder.parent}: {error.strerror}.",
            f"Point TMPDIR at a folder that allows a sparse file of {size(length)}.",
        ) from error
    # The disk ends with the board, so nothing needs to reach the host's own. If that is full, writes fail.
    return _drive(folder / role, role, bus, "cache=unsafe,werror=report")


def _identity(image: Image, qemu: str) -> str:
    """Returns the image's identity with QEMU's release.

    QEMU's machines change from one release to the next, but not with the fixes within one.
    """
    version = re.search(r"version (\d+\.\d+)", run_tool([qemu, "--version"], seconds=60).stdout)
    return f"{decode_output(image.identity.read_bytes())}, QEMU {version[1] if version else 'of unknown version'}"


def _command(target: Target, folder: Path, memory: int, swap: int, password: str, task: Task) -> list[str]:
    """QEMU's command line. The archive and the disks that it names are written to `folder`."""
    if target.virtual is None or target.arch is None:
        raise InputError(f"{target.name} is not a virtual board.", "Use armv7-neon or aarch64-neon.")
    if memory < _LEAST_MEMORY:
        raise InputError(f"A virtual board cannot boot in {size(memory)}.", f"Give it at least {size(_LEAST_MEMORY)}.")
    if target.cma_bytes >= memory:
        raise InputError(
            f"cma is {size(target.cma_bytes)}, which leaves none of the board's {size(memory)}.",
            "Set a smaller `cma`, or give the board more memory.",
        )
    if swap and not _LEAST_SWAP <= swap <= _MOST_SWAP:
        raise InputError(
            f"A virtual board cannot have {size(swap)} of swap.",
            f"Give it from {size(_LEAST_SWAP)} to {size(_MOST_SWAP)}, or 0 for none.",
        )
    settings, isa = target.virtual, ARCHES[target.arch].isa
    qemu = find_tool(f"qemu-system-{isa.qemu}", "qemu-system-x86" if isa.machine == "x86_64" else "qemu-system-arm")
    image = ensure_image(settings, task)
    (folder / "files").write_bytes(image.boot.read_bytes() + password_archive(password))
    disks = _drive(image.system, "system", settings.bus, "readonly=on,file.locking=off")
    disks += _empty_disk(folder, "root", _DISK_BYTES, settings.bus)
    if swap:
        disks += _empty_disk(folder, "swap", swap, settings.bus)
    escaped = str(folder).replace(",", ",,")
    identity = _identity(image, qemu)
    arguments = f"console={settings.console} quiet {_FASTER_BOOT} {image.arguments.read_text()}".strip()
    if target.cma is not None:
        identity += f", cma {size(target.cma_bytes)}"
        arguments += f" cma={target.cma_bytes}"
    arguments += f" {kernel_argument(identity)}"
    gpu = []
    if "virtio_gpu" in requested_modules(settings):
        # Its driver refuses the legacy interface.
        gpu = ["-device", f"virtio-gpu-{settings.bus}", "-global", "virtio-mmio.force-legacy=false"]
    return [
        qemu,
        *disks,
        *gpu,
        *("-machine", settings.machine, "-cpu", settings.cpu),
        *("-smp", str(target.cores or 2), "-m", str(memory // MIB)),
        *("-nodefaults", "-display", "none", "-kernel", str(image.kernel), "-initrd", str(folder / "files")),
        *("-append", arguments, "-device", f"virtio-rng-{settings.bus}"),
        *("-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-10.0.2.15:22"),
        *("-device", f"virtio-net-{settings.bus},netdev=net", "-serial", "chardev:console"),
        *("-chardev", f"socket,id=console,path={escaped}/serial,server=on,wait=off,logfile={escaped}/console.log"),
        *("-monitor", f"unix:{escaped}/monitor,server=on,wait=off"),
    ]


def _forwarded_port(folder: Path) -> int | None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as monitor:
        monitor.settimeout(5)
        monitor.connect(str(folder / "monitor"))
        monitor.sendall(b"info usernet\n")
        said = b""
        while chunk := monitor.recv(4096):
            said += chunk
            if match := re.search(rb"127\.0\.0\.1 +(\d+) +10\.0\.2\.15", said):
                return int(match[1])
    return None


class _Emulator:
    """A QEMU process, which ends with `close`, or with this process however that ends, unless it is detached."""

    def __init__(self, command: list[str], folder: BoardFolder) -> None:
        self._folder = folder
        log_command(command)
        with (folder.path / "qemu.log").open("wb") as log:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env=make_environment(os.environ),
                start_new_session=True,
                pass_fds=[folder.lock],
            )
        assert self._shell.stdout
        said = self._shell.stdout.readline()
        if not said:
            self.close()
            raise BoardError("Cannot start QEMU.", "Check this machine's limits on processes and memory.")
        self.pid = int(said)

    def detach(self) -> None:
        self._shell.communicate(b"\n")
        self._folder.kept = True

    def close(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate()


def _boot_failure(complaint: str, console: str) -> DevprofError:
    """Returns an error with QEMU's own message, or else the kernel's panic, or else the console's last words."""
    if failed := re.search(r"module (\w+) failed: (.*)", console):
        return InputError(
            f"The virtual board cannot load the module {failed[1]}: {failed[2].strip()}",
            "Correct it or its parameters in `modules`. A driver may also need a device that the board lacks.",
        )
    said = console[-200:]
    if complaint:
        said = complaint
    elif panic := re.search(r"Kernel panic.*", console):
        said = panic[0]
    return BoardError(f"The virtual board did not boot: {said.strip()}", "Give it more memory, or run `devprof clean`.")


def _has_ended(board: VirtualBoard) -> bool:
    """Whether the board has ended.

    It looks twice, since a process has no command line while it turns into another program.
    """
    if board.is_alive():
        return False
    pause(1)
    return not board.is_alive()


def _await_login(board: VirtualBoard) -> None:
    deadline = Deadline(_BOOT_SECONDS)
    while "login:" not in (console := board.console_log()):
        ended = _has_ended(board)
        complaint = decode_output(Path(board.folder, "qemu.log").read_bytes()).strip()
        qemu_failed = bool(complaint) and "warning" not in complaint.splitlines()[-1]
        if qemu_failed or ended or "Kernel panic" in console or deadline.passed:
            raise _boot_failure(complaint, console)
        pause(0.05)


def _check_cma(board: VirtualBoard, wanted: int) -> None:
    """Raises an error unless the kernel has `wanted` bytes of CMA, which it may round up. It boots without them too."""
    said = re.search(r"CmaTotal: +(\d+) kB", board.console_log())
    if wanted and not said:
        raise InputError("The virtual board's kernel has no CMA.", "Remove `cma`, or set another `kernel_package`.")
    if said and int(said[1]) * 1024 < wanted:
        raise InputError(
            f"The virtual board's kernel could not reserve {size(wanted)} of CMA in {size(board.memory_bytes)}.",
            "Set a smaller `cma`, or give the board more memory.",
        )


def _boot(target: Target, sizes: Sizes, task: Task, stack: contextlib.ExitStack) -> tuple[VirtualBoard, _Emulator]:
    """Boots a board, which `stack` stops."""
    held = stack.enter_context(board_folder())
    folder = held.path
    memory = sizes.memory or target.memory_bytes or _DEFAULT_MEMORY
    swap = target.swap_bytes if sizes.swap is None else sizes.swap
    password = secrets.token_hex(8)
    command = _command(target, folder, memory, swap, password, task)
    task.stage("connect", "booting the virtual board")
    emulator = stack.enter_context(contextlib.closing(_Emulator(command, held)))
    board = VirtualBoard(emulator.pid, str(folder), port=0, password=password, memory_bytes=memory, swap_bytes=swap)
    _await_login(board)
    _check_cma(board, target.cma_bytes)
    port = _forwarded_port(folder)
    if port is None:
        raise BoardError("QEMU did not say which port leads to the virtual board.", "Try again.")
    # QEMU holds the disks open. Without names, their room is freed however it ends.
    for name in ("files", "root", "swap"):
        (folder / name).unlink(missing_ok=True)
    return board._replace(port=port, settings_key=_settings_key(target)), emulator


@contextlib.contextmanager
def on_demand(target: Target, task: Task) -> Iterator[VirtualBoard]:
    """The board that is up under the target's name, or else one that lasts as long as the block."""
    with contextlib.ExitStack() as stack:
        board = _kept_board(target)
        if board is None:
            board, _ = _boot(target, Sizes(), task, stack)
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
            board, emulator = _boot(target, sizes, task, stack)
            write_atomically(_record(target.name), json.dumps({"format": 1} | board._asdict()).encode(), 0o600)
            emulator.detach()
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
