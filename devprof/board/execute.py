"""Runs a program once, and brings home what it leaves. All is saved as it arrives, in case the board dies."""

import errno
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from devprof.base.deadline import Deadline
from devprof.base.units import GIB, KIB, MIB, size
from devprof.board.agent.client import FOLDER, JobStatus
from devprof.board.agent.transfer import download
from devprof.board.session import Session
from devprof.capture.evidence import Ending, Evidence
from devprof.errors import BoardError, LinkLost
from devprof.formats.meminfo import available, parse_meminfo

# The most of each file that a board can make the host keep.
_LIMITS = {"output": 3 * MIB, "capture": 17 * MIB, "peak": 32 * MIB}
_MOST_DUMP_BYTES = 2 * GIB
_POLL_SECONDS = 0.4


class Launch(NamedTuple):
    """With `watched`, the agent reads RSS from outside, for a program whose hooks are absent or dormant."""

    command: Sequence[str]
    variables: Mapping[str, str]
    seconds: float
    watched: bool = False


def output_path(session: Session, name: str) -> str:
    return f"{session.folder}/out/{name}"


def _ending(status: JobStatus) -> Ending:
    signal = status.wait_status & 0x7F if status.done else 9
    return Ending(
        pid=status.pid,
        exit_status=None if signal else status.wait_status >> 8 & 0xFF,
        signal=signal or None,
        timed_out=bool(status.timed_out),
        seconds=status.microseconds / 1e6,
        max_rss_bytes=status.max_rss_kib * 1024,
        exec_errno=status.exec_errno,
        write_errno=status.write_errno,
        output_bytes=status.output_bytes,
    )


class Execution:
    def __init__(self, session: Session, launch: Launch, folder: Path | None) -> None:
        """With no `folder`, nothing is saved."""
        self._session, self._agent, self._launch, self._folder = session, session.agent, launch, folder
        self._files = dict.fromkeys(_LIMITS, b"")
        self._available: int | None = None
        self._kills: int | None = None

    def _keep(self, name: str, data: bytes) -> None:
        if self._folder and data and data != self._files.get(name):
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{name}.txt").write_bytes(data)
        self._files[name] = data

    def clear(self) -> None:
        self._agent.remove([output_path(self._session, name) for name in (*_LIMITS, "peak.new")])

    def _follow(self) -> None:
        for name in ("capture", "output"):
            known = self._files[name]
            limit = min(_LIMITS[name], len(known) + 16 * self._agent.link.block_bytes)
            self._keep(name, known + (self._agent.read(output_path(self._session, name), limit, len(known)) or b""))

    def wait(self, *, follow: bool = True) -> Ending:
        session, launch = self._session, self._launch
        self._agent.spawn(
            launch.command,
            launch.variables,
            folder=f"{session.folder}/run",
            output=output_path(session, "output"),
            seconds=launch.seconds,
            trace_to=output_path(session, "peak") if launch.watched else "",
        )
        deadline = Deadline(launch.seconds + 60)
        while True:
            self._agent.link.wait_for_news(_POLL_SECONDS)
            if not (status := self._agent.status()).running:
                return _ending(status)
            if deadline.passed:
                raise BoardError(
                    "The program is past its time limit, and the kernel cannot kill it.", "Power-cycle the board."
                )
            if follow:
                self._follow()

    def _evidence(self, ending: Ending | None, console: str) -> Evidence:
        self._keep("console", console.encode())
        output, capture, snapshot = (self._files[name].decode(errors="replace") for name in _LIMITS)
        return Evidence(ending, output, capture, snapshot, console, self._available)

    def collect(self, ending: Ending) -> Evidence:
        agent, console, kills = self._agent, "", 0
        for name, limit in _LIMITS.items():
            self._keep(name, download(agent, output_path(self._session, name), limit, self._files[name]) or b"")
        if ending.signal and not ending.timed_out:
            after = agent.field("/proc/vmstat", "oom_kill ")
            kills = after - self._kills if after is not None and self._kills is not None else 0
            log = [line + "\n" for line in agent.kernel_log().splitlines() if f" {ending.pid} " in line]
            console = self._session.console() + "".join(log)
        free = agent.space(self._session.folder).free_bytes
        full = ending.write_errno == errno.ENOSPC or (free is not None and free < 16 * KIB)
        self.clear()
        return self._evidence(ending, console)._replace(oom_kills=kills, disk_full=full)

    def run(self, boot_id: str | None) -> Evidence:
        self.clear()
        self._available = available(parse_meminfo(self._agent.text("/proc/meminfo")))
        self._kills = self._agent.field("/proc/vmstat", "oom_kill ")
        ending = None
        try:
            ending = self.wait()
            return self.collect(ending)
        except LinkLost as error:
            lost = self._session.explain(error, boot_id)
            return self._evidence(ending, self._session.console())._replace(lost=lost)


def fetch_folder(session: Session, remote: str, destination: Path) -> int:
    """Copies the files of a folder under run/, and removes them from the board. Returns their number."""
    folder = f"{session.folder}/run/{remote}"
    files = {
        name: length for name, length in session.agent.entries(folder).items() if length != FOLDER and name[0] != "."
    }
    if sum(files.values()) > _MOST_DUMP_BYTES:
        raise BoardError(f"The program left over {size(_MOST_DUMP_BYTES)} in {remote}/.", "Fetch it by hand.")
    for count, (name, length) in enumerate(files.items()):
        session.task.stage("collect", "fetching the layer dumps")
        session.task.advance(count, len(files), "files")
        destination.mkdir(parents=True, exist_ok=True)
        (destination / name[:200]).write_bytes(download(session.agent, f"{folder}/{name}", length) or b"")
    session.agent.remove([f"{folder}/{name}" for name in files])
    return len(files)


def fetch_file(session: Session, path: str, limit: int) -> bytes | None:
    """None if it is missing or larger than `limit`."""
    selected = session.agent.select(path)
    return download(session.agent, path, limit) if selected and selected[0] <= limit else None
