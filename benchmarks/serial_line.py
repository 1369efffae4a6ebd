"""Uploads at 115200 baud, to a shell on a pty behind a pacing relay."""

import contextlib
import functools
import lzma
import math
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from support.boards import SHELLS, console, send
from support.relay import Relay

from benchmarks.common import Row, Setting, seconds
from devprof.base.progress import Task
from devprof.base.tools import find_tool
from devprof.board.session import open_session
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings, load_target
from devprof.target.arch import host_arch

_BYTES_A_SECOND = 11520
# rz drains its output as it ends, and then flushes it. On a pty the drain waits for nothing, so the flush often takes
# the last ACK with it. An XMODEM sender then repeats its EOT, which the shell reads as Ctrl-D. A UART loses nothing.
_KEEP_OUTPUT = """
#include <sys/ioctl.h>
#include <termios.h>
int tcflush(int terminal, int queue) { return queue == TCOFLUSH ? 0 : ioctl(terminal, TCFLSH, TCIFLUSH); }
"""


class _BadCopy(Exception):
    """A peer ended well, but the board does not have the file."""


@contextlib.contextmanager
def _line(folder: Path, latency: float = 0) -> Iterator[Relay]:
    folder.mkdir()
    with (
        console(SHELLS["dash"], folder, PS1="board# ") as board,
        Relay(board, baud=115200, latency=latency) as relay,
    ):
        yield relay


def _add_tool(folder: Path, name: str, script: str) -> None:
    path = folder / "applets" / name
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)


def _add_rz(folder: Path) -> None:
    library = folder / "keep-output.so"
    compiler: list[str | Path] = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=_KEEP_OUTPUT, text=True, check=True, timeout=60)
    _add_tool(folder, "rz", f'LD_PRELOAD={library} exec {find_tool("rz", "lrzsz")} "$@"')


def _peer_seconds(program: Path, latency: float) -> float:
    """Three times what XMODEM needs, which waits for an answer to each 128 bytes, and a minute."""
    size = program.stat().st_size
    return 60 + 3 * (size / _BYTES_A_SECOND + size / 128 * 2 * latency)


def _check_copy(copy: Path, program: Path) -> None:
    if not copy.exists() or copy.read_bytes() != program.read_bytes():
        raise _BadCopy("its copy differs from the original")


def _devprof(folder: Path, data: bytes, latency: float) -> float:
    with _line(folder, latency) as relay:
        target = load_target(f"{relay.url}&work_root={folder}")
        with open_session(target, Task("")) as session:
            return send(session, {"bin/program": data}).seconds


def _zmodem(folder: Path, program: Path, latency: float) -> float:
    limit = _peer_seconds(program, latency)
    with _line(folder, latency) as relay, socket.create_connection(("127.0.0.1", relay.port)) as line:
        _add_rz(folder)
        line.sendall(b"rz -q\n")
        taken = seconds(
            lambda: subprocess.run(
                ["sz", "-q", program], stdin=line.fileno(), stdout=line.fileno(), check=True, timeout=limit
            )
        )
    _check_copy(folder / program.name, program)
    return taken


def _labgrid(folder: Path, program: Path, latency: float) -> float:
    python = Path(sys.prefix).parent / ".venv-labgrid/bin/python"
    with _line(folder, latency) as relay:
        _add_rz(folder)
        _add_tool(folder, "which", 'command -v "$1"')
        # labgrid has rz write to what mktemp gives, and Debian's rz refuses a name with a folder in it.
        _add_tool(folder, "mktemp", "echo upload")
        printed = subprocess.check_output(
            [python, Path(__file__).with_name("labgrid_put.py"), str(relay.port), program, folder / "copy"],
            stdin=subprocess.DEVNULL,
            timeout=_peer_seconds(program, latency),
        )
    _check_copy(folder / "copy", program)
    return float(printed)


def _beside_peer(name: str, send_with_peer: Callable[[], float], ours: float) -> Row:
    """A peer that fails gives a row with no figure, and the later rows still come."""
    work = f"  its speed to that of {name}"
    try:
        theirs = send_with_peer()
    except subprocess.TimeoutExpired as error:
        return Row(work, math.nan, f"{name} FAILED: it had not finished after {error.timeout:.0f} s")
    except (subprocess.CalledProcessError, _BadCopy) as error:
        return Row(work, math.nan, f"{name} FAILED: {error}")
    return Row(work, theirs / ours, f"{name} {theirs:.1f} s")


def _first_contact(folder: Path) -> Row:
    """What a board that has never seen devprof is sent before a program of its own can be measured."""
    toolchain = find_toolchain(ToolchainSettings(), host_arch().isa)
    agent, hooks = firmware.agent(toolchain), firmware.preload_library(toolchain)
    with _line(folder) as relay:
        target = load_target(f"{relay.url}&work_root={folder}")

        def connect_and_send() -> None:
            with open_session(target, Task("")) as session:
                send(session, {"lib/hooks.so": hooks.read_bytes()})

        first, again = seconds(connect_and_send), seconds(connect_and_send)
    packed = sum(len(lzma.compress(path.read_bytes())) for path in (agent, hooks))
    detail = f"{first - again:.1f} s more than a later one, for {packed:,} B as xz"
    return Row("first contact, to the line rate on xz", packed / _BYTES_A_SECOND / (first - again), detail)


def upload(setting: Setting) -> Iterator[Row]:
    yield _first_contact(setting.folder / "first-contact")
    program = setting.binary("armv7-neon")
    data = program.read_bytes()
    packed = len(lzma.compress(data))
    for latency in (0, 0.016):
        taken = _devprof(setting.folder / f"devprof-{latency}", data, latency)
        detail = f"{taken:.1f} s for {len(data):,} B, {packed:,} as xz"
        yield Row(
            f"serial upload, {latency * 1e3:.0f} ms latency, to the line rate on xz",
            packed / _BYTES_A_SECOND / taken,
            detail,
            at_least=0.9,
        )
        for name, peer in (("ZMODEM", _zmodem), ("labgrid", _labgrid)):
            folder = setting.folder / f"{name}-{latency}"
            yield _beside_peer(name, functools.partial(peer, folder, program, latency), taken)
