"""Uploads at 115200 baud, to a shell on a pty behind a pacing relay."""

import contextlib
import lzma
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from support.boards import SHELLS, console, send
from support.relay import Relay

from benchmarks.common import Row, Setting, command, seconds
from devprof.base.progress import Task
from devprof.board.session import open_session
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings, load_target
from devprof.target.arch import host_arch

_BYTES_A_SECOND = 11520


@contextlib.contextmanager
def _line(folder: Path, latency: float = 0, *tools: str) -> Iterator[Relay]:
    folder.mkdir()
    with (
        console(SHELLS["dash"], folder, PS1="board# ") as board,
        Relay(board, baud=115200, latency=latency) as relay,
    ):
        for tool in tools:
            (folder / "applets" / tool).symlink_to(shutil.which(tool) or tool)
        yield relay


def _devprof(folder: Path, data: bytes, latency: float) -> float:
    with _line(folder, latency) as relay:
        target = load_target(f"{relay.url}&work_root={folder}")
        with open_session(target, Task("")) as session:
            return send(session, {"bin/program": data}).seconds


def _zmodem(folder: Path, program: Path, latency: float) -> float:
    with _line(folder, latency, "rz") as relay, socket.create_connection(("127.0.0.1", relay.port)) as line:
        line.sendall(b"rz -q\n")
        taken = seconds(
            lambda: subprocess.run(["sz", "-q", program], stdin=line.fileno(), stdout=line.fileno(), check=True)
        )
    assert (folder / program.name).read_bytes() == program.read_bytes()
    return taken


def _labgrid(folder: Path, program: Path, latency: float) -> float:
    python = Path(sys.prefix).parent / ".venv-labgrid/bin/python"
    with _line(folder, latency, "rz", "which") as relay:
        # labgrid has rz write to what mktemp gives, and Debian's rz refuses a name with a folder in it.
        (mktemp := folder / "applets/mktemp").write_text("#!/bin/sh\necho upload\n")
        mktemp.chmod(0o700)
        taken = float(
            command(python, Path(__file__).with_name("labgrid_put.py"), relay.port, program, folder / "copy")()
        )
    assert (folder / "copy").read_bytes() == program.read_bytes()
    return taken


def _first_contact(folder: Path) -> Row:
    """What a board that has never seen devprof is sent before a program of its own can be measured."""
    toolchain = find_toolchain(ToolchainSettings(), host_arch().isa)
    agent, hooks = firmware.agent(toolchain), firmware.preload_library(toolchain, needs_libdl=False)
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
            theirs = peer(setting.folder / f"{name}-{latency}", program, latency)
            yield Row(f"  its speed to that of {name}", theirs / taken, f"{name} {theirs:.1f} s")
