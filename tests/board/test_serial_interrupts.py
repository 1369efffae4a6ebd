"""Ctrl-C at the moments when a console is hardest to give back."""

import os
import sys
import termios
import threading

import pytest
from support.boards import SHELLS, console
from support.cli import wait_until
from support.relay import Relay, connect

from devprof.base import deadline
from devprof.board.transport.local import SocketChannel

pytestmark = [pytest.mark.board, pytest.mark.compiler]


@pytest.fixture
def stop():
    """This thread obeys it, as a board's thread obeys Ctrl-C."""
    deadline.set_stop_event(event := threading.Event())
    yield event
    deadline.set_stop_event(threading.Event())


@pytest.fixture
def interrupt_after(stop, monkeypatch):
    def arrange(text, more_writes=0):
        """Interrupts once `text` has been written, and `more_writes` after it."""
        write, since = SocketChannel.write, []

        def counting(channel, data):
            write(channel, data)
            if since or text in data:
                since.append(data)
            if len(since) > more_writes:
                stop.set()

        monkeypatch.setattr(SocketChannel, "write", counting)

    return arrange


def slow_down_stty(folder, seconds):
    stty = folder / "applets/stty"
    stty.unlink()
    stty.write_text(f'#!/bin/sh\nsleep {seconds}\nexec /bin/stty "$@"\n')
    stty.chmod(0o755)


def assert_given_back(board, folder, settings):
    """Typed at once: what a forgotten agent swallows is lost, even though it ends by itself later."""
    os.write(board, b'echo "free$a" >state\n')
    wait_until(lambda: (folder / "state").exists() and (folder / "state").read_text() == "free\n", 20)
    assert termios.tcgetattr(board) == settings


@pytest.mark.parametrize(
    ("text", "more_writes", "stty_seconds"),
    [
        pytest.param(b"stty -g", 0, 0.05, id="before the receiver has the terminal"),
        pytest.param(b"\n\x1f", 0, 0.4, id="while the receiver restores the terminal"),
        pytest.param(b" serve", 0, 0, id="while the agent starts"),
        pytest.param(b" serve", 2, 0, id="while the agent is checked"),
    ],
)
def test_an_interrupt_at_first_contact(tmp_path, interrupt_after, text, more_writes, stty_seconds):
    with console(SHELLS["dash"], tmp_path) as board, Relay(board) as relay:
        settings = termios.tcgetattr(board)
        slow_down_stty(tmp_path, stty_seconds)
        interrupt_after(text, more_writes)
        with pytest.raises(KeyboardInterrupt), connect(relay, tmp_path):
            pass
        assert_given_back(board, tmp_path, settings)


def test_an_interrupt_does_not_cut_the_clean_up_short(tmp_path, stop):
    with console(SHELLS["dash"], tmp_path) as board, Relay(board) as relay:
        settings = termios.tcgetattr(board)

        def work():
            with connect(relay, tmp_path):
                stop.set()
            deadline.check_interrupt()

        with pytest.raises(KeyboardInterrupt):
            work()
        assert_given_back(board, tmp_path, settings)


def test_an_interrupt_types_nothing_at_a_bootloader(tmp_path, stop):
    script = "import time\nwhile True: print('Hit any key to stop autoboot', flush=True); time.sleep(0.1)"
    with console([sys.executable, "-S", "-c", script], tmp_path) as board, Relay(board) as relay:
        wait_until(lambda: relay.received)
        threading.Timer(1, stop.set).start()
        with pytest.raises(KeyboardInterrupt), connect(relay, tmp_path):
            pass
        assert not relay.sent


def test_an_interrupt_during_a_slow_login_logs_out_again(tmp_path, interrupt_after):
    script = """
import os, termios, time
while True:
    while input("board login: ") != "root": pass
    time.sleep(1)
    termios.tcflush(0, termios.TCIFLUSH)  # as login does
    os.system("ash -i; echo >logged-out")"""
    with console([sys.executable, "-S", "-c", script], tmp_path) as board, Relay(board) as relay:
        interrupt_after(b"root\n")
        with pytest.raises(KeyboardInterrupt), connect(relay, tmp_path):
            pass
        wait_until((tmp_path / "logged-out").exists, 20)
