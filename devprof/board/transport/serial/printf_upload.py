"""Types a small file into a console, as numbered printf formats that go to `cat` and never to the shell's parser."""

import re
import secrets
from collections.abc import Callable

from devprof.base.progress import Task
from devprof.board.transport.serial.console import END_OF_UPLOAD, KILL_LINE, Console
from devprof.board.transport.serial.shell_driver import ShellDriver
from devprof.errors import BoardError, DiskFull

_CHUNK_CHARACTERS = 400
# Together they stay within the terminal's buffer of 4,095 bytes.
_CHUNKS_AT_ONCE = 8
_ATTEMPTS = 25
_STALL_SECONDS = 3
_USUAL_END_OF_INPUT = "\x04"

# Starts a script, and waits for a pattern in its output.
Launcher = Callable[[str, str], re.Match[str]]


def printf_chunks(data: bytes, length: int = _CHUNK_CHARACTERS) -> list[str]:
    """Returns formats for printf that write `data`. They hold letters, digits and backslashes, and nothing else."""
    chunks = [""]
    for index, byte in enumerate(data):
        if len(chunks[-1]) > length:
            chunks.append("")
        if bytes([byte]).isalnum():
            chunks[-1] += chr(byte)
        elif data[index + 1 : index + 2].isdigit():  # which a shorter escape would take in
            chunks[-1] += f"\\{byte:03o}"
        else:
            chunks[-1] += f"\\{byte:o}"
    return chunks


def joining_script(file: str, count: int) -> str:
    """Returns a script that prints the data whose `count` chunks a `ChunkSender` has put in `file`."""
    # Of the copies of a chunk, the last is the intact one. The number stands twice, so damage cannot change it.
    # bash would warn of a null byte that the line has added.
    return (
        f'set -f;{{ l=$(cat {file});}} 2>&-;for w in $l;do IFS=:;set -- $w;case $2 in ""|*[!0-9]*);;'
        '*)[ "${1#?}" = $2 ]&&eval "p$2=\\$3";;esac;done;'
        f'i=0;while [ $i -lt {count} ];do eval "f=\\$p$i";printf "$f";i=$((i+1));done'
    )


class ChunkSender:
    """Appends chunks to `file` on the board until each has arrived intact.

    The terminal's echo shows what really arrived, at no cost in time.
    """

    def __init__(self, console: Console, driver: ShellDriver, launch: Launcher, file: str) -> None:
        self._console, self._driver, self._launch, self._file = console, driver, launch, file
        self._mark = secrets.token_hex(2)
        # The key that ends the `cat` which is receiving; None while none is.
        self._end_of_input: str | None = None

    def send(self, chunks: list[str], task: Task) -> None:
        waiting = [f"#{number}:{number}:{chunk}:" for number, chunk in enumerate(chunks)]
        total, last_arrival = sum(map(len, waiting)), 0
        for turn in range(_ATTEMPTS * len(chunks) // _CHUNKS_AT_ONCE + _ATTEMPTS):
            arrived = self._type_batch(waiting[:_CHUNKS_AT_ONCE], turn)
            waiting = [line for line in waiting if line not in arrived]
            task.advance(total - sum(map(len, waiting)), total, "bytes")
            if not waiting:
                self._end_receiver()
                return
            if self._receiver_has_gone(any_arrived=bool(arrived)):
                self._end_receiver()
            if arrived:
                last_arrival = turn
            if turn - last_arrival > _ATTEMPTS:
                break
        hint = "Check the cable, or lower the baud rate."
        raise BoardError("The console does not echo what is sent to it intact.", hint)

    def _start_receiver(self) -> None:
        # Leaving line mode for a moment voids an end of input that came after `cat` had gone; dash would exit on it.
        script = (
            "s=$(stty -g 2>&-);e=0;stty echo icanon -isig eof ^_ 2>&-&&e=1;"
            f'echo L""{self._mark}$e;echo >>{self._file};cat >>{self._file};stty -icanon 2>&-;stty $s 2>&-'
        )
        stty_worked = self._launch(script, rf"L{self._mark}(\d)\n")[1] == "1"
        self._end_of_input = END_OF_UPLOAD if stty_worked else _USUAL_END_OF_INPUT

    def _type_batch(self, batch: list[str], turn: int) -> list[str]:
        """Types lines to the receiver, and returns those that arrived."""
        console = self._console
        if self._end_of_input is None:
            self._start_receiver()
        # The turn's number tells this copy's echo from a late one of an earlier copy.
        end = f"_{turn}\n"
        text = KILL_LINE + "\n" + "".join(line + end for line in batch)
        console.type(text)
        # Damage costs an echo a few bytes. One that lacks more is late, and typing on would lengthen the queue.
        console.await_echo(len(text) - 16, _STALL_SECONDS)
        console.expect(re.escape(batch[-1][-16:] + end), 0.3, 16)
        echo = console.text
        if "No space left" in echo:
            raise DiskFull("The board's disk is full.", "Free some space, or set work_root.")
        # A line with a prompt before it went to the shell.
        return [line for line in batch if f"\n{line}{end}" in echo]

    def _receiver_has_gone(self, *, any_arrived: bool) -> bool:
        """Whether `cat` is no longer reading, as no echo at all shows, or the mark that ends a script."""
        echo = self._console.text
        if not any_arrived and not self._console.expect(r"#", 0.3):
            return True
        return bool(re.search(r"\nE[0-9a-f]{4}\n", echo))

    def _end_receiver(self) -> None:
        self._console.type(f"{KILL_LINE}\n{self._end_of_input}")
        if not self._console.expect(r"E\w{4}\n", 1):
            self._driver.regain_shell()
        self._console.settle(0.03, 0.3)
        self._end_of_input = None
