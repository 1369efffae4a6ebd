"""Files that are damaged, or are not for a CPU."""

import random
import resource
import struct
from pathlib import Path

import pytest
from support.litert_plans import BUILTIN, CACHED, estimated
from support.tflite_models import Net, conv_net, elementwise, for_accelerator, two_inputs

from devprof.base.units import MIB
from devprof.engines.model_file.litert.reader import read_model
from devprof.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture
def little_memory():
    """Limits the address space, so that a huge allocation raises MemoryError."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 300 * MIB, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize(
    ("operator", "accelerator"),
    [("edgetpu-custom-op", "Coral Edge TPU"), ("ethos-u", "Ethos-U"), ("DISPATCH_OP", "an NPU")],
)
def test_a_file_for_an_accelerator_is_refused_by_its_name(path, operator, accelerator):
    with pytest.raises(InputError, match=f"compiled for an accelerator.*{accelerator}.*{operator}"):
        read_model(for_accelerator(path, operator))


@pytest.mark.parametrize("content", [b"", b"TFL3", b"<html>Not found</html>"])
def test_a_file_of_another_kind_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="lacks the mark TFL3"):
        read_model(path)


def test_a_file_that_is_cut_short_is_refused(path):
    whole = conv_net(path, channels=4).read_bytes()
    for length in range(8, len(whole) - 16, 61):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged or cut short"):
            read_model(path)


def test_weights_that_are_too_few_for_their_shape_are_refused(path):
    net = Net()
    weights = net.weights(8)
    net.graph.tensors[weights].shape = [9]
    with pytest.raises(InputError, match="fewer weights than its shape needs"):
        read_model(net.save(path, elementwise(net, "ADD", net.input("x", [9]), weights)))


def test_a_tensor_larger_than_any_memory_is_listed(path, little_memory):
    net = Net()
    net.save(path, net.operator("FILL", [net.constant([2**30] * 3), net.input("x", [])], [net.tensor("y", [1])]))
    (item,) = estimated(path).unresolved
    assert "larger than any memory" in item.reason


def damaged(whole, chance):
    data = bytearray(whole)
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(8, len(data) - 4)
        if chance.random() < 0.5:
            data[place] ^= 1 << chance.randrange(8)
        else:
            struct.pack_into("<i", data, place - place % 4, chance.choice([0, 1, 2, 5, -1, 2**31 - 1, -(2**31)]))
    return data


@pytest.mark.parametrize(
    "build",
    [
        lambda path: conv_net(path, channels=2),
        lambda path: conv_net(path, channels=2, quantized=True),
        lambda path: two_inputs(path, width=1),
    ],
    ids=["float32", "int8", "tokens"],
)
@pytest.mark.slow
def test_a_damaged_file_is_refused_or_estimated(path, build, little_memory):
    whole, chance = build(path).read_bytes(), random.Random(0)
    outcomes = set()
    for _ in range(200):
        path.write_bytes(damaged(whole, chance))
        try:
            inputs = read_model(path).inputs
        except InputError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
            continue
        shapes = {spec.name: spec.default_shape or (1,) for spec in inputs}
        estimate = estimated(path, chance.choice([None, BUILTIN, CACHED]), chance.choice([1, 4]), shapes=shapes)
        assert min(estimate.parts.values()) >= 0 and estimate.tolerance_bytes > 0
        outcomes.add("estimated")
    assert outcomes == {"refused", "estimated"}
