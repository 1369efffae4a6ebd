"""Waits for the next step of a login that is under way, without disturbing it."""

import time

from devprof.base.deadline import Deadline
from devprof.board.transport.serial.console import KILL_LINE, Console
from devprof.board.transport.serial.prompts import Prompt, PromptKind, ends_with_refusal, obscured_prompt

_STABLE_SECONDS = 2
_NUDGE_SECONDS = 4
# `login` itself gives up after this long, so no prompt for a password comes later.
_AUTHENTICATION_SECONDS = 60
_MOST_PROBES = 3
# `resize`, in a profile, moves the cursor far away and asks where it is.
_SIZE_QUERY, _SIZE_ANSWER = (b"999;999H", b"\x1b[6n"), "\x1b[24;80R"


class LoginWait:
    """One wait, from the user name or the password to the prompt that follows.

    A line typed ahead could become a user name or a password. So a command is typed only at a shell's prompt,
    and an empty line only once the board has spoken, stalled, and shown by its echo that it reads no secret.
    `login_line` is the prompt at which the name was typed. `authenticated` says that no password is due any more.
    """

    def __init__(self, console: Console, login_line: str, *, authenticated: bool) -> None:
        self._console, self._login_line, self._authenticated = console, login_line, authenticated
        self._began = self._last_typed = time.monotonic()
        self._probes = 0
        self._nudged_at: Prompt | None = None
        self.shell_answered = False

    @property
    def passed_a_question(self) -> bool:
        """Whether the last empty line went to a question that echoed."""
        return self._nudged_at is not None and self._nudged_at.kind is PromptKind.QUESTION

    def next_prompt(self, deadline: Deadline) -> Prompt:
        """Waits for a SHELL, LOGIN, PASSWORD or BOOTLOADER prompt. Returns NONE if the deadline passes first."""
        console = self._console
        while not deadline.passed:
            if console.listen(0.3):
                console.settle(0.15, 1)
            prompt = self._visible_prompt()
            if outcome := self._respond(prompt):
                return outcome
        return Prompt(PromptKind.NONE)

    def _visible_prompt(self) -> Prompt:
        prompt = self._console.prompt
        if prompt.kind not in (PromptKind.NONE, PromptKind.UNFINISHED):
            return prompt
        obscured = obscured_prompt(self._console.text)
        # A message of the day may have lines that begin like prompts.
        if obscured.kind is PromptKind.LOGIN and obscured.line != self._login_line:
            return prompt
        if obscured.kind is PromptKind.NONE or (obscured.kind is PromptKind.QUESTION and self._authenticated):
            return prompt
        return obscured

    def _respond(self, prompt: Prompt) -> Prompt | None:
        """Returns the prompt that ends the wait, if this is one."""
        came_again = prompt == self._nudged_at and "\n" in self._console.text
        match prompt.kind:
            case PromptKind.LOGIN | PromptKind.QUESTION if self._is_stale(prompt):
                pass
            case PromptKind.LOGIN | PromptKind.PASSWORD | PromptKind.BOOTLOADER:
                return prompt
            case PromptKind.QUESTION if prompt.line == self._login_line:
                return Prompt(PromptKind.LOGIN, prompt.line)
            case PromptKind.QUESTION if came_again:
                return self._respond(prompt.classify_echoing_question())
            case PromptKind.QUESTION if self._hides_typing(prompt):
                return Prompt(PromptKind.PASSWORD, prompt.line)
            case PromptKind.ZSH_MENU:
                self._type("q")  # which writes no file
            case PromptKind.SHELL:
                return self._probe(prompt)
            case PromptKind.UNFINISHED if came_again:
                return self._probe(prompt)
            case _ if time.monotonic() - self._last_typed > _NUDGE_SECONDS:
                return self._nudge(prompt)
        return None

    def _is_stale(self, prompt: Prompt) -> bool:
        """Whether a login prompt right after the name is only a late answer to an earlier Enter, and no refusal."""
        if self._authenticated or not (prompt.kind is PromptKind.LOGIN or prompt.line == self._login_line):
            return False
        return not self._console.prompt_is_stable(_STABLE_SECONDS)

    def _hides_typing(self, prompt: Prompt) -> bool:
        """Whether the prompt does not echo, and still stands afterwards.

        A program that was only busy has moved on by then.
        """
        return not self._console.echoes() and self._visible_prompt().line.rstrip("* ") == prompt.line

    def _probe(self, prompt: Prompt) -> Prompt | None:
        """Tries a command at a prompt, and returns a SHELL prompt if the wait is over.

        A prompt that keeps coming without an answer ends the wait too: the login is over, whatever it started.
        """
        self._probes += 1
        self.shell_answered = self._console.shell_answers(self._probes)
        self._last_typed = time.monotonic()
        if self.shell_answered or self._probes >= _MOST_PROBES:
            return Prompt(PromptKind.SHELL, prompt.line)
        return None

    def _nudge(self, prompt: Prompt) -> Prompt | None:
        """Gets past "Press Enter", and makes a prompt of unknown form show itself by coming again."""
        console = self._console
        self._last_typed = time.monotonic()
        far_move, question = _SIZE_QUERY
        if far_move in console.raw[-32:] and console.raw.endswith(question):
            self._type(_SIZE_ANSWER)
        elif self._last_typed - self._began > _AUTHENTICATION_SECONDS and not self._probes:
            if console.echoes():
                return self._probe(prompt)  # the shell may have no prompt at all
        elif self._may_await_enter(prompt) and console.echoes():
            self._nudged_at = prompt
            self._type(KILL_LINE + "\n")
        return None

    def _may_await_enter(self, prompt: Prompt) -> bool:
        if ends_with_refusal(self._console.text):
            return False  # util-linux's `login` may sleep before it exits, and the next prompt comes by itself
        if self._authenticated:
            # Until the board says something, it may still be checking the password.
            return bool(self._probes or self._console.text.strip())
        has_left_first_line = "\n" in self._console.text
        return has_left_first_line and bool(prompt.line) and not prompt.line.endswith((".", "\u2026"))

    def _type(self, keys: str) -> None:
        self._console.type(keys)
        self._last_typed = time.monotonic()
