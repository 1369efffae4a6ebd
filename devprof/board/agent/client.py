"""The agent's operations, as methods. `firmware_hooks/agent/` is the other end."""

import contextlib
import enum
import errno
import io
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from devprof.base.debug_log import conceal
from devprof.base.ranges import Range
from devprof.base.text import decode_output
from devprof.board.agent.link import AgentRequest, Link, OnReply, Reply
from devprof.board.transport.shell import Channel
from devprof.errors import BoardError, DevprofError, DiskFull, InputError

FOLDER = 0xFFFFFFFF
_MOST_ENTRIES = 100_000
_MOST_READ = 1 << 20
_SHORT_FILE = 4096
_TMPFS, _RAMFS = 0x01021994, 0x858458F6
_MOST_COMMAND_BYTES = 32_000
# The slowest that a board is expected to hash or unpack.
_BYTES_A_SECOND = 200_000
# A run of a value that a frame leaves unescaped. Masking shorter ones, such as a count of threads, would shred the log.
_VALUE_PART = re.compile(r"[^=#\x00-\x1f\x7f]{4,}")


class Op(enum.IntEnum):
    """The agent's operations, in the order of its own list."""

    HELLO = 1
    QUIT = enum.auto()
    DIGEST = enum.auto()
    SUMS = enum.auto()
    READ = enum.auto()
    WRITE = enum.auto()
    INSTALL = enum.auto()
    LIST = enum.auto()
    REMOVE = enum.auto()
    SELECT = enum.auto()
    SPACE = enum.auto()
    LOCK = enum.auto()
    FIELD = enum.auto()
    LOG = enum.auto()
    SPAWN = enum.auto()
    STATUS = enum.auto()
    KILL = enum.auto()
    STRAYS = enum.auto()
    STOP = enum.auto()
    FIND = enum.auto()
    MOVE = enum.auto()
    SYMLINK = enum.auto()


class Space(NamedTuple):
    """A file system on the board. `free_bytes` is None if it has no limit of its own."""

    in_ram: bool
    free_bytes: int | None


class Monitoring(NamedTuple):
    """How the agent's monitor follows a job. With no `folder` for its records there is no monitor.

    At the time limit a job has `grace_seconds` between SIGTERM and SIGKILL; with 0 it gets SIGKILL at once. A process
    that is `attached` to is watched in place of a program, and gets no signal.
    """

    folder: str = ""
    grace_seconds: float = 0
    attached: int = 0
    emulated: bool = False


class JobStatus(NamedTuple):
    """The state of the program that the agent started last.

    `lost_keywords` has a bit for each keyword with which not all lines of the output were kept.
    """

    running: bool
    timed_out: bool
    write_errno: int
    output_bytes: int
    lost_keywords: int
    pid: int
    done: bool
    wait_status: int
    exec_errno: int
    max_rss_kib: int
    microseconds: int


