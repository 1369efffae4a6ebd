"""What the engine's optimiser is expected to leave of a graph, and which tensors then share a buffer."""

import numpy as np
import pytest
from onnx import TensorProto
from support.litert_plans import ARM64
from support.onnx_models import GraphBuilder, conv_net, encoder
from support.onnx_plans import estimated, optimised_graph

from devprof.base.units import MIB
from devprof.engines.model_file.onnx.buffers import pattern_of, plan_steps
from devprof.model import RowId


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def operators(path, *arguments):
    return [node.op for node in optimised_graph(path, *arguments).nodes]


def test_each_level_fuses_more(path):
    conv_net(path)
    assert operators(path, "basic").count("Relu") == 3
    assert operators(path, "extended").count("FusedConv") == 3
    assert "ReorderOutput" in operators(path, "all")
    assert "ReorderOutput" not in operators(path, "all", ARM64)


def test_nchwc_filters_are_padded_to_whole_blocks(path):
    filters = [node.inputs[1].shape for node in optimised_graph(conv_net(path, channels=20)).nodes if node.op == "Conv"]
    assert filters == [(32, 3, 3, 3), (32, 32, 3, 3), (48, 32, 3, 3)]


def test_a_decomposed_function_becomes_one_operator(path):
    net = GraphBuilder()
    x = net.input("x", [4, 64])
    error = net.add("Erf", net.add("Div", x, net.constant(2**0.5, np.float32)))
    product = net.add("Mul", x, net.add("Add", error, net.constant(1, np.float32)))
    net.save(path, net.add("Mul", product, net.constant(0.5, np.float32)))
    assert operators(path, "extended") == ["Gelu"]


def test_a_quantized_product_stays_in_bytes(path):
    net = GraphBuilder()
    scale, zero = net.constant(0.1, np.float32), net.constant(0, np.uint8)
    rows = net.add("DequantizeLinear", net.input("x", [4, 64], TensorProto.UINT8), scale, zero)
    weights = net.add("DequantizeLinear", net.constant(np.ones((64, 64)), np.uint8), scale, zero)
    net.save(path, net.add("QuantizeLinear", net.add("MatMul", rows, weights), scale, zero))
    assert operators(path, "extended") == ["MatMulInteger"]


def test_half_precision_is_computed_in_single(path):
    net = GraphBuilder()
    net.save(path, net.add("MatMul", net.input("x", [4, 64], TensorProto.FLOAT16), net.constant(np.eye(64), "f2")))
    assert [tensor.bytes for tensor in optimised_graph(path).weights] == [64 * 64 * 4]


def test_a_chain_of_one_shape_needs_two_buffers(path):
    net = GraphBuilder()
    tensor = net.input("x", [256, 256])
    for _ in range(6):
        tensor = net.add("MatMul", tensor, net.weights(256, 256))
    assert pattern_of(plan_steps(optimised_graph(net.save(path, tensor)))).size == 2 * 256 * 256 * 4


def test_a_table_in_external_data_is_mapped_and_not_copied(tmp_path):
    shapes = {"tokens": (1, 64), "mask": (1, 64)}
    inline = estimated(encoder(tmp_path / "inline.onnx", rows=1 << 16), shapes=shapes).parts
    external = estimated(encoder(tmp_path / "external.onnx", rows=1 << 16, external=True), shapes=shapes).parts
    assert inline[RowId.WEIGHTS_COPIED] >= 2 * 16 * MIB  # as parsed, and as it is kept
    assert external[RowId.WEIGHTS_COPIED] < MIB < 16 * MIB <= external[RowId.WEIGHTS_MAPPED]
