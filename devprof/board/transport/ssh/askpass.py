"""Brings the questions of the system's ssh to devprof, through two named pipes. So no password is in an environment."""

import os
import select
from pathlib import Path
from typing import NamedTuple

from devprof.base.files import write_atomically
from devprof.base.text import decode_output

# With the hint "none", ssh only wants something shown. An ssh that gets no answer is ended, since it would send an
# empty password.
_PROGRAM = b"""#!/bin/sh
printf '%s %s %s\\0' "$PPID" "${SSH_ASKPASS_PROMPT:-ask}" "$1" >"${0%/*}/questions"
[ "$SSH_ASKPASS_PROMPT" != none ] || exit 0
if IFS= read -r answer <"${0%/*}/answers"; then printf '%s\\n' "$answer"; else kill -KILL "$PPID"; fi
"""


class Question(NamedTuple):
    """A prompt or a notice that the process `asker` would have written on a terminal."""

    asker: int
    wants_answer: bool
    text: str


class Askpass:
    """An SSH_ASKPASS program in `folder`, which must be private."""

    def __init__(self, folder: Path) -> None:
        write_atomically(folder / "askpass", _PROGRAM, 0o700)
        self.environment = {"SSH_ASKPASS": str(folder / "askpass"), "SSH_ASKPASS_REQUIRE": "force"}
        self._questions, self._answers = _open_pipe(folder / "questions"), _open_pipe(folder / "answers")
        self._received = b""

    def next_question(self, seconds: float) -> Question | None:
        if b"\0" not in self._received:
            waiting = select.poll()
            waiting.register(self._questions, select.POLLIN)
            if waiting.poll(seconds * 1000):
                self._received += os.read(self._questions, 1 << 16)
        record, end, rest = self._received.partition(b"\0")
        if not end:
            return None
        self._received = rest
        asker, hint, text = decode_output(record).split(" ", 2)
        return Question(int(asker), hint != "none", text)

    def answer(self, text: str) -> None:
        os.write(self._answers, os.fsencode(text.partition("\n")[0]) + b"\n")

    def close(self) -> None:
        os.close(self._questions)
        os.close(self._answers)


def _open_pipe(path: Path) -> int:
    """Makes a named pipe and opens it for both directions, so that neither side waits for the other to open it."""
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
