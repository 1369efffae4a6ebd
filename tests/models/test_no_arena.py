"""ONNX Runtime with its arena off, whose heap goes on growing after the first inferences."""

import itertools

import pytest
from onnx import helper
from support.cli import measure
from support.onnx_models import FLOAT, GraphBuilder, conv_net, encoder
from support.runners import rss_alone, run_bare

from devprof import api

MIB = 1 << 20
NO_ARENA = {"enable_cpu_mem_arena": "false"}


def estimate_of(model, target="x86-avx", **options):
    return api.estimate(model, [target], threads=2, **options).results[0].estimate


def test_the_tolerance_reaches_the_highest_runs_that_were_seen(tmp_path):
    attention = encoder(tmp_path / "a.onnx", rows=20_000, width=512, external=True)
    convolutions = conv_net(tmp_path / "b.onnx", size=256, channels=32)
    for estimate, highest in (
        (estimate_of(attention, settings=NO_ARENA, shapes={"batch": 1, "length": 256}), 105),
        (estimate_of(convolutions, settings=NO_ARENA), 250),
        (estimate_of(convolutions, settings=NO_ARENA | {"enable_mem_pattern": "false"}), 150),
    ):
        assert estimate.rss_bytes + estimate.tolerance_bytes > highest * MIB


@pytest.mark.compiler
@pytest.mark.engine
@pytest.mark.parametrize("pattern", ["true", "false"])
def test_a_deep_network_uses_the_holes_of_its_tensors_again(tmp_path, pattern):
    net = GraphBuilder()
    tensor = net.input("x", ["batch", 64])
    for before, after in itertools.pairwise([64, *[96, 256, 128, 192] * 15]):
        tensor = net.add("Tanh", net.add("MatMul", tensor, net.weights(before, after, fan_in=before)))
    model = net.save(tmp_path / "net.onnx", helper.make_tensor_value_info(tensor, FLOAT, ["batch", 192]))
    settings, shapes = NO_ARENA | {"enable_mem_pattern": pattern}, {"batch": (512,)}
    estimate, measured = (
        estimate_of(model, settings=settings, shapes=shapes),
        run_bare(model, settings=settings, shapes=shapes).statistics["peak_rss_bytes"],
    )
    assert estimate.rss_bytes < 1.05 * measured < 1.05 * (estimate.rss_bytes + estimate.tolerance_bytes)


def test_blocks_that_are_mapped_leave_nothing_behind(tmp_path):
    model = conv_net(tmp_path / "b.onnx", size=256, channels=32)
    estimate = estimate_of(model, settings=NO_ARENA | {"malloc_mmap_threshold": "65536"})
    assert estimate.tolerance_bytes < 16 * MIB


@pytest.mark.compiler
@pytest.mark.engine
def test_a_run_goes_on_until_the_heap_is_level(tmp_path, here):
    model = conv_net(tmp_path / "model.onnx", size=128, channels=32)
    result = measure(model, "-t", here, "--threads", 1, "--set", "enable_cpu_mem_arena=false")
    estimate, measured = result["estimate"], result["job"]["rss_bytes"]
    # Three inferences take 36 MiB, and each block that is left behind 6 MiB.
    assert measured > 40 * MIB and "heap_still_rising" not in result["engine"]["statistics"]
    result["run"]["arguments"] += ["--inferences", "100"]
    for rss in (measured, rss_alone(result, model)):
        assert abs(estimate["rss_bytes"] - rss) <= estimate["tolerance_bytes"]
