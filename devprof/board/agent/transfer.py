"""Moves files to and from a board, checked by block and by whole-file hash. No file is held in memory whole."""

import errno
import hashlib
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from devprof.base.files import naming, writing
from devprof.base.units import MIB
from devprof.board.agent.client import Agent, Op, checked, pack
from devprof.board.agent.link import AgentRequest, Reply
from devprof.board.agent.patch import BLOCK_SUMS, block_size, read_at, write_patch
from devprof.errors import BoardError, InputError

OnProgress = Callable[[int, int], None]

_DOWNLOAD_CHUNK_BYTES = 4 * MIB
_DOWNLOAD_ATTEMPTS = 3


class HostFile(NamedTuple):
    """A file on the host, as it was when it was looked at."""

    path: Path
    size: int
    sha256: bytes
    is_program: bool

    @property
    def mode(self) -> int:
        """Its permissions on the board."""
        return 0o700 if self.is_program else 0o600

    @classmethod
    def of(cls, path: Path) -> "HostFile":
        try:
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").digest()
                return cls(path, file.tell(), sha256, read_at(file, 0, 4).startswith((b"\x7fELF", b"#!")))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def _sums(agent: Agent, path: str, block: int, size: int) -> bytes:
    """Returns BLOCK_SUMS for each whole block in the first `size` bytes of a file on the board."""
    each = max(1, agent.link.block_bytes // BLOCK_SUMS.size)
    requests = [
        AgentRequest(Op.SUMS, pack(path, block, first, each), BLOCK_SUMS.size * each, each * block / 1e6)
        for first in range(0, size // block, each)
    ]
    sums = b"".join(reply.data for reply in agent.link.calls(requests))
    return sums[: len(sums) - len(sums) % BLOCK_SUMS.size]


def _missing_ranges(agent: Agent, spool: str, payload: IO[bytes], size: int) -> list[tuple[int, int]]:
    """The parts of `payload` that an interrupted upload has not left in `spool` already. It selects `spool`."""
    present, _ = agent.select(spool, writable=True) or (0, b"")
    block = block_size(size)
    ranges: list[tuple[int, int]] = []

    def add(start: int, end: int) -> None:
        if ranges and ranges[-1][1] == start:
            start, _ = ranges.pop()
        ranges.append((start, end))

    checked_to = 0
    for _, crc in BLOCK_SUMS.iter_unpack(_sums(agent, spool, block, min(present, size))):
        if checked_to + block > size:
            break
        if crc != zlib.crc32(read_at(payload, checked_to, block)):
            add(checked_to, checked_to + block)
        checked_to += block
    if checked_to < size:
        add(checked_to, size)
    return ranges


def _fill(agent: Agent, spool: str, payload: IO[bytes], size: int, on_progress: OnProgress) -> None:
    ranges = _missing_ranges(agent, spool, payload, size)
    total, done = sum(end - start for start, end in ranges), 0

    def write(at: int, length: int) -> AgentRequest:
        return AgentRequest(Op.WRITE, pack(at, read_at(payload, at, length)), 9)

    def written(request: AgentRequest, reply: Reply) -> None:
        nonlocal done
        checked(reply, "store the upload")
        done += len(request.payload) - 4
        on_progress(done, total)

    agent.each_block(ranges, write, written)


def _spool(agent: Agent, folder: str, payload: IO[bytes], size: int, sha256: bytes, on_progress: OnProgress) -> str:
    """Uploads a payload and returns its path. That is named after its hash, so that a later upload can resume."""
    spool = f"{folder}/{sha256.hex()[:16]}"
    try:
        _fill(agent, spool, payload, size, on_progress)
    except BoardError:
        if not agent.link.failure:
            agent.remove([spool])
        raise
    return spool


def _spool_patch(agent: Agent, folder: str, file: HostFile, path: str, basis: int, on_progress: OnProgress) -> str:
    """Uploads a patch against the first `basis` bytes of the board's file at `path`, and returns the patch's path."""
    block = block_size(file.size)
    with naming(tempfile.gettempdir()), file.path.open("rb") as source, tempfile.TemporaryFile() as patch:
        write_patch(source, file.size, _sums(agent, path, block, basis), block, patch)
        patch.seek(0)
        sha256 = hashlib.file_digest(patch, "sha256").digest()
        return _spool(agent, folder, patch, patch.tell(), sha256, on_progress)


def upload(
    agent: Agent, file: HostFile, path: str, *, old_size: int, spool_folder: str, on_progress: OnProgress
) -> None:
    """Replaces `path`, whose present contents are `old_size` bytes long. It changes whole or not at all."""
    for basis in (min(old_size, 2 * file.size), 0):
        if agent.link.rate:
            spool, draft = _spool_patch(agent, spool_folder, file, path, basis, on_progress), f"{spool_folder}/draft"
        else:
            with file.path.open("rb") as source:
                spool, draft = _spool(agent, spool_folder, source, file.size, file.sha256, on_progress), ""
        reply = agent.call(Op.INSTALL, spool, draft, path, file.mode, file.sha256, work_bytes=2 * file.size)
        if reply.errno != errno.EBADMSG:
            checked(reply, f"install {path}")
            return
        if HostFile.of(file.path) != file:
            raise InputError(f"{file.path} has changed since the job began.", "Leave it alone while devprof runs.")
    raise BoardError(
        f"{path} arrived damaged twice, although every block was sound.", "Check the board's memory and storage."
    )


def _keeps_changing(path: str) -> BoardError:
    return BoardError(
        f"{path} keeps changing while it is fetched.", "Check for a process that the program left behind."
    )


def download(agent: Agent, path: str, limit: int, known: bytes = b"") -> bytes | None:
    """The first `limit` bytes of a file that no longer changes. `known` is a start that was fetched earlier."""
    for _ in range(_DOWNLOAD_ATTEMPTS):
        rest = agent.read(path, limit, len(known))
        if rest is None:
            return None
        data = known + rest
        whole = agent.digests({path: len(data)})[path]
        if whole and (whole[0] > limit or whole[1] == hashlib.sha256(data).digest()):
            return data
        known = b""
    raise _keeps_changing(path)


def download_to(agent: Agent, path: str, size: int, destination: Path) -> None:
    """Copies a file of `size` bytes that no longer changes."""
    for _ in range(_DOWNLOAD_ATTEMPTS):
        sha256 = hashlib.sha256()
        if agent.select(path) is None:
            raise BoardError(f"The board cannot read {path}.", "Check the login's rights.")
        with writing(destination) as copy:
            for start in range(0, size, _DOWNLOAD_CHUNK_BYTES):
                chunk = agent.read_selected(start, min(size, start + _DOWNLOAD_CHUNK_BYTES))
                sha256.update(chunk)
                copy.write(chunk)
        if agent.digests({path: size})[path] == (size, sha256.digest()):
            return
    raise _keeps_changing(path)
