"""Which operators XNNPACK takes, and where each tensor lies."""

import itertools
import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st
from support.litert_plans import BUILTIN, interpreter, planned, setup, sized
from support.tflite_models import VALID, Net, byte_weights, convolve, dense, elementwise, filled, half_weights

from devprof.engines.model_file.litert.placement import place_largest_first
from devprof.engines.model_file.litert.plan import plan_graph
from devprof.engines.simulation.arena.layout import Slot, owners

PICTURE = [1, 16, 16, 8]
PICTURE_BYTES = 4 * 16 * 16 * 8


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def kinds(plan):
    return [([operator.kind for operator in node.operators], node.is_delegated) for node in plan.nodes]


def whole_pictures(layout):
    return layout.least_bytes // PICTURE_BYTES


def chain(net, *operators):
    tensor = net.input("x", PICTURE)
    for kind in operators:
        tensor = elementwise(net, kind, tensor)
    return tensor


def test_an_operator_that_xnnpack_lacks_cuts_the_graph(path):
    net = Net()
    plan = planned(net.save(path, chain(net, "ABS", "TANH", "SIGN", "NEG")))
    assert kinds(plan) == [(["ABS", "TANH"], True), (["SIGN"], False), (["NEG"], True)]
    assert whole_pictures(plan.arena) == 2


def test_xnnpack_runs_ahead_on_a_branch_of_its_own(path):
    net = Net()
    first = chain(net, "ABS")
    plan = planned(net.save(path, elementwise(net, "SIGN", first), elementwise(net, "NEG", first)))
    assert kinds(plan) == [(["ABS", "NEG"], True), (["SIGN"], False)]


def test_builtin_kernels_run_one_by_one_and_take_turns_with_two_buffers(path):
    net = Net()
    plan = planned(net.save(path, chain(net, "ABS", "TANH", "NEG", "ABS", "NEG")), BUILTIN)
    assert [node.is_delegated for node in plan.nodes] == [False] * 5
    assert plan.arena.least_bytes == 2 * PICTURE_BYTES


def test_xnnpack_works_in_place(path):
    net = Net()
    plan = planned(net.save(path, chain(net, "ABS", "TANH", "NEG", "ABS")))
    assert whole_pictures(plan.workspaces[0]) == 1


def test_a_tensor_that_is_read_again_later_is_not_written_over(path):
    net = Net()
    kept = chain(net, "ABS")
    plan = planned(net.save(path, elementwise(net, "ADD", kept, elementwise(net, "TANH", kept))))
    assert whole_pictures(plan.workspaces[0]) == 2


def test_padding_is_fused_into_a_convolution(path):
    net = Net()
    margins = net.constant([[0, 0], [1, 1], [1, 1], [0, 0]])
    padded = net.operator("PAD", [net.input("x", PICTURE), margins], [net.tensor("padded", [1, 18, 18, 8])])
    assert planned(net.save(path, convolve(net, padded, 8, padding=VALID))).workspaces[0].least_bytes == 0


def test_float16_weights_go_with_their_reader(path):
    net = Net()
    plan = planned(net.save(path, dense(net, net.input("x", [1, 8]), half_weights(net, 4, 8))))
    assert kinds(plan) == [(["DEQUANTIZE", "FULLY_CONNECTED"], True)]


def assert_live_slots_are_apart(layout):
    owner = owners(layout.slots)
    for one, other in itertools.combinations(layout.slots, 2):
        if one.first <= other.last and other.first <= one.last and owner[one.name] != owner[other.name]:
            start, other_start = layout.offsets[one.name], layout.offsets[other.name]
            assert start + one.bytes <= other_start or other_start + other.bytes <= start, (one, other)


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 12), st.integers(0, 5)), max_size=25))
def test_slots_that_live_together_never_overlap(needs):
    slots = [Slot(str(name), size, first, first + duration) for name, (size, first, duration) in enumerate(needs)]
    assert_live_slots_are_apart(place_largest_first(slots))


