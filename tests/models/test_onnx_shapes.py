"""Tensors' sizes, held against the format's own evaluator."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support.onnx_models import FLOAT, GraphBuilder, conv_net, encoder, rejected
from support.onnx_plans import estimated, sized


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (lambda path: conv_net(path, channels=2, dynamic=True), {"image": np.ones((2, 3, 9, 14), np.float32)}),
        (encoder, {"tokens": np.ones((3, 7), np.int64), "mask": np.ones((3, 7), np.int64)}),
    ],
    ids=["convolutions", "attention"],
)
def test_every_tensor_has_the_size_that_a_run_gives_it(path, build, inputs):
    truth = ReferenceEvaluator(str(build(path))).run(None, inputs, intermediate=True)
    graph = sized(path, {name: array.shape for name, array in inputs.items()})
    written = [tensor for node in graph.nodes for tensor in node.outputs]
    assert len(written) > 8 and not graph.unresolved
    for tensor in written:
        assert (tensor.shape, tensor.bytes) == (truth[tensor.name].shape, truth[tensor.name].nbytes), tensor.name


def test_only_the_operator_that_loses_the_sizes_is_listed(path):
    (item,) = estimated(rejected(path)).unresolved
    assert (item.source, item.site) == ("Mystery", "model.onnx: operator 0")


def test_a_size_that_the_data_decide_is_taken_at_its_largest(path):
    net = GraphBuilder()
    graph = sized(net.save(path, net.add("NonZero", net.input("x", [10, 20]))))
    assert (graph.outputs[0].shape, len(graph.bounded)) == ((2, 200), 1)


def test_no_figure_is_given_if_the_data_decide_most_of_it(path):
    net = GraphBuilder()
    places = net.add("NonZero", net.input("x", [4096, 4096], TensorProto.BOOL))
    (item,) = estimated(net.save(path, places)).unresolved
    assert "depends on the data" in item.reason


@pytest.mark.parametrize(("condition", "length"), [(True, 24), (False, 8)])
def test_a_known_condition_chooses_its_branch(path, condition, length):
    def branch(prefix, copies):
        inner = GraphBuilder(prefix)
        return inner.graph([inner.add("Concat", *["x"] * copies, axis=0)])

    net = GraphBuilder()
    net.input("x", [8])
    chosen = net.add("If", net.constant(condition, bool), then_branch=branch("a", 3), else_branch=branch("b", 1))
    assert sized(net.save(path, chosen)).outputs[0].shape == (length,)


def test_a_loop_whose_trips_are_an_input_is_listed(path):
    body = GraphBuilder("body")
    body.input("trip", [], TensorProto.INT64)
    again = body.add("Identity", body.input("going", [], TensorProto.BOOL))
    outputs = [again, body.add("Relu", "x")]
    net = GraphBuilder()
    net.input("x", [8])
    net.add("Loop", net.input("trips", [], TensorProto.INT64), "", name="all", body=body.graph(outputs))
    (item,) = estimated(net.save(path, helper.make_tensor_value_info("all", FLOAT, None))).unresolved
    assert "repeats a number of times" in item.reason
