"""Answers what a server asks during a login, for either client."""

import collections
import functools
import re
import threading
from collections.abc import Callable
from typing import NamedTuple, Self

from devprof.base.deadline import Deadline
from devprof.base.debug_log import conceal
from devprof.base.progress import Progress, Task
from devprof.base.text import one_line
from devprof.board.transport.password import MUST_CHANGE_WORDS, PasswordSource
from devprof.errors import AccessError, BoardError

_MUST_CHANGE = re.compile(f"(?i){MUST_CHANGE_WORDS}")
_ACCOUNT_EXPIRED = re.compile(r"Your account has expired")
_NEW_PASSWORD = re.compile(r"(?i)\bnew (\w+ )?password[^\n]*$")
_OLD_PASSWORD = re.compile(r"(?i)\b(old|current)\)? (\w+ )?password[^\n]*$")
_ONE_TIME_CODE = re.compile(r"(?i)\b(verification code|one-time|otp|token)\b[^\n]*$")
# ssh's own words, with which it goes on to the password method after another has failed.
_NEXT_METHOD = re.compile(r"[^( ]\S*@\S+'s password: ")
# What ssh puts before the server's words.
_ASKER = re.compile(r"^\(\S+@\S+\) ")
_LOCK_SECONDS = 300


def change_required_error(whose: str) -> AccessError:
    message = f"The password of {whose} has expired, and must be changed before a login."
    return AccessError(message, "Log in once with ssh, and set a new one.")


def demands_change(said: str) -> bool:
    return bool(_MUST_CHANGE.search(said))


class _Refusal(NamedTuple):
    """A password that did not get in. `run` stands for the command or API call that sent it."""

    run: Progress
    password: str | None
    error: AccessError


class _Account:
    """The state that all threads share of one account, since many targets may lie behind one jump host."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.refusals: list[_Refusal] = []


_accounts: collections.defaultdict[tuple[str, str], _Account] = collections.defaultdict(_Account)
_accounts_lock = threading.Lock()


class PromptResponder:
    """Answers the prompts of one login, as a context manager.

    The first prompt is taken to be for the password, whatever its language. Logins to one account send it one at a
    time, and no run sends again a password that was refused: a few failures can lock an account.

    `whose` names the account. `path` tells it from others of that name, in other networks. `objection` is called
    once, before the first secret is asked for, and returns the error if the host may not be sent one.
    """

    def __init__(
        self, whose: str, path: str, passwords: PasswordSource, task: Task, objection: Callable[[], AccessError | None]
    ) -> None:
        self._whose, self._passwords, self._task = whose, passwords, task
        self._objection = functools.cache(objection)
        with _accounts_lock:
            self._account = _accounts[whose, path]
        self._has_lock = False
        self._asked: list[str] = []
        self.password_sent = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_lock:
            self._has_lock = False
            self._account.lock.release()

    def prepare(self) -> str | None:
        """Gets the password, if there is one, and waits until it may be sent."""
        objection = self._objection()
        password = self._passwords.get(self._whose)
        if objection and password:
            raise objection
        if password is None or self._has_lock:
            return password
        deadline = Deadline(_LOCK_SECONDS)
        while not self._account.lock.acquire(timeout=deadline.slice):
            if deadline.passed:
                raise BoardError(f"Another login of {self._whose} has not ended.", "Try again.")
        self._has_lock = True
        for earlier in self._account.refusals:
            if earlier.run is self._task.progress and earlier.password == password:
                raise AccessError(earlier.error.message, earlier.error.hint)
        return password

    def answer(self, prompt: str) -> str:
        """Returns the answer to a prompt.

        Raises AccessError where none is safe: even an empty one counts as a failed login.
        """
        question = _ASKER.sub("", prompt).strip()
        if _NEW_PASSWORD.search(question):
            raise self.failure(change_required_error(self._whose))
        if self.password_sent and (demands_change(question) or _OLD_PASSWORD.search(question)):
            raise self.failure(change_required_error(self._whose))
        if question in self._asked or (self.password_sent and _NEXT_METHOD.fullmatch(prompt)):
            raise self.refusal()
        self._asked.append(question)
        if self.password_sent or (_ONE_TIME_CODE.search(question) and not _NEXT_METHOD.fullmatch(prompt)):
            return self._ask_user(question)
        return self.send_password()

    def send_password(self) -> str:
        """Returns the password, which from now on counts as sent."""
        password = self.prepare()
        if password is None:
            raise self.refusal()
        self.password_sent = True
        return password

    def _ask_user(self, question: str) -> str:
        if objection := self._objection():
            raise objection
        shown = self.quote(question)
        answer = self._task.progress.ask_password(f"{self._whose} asks: {shown.rstrip(':')}")
        if answer is None:
            message = f'The login of {self._whose} asks "{shown}", for a password change or a second factor.'
            hint = "Log in with ssh to change the password, or keep a ControlMaster open for devprof to use."
            raise self.failure(AccessError(message, hint))
        conceal(answer)
        return answer

    def quote(self, said: str) -> str:
        """Returns a server's words, fit for a message."""
        if self.password_sent and self._passwords.known:
            said = said.replace(self._passwords.known, "...")
        return one_line(said.strip(), 300)

    def refusal(self) -> AccessError:
        """The error for a server that has turned down all that it was offered."""
        if self.password_sent or self._passwords.known is None:
            alternative = ", or offer a key through ssh-agent or identity_file"
            return self.failure(self._passwords.refusal(self._whose, alternative))
        message = f"The login of {self._whose} was refused: no key fits, and the server or ssh allows no password."
        return AccessError(message, "Offer a key through ssh-agent or identity_file, or check ~/.ssh/config.")

    def expired_account(self, said: str) -> AccessError | None:
        """The error for a failed login, if the server has `said` that the account has expired."""
        if not _ACCOUNT_EXPIRED.search(said):
            return None
        hint = "Renew it there, as with `chage -E -1 USER`."
        return self.failure(AccessError(f"The account of {self._whose} has expired.", hint))

    def disconnect_error(self, reason: str) -> AccessError:
        """The error for a login that ended with no verdict on the password. A retry might lock the account."""
        message = f"The login of {self._whose} broke off after the password was sent: {self.quote(reason)}"
        return self.failure(AccessError(message, f"Check the user and {self._passwords.variable}."))

    def failure(self, error: AccessError) -> AccessError:
        """Notes that the password, if it was sent, ended in `error`. Returns that."""
        if self.password_sent:
            self._account.refusals.append(_Refusal(self._task.progress, self._passwords.known, error))
        return error
