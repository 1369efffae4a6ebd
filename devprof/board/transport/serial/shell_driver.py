"""Gets from whatever a console is doing to a Linux shell that listens, and back."""

import re

from devprof.base.deadline import Deadline
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.serial.console import (
    END_OF_UPLOAD,
    INTERRUPT,
    KILL_LINE,
    QUIT_WORD,
    RESUME_OUTPUT,
    Console,
)
from devprof.board.transport.serial.login import Login
from devprof.board.transport.serial.port import port_name
from devprof.board.transport.serial.prompts import (
    KERNEL_MESSAGE,
    Prompt,
    PromptKind,
    obscured_prompt,
    plain_text,
    shows_login_under_way,
)
from devprof.errors import BoardError
from devprof.target import Target

_BOOTLOADER = re.compile(r"U-Boot|autoboot|Hit any key|barebox|GNU GRUB")
_KERNEL_STARTED = re.compile(r"Starting kernel|Booting Linux|Linux version|\[ *\d+\.\d{6}\] |login:")
_NO_POSIX_SHELL = re.compile(r"(?im)^.*(/bin/sh: .*(not found|no such file|restricted)|(directory|command): /bin/sh).*")
# A countdown prints once a second.
_FIRST_LISTEN = 1.1
_BOOTLOADER_LISTEN = 10
_FIRST_ECHO_SECONDS = 0.5
_FAILURES_BEFORE_NOISE = 3
_PROBES_BEFORE_INTERRUPT = 3
_STABLE_SECONDS = 1
_AFTER_INTERRUPT_SECONDS = 3
_LEAVING_SECONDS = 10
_LOGOUT_ATTEMPTS = 3
# Whatever is typed at these does not reach a shell.
_NO_SHELL = (PromptKind.LOGIN, PromptKind.PASSWORD, PromptKind.BOOTLOADER)
_NO_CLEAR_PROMPT = (PromptKind.NONE, PromptKind.UNFINISHED)
_END_RECEIVER = f"{RESUME_OUTPUT}{KILL_LINE}{END_OF_UPLOAD}{KILL_LINE}"


def _bootloader_spoke_last(said: str) -> bool:
    ends = [match.end() for match in _BOOTLOADER.finditer(said)]
    return bool(ends) and not _KERNEL_STARTED.search(said, ends[-1])


def _is_noise(heard: bytes) -> bool:
    text = decode_output(heard)
    odd = sum(char == "\ufffd" or (char < " " and char not in "\r\n\t\x1b\x08\x07") for char in text)
    return len(text) >= 4 and odd > len(text) / 4


def log_out(console: Console) -> None:
    """Ends the shell. If its prompt comes back, as when noise has spoilt the word, it types that again."""
    for _ in range(_LOGOUT_ATTEMPTS):
        console.type(KILL_LINE + " exit\n")
        console.settle(0.1, 0.5)
        has_answered = "\n" in console.text and console.prompt.kind is PromptKind.SHELL
        if not (has_answered and console.prompt_is_stable(0.3)):
            return


