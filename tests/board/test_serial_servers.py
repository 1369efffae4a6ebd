"""Console servers: the real ser2net in each of its modes, and the telnet protocol by itself."""

import contextlib
import functools
import os
import random
import socket
import termios

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.boards import SER2NET_MODES, SHELLS, console, send, ser2net
from support.cli import wait_until
from support.relay import Relay
from support.side_by_side import side_by_side

from devprof.base.progress import Task
from devprof.board.agent.transfer import download
from devprof.board.session import open_session
from devprof.board.transport import open_shell
from devprof.board.transport.local import SocketChannel
from devprof.board.transport.serial.telnet import LineSettings, ServerChannel, TelnetProtocol
from devprof.errors import BoardError, InputError
from devprof.target import load_target

PAIRS = [(scheme, mode) for scheme in ("serial+socket", "serial+rfc2217", "serial+telnet") for mode in SER2NET_MODES]
PAIRS.append(("telnet", "telnet"))
AWKWARD = b"\xff\xff\xfd\x01\r\0\r\n\0\xff\xfa\x2c\xff\xf0\xff"


@contextlib.contextmanager
def served_shell(folder, mode):
    with console(SHELLS["ash"], folder) as board, Relay(board, device=True) as relay:
        device = load_target(relay.url).address.path
        # Opened first, since newer releases of ser2net let nobody but root open it after them.
        with open(os.open(device, os.O_RDONLY | os.O_NOCTTY)) as terminal, ser2net(folder, mode, device) as port:
            yield port, terminal


def speed_of(terminal):
    return termios.tcgetattr(terminal)[4]


def transfer(scheme, mode):
    def case(folder):
        data = (AWKWARD + random.Random(0).randbytes(500)) * 3 + random.Random(1).randbytes(30000)
        with served_shell(folder, mode) as (port, terminal):
            target = load_target(f"{scheme}://127.0.0.1:{port}?baud=921600&work_root={folder}")
            with open_session(target, Task("test")) as session:
                send(session, {"bin/file": data})
                assert (folder / f"devprof-{os.getuid()}/bin/file").read_bytes() == data
                assert download(session.agent, f"{session.folder}/bin/file", 1 << 20) == data
                sets_the_speed = (scheme, mode) == ("serial+rfc2217", "rfc2217")
                assert speed_of(terminal) == (termios.B921600 if sets_the_speed else termios.B9600)
            open_shell(target, Task("test")).close()  # at once, while the server is still freeing the port

    return case


def busy(scheme, mode):
    def case(folder):
        with served_shell(folder, mode) as (port, _), socket.create_connection(("127.0.0.1", port)) as other:
            # ser2net may give a client the port only once it has negotiated. The banner comes then.
            wait_until(functools.partial(ServerChannel(SocketChannel(other)).read, 0.1))
            with pytest.raises(BoardError, match="is busy: Port already in use"):
                open_shell(load_target(f"{scheme}://127.0.0.1:{port}"), Task("test"))

    return case


def unplugged(folder):
    with ser2net(folder, "telnet", folder / "ttyUSB9") as port, pytest.raises(BoardError, match="Device open failure"):
        open_shell(load_target(f"serial+socket://127.0.0.1:{port}"), Task("test"))


CASES = {f"{scheme} to {mode}": transfer(scheme, mode) for scheme, mode in PAIRS}
CASES |= {f"{scheme} to a busy {mode}": busy(scheme, mode) for scheme, mode in (PAIRS[0], PAIRS[1], PAIRS[5])}
CASES |= {"an unplugged adapter": unplugged}


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    with side_by_side(CASES, request, tmp_path_factory) as futures:
        yield futures


@pytest.mark.board
@pytest.mark.compiler
@pytest.mark.parametrize("case", CASES)
def test_ser2net(outcomes, case):
    outcomes[case].result()


class Scripted:
    """A connection that delivers the given reads, and keeps what is written."""

    def __init__(self, *reads):
        self.reads, self.written = list(reads), b""

    def read(self, seconds):
        return self.reads.pop(0) if self.reads else b""

    def write(self, data):
        self.written += data


def read_all(channel, line):
    data = b""
    while line.reads:
        data += channel.read(0)
    return data


COMMANDS = [b"\xff\xf1", b"\xff\xfd\x18", b"\xff\xfb\xff", b"\xff\xfa\x2c\x6b\xff\xff\xff\xf0"]
TRICKY = st.lists(st.sampled_from(AWKWARD), max_size=8).map(bytes)


@given(st.lists(st.tuples(TRICKY, st.sampled_from([b"", *COMMANDS]))), st.booleans(), st.integers(1, 9))
def test_data_comes_through_however_it_is_split_or_interrupted(parts, binary, step):
    stream = b"\xff\xfb\x00" if binary else b"\xff\xfb\x01"
    for data, command in parts:
        padded = data if binary else data.replace(b"\r", b"\r\0")
        stream += padded.replace(b"\xff", b"\xff\xff") + command
    line = Scripted(*(stream[start : start + step] for start in range(0, len(stream), step)))
    assert read_all(ServerChannel(line), line) == b"".join(data for data, _ in parts)


@given(st.binary(max_size=2000))
def test_any_bytes_are_survived(received):
    assert len(TelnetProtocol().decode(received)) <= len(received)


def test_a_raw_port_stays_raw():
    line = Scripted(b"noise \xff\xfe\x80\xff", b"\0\r\0")
    channel = ServerChannel(line)
    assert read_all(channel, line) == b"noise \xff\xfe\x80\xff\0\r\0"
    channel.write(b"\xff" * 300)
    line.reads = [b"\xff\xfb\x01"]
    assert (read_all(channel, line), line.written) == (b"\xff\xfb\x01", b"\xff" * 300)


def test_a_server_that_does_not_greet_is_asked():
    line = Scripted()
    channel = ServerChannel(line, LineSettings(9600), asks=True)
    assert (channel.read(0), line.written) == (b"", b"")
    channel.write(b"a")
    assert line.written == b"\xff\xfb\x00\xff\xfb\x2c\xff\xfd\x00a"
    line.reads = [b"\xff\xfd\x2cb"]
    assert channel.read(0) == b"b"
    assert b"\xff\xfa\x2c\x01" + (9600).to_bytes(4) in line.written


def test_options_are_answered_once():
    protocol = TelnetProtocol()
    protocol.take_replies()
    protocol.decode(b"\xff\xfb\x01\xff\xfb\x01\xff\xfd\x00\xff\xfd\x18\xff\xfd\x2c\xff\xfe\x01")
    assert protocol.take_replies() == b"\xff\xfd\x01\xff\xfc\x18\xff\xfc\x2c"
    assert protocol.encode(b"\r\xff") == b"\r\xff\xff"
    protocol.decode(b"\xff\xfe\x00\xff\xfe\x00")
    assert (protocol.take_replies(), protocol.encode(b"\r\xff")) == (b"\xff\xfc\x00", b"\r\0\xff\xff")


def test_a_baud_rate_that_the_server_cannot_set():
    protocol = TelnetProtocol(LineSettings(921600))
    with pytest.raises(InputError, match="keeps it at 9600"):
        protocol.decode(b"\xff\xfd\x2c\xff\xfa\x2c\x65" + (9600).to_bytes(4) + b"\xff\xf0")
