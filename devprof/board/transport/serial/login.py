"""Logs in on a console."""

from devprof.base.deadline import Deadline
from devprof.base.debug_log import log_event
from devprof.base.progress import Task
from devprof.base.text import one_line
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.serial.console import INTERRUPT, KILL_LINE, Console
from devprof.board.transport.serial.login_attempts import MOST_ATTEMPTS, LoginAttempts
from devprof.board.transport.serial.login_wait import LoginWait
from devprof.board.transport.serial.port import port_name
from devprof.board.transport.serial.prompts import (
    Prompt,
    PromptKind,
    demands_new_password,
    ends_with_user_name,
    lock_notice,
    shows_automatic_login,
)
from devprof.errors import AccessError, BoardError
from devprof.target import Target

_USUAL_SECONDS = 5
_REFUSAL_SECONDS = 10


class Login:
    """Answers the prompts of `login`. `log_in` and `follow` return whether a shell has answered."""

    def __init__(self, console: Console, target: Target, task: Task, passwords: PasswordSource) -> None:
        self._console, self._task, self._passwords = console, task, passwords
        self._user = target.address.user or "root"
        self._whose = f"{self._user} on {port_name(target)}"
        self._attempts = LoginAttempts(port_name(target), self._user)
        self._seconds = max(target.connect_timeout, target.serial.boot_timeout)
        self._refusals = 0
        self._gave_password = self._skipped_a_prompt = self._was_admitted = False
        self._login_line = ""
        # The wait in which a login of devprof's own stands, until it has ended one way or the other.
        self._wait: LoginWait | None = None
        self.logged_in = self._attempts.unfinished
        # Shell prompts that look like questions.
        self.mistaken_lines: set[str] = set()

    @property
    def left_unfinished(self) -> bool:
        return self._attempts.unfinished

    def note_success(self) -> None:
        """Forgets the failed attempts, since a shell has answered."""
        self._attempts.forget(self._passwords.known)
        self._was_admitted = False

    def log_in(self, login_prompt: Prompt) -> bool:
        if self._was_admitted:
            self.logged_in = False
            raise BoardError(
                f"The login of {self._whose} starts a program that is no shell.", "Log in as a user who gets a shell."
            )
        self._check_attempts()
        self._login_line, self.logged_in = login_prompt.line, True
        self._console.type(self._user + "\n")
        prompt = self._await_own(authenticated=False)
        if prompt.kind is PromptKind.PASSWORD:
            return self._give_password(prompt)
        if self._was_run_as_command(prompt):
            self.mistaken_lines.add(prompt.line)
            self._wait, self.logged_in = None, self._refusals > 0  # what seemed a refusal was this prompt
            return False
        return self._conclude(prompt)

    def _was_run_as_command(self, prompt: Prompt) -> bool:
        """Whether the user name went to a shell whose prompt looks like a question, as "sh: root: not found" shows."""
        if prompt.kind is not PromptKind.LOGIN or self._console.prompt.kind is not PromptKind.QUESTION:
            return False
        answer = self._console.text.split("\n")[1:-1]
        return any(self._user in line for line in answer)

    def _give_password(self, asked: Prompt) -> bool:
        console = self._console
        self._refuse_change(asked)
        if notice := lock_notice(console.text):
            message = f"The login of {self._whose} is barred: {one_line(notice, 120)}"
            raise AccessError(message, "Wait until the lock ends, or lift it with `faillock --reset`.")
        had_to_ask = self._passwords.known is None
        password = self._passwords.get(self._whose)
        self._check_attempts()
        if had_to_ask and password is not None and self._has_timed_out():
            self._wait, self.logged_in = None, False
            return False
        self._attempts.count(password)
        console.type_password(password or "")
        self._gave_password = True
        prompt = self._await_own(authenticated=True)
        if prompt.kind is not PromptKind.PASSWORD:
            return self._conclude(prompt)
        self._refuse_change(prompt)
        # A question in between was a login prompt in unknown words: shadow takes even an empty line for a name.
        if prompt.line == asked.line or (self._wait and self._wait.passed_a_question):
            raise self._refusal()
        raise self._extra_prompt_error(prompt)

    def _extra_prompt_error(self, prompt: Prompt) -> AccessError:
        """Returns the error for a prompt after the password.

        In any language, a forced change is a secret that is asked of a user who has already been admitted.
        """
        return AccessError(
            f"The login of {self._whose} asks for more: {self.shown(prompt.line)!r}. "
            "Most likely the password has expired and has to be changed.",
            "Log in by hand once. devprof sets no new password, and gives no second factor.",
        )

    def _has_timed_out(self) -> bool:
        """Whether `login` gave up while the user was typing. The password would then show, as a user name."""
        before = self._console.text
        self._console.settle(0.05, 1)
        return self._console.text != before

    def _refuse_change(self, prompt: Prompt) -> None:
        if demands_new_password(self._console.text, prompt, self._user):
            raise AccessError(
                f"The password of {self._whose} has expired: the board demands that it be changed.",
                f"Log in by hand once, choose a new password, and put it in {self._passwords.variable}.",
            )

    def _check_attempts(self) -> None:
        if self._attempts.are_exhausted(self._passwords.known):
            raise AccessError(
                f"The login of {self._whose} has failed {MOST_ATTEMPTS} times, "
                "and one more try could lock the account.",
                f"Check the user and {self._passwords.variable}, and log in by hand to see what happens.",
            )

    def _conclude(self, prompt: Prompt) -> bool:
        """Ends a login of devprof's own. A refused one may be made once more, since the line may have damaged it."""
        wait, self._wait = self._wait, None
        if prompt.kind is PromptKind.SHELL:
            self._was_admitted = True
            return bool(wait and wait.shell_answered)
        self.logged_in = False
        if prompt.kind is PromptKind.LOGIN:
            log_event("the login was refused")
            self._refusals += 1
            has_no_password = self._gave_password and self._passwords.known is None
            if (
                self._refusals >= MOST_ATTEMPTS
                or has_no_password
                or self._attempts.are_exhausted(self._passwords.known)
            ):
                raise self._refusal()
        return False

    def _refusal(self) -> AccessError:
        """Returns the error for a refused login, with the board's own words, which may tell of a closed account.

        They are left out if they could hold an echoed password.
        """
        refusal = self._passwords.refusal(self._whose)
        echo, *lines = self._console.text.split("\n")
        said = [line for line in lines[:-1] if line.strip()]
        if not said or echo.strip() not in ("", self._user):
            return refusal
        return AccessError(f"{refusal.message} The board said: {self.shown(said[0])!r}.", refusal.hint)

    def _await_own(self, *, authenticated: bool) -> Prompt:
        self._wait = LoginWait(self._console, self._login_line, authenticated=authenticated)
        return self._await(self._wait)

    def _await(self, wait: LoginWait) -> Prompt:
        deadline = Deadline(self._seconds)
        prompt = wait.next_prompt(Deadline(min(_USUAL_SECONDS, self._seconds)))
        if prompt.kind is PromptKind.NONE:
            self._task.stage("connect", "waiting for the login to finish")
            prompt = wait.next_prompt(deadline)
        self._attempts.unfinished = prompt.kind is PromptKind.NONE and self.logged_in
        if prompt.kind is PromptKind.NONE:
            self._wait, self.logged_in = None, False
            raise BoardError(
                f"The login of {self._whose} has led to no shell in {self._seconds:g} s, and was left to go on.",
                "Raise connect_timeout, or look at the console with a terminal program.",
            )
        return prompt

    def follow(self) -> bool:
        """Waits out a login that was under way already, such as an automatic one."""
        wait = LoginWait(self._console, self._login_line, authenticated=not ends_with_user_name(self._console.text))
        prompt = self._await(wait)
        if prompt.kind is not PromptKind.SHELL:
            self.logged_in = False
        return wait.shell_answered

    def skip_password_prompt(self, prompt: Prompt) -> None:
        """Gets past a password prompt that someone else left. Only the first is answered, since that is a failure."""
        self._refuse_change(prompt)
        if shows_automatic_login(self._console.text):
            raise self._extra_prompt_error(prompt)
        if self._skipped_a_prompt:
            self._console.type(INTERRUPT)
            self._console.settle(0.5, 2)
        else:
            self._console.type(KILL_LINE + "\n")
            self.await_refusal()

    def await_refusal(self) -> None:
        """Waits for the next prompt after an empty line has gone to a password prompt.

        That counts as an attempt, since the prompt may have been this same user's.
        """
        self._skipped_a_prompt = True
        self._attempts.count(self._passwords.known)
        deadline = Deadline(_REFUSAL_SECONDS)
        while self._console.prompt.kind is PromptKind.NONE and not deadline.passed:
            self._console.settle(0.15, 1)

    def abandon(self, deadline: Deadline) -> None:
        """Sees a login of devprof's own to its end, if one is under way. `logged_in` then says if it gave a shell."""
        if self._wait is None:
            return
        prompt = self._wait.next_prompt(deadline)
        if prompt.kind is PromptKind.PASSWORD:
            self._console.type(INTERRUPT)  # unlike any answer, this neither counts as a failure nor sets a password
            wait = LoginWait(self._console, self._login_line, authenticated=False)
            prompt = wait.next_prompt(Deadline(min(2, deadline.remaining)))
        self._wait, self.logged_in = None, prompt.kind is PromptKind.SHELL

    def shown(self, line: str) -> str:
        """Returns a line of the board's, fit for an error message."""
        if self._passwords.known:
            line = line.replace(self._passwords.known, "...")
        return one_line(line[-120:])
