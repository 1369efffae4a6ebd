"""Gets from whatever a console is doing to a Linux shell that listens, and back."""

import re
import secrets

from devprof.base.deadline import Deadline
from devprof.base.debug_log import log_event
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.serial.console import KERNEL_MESSAGE, Console
from devprof.board.transport.serial.port import port_name
from devprof.errors import BoardError
from devprof.target import Target

KILL_LINE, INTERRUPT, RESUME_OUTPUT = "\x15", "\x03", "\x11"
# These end an agent, and the `cat` that receives one, where a killed devprof left them. A shell ignores both.
QUIT_WORD = "#devprof-quit"
END_OF_PIECES = "\x1f"

_LOGIN = re.compile(r"(?i)(?<!last )\b(login|username): ?$")
_PASSWORD = re.compile(r"(?i)password[^\n:]{0,40}: ?$")
_REFUSED = re.compile(r"(?i)login incorrect|authentication fail")
_BOOT_PROMPT = re.compile(
    r"(^|\n)(=>|[\w-]*U-?Boot[\w -]*[>#]|grub( rescue)?>|Zynq(MP)?>|SOCFPGA\w* #|barebox@[^\n]*:/|Shell>) ?$"
)
_BOOT_COMPLAINT = re.compile(r"Unknown command '[^\n]*try 'help'")
_BOOTLOADER = re.compile(r"U-Boot|autoboot|Hit any key|barebox|GNU GRUB")
_KERNEL_STARTED = re.compile(r"Starting kernel|Booting Linux|Linux version|\[ *\d+\.\d{6}\] |login:")
# A countdown prints once a second.
_FIRST_LISTEN = 1.1
_BOOTLOADER_LISTEN = 10
_MOST_REFUSALS = 2
_FAILURES_BEFORE_NOISE = 3
_FAILURES_BEFORE_INTERRUPT = 4
_LEAVING_SECONDS = 10


def _bootloader_spoke_last(said: str) -> bool:
    ends = [match.end() for match in _BOOTLOADER.finditer(said)]
    return bool(ends) and not _KERNEL_STARTED.search(said, ends[-1])


