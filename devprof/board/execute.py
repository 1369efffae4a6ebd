"""Runs a program once, and brings home what it leaves. All is saved as it arrives, in case the board dies."""

import errno
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.deadline import Deadline
from devprof.base.text import decode_output
from devprof.base.units import GIB, KIB, MIB, size
from devprof.board.agent.client import FOLDER, JobStatus, Monitoring
from devprof.board.agent.transfer import download, download_to
from devprof.board.cma_failures import CmaWatch
from devprof.board.headroom import left_in_ram, read_headroom
from devprof.board.session import Session
from devprof.capture.evidence import Ending, Evidence, Loss
from devprof.capture.folder import Stream
from devprof.capture.headroom import Headroom
from devprof.capture.kept_output import MOST_KEPT_BYTES
from devprof.capture.names import PROCESS_TABLE
from devprof.errors import BoardError, LinkLost
from devprof.formats.meminfo import available

# The most of each file that a board can make the host keep.
_LIMITS: dict[Stream, int] = {
    "output": MOST_KEPT_BYTES,
    "capture": 17 * MIB,
    "peak": 32 * MIB,
    "peaks": 32 * MIB,
    "stacks": 32 * MIB,
    "timeline": 8 * MIB,
    "endings": MIB,
}
_SHORT_STREAM = 28 * KIB
_DRAFTS = ("peak.new", "outside", "outside.new")
_MOST_DUMP_BYTES = 2 * GIB
_POLL_SECONDS = 0.4
_POLLS_FOR_EACH_TIMELINE = 5
# Before the kernel kills a job that fills the board, it drops the SSH server's code and reads it again and again.
_THRASHING_SECONDS = 75
# How long a program that is stopped gracefully has between SIGTERM and SIGKILL.
GRACE_SECONDS = 5
# These go from the user's shell to every program, since dropping one would turn a library's telemetry back on.
_OPT_OUTS = ("DO_NOT_TRACK", "DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY")


class Launch(NamedTuple):
    """How to start a program.

    With `watched`, the agent reads RSS from outside, as there are no hooks to do it. With `followed`, it keeps track of
    every process that the program starts, and waits for those that go on in the background. After `seconds` the job is
    killed; with `graceful` it gets SIGTERM and a grace period first. A process that is `attached` to is watched in
    place of a command. From the middle of a long output, the lines that have one of the `keywords` are kept.
    """

    command: Sequence[str]
    variables: Mapping[str, str]
    seconds: float
    watched: bool = False
    followed: bool = False
    graceful: bool = False
    emulated: bool = False
    attached: int = 0
    keywords: Sequence[str] = ()
    # Hides secrets in the output and on the console, before either is saved or read.
    mask: Callable[[bytes], bytes] = bytes


def output_path(session: Session, name: str) -> str:
    return f"{session.folder}/out/{name}"


def _ending(status: JobStatus, launch: Launch) -> Ending:
    if launch.attached:  # only its parent can learn how it ended
        seconds = status.microseconds / 1e6
        return Ending(pid=status.pid, exit_status=None, timed_out=bool(status.timed_out), seconds=seconds)
    killed_by = status.wait_status & 0x7F if status.done else signal.SIGKILL.value
    return Ending(
        pid=status.pid,
        exit_status=None if killed_by else status.wait_status >> 8 & 0xFF,
        signal=killed_by or None,
        timed_out=bool(status.timed_out),
        seconds=status.microseconds / 1e6,
        max_rss_bytes=status.max_rss_kib * 1024,
        exec_errno=status.exec_errno,
        write_errno=status.write_errno,
        output_bytes=status.output_bytes,
        lost_keywords=tuple(word for bit, word in enumerate(launch.keywords) if status.lost_keywords >> bit & 1),
    )


