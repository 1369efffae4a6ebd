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
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from devprof.base import debug_log
from devprof.base.deadline import POLL_SECONDS, Deadline, check_interrupt, set_stop_event
from devprof.base.text import decode_output
from devprof.board.agent import frames
from devprof.board.transport.shell import Channel
from devprof.errors import DevprofError, LinkLost
from devprof.model import Code

SILENCE_SECONDS = 15.0
_HEARTBEAT_SECONDS = 2.0
_MOST_LOSSES_IN_A_ROW = 100
_CONSOLE_KEPT = 1 << 16
_PANIC_SECONDS = 3
_SHARED_WRITE_BYTES = 1024
_SMALLEST_BLOCK, _LARGEST_SLOW_BLOCK, _FAST_BLOCK = 128, 2048, 32768
# A reply has its request's number, with the top bit set. Number 0 is the agent's notification.
_NUMBER_BITS = 0x7FFF
_NOTIFICATION = b"\0\x80"
_REBOOT = re.compile(
    rb"\n\r?(U-Boot (SPL )?20\d\d|(\[[ \d.]+\] )?(Booting Linux|Linux version \d|reboot: Restarting))[^\n]*\n"
)
_PANIC = re.compile(rb"Kernel panic[^\r\n]{0,160}")


class _LinkOp(enum.IntEnum):
    """The one operation that the link sends by itself."""

    PING = 0


class AgentRequest(NamedTuple):
    """An operation for the agent. `reply_bytes` and `seconds` say how long its reply may take.

    `key` and `length` are the caller's own, by which it knows a request that comes back to it.
    """

    operation: enum.IntEnum
    payload: bytes = b""
    reply_bytes: int = 32
    seconds: float = 0
    key: int = 0
    length: int = 0


class Reply(NamedTuple):
    """The agent's answer. `errno` is 0 on success."""

    errno: int
    data: bytes


OnReply = Callable[[AgentRequest, Reply], None]

# Sent when nothing comes, for the sake of any reply at all. No caller hears of it.
_PING = AgentRequest(_LinkOp.PING, reply_bytes=9)


class _Sent(NamedTuple):
    """A request under way. `size` is the bytes that it and its reply put on the line."""

    number: int
    request: AgentRequest
    size: int


class _InFlight:
    """The unanswered requests of one stream, oldest first."""

    def __init__(self, rate: float | None, stall_seconds: float) -> None:
        self._silence_seconds = SILENCE_SECONDS + stall_seconds
        self.pending: deque[_Sent] = deque()
        # The pings that have been sent since the last reply.
        self.pings = 0
        self._rate = rate
        self._reply_deadline: Deadline | None = None
        self._window = min(max(5000, rate * 0.4), 16_000) if rate else 150_000

    @property
    def _size(self) -> int:
        return sum(sent.size for sent in self.pending)

    @property
    def has_room(self) -> bool:
        return not self.pings and self._size < self._window

    @property
    def quiet_seconds(self) -> float:
        """The seconds of silence after which a ping is due."""
        travel = self._size / self._rate if self._rate else 2
        return min(0.1 * 2.0**self.pings, 1.5) + travel

    def reply_deadline(self) -> Deadline:
        """Returns the deadline at which the board counts as dead. It runs from the first wait after a reply."""
        if self._reply_deadline is None:
            rate = self._rate or 50_000
            allowance = sum(sent.request.seconds + sent.size / rate for sent in self.pending)
            self._reply_deadline = Deadline(self._silence_seconds + allowance)
        return self._reply_deadline

    def take_through(self, number: int) -> Iterator[_Sent]:
        """Removes and yields the caller's requests up to the one with `number`, if that is under way."""
        while any(sent.number == number for sent in self.pending):
            sent = self.pending.popleft()
            self._reply_deadline, self.pings = None, 0
            if sent.request is not _PING:
                yield sent
        if not self.pings and all(sent.request is _PING for sent in self.pending):
            self.pending.clear()


def _log_reply(sent: _Sent, reply: Reply) -> None:
    if debug_log.is_on():
        outcome = errno.errorcode.get(reply.errno, reply.errno) or "ok"
        name = sent.request.operation.name
        debug_log.log_event("agent < %s #%d, %s, %d bytes", name, sent.number, outcome, len(reply.data))


