"""Counts the passwords that have led to no shell, over every connection that this process makes."""

import hashlib
import time
from collections import defaultdict

# pam_faillock locks an account at the third failure within a quarter of an hour.
MOST_ATTEMPTS = 2
_REMEMBERED_SECONDS = 900

# When each attempt was made, by console, user and password. Only the thread that has locked a port touches its entries.
_attempts: defaultdict[tuple[str, str, bytes], list[float]] = defaultdict(list)
_unfinished: set[tuple[str, str]] = set()


class LoginAttempts:
    """The login attempts of one user on one console. A corrected password starts afresh."""

    def __init__(self, port: str, user: str) -> None:
        self._account = port, user

    def _times(self, password: str | None) -> list[float]:
        digest = hashlib.sha256((password or "").encode("utf-8", "surrogateescape")).digest()
        return _attempts[(*self._account, digest)]

    def are_exhausted(self, password: str | None) -> bool:
        recent = [moment for moment in self._times(password) if time.monotonic() - moment < _REMEMBERED_SECONDS]
        return len(recent) >= MOST_ATTEMPTS

    def count(self, password: str | None) -> None:
        self._times(password).append(time.monotonic())

    def forget(self, password: str | None) -> None:
        self._times(password).clear()

    @property
    def unfinished(self) -> bool:
        """Whether an earlier connection gave up waiting for a login, which may still be going on."""
        return self._account in _unfinished

    @unfinished.setter
    def unfinished(self, value: bool) -> None:
        if value:
            _unfinished.add(self._account)
        else:
            _unfinished.discard(self._account)
