"""Both engines on a real AArch64 kernel, with no Python there."""

import numpy as np
import pytest
from support.boards import virtual_board
from support.cli import ledger, measure
from support.runners import BUILDERS, outputs_of
from support.tflite_models import Net, dense, half_weights

pytestmark = [pytest.mark.board, pytest.mark.compiler, pytest.mark.engine]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with virtual_board(tmp_path_factory.mktemp("models"), "aarch64-neon") as board:
        yield board


@pytest.mark.parametrize(
    ("suffix", "shape"), [(".tflite", (1, 32, 32, 3)), pytest.param(".onnx", (1, 3, 32, 32), marks=pytest.mark.matrix)]
)
def test_a_model_gives_the_right_output_and_the_predicted_rss(board, tmp_path, suffix, shape):
    model = BUILDERS[suffix].conv_net(tmp_path / f"net{suffix}")
    image = np.random.default_rng(0).random(shape, np.float32)
    np.save(tmp_path / "x.npy", image)
    np.savez(tmp_path / "y.npz", **outputs_of(model, {"image": image}))
    result = measure(model, "-t", board.target, "--input", tmp_path / "x.npy", "--expected", tmp_path / "y.npz")
    assert (result["board"]["abi"], result["run"]["output_check"]) == ("aarch64", "passed")
    assert ledger(result)["engine code"] > 3 << 20
    # Shrink goes by the runner's own figure, for which this kernel's VmHWM would be too low.
    assert result["engine"]["statistics"]["peak_rss_bytes"] == pytest.approx(result["rss"]["peak_bytes"], rel=0.02)
    assert abs(result["job"]["rss_bytes"] - result["estimate"]["rss_bytes"]) <= result["estimate"]["tolerance_bytes"]


@pytest.mark.matrix
def test_float16_weights_are_predicted_as_this_build_keeps_them(board, tmp_path):
    net = Net()
    tensor = net.input("x", [1, 1024])
    for _ in range(3):
        tensor = dense(net, tensor, half_weights(net, 1024, 1024))
    result = measure(net.save(tmp_path / "net.tflite", tensor), "-t", board.target, "--no-hooks")
    peak = result["engine"]["statistics"]["peak_rss_bytes"]
    assert abs(peak - result["estimate"]["rss_bytes"]) <= result["estimate"]["tolerance_bytes"]
