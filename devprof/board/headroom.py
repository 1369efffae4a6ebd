"""Asks a board's kernel what memory it has to give."""

from devprof.board.session import Session
from devprof.capture.headroom import Headroom
from devprof.formats.meminfo import parse_meminfo


def read_headroom(session: Session) -> Headroom:
    return Headroom(meminfo=parse_meminfo(session.agent.text("/proc/meminfo")))
