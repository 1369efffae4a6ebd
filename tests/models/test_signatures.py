"""A .tflite file with several signatures, and the files that LiteRT's C interface has trouble with."""

import numpy as np
import pytest
from support.cli import measure
from support.runners import outputs_of, run_bare
from support.tflite_models import Net, elementwise, keras_reshape, open_output, two_signatures

from devprof import api
from devprof.errors import InputError

MIB = 1 << 20


def estimated(model, **options):
    (result,) = api.estimate(model, ["x86-avx"], threads=1, **options).results
    return result


def refusal(model, **options):
    try:
        error = estimated(model, **options).error
    except InputError as raised:
        error = raised
    return f"{error.message} {error.hint}"


def test_the_estimate_has_every_signature_unless_some_are_chosen(tmp_path):
    model = two_signatures(tmp_path / "net.tflite", rows=4096)
    every, small, large = (estimated(model, signatures=keys) for keys in ((), "decode", "encode"))
    assert every.estimate.rss_bytes - small.estimate.rss_bytes == pytest.approx(32 * MIB, rel=0.02)
    assert every.estimate.rss_bytes == pytest.approx(large.estimate.rss_bytes, rel=0.01)
    assert [layer.first_step for layer in every.layers] == [0, 1]
    assert "Did you mean" in refusal(model, signatures="encoder")


@pytest.mark.compiler
@pytest.mark.engine
def test_a_budget_covers_the_second_signature(tmp_path, here):
    arguments = (two_signatures(tmp_path / "net.tflite", rows=4096), "-t", here, "--budget", "32MiB")
    assert measure(*arguments, code=1)["job"]["rss_bytes"] > 32 * MIB
    assert measure(*arguments, "--signature", "decode")["fit"]["verdict"] == "fits"


@pytest.mark.compiler
@pytest.mark.engine
def test_inputs_are_given_for_whole_signatures_and_the_others_are_seeded(tmp_path):
    model = two_signatures(tmp_path / "net.tflite", rows=2)
    small, large = np.full((1, 8), -3, np.float32), np.full((2, 1024), 5, np.float32)
    both = run_bare(model, {"x": small, "encode/x": large}, {"decoded": -small, "encoded": -large})
    second = run_bare(model, {"encode/x": large}, {"encoded": -large})
    chosen = run_bare(model, {"x": large}, {"encoded": -large}, signatures=("encode",))
    assert [run.comparison for run in (both, second, chosen)] == ["agree"] * 3
    assert [run.statistics["signatures"] for run in (both, second, chosen)] == [2, 2, 1]


@pytest.mark.parametrize("mode", ["delegate", "builtin"])
@pytest.mark.compiler
@pytest.mark.engine
def test_an_output_that_grows_after_a_reshape_from_keras_gets_room(tmp_path, mode):
    model, settings = keras_reshape(tmp_path / "net.tflite", "LOGISTIC"), {"kernel_mode": mode}
    inputs = [{"x": np.random.default_rng(0).random((batch, 32, 32, 8), np.float32)} for batch in (1, 3)]
    for given in inputs:
        assert run_bare(model, given, outputs_of(model, given), settings=settings).comparison == "agree"
    assert run_bare(model, inputs, settings=settings).status == 0


def with_variable(path):
    net = Net()
    source, state = net.input("x", [1, 8]), net.tensor("state", [1, 8])
    net.graph.tensors[state].isVariable = True
    return net.save(path, elementwise(net, "ADD", source, state))


@pytest.mark.parametrize(
    ("build", "cause"),
    [(with_variable, "variable tensors (state)"), (open_output, "settled only while"), (keras_reshape, "RESHAPE")],
)
@pytest.mark.compiler
@pytest.mark.engine
def test_what_the_c_interface_cannot_run_is_refused_by_estimate_too(tmp_path, build, cause):
    model = build(tmp_path / "net.tflite")
    assert run_bare(model).status == 2
    assert cause in refusal(model) and "Interpreter" in refusal(model)
