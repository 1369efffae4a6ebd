"""Brings the board's work folder to the state that a job needs, and keeps it small."""

import posixpath
import re
import time
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from devprof.base.units import GIB, KIB, MIB, size
from devprof.board.agent.client import FOLDER
from devprof.board.agent.transfer import HostFile, upload
from devprof.board.execute import run_helper
from devprof.board.session import Session
from devprof.errors import BoardError, DiskFull, InputError
from devprof.model import Transfer

_JOB_FOLDERS = ("bin", "lib", "run", "out")
# What is devprof's own, with what another session makes as it connects, before it has the lock.
_OWN = re.compile(r"(agent-|new-|test\d)[^/]*|(spool|spare)(/.*)?", re.DOTALL)
_REUSABLE = re.compile("(bin|lib)/[^/]+")
_SPARE = "spare/"
# Programs and libraries of other jobs may stay in spare/, since they are slow to send; the folder is often RAM.
_KEPT_FOR_LATER = 4 * MIB
_ROOM_FOR_RESULTS = 128 * KIB
_MANY_FILES = 50
_UNPACK_SECONDS = 1800
# The agent's offsets have 32 bits, and are signed on a 32-bit board. By the width of a pointer.
_LARGEST_FILE = {4: 2 * GIB - 1, 8: 4 * GIB - 2}


def _folders_of(paths: Iterable[str]) -> set[str]:
    """Returns every folder that lies above one of the paths."""
    folders: set[str] = set()
    for path in paths:
        while (path := posixpath.dirname(path)) and path not in folders:
            folders.add(path)
    return folders


def _remove(session: Session, paths: Iterable[str]) -> list[str]:
    """Removes paths in the work folder, and returns those that are still there."""
    left = session.agent.remove([f"{session.folder}/{path}" for path in paths])
    return [path.removeprefix(f"{session.folder}/") for path in left]


def _move(session: Session, present: dict[str, int], new_paths: Mapping[str, str]) -> None:
    session.agent.move({f"{session.folder}/{old}": f"{session.folder}/{new}" for old, new in new_paths.items()})
    present |= {new: present.pop(old) for old, new in new_paths.items()}


def _leftovers(present: Mapping[str, int], files: Collection[str], links: Collection[str]) -> list[str]:
    """Returns the paths that the job must not see, which are all but its own, of the right kind, and devprof's."""
    folders = _folders_of((*files, *links)) | set(_JOB_FOLDERS)

    def is_wanted(path: str, length: int) -> bool:
        return path in folders if length == FOLDER else path in files or path in links

    return [path for path, length in present.items() if not is_wanted(path, length) and not _OWN.fullmatch(path)]


def _clear(session: Session, files: Mapping[str, HostFile], links: Collection[str]) -> dict[str, int]:
    """Puts all that earlier jobs left out of this one's sight, and returns the sizes of what is in the work folder.

    Their programs and libraries go to spare/, from where a later job takes back those that it needs.
    """
    present = session.agent.walk(session.folder)
    leftovers = _leftovers(present, files, links)
    reusable = [path for path in leftovers if _REUSABLE.fullmatch(path) and present[path] not in (0, FOLDER)]
    _move(session, present, {path: _SPARE + path for path in reusable})
    if stuck := _remove(session, leftovers):
        # A job may have made a folder read-only that this one needs too. The agent can remove that only as a whole.
        if stuck := _remove(session, dict.fromkeys(path.partition("/")[0] for path in stuck)):
            raise BoardError(
                f"The board cannot remove {session.folder}/{stuck[0]}, in which an earlier job left files.",
                "Unmount what is mounted in it, or remove it as root.",
            )
        present = session.agent.walk(session.folder)
    for path in leftovers:
        present.pop(path, None)
    _move(session, present, {_SPARE + path: path for path in files if _is_better_spare(present, path, files[path])})
    return present


def _is_better_spare(present: Mapping[str, int], path: str, file: HostFile) -> bool:
    spare = present.get(_SPARE + path, FOLDER)
    return spare != FOLDER and (path not in present or present[path] != file.size == spare)


def _target_of(link: str, text: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link), text))


def _is_sound(link: str, text: str, files: Mapping[str, HostFile]) -> bool:
    """Says whether a link leads to the contents that belong there. A case's input may have taken either name."""
    target = files.get(_target_of(link, text))
    return link not in files or (target is not None and target.sha256 == files[link].sha256)


