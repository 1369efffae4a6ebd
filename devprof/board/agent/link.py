"""Requests and replies over a channel that may lose or damage them.

The line keeps its order, so a reply shows that every earlier request still unanswered is lost.
When nothing comes, a ping forces such a reply. Data is therefore never sent twice by mistake,
and never sent at all to a board whose agent has stopped answering.
"""

import contextlib
import enum
import errno
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from devprof.base import debug_log
from devprof.base.deadline import POLL_SECONDS, Deadline, check_interrupt, obey
from devprof.base.text import decode_output
from devprof.board.agent import frames
from devprof.board.transport.shell import Channel
from devprof.errors import DevprofError, LinkLost

SILENCE_SECONDS = 15.0
_HEARTBEAT_SECONDS = 2.0
_MOST_LOSSES_IN_A_ROW = 100
_CONSOLE_KEPT = 1 << 16
_REBOOT = re.compile(
    rb"\n\r?(U-Boot (SPL )?20\d\d|(\[[ \d.]+\] )?(Booting Linux|Linux version \d|reboot: Restarting))[^\n]*\n"
)
_PANIC = re.compile(rb"Kernel panic[^\r\n]{0,160}")


class _LinkOp(enum.IntEnum):
    """The one operation that the link sends by itself."""

    PING = 0


class AgentRequest(NamedTuple):
    """`reply_bytes` and `seconds` say how long a reply may take. `key` is the caller's own."""

    operation: enum.IntEnum
    payload: bytes = b""
    reply_bytes: int = 32
    seconds: float = 0
    key: int = 0


class Reply(NamedTuple):
    errno: int
    data: bytes


class _Sent(NamedTuple):
    number: int
    request: AgentRequest
    size: int


def _log_reply(sent: _Sent, reply: Reply) -> None:
    if debug_log.is_on():
        outcome = errno.errorcode.get(reply.errno, reply.errno) or "ok"
        name = sent.request.operation.name
        debug_log.log_event("agent < %s #%d, %s, %d bytes", name, sent.number, outcome, len(reply.data))


def _log_other(other: bytes) -> None:
    if debug_log.is_on():
        debug_log.log_event("agent < %d bytes that are no sound frame", len(other))
        for line in frames.console_lines(other):
            debug_log.log_bytes("console <", line)


