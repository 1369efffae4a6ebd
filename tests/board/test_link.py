"""The link and the agent's client, against an agent in memory that loses chosen requests."""

import struct
import subprocess
import tracemalloc

import pytest

from devprof.board.agent import frames
from devprof.board.agent.client import Agent, Op, RemoteFile, pack
from devprof.board.agent.link import AgentRequest
from devprof.board.transport.serial.printf_upload import printf_chunks

FILE = bytes(range(251)) * 40


class FakeAgent:
    def __init__(self, lose=()):
        self.lose, self.reads, self._replies, self._decoder = set(lose), [], b"", frames.Decoder()

    def write(self, data):
        for body in self._decoder.feed(data)[0]:
            answer = struct.pack("<II", 4096, 2)
            if body[2] == Op.READ:
                start, length = struct.unpack("<II", body[3:])
                self.reads.append((start, length))
                if start in self.lose:
                    self.lose.remove(start)
                    continue
                answer = FILE[start : start + length]
            self._replies += frames.encode(bytes([body[0], body[1] | 0x80, 0]) + answer)

    def read(self, seconds):
        replies, self._replies = self._replies, b""
        return replies

    def close(self):
        pass


@pytest.fixture
def connect():
    agents = []

    def make(board):
        agents.append(Agent(board, 1e6))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()


@pytest.mark.parametrize("lost", [0, 4096], ids=["shown by a later reply", "shown by a ping"])
def test_only_a_lost_block_goes_again_and_in_smaller_ones(connect, lost):
    board = FakeAgent(lose=[lost])
    assert connect(board).read_selected(0, 6144) == FILE[:6144]
    assert board.reads == [(0, 2048), (2048, 2048), (4096, 2048), (lost, 1536), (lost + 1536, 512)]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_blocks(connect):
    agent = connect(FakeAgent())

    def peak(blocks):
        tracemalloc.start()
        try:
            agent.each_block(
                [(0, 2048 * blocks)], lambda at, _: AgentRequest(Op.WRITE, pack(at), 4000), lambda *_: None
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) + 50_000 > peak(9000)


def test_a_remote_file_fetches_only_what_is_read(connect):
    board = FakeAgent()
    file = RemoteFile(connect(board), len(FILE))
    file.seek(500)
    assert file.read(20) + file.read(4) == FILE[500:524]
    assert board.reads == [(0, 1024)]
    file.seek(-5, 2)
    assert (file.read(), file.read(), file.tell()) == (FILE[-5:], b"", len(FILE))


def test_printf_writes_every_byte_back():
    data = bytes(range(256)) + b"\x011\0007%s\\"
    script = ";".join(f"printf '{chunk}'" for chunk in printf_chunks(data, 50))
    assert subprocess.check_output(["dash", "-c", script]) == data
