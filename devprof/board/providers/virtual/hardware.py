"""The machine that QEMU emulates for a target, as its command line."""

import re
from pathlib import Path
from typing import NamedTuple

from devprof.base.folders import cache_key
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.base.tools import find_tool, run_tool
from devprof.base.units import GIB, MIB, size
from devprof.board.providers.virtual import shared_disk
from devprof.board.providers.virtual.emulator import option_value
from devprof.board.providers.virtual.identity import kernel_argument
from devprof.board.providers.virtual.image import Image, ensure_image
from devprof.board.providers.virtual.modules import requested_modules
from devprof.board.providers.virtual.states import State, file_stamps
from devprof.errors import BoardError, InputError
from devprof.target import Target
from devprof.target.arch import ARCHES

_LEAST_MEMORY = 64 * MIB
_DEFAULT_MEMORY = 448 * MIB
_LEAST_SWAP, _MOST_SWAP = MIB, 64 * GIB
_ROOT_BYTES = 8 * GIB
# Write-protecting the kernel's modules and testing its ciphers take nearly half of an emulated boot, and change
# nothing in a process.
_FASTER_BOOT = "rodata=off cryptomgr.notests"
# These disks end with the board, so nothing needs to reach the host's own. If that is full, writes fail.
_THROWAWAY = "cache=unsafe,werror=report"


class Sizes(NamedTuple):
    """The memory and the swap that were asked for, in bytes. None leaves one to the target's file."""

    memory: int | None = None
    swap: int | None = None


def _check_sizes(memory: int, swap: int, cma: int) -> None:
    if memory < _LEAST_MEMORY:
        raise InputError(f"A virtual board cannot boot in {size(memory)}.", f"Give it at least {size(_LEAST_MEMORY)}.")
    if cma >= memory:
        raise InputError(
            f"cma is {size(cma)}, which leaves none of the board's {size(memory)}.",
            "Set a smaller `cma`, or give the board more memory.",
        )
    if swap and not _LEAST_SWAP <= swap <= _MOST_SWAP:
        raise InputError(
            f"A virtual board cannot have {size(swap)} of swap.",
            f"Give it from {size(_LEAST_SWAP)} to {size(_MOST_SWAP)}, or 0 for none.",
        )


def _make_empty_disk(path: Path, length: int) -> None:
    """Makes a disk that takes room only as it is written."""
    try:
        with path.open("wb") as disk:
            disk.truncate(length)
    except OSError as error:
        raise BoardError(
            f"Cannot make the virtual board's disk in {path.parent.parent}: {error.strerror}.",
            f"Point TMPDIR at a folder that allows a sparse file of {size(length)}.",
        ) from error


def _kernel_arguments(target: Target, image: Image, qemu_version: str) -> str:
    # QEMU's machines change from one release to the next, but not with the fixes within one.
    release = re.search(r"version (\d+\.\d+)", qemu_version)
    identity = f"{decode_output(image.identity.read_bytes())}, QEMU {release[1] if release else 'of unknown version'}"
    arguments = ["quiet", _FASTER_BOOT, image.arguments.read_text()]
    if target.cma is not None:
        identity += f", cma {size(target.cma_bytes)}"
        arguments.append(f"cma={target.cma_bytes}")
    return " ".join(filter(None, [*arguments, kernel_argument(identity)]))


class Hardware:
    """The machine of a virtual target. `memory` and `swap` are in bytes, and machines with one `key` boot alike."""

    def __init__(self, target: Target, sizes: Sizes, task: Task) -> None:
        if target.virtual is None or target.arch is None:
            raise InputError(f"{target.name} is not a virtual board.", "Use armv7-neon or aarch64-neon.")
        settings, self.isa = target.virtual, ARCHES[target.arch].isa
        self.memory = sizes.memory or target.memory_bytes or _DEFAULT_MEMORY
        self.swap = target.swap_bytes if sizes.swap is None else sizes.swap
        _check_sizes(self.memory, self.swap, target.cma_bytes)
        package = "qemu-system-x86" if self.isa.machine == "x86_64" else "qemu-system-arm"
        qemu, image = find_tool(f"qemu-system-{self.isa.qemu}", package), ensure_image(settings, task)
        version = run_tool([qemu, "--version"], seconds=60).stdout
        self._bus = settings.bus
        self._common = [
            *(qemu, "-machine", settings.machine, "-cpu", settings.cpu),
            *("-smp", str(target.cores or 2), "-m", str(self.memory // MIB)),
            *("-nodefaults", "-display", "none", "-kernel", str(image.kernel), "-initrd", str(image.boot)),
            *("-append", f"console={settings.console} {_kernel_arguments(target, image, version)}"),
            *self._drive("system", image.system, "format=raw,readonly=on,file.locking=off"),
            *("-device", f"virtio-rng-{self._bus}", "-device", f"virtio-net-{self._bus},netdev=net"),
            *("-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-10.0.2.15:22"),
        ]
        if "virtio_gpu" in requested_modules(settings):
            # Its driver refuses the legacy interface.
            self._common += ["-device", f"virtio-gpu-{self._bus}", "-global", "virtio-mmio.force-legacy=false"]
        self._empty_disks = {"own": shared_disk.DISK_BYTES} | ({"swap": self.swap} if self.swap else {})
        self.key = cache_key(self._common, self._empty_disks, version, file_stamps(Path(qemu), *image))

    def _drive(self, role: str, path: Path, options: str) -> list[str]:
        """Returns QEMU's options for a disk. The board tells its `role` by its serial number."""
        return [
            *("-drive", f"id={role},if=none,{options},file={option_value(path)}"),
            *("-device", f"virtio-blk-{self._bus},drive={role},serial={role}"),
        ]

    def _empty_drive(self, role: str, folder: Path, length: int) -> list[str]:
        _make_empty_disk(folder / role, length)
        return self._drive(role, folder / role, f"format=raw,{_THROWAWAY}")

    def command(self, folder: Path, state: State | None) -> list[str]:
        """Returns the command that boots the machine, or resumes it from `state`. It makes its disks in `folder`."""
        command = list(self._common)
        for role, length in self._empty_disks.items():
            command += self._empty_drive(role, folder, length)
        if state is None:
            return command + self._empty_drive("root", folder, _ROOT_BYTES)
        root = self._drive("root", state.disk, f"format=qcow2,snapshot=on,file.locking=off,{_THROWAWAY}")
        return [*command, *root, "-incoming", "defer"]
