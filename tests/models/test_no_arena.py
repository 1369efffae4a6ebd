"""ONNX Runtime with its arena off, whose heap goes on growing after the first inferences."""

import pytest
from support.cli import measure
from support.onnx_models import conv_net, encoder
from support.runners import rss_alone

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
