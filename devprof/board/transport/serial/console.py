"""A console as text: typing, and waiting for what comes back."""

import re
import time

from devprof.base.deadline import Deadline
from devprof.base.debug_log import StreamLog, log_event
from devprof.base.text import decode_output, strip_escapes
from devprof.board.transport.shell import MOST_REPLY, Channel

KERNEL_MESSAGE = re.compile(r"(?:<\d>)?\[ *\d+\.\d{3,}\](?:\[ *[TC]\d+\])? [^\n]*\n")
_LONGEST_ECHO_SECONDS = 60


class Console:
    """A serial line to a terminal, with what has come since the last typing. `rate` is in bytes a second."""

    def __init__(self, channel: Channel, rate: float) -> None:
        self.channel = channel
        self.rate = rate
        self._raw = b""
        self._sent_log = StreamLog("console >")
        self._received_log = StreamLog("console <")
        self._may_echo_password = False

    def type(self, text: str) -> None:
        """Forgets what has been received so far."""
        self._received_log.flush()
        self._sent_log.add(text.encode())
        self._sent_log.close()
        self._may_echo_password = False
        self._write(text)

    def type_password(self, password: str) -> None:
        """Types it as a line. The answer is not logged either: a damaged echo could not be recognised."""
        self._received_log.flush()
        log_event("console > (a password; neither it nor the answer is shown)")
        self._may_echo_password = True
        self._write(password + "\n")

    def _write(self, text: str) -> None:
        self._raw = b""
        self.channel.write(text.encode())

    def end_log(self) -> None:
        """Logs the last unfinished line."""
        self._received_log.close()

    @property
    def raw(self) -> bytes:
        return self._raw

    @property
    def text(self) -> str:
        """What has come since the last typing, without escape codes or kernel messages."""
        plain = strip_escapes(decode_output(self._raw)).replace("\r", "").replace("\0", "")
        return KERNEL_MESSAGE.sub("", plain)

    def listen(self, seconds: float) -> bool:
        """Whether anything arrived within `seconds`."""
        deadline = Deadline(seconds)
        while not (data := self.channel.read(deadline.slice)):
            self._received_log.flush()
            if deadline.passed:
                return False
        if not self._may_echo_password:
            self._received_log.add(data)
        self._raw = (self._raw + data)[-MOST_REPLY:]
        return True

    def settle(self, quiet: float, limit: float) -> None:
        """Listens until the line has been silent for `quiet` seconds, or for `limit` seconds in all."""
        deadline = Deadline(limit)
        while self.listen(min(quiet, deadline.remaining)) and not deadline.passed:
            continue

    def await_echo(self, length: int, quiet: float) -> None:
        """Waits for `length` characters of any kind, or for `quiet` seconds of silence."""
        limit = Deadline(_LONGEST_ECHO_SECONDS + length / self.rate)
        while len(self.text) < length and not limit.passed and self.listen(quiet):
            continue

    def expect(self, pattern: str, quiet: float, sent: int = 0) -> re.Match[str] | None:
        """Gives up after `quiet` seconds of silence, beyond the time that `sent` bytes take on the line."""
        travel = sent / self.rate
        limit, arrives = Deadline(10 * quiet + 3 * travel), time.monotonic() + travel
        while not (match := re.search(pattern, self.text, re.DOTALL)):
            if limit.passed or not self.listen(quiet + max(0, arrives - time.monotonic())):
                return None
        return match
