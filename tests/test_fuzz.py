"""Each parser takes damaged input without crashing or inventing a figure.

For a longer search: pytest tests/test_fuzz.py --hypothesis-profile=long
"""

import contextlib
import functools
import io
import tempfile
import zlib
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import projects

from devprof import api
from devprof.analysis.assemble import Context, assemble
from devprof.board.agent import frames
from devprof.board.transport.serial.console import Console
from devprof.capture.evidence import Ending, Evidence
from devprof.compare.arrays import load_array
from devprof.engines.blueoil.output import DIALECT
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.interface import Variant
from devprof.errors import DevprofError
from devprof.model import Result
from devprof.report.write import render
from devprof.runs.store import to_json
from devprof.target.arch import ARCHES

SAMPLE = Path(__file__).parent / "data/format-1/measure/here"
FREE = (
    b"$ free\n  total used free shared buff/cache available\nMem: 1000000 300000 500000 10 200000 650000\nSwap: 0 0 0\n"
)
EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 12),
        st.binary(max_size=4) | st.sampled_from([b"\n", b" ", b"0", b"9" * 30, b"-", b"(", b"=", b"\x1b["]),
    ),
    max_size=6,
)


def damaged(data, edits):
    for where, length, new in edits:
        at = int(where * len(data))
        data = data[:at] + new + data[at + length :]
    return data


@contextlib.contextmanager
def saved(data, name="file"):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(DevprofError):
        (path := Path(folder, name)).write_bytes(data)
        yield path


def resealed(data):
    """As a hostile board would send it: nonsense under a sound checksum."""
    bodies = (line.removeprefix(b"devprof: ").rpartition(b" crc=")[0] for line in data.splitlines())
    return b"".join(b"devprof: %s crc=%08x\n" % (body, zlib.crc32(body)) for body in bodies).decode(errors="replace")


@given(st.lists(st.binary(min_size=3, max_size=200), max_size=6), EDITS, st.integers(1, 50))
def test_frames_are_whole_or_absent(bodies, edits, chunk):
    stream, decoder, found = damaged(b"".join(map(frames.encode, bodies)), edits), frames.Decoder(), []
    for at in range(0, len(stream), chunk):
        found += decoder.feed(stream[at : at + chunk])[0]
    assert found == bodies if not edits else set(found) <= set(bodies)
    assert not any(b"\n" in frames.encode(body) or b"\r" in frames.encode(body) for body in bodies)


@given(
    st.lists(
        st.sampled_from(
            ["\x1b[6n", "\x1b[?2004l\r", "\x1b]3008;start=a\x1b\\", "\x1b[1;32m", "[    1.234567] eth0: up\r\n", ""]
        ),
        min_size=9,
        max_size=9,
    ),
    st.integers(1, 9),
)
def test_console_noise_never_shows_in_the_text(noise, chunk):
    stream = io.BytesIO("".join(n + letter for n, letter in zip(noise, "R1234-ok\n", strict=True)).encode())
    console = Console(type("Channel", (), {"read": lambda _, seconds: stream.read(chunk)})(), 1e6)
    assert console.expect("R1234-ok\n", 5)


@given(EDITS, EDITS, EDITS)
def test_any_capture_gives_a_result_that_adds_up(first, second, third):
    parts = zip(("output.txt", "capture.txt", "peak.txt"), (first, second, third), strict=True)
    evidence = Evidence(
        Ending(1, 0, None, False, 1.0, 0),
        *(resealed(damaged((SAMPLE / name).read_bytes(), edits)) for name, edits in parts),
    )
    result = assemble(Result(), evidence, Context(DIALECT), name_sites=True)
    if result.rss and result.rss.ledger:
        assert sum(row.bytes for row in result.rss.ledger) == result.rss.peak_bytes
    assert to_json(result) and render(api.Run(results=(result,)), "html")


@functools.cache
def whole_log():
    log = (SAMPLE / "capture.txt").read_bytes() + (SAMPLE / "output.txt").read_bytes()
    with saved(log) as path:
        return log, api.reconcile(path).results[0]


@given(EDITS)
def test_a_damaged_log_gives_right_buffers_or_none(edits):
    log, whole = whole_log()
    right = {buffer.name: buffer.measured_bytes for buffer in whole.buffers}
    with saved(damaged(log, edits)) as path:
        result = api.reconcile(path).results[0]
        for buffer in result.buffers:
            assert {buffer.measured_bytes, buffer.announced_bytes} <= {None, right[buffer.name]}
        assert result.heap is None or not result.heap.complete or result.heap.peak_bytes == whole.heap.peak_bytes


@given(EDITS, st.sampled_from([FREE * 2, FREE * 4, b"MemTotal: 9000000 kB\nMemAvailable: 500 kB\n" * 2]))
def test_free_logs(edits, log):
    with saved(damaged(log, edits)) as path:
        assert api.leak_from_log(path, 6).results[0].leak.verdict in ("leak", "no-leak", "inconclusive")


@given(EDITS, st.sampled_from([np.zeros((2, 3), "f4"), np.zeros(3, [("data", "<f4"), ("scale", "<f4")])]))
def test_npy_headers(edits, array):
    np.save(file := io.BytesIO(), array)
    with saved(damaged(file.getvalue(), edits)) as path:
        assert load_array(path).size <= path.stat().st_size


@given(EDITS, EDITS)
def test_damaged_source(first, second):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(DevprofError):
        init = (
            "for (int i = 0; i < N; i++) { if (i % 2) v.resize(std::max({N, i})); }\n#if N > 1\np = (float "
            "*)malloc(F(N));\n#endif\n"
        )
        root = projects.chain(
            Path(folder),
            [(1, 2, 2, 4)] * 2,
            init=init,
            members="std::vector<int> v; float *p;",
            header="#define N 3\n#define F(x) (x * 2)\n",
        )
        for name, edits in (("src/network.cpp", first), ("include/network.h", second)):
            (root / name).write_bytes(damaged((root / name).read_bytes(), edits))
        project, variant = BlueoilProject(root), Variant(ARCHES["x86"])
        assert all(
            buffer.estimated_bytes is None or buffer.estimated_bytes >= 0
            for buffer in project.survey(variant, 2, 2).buffers
        )
        assert "src/network.cpp" in project.instrumented(variant, detailed=True)