class Link:
    def __init__(self, channel: Channel, rate: float | None) -> None:
        self.channel, self.rate = channel, rate
        self.block_bytes = 2048 if rate else 32768
        self.bytes_written = 0
        # Everything on the line that was no frame, such as kernel messages.
        self.console = b""
        self.failure: LinkLost | None = None
        self._decoder = frames.Decoder()
        self._inbox: deque[bytes] = deque()
        self._number = random.randrange(1, 0x7FFF)
        self._lock = threading.RLock()
        self._last_heard = time.monotonic()
        self._losses = self._clean_bytes = 0
        self._panic: bytes | None = None
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._keep_alive, daemon=True)
        self._heart.start()

    def _keep_alive(self) -> None:
        """The agent ends by itself when the host falls silent, as it may during a build."""
        obey(self._closed)
        while not self._closed.wait(_HEARTBEAT_SECONDS / 2) and not self.failure:
            if time.monotonic() - self._last_heard > _HEARTBEAT_SECONDS and self._lock.acquire(blocking=False):
                try:
                    with contextlib.suppress(DevprofError, KeyboardInterrupt):
                        self.call(AgentRequest(_LinkOp.PING))
                finally:
                    self._lock.release()

    def stop(self) -> None:
        """Returns once no heartbeat is under way, so that the channel can be closed."""
        self._closed.set()
        self._heart.join()

    def _next_number(self) -> int:
        self._number = self._number % 0x7FFF + 1
        return self._number

    def _send(self, request: AgentRequest, number: int) -> _Sent:
        frame = frames.encode(number.to_bytes(2, "little") + bytes([request.operation]) + request.payload)
        debug_log.log_event("agent > %s #%d, %d bytes", request.operation.name, number, len(request.payload))
        self.channel.write(frame)
        self.bytes_written += len(frame)
        return _Sent(number, request, len(frame) + request.reply_bytes)

    def _receive(self, seconds: float) -> bool:
        """Whether any bytes came."""
        check_interrupt()
        data = self.channel.read(min(seconds, POLL_SECONDS))
        sound, other = self._decoder.feed(data)
        for frame in sound:
            if frame[1] & 0x80:  # not an echo of a request
                self._inbox.append(frame)
                self._last_heard, self._panic = time.monotonic(), None
        if other:
            _log_other(other)
            recent = self.console[-200:] + other
            self.console = (self.console + other)[-_CONSOLE_KEPT:]
            if _REBOOT.search(recent) and not self._panic and not _PANIC.search(recent):
                raise LinkLost("The board rebooted.", "Check its power supply and its watchdog.", "board-rebooted")
            if b"\ndevprof-agent-gone" in recent:
                raise LinkLost("devprof's agent on the board has ended.", "Try again.")
            if match := _PANIC.search(recent):
                self._panic = match[0]
        return bool(data)

    def _await_frame(self, pending: deque[_Sent], pings: int, patience: Deadline) -> bool:
        travel = sum(sent.size for sent in pending) / self.rate if self.rate else 2
        quiet = min(0.1 * 2**pings, 1.5) + travel
        timer, longest = Deadline(quiet), Deadline(quiet + 2)
        while not self._inbox:
            if self._panic and time.monotonic() - self._last_heard > 3:
                message = f"The board's kernel has stopped: {decode_output(self._panic)}"
                raise LinkLost(
                    message, "Power-cycle the board; console.txt in the run folder has its last words.", "kernel-panic"
                )
            if patience.passed:
                raise LinkLost(f"The board has not answered for {patience.seconds:.0f} s.")
            if timer.passed or longest.passed:
                return False
            if self._receive(timer.slice):
                timer = Deadline(quiet)
        return True

    def _adapt(self, sent: _Sent, *, lost: bool) -> None:
        """Smaller blocks after a loss, larger ones after a clean stretch."""
        self._losses = self._losses + 1 if lost else 0
        if self._losses > _MOST_LOSSES_IN_A_ROW:
            raise LinkLost(
                "The line damages nearly everything that is sent.", "Check the cable, or lower the baud rate."
            )
        self._clean_bytes = 0 if lost else self._clean_bytes + sent.size
        if self.rate and lost:
            self.block_bytes = max(128, self.block_bytes * 3 // 4)
        elif self.rate and self._clean_bytes > 8 * self.block_bytes:
            self.block_bytes, self._clean_bytes = min(2048, self.block_bytes * 3 // 2), 0

    def stream(
        self,
        requests: Iterable[AgentRequest],
        on_reply: Callable[[AgentRequest, Reply], None],
        number: int | None = None,
    ) -> list[AgentRequest]:
        """Sends without waiting for each reply, and returns the requests that got none."""
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                return self._stream(requests, on_reply, number)
            except LinkLost as error:
                self.failure = error
                raise

    def _stream(
        self, requests: Iterable[AgentRequest], on_reply: Callable[[AgentRequest, Reply], None], number: int | None
    ) -> list[AgentRequest]:
        waiting, pending, lost, pings = iter(requests), deque[_Sent](), list[AgentRequest](), 0
        window = min(max(5000, self.rate * 0.4), 16_000) if self.rate else 150_000
        patience = None
        while True:
            while not pings and sum(sent.size for sent in pending) < window and (request := next(waiting, None)):
                pending.append(self._send(request, number or self._next_number()))
            if not pending:
                return lost
            allowance = sum(sent.request.seconds + sent.size / (self.rate or 50_000) for sent in pending)
            patience = patience or Deadline(SILENCE_SECONDS + allowance)
            if not self._await_frame(pending, pings, patience):
                pings += 1
                pending.append(self._send(AgentRequest(_LinkOp.PING, key=-1, reply_bytes=9), self._next_number()))
                continue
            frame = self._inbox.popleft()
            answered = int.from_bytes(frame[:2], "little") & 0x7FFF
            while any(sent.number == answered for sent in pending):
                sent, patience, pings = pending.popleft(), None, 0
                if sent.request.key < 0:
                    continue
                self._adapt(sent, lost=sent.number != answered)
                if sent.number == answered:
                    reply = Reply(frame[2], frame[3:])
                    _log_reply(sent, reply)
                    on_reply(sent.request, reply)
                else:
                    debug_log.log_event("agent: %s #%d or its reply was lost", sent.request.operation.name, sent.number)
                    lost.append(sent.request)
            if all(sent.request.key < 0 for sent in pending) and not pings:
                pending.clear()

    def call(self, request: AgentRequest) -> Reply:
        """Carried out exactly once: the agent knows a repeated request by its number."""
        replies: list[Reply] = []
        with self._lock:
            number = self._next_number()
            while self.stream([request], lambda _, reply: replies.append(reply), number):
                continue
        return replies[0]

    def send_and_forget(self, request: AgentRequest) -> None:
        with self._lock:
            self._send(request, self._next_number())

    def calls(self, requests: list[AgentRequest]) -> list[Reply]:
        """Several requests in one round trip. Each must be safe to repeat, in any order."""
        replies: dict[int, Reply] = {}
        waiting = [request._replace(key=index) for index, request in enumerate(requests)]
        while waiting:
            waiting = self.stream(waiting, lambda request, reply: replies.__setitem__(request.key, reply))
        return [replies[index] for index in range(len(requests))]

    def wait_for_news(self, seconds: float) -> None:
        """Returns early if the agent says, unasked, that its program has ended."""
        deadline = Deadline(seconds)
        with self._lock:
            try:
                while not deadline.passed and not any(frame[:2] == b"\0\x80" for frame in self._inbox):
                    self._receive(deadline.slice)
            except LinkLost as error:
                self.failure = error
                raise
            self._inbox.clear()
