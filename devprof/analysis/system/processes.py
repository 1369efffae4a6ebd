"""Divides the processes' memory among services and programs, without devprof's own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from devprof.capture.system_sample import SampledProcess, SystemSample
from devprof.model import SystemProcess, SystemRow

_LOGIN_SERVERS = ("dropbear", "sshd", "sshd-session")
_SHELLS = ("sh", "ash", "dash", "bash", "zsh", "csh", "tcsh", "fish")
# These units hold whatever someone started by hand, so their programs are rows of their own.
_NO_SERVICE = re.compile(
    r"(init|session-\w+)\.scope|(sshd?|dropbear|adbd|.*getty|rc-local|user)(@.*)?\.service|.*\.slice"
)

_ByPid = Mapping[int, SampledProcess]


class ProcessGroup(NamedTuple):
    """A service, or a program with the workers that it has forked. `leader` is 0 for a service, and else its pid."""

    name: str
    leader: int
    members: Sequence[SampledProcess]

    @property
    def row(self) -> SystemRow:
        listed = [SystemProcess(pid=one.pid, name=one.name, bytes=resident(one)) for one in self.members if one.pid]
        return SystemRow(
            kind="process",
            name=self.name,
            bytes=sum(map(resident, self.members)),
            processes=tuple(sorted(listed, key=lambda one: (-one.bytes, one.pid))),
            swap_bytes=sum(one.swap for one in self.members),
        )


def resident(process: SampledProcess) -> int:
    """Returns a process's bytes in RAM."""
    return process.anonymous + process.files + process.shmem


def _ancestors(process: SampledProcess, by_pid: _ByPid) -> list[SampledProcess]:
    """Returns the parent, its parent and so on. A number that was reused during the sample could make a circle."""
    found: dict[int, SampledProcess] = {}
    while process.parent in by_pid and process.parent not in found:
        process = by_pid[process.parent]
        found[process.pid] = process
    return list(found.values())


def _connection_of(process: SampledProcess, by_pid: _ByPid) -> list[SampledProcess]:
    """Returns the processes that an SSH server has started only to run this one."""
    above = _ancestors(process, by_pid)
    shell = above[:1] if above and above[0].name in _SHELLS else []
    servers = []
    for ancestor in above[len(shell) :]:
        if ancestor.name not in _LOGIN_SERVERS:
            break
        servers.append(ancestor)
    if servers and "@" not in servers[-1].cgroup:  # unless systemd listens in its place, the last is the listener
        return shell + servers[:-1]
    return shell + servers if servers else []


def own_pids(sample: SystemSample) -> set[int]:
    """Returns devprof's own processes. An agent's children are a job's, and the shell's are the sample's."""
    by_pid = {one.pid: one for one in sample.processes if one.pid}
    remote = [by_pid[pid] for pid in (sample.shell_pid, *sample.agent_pids) if pid in by_pid]
    connections = [one for process in remote for one in _connection_of(process, by_pid)]
    shell = by_pid.get(sample.shell_pid)
    children = [one for one in by_pid.values() if shell in _ancestors(one, by_pid)]
    return {one.pid for one in (*remote, *connections, *children)} | ({sample.host_pid} - {0})


def without_drivers(process: SampledProcess) -> SampledProcess:
    """Returns a process without the drivers' buffers in its RSS. They look like files, or else like shared memory."""
    if process.driver <= process.files:
        return process._replace(files=process.files - process.driver)
    return process._replace(shmem=max(0, process.shmem - process.driver))


def _scaled(sizes: Sequence[int], most: int) -> list[int]:
    """Returns the sizes, all made smaller by one factor if they add up to more than `most`."""
    whole = sum(sizes)
    return list(sizes) if whole <= max(0, most) else [one * max(0, most) // whole for one in sizes]


def estimated(unread: Sequence[SampledProcess], anonymous: int, files: int) -> list[SampledProcess]:
    """Estimates the shares of processes of which only RSS is known, given the bytes that they have together.

    Only a parent and the workers that it has forked can share anonymous pages, so they lose what is too much. Shared
    memory stays with its file, since nothing tells how many processes map it.
    """
    names = {one.pid: one.name for one in unread}
    workers = [one for one in unread if names.get(one.parent) == one.name]
    forked = {pid for one in workers for pid in (one.pid, one.parent)}
    alone = sum(one.anonymous for one in unread if one.pid not in forked)
    shared = _scaled([one.anonymous * (one.pid in forked) for one in unread], anonymous - alone)
    sizes = [share if one.pid in forked else one.anonymous for one, share in zip(unread, shared, strict=True)]
    shares = zip(unread, _scaled(sizes, anonymous), _scaled([one.files for one in unread], files), strict=True)
    return [one._replace(anonymous=own, files=mapped, shmem=0) for one, own, mapped in shares]


def service_of(cgroup: str) -> str | None:
    """Returns the innermost unit of systemd in a cgroup's path, or else the path. None if it is no service."""
    units = [part for part in cgroup.split("/") if part.endswith((".service", ".scope"))]
    name = units[-1] if units else cgroup
    return None if not name or _NO_SERVICE.fullmatch(name) else name


def _leader(process: SampledProcess, by_pid: _ByPid) -> int:
    for ancestor in _ancestors(process, by_pid):
        if ancestor.name != process.name:
            break
        process = ancestor
    return process.pid


def grouped(processes: Iterable[SampledProcess], login_cgroup: str) -> list[ProcessGroup]:
    """Returns the services and the other programs. The cgroup that a login lands in is no service."""
    everyone = list(processes)
    by_pid = {one.pid: one for one in everyone if one.pid}
    groups: dict[tuple[str, int], list[SampledProcess]] = defaultdict(list)
    for process in everyone:
        if process.cgroup != login_cgroup and (service := service_of(process.cgroup)):
            groups[service, 0].append(process)
        elif process.pid:
            groups[process.name, _leader(process, by_pid)].append(process)
        else:
            groups[process.name or "smaller processes", 0].append(process)
    return [ProcessGroup(name, leader, members) for (name, leader), members in groups.items()]
