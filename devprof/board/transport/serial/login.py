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
_MOST_REFUSALS = 2
_LEAVING_SECONDS = 10


class Login:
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
            marks = [match.end() for match in _BOOTLOADER.finditer(said)]
            in_bootloader = bool(marks) and not _KERNEL_STARTED.search(said, marks[-1])
            if in_bootloader:
                self._task.stage("connect", "waiting for the board to boot")
            elif chatter.passed or len(KERNEL_MESSAGE.findall(said)) > 2:
                return
            if not console.listen(10 if in_bootloader else _FIRST_LISTEN):
                return

    def _at_prompt(self) -> bool:
        text = self._console.text
        return bool(_LOGIN.search(text) or _BOOT_PROMPT.search(text))

    def _at_prompt_or_password(self) -> bool:
        """Whatever is typed now would not reach a shell."""
        return self._at_prompt() or bool(_PASSWORD.search(self._console.text))

    def reach_shell(self, *, lost: bool = False) -> None:
        """`lost` says that devprof's own typing has gone astray, so whatever runs may be interrupted."""
        console = self._console
        boot, deadline = Deadline(self._target.serial.boot_timeout), Deadline(self._target.connect_timeout)
        failures = 0
        if lost:  # Ctrl-C comes second: it ends a BusyBox ash that a script started in the background
            self._clear(interrupt=False)
        elif not self._at_prompt():
            self._wake()
        while not deadline.passed:
            text = console.text
            self._heard = (self._heard + console.raw)[-4096:]
            if not boot.passed and (
                KERNEL_MESSAGE.search(decode_output(console.raw).replace("\r", "")) or "[  OK  ]" in text
            ):
                deadline = Deadline(max(self._target.connect_timeout, min(30, boot.remaining)))
            if _BOOT_PROMPT.search(text) or _BOOT_COMPLAINT.search(text):
                raise self._at_bootloader()
            if _LOGIN.search(text):
                self._log_in()
                deadline = Deadline(deadline.seconds) if not boot.passed else deadline
            elif _PASSWORD.search(text):  # for a user name that someone else typed
                console.type("\n")
                console.expect(_LOGIN.pattern, 6)
            elif console.raw and self._probe():
                self._shell_answered = True
                return
            else:
                failures += 1
                if failures >= 3 and self._is_noise():
                    break
                if not self._at_prompt_or_password() and not _BOOT_COMPLAINT.search(console.text):
                    self._heard = (self._heard + console.raw)[-4096:]
                    self._clear(interrupt=lost or failures >= 4)
        raise self._give_up()

    def leave(self, *, busy: bool) -> None:
        """Puts the console back as it was found. `busy` says that one of devprof's commands may still be running."""
        console = self._console
        console.settle(0.1, 1)
        if (busy or (self._logged_in and not self._shell_answered)) and not self._regain_shell():
            return
        console.type(KILL_LINE + (" exit\n" if self._logged_in else ""))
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

    def _at_bootloader(self) -> BoardError:
        return BoardError(
            f"The console on {self._name} is at a bootloader prompt, not in Linux.",
            "Type `boot` there, or power-cycle the board.",
        )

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
        return BoardError(
            f"No Linux shell answers on {self._name}; it may be a bootloader or a program. Its last line was: {last}",
            "Look at the console with a terminal program.",
        )
