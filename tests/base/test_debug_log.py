import itertools
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devprof.base import debug_log
from devprof.base.tools import run_tool
from devprof.board.agent import frames


@pytest.fixture(autouse=True)
def log(caplog, monkeypatch):
    monkeypatch.setattr(debug_log, "_secrets", set())
    caplog.set_level(logging.DEBUG, "devprof")
    return caplog


@given(cuts=st.lists(st.integers(0, 40)))
def test_a_secret_is_masked_however_it_is_split(log, cuts):
    log.clear()
    debug_log.conceal("abab\u00e9ab")
    debug_log.conceal("x\\yz")
    data, stream = "ab abab\u00e9ab\r\n\x1b x\\yz: ab".encode(), debug_log.StreamLog("<")
    edges = sorted([0, *cuts, len(data)])
    for start, end in itertools.pairwise(edges):
        stream.add(data[start:end])
        stream.flush()
    stream.close()
    assert "".join(message[2:] for message in log.messages) == r"ab ***\r\n\x1b ***: ***"


def test_commands(log):
    debug_log.conceal("it's")
    run_tool(["true", "a b", "it's", "http://me:pw@pdu/off", "x://a?password=pw"])
    run_tool(["false", "-P", "pw"], private=True)
    assert log.messages == [
        "run true 'a b' '***' http://me@pdu/off 'x://a?password=...'",
        "exit status 0",
        "run false (arguments not shown)",
        "exit status 1",
    ]


def test_nothing_is_recorded_unless_asked_for(log):
    logging.getLogger("devprof").setLevel(logging.NOTSET)
    run_tool(["true"])
    debug_log.StreamLog("<").add(b"line\n")
    assert log.messages == []


def test_damaged_frames_are_told_from_console_text():
    other = b"\x01\x80\0data[  1.000000] usb\r\nmore data[  2.000000] eth0\r\nKilled\r\n\x02\x80\0data\nrest#"
    assert frames.console_lines(other) == [b"[  1.000000] usb\r\n", b"[  2.000000] eth0\r\n", b"Killed\r\n"]