class BoardProcess:
    """One run of a program on a board. `keep` is given the whole of a stream each time that more has come."""

    def __init__(
        self, session: Session, launch: Launch, keep: Callable[[Stream, bytes], None] = lambda stream, data: None
    ) -> None:
        self._session, self._agent, self._launch, self._keep = session, session.agent, launch, keep
        self._streams = dict.fromkeys(_LIMITS, b"")
        self._headroom: Headroom | None = None
        self._earlier_kills: int | None = None
        self._interrupted = False

    def _received(self, stream: Stream, data: bytes) -> None:
        if data and data != self._streams.get(stream):
            self._keep(stream, self._launch.mask(data) if stream in ("output", "console") else data)
        self._streams[stream] = data

    def clear(self) -> None:
        """Removes the streams from the board."""
        self._agent.remove([output_path(self._session, name) for name in (*_LIMITS, *_DRAFTS, PROCESS_TABLE)])

    def _follow(self, status: JobStatus, polls: int) -> None:
        streams: list[Stream] = ["capture"]
        if min(status.output_bytes, _LIMITS["output"]) > len(self._streams["output"]):
            streams.append("output")
        if polls % _POLLS_FOR_EACH_TIMELINE == 0:
            streams += ["timeline", "endings", "peaks"]
        for stream in streams:
            known = self._streams[stream]
            limit = min(_LIMITS[stream], len(known) + 16 * self._agent.link.block_bytes)
            if more := self._agent.read(output_path(self._session, stream), limit, len(known)):
                self._received(stream, known + more)

    def _start(self) -> None:
        session, launch = self._session, self._launch
        watch = Monitoring(
            folder=f"{session.folder}/out" if launch.followed else "",
            grace_seconds=GRACE_SECONDS if launch.graceful else 0,
            attached=launch.attached,
            emulated=launch.emulated,
        )
        opt_outs = {name: value for name in _OPT_OUTS if (value := os.environ.get(name))}
        self._agent.spawn(
            launch.command,
            {**opt_outs, **launch.variables},
            folder=f"{session.folder}/run",
            output=output_path(session, "output"),
            seconds=launch.seconds,
            trace_to=output_path(session, "peak") if launch.watched else "",
            watch=watch,
            keywords=launch.keywords,
        )

    def wait(self, *, follow: bool = True, meanwhile: Callable[[], None] = lambda: None) -> Ending:
        """Starts the program, and returns once it has ended. With `follow`, its streams are fetched meanwhile."""
        self._start()
        return self._await_end(self._launch.seconds, follow=follow, meanwhile=meanwhile)

    def _allow_for_thrashing(self) -> None:
        """Allows a longer silence while half the board's memory is gone, when it is more likely busy than dead."""
        at_start = available(self._headroom.meminfo) if self._headroom else None
        if not self._session.shell.stalls_when_memory_is_low or at_start is None:
            return
        now_kib = self._agent.field("/proc/meminfo", "MemAvailable:")
        is_short = now_kib is not None and 2 * now_kib * KIB < at_start
        self._agent.link.stall_seconds = _THRASHING_SECONDS if is_short else 0

    def _await_end(self, seconds: float, *, follow: bool, meanwhile: Callable[[], None] = lambda: None) -> Ending:
        # A job may fill the board before the first look at it.
        if self._session.shell.stalls_when_memory_is_low:
            self._agent.link.stall_seconds = _THRASHING_SECONDS
        try:
            return self._poll(seconds, follow=follow, meanwhile=meanwhile)
        finally:
            self._agent.link.stall_seconds = 0

    def _poll(self, seconds: float, *, follow: bool, meanwhile: Callable[[], None]) -> Ending:
        deadline, polls = Deadline(seconds + 60), 0
        while True:
            polls += 1
            self._agent.link.wait_for_notification(_POLL_SECONDS)
            status = self._agent.status()
            if not status.running:
                return _ending(status, self._launch)
            if deadline.passed:
                raise BoardError(
                    "The program is past its time limit, and the kernel cannot kill it.", "Power-cycle the board."
                )
            self._allow_for_thrashing()
            meanwhile()
            if follow:
                self._follow(status, polls)

    def _evidence(self, ending: Ending | None, console: str) -> Evidence:
        self._received("console", console.encode())
        return Evidence(
            ending=ending,
            output=decode_output(self._launch.mask(self._streams["output"])),
            capture=decode_output(self._streams["capture"]),
            snapshot=decode_output(self._streams["peak"]),
            further_snapshots=decode_output(self._streams["peaks"]),
            console=self._launch.mask(self._streams["console"]).decode(errors="replace"),
            stacks=decode_output(self._streams["stacks"]),
            timeline=decode_output(self._streams["timeline"]),
            endings=decode_output(self._streams["endings"]),
            interrupted=self._interrupted,
            available_bytes=available(self._headroom.meminfo) if self._headroom else None,
            headroom=self._headroom,
        )

    def _kill_count(self) -> int | None:
        return self._agent.field("/proc/vmstat", "oom_kill ")

    def _new_kills(self) -> int | None:
        """Returns the number of OOM kills since the start. None on a kernel before 4.13, which does not count them."""
        now = self._kill_count()
        if now is None or self._earlier_kills is None:
            return None
        return now - self._earlier_kills

    def _kernel_messages(self, pid: int, kills: int | None) -> str:
        """Returns the console's output, and what the kernel's log says of the first process and of the latest kills."""
        lines = self._agent.kernel_log().splitlines()
        of_kills = [line for line in lines if "Killed process " in line]
        if kills is not None:
            of_kills = of_kills[len(of_kills) - kills :] if kills < len(of_kills) else of_kills
        kept = [line + "\n" for line in lines if f" {pid} " in line or line in of_kills]
        return self._session.console() + "".join(kept)

    def _short_streams(self) -> dict[Stream, bytes]:
        """Fetches the streams that fit in one reply, in one round trip.

        A slow line must not carry again what has come, so it fetches none.
        """
        if self._agent.link.rate:
            return {}
        found = self._agent.heads([output_path(self._session, stream) for stream in _LIMITS], _SHORT_STREAM)
        short = {}
        for stream, head in zip(_LIMITS, found, strict=True):
            length, data = head or (0, b"")
            if len(data) == length:
                short[stream] = data
        return short

    def collect(self, ending: Ending) -> Evidence:
        short = self._short_streams()
        for stream, limit in _LIMITS.items():
            data = short.get(stream)
            if data is None:
                data = download(self._agent, output_path(self._session, stream), limit, self._streams[stream])
            self._received(stream, data or b"")
        console, kills = "", self._new_kills()
        died = ending.exit_status is None and not ending.timed_out
        may_hide_a_kill = kills is None and self._streams["capture"].count(b"devprof: process ") > 1
        if died or kills or may_hide_a_kill:
            console = self._kernel_messages(ending.pid, kills)
        free = self._agent.space(self._session.folder).free_bytes
        full = ending.write_errno == errno.ENOSPC or (free is not None and free < 16 * KIB)
        self.clear()
        left = left_in_ram(self._session, self._headroom)
        return replace(self._evidence(ending, console), oom_kills=kills or 0, disk_full=full, left_in_ram_bytes=left)

    def _end_or_interrupt(self, meanwhile: Callable[[], None]) -> Ending:
        self._start()
        try:
            return self._await_end(self._launch.seconds, follow=True, meanwhile=meanwhile)
        except KeyboardInterrupt:
            self._interrupted = True
            self._session.task.stage("collect", "stopping, and fetching what was measured so far")
            self._agent.stop()
            return self._await_end(0, follow=False)

    def run(
        self, boot_id: str | None, meanwhile: Callable[[], None] = lambda: None, *, outlasts_interrupt: bool = False
    ) -> Evidence:
        """Runs the program, and returns its evidence.

        If the board is lost meanwhile, the evidence says how, and has all that came before. With `outlasts_interrupt`,
        Ctrl-C ends the program and gives evidence that is `interrupted`.
        """
        self.clear()
        self._headroom = read_headroom(self._session, self._launch.attached)
        self._earlier_kills = self._kill_count()
        ending, cma = None, CmaWatch(self._agent, self._headroom)
        try:
            ending = self._end_or_interrupt(meanwhile) if outlasts_interrupt else self.wait(meanwhile=meanwhile)
            return replace(self.collect(ending), cma_failures=cma.failures())
        except LinkLost as error:
            lost = Loss.of(self._session.explain(error, boot_id))
            return replace(self._evidence(ending, self._session.console()), lost=lost)


