"""The estimate of a .tflite file as a user gets it, and against a run on this machine."""

import pytest
from support.cli import codes, devprof, measure, one
from support.tflite_models import Net, conv_net, dense, elementwise, for_accelerator, half_weights, one_operator


def half_precision_net(path):
    net = Net()
    tensor = net.input("x", [512, 1024])
    for _ in range(3):
        tensor = elementwise(net, "TANH", dense(net, tensor, half_weights(net, 1024, 1024)))
    return net.save(path, tensor)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda path: conv_net(path, size=256), ["--threads", 2]),
        (lambda path: conv_net(path, size=256, quantized=True), ["--threads", 1, "--set", "kernel_mode=builtin"]),
        (half_precision_net, ["--threads", 1]),
    ],
    ids=["float32", "int8 with builtin kernels", "float16"],
)
@pytest.mark.compiler
@pytest.mark.engine
def test_the_tolerance_holds_a_measurement(tmp_path, here, build, options):
    result = measure(build(tmp_path / "model.tflite"), "-t", here, *options)
    estimate, measured = result["estimate"], result["job"]["rss_bytes"]
    assert abs(estimate["rss_bytes"] - measured) <= estimate["tolerance_bytes"] < measured / 5
    assert estimate["anonymous_bytes"] == pytest.approx(result["job"]["anonymous_bytes"], rel=0.05)


@pytest.mark.slow
def test_a_custom_operator_leaves_the_verdict_open(tmp_path):
    result = one(
        "estimate", one_operator(tmp_path / "model.tflite", "MyOwnOperator"), "-t", "raspberry-pi-4", code=None
    )
    assert result["estimate"]["rss_bytes"] is None
    assert result["fit"]["verdict"] == "unknown"
    assert "estimate-unresolved" in codes(result)


@pytest.mark.slow
def test_a_file_for_an_accelerator_is_an_error_of_input(tmp_path):
    done = devprof("estimate", for_accelerator(tmp_path / "model.tflite"), code=2)
    assert "Coral Edge TPU" in done.stdout + done.stderr
