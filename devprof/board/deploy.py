"""Brings the board's work folder to the state that a job needs, and keeps it small."""

import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from devprof.base.units import GIB, KIB, MIB, size
from devprof.board.agent.client import FOLDER
from devprof.board.agent.transfer import HostFile, upload
from devprof.board.session import Session
from devprof.errors import DiskFull, InputError
from devprof.model import Transfer

# Programs and libraries of other jobs may stay, since they are slow to send; the folder is often RAM.
_KEPT_FOR_LATER = 4 * MIB
_ROOM_FOR_RESULTS = 128 * KIB
# The agent's offsets have 32 bits, and are signed on a 32-bit board. By the width of a pointer.
_LARGEST_FILE = {4: 2 * GIB - 1, 8: 4 * GIB - 2}


def _unwanted(present: Mapping[str, int], wanted: Collection[str], folders: tuple[str, ...]) -> list[str]:
    """Returns the paths in `folders` that are neither wanted nor a folder of something wanted."""
    spare = []
    for path, length in present.items():
        if not path.startswith(folders) or path in wanted:
            continue
        if length != FOLDER or not any(name.startswith(path + "/") for name in wanted):
            spare.append(path)
    return spare


def _remove(session: Session, paths: list[str]) -> None:
    session.agent.remove([f"{session.folder}/{path}" for path in paths])


def _outdated(session: Session, present: Mapping[str, int], files: Mapping[str, HostFile]) -> dict[str, HostFile]:
    same_size = {
        f"{session.folder}/{path}": file.size for path, file in files.items() if present.get(path) == file.size
    }
    digests = session.agent.digests(same_size)
    return {
        path: file
        for path, file in files.items()
        if digests.get(f"{session.folder}/{path}") != (file.size, file.sha256)
    }


def _make_room(session: Session, needed: int, reusable: list[str]) -> None:
    free = session.agent.space(session.folder).free_bytes
    if free is not None and free < needed:
        _remove(session, reusable)
        free = session.agent.space(session.folder).free_bytes
    if free is not None and free < needed:
        raise DiskFull(
            f"The board's disk is full: {session.folder} has {size(free)} free, and the job needs {size(needed)}.",
            "Free some space, or set work_root to a larger file system.",
        )


def _check_sizes(session: Session, files: Collection[HostFile]) -> None:
    largest = _LARGEST_FILE[session.isa.pointer_bytes]
    for file in files:
        if file.size > largest:
            raise InputError(
                f"{file.path} is larger than {size(largest)}, the most that can be sent to this board.",
                "Copy it there yourself, and give its path on the board.",
            )


def _send(session: Session, files: Mapping[str, HostFile], present: Mapping[str, int]) -> Transfer:
    started, written = time.monotonic(), session.agent.link.bytes_written
    for path, file in files.items():
        session.task.stage("deploy", f"sending {path.partition('/')[2]} ({size(file.size)})")
        old_size = present.get(path, 0)
        upload(
            session.agent,
            file,
            f"{session.folder}/{path}",
            old_size=0 if old_size == FOLDER else old_size,
            spool_folder=f"{session.folder}/spool",
            on_progress=lambda done, total: session.task.advance(done, total, "bytes"),
        )
    return Transfer(
        bytes_sent=session.agent.link.bytes_written - written,
        seconds=round(time.monotonic() - started, 3),
        files_sent=len(files),
    )


def deploy(session: Session, files: Mapping[str, HostFile]) -> Transfer:
    """Sends the files that the board lacks, removes what is not needed, and returns what was sent.

    `files` are by path in the work folder: programs in bin/, libraries in lib/, and data in run/.
    """
    _check_sizes(session, files.values())
    present = session.agent.walk(session.folder)
    _remove(session, _unwanted(present, files, ("run/", "out/")))
    reusable = _unwanted(present, files, ("bin/", "lib/"))
    if sum(present[path] for path in reusable) > _KEPT_FOR_LATER:
        _remove(session, reusable)
    transfer = Transfer()
    if outdated := _outdated(session, present, files):
        _make_room(session, sum(file.size for file in outdated.values()) + _ROOM_FOR_RESULTS, reusable)
        transfer = _send(session, outdated, present)
    _remove(session, [path for path in present if path.startswith("spool/")])
    # The agent's own upload is counted once, with the first files that follow it.
    helper_bytes, session.helper_bytes = session.helper_bytes, 0
    return replace(transfer, helper_bytes=helper_bytes)


def total_transfer(first: Transfer | None, second: Transfer) -> Transfer:
    if first is None:
        return second
    return Transfer(
        bytes_sent=first.bytes_sent + second.bytes_sent,
        seconds=round(first.seconds + second.seconds, 3),
        files_sent=first.files_sent + second.files_sent,
        helper_bytes=first.helper_bytes + second.helper_bytes,
    )


def empty_work_folder(session: Session) -> int:
    """Removes the folder, the agent included, and returns the bytes freed."""
    present = session.agent.walk(session.folder)
    session.agent.remove([*(f"{session.folder}/{path}" for path in present), session.folder])
    return sum(length for length in present.values() if length != FOLDER)