def test_a_slot_goes_in_the_tightest_gap():
    ends_early = {"wide": 5 * 64, "tight": 3 * 64}
    sizes = {"first": 6 * 64, **ends_early, "second": 4 * 64, "third": 2 * 64}
    slots = [Slot(name, size, 0, 0 if name in ends_early else 1) for name, size in sizes.items()]
    offsets = place_largest_first([*slots, Slot("late", 64, 1, 1)]).offsets
    assert offsets["late"] == offsets["tight"]


def slices_and_joins(path, seed):
    """Writes a model whose tensors have many sizes and lifetimes. The input is the largest."""
    net, chance = Net(), random.Random(seed)
    source, unread = net.input("x", [1 << 16]), []
    for number in range(40):
        if len(unread) > 2 and chance.random() < 0.4:
            parts = [unread.pop(chance.randrange(len(unread))) for _ in range(2)]
            kind, inputs, length = "CONCATENATION", parts, sum(net.graph.tensors[part].shape[0] for part in parts)
        else:
            length = chance.randrange(1, 1000)
            kind, inputs = "SLICE", [source, net.constant([0]), net.constant([length])]
        unread.append(net.operator(kind, inputs, [net.tensor(f"y{number}", [length])]))
    return net.save(path, *unread)


@pytest.mark.engine
@pytest.mark.parametrize("seed", range(5))
def test_each_tensor_has_the_offset_that_litert_gives_it(path, seed):
    """LiteRT's older interface shows the addresses. It has the inputs and outputs in the arena, as a subgraph has."""
    offsets = plan_graph(sized(slices_and_joins(path, seed)), setup(BUILTIN), is_main=False).arena.offsets
    engine = interpreter(path)
    addresses = {name: engine.tensor(int(name))().ctypes.data for name in offsets}
    assert offsets == {name: address - min(addresses.values()) for name, address in addresses.items()}


def random_graph(path, steps):
    net = Net()
    tensors = [net.input("x", [1, 8, 8, 4])]
    for kind, one, other in steps:
        one, other = tensors[one % len(tensors)], tensors[other % len(tensors)]
        shape = net.graph.tensors[one].shape
        if kind == "CONV_2D":
            tensors.append(convolve(net, one, 4 + 4 * (other % 2)))
        elif kind == "RESHAPE":
            tensors.append(elementwise(net, kind, one, net.constant(shape)))
        elif kind == "ADD" and shape == net.graph.tensors[other].shape:
            tensors.append(elementwise(net, kind, one, other))
        else:
            tensors.append(elementwise(net, "SIGN" if kind == "SIGN" else "TANH", one))
    return net.save(path, tensors[-1])


def assert_nothing_is_lost(layout, nodes):
    """Runs the nodes on a memory that remembers which tensor was last written to each byte."""
    memory = {}
    sizes = {int(slot.name): slot.bytes for slot in layout.slots if slot.name.isdigit()}

    def place(index):
        return range(layout.offsets[str(index)], layout.offsets[str(index)] + sizes[index], 64)

    same_numbers = {}
    for operators in nodes:
        written = {index for operator in operators for index in operator.outputs}
        for index in {index for operator in operators for index in operator.inputs} & sizes.keys() - written:
            assert {memory[address] for address in place(index)} == {same_numbers.get(index, index)}
        for operator in operators:
            (output,) = operator.outputs
            if operator.kind == "RESHAPE":
                same_numbers[output] = same_numbers.get(operator.inputs[0], operator.inputs[0])
            if output in sizes:
                memory |= dict.fromkeys(place(output), same_numbers.get(output, output))


STEPS = st.tuples(st.sampled_from(["CONV_2D", "RESHAPE", "ADD", "SIGN", "TANH"]), st.integers(0, 9), st.integers(0, 9))


