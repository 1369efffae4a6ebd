"""Files that are damaged, or whose weights lie elsewhere."""

import random

import onnx
import pytest
from support.onnx_models import GraphBuilder, conv_net, encoder
from support.onnx_plans import estimated

from devprof.engines.model_file.onnx.reader import read_model
from devprof.engines.model_file.onnx.wire import without_weights
from devprof.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_large_weights_are_counted_without_being_read(path):
    whole = encoder(path, rows=5000).read_bytes()
    weights = sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)
    assert len(without_weights(whole)) < len(whole) / 100
    assert estimated(path).weights_bytes == weights


def test_a_file_that_is_cut_short_is_refused(path):
    whole = conv_net(path, channels=4).read_bytes()
    for length in range(0, len(whole), 61):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            read_model(path)


def test_operators_in_a_circle_are_refused(path):
    net = GraphBuilder()
    net.add("Add", net.input("x", [4]), "second", name="first")
    with pytest.raises(InputError, match="form a circle"):
        read_model(net.save(path, net.add("Relu", "first", name="second")))


def test_operators_out_of_order_give_the_same_estimate(path):
    in_order = estimated(conv_net(path)).parts
    model = onnx.load(path)
    model.graph.node.reverse()
    onnx.save(model, path)
    assert estimated(path).parts == in_order


@pytest.mark.parametrize(("content", "words"), [(None, "is missing"), (b"short", "is too short")])
def test_external_data_must_be_whole(path, content, words):
    (data,) = read_model(conv_net(path, external=True)).external_files.values()
    data.unlink()
    if content:
        data.write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_model(path)


@pytest.mark.parametrize("location", ["../weights.bin", "/weights.bin", "C:\\weights.bin"])
def test_external_data_outside_the_models_folder_is_refused(path, location):
    model = onnx.load(conv_net(path, external=True), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_model(path)


@pytest.mark.parametrize(
    "build",
    [lambda path: conv_net(path, channels=1), lambda path: encoder(path, rows=2, width=4)],
    ids=["convolutions", "attention"],
)
@pytest.mark.slow
def test_a_damaged_file_is_refused_or_estimated(path, build):
    whole, chance = build(path).read_bytes(), random.Random(0)
    outcomes = set()
    for _ in range(300):
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(data)
        try:
            estimate = estimated(path)
        except InputError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
            continue
        assert min(estimate.parts.values()) >= 0
        assert estimate.unresolved or estimate.tolerance_bytes > 0
        outcomes.add("estimated")
    assert outcomes == {"refused", "estimated"}
