"""The shapes that the estimate finds, and what it says where it cannot."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.litert_plans import estimated, interpreter, sized
from support.tflite_models import VALID, VOCABULARY, Net, conv_net, elementwise, filled, one_operator, two_inputs

from devprof.engines.model_file.litert.reader import read_model

STRIDES = {"strideW": 2, "strideH": 3}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def floats(*shape):
    return np.ones(shape, np.float32)


# Each takes a picture of 2x9x12x4, and then these constants.
OPERATORS = [
    ("CONV_2D", [floats(5, 3, 3, 4), floats(5)], filled(schema.Conv2DOptionsT(), **STRIDES)),
    ("CONV_2D", [floats(6, 3, 2, 2), floats(6)], filled(schema.Conv2DOptionsT(), padding=VALID, **STRIDES)),
    (
        "DEPTHWISE_CONV_2D",
        [floats(1, 3, 3, 8), floats(8)],
        filled(schema.DepthwiseConv2DOptionsT(), padding=VALID, dilationWFactor=3, depthMultiplier=2, **STRIDES),
    ),
    ("MAX_POOL_2D", [], filled(schema.Pool2DOptionsT(), padding=VALID, filterWidth=3, filterHeight=2, **STRIDES)),
    ("FULLY_CONNECTED", [floats(7, 12), floats(7)], schema.FullyConnectedOptionsT()),
    ("BATCH_MATMUL", [floats(9, 5, 4)], filled(schema.BatchMatMulOptionsT(), adjY=True)),
    ("ADD", [floats(3, 1, 1, 1, 4)], None),
    ("RESHAPE", [[4, -1, 3]], None),
    ("TRANSPOSE", [[3, 0, 2, 1]], None),
    ("EXPAND_DIMS", [[-2]], None),
    ("PAD", [[[0, 0], [1, 2], [3, 0], [0, 1]]], None),
    ("MEAN", [[1, -1]], filled(schema.ReducerOptionsT(), keepDims=True)),
    ("SUM", [[0, 2]], schema.ReducerOptionsT()),
    ("SLICE", [[0, 2, 1, 0], [1, -1, 4, 2]], None),
    ("STRIDED_SLICE", [[1, -2, 0], [2, 0, 9], [1, -2, 4]], filled(schema.StridedSliceOptionsT(), shrinkAxisMask=1)),
    ("GATHER", [[[0, 1, 2], [2, 1, 0]]], filled(schema.GatherOptionsT(), axis=2)),
    ("GATHER_ND", [[[0, 1], [1, 2], [1, 3]]], None),
    ("TILE", [[1, 2, 1, 3]], None),
    ("CONCATENATION", [floats(2, 9, 5, 4)], filled(schema.ConcatenationOptionsT(), axis=-2)),
    ("PACK", [floats(2, 9, 12, 4)], filled(schema.PackOptionsT(), axis=1, valuesCount=2)),
    ("RESIZE_NEAREST_NEIGHBOR", [[5, 30]], schema.ResizeNearestNeighborOptionsT()),
    ("DEPTH_TO_SPACE", [], filled(schema.DepthToSpaceOptionsT(), blockSize=2)),
    ("SPACE_TO_BATCH_ND", [[2, 3], [[1, 0], [0, 3]]], None),
    ("BATCH_TO_SPACE_ND", [[2, 1], [[1, 0], [0, 3]]], None),
]


@pytest.mark.engine
@pytest.mark.parametrize(("kind", "constants", "options"), OPERATORS, ids=[case[0] for case in OPERATORS])
def test_a_shape_is_the_one_that_litert_finds(path, kind, constants, options):
    net = Net()
    inputs = [net.input("x", [2, 9, 12, 4]), *map(net.constant, constants)]
    output = net.operator(kind, inputs, [net.tensor("y", [-1] * 4)], options)
    net.save(path, output)
    assert sized(path).shapes[output] == tuple(interpreter(path).get_output_details()[0]["shape"])


def test_given_shapes_are_followed_through_the_graph(path):
    conv_net(path, size=32, channels=16, dynamic_batch=True, dynamic_size=True)
    layers = estimated(path, shapes={"image": (3, 21, 40, 3)}).layers
    assert [layer.shape for layer in layers] == [
        (3, 21, 40, 16),
        (3, 11, 20, 16),
        (3, 11, 20, 16),
        (3, 32, 32, 16),
        (3, 32, 32, 4),
    ]


def test_a_shape_that_the_graph_computes_is_worked_out(path):
    net = Net()
    source = net.input("x", [-1, 6])
    shape = net.operator("SHAPE", [source], [net.tensor("shape", [2], "int32")])
    doubled = net.operator("MUL", [shape, net.constant([2, 1])], [net.tensor("doubled", [2], "int32")])
    net.save(path, net.operator("FILL", [doubled, net.weights(1)], [net.tensor("y", [-1, -1])]))
    assert estimated(path, shapes={"x": (5, 6)}).layers[-1].shape == (10, 6)


def test_a_tensor_lives_until_its_last_reader(path):
    net = Net()
    kept = elementwise(net, "ABS", net.input("x", [1, 100]))
    branch = elementwise(net, "NEG", elementwise(net, "TANH", kept))
    layers = estimated(net.save(path, elementwise(net, "ADD", kept, branch))).layers
    assert [(layer.first_step, layer.last_step) for layer in layers] == [(0, 3), (1, 2), (2, 3), (3, 3)]
    assert [layer.live_bytes for layer in layers] == [400, 800, 1200, 1200]


def test_inputs_have_their_signatures_names_and_tokens_have_a_bound(path):
    inputs = read_model(two_inputs(path)).inputs
    assert [(spec.name, spec.index_limit) for spec in inputs] == [("tokens", VOCABULARY), ("offsets", None)]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("MyOwnOperator", "it is a custom operator"),
        ("FlexErf", "it runs in TensorFlow, through the Flex delegate"),
        ("WHERE", "what it takes depends on the data"),
        ("STABLEHLO_WHILE", "its control flow cannot be followed"),
        ("CONV_2D", "it cannot take inputs of these shapes: 1x8"),
    ],
)
def test_what_cannot_be_sized_is_listed_with_the_reason(path, kind, reason):
    (item,) = estimated(one_operator(path, kind)).unresolved
    assert (item.name, item.site, item.reason) == (kind, "operator 0", reason)


def test_only_the_cause_of_unknown_shapes_is_listed(path):
    net = Net()
    known = elementwise(net, "ABS", net.input("x", [1, 8]))
    estimate = estimated(net.save(path, elementwise(net, "NEG", elementwise(net, "MyOwnOperator", known))))
    assert [item.name for item in estimate.unresolved] == ["MyOwnOperator"]
    assert [layer.output_bytes for layer in estimate.layers] == [32, None, None]


def loop(path, body_copies):
    """Writes a model with a loop, in which each turn joins so many copies of its tensor."""
    net = Net()
    condition, body = Net(net), Net(net)
    value = condition.input("value", [4])
    condition.graph.outputs = [condition.operator("LESS", [value, value], [condition.tensor("more", [4], "bool")])]
    copies = [body.input("value", [4])] * body_copies
    body.graph.outputs = [body.operator("CONCATENATION", copies, [body.tensor("next", [-1])])]
    options = filled(schema.WhileOptionsT(), condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    return net.save(path, net.operator("WHILE", [net.input("x", [4])], [net.tensor("y", [-1])], options))


def test_a_loop_is_sized_unless_its_tensors_grow(path):
    assert estimated(loop(path, body_copies=1)).layers[0].shape == (4,)
    (item,) = estimated(loop(path, body_copies=2)).unresolved
    assert item.reason == "its tensors change shape from one turn of the loop to the next"


def test_tokens_that_may_count_from_the_end_have_a_bound_too(path):
    net = Net()
    tokens = net.input("tokens", [4], "int32")
    is_negative = net.operator("LESS", [tokens, net.constant([0])], [net.tensor("is_negative", [4], "bool")])
    wrapped = net.operator("ADD", [tokens, net.constant([50])], [net.tensor("wrapped", [4], "int32")])
    indexes = net.operator("SELECT_V2", [is_negative, wrapped, tokens], [net.tensor("indexes", [4], "int32")])
    net.save(path, net.operator("GATHER", [net.weights(50, 2), indexes], [net.tensor("rows", [4, 2])]))
    assert read_model(path).inputs[0].index_limit == 50