class Login:
    """Finds a shell on a console, logging in if need be, and leaves the console as it was found."""

    def __init__(self, console: Console, target: Target, task: Task, passwords: PasswordSource) -> None:
        self._console, self._target, self._task, self._passwords = console, target, task, passwords
        self._user = target.address.user or "root"
        self._name = port_name(target)
        self._refusals = 0
        self._heard = b""
        self._logged_in = self._shell_answered = False

    def listen_first(self) -> None:
        """Stays silent while a bootloader speaks, since any key would stop the boot."""
        console, boot = self._console, Deadline(self._target.serial.boot_timeout)
        chatter = Deadline(8)
        while not boot.passed and not self._at_prompt():
            said = decode_output(console.raw)
            quiet = _FIRST_LISTEN
            if _bootloader_spoke_last(said):
                quiet = _BOOTLOADER_LISTEN
                self._task.stage("connect", "waiting for the board to boot")
            elif chatter.passed or len(KERNEL_MESSAGE.findall(said)) > 2:
                return
            if not console.listen(quiet):
                return

    def _at_prompt(self) -> bool:
        text = self._console.text
        return bool(_LOGIN.search(text) or _BOOT_PROMPT.search(text))

    def _at_prompt_or_password(self) -> bool:
        """Whatever is typed now would not reach a shell."""
        return self._at_prompt() or bool(_PASSWORD.search(self._console.text))

    def reach_shell(self, *, lost: bool = False) -> None:
        """Returns once a Linux shell has answered.

        `lost` says that devprof's own typing has gone astray, so whatever runs may be interrupted.
        """
        boot, deadline = Deadline(self._target.serial.boot_timeout), Deadline(self._target.connect_timeout)
        failures = 0
        self._get_attention(lost=lost)
        while not deadline.passed:
            self._remember()
            deadline = self._allowing_for_boot(deadline, boot)
            self._refuse_bootloader()
            if _LOGIN.search(self._console.text):
                self._log_in()
                if not boot.passed:
                    deadline = Deadline(deadline.seconds)
            elif _PASSWORD.search(self._console.text):
                self._skip_password()
            elif self._console.raw and self._probe():
                self._shell_answered = True
                return
            else:
                failures += 1
                self._recover(failures, lost=lost)
        raise self._give_up()

    def _get_attention(self, *, lost: bool) -> None:
        if lost:  # Ctrl-C comes second: it ends a BusyBox ash that a script started in the background
            self._clear(interrupt=False)
        elif not self._at_prompt():
            self._wake()

    def _remember(self) -> None:
        """Keeps what was heard, to explain a failure with."""
        self._heard = (self._heard + self._console.raw)[-4096:]

    def _allowing_for_boot(self, deadline: Deadline, boot: Deadline) -> Deadline:
        """A new deadline while the kernel or systemd still prints, and else the same."""
        if boot.passed:
            return deadline
        said = decode_output(self._console.raw).replace("\r", "")
        if KERNEL_MESSAGE.search(said) or "[  OK  ]" in self._console.text:
            return Deadline(max(self._target.connect_timeout, min(30, boot.remaining)))
        return deadline

    def _refuse_bootloader(self) -> None:
        text = self._console.text
        if _BOOT_PROMPT.search(text) or _BOOT_COMPLAINT.search(text):
            message = f"The console on {self._name} is at a bootloader prompt, not in Linux."
            raise BoardError(message, "Type `boot` there, or power-cycle the board.")

    def _skip_password(self) -> None:
        """Gets past the prompt for a user name that someone else typed."""
        self._console.type("\n")
        self._console.expect(_LOGIN.pattern, 6)

    def _recover(self, failures: int, *, lost: bool) -> None:
        """Clears the way after no shell has answered, unless there is now a prompt to deal with."""
        if failures >= _FAILURES_BEFORE_NOISE and self._is_noise():
            raise self._give_up()
        if self._at_prompt_or_password() or _BOOT_COMPLAINT.search(self._console.text):
            return
        self._remember()
        self._clear(interrupt=lost or failures >= _FAILURES_BEFORE_INTERRUPT)

    def leave(self, *, busy: bool) -> None:
        """Puts the console back as it was found. `busy` says that one of devprof's commands may still be running."""
        console = self._console
        console.settle(0.1, 1)
        login_unfinished = self._logged_in and not self._shell_answered
        if (busy or login_unfinished) and not self._regain_shell():
            return
        if self._logged_in:
            console.type(KILL_LINE + " exit\n")
        else:
            console.type(KILL_LINE)
        console.settle(0.1, 0.5)

    def _regain_shell(self) -> bool:
        """Only an answer shows that the shell is free: a slow board may start a command after its end was typed."""
        deadline, attempts = Deadline(_LEAVING_SECONDS), 0
        while not deadline.passed and not self._at_prompt():
            if _PASSWORD.search(self._console.text):
                self._console.type(INTERRUPT)
                return False
            self._clear(interrupt=attempts > 0)
            if not self._at_prompt_or_password() and self._probe():
                return True
            attempts += 1
        return False

    def _wake(self) -> None:
        self._console.type(KILL_LINE + "\n")
        if self._console.expect(r"\S", 1):
            self._console.settle(0.15, 2)

    def _clear(self, *, interrupt: bool) -> None:
        console = self._console
        console.type(f"{RESUME_OUTPUT}{KILL_LINE}{END_OF_PIECES}{KILL_LINE}{QUIT_WORD}\n")
        console.settle(0.2, 2)
        if self._at_prompt_or_password():
            return
        if interrupt:
            console.type(INTERRUPT)
            console.settle(0.1, 1)
        if not console.raw:
            console.settle(0.8, 2)  # an agent that is ending waits for the line to fall silent
        self._wake()

    def _probe(self) -> bool:
        """Only Linux has this file. The mark is typed in halves, so that the echo cannot match."""
        mark = secrets.token_hex(3)
        line = f' (read -r k</proc/sys/kernel/ostype;echo "P""{mark}$k")\n'
        self._console.type(line)
        return bool(self._console.expect(f"P{mark}Linux", 1, len(line)))

    def _log_in(self) -> None:
        console, whose = self._console, f"{self._user} on {self._name}"
        self._logged_in, self._shell_answered = True, False
        console.type(self._user + "\n")
        console.expect(r"\n.*\S|assword", 6)
        console.settle(0.15, 2)
        if _PASSWORD.search(console.text):
            password = self._passwords.get(whose)
            console.type_password(password or "")
            console.expect(r"\n.*\S", 10)
            console.settle(0.15, 2)
        if _REFUSED.search(console.text) or _LOGIN.search(console.text):
            log_event("the login was refused")
            # Once more, in case the line damaged the name or the password.
            self._refusals += 1
            if self._refusals >= _MOST_REFUSALS:
                self._logged_in = False
                raise self._passwords.refusal(whose)
            console.expect(_LOGIN.pattern, 6)

    def _is_noise(self) -> bool:
        text = decode_output(self._heard)
        odd = sum(char == "\ufffd" or (char < " " and char not in "\r\n\t\x1b\x08\x07") for char in text)
        return len(text) >= 4 and odd > len(text) / 4

    def _give_up(self) -> BoardError:
        baud = self._target.address.baud
        if self._is_noise():
            return BoardError(
                f"Only noise comes from {self._name}: the baud rate, {baud}, is probably wrong.",
                "Set the board's own, as in ?baud=9600.",
            )
        if not self._heard.strip():
            return BoardError(
                f"The console on {self._name} is silent.", f"Check the power, the wiring and the baud rate ({baud})."
            )
        last = decode_output(self._heard).strip().splitlines()[-1][-120:]
        if self._passwords.known:
            last = last.replace(self._passwords.known, "...")
        message = f"No Linux shell answers on {self._name}; it may be a bootloader or a program."
        return BoardError(f"{message} Its last line was: {last}", "Look at the console with a terminal program.")