def _packed(value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return struct.pack("<I", value)
    if isinstance(value, str):
        return os.fsencode(value) + b"\0"
    return value


def pack(*values: int | str | bytes) -> bytes:
    """Builds a payload: numbers in 32 bits, strings ended by a NUL, and bytes as they are."""
    return b"".join(map(_packed, values))


def unpack(layout: str, data: bytes) -> tuple[Any, ...]:
    if len(data) < struct.calcsize(layout):
        raise BoardError(
            "The agent on the board gave a reply that makes no sense.", "Empty the work folder on the board."
        )
    return struct.unpack_from(layout, data)


def checked(reply: Reply, doing: str) -> bytes:
    """Returns the reply's data, or raises an error that says that the board cannot do `doing`."""
    if reply.errno in (errno.ENOSPC, errno.EDQUOT):
        raise DiskFull(
            f"The board's disk is full: cannot {doing}.",
            "Free some space, or set work_root.",
        )
    if reply.errno:
        raise BoardError(
            f"The board cannot {doing}: {os.strerror(reply.errno)}.", "Check the work folder and the login's rights."
        )
    return reply.data


def _listed(data: bytes) -> Iterator[tuple[str, int]]:
    """The names and sizes in a reply to LIST, but for names that would lead out of the folder."""
    while len(data) > 4:
        name, _, rest = data[4:].partition(b"\0")
        if name not in (b"", b".", b"..") and b"/" not in name:
            yield os.fsdecode(name), unpack("<I", data)[0]
        data = rest


def _is_full(listing: bytes, room: int) -> bool:
    return len(listing) + 3 >= room


def _conceal_values(variables: Mapping[str, str]) -> None:
    """Keeps the values of variables out of the debug log, since a board may print or echo one on its console."""
    for value in variables.values():
        for part in _VALUE_PART.findall(value):
            conceal(part)


class Agent:
    """A running agent on a board. `rate` is that of a slow line, in bytes a second."""

    def __init__(self, channel: Channel, rate: float | None) -> None:
        self.link = Link(channel, rate)
        # A killed devprof closes an SSH connection, but says nothing on a serial line.
        idle_ms = 12_000 if rate else 120_000
        try:
            self.page_bytes, self.cores = map(int, unpack("<II", self.call(Op.HELLO, idle_ms).data))
        except BaseException:
            self.link.stop()
            channel.close()
            raise

    def call(self, operation: Op, *values: int | str | bytes, reply_bytes: int = 32, work_bytes: int = 0) -> Reply:
        return self.link.call(AgentRequest(operation, pack(*values), reply_bytes, work_bytes / _BYTES_A_SECOND))

    def close(self) -> None:
        """Ends the agent and all that it started, which frees the board's lock."""
        self.link.stop()
        with contextlib.closing(self.link.channel), contextlib.suppress(DevprofError):
            self.kill_all()
            # No reply is awaited, since the agent could not repeat it. Closing the channel ends it in any case.
            self.link.send_and_forget(AgentRequest(Op.QUIT))

    # ---- files

    def digests(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, bytes] | None]:
        """The size and SHA-256 of each file; `sizes` are the expected ones."""
        requests = [AgentRequest(Op.DIGEST, pack(path), 44, size / _BYTES_A_SECOND) for path, size in sizes.items()]
        found: dict[str, tuple[int, bytes] | None] = dict.fromkeys(sizes)
        for path, reply in zip(sizes, self.link.calls(requests), strict=True):
            if not reply.errno:
                size, digest = unpack("<I32s", reply.data)
                found[path] = size, digest
        return found

    def select(self, path: str, *, writable: bool = False, wanted: int = 0) -> tuple[int, bytes] | None:
        """Chooses the file for `read_selected` and for writes. Returns its size and first bytes."""
        reply = self.call(Op.SELECT, path, int(writable), wanted, reply_bytes=wanted + 16)
        if reply.errno and not writable:
            return None
        return unpack("<I", checked(reply, f"create {path}"))[0], reply.data[4:]

    def heads(self, paths: Sequence[str], wanted: int) -> list[tuple[int, bytes] | None]:
        """Returns the size and the first `wanted` bytes of each file, or None for one that cannot be opened.

        It takes one round trip. Which of the files is selected afterwards is not known.
        """
        replies = self.link.calls([AgentRequest(Op.SELECT, pack(path, 0, wanted), wanted + 16) for path in paths])
        return [None if reply.errno else (unpack("<I", reply.data)[0], reply.data[4:]) for reply in replies]

    def each_block(self, ranges: list[Range], make: Callable[[int, int], AgentRequest], on_done: OnReply) -> None:
        """Streams a request for each block of `ranges`; lost ones go again, in the size that now suits the line.

        `make` gets a block's start and length, which `on_done` finds in the request's `key` and `length`.
        """

        def requests(ranges: list[Range]) -> Iterator[AgentRequest]:
            for start, end in ranges:
                while start < end:
                    length = min(self.link.block_bytes, end - start)
                    yield make(start, length)._replace(key=start, length=length)
                    start += length

        while ranges:
            lost = self.link.stream(requests(ranges), on_done)
            ranges = [(request.key, request.key + request.length) for request in lost]

    def read_selected(self, start: int, end: int) -> bytes:
        blocks: dict[int, bytes] = {}

        def keep(request: AgentRequest, reply: Reply) -> None:
            blocks[request.key] = checked(reply, "read a file")[: request.reply_bytes]

        self.each_block([(start, end)], lambda at, length: AgentRequest(Op.READ, pack(at, length), length), keep)
        return b"".join(blocks[at] for at in sorted(blocks))

    def read(self, path: str, limit: int, start: int = 0) -> bytes | None:
        """The file from `start` up to offset `limit`; None if it cannot be opened."""
        selected = self.select(path, wanted=0 if start else min(limit, self.link.block_bytes))
        if selected is None:
            return None
        size, first = selected
        return first[:limit] + self.read_selected(start + len(first), min(size, limit))

    def text(self, path: str, limit: int = 1 << 16) -> str:
        return decode_output(self.read(path, limit) or b"")

    def texts(self, paths: Sequence[str], limit: int = 1 << 16) -> list[str]:
        """Returns the text of each file, which is empty if it cannot be opened. Short files share one round trip."""
        texts = []
        for path, found in zip(paths, self.heads(paths, min(limit, self.link.block_bytes, _SHORT_FILE)), strict=True):
            size, start = found or (0, b"")
            texts.append(decode_output(start) if len(start) >= min(size, limit) else self.text(path, limit))
        return texts

    def find(self, path: str, key: bytes) -> bytes | None:
        """Returns up to 16 bytes that follow `key` in a file, or None.

        The board searches; `key` has at most 256 bytes.
        """
        size, _ = self.select(path) or (0, b"")
        reply = self.call(Op.FIND, path, key, work_bytes=size)
        return None if reply.errno else reply.data

    def _entries_of_each(self, folders: Sequence[str]) -> list[dict[str, int]]:
        """Lists each folder. Those whose entries fit in one reply share one round trip."""
        room = min(self.link.block_bytes, _SHORT_FILE) - 64
        replies = self.link.calls([AgentRequest(Op.LIST, pack(folder, 0, room), room) for folder in folders])
        return [
            self.entries(folder) if _is_full(reply.data, room) else dict(_listed(reply.data))
            for folder, reply in zip(folders, replies, strict=True)
        ]

    def entries(self, folder: str) -> dict[str, int]:
        """Returns the size in bytes, or FOLDER, of each entry. A folder that does not exist has none."""
        entries: dict[str, int] = {}
        for _ in range(_MOST_ENTRIES):
            room, before = self.link.block_bytes - 64, len(entries)
            data = self.call(Op.LIST, folder, before, room, reply_bytes=room).data
            entries.update(_listed(data))
            if not _is_full(data, room) or len(entries) == before or len(entries) > _MOST_ENTRIES:
                break
        return entries

    def walk(self, folder: str, depth: int = 16) -> dict[str, int]:
        """Returns the size of everything below `folder`, by relative path, each folder after its contents."""
        found: dict[str, int] = {}
        level = [""]
        for _ in range(depth + 1):
            listings = self._entries_of_each([f"{folder}/{inner}".rstrip("/") for inner in level])
            below = {
                inner + name: size
                for inner, entries in zip(level, listings, strict=True)
                for name, size in entries.items()
            }
            found = below | found
            level = [f"{path}/" for path, size in below.items() if size == FOLDER]
            if not level or len(found) >= _MOST_ENTRIES:
                break
        return found

    def remove(self, paths: Sequence[str]) -> list[str]:
        """Removes files and whole folders, and returns the paths of those that are still there.

        Each must be gone before the link's deadline, so list a large folder's contents before it.
        """
        replies = self.link.calls([AgentRequest(Op.REMOVE, pack(path)) for path in paths])
        failed = [path for path, reply in zip(paths, replies, strict=True) if reply.errno]
        return [path for path in failed if self.call(Op.REMOVE, path).errno]

    def move(self, new_paths: Mapping[str, str]) -> None:
        """Gives each file its new path, if it can. The caller finds out by what is there afterwards."""
        self.link.calls([AgentRequest(Op.MOVE, pack(old, new)) for old, new in new_paths.items()])

    def make_symlinks(self, texts: Mapping[str, str]) -> None:
        """Makes a symbolic link with the given text at each path, in place of any file there."""
        replies = self.link.calls([AgentRequest(Op.SYMLINK, pack(text, path)) for path, text in texts.items()])
        for path, reply in zip(texts, replies, strict=True):
            checked(reply, f"make the link {path}")

    def supports_symlinks(self, folder: str) -> bool:
        """Says whether a folder's file system has symbolic links, which FAT has not. It leaves a trial link there."""
        return not self.call(Op.SYMLINK, "nothing", f"{folder}/trial").errno

    def lacks(self, path: str) -> bool:
        """Says whether there is nothing at a path. What the login may not read is not lacking."""
        return self.call(Op.SELECT, path, 0, 0).errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

    def space(self, path: str) -> Space:
        kind, block, blocks, free = unpack("<4Q", checked(self.call(Op.SPACE, path), f"examine {path}"))
        in_ram = (kind & 0xFFFFFFFF) in (_TMPFS, _RAMFS)
        if not blocks:  # as on ramfs
            return Space(in_ram, None)
        return Space(in_ram, block * free)

    # ---- the system

    def field(self, path: str, key: str) -> int | None:
        """The sum of the numbers after `key` in a file."""
        reply = self.call(Op.FIELD, path, key)
        if reply.errno:
            return None
        return int(unpack("<Q", reply.data)[0])

    def kernel_log(self, most_bytes: int = 16000) -> str:
        size = min(most_bytes, 1500) if self.link.rate else most_bytes
        return decode_output(self.call(Op.LOG, size, reply_bytes=size).data)

    def try_lock(self, path: str, holder: str) -> str | None:
        """Tries to take a lock. Returns None once it is ours, and else who has it."""
        reply = self.call(Op.LOCK, path, holder, reply_bytes=200)
        if reply.errno == errno.EAGAIN:
            return decode_output(reply.data)
        checked(reply, f"lock {path}")
        return None

    def strays(self) -> tuple[int, int]:
        """Returns how many processes the programs have left behind, and their anonymous memory in bytes."""
        count, anonymous = unpack("<QQ", self.call(Op.STRAYS).data)
        return count, anonymous

    # ---- the program

    def spawn(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        *,
        folder: str,
        output: str,
        seconds: float,
        trace_to: str = "",
        watch: Monitoring,
        keywords: Sequence[str] = (),
    ) -> None:
        _conceal_values(variables)
        assignments = [f"{name}={value}" for name, value in variables.items()]
        payload = pack(min(round(seconds * 1000), FOLDER), len(command), len(assignments))
        payload += pack(round(watch.grace_seconds * 1000), watch.attached, watch.emulated)
        payload += pack(output, "".join(f"{keyword}\n" for keyword in keywords), folder, trace_to, watch.folder)
        payload += pack(command[0], *command, *assignments)
        if len(payload) > _MOST_COMMAND_BYTES or len(command) > 1000 or len(assignments) > 500:
            raise InputError(
                "The program's arguments and environment are too long.", "Pass them in a file, with --file."
            )
        checked(self.call(Op.SPAWN, payload), "start the program")

    def status(self) -> JobStatus:
        return JobStatus(*unpack("<IIIQIIIIIIQ", self.call(Op.STATUS, reply_bytes=60).data))

    def stop(self) -> None:
        """Brings the program's time limit forward to now."""
        self.call(Op.STOP)

    def kill_all(self) -> None:
        self.call(Op.KILL)


