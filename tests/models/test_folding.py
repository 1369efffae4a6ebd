"""Folded constants, held against LiteRT itself and against ONNX's own evaluator."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import onnx_plans
from support.litert_plans import interpreter
from support.onnx_models import GraphBuilder
from support.tflite_models import Net, filled

from devprof.engines.model_file.litert.folding import folded
from devprof.engines.model_file.litert.operands import LiteOperands
from devprof.engines.model_file.litert.parse import parse_file
from devprof.engines.model_file.litert.shape_rules import output_shapes
from devprof.engines.simulation.folding import evaluate

TABLE = [[7, -7, 9, 4], [-1, 0, 12, 5]]
LITERT_CASES = [
    ("DIV", [TABLE, [2, 2, -4, 3]], 1, schema.DivOptionsT()),
    ("FLOOR_DIV", [TABLE, [2, 2, -4, 3]], 1, None),
    ("RANGE", [9, 0, -4], 1, None),
    ("SLICE", [TABLE, [0, 1], [-1, 2]], 1, None),
    ("SPLIT", [1, TABLE], 2, filled(schema.SplitOptionsT(), numSplits=2)),
    ("SPLIT_V", [TABLE, [1, -1], 1], 2, filled(schema.SplitVOptionsT(), numSplits=2)),
    ("UNPACK", [TABLE], 4, filled(schema.UnpackOptionsT(), num=4, axis=1)),
    ("GATHER", [TABLE, [3, 0]], 1, filled(schema.GatherOptionsT(), axis=1)),
    ("REDUCE_PROD", [TABLE, [0]], 1, schema.ReducerOptionsT()),
]
ONNX_CASES = [
    ("Div", [TABLE, [2, 2, -4, 3]], 1, {}),
    ("Mod", [TABLE, [2, 2, -4, 3]], 1, {}),
    ("Range", [9, 0, -4], 1, {}),
    ("Slice", [TABLE, [3], [0], [1], [-2]], 1, {}),
    ("Split", [TABLE, [1, 3]], 2, {"axis": 1}),
    ("Gather", [TABLE, [3, 0]], 1, {"axis": 1}),
    ("ReduceProd", [TABLE], 1, {"axes": [0]}),
]


@pytest.mark.engine
@pytest.mark.parametrize(("kind", "constants", "count", "options"), LITERT_CASES, ids=[c[0] for c in LITERT_CASES])
def test_litert_computes_the_same_values(tmp_path, kind, constants, count, options):
    net = Net()
    values = {net.constant(numbers): np.array(numbers, np.int32) for numbers in constants}
    outputs = [net.tensor(f"y{number}", [-1], "int32") for number in range(count)]
    net.operator(kind, list(values), outputs, options)
    path = net.save(tmp_path / "model.tflite", *outputs)
    engine = interpreter(path)
    engine.invoke()
    shapes = {index: array.shape for index, array in values.items()}
    operands = LiteOperands(parse_file(path).graphs[0].operators[0], shapes, values)
    results = folded(operands, "int32", output_shapes(operands))
    assert [result.tolist() for result in results] == [engine.get_tensor(index).tolist() for index in outputs]


@pytest.mark.parametrize(("op", "constants", "count", "attributes"), ONNX_CASES, ids=[c[0] for c in ONNX_CASES])
def test_onnx_computes_the_same_values(tmp_path, op, constants, count, attributes):
    net, outputs = GraphBuilder(), [f"y{number}" for number in range(count)]
    net.nodes.append(helper.make_node(op, list(map(net.constant, constants)), outputs, **attributes))
    path = net.save(tmp_path / "model.onnx", *outputs)
    truths = ReferenceEvaluator(str(path)).run(None, {})
    assert [tensor.value.tolist() for tensor in onnx_plans.sized(path).outputs] == [truth.tolist() for truth in truths]


def test_a_result_that_does_not_suit_its_output_is_not_known():
    assert evaluate(lambda: [np.arange(5)], [("int32", (2, 2))]) == []
