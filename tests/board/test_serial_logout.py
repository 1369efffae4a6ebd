"""Logging out of a console, on a line that may spoil what is typed."""

import time

import pytest

from devprof.board.transport.serial.console import Console
from devprof.board.transport.serial.shell_driver import log_out

SPOILT, LOGGED_OUT = b" exot\r\nsh: exot: not found\r\nroot@board:~# ", b" exit\r\n\r\nboard login: "


class Line:
    """A line that answers each write with the next of its answers."""

    def __init__(self, answers):
        self.answers, self._waiting = list(answers), b""

    def write(self, data):
        self._waiting = self.answers.pop(0)

    def read(self, seconds):
        data, self._waiting = self._waiting, b""
        time.sleep(0 if data else min(seconds, 0.01))
        return data


@pytest.mark.parametrize("answers", [[LOGGED_OUT], [SPOILT, LOGGED_OUT], [b"root@board:~# "], [SPOILT] * 3])
def test_exit_is_typed_again_only_to_a_shell_that_has_answered(answers):
    line = Line(answers)
    log_out(Console(line, 11520))
    assert line.answers == []
