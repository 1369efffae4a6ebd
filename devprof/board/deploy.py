"""Brings the board's work folder to the state that a job needs, and keeps it small."""

import hashlib
import time
from collections.abc import Mapping

from devprof.base.units import KIB, MIB, size
from devprof.board.agent.client import FOLDER
from devprof.board.agent.transfer import upload
from devprof.board.session import Session
from devprof.errors import DiskFull
from devprof.model import Transfer

# Programs and libraries of other jobs may stay, since they are slow to send; the folder is often RAM.
_KEPT_FOR_LATER = 4 * MIB
_ROOM_FOR_RESULTS = 128 * KIB


def _prune(session: Session, present: dict[str, int], wanted: Mapping[str, bytes], *, everything: bool) -> None:
    spare = {path: length for path, length in present.items() if path not in wanted}
    reusable = [path for path in spare if path.startswith(("bin/", "lib/"))]
    keep_reusable = not everything and sum(spare[path] for path in reusable) <= _KEPT_FOR_LATER
    doomed = [path for path in spare if path.startswith(("run/", "out/"))] + ([] if keep_reusable else reusable)
    doomed = [
        path for path in doomed if spare[path] != FOLDER or not any(name.startswith(path + "/") for name in wanted)
    ]
    session.agent.remove([f"{session.folder}/{path}" for path in doomed])
    for path in doomed:
        del present[path]


def deploy(session: Session, files: Mapping[str, bytes]) -> Transfer:
    """`files` are by path in the work folder: programs in bin/, libraries in lib/, and data in run/."""
    agent, folder = session.agent, session.folder
    present = agent.walk(folder)
    _prune(session, present, files, everything=False)
    candidates = {f"{folder}/{path}": len(data) for path, data in files.items() if present.get(path) == len(data)}
    digests = agent.digests(candidates)
    needed = {
        path: data
        for path, data in files.items()
        if digests.get(f"{folder}/{path}") != (len(data), hashlib.sha256(data).digest())
    }
    if needed:
        _make_room(session, present, files, sum(map(len, needed.values())))
    started, written = time.monotonic(), agent.link.bytes_written
    for path, data in needed.items():
        session.task.stage("deploy", f"sending {path.partition('/')[2]} ({size(len(data))})")
        upload(
            agent,
            f"{folder}/{path}",
            data,
            mode=0o700 if data.startswith((b"\x7fELF", b"#!")) else 0o600,
            old_size=present.get(path, 0) % FOLDER,
            spool_folder=f"{folder}/spool",
            on_progress=lambda done, total: session.task.advance(done, total, "bytes"),
        )
    transfer = Transfer(
        bytes_sent=agent.link.bytes_written - written if needed else 0,
        seconds=round(time.monotonic() - started, 3) if needed else 0.0,
        files_sent=len(needed),
        helper_bytes=session.helper_bytes,
    )
    agent.remove([f"{folder}/{path}" for path in present if path.startswith("spool/")])
    return transfer


def _make_room(session: Session, present: dict[str, int], files: Mapping[str, bytes], incoming: int) -> None:
    needed = incoming + _ROOM_FOR_RESULTS
    for last_try in (False, True):
        free = session.agent.space(session.folder).free_bytes
        if free is None or free >= needed:
            return
        if last_try:
            raise DiskFull(
                f"The board's disk is full: {session.folder} has {size(free)} free, and the job needs {size(needed)}.",
                "Free some space, or set work_root to a larger file system.",
            )
        _prune(session, present, files, everything=True)


def empty_work_folder(session: Session) -> int:
    """Removes the folder, the agent included, and returns the bytes freed."""
    present = session.agent.walk(session.folder)
    session.agent.remove([*(f"{session.folder}/{path}" for path in present), session.folder])
    return sum(length for length in present.values() if length != FOLDER)