@settings(max_examples=60)
@given(steps=st.lists(STEPS, min_size=2, max_size=12), mode=st.sampled_from([None, BUILTIN]))
def test_no_tensor_is_written_over_before_its_last_reader(path, steps, mode):
    plan = planned(random_graph(path, steps), mode)
    assert_live_slots_are_apart(plan.arena)
    assert_nothing_is_lost(plan.arena, [node.operators for node in plan.nodes])
    for step, workspace in plan.workspaces.items():
        assert_live_slots_are_apart(workspace)
        assert_nothing_is_lost(workspace, [[operator] for operator in plan.nodes[step].operators])


def test_one_operator_may_read_a_tensor_twice_and_still_be_its_only_reader(path):
    net = Net()
    tensor = chain(net, "ABS", "TANH")
    plan = planned(net.save(path, elementwise(net, "MUL", tensor, tensor)))
    assert whole_pictures(plan.workspaces[0]) == 1


def test_floats_are_free_once_they_are_quantized_for_a_convolution(path):
    net = Net()
    tensor = convolve(net, chain(net, "ABS"), 8, filters=byte_weights(net, 8, 3, 3, 8))
    plan = planned(net.save(path, elementwise(net, "TANH", tensor)))
    assert plan.workspaces[0].least_bytes == pytest.approx(1.25 * PICTURE_BYTES, abs=64)


def test_xnnpack_leaves_a_dense_layer_whose_weights_are_computed(path):
    net = Net()
    plan = planned(net.save(path, dense(net, net.input("x", [1, 8]), net.input("weights", [4, 8]))))
    assert kinds(plan) == [(["FULLY_CONNECTED"], False)]


@pytest.mark.parametrize(("stride", "nodes", "pictures"), [(1, 1, 1), (2, 3, 0)])
def test_pooling_of_one_pixel_is_a_clamp_or_is_left_to_the_builtin_kernel(path, stride, nodes, pictures):
    net = Net()
    options = filled(schema.Pool2DOptionsT(), filterWidth=1, filterHeight=1, strideW=stride, strideH=stride)
    pooled = net.operator("MAX_POOL_2D", [chain(net, "ABS")], [net.tensor("pooled", [1, -1, -1, 8])], options)
    plan = planned(net.save(path, elementwise(net, "TANH", pooled)))
    assert (len(plan.nodes), whole_pictures(plan.workspaces[0])) == (nodes, pictures)


def test_a_pointwise_convolution_quantizes_its_input_piece_by_piece(path):
    net = Net()
    tensor = convolve(net, chain(net, "ABS"), 8, taps=1, filters=byte_weights(net, 8, 1, 1, 8))
    plan = planned(net.save(path, elementwise(net, "TANH", tensor)))
    assert plan.workspaces[0].least_bytes == pytest.approx(2 * PICTURE_BYTES, abs=128)


def reshaped_by(net, kind):
    """Adds a RESHAPE of the picture to its own shape, as SHAPE gives that or as PACK puts it together again."""
    tensor = chain(net, "ABS")
    shape = net.operator("SHAPE", [tensor], [net.tensor("shape", [4], "int32")])
    if kind == "PACK":
        extents = [net.constant(np.array(extent, np.int32)) for extent in PICTURE]
        shape = net.operator("PACK", extents, [net.tensor("packed", [4], "int32")])
    return elementwise(net, "RESHAPE", tensor, shape)


@pytest.mark.parametrize(("kind", "stages"), [("SHAPE", [range(4)]), ("PACK", [range(4), range(4, 5)])])
def test_a_shape_from_pack_is_dynamic_and_cuts_the_planning(path, kind, stages):
    net = Net()
    assert planned(net.save(path, elementwise(net, "TANH", reshaped_by(net, kind))), BUILTIN).stages == stages


def test_float16_weights_for_a_later_node_take_room_that_is_never_written(path):
    net = Net()
    plan = planned(
        net.save(path, convolve(net, chain(net, "ABS", "SIGN"), 512, filters=half_weights(net, 512, 3, 3, 8)))
    )
    assert plan.arena.least_bytes == 512 * 9 * 8 * 4 + 2 * PICTURE_BYTES
    assert sum(end - start for places in plan.writes.values() for start, end in places) == 2 * PICTURE_BYTES
