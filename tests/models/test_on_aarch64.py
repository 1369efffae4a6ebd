"""Both engines on a real AArch64 kernel, with no Python there."""

import numpy as np
import pytest
from support.boards import virtual_board
from support.cli import ledger, measure
from support.runners import BUILDERS, outputs_of

pytestmark = [pytest.mark.board, pytest.mark.compiler, pytest.mark.engine]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with virtual_board(tmp_path_factory.mktemp("models"), "aarch64-neon") as board:
        yield board


@pytest.mark.parametrize(("suffix", "shape"), [(".tflite", (1, 32, 32, 3)), (".onnx", (1, 3, 32, 32))])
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
