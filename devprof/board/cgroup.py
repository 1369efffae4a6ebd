"""A memory cgroup of devprof's own on a board, of version 2 or 1. No other cgroup is ever changed for good."""

import contextlib
import posixpath
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from devprof.base.deadline import Deadline, pause, uninterrupted
from devprof.base.text import one_line
from devprof.board.execute import run_helper
from devprof.board.session import Session
from devprof.board.transport.shell import quote_for_script
from devprof.capture.trials import CgroupCounts
from devprof.errors import BoardError
from devprof.formats.meminfo import parse_meminfo

_SHELL = "/bin/sh"
_JOIN_AND_EXECUTE = 'echo $$ >"$0" && exec "$@"'
# `sync` may have a whole upload to write to slow flash.
_SCRIPT_SECONDS = 300
# Within the time that a run gives its clean-up after Ctrl-C.
_EXIT_SECONDS = 10
_POLL_SECONDS = 0.05


class NoCgroup(Exception):
    """The board gives this user no cgroup that could limit a job. The message says why, as part of a sentence."""


class _Files(NamedTuple):
    """The names of a cgroup's files. `kills` has a line for oom_kill."""

    limit: str
    peak: str
    kills: str


_FILES = {
    1: _Files("memory.limit_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"),
    2: _Files("memory.max", "memory.peak", "memory.events"),
}


class Hierarchy(NamedTuple):
    """Where the memory controller is mounted, and the folders from the login's own cgroup up to there."""

    version: int
    folders: list[str]


def _own_cgroup(memberships: str, version: int) -> str:
    for line in memberships.splitlines():
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if (version == 2 and not controllers) or (version == 1 and "memory" in controllers.split(",")):
            return path
    return "/"


def _folders_upwards(mount_point: str, mounted_root: str, own: str) -> list[str]:
    """Returns the folders from the cgroup `own` up to the mount point.

    In a container only a part of the tree is mounted, and the login may even lie outside it.
    """
    inside = posixpath.relpath(own or "/", mounted_root)
    names = [] if inside == "." or ".." in inside.split("/") else inside.split("/")
    return [posixpath.join(mount_point, *names[:depth]) for depth in range(len(names), -1, -1)]


def find_hierarchy(mountinfo: str, memberships: str) -> Hierarchy | None:
    """Finds the memory controller in the text of /proc/self/mountinfo and /proc/self/cgroup.

    A controller that version 1 has is not in version 2.
    """
    found: dict[int, Hierarchy] = {}
    for line in mountinfo.splitlines():
        mount, file_system = (part.split() for part in line.partition(" - ")[::2])
        if len(mount) < 5 or len(file_system) < 3:
            continue
        if file_system[0] == "cgroup2":
            version = 2
        elif file_system[0] == "cgroup" and "memory" in file_system[2].split(","):
            version = 1
        else:
            continue
        found[version] = Hierarchy(version, _folders_upwards(mount[4], mount[3], _own_cgroup(memberships, version)))
    return found.get(1) or found.get(2)


def _run(session: Session, script: str) -> str | None:
    """Runs a script, and returns its output if it fails."""
    done = run_helper(session, [_SHELL, "-c", script], _SCRIPT_SECONDS)
    return None if done.succeeded else one_line(done.output, 200).strip()


def _end_program(session: Session) -> None:
    """Kills the agent's last program and waits for its end. After an interrupt, it may still be running."""
    deadline = Deadline(_EXIT_SECONDS)
    session.agent.kill_all()
    while session.agent.status().running and not deadline.passed:
        pause(_POLL_SECONDS)


def _numbers(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+) (\d{1,20})$", text, re.MULTILINE)}


def empty_file_cache(session: Session) -> bool:
    """Drops the kernel's file cache, and returns whether this user may.

    A cached page stays charged to whoever read it first.
    """
    return _run(session, "test -w /proc/sys/vm/drop_caches && sync && echo 1 >/proc/sys/vm/drop_caches") is None