class HelperResult(NamedTuple):
    """Whether a command of devprof's own ended with status 0, and what it printed."""

    succeeded: bool
    output: str


def run_helper(session: Session, command: Sequence[str], seconds: float) -> HelperResult:
    """Runs a command that is not measured. It goes through the agent, which may be all that a serial line has."""
    process = BoardProcess(session, Launch(command, {}, seconds))
    succeeded = process.wait(follow=False).exit_status == 0
    output = session.agent.text(output_path(session, "output"))
    process.clear()
    return HelperResult(succeeded, output)


def fetch_folder(session: Session, remote: str, destination: Path) -> int:
    """Copies the files of a folder under run/, and removes them from the board. Returns their number."""
    folder = f"{session.folder}/run/{remote}"
    entries = session.agent.entries(folder)
    files = {name: length for name, length in entries.items() if length != FOLDER and not name.startswith(".")}
    if sum(files.values()) > _MOST_DUMP_BYTES:
        raise BoardError(f"The program left over {size(_MOST_DUMP_BYTES)} in {remote}/.", "Fetch it by hand.")
    for count, (name, length) in enumerate(files.items()):
        session.task.stage("collect", "fetching the layer dumps")
        session.task.advance(count, len(files), "files")
        destination.mkdir(parents=True, exist_ok=True)
        download_to(session.agent, f"{folder}/{name}", length, destination / name[:200])
    session.agent.remove([f"{folder}/{name}" for name in files])
    return len(files)
