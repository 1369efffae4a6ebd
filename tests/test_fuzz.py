"""Each parser reads valid input rightly, and takes damaged input without crashing or inventing a figure.

For a longer search: pytest tests/test_fuzz.py --hypothesis-profile=long
"""

import contextlib
import functools
import io
import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import projects
from support.evidence import analyse

from devprof import api
from devprof.base.documents import to_json
from devprof.board.agent import frames
from devprof.board.transport.serial.console import Console
from devprof.build.recipe import Variant
from devprof.compare.dumps.arrays import load_array
from devprof.engines.blueoil.output import PATTERNS
from devprof.engines.blueoil.predict import summary_of
from devprof.engines.blueoil.project import BlueoilProject
from devprof.errors import DevprofError
from devprof.report.write import render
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


def refusable(*edits):
    """Only input that has been damaged may be refused."""
    return contextlib.suppress(DevprofError) if any(edits) else contextlib.nullcontext()


@contextlib.contextmanager
def saved(data, edits=()):
    with tempfile.TemporaryDirectory() as folder, refusable(edits):
        (path := Path(folder, "file")).write_bytes(damaged(data, edits))
        yield path


def resealed(data):
    """As a faulty board would send it: nonsense under a sound checksum."""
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


def analyse_sample(output_edits, capture_edits, snapshot_edits):
    output, capture, snapshot = (
        resealed(damaged((SAMPLE / name).read_bytes(), edits))
        for name, edits in (("output.txt", output_edits), ("capture.txt", capture_edits), ("peak.txt", snapshot_edits))
    )
    return analyse(output=output, capture=capture, snapshot=snapshot, patterns=PATTERNS)


def test_the_sample_capture_gives_what_its_release_reported():
    result, released = analyse_sample([], [], []), api.load_run(SAMPLE.parent).results[0]
    assert (result.heap.peak_bytes, result.rss.peak_bytes) == (released.heap.peak_bytes, released.rss.peak_bytes)
    assert [(b.name, b.measured_bytes, b.resident_bytes) for b in result.buffers if b.persistent] == [
        (b.name, b.measured_bytes, b.resident_bytes) for b in released.buffers if b.persistent
    ]
    # The program's own rows need its symbols, which that release did not keep. Loading would migrate the others.
    rows, released_rows = (
        {
            (row["name"], row["bytes"], row["anonymous_bytes"], row["file_bytes"])
            for row in json.loads(stored)["results"][0]["rss"]["ledger"]
            if row["group"] not in ("program", "other")
        }
        for stored in (to_json(api.Run(results=(result,))), (SAMPLE.parent / "result.json").read_bytes())
    )
    assert rows == released_rows and len(rows) > 8


@pytest.mark.slow
@given(EDITS, EDITS, EDITS)
def test_any_capture_gives_a_result_that_can_be_reported(first, second, third):
    result, whole = analyse_sample(first, second, third), analyse_sample([], [], [])
    assert to_json(result) and render(api.Run(results=(result,)), "html")
    if result.rss and result.rss.ledger:
        assert all(row.bytes > 0 for row in result.rss.ledger[:-1])
    if not second and not third:
        assert (result.heap.peak_bytes, result.rss.peak_bytes) == (whole.heap.peak_bytes, whole.rss.peak_bytes)


@functools.cache
def whole_log():
    return (SAMPLE / "capture.txt").read_bytes() + (SAMPLE / "output.txt").read_bytes()


@pytest.mark.slow
@given(EDITS)
@example([])
def test_a_damaged_log_gives_right_buffers_or_none(edits):
    released = api.load_run(SAMPLE.parent).results[0]
    right = {buffer.name: buffer.measured_bytes for buffer in released.buffers}
    with saved(whole_log(), edits) as path:
        result = api.reconcile(path).results[0]
        for buffer in result.buffers:
            assert {buffer.measured_bytes, buffer.announced_bytes} <= {None, right[buffer.name]}
        assert result.heap is None or not result.heap.complete or result.heap.peak_bytes == released.heap.peak_bytes
        if not edits:
            assert {buffer.name: buffer.measured_bytes for buffer in result.buffers} == right
            assert result.heap.complete


@given(EDITS, st.sampled_from([FREE * 2, FREE * 4, b"MemTotal: 9000000 kB\nMemAvailable: 500 kB\n" * 2]))
@example([], FREE * 4)
def test_free_logs(edits, log):
    with saved(log, edits) as path:
        leak = api.leak_from_log(path, 6).results[0].leak
        assert edits or (leak.verdict, leak.bytes_per_run) == ("no-leak", 0)


PLAIN_ARRAY = np.arange(6, dtype="f4").reshape(2, 3)
RECORD_ARRAY = np.array([(1, 2), (3, 0.5)], [("data", "<f4"), ("scale", "<f4")])


@given(EDITS, st.sampled_from([(PLAIN_ARRAY, [[0, 1, 2], [3, 4, 5]]), (RECORD_ARRAY, [2, 1.5])]))
@example([], (PLAIN_ARRAY, [[0, 1, 2], [3, 4, 5]]))
@example([], (RECORD_ARRAY, [2, 1.5]))
def test_npy_headers(edits, sample):
    array, values = sample
    np.save(file := io.BytesIO(), array)
    with saved(file.getvalue(), edits) as path:
        loaded = load_array(path)
        assert loaded.size <= path.stat().st_size
        assert edits or loaded.tolist() == values


@pytest.mark.slow
@given(st.integers(2, 3), EDITS, EDITS)
@example(3, [], [])
def test_damaged_source(count, first, second):
    with tempfile.TemporaryDirectory() as folder, refusable(first, second):
        init = (
            "for (int i = 0; i < N; i++) { if (i % 2) v.resize(std::max({N, i})); }\n#if N > 1\np = (float "
            "*)malloc(F(N));\n#endif\n"
        )
        root = projects.chain(
            Path(folder),
            [(1, 2, 2, 4)] * 2,
            init=init,
            members="std::vector<int> v; float *p;",
            header=f"#define N {count}\n#define F(x) (x * 2)\n",
        )
        for name, edits in (("src/network.cpp", first), ("include/network.h", second)):
            (root / name).write_bytes(damaged((root / name).read_bytes(), edits))
        project, variant = BlueoilProject(root), Variant(ARCHES["x86"])
        sizes = {buffer.name: buffer.estimated_bytes for buffer in summary_of(project, variant, 2, 2).buffers}
        assert all(size is None or size >= 0 for size in sizes.values())
        assert "src/network.cpp" in project.instrumented(variant, detailed=True)
        if not first and not second:
            assert sizes == {"layer0_raw": 64, "layer1_raw": 64, "v": 4 * count, "p": 2 * count}
