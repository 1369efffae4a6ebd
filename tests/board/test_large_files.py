"""Files travel by path, and are streamed."""

import hashlib
import random
import tracemalloc

import numpy
import pytest

from devprof import api
from devprof.base.progress import Task
from devprof.board.agent.transfer import HostFile, download_to
from devprof.board.deploy import deploy
from devprof.board.session import open_session
from devprof.engines.blueoil.feed import TensorFeeder
from devprof.engines.interface import Case
from devprof.engines.model_file import bundle
from devprof.engines.prediction import Prediction
from devprof.errors import InputError
from devprof.model import Estimate

MIB = 1 << 20


def sparse_file(path, size):
    with path.open("wb") as file:
        file.seek(size - 3)
        file.write(b"end")
    return path


@pytest.fixture
def session(here):
    with open_session(api.load_target(here), Task("test")) as session:
        yield session


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.compiler
def test_a_data_file_is_never_in_memory_whole(tmp_path, here):
    model = sparse_file(tmp_path / "model.bin", 64 * MIB)
    request = api.make_request(on_board="sha256sum", arguments=[str(model)])
    api.leak(api.make_request("/bin/true"), [here], runs=2)  # imports and builds all that is needed
    run, peak = peak_of(lambda: api.leak(request, [here], runs=2))
    assert run.results[0].run.output.split()[0] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert peak < 16 * MIB


@pytest.mark.compiler
def test_a_large_file_is_fetched_in_pieces(tmp_path, session):
    dump = sparse_file(tmp_path / "dump", 48 * MIB + 5)
    _, peak = peak_of(lambda: download_to(session.agent, str(dump), 48 * MIB + 5, tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == dump.read_bytes() and peak < 16 * MIB


@pytest.mark.compiler
def test_a_file_that_changes_meanwhile_is_named(tmp_path, session):
    (tmp_path / "model").write_bytes(b"one")
    looked_at = HostFile.of(tmp_path / "model")
    (tmp_path / "model").write_bytes(b"two")
    with pytest.raises(InputError, match="model has changed"):
        deploy(session, {"run/model": looked_at})


@pytest.mark.compiler
def test_a_file_beyond_the_agents_reach_is_refused_before_it_is_sent(tmp_path, session):
    with pytest.raises(InputError, match=r"larger than 4\.00 GiB"):
        deploy(session, {"run/model": HostFile(tmp_path / "model", 4 << 30, b"", False)})


def test_a_seeded_input_takes_little_more_than_its_size(tmp_path):
    prediction = Prediction(estimate=Estimate(persistent_bytes=0), input_shape=(512, 512, 4))
    feed, peak = peak_of(lambda: TensorFeeder(tmp_path).feed(Case("seeded"), prediction, tmp_path))
    pixels = numpy.frombuffer(random.Random(0).randbytes(MIB), numpy.uint8)
    assert numpy.array_equal(numpy.load(feed.files[0]).ravel(), (pixels / 255).astype("<f4")) and peak < 16 * MIB


@pytest.mark.parametrize("shape", [(2048, 1024), (), (0, 3)])
def test_a_models_input_is_written_without_a_copy(tmp_path, shape):
    array = numpy.ones(shape, "<f4")
    with (tmp_path / "bundle").open("wb") as file:
        _, peak = peak_of(lambda: bundle.write_array(file, "x", array))
    assert (tmp_path / "bundle").read_bytes().endswith(b"x" + array.tobytes()) and peak < MIB
