"""Brings a virtual board to its login, from a saved state where there is one.

Every board boots as far as the same point, where it has no secrets and waits. There a state may be saved or resumed.
Only then is it given its own seed and password, so the two ways lead to the same memory and share nothing.
"""

import contextlib
import re
import secrets
import stat
import time
from typing import NamedTuple

from devprof.base.debug_log import log_event
from devprof.base.files import naming
from devprof.base.progress import Task
from devprof.base.units import size
from devprof.board.agent.bootstrap import agent_name
from devprof.board.providers.virtual.cpio import PLAIN, PROGRAM, Member, cpio
from devprof.board.providers.virtual.emulator import BootError, Emulator, console_log
from devprof.board.providers.virtual.folder import board_folder
from devprof.board.providers.virtual.hardware import Hardware
from devprof.board.providers.virtual.image import OWN_FOLDER, READY, WAITING, WORK_ROOT
from devprof.board.providers.virtual.states import State, discard_state, find_state, load_state, save_state
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.errors import BuildError, InputError
from devprof.target import Target

_SEED_BYTES = 32


class Booted(NamedTuple):
    """A board that is ready for a login as root, and the port that leads to its SSH server."""

    emulator: Emulator
    port: int
    password: str


def _own_files(target: Target, hardware: Hardware, *, with_agent: bool) -> list[Member]:
    """Returns a new seed and the program that puts it to use, or nothing if there is no compiler for that.

    The agent arrives much sooner in this way than through a shell under emulation.
    """
    try:
        toolchain = find_toolchain(target.toolchain, hardware.isa)
        files = [
            Member(f"{OWN_FOLDER}/reseed", PROGRAM, firmware.reseeder(toolchain).read_bytes()),
            Member(f"{OWN_FOLDER}/seed", PLAIN, secrets.token_bytes(_SEED_BYTES)),
        ]
        if with_agent and not target.work_root:
            agent, folder = firmware.agent(toolchain).read_bytes(), f"{WORK_ROOT}/devprof-0"
            files += [Member(folder, stat.S_IFDIR | 0o700), Member(f"{folder}/{agent_name(agent)}", PROGRAM, agent)]
    except (BuildError, InputError):
        return []
    return files


def _start_emulator(hardware: Hardware, state: State | None, stack: contextlib.ExitStack) -> Emulator:
    folder = stack.enter_context(board_folder())
    emulator = stack.enter_context(contextlib.closing(Emulator(hardware.command(folder.path, state), folder)))
    emulator.request("qmp_capabilities")
    return emulator


def _check_cma(console: str, wanted: int, memory: int) -> None:
    """Raises an error unless the kernel has `wanted` bytes of CMA, which it may round up. It boots without them too."""
    said = re.search(r"CmaTotal: +(\d+) kB", console)
    if wanted and not said:
        raise InputError("The virtual board's kernel has no CMA.", "Remove `cma`, or set another `kernel_package`.")
    if said and int(said[1]) * 1024 < wanted:
        raise InputError(
            f"The virtual board's kernel could not reserve {size(wanted)} of CMA in {size(memory)}.",
            "Set a smaller `cma`, or give the board more memory.",
        )


def _boot(target: Target, hardware: Hardware, stack: contextlib.ExitStack) -> Emulator:
    """Boots a board as far as the point where it waits."""
    emulator = _start_emulator(hardware, None, stack)
    try:
        emulator.wait_for(WAITING)
    except BootError as error:
        if failed := re.search(r"module (\w+) failed: (.*)", console_log(emulator.folder)):
            raise InputError(
                f"The virtual board cannot load the module {failed[1]}: {failed[2].strip()}",
                "Correct it or its parameters in `modules`. A driver may also need a device that the board lacks.",
            ) from error
        raise
    _check_cma(console_log(emulator.folder), target.cma_bytes, hardware.memory)
    return emulator


def _resume(hardware: Hardware, state: State, stack: contextlib.ExitStack) -> Emulator:
    emulator = _start_emulator(hardware, state, stack)
    load_state(emulator, state)
    return emulator


def _finish(emulator: Emulator, files: list[Member]) -> Booted:
    """Gives a waiting board these files, a password and the time, and waits for its SSH server."""
    password, disk = secrets.token_hex(8), emulator.folder / "own"
    with naming(disk), disk.open("r+b") as own:
        own.write(cpio([*files, Member(f"{OWN_FOLDER}/password", PLAIN, password.encode())]))
    emulator.answer(str(round(time.time())), until=READY)
    # QEMU holds the disks open. Without names, their room is freed however it ends.
    for name in ("root", "swap"):
        (emulator.folder / name).unlink(missing_ok=True)
    return Booted(emulator, emulator.forwarded_port(), password)


def bring_up(
    target: Target, hardware: Hardware, task: Task, stack: contextlib.ExitStack, *, with_agent: bool
) -> Booted:
    """Starts a board, which `stack` stops. One that cannot be given a new seed shares no state."""
    files = _own_files(target, hardware, with_agent=with_agent)
    if files and (state := find_state(hardware.key)):
        task.stage("connect", "resuming the virtual board")
        try:
            with contextlib.ExitStack() as attempt:
                booted = _finish(_resume(hardware, state, attempt), files)
                stack.enter_context(attempt.pop_all())
                return booted
        except BootError as error:
            log_event("the saved state is of no use: %s", error.message)
            discard_state(state)
    task.stage("connect", "booting the virtual board")
    emulator = _boot(target, hardware, stack)
    if files:
        save_state(emulator, hardware.key)
    return _finish(emulator, files)