def _as_copies(files: Mapping[str, HostFile], links: Mapping[str, str]) -> dict[str, HostFile]:
    """Returns the files with a copy of each that a link to a folder leads to. A link to a file is among them."""
    copies = dict(files)
    for link, text in links.items():
        folder = _target_of(link, text) + "/"
        if not link.startswith(folder):
            inside = [path for path in copies if path.startswith(folder)]
            copies |= {f"{link}/{path.removeprefix(folder)}": copies[path] for path in inside}
    return copies


def _with_links(
    session: Session, files: Mapping[str, HostFile], links: Mapping[str, str]
) -> tuple[Mapping[str, HostFile], Mapping[str, str]]:
    """Returns the files to send and the links to make, as the board's file system allows."""
    # A file below a link would be written wherever that leads.
    folders = _folders_of((*files, *links))
    links = {path: text for path, text in links.items() if path not in folders and _is_sound(path, text, files)}
    if links and not session.agent.supports_symlinks(f"{session.folder}/spool"):
        return _as_copies(files, links), {}
    return {path: file for path, file in files.items() if path not in links}, links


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


def _upload_each(session: Session, files: Mapping[str, HostFile], present: Mapping[str, int]) -> None:
    """Sends files over the link. Few are each a stage of their own, and many share one."""
    are_many, earlier, all_bytes = len(files) >= _MANY_FILES, 0, sum(file.size for file in files.values())

    def advance(done: int, total: int) -> None:
        session.task.advance(*((earlier + done, all_bytes) if are_many else (done, total)), "bytes")

    for path, file in files.items():
        if not are_many:
            session.task.stage("deploy", f"sending {path.partition('/')[2]} ({size(file.size)})")
        upload(
            session.agent,
            file,
            f"{session.folder}/{path}",
            old_size=present.get(path, 0),
            spool_folder=f"{session.folder}/spool",
            on_progress=advance,
        )
        earlier += file.size


def _unpack_offered(session: Session, files: Mapping[str, HostFile]) -> set[str]:
    """Has the board take files from its provider, if that offers them. Returns the paths of those that are sound."""
    with session.provider.offering(files) as script:
        if script is None:
            return set()
        run_helper(session, ["/bin/sh", "-c", f'cd "$0" || exit\n{script}', session.folder], _UNPACK_SECONDS)
    return files.keys() - _outdated(session, {path: file.size for path, file in files.items()}, files).keys()


def _send(session: Session, files: Mapping[str, HostFile], present: Mapping[str, int]) -> Transfer:
    started, written = time.monotonic(), session.agent.link.bytes_written
    unpacked: set[str] = set()
    if len(files) >= _MANY_FILES:
        amount = size(sum(file.size for file in files.values()))
        session.task.stage("deploy", f"sending {len(files):,} files ({amount})")
        unpacked = _unpack_offered(session, files)
    _upload_each(session, {path: file for path, file in files.items() if path not in unpacked}, present)
    return Transfer(
        bytes_sent=session.agent.link.bytes_written - written + sum(files[path].size for path in unpacked),
        seconds=round(time.monotonic() - started, 3),
        files_sent=len(files),
    )


def deploy(session: Session, files: Mapping[str, HostFile], links: Mapping[str, str] | None = None) -> Transfer:
    """Sends the files that the board lacks, removes what is not needed, and returns what was sent.

    `files` are by path in the work folder: programs in bin/, libraries in lib/, and data in run/. `links` has the text
    of each symbolic link. One that leads to a file is in `files` too, for a file system without links.
    """
    _check_sizes(session, files.values())
    files, links = _with_links(session, files, links or {})
    present = _clear(session, files, links)
    reusable = [path for path, length in present.items() if path.startswith(_SPARE) and length != FOLDER]
    if sum(present[path] for path in reusable) > _KEPT_FOR_LATER:
        _remove(session, reusable)
    transfer = Transfer()
    if outdated := _outdated(session, present, files):
        _make_room(session, sum(file.size for file in outdated.values()) + _ROOM_FOR_RESULTS, reusable)
        transfer = _send(session, outdated, present)
    session.agent.make_symlinks({f"{session.folder}/{path}": text for path, text in links.items()})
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
