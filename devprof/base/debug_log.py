"""The log of commands and line traffic: the standard logger "devprof", at level DEBUG.

Secrets are taken out before a record is made, so no handler ever sees one.
"""

import functools
import logging
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from devprof.base.text import without_password

_MASK = b"***"
_LONGEST_LINE = 4096

_logger = logging.getLogger("devprof")
# Threads add to it at any time, so readers work on a copy.
_secrets: set[bytes] = set()


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def is_on() -> bool:
    return _logger.isEnabledFor(logging.DEBUG)


def conceal(secret: str) -> None:
    """Keeps `secret` out of the log from now on. Each of its lines counts alone, since a terminal changes line ends."""
    _secrets.update(filter(None, _bytes(secret).splitlines()))


@functools.lru_cache(maxsize=1)
def _any_of(secrets: frozenset[bytes]) -> re.Pattern[bytes]:
    longest_first = sorted(secrets, key=len, reverse=True)
    return re.compile(b"|".join(map(re.escape, longest_first)))


def _masked(data: bytes) -> bytes:
    if not _secrets:
        return data
    return _any_of(frozenset(_secrets)).sub(_MASK, data)


def _unfinished_secret(data: bytes) -> int:
    """Returns the offset from which the end of `data` reads like the start of a secret, or else its length."""
    earliest = len(data)
    for secret in frozenset(_secrets):
        for start in range(max(0, len(data) - len(secret) + 1), earliest):
            if secret.startswith(data[start:]):
                earliest = start
                break
    if _secrets:
        for whole in _any_of(frozenset(_secrets)).finditer(data):
            if whole.start() < earliest < whole.end():
                return whole.start()
    return earliest


def _safe(data: bytes) -> str:
    """Returns the data as text without secrets, with one character for each byte."""
    return without_password(_masked(data).decode("latin-1"))


def _escaped(text: str) -> str:
    """Escapes text as in a Python literal, so that a record is one line of ASCII."""
    return text.encode("unicode_escape").decode("ascii")


def log_event(message: str, *values: object) -> None:
    """Records devprof's own words, with %-formatting. Nothing is taken out, so give it nothing from outside."""
    _logger.debug(message, *values)


def log_bytes(label: str, data: bytes) -> None:
    """Records what passed on a line."""
    if is_on():
        _logger.debug("%s %s", label, _escaped(_safe(data)))


def log_text(label: str, text: str) -> None:
    """Records a script, or what came of one."""
    if is_on():
        log_bytes(label, _bytes(text))


def log_command(command: Sequence[str | Path], *, private: bool = False) -> None:
    """Records a host command. A `private` one is the user's own and may hold any secret, so only its program shows."""
    if not is_on():
        return
    words = [_safe(_bytes(str(word))) for word in command]
    if private:
        _logger.debug("run %s (arguments not shown)", _escaped(shlex.join(words[:1])))
    else:
        _logger.debug("run %s", _escaped(shlex.join(words)))


class StreamLog:
    """Records one direction of a console, a line to a record, however it was split into reads."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._held = b""

    def add(self, data: bytes) -> None:
        if not is_on():
            return
        *lines, self._held = (self._held + data).split(b"\n")
        for line in lines:
            self._record(line + b"\n")
        if len(self._held) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        """Records an unfinished line, such as a prompt, but for an end that may yet become a secret."""
        if self._held:
            end = _unfinished_secret(self._held)
            self._record(self._held[:end])
            self._held = self._held[end:]

    def close(self) -> None:
        self.flush()
        if self._held:
            self._record(_MASK)
            self._held = b""

    def _record(self, data: bytes) -> None:
        if data:
            log_bytes(self._label, data)
