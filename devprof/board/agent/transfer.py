"""Moves files to and from a board, checked by block and by whole-file hash."""

import errno
import hashlib
import struct
import zlib
from collections.abc import Callable

from devprof.board.agent.client import Agent, Op, checked, pack
from devprof.board.agent.link import Reply, Request
from devprof.board.agent.patch import Sums, block_size, make_patch
from devprof.errors import BoardError

OnProgress = Callable[[int, int], None]


def _sums(agent: Agent, path: str, block: int, size: int) -> Sums:
    each = max(1, agent.link.block_bytes // 8)
    firsts = range(0, size // block, each)
    requests = [Request(Op.SUMS, pack(path, block, first, each), 8 * each, each * block / 1e6) for first in firsts]
    data = b"".join(reply.data for reply in agent.link.calls(requests))
    return list(struct.iter_unpack("<II", data[: len(data) // 8 * 8]))


def _fill(agent: Agent, spool: str, payload: bytes, on_progress: OnProgress) -> None:
    """Sends the blocks of `payload` that an interrupted upload has not left in `spool` already."""
    present, _ = agent.select(spool, writable=True) or (0, b"")
    block = block_size(len(payload))
    held = _sums(agent, spool, block, min(present, len(payload)))
    ranges: list[tuple[int, int]] = []
    for index, start in enumerate(range(0, len(payload), block)):
        end = min(start + block, len(payload))
        if index >= len(held) or held[index][1] != zlib.crc32(payload[start:end]):
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, end))
    total, done = sum(end - start for start, end in ranges), 0

    def written(request: Request, reply: Reply) -> None:
        nonlocal done
        checked(reply, "store the upload")
        done += len(request.payload) - 4
        on_progress(done, total)

    agent.each_block(ranges, lambda at, length: Request(Op.WRITE, pack(at, payload[at : at + length]), 9), written)


def upload(
    agent: Agent, path: str, data: bytes, *, mode: int, old_size: int, spool_folder: str, on_progress: OnProgress
) -> None:
    """Replaces `path`, whose present contents are `old_size` bytes long. It changes whole or not at all."""
    digest = hashlib.sha256(data).digest()
    for basis in (min(old_size, 2 * len(data)), 0):
        payload, draft = data, ""
        if agent.link.rate:
            block = block_size(len(data))
            payload, draft = make_patch(data, _sums(agent, path, block, basis), block), f"{spool_folder}/draft"
        spool = f"{spool_folder}/{(hashlib.sha256(payload).digest() if draft else digest).hex()[:16]}"
        try:
            _fill(agent, spool, payload, on_progress)
        except BoardError:
            if not agent.link.failure:
                agent.remove([spool])
            raise
        reply = agent.call(Op.INSTALL, spool, draft, path, mode, digest, work_bytes=2 * len(data))
        if reply.errno != errno.EBADMSG:
            checked(reply, f"install {path}")
            return
    raise BoardError(
        f"{path} arrived damaged twice, although every block was sound.", "Check the board's memory and storage."
    )


def download(agent: Agent, path: str, limit: int, known: bytes = b"") -> bytes | None:
    """The first `limit` bytes of a file that no longer changes. `known` is a start that was fetched earlier."""
    for start in (known, b"", b""):
        rest = agent.read(path, limit, len(start))
        if rest is None:
            return None
        data = start + rest
        whole = agent.digests({path: len(data)})[path]
        if whole and (whole[0] > limit or whole[1] == hashlib.sha256(data).digest()):
            return data
    raise BoardError(f"{path} keeps changing while it is fetched.", "Check for a process that the program left behind.")
