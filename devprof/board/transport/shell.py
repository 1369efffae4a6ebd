"""What every transport offers."""

import abc
import re
import secrets
from typing import Protocol

from devprof.base.deadline import Deadline
from devprof.base.debug_log import log_text
from devprof.base.text import decode_output
from devprof.errors import BoardError, DevprofError, DiskFull, LinkLost

AGENT_READY = b"devprof-agent-ready\n"
MOST_REPLY = 1 << 16
SCRIPT_SECONDS = 60
_NOISE_KEPT = 4096


class Channel(Protocol):
    """A byte stream. Both directions raise LinkLost once it has closed."""

    def write(self, data: bytes) -> None: ...

    def read(self, seconds: float) -> bytes:
        """Returns whatever has arrived, or nothing after `seconds`."""

    def close(self) -> None: ...


def quote_for_script(text: str) -> str:
    """Quotes text as one word of a script.

    Scripts are one line with no single quote, which a serial console relies on.
    """
    if re.fullmatch(r"[\w/.,+=@:-]+", text, re.ASCII):
        return text
    escaped = "".join(map(_printf_character, text.encode()))
    return f'"$(printf "{escaped}")"'


def _printf_character(byte: int) -> str:
    if bytes([byte]).isalnum():
        return chr(byte)
    return f"\\{byte:03o}"


def write_failure(path: str, complaint: str) -> BoardError:
    """The error for what a board's shell said when it could not store a file."""
    hint = "Free some space, or set work_root."
    if "space" in complaint:
        return DiskFull(f"The board's disk is full: cannot write {path}: {complaint}", hint)
    return BoardError(f"Cannot write {path} on the board: {complaint}", hint)


class Shell(abc.ABC):
    """A POSIX shell on a board, logged in. A transport states its capabilities by overriding these attributes."""

    # The transport's name in results. It is only ever shown.
    kind: str
    # Bytes a second on a slow line that may damage them; None on a fast and reliable one.
    rate: float | None = None
    # A second shell can be opened while this one is open, or after it has been lost.
    can_reconnect = False
    # A server on the board carries the link, and falls silent for a while when a job evicts its code from memory.
    stalls_when_memory_is_low = False
    # Each command costs round trips and a login shell, so a `CommandShell` gains by not identifying a board twice.
    starts_commands_slowly = False
    # Set once the board has died. Nothing more is typed then, since a key could stop it from booting.
    abandoned = False

    @abc.abstractmethod
    def query(self, script: str) -> str:
        """Runs a script, perhaps more than once, and returns its intact output."""

    def slow_query(self, script: str) -> str:
        """Runs a script like `query`, but one that may be silent for many seconds."""
        return self.query(script)

    @abc.abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """Stores a small file."""

    @abc.abstractmethod
    def start_agent(self, path: str) -> Channel: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class CommandShell(Shell):
    """A transport that can start any command with a clean channel to it."""

    @abc.abstractmethod
    def spawn(self, script: str) -> Channel: ...

    @abc.abstractmethod
    def end_input(self, channel: Channel) -> None: ...

    def _ended_early(self, channel: Channel, lost: LinkLost, received: bytes) -> DevprofError:
        """The error for a command whose channel closed after it had printed only `received`."""
        return LinkLost(lost.message + _last_words(received), lost.hint)

    def _read_until(self, channel: Channel, pattern: re.Pattern[bytes], first_words: bytes) -> re.Match[bytes]:
        """Reads until `pattern`, which begins with `first_words`. A login script may print any amount before those."""
        received, deadline = b"", Deadline(SCRIPT_SECONDS)
        while not (match := pattern.search(received)):
            received = _without_noise(received, first_words)
            if deadline.passed or len(received) > MOST_REPLY:
                message = "The board's shell did not finish a short command." + _last_words(received)
                raise BoardError(message, "Check that a login gives a POSIX shell.")
            try:
                received += channel.read(deadline.slice)
            except LinkLost as error:
                raise self._ended_early(channel, error, received) from None
        return match

    def _run(self, script: str, data: bytes = b"") -> str:
        log_text("script", script)
        # The marks leave out whatever a login script prints.
        mark = secrets.token_hex(4)
        marked = re.compile(rf"{mark}\r?\n(.*){mark}\r?\n".encode(), re.DOTALL)
        channel = self.spawn(f"echo {mark};({script}) 2>&1;echo {mark}")
        try:
            channel.write(data)
            self.end_input(channel)
            reply = self._read_until(channel, marked, mark.encode())
        finally:
            channel.close()
        output = decode_output(reply[1])
        log_text("output", output)
        return output

    def query(self, script: str) -> str:
        return self._run(script)

    def put(self, path: str, data: bytes) -> None:
        if complaint := self._run(f"cat >{quote_for_script(path)}", data).strip():
            raise write_failure(path, complaint)

    def start_agent(self, path: str) -> Channel:
        return self._serve(f"exec {quote_for_script(path)} serve")

    def start_agent_if(self, condition: str, path: str) -> Channel | None:
        """Starts the agent if the script `condition` succeeds.

        Returns None if that fails, or the agent does not start.
        """
        try:
            return self._serve(f"{condition}&&exec {quote_for_script(path)} serve")
        except LinkLost:
            return None

    def _serve(self, script: str) -> Channel:
        log_text("script", script)
        channel = self.spawn(script)
        try:
            self._read_until(channel, re.compile(AGENT_READY), AGENT_READY)
        except BaseException:
            channel.close()
            raise
        return channel


def _last_words(received: bytes) -> str:
    """A sentence to add to an error, if anything was said."""
    if not received.strip():
        return ""
    return f" It said: {decode_output(received[-200:]).strip()}"


def _without_noise(received: bytes, first_words: bytes) -> bytes:
    """Drops the output before `first_words`. Until they have come, it keeps only enough to explain a failure with."""
    start = received.find(first_words)
    if start < 0:
        return received[-_NOISE_KEPT:]
    return received[start:]
