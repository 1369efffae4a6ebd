"""A console as text: typing, and waiting for what comes back."""

import re
import secrets
import time

from devprof.base.deadline import Deadline
from devprof.base.debug_log import StreamLog, log_event
from devprof.board.transport.serial.prompts import Prompt, plain_text, read_prompt
from devprof.board.transport.shell import MOST_REPLY, Channel

KILL_LINE, INTERRUPT, RESUME_OUTPUT = "\x15", "\x03", "\x11"
# These end an agent, and the `cat` that receives one, where a killed devprof left them. They do no harm in a shell.
QUIT_WORD = "#devprof-quit"
END_OF_UPLOAD = "\x1f"
# Whatever the login shell is, scripts are run by this one.
POSIX_SHELL = "/bin/sh"

_LONGEST_ECHO_SECONDS = 60
# The kernel echoes at once, however busy the board is. This is for the way there and back.
_ECHO_SECONDS = 1.5
# It is rare in messages, and its echo makes no line look like a prompt.
_TRIAL_KEY = "^"


def shell_command(script: str) -> str:
    """A line that means the same to sh, zsh, tcsh and fish, and changes nothing in them."""
    assert not set(script) & set("'!\\\n")
    return f" {POSIX_SHELL} -c '{script}'\n"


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
        """Sends text, and forgets what has been received so far."""
        self._received_log.flush()
        self._sent_log.add(text.encode())
        self._sent_log.close()
        self._may_echo_password = False
        self._write(text)

    def type_password(self, password: str) -> None:
        """Types a password as a line. Neither it nor the answer is logged: a damaged echo could not be recognised."""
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
        return plain_text(self._raw)

    @property
    def prompt(self) -> Prompt:
        return read_prompt(self._raw)

    def listen(self, seconds: float) -> bool:
        """Waits up to `seconds` for output, and returns whether any arrived."""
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
        """Waits for `pattern` in the text, and returns the match or None.

        Gives up after `quiet` seconds of silence, beyond the time that `sent` bytes take on the line.
        """
        travel = sent / self.rate
        limit, arrives = Deadline(10 * quiet + 3 * travel), time.monotonic() + travel
        while not (match := re.search(pattern, self.text, re.DOTALL)):
            if limit.passed or not self.listen(quiet + max(0, arrives - time.monotonic())):
                return None
        return match

    def echoes(self, seconds: float = _ECHO_SECONDS) -> bool:
        """Types a key, and returns whether it shows within `seconds`.

        It is erased again, so no program that reads lines ever gets it.
        """
        before = self._raw
        self.type(_TRIAL_KEY)
        deadline = Deadline(seconds)
        try:
            while _TRIAL_KEY not in self.text and not deadline.passed:
                self.listen(deadline.remaining)
        finally:
            self.channel.write(KILL_LINE.encode())
        echoed = _TRIAL_KEY in self.text
        if echoed:
            self.settle(0.02, 0.1)
        self._raw = before + self._raw.replace(_TRIAL_KEY.encode(), b"", 1)
        return echoed

    def prompt_is_stable(self, seconds: float) -> bool:
        """Whether the same prompt is still the last thing said after `seconds`."""
        prompt, lines = self.prompt, self.text.count("\n")
        self.settle(seconds, seconds)
        return (self.prompt, self.text.count("\n")) == (prompt, lines)

    def shell_answers(self, quiet: float = 1) -> bool:
        """Types a command, and returns whether a Linux shell runs it.

        The mark is typed in halves, so that the echo cannot match.
        """
        mark = secrets.token_hex(3)
        line = shell_command(f'read -r k</proc/sys/kernel/ostype;echo "P""{mark}$k"')
        self.type(line)
        return bool(self.expect(f"P{mark}Linux", quiet, len(line)))