class RemoteFile(io.RawIOBase):
    """The selected file as a stream that fetches only what is read."""

    def __init__(self, agent: Agent, size: int) -> None:
        self._agent, self._size, self._at = agent, size, 0
        self._block = 512 if agent.link.rate else 8192
        self._blocks: dict[int, bytes] = {}

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}
        self._at = max(0, origins[whence] + offset)
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        """Reads up to `size` bytes, and at most 1 MiB at a time."""
        if size is None or not 0 <= size < _MOST_READ:
            size = _MOST_READ
        end = min(self._size, self._at + size)
        first, skipped = divmod(self._at, self._block)
        numbers = range(first, (end + self._block - 1) // self._block)
        if missing := [number for number in numbers if number not in self._blocks]:
            self._fetch(missing[0], missing[-1])
        whole_blocks = b"".join(self._blocks[number] for number in numbers)
        data = whole_blocks[skipped : skipped + max(0, end - self._at)]
        self._at += len(data)
        return data

    def _fetch(self, first: int, last: int) -> None:
        """Fetches a run of blocks, by their numbers, in one stream."""
        data = self._agent.read_selected(first * self._block, min(self._size, (last + 1) * self._block))
        for number in range(first, last + 1):
            start = (number - first) * self._block
            self._blocks[number] = data[start : start + self._block]
