"""A connection to a board, with the agent running on it."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.base.deadline import Deadline, pause, uninterrupted
from devprof.base.locks import holder_name, wait_for_lock
from devprof.base.preload import importing
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.base.tools import run_tool
from devprof.board.agent import bootstrap
from devprof.board.agent.identity_cache import CachedIdentity, IdentityCache
from devprof.board.providers import provider_for
from devprof.board.transport.shell import CommandShell, Shell
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.errors import BoardError, BuildError, DevprofError, InputError, LinkLost
from devprof.model import Code
from devprof.target import Target, ToolchainSettings
from devprof.target.arch import ARCHES, Isa, host_arch


def _agent_for(target: Target, isa: Isa) -> bytes:
    """Builds the agent, and returns its bytes.

    Under qemu-user the agent is this machine's, whatever the target's toolchain builds for.
    """
    settings = ToolchainSettings() if target.capabilities.emulation == "user" else target.toolchain
    return firmware.agent(find_toolchain(settings, isa)).read_bytes()


class Session:
    """A logged-in board with the agent running on it, in its work `folder`.

    `stack` undoes all that is set up here. The modules to `preload` are imported while the board starts its agent.
    """

    def __init__(
        self, target: Target, task: Task, stack: contextlib.ExitStack, *, power_cycle: bool, preload: Sequence[str]
    ) -> None:
        self.target, self.task = target, task
        self._locked = False
        self.provider = provider_for(target)
        self._reached = self.provider.acquire(target, task, stack)
        cycled = power_cycle and self._cycle_power()
        self.shell = self._connect(Deadline(target.serial.boot_timeout if cycled else 0))
        stack.callback(self.shell.close)

        work_root = lock_folder = target.work_root or target.address.option("work_root")
        if target.capabilities.runs_on_host and not work_root:
            # TMPDIR is one user's choice, and all users of this machine must find the same lock.
            work_root, lock_folder = os.environ.get("TMPDIR"), "/tmp"
        with importing(preload):
            first_root = self._start_known_agent(work_root, stack) or self._start_agent(work_root, stack)
        # Not in the work folder, which is one user's alone.
        self._lock_path = posixpath.join(lock_folder or first_root, "devprof.lock")

    def _start_known_agent(self, work_root: str | None, stack: contextlib.ExitStack) -> str | None:
        """Starts the agent from the cached identity, and returns the board's first root. None if that does not work."""
        if not self.shell.starts_commands_slowly or not isinstance(self.shell, CommandShell):
            return None
        found = IdentityCache(self.target.url, work_root, self.target.arch).start_agent(
            self.shell, functools.partial(_agent_for, self.target)
        )
        if found is None:
            return None
        self.agent, cached = found
        stack.callback(self._end_agent)
        self.abi, self.folder, self.helper_bytes = cached.abi, cached.folder, 0
        self.isa = self._check_abi()
        return posixpath.dirname(self.folder)

    def _start_agent(self, work_root: str | None, stack: contextlib.ExitStack) -> str:
        """Identifies the board and starts the agent on it. Returns the first of the board's roots."""
        identity = bootstrap.identify(self.shell, work_root)
        self.abi = identity.abi
        self.isa = self._check_abi()
        self.agent, self.folder, self.helper_bytes = bootstrap.start_agent(
            self.shell, identity, self._build_agent(), self.task
        )
        stack.callback(self._end_agent)
        is_in_first_root = posixpath.dirname(self.folder) == identity.roots[0].rstrip("/")
        if is_in_first_root and self.shell.starts_commands_slowly:
            IdentityCache(self.target.url, work_root, self.target.arch).save(CachedIdentity(self.abi, self.folder))
        return identity.roots[0]

    def _cycle_power(self) -> bool:
        """Cycles the board's power by the target's own command, or else the provider's. Returns whether it could."""
        if not self.target.power_cycle:
            return self.provider.power_cycle()
        self.task.stage("connect", "cycling the board's power")
        done = run_tool(self.target.power_cycle, seconds=120, private=True)
        if done.returncode:
            raise BoardError(
                f"The power-cycle command failed: {done.stdout.strip()[-200:]}", "Run it by hand to see why."
            )
        return True

    def _connect(self, booting: Deadline) -> Shell:
        """Logs in, and tries again for as long as the board may be `booting`."""
        while True:
            self.task.stage("connect", "connecting")
            try:
                return self.provider.connect(self._reached, self.task)
            except BoardError:
                if booting.passed:
                    raise
                pause(2)

    def _check_abi(self) -> Isa:
        """Returns the agent's instruction set. Raises InputError if the board's is unsupported, or not the target's."""
        wanted = ARCHES[self.target.arch].isa if self.target.arch else None
        if self.target.capabilities.emulation == "user":
            return host_arch().isa
        if self.abi.isa is None:
            raise InputError(
                f"The board's system is {self.abi.name}.",
                "devprof needs x86-64, or little-endian ARMv7 or AArch64.",
            )
        if wanted and wanted != self.abi.isa:
            raise InputError(
                f"The target says {self.target.arch}, but the board's system is {self.abi.name}.",
                "Correct `arch` in the target file, or leave it out.",
            )
        return self.abi.isa

    def _build_agent(self) -> bytes:
        try:
            return _agent_for(self.target, self.isa)
        except BuildError:
            bootstrap.refuse_old_arm(self.shell)  # for which no other toolchain would help
            raise

    def _end_agent(self) -> None:
        failure = self.agent.link.failure
        self.shell.abandoned = failure is not None and failure.code != Code.LINK_LOST
        self.agent.close()

    def lock(self) -> None:
        """Waits until the board is this session's alone."""
        if not self._locked:
            self.task.current = "lock"
            attempt = functools.partial(self.agent.try_lock, self._lock_path, holder_name())
            wait_for_lock(attempt, "the board", self.target.lock_timeout, self.task)
            self._locked = True

    def console(self) -> str:
        """Returns what the kernel has printed, where there is a console to see it on."""
        text = self.provider.console_log() or decode_output(self.agent.link.console)
        return text.replace("\r", "")

    def explain(self, lost: LinkLost, boot_id: str | None) -> LinkLost:
        """Looks for a better reason than a lost link: a panic on the console, or a board that is back."""
        if lost.code != Code.LINK_LOST:
            return lost
        if "Kernel panic" in (console := self.console()):
            line = console[console.rindex("Kernel panic") :].splitlines()[0]
            return LinkLost(f"The board's kernel has stopped: {line}", "Power-cycle the board.", Code.KERNEL_PANIC)
        if self.shell.can_reconnect and boot_id:
            with contextlib.suppress(DevprofError), contextlib.closing(self._reconnect()) as shell:
                if boot_id not in shell.query("cat /proc/sys/kernel/random/boot_id"):
                    return LinkLost(
                        "The board rebooted.", "Check its power supply and its watchdog.", Code.BOARD_REBOOTED
                    )
        if hint := self.provider.lost_link_hint():
            return LinkLost(lost.message, hint)
        return lost

    def _reconnect(self) -> Shell:
        return self.provider.connect(replace(self._reached, connect_timeout=3), Task(self.task.target))


@contextlib.contextmanager
def open_session(
    target: Target, task: Task, *, power_cycle: bool = False, preload: Sequence[str] = ()
) -> Iterator[Session]:
    """Yields a session with the target's board.

    Leaving the block ends all that devprof started there, and frees its lock.
    """
    with contextlib.ExitStack() as shield, contextlib.ExitStack() as stack:
        try:
            yield Session(target, task, stack, power_cycle=power_cycle, preload=preload)
        finally:
            shield.enter_context(uninterrupted())


def forget_host_key(port: int) -> None:
    """Forgets the host key of a virtual board's port, which may have been another board's before."""
    from devprof.board.transport.ssh import host_keys

    host_keys.replace_key(f"[127.0.0.1]:{port}", None)
