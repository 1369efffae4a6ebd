"""Tensors' sizes, held against the format's own evaluator."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support.onnx_models import FLOAT, GraphBuilder, conv_net, encoder, from_text, rejected
from support.onnx_plans import estimated, sized
from support.runners import run_bare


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


@pytest.mark.parametrize("opset", [9, 13])
def test_dropout_with_a_mask_that_nothing_reads(tmp_path, opset):
    graph = "(float[1,1000] x) => (float[1,1000] y) { kept, mask = Dropout(x)\n y = Relu(kept) }"
    estimate = estimated(from_text(tmp_path / "net.onnx", graph, opset))
    assert not estimate.unresolved and estimate.layers[-1].shape == (1, 1000)


@pytest.mark.parametrize("is_packed", [False, True], ids=["apart", "packed"])
@pytest.mark.parametrize(("past", "kept"), [(0, 5), (16, 16)], ids=["no past", "a past with room"])
@pytest.mark.compiler
@pytest.mark.engine
def test_group_query_attention_has_the_shapes_that_the_engine_gives(tmp_path, is_packed, past, kept):
    new = "float[1,5,64] q" if is_packed else "float[1,5,32] q, float[1,5,16] k, float[1,5,16] v"
    operands = 'q, "", ""' if is_packed else "q, k, v"
    graph = f"""({new}, float[1,2,{past},8] pk, float[1,2,{past},8] pv) => (float[a,b,c] y, float[a,d,e,f] ok,
    float[a,d,e,f] ov) <int32[1] last = {{4}}, int32 total = {{5}}> {{ y, ok, ov =
    com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>({operands}, pk, pv, last, total) }}"""
    model = from_text(tmp_path / "net.onnx", graph)
    estimate = estimated(model)
    shapes = {layer.name: layer.shape for layer in estimate.layers}
    assert not estimate.unresolved and shapes["ok"] == (1, 2, kept, 8)
    zeros = {tensor.name: np.zeros(tensor.shape, np.float32) for tensor in sized(model).inputs}
    expected = {name: np.zeros(shapes[name], np.float32) for name in ("y", "ok", "ov")}
    assert run_bare(model, zeros, expected).comparison == "agree"
