"""Watches a process that is already running, without stopping or changing it."""

import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.measurement import analyse_measurement
from devprof.base.progress import Task
from devprof.base.text import listing
from devprof.board import probe
from devprof.board.copies import host_copies
from devprof.board.execute import BoardProcess, Launch
from devprof.board.session import Session
from devprof.board.stage import Staged
from devprof.build.toolchain import find_toolchain
from devprof.capture.folder import ExecutionFolder
from devprof.capture.metadata import JobMetadata
from devprof.capture.naming import look_up_names
from devprof.errors import DevprofError, InputError, from_os_error
from devprof.jobs.contents import list_contents
from devprof.jobs.context import failure
from devprof.model import Build, Result
from devprof.options.request import Request
from devprof.target import Target

_NO_HOOKS = (
    "the process was started without the hooks. For its heap and stacks, stop it, and have flash-and-measure start it, "
    "with the options --on-board and --duration"
)
# The kernel keeps this much of a process's name.
_NAME_LENGTH = 15
# Prints the line of /proc/PID/stat of each process whose name or number is $1. It needs no applet.
_FIND = """for p in /proc/[0-9]*; do { read -r s <"$p/stat"; } 2>/dev/null || continue
case "$s" in "$1 ("* | *" ($1) "*) printf '%s\\n' "$s";; esac; done"""
_STAT = re.compile(r"^(\d+) \((.*)\) \S (\d+)(?: -?\d+){15} (\d+)(?: -?\d+){2} (\d+) ", re.MULTILINE)
_SEARCH_SECONDS = 60


class _Candidate(NamedTuple):
    """A process on the board that matches what the user asked for."""

    pid: int
    name: str
    parent: int


def _candidates(session: Session, wanted: str) -> list[_Candidate]:
    """Returns the processes with this name or number, but for zombies and kernel threads, which have no memory."""
    word = wanted if wanted.isdecimal() else posixpath.basename(wanted)[:_NAME_LENGTH]
    search = BoardProcess(session, Launch(["/bin/sh", "-c", _FIND, "sh", word], {}, _SEARCH_SECONDS))
    ending = search.wait(follow=False)
    ours = {ending.pid, os.getpid() if session.target.capabilities.runs_on_host else 0}
    found = []
    for pid, name, parent, threads, virtual_bytes in _STAT.findall(search.collect(ending).output):
        # A process whose first thread has ended looks like a zombie, but has more threads.
        is_running = int(virtual_bytes) > 0 or int(threads) > 1
        if word == (pid if wanted.isdecimal() else name) and is_running and int(pid) not in ours:
            found.append(_Candidate(int(pid), name, int(parent)))
    return found


def _find_process(session: Session, wanted: str) -> _Candidate:
    """Returns the one process to watch.

    Of a server and the workers that it has forked, that is the server: its children are watched with it.
    """
    found = _candidates(session, wanted)
    tops = [process for process in found if process.parent not in {other.pid for other in found}]
    if not tops:
        what = "has the number" if wanted.isdecimal() else "is called"
        raise InputError(f"No running program on {session.target.name} {what} {wanted}.", "See `ps` there.")
    if len(tops) > 1:
        numbers = listing([str(process.pid) for process in tops], 8)
        raise InputError(f"{len(tops)} processes are called {wanted}: {numbers}.", "Give the number of one.")
    return tops[0]


def _watch(session: Session, pid: int, metadata: JobMetadata, folder: Path) -> Result:
    assert metadata.board and metadata.duration
    session.task.stage("run", f"watching process {pid} for {metadata.duration:g} s")
    execution = ExecutionFolder(folder)
    execution.begin(metadata)
    launch = Launch([""], {}, metadata.duration, followed=True, attached=pid)
    evidence = BoardProcess(session, launch, execution.keep).run(metadata.board.boot_id, outlasts_interrupt=True)
    nothing_sent = Staged(command=(), file_name=metadata.file_name, build=Build(sha256=""))
    copies = host_copies(session, find_toolchain(session.target.toolchain, session.isa), nothing_sent)
    execution.finish(evidence, look_up_names(evidence, copies))
    list_contents(folder)
    return analyse_measurement(folder)


def run_attachment(
    request: Request, metadata: JobMetadata, target: Target, connect: Callable[[], Session], task: Task, folder: Path
) -> Result:
    """Watches the process that the request names, and returns its result. What goes wrong is in the result."""
    metadata, session = replace(metadata, attached=True, unhooked=_NO_HOOKS), None
    try:
        if target.capabilities.emulation == "user":
            raise InputError("qemu-user has no board on which a process could be running.", "Choose another target.")
        session = connect()
        task.stage("check", "examining the board")
        metadata = replace(metadata, board=probe.examine(session, probe.Libraries(session)))
        session.lock()
        process = _find_process(session, request.path)
        return _watch(session, process.pid, replace(metadata, program=process.name, file_name=process.name), folder)
    except DevprofError as error:
        return failure(metadata, error, session, task.current)
    except OSError as error:
        return failure(metadata, from_os_error(error), session, task.current)