class ShellDriver:
    """Finds a shell on a console, logging in if need be, and leaves the console as it was found."""

    def __init__(self, console: Console, target: Target, task: Task, passwords: PasswordSource) -> None:
        self._console, self._target, self._task = console, target, task
        self._login = Login(console, target, task, passwords)
        self._name = port_name(target)
        self._transcript = b""
        # The prompt at which the last empty line was typed. One that comes again is waiting for a line.
        self._woken_at = Prompt(PromptKind.NONE)
        self._saw_boot = self._has_answered = False
        self._failures = self._failed_probes = 0

    def listen_first(self) -> None:
        """Listens without typing for as long as a bootloader speaks, since any key would stop the boot."""
        console, boot = self._console, Deadline(self._target.serial.boot_timeout)
        chatter = Deadline(8)
        while not boot.passed and console.prompt.kind not in (PromptKind.LOGIN, PromptKind.BOOTLOADER):
            said = decode_output(console.raw)
            quiet = _FIRST_LISTEN
            if _bootloader_spoke_last(said):
                quiet = _BOOTLOADER_LISTEN
                self._task.stage("connect", "waiting for the board to boot")
            elif chatter.passed or len(KERNEL_MESSAGE.findall(said)) > 2:
                return
            if not console.listen(quiet):
                return
        console.settle(0.05, 0.5)  # an automatic login prints the prompt too, and then the name

    def reach_shell(self) -> None:
        """Wakes the console and logs in if need be. Returns once a Linux shell has answered."""
        self._find_shell()
        self._login.note_success()

    def _find_shell(self) -> None:
        """Responds to the console's prompts until a shell answers.

        A console that shows no prompt may be held by a program or by a slow login, and they look alike. So it gets
        Ctrl-C only when the time is up.
        """
        if self._console.prompt.kind in _NO_CLEAR_PROMPT and not shows_login_under_way(self._console.text):
            self._wake_first()
        if self._search(Deadline(self._target.connect_timeout)):
            return
        if not self._transcript:
            raise self._no_shell_error()
        if self._answers_without_prompt():
            return
        if self._console.prompt.kind not in _NO_SHELL:
            self._wake(INTERRUPT)
        if not (self._search(Deadline(_AFTER_INTERRUPT_SECONDS), may_boot=False) or self._answers_without_prompt()):
            raise self._no_shell_error()

    def _answers_without_prompt(self) -> bool:
        """Whether a shell answers though no prompt shows.

        It is a last resort, since a login that has yet to prompt would take the command for a user name.
        """
        return self._console.prompt.kind in _NO_CLEAR_PROMPT and self._console.shell_answers()

    def regain_shell(self) -> None:
        """Gets back to the shell after devprof's own typing has gone astray. Whatever runs may be interrupted."""
        if self._interrupt_own_command(Deadline(self._target.connect_timeout)):
            return
        if self._console.prompt.kind not in _NO_SHELL:
            raise self._no_shell_error()
        self.reach_shell()

    def leave(self, *, busy: bool) -> None:
        """Puts the console back as it was found. `busy` says that one of devprof's commands may still be running."""
        console, deadline = self._console, Deadline(_LEAVING_SECONDS)
        console.settle(0.1, 1)
        self._login.abandon(deadline)
        if busy and not self._interrupt_own_command(deadline):
            return
        if self._login.logged_in and console.prompt.kind not in _NO_SHELL:
            log_out(console)
        else:
            console.type(KILL_LINE)
            console.settle(0.1, 0.5)

    def _search(self, deadline: Deadline, *, may_boot: bool = True) -> bool:
        boot = Deadline(self._target.serial.boot_timeout if may_boot else 0)
        while True:
            self._remember()
            if not boot.passed and self._is_booting():
                deadline = Deadline(max(deadline.remaining, min(30, boot.remaining)))
                self._saw_boot = True
            prompt = self._visible_prompt()
            if self._respond(prompt):
                return True
            if prompt.kind is PromptKind.LOGIN:  # logins are few, and their time is their own
                deadline = Deadline(deadline.seconds)
            if deadline.passed:
                self._remember()
                return False

    def _visible_prompt(self) -> Prompt:
        """The prompt, with what its behaviour has shown of it."""
        prompt = self._console.prompt
        if prompt.kind in _NO_CLEAR_PROMPT:
            obscured = obscured_prompt(self._console.text)
            if obscured.kind in (PromptKind.LOGIN, PromptKind.SHELL) and not shows_login_under_way(self._console.text):
                prompt = obscured
        came_again = prompt == self._woken_at
        if (prompt.kind is PromptKind.UNFINISHED and came_again) or prompt.line in self._login.mistaken_lines:
            return Prompt(PromptKind.SHELL, prompt.line)
        if prompt.kind is not PromptKind.QUESTION:
            return prompt
        if not self._console.echoes():
            return Prompt(PromptKind.PASSWORD, prompt.line)
        # While a board boots, "Starting network: " may stand for long too.
        if came_again or (not self._saw_boot and self._console.prompt_is_stable(_STABLE_SECONDS)):
            return prompt.classify_echoing_question()
        return prompt

    def _respond(self, prompt: Prompt) -> bool:
        """Takes one step. Returns whether a shell has answered."""
        match prompt.kind:
            case PromptKind.BOOTLOADER:
                message = f"The console on {self._name} is at a bootloader prompt, not in Linux."
                raise BoardError(message, "Type `boot` there, or power-cycle the board.")
            case PromptKind.LOGIN if self._failures:
                self._failures = 0
                self._console.settle(_STABLE_SECONDS, 3)  # each Enter that went unanswered may yet bring a prompt
            case PromptKind.LOGIN:
                return self._login.log_in(prompt)
            case PromptKind.PASSWORD:
                self._login.skip_password_prompt(prompt)
            case PromptKind.ZSH_MENU:
                self._wake("q")
            case _ if self._login.left_unfinished or shows_login_under_way(self._console.text):
                return self._login.follow()
            case PromptKind.SHELL:
                return self._probe()
            case PromptKind.QUESTION if not self._saw_boot and self._console.prompt.kind is not PromptKind.NONE:
                pass  # it has changed meanwhile
            case _:
                self._seek_prompt(prompt)
        return False

    def _probe(self) -> bool:
        if self._console.shell_answers(1 + self._failed_probes / 2):
            return True
        self._failed_probes += 1
        # A prompt that keeps coming is no login's. It may be an interpreter's, or ask for the end of a quote.
        if self._failed_probes >= _PROBES_BEFORE_INTERRUPT and self._console.prompt.kind is PromptKind.SHELL:
            self._remember()
            self._clear(interrupt=True)
        return False

    def _seek_prompt(self, prompt: Prompt) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_BEFORE_NOISE and _is_noise(self._transcript):
            raise self._no_shell_error()
        self._woken_at = prompt
        if self._has_answered or self._failures == 1:
            self._wake(_END_RECEIVER + "\n")
        else:  # a killed devprof's agent may have the line
            self._clear(interrupt=False)

    def _interrupt_own_command(self, deadline: Deadline) -> bool:
        """Ends devprof's own command, and returns whether the shell answers again.

        Only an answer shows that it is free: a slow board may start a command after its end was typed.
        """
        console, attempts = self._console, 0
        while not deadline.passed and console.prompt.kind not in _NO_SHELL:
            # Ctrl-C comes second: it ends a BusyBox ash that a script started in the background.
            self._clear(interrupt=attempts > 0)
            if console.prompt.kind not in _NO_SHELL and console.shell_answers():
                return True
            self._remember()
            attempts += 1
        return False

    def _wake_first(self) -> None:
        """Presses Enter for the first time.

        The console may stand at a password prompt that was printed before devprof came.
        """
        hides_typing = not self._console.echoes(_FIRST_ECHO_SECONDS)
        self._remember()
        self._wake()
        if hides_typing and self._console.text.startswith("\n") and self._console.prompt.kind is not PromptKind.SHELL:
            self._login.await_refusal()

    def _wake(self, keys: str = KILL_LINE + "\n") -> None:
        self._console.type(keys)
        if self._console.expect(r"\S", 1):
            self._console.settle(0.15, 2)
        self._has_answered = self._has_answered or "\n" in self._console.text

    def _clear(self, *, interrupt: bool) -> None:
        console = self._console
        console.type(f"{_END_RECEIVER}{QUIT_WORD}\n")
        console.settle(0.2, 2)
        if console.prompt.kind in _NO_SHELL:
            return
        if interrupt:
            console.type(INTERRUPT)
            console.settle(0.1, 1)
        if not console.raw:
            console.settle(0.8, 2)  # an agent that is ending waits for the line to fall silent
        self._wake()

    def _is_booting(self) -> bool:
        """Whether the kernel or systemd still prints."""
        said = decode_output(self._console.raw).replace("\r", "")
        return bool(KERNEL_MESSAGE.search(said)) or "[  OK  ]" in self._console.text

    def _remember(self) -> None:
        """Keeps what was heard, to explain a failure with."""
        self._transcript = (self._transcript + self._console.raw)[-4096:]

    def _no_shell_error(self) -> BoardError:
        baud = self._target.address.baud
        if _is_noise(self._transcript):
            return BoardError(
                f"Only noise comes from {self._name}: the baud rate, {baud}, is probably wrong.",
                "Set the board's own, as in ?baud=9600.",
            )
        if not self._transcript.strip():
            return BoardError(
                f"The console on {self._name} is silent.", f"Check the power, the wiring and the baud rate ({baud})."
            )
        if complaint := _NO_POSIX_SHELL.search(plain_text(self._transcript)):
            message = f"The shell on {self._name} cannot start /bin/sh: {self._login.shown(complaint[0])}"
            return BoardError(message, "Log in as a user who may run a POSIX shell.")
        last = self._login.shown(decode_output(self._transcript).strip().splitlines()[-1])
        message = f"No Linux shell answers on {self._name}; it may be a bootloader or a program."
        return BoardError(f"{message} Its last line was: {last}", "Look at the console with a terminal program.")
