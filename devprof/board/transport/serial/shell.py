"""A shell on a serial console, where any byte may be lost, changed or added.

Only one short, fixed line is ever typed at the prompt. It reads a script twice and runs it, in a
child /bin/sh, if both copies agree; so a damaged script never runs and the user's shell keeps its state.
"""

import contextlib
import gzip
import re
import secrets

from devprof.base.deadline import Deadline, pause, uninterrupted
from devprof.base.debug_log import log_text
from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.serial.console import KILL_LINE, QUIT_WORD, Console, shell_command
from devprof.board.transport.serial.port import hang_up_error, open_port
from devprof.board.transport.serial.printf_upload import ChunkSender, joining_script, printf_chunks
from devprof.board.transport.serial.shell_driver import ShellDriver
from devprof.board.transport.shell import Channel, Shell, quote_for_script, write_failure
from devprof.errors import BoardError, DevprofError, LinkLost
from devprof.target import Target

_ATTEMPTS = 25
_UPLOADS = 3
_FREEING_SECONDS = 2


class _AgentChannel:
    """The console while the agent has it."""

    def __init__(self, console: Console, shell: "SerialShell") -> None:
        self._console, self._shell = console, shell

    def write(self, data: bytes) -> None:
        self._console.channel.write(data)

    def read(self, seconds: float) -> bytes:
        return self._console.channel.read(seconds)

    def close(self) -> None:
        if self._shell.abandoned:
            return
        with contextlib.suppress(DevprofError):
            self._console.type("")
            if not self._console.expect("devprof-agent-gone", 0.4):
                self._console.type(f"{KILL_LINE}{QUIT_WORD}\n")
                self._console.expect("devprof-agent-gone", 1.5)
        self._shell.busy = False


class SerialShell(Shell):
    """The transport for every serial scheme. Making one opens the port and reaches a shell."""

    kind = "serial"

    def __init__(self, target: Target, task: Task, passwords: PasswordSource) -> None:
        self.rate = rate = target.address.baud / 10
        self._task = task
        self._stack = contextlib.ExitStack()
        # Whether something that devprof started may still have the console.
        self.busy = False
        try:
            self._open(target, passwords, rate)
            self._stack.callback(self._leave)  # no sooner, since a key would stop a bootloader's countdown
            self._driver.reach_shell()
        except BaseException:
            self.close()
            raise

    def _open(self, target: Target, passwords: PasswordSource, rate: float) -> None:
        """Opens the port and listens. A console server needs a moment to free a port that its last client has left."""
        patience = Deadline(_FREEING_SECONDS)
        while True:
            self._console = Console(open_port(target, self._task, self._stack), rate)
            self._stack.callback(self._console.end_log)
            self._driver = ShellDriver(self._console, target, self._task, passwords)
            try:
                self._driver.listen_first()
            except LinkLost as error:
                if target.address.scheme == "serial":
                    raise
                if patience.passed:
                    raise hang_up_error(target, self._console.text) from error
            else:
                return
            self._stack.close()
            pause(0.5)

    def _launch(self, script: str, awaited: str, quiet: float = 1.5) -> re.Match[str]:
        """Starts `script`, again if need be, until `awaited` shows in its output."""
        assert "'" not in script
        log_text("script", script)
        console = self._console
        # A copy that reaches the shell whole is a comment, or a syntax error where a prompt takes no comments.
        # The last part of one that a stray line end has cut in two has an open quote, so it does not run either.
        # A byte that strays into the typed line, next to the script, spoils only one of the idle commands.
        copies = f"#):;{script};:'\n" * 2
        for attempt in range(_ATTEMPTS):
            mark = secrets.token_hex(2)
            line = shell_command(
                f'echo "R""{mark}";read -r a;read -r b;[ "$a" = "$b" ]&&a=${{a#??}}&&eval "${{a%?}}";echo "E""{mark}"'
            )
            patience = quiet * (1 + attempt / 4)
            self.busy = True
            console.type(line)
            if console.expect(f"R{mark}\n", patience, len(line)):
                console.type(copies)
                console.expect(f"{awaited}|E{mark}\n", patience, len(copies))
                if match := re.search(awaited, console.text, re.DOTALL):
                    return match
            self._driver.regain_shell()
        raise BoardError(
            "The serial line damages every command that is typed.", "Check the cable, or lower the baud rate."
        )

    def query(self, script: str, quiet: float = 1.5) -> str:
        mark = secrets.token_hex(2)
        twice = f'o=$({{ {script}; }} 2>&1);printf "A%s%sB%s%sC%s" {mark} "$o" {mark} "$o" {mark}'
        output = self._launch(twice, rf"A{mark}(.*)B{mark}\1C{mark}", quiet)[1]
        self._console.expect(f"C{mark}E", 0.3)
        self._console.settle(0.03, 0.3)
        self.busy = False
        return output

    def slow_query(self, script: str) -> str:
        return self.query(script, quiet=20)

    def put(self, path: str, data: bytes) -> None:
        # A fault that its own echo happens to undo shows only in gzip's checksum.
        for _ in range(_UPLOADS):
            complaint = self._upload(path, data)
            if not complaint:
                return
            if "space" in complaint:
                break
        raise write_failure(path, complaint)

    def _upload(self, path: str, data: bytes) -> str:
        """Types a file into the console once, and returns any error message of the board's."""
        lines, unpacking = quote_for_script(path + ".lines"), ""
        if "yes" in self.query(f"echo yes|gzip|gzip -d;: >{lines}"):
            data, unpacking = gzip.compress(data, mtime=0), "|gzip -d"
        chunks = printf_chunks(data)
        ChunkSender(self._console, self._driver, self._launch, lines).send(chunks, self._task)
        complaint = self.query(
            f"{joining_script(lines, len(chunks))}{unpacking}>{quote_for_script(path)}", quiet=5
        ).strip()
        self.query(f"rm -f {lines}")
        return complaint

    def start_agent(self, path: str) -> Channel:
        self._launch(f"{quote_for_script(path)} serve", "devprof-agent-ready\n")
        return _AgentChannel(self._console, self)

    def _leave(self) -> None:
        if not self.abandoned:
            with uninterrupted(), contextlib.suppress(DevprofError):
                self._driver.leave(busy=self.busy)

    def close(self) -> None:
        self._stack.close()
