"""Given inputs reach the model, and its outputs are held against those of another implementation."""

import numpy as np
import pytest
from support import onnx_models, tflite_models
from support.cli import codes, devprof, finding, measure
from support.runners import outputs_of

from devprof.engines.model_file.arrays import checked_inputs
from devprof.engines.model_file.onnx.reader import read_model
from devprof.errors import InputError

RANDOM = np.random.default_rng(3)


def with_two_inputs(folder, suffix):
    if suffix == ".onnx":
        inputs = {"tokens": RANDOM.integers(0, 1000, (2, 9)), "mask": RANDOM.integers(0, 2, (2, 9))}
        return onnx_models.encoder(folder / "net.onnx"), inputs
    offsets = RANDOM.random((1, 16, 8), np.float32)
    inputs = {"tokens": RANDOM.integers(0, 1000, (1, 16), np.int32), "offsets": offsets}
    return tflite_models.two_inputs(folder / "net.tflite"), inputs


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.compiler
@pytest.mark.engine
def test_several_inputs_by_name_and_a_wrong_output(tmp_path, here, suffix):
    model, inputs = with_two_inputs(tmp_path, suffix)
    outputs = outputs_of(model, inputs)
    np.savez_compressed(tmp_path / "x.npz", **dict(reversed(inputs.items())))
    np.savez(tmp_path / "y.npz", **outputs)
    arguments = (model, "-t", here, "--input", tmp_path / "x.npz", "--expected", tmp_path / "y.npz")
    assert measure(*arguments)["run"]["output_check"] == "passed"
    name = max(outputs)
    outputs[name].flat[5] += np.abs(outputs[name]).max() / 50
    np.savez(tmp_path / "y.npz", **outputs)
    assert name in finding(measure(*arguments, code=1), "output-mismatch")["message"]


@pytest.mark.compiler
@pytest.mark.engine
def test_a_quantized_model_and_an_array_as_others_save_it(tmp_path, here):
    model = tflite_models.conv_net(tmp_path / "net.tflite", quantized=True)
    image = RANDOM.integers(-128, 128, (1, 32, 32, 3), np.int8)
    np.save(tmp_path / "x.npy", np.asfortranarray(image))
    np.save(tmp_path / "y.npy", outputs_of(model, {"image": image})["mask"][0])
    result = measure(model, "-t", here, "--input", tmp_path / "x.npy", "--expected", tmp_path / "y.npy")
    assert result["run"]["output_check"] == "passed"


@pytest.mark.compiler
@pytest.mark.engine
def test_each_input_of_a_sweep_has_its_own_shape(tmp_path, here):
    model = onnx_models.conv_net(tmp_path / "net.onnx", dynamic=True)
    (tmp_path / "inputs").mkdir()
    for name, side in (("small", 16), ("wide", 160), ("tiny", 8)):
        image = RANDOM.random((1, 3, side, side), np.float32)
        np.save(tmp_path / f"inputs/{name}.input.npy", image.astype(">f4"))
        np.save(tmp_path / f"inputs/{name}.expected.npy", outputs_of(model, {"image": image})["scores"])
    result = measure(model, "-t", here, "--inputs", tmp_path / "inputs")
    assert "wide" in finding(result, "worst-case")["message"]
    assert "output-mismatch" not in codes(result)


@pytest.mark.compiler
@pytest.mark.engine
def test_a_shape_resizes_a_litert_model(tmp_path, here):
    model = tflite_models.conv_net(tmp_path / "net.tflite", dynamic_batch=True)
    one, many = (measure(model, "-t", here, *shape) for shape in ([], ["--shape", "image=40x32x32x3"]))
    buffers = [{row["name"]: row["measured_bytes"] for row in result["buffers"]} for result in (one, many)]
    grown = buffers[1]["inputs and outputs"] - buffers[0]["inputs and outputs"]
    assert grown == 39 * 32 * 32 * (3 + 4) * 4


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"tokens": np.ones((1, 4), np.int64)}, "nothing for the input mask"),
        ({"tokens": np.ones((1, 4), np.int64), "masks": np.ones((1, 4), np.int64)}, "no input named masks"),
        ({"tokens": np.ones((1, 4), np.int32), "mask": np.ones((1, 4), np.int64)}, "takes int64, and"),
        ({"tokens": np.ones(4, np.int64), "mask": np.ones((1, 4), np.int64)}, "tokens is [batch, length], but"),
        ({"tokens": np.array(["word"]), "mask": np.ones((1, 4), np.int64)}, "takes int64, and"),
        ({"tokens": np.array(["2024"], "datetime64[Y]")}, "other than numbers or strings"),
        ({"tokens": np.array([{}], object)}, "not a .npy or .npz file of plain numbers"),
    ],
)
def test_arrays_that_do_not_suit_are_refused_with_the_cause(tmp_path, arrays, words):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError) as raised:
        checked_inputs(tmp_path / "x.npz", read_model(onnx_models.encoder(tmp_path / "net.onnx")).inputs)
    assert words in raised.value.message


@pytest.mark.slow
def test_a_run_checks_the_arrays_before_it_starts(tmp_path, here):
    np.savez(tmp_path / "x.npz", tokens=np.ones((1, 4), np.int64))
    model = onnx_models.encoder(tmp_path / "net.onnx")
    done = devprof("flash-and-measure", model, "-t", here, "--input", tmp_path / "x.npz", code=2)
    assert "nothing for the input mask" in " ".join(done.stderr.split())