def _log_other(other: bytes) -> None:
    if debug_log.is_on():
        debug_log.log_event("agent < %d bytes that are no valid frame", len(other))
        for line in frames.console_lines(other):
            debug_log.log_bytes("console <", line)


class Link:
    """The host's end of the line to an agent. `rate` is in bytes a second, or None for a fast and reliable line."""

    def __init__(self, channel: Channel, rate: float | None) -> None:
        self.channel, self.rate = channel, rate
        self.block_bytes = _LARGEST_SLOW_BLOCK if rate else _FAST_BLOCK
        self.bytes_written = 0
        # Everything on the line that was no frame, such as kernel messages.
        self.console = b""
        self.failure: LinkLost | None = None
        # How much longer than usual the board may be silent, for now.
        self.stall_seconds = 0.0
        self._decoder = frames.Decoder()
        self._inbox: deque[bytes] = deque()
        self._number = random.randrange(1, _NUMBER_BITS)
        self._lock = threading.RLock()
        self._last_heard = time.monotonic()
        self._losses = self._clean_bytes = 0
        self._panic: bytes | None = None
        self._closed = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_alive, daemon=True)
        self._heartbeat.start()

    def _keep_alive(self) -> None:
        """Pings while the link is idle, as during a build. The agent ends by itself when the host falls silent."""
        set_stop_event(self._closed)
        while not self._closed.wait(_HEARTBEAT_SECONDS / 2) and not self.failure:
            if time.monotonic() - self._last_heard > _HEARTBEAT_SECONDS and self._lock.acquire(blocking=False):
                try:
                    with contextlib.suppress(DevprofError, KeyboardInterrupt):
                        self.call(AgentRequest(_LinkOp.PING))
                finally:
                    self._lock.release()

    def stop(self) -> None:
        """Stops the heartbeat, and returns once none is under way, so that the channel can be closed."""
        self._closed.set()
        self._heartbeat.join()

    def _next_number(self) -> int:
        self._number = self._number % _NUMBER_BITS + 1
        return self._number

    def _frame(self, request: AgentRequest, number: int) -> tuple[bytes, _Sent]:
        frame = frames.encode(number.to_bytes(2, "little") + bytes([request.operation]) + request.payload)
        debug_log.log_event("agent > %s #%d, %d bytes", request.operation.name, number, len(request.payload))
        return frame, _Sent(number, request, len(frame) + request.reply_bytes)

    def _write(self, data: bytes) -> None:
        if data:
            self.channel.write(data)
            self.bytes_written += len(data)

    def _send(self, request: AgentRequest, number: int) -> _Sent:
        frame, sent = self._frame(request, number)
        self._write(frame)
        return sent

    def _receive(self, seconds: float) -> bool:
        """Reads from the channel once, and returns whether any bytes came."""
        check_interrupt()
        data = self.channel.read(min(seconds, POLL_SECONDS))
        valid, other = self._decoder.feed(data)
        for frame in valid:
            if frame[1] & 0x80:  # not an echo of a request
                self._inbox.append(frame)
                self._last_heard, self._panic = time.monotonic(), None
        if other:
            self._watch_console(other)
        return bool(data)

    def _watch_console(self, other: bytes) -> None:
        """Keeps what was no frame, and looks there for the end of the board or its agent."""
        _log_other(other)
        recent = self.console[-200:] + other
        self.console = (self.console + other)[-_CONSOLE_KEPT:]
        panic = _PANIC.search(recent)
        if _REBOOT.search(recent) and not self._panic and not panic:
            raise LinkLost("The board rebooted.", "Check its power supply and its watchdog.", Code.BOARD_REBOOTED)
        if b"\ndevprof-agent-gone" in recent:
            raise LinkLost("devprof's agent on the board has ended.", "Try again.")
        if panic:
            self._panic = panic[0]

    def _check_alive(self, reply_deadline: Deadline) -> None:
        if self._panic and time.monotonic() - self._last_heard > _PANIC_SECONDS:
            message = f"The board's kernel has stopped: {decode_output(self._panic)}"
            hint = "Power-cycle the board; console.txt in the run folder has its last words."
            raise LinkLost(message, hint, Code.KERNEL_PANIC)
        if reply_deadline.passed:
            raise LinkLost(f"The board has not answered for {reply_deadline.seconds:.0f} s.")

    def _await_frame(self, flight: _InFlight) -> bool:
        """Waits for a frame. Returns False once the line has been quiet, or busy with other things, for too long."""
        reply_deadline, quiet = flight.reply_deadline(), flight.quiet_seconds
        timer, longest = Deadline(quiet), Deadline(quiet + 2)
        while not self._inbox:
            self._check_alive(reply_deadline)
            if timer.passed or longest.passed:
                return False
            if self._receive(timer.slice):
                timer = Deadline(quiet)
        return True

    def _count_loss(self, sent: _Sent) -> None:
        """Counts a lost request, and gives a slow line smaller blocks."""
        debug_log.log_event("agent: %s #%d or its reply was lost", sent.request.operation.name, sent.number)
        self._losses += 1
        if self._losses > _MOST_LOSSES_IN_A_ROW:
            hint = "Check the cable, or lower the baud rate."
            raise LinkLost("The line damages nearly everything that is sent.", hint)
        self._clean_bytes = 0
        if self.rate:
            self.block_bytes = max(_SMALLEST_BLOCK, self.block_bytes * 3 // 4)

    def _count_success(self, sent: _Sent) -> None:
        """Counts an answered request, and gives a slow line larger blocks after a clean stretch."""
        self._losses = 0
        self._clean_bytes += sent.size
        if self.rate and self._clean_bytes > 8 * self.block_bytes:
            self.block_bytes = min(_LARGEST_SLOW_BLOCK, self.block_bytes * 3 // 2)
            self._clean_bytes = 0

    def stream(
        self, requests: Iterable[AgentRequest], on_reply: OnReply, number: int | None = None
    ) -> list[AgentRequest]:
        """Sends without waiting for each reply, and returns the requests that got none."""
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                return self._stream(iter(requests), on_reply, number)
            except LinkLost as error:
                self.failure = error
                raise

    def _stream(self, waiting: Iterator[AgentRequest], on_reply: OnReply, number: int | None) -> list[AgentRequest]:
        flight = _InFlight(self.rate, self.stall_seconds)
        lost: list[AgentRequest] = []
        while True:
            self._fill_window(flight, waiting, number)
            if not flight.pending:
                return lost
            if self._await_frame(flight):
                lost += self._take_reply(flight, on_reply)
            else:
                flight.pings += 1
                flight.pending.append(self._send(_PING, self._next_number()))

    def _fill_window(self, flight: _InFlight, waiting: Iterator[AgentRequest], number: int | None) -> None:
        """Sends requests until the window is full.

        Short requests share a write, since each packet costs an SSH server as much as a long one.
        """
        unwritten = b""
        while flight.has_room and (request := next(waiting, None)):
            frame, sent = self._frame(request, number or self._next_number())
            flight.pending.append(sent)
            unwritten += frame
            if len(unwritten) >= _SHARED_WRITE_BYTES:
                self._write(unwritten)
                unwritten = b""
        self._write(unwritten)

    def _take_reply(self, flight: _InFlight, on_reply: OnReply) -> list[AgentRequest]:
        """Hands on the next reply, and returns the earlier requests, which it shows to be lost."""
        frame = self._inbox.popleft()
        answered = int.from_bytes(frame[:2], "little") & _NUMBER_BITS
        lost = []
        for sent in flight.take_through(answered):
            if sent.number == answered:
                self._count_success(sent)
                reply = Reply(frame[2], frame[3:])
                _log_reply(sent, reply)
                on_reply(sent.request, reply)
            else:
                self._count_loss(sent)
                lost.append(sent.request)
        return lost

    def call(self, request: AgentRequest) -> Reply:
        """Has a request carried out exactly once, and returns its reply. The agent knows a repeat by its number."""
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
        """Sends several requests in one round trip, and returns their replies.

        Each must be safe to repeat, in any order.
        """
        replies: dict[int, Reply] = {}

        def keep(request: AgentRequest, reply: Reply) -> None:
            replies[request.key] = reply

        waiting = [request._replace(key=index) for index, request in enumerate(requests)]
        while waiting:
            waiting = self.stream(waiting, keep)
        return [replies[index] for index in range(len(requests))]

    def wait_for_notification(self, seconds: float) -> None:
        """Waits for `seconds`, or until the agent says, unasked, that its program has ended."""
        deadline = Deadline(seconds)
        with self._lock:
            try:
                while not deadline.passed and not any(frame.startswith(_NOTIFICATION) for frame in self._inbox):
                    self._receive(deadline.slice)
            except LinkLost as error:
                self.failure = error
                raise
            self._inbox.clear()