class Cgroup:
    """devprof's cgroup, which is made anew for each run so that its counts start from nothing."""

    def __init__(self, session: Session, version: int, parent: str) -> None:
        self._session, self._agent = session, session.agent
        self._version, self._files = version, _FILES[version]
        # The same for each job in one work folder, so that the next one removes what a lost link has left.
        self._path = posixpath.join(parent, f"devprof-{zlib.crc32(session.folder.encode()):08x}")

    @property
    def launcher(self) -> tuple[str, ...]:
        """A command that joins the cgroup, and then becomes the command that follows it."""
        return _SHELL, "-c", _JOIN_AND_EXECUTE, f"{self._path}/cgroup.procs"

    def _text(self, name: str) -> str:
        return self._agent.text(f"{self._path}/{name}")

    def _number(self, name: str) -> int | None:
        text = self._text(name).strip()
        return int(text) if re.fullmatch(r"\d{1,20}", text) else None

    def _steps_against_swap(self) -> list[str]:
        if self._version == 1:
            return ["echo 0 >memory.swappiness"]  # under a cgroup's own limit, this rules swapping out
        return ["{ test ! -e memory.swap.max || echo 0 >memory.swap.max; }"]

    def _make(self, limit_bytes: int | None) -> None:
        steps = [
            f"mkdir {quote_for_script(self._path)}",
            f"cd {quote_for_script(self._path)}",
            *self._steps_against_swap(),
        ]
        if limit_bytes is not None:
            steps.append(f"echo {limit_bytes} >{self._files.limit}")
        if (complaint := _run(self._session, " && ".join(steps))) is not None:
            raise NoCgroup(f"this user may not make one ({complaint})")

    def _remove(self) -> None:
        """Ends what runs in the cgroup, and removes it. The kernel keeps it until its last process is quite gone."""
        deadline = Deadline(_EXIT_SECONDS)
        _end_program(self._session)
        while True:
            self._agent.remove([self._path])
            if self._agent.select(f"{self._path}/cgroup.procs") is None:
                return
            if deadline.passed:
                raise BoardError(f"The cgroup {self._path} cannot be removed.", "End its processes, and rmdir it.")
            pause(_POLL_SECONDS)

    @contextlib.contextmanager
    def made(self, limit_bytes: int | None) -> Iterator[None]:
        """Makes the cgroup for the length of the block, with this limit and no swap."""
        self._remove()
        try:
            self._make(limit_bytes)
            yield
        finally:
            if not self._agent.link.failure:
                with uninterrupted():
                    self._remove()

    def check(self) -> None:
        """Raises NoCgroup unless it can be made and joined, and a run in it could be believed."""
        with self.made(None):
            if (complaint := _run(self._session, f"echo $$ >{quote_for_script(self._path)}/cgroup.procs")) is not None:
                raise NoCgroup(f"this user may not join one ({complaint})")
            if "oom_kill" not in _numbers(self._text(self._files.kills)):
                raise NoCgroup("its kernel, which is older than 4.13, does not count the processes that it kills")
            has_swap = parse_meminfo(self._agent.text("/proc/meminfo")).get("SwapTotal")
            if self._version == 2 and has_swap and self._number("memory.swap.max") is None:
                raise NoCgroup("its kernel cannot keep a cgroup out of swap; try swapaccount=1, or swapoff")

    def is_empty(self) -> bool:
        return not self._text("cgroup.procs").strip()

    def counts(self) -> CgroupCounts:
        events = _numbers(self._text(self._files.kills))
        limit_hits = self._number("memory.failcnt") if self._version == 1 else events.get("max")
        stat = _numbers(self._text("memory.stat"))
        if limit_hits is None or "oom_kill" not in events or not stat:
            raise BoardError(f"The counts of the cgroup {self._path} cannot be read.", "See what else changes cgroups.")
        return CgroupCounts(
            version=self._version,
            page_bytes=self._agent.page_bytes,
            stat=stat,
            oom_kills=events["oom_kill"],
            limit_hits=limit_hits,
            peak_bytes=self._number(self._files.peak),
        )


def _lists_memory(session: Session, folder: str, name: str) -> bool:
    return "memory" in session.agent.text(f"{folder}/{name}").split()


@contextlib.contextmanager
def _controller_enabled(session: Session, top: str) -> Iterator[None]:
    """Enables the memory controller for the top cgroup's children during the block, as version 2 requires."""
    if not _lists_memory(session, top, "cgroup.controllers"):
        raise NoCgroup("its kernel has no memory controller; some boards need cgroup_enable=memory")
    control = quote_for_script(f"{top}/cgroup.subtree_control")
    try:
        if (complaint := _run(session, f"echo +memory >{control}")) is not None:
            raise NoCgroup(f"this user may not turn on the memory controller ({complaint})")
        yield
    finally:
        if not session.agent.link.failure:
            with uninterrupted():
                _end_program(session)
                if _lists_memory(session, top, "cgroup.subtree_control"):
                    _run(session, f"echo -memory >{control}")


def _first_usable(session: Session, version: int, parents: list[str]) -> Cgroup:
    """Returns a usable cgroup as near as can be to the login's own, so that the login's limits still hold."""
    for parent in parents[:-1]:
        with contextlib.suppress(NoCgroup):
            cgroup = Cgroup(session, version, parent)
            cgroup.check()
            return cgroup
    cgroup = Cgroup(session, version, parents[-1])
    cgroup.check()
    return cgroup


@contextlib.contextmanager
def own_cgroup(session: Session) -> Iterator[Cgroup]:
    """Yields devprof's cgroup, or raises NoCgroup. Leaving the block restores what had to be set for it."""
    agent = session.agent
    hierarchy = find_hierarchy(agent.text("/proc/self/mountinfo", 1 << 20), agent.text("/proc/self/cgroup"))
    if hierarchy is None:
        raise NoCgroup("no cgroup file system with the memory controller is mounted")
    with contextlib.ExitStack() as stack:
        parents = hierarchy.folders
        if hierarchy.version == 2:
            parents = [folder for folder in parents if _lists_memory(session, folder, "cgroup.subtree_control")]
        if not parents:
            parents = hierarchy.folders[-1:]
            stack.enter_context(_controller_enabled(session, parents[0]))
        yield _first_usable(session, hierarchy.version, parents)
