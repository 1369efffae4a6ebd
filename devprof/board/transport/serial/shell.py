"""A shell on a serial console, where any byte may be lost, changed or added.

Only one short, fixed line is ever typed at the prompt. It reads a script twice and runs it, in a
subshell, if both copies agree; so a damaged script never runs and the user's shell keeps its state.
"""

import contextlib
import gzip
import re
import secrets

from devprof.base.deadline import uninterrupted
from devprof.base.debug_log import log_text
from devprof.base.progress import Task
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.serial.console import Console
from devprof.board.transport.serial.login import END_OF_PIECES, KILL_LINE, QUIT_WORD, Login
from devprof.board.transport.serial.port import open_port
from devprof.board.transport.shell import Channel, Shell, word
from devprof.errors import BoardError, DevprofError, DiskFull
from devprof.target import Target

_ATTEMPTS = 25
_UPLOADS = 3
_PIECE_CHARACTERS = 400
# Together they stay within the terminal's buffer of 4,095 bytes.
_PIECES_AT_ONCE = 8
_STALL_SECONDS = 3


def printf_pieces(data: bytes, length: int = _PIECE_CHARACTERS) -> list[str]:
    """Formats for printf that write `data`. They hold letters, digits and backslashes, and nothing else."""
    pieces = [""]
    for index, byte in enumerate(data):
        if len(pieces[-1]) > length:
            pieces.append("")
        if bytes([byte]).isalnum():
            pieces[-1] += chr(byte)
        else:
            pieces[-1] += f"\\{byte:03o}" if data[index + 1 : index + 2].isdigit() else f"\\{byte:o}"
    return pieces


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
    kind = "serial"

    def __init__(self, target: Target, task: Task, passwords: PasswordSource) -> None:
        self.rate = target.address.baud / 10
        self._task = task
        self._stack = contextlib.ExitStack()
        # Whether something that devprof started may still have the console.
        self.busy = False
        try:
            self._console = Console(open_port(target, task, self._stack), self.rate)
            self._stack.callback(self._console.end_log)
            self._login = Login(self._console, target, task, passwords)
            self._login.listen_first()
            self._stack.callback(self._leave)  # no sooner, since a key would stop a bootloader's countdown
            self._login.reach_shell()
        except BaseException:
            self.close()
            raise

    def _launch(self, script: str, awaited: str, quiet: float = 1.5) -> re.Match[str]:
        """Starts `script`, again if need be, until `awaited` shows in its output."""
        assert "'" not in script
        log_text("script", script)
        console = self._console
        # A copy that reaches the shell whole is a comment. The last part of one that a stray line
        # end has cut in two has an open quote, so the shell does not run that either.
        # A byte that strays into the typed line, next to the script, spoils only one of the idle commands.
        copies = f"#:;{script};:'\n" * 2
        for attempt in range(_ATTEMPTS):
            mark = secrets.token_hex(2)
            line = (
                f' (echo "R""{mark}";read -r a;read -r b;[ "$a" = "$b" ]&&a=${{a#?}}&&eval "${{a%?}}";echo '
                f'"E""{mark}")\n'
            )
            patience = quiet * (1 + attempt / 4)
            self.busy = True
            console.type(line)
            if console.expect(f"R{mark}\n", patience, len(line)):
                console.type(copies)
                console.expect(f"{awaited}|E{mark}\n", patience, len(copies))
                if match := re.search(awaited, console.text, re.DOTALL):
                    return match
            self._login.reach_shell(lost=True)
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

    def put(self, path: str, data: bytes) -> None:
        # A fault that its own echo happens to undo shows only in gzip's checksum.
        for _ in range(_UPLOADS):
            if not (complaint := self._upload(path, data)):
                return
            if "space" in complaint:
                break
        kind = DiskFull if "space" in complaint else BoardError
        raise kind(f"Cannot write {path} on the board: {complaint}", "Free some space, or set work_root.")

    def _upload(self, path: str, data: bytes) -> str:
        """The data goes to `cat` as numbered printf formats, never to the shell's parser. Returns any complaint."""
        lines = word(path + ".lines")
        packed = "yes" in self.query(f"echo yes|gzip|gzip -d;: >{lines}")
        pieces = printf_pieces(gzip.compress(data, mtime=0) if packed else data)
        self._send_pieces(lines, [f"#{number}:{number}:{piece}:" for number, piece in enumerate(pieces)])
        # Of the copies of a piece, the last is the sound one. The number stands twice, so damage cannot change it.
        # bash would warn of a null byte that the line has added.
        complaint = self.query(
            f'set -f;{{ l=$(cat {lines});}} 2>&-;for w in $l;do IFS=:;set -- $w;case $2 in ""|*[!0-9]*);;'
            '*)[ "${1#?}" = $2 ]&&eval "p$2=\\$3";;esac;done;'
            f'i=0;while [ $i -lt {len(pieces)} ];do eval "f=\\$p$i";printf "$f";i=$((i+1));done'
            f"{'|gzip -d' * packed}>{word(path)}",
            quiet=5,
        ).strip()
        self.query(f"rm -f {lines}")
        return complaint

    def _send_pieces(self, file: str, lines: list[str]) -> None:
        """The terminal's echo shows what really arrived, at no cost in time."""
        console, mark, waiting = self._console, secrets.token_hex(2), list(lines)
        # Leaving line mode for a moment voids an end of input that came after `cat` had gone; dash would exit on it.
        receiver = (
            f"s=$(stty -g 2>&-);e=0;stty echo icanon -isig eof ^_ 2>&-&&e=1;"
            f'echo L""{mark}$e;echo >>{file};cat >>{file};stty -icanon 2>&-;stty $s 2>&-'
        )
        end_of_input, last_arrival = None, 0
        for turn in range(_ATTEMPTS * len(lines) // _PIECES_AT_ONCE + _ATTEMPTS):
            if end_of_input is None:
                end_of_input = END_OF_PIECES if self._launch(receiver, rf"L{mark}(\d)\n")[1] == "1" else "\x04"
            # The turn's number tells this copy's echo from a late one of an earlier copy.
            batch, end = waiting[:_PIECES_AT_ONCE], f"_{turn}\n"
            console.type(text := KILL_LINE + "\n" + "".join(line + end for line in batch))
            # Damage costs an echo a few bytes. One that lacks more is late, and typing on would lengthen the queue.
            console.await_echo(len(text) - 16, _STALL_SECONDS)
            console.expect(re.escape(batch[-1][-16:] + end), 0.3, 16)
            if "No space left" in (echo := console.text):
                raise DiskFull("The board's disk is full.", "Free some space, or set work_root.")
            # A prompt between the lines, or no echo at all, means that `cat` is no longer reading.
            arrived = [line for line in batch if f"\n{line}{end}" in echo]
            waiting = [line for line in waiting if line not in arrived]
            self._task.advance(sum(map(len, lines)) - sum(map(len, waiting)), sum(map(len, lines)), "bytes")
            if not waiting or (not arrived and not console.expect(r"#", 0.3)) or re.search(r"\nE[0-9a-f]{4}\n", echo):
                console.type(f"{KILL_LINE}\n{end_of_input}")
                if not console.expect(r"E\w{4}\n", 1):
                    self._login.reach_shell(lost=True)
                console.settle(0.03, 0.3)
                end_of_input = None
            if not waiting:
                return
            last_arrival = turn if arrived else last_arrival
            if turn - last_arrival > _ATTEMPTS:
                break
        raise BoardError(
            "The console does not echo what is sent to it intact.", "Check the cable, or lower the baud rate."
        )

    def start_agent(self, path: str) -> Channel:
        self._launch(f"{word(path)} serve", "devprof-agent-ready\n")
        return _AgentChannel(self._console, self)

    def _leave(self) -> None:
        if not self.abandoned:
            with uninterrupted(), contextlib.suppress(DevprofError):
                self._login.leave(busy=self.busy)

    def close(self) -> None:
        self._stack.close()
