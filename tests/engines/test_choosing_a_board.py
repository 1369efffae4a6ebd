"""Estimates of several models on several targets, and the search for the largest size that fits."""

import itertools
import os
import threading

import pytest
from onnx import TensorProto, helper
from support import onnx_models, tflite_models
from support.cli import measure, one, refusal
from support.gguf_models import write_gguf

from devprof import api
from devprof.base.parallel import in_parallel
from devprof.jobs.largest import roundest_between

BOARDS = ["raspberry-pi-5", "raspberry-pi-zero-2w", "luckfox-pico-mini"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "encoder": onnx_models.encoder(folder / "encoder.onnx"),
        "images": onnx_models.conv_net(folder / "images.onnx", dynamic=True),
        "lite": tflite_models.conv_net(folder / "lite.tflite", dynamic_batch=True),
        "chat": write_gguf(folder / "chat.gguf", sparse=True, layers=32, kv_heads=2, context=32768),
    }


def test_each_model_gets_its_own_options_and_the_same_result_as_alone(models):
    paths = [models["encoder"], models["chat"], api.EXAMPLE]
    shapes, settings = {"length": 16}, {"context": 8192}
    run = api.estimate(paths, BOARDS, shapes=shapes, settings=settings)
    alone = [api.estimate(paths[0], BOARDS, shapes=shapes), api.estimate(paths[1], BOARDS, settings=settings)]
    assert run.results[:6] == (*alone[0].results, *alone[1].results)
    assert [(result.program, result.target) for result in run.results[6:]] == [("example", name) for name in BOARDS]


@pytest.mark.parametrize("medium", ["text", "markdown", "html"])
def test_one_table_says_what_fits_where(models, medium):
    run = api.estimate([models["chat"], api.EXAMPLE], BOARDS, settings={"context": 16384})
    report = api.report(run, medium)
    assert [result.fit.verdict for result in run.results] == ["fits", "unknown", "does-not-fit", *["fits"] * 3]
    assert "What fits where" in report and [report.count(words) for words in (" fits +", " over -", " NO -")] == [
        4,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("names", "words", "cause"),
    [
        ("encoder chat", "--set contxt=512", "--set contxt suits none"),
        ("encoder lite", "--shape lenth=8", "--shape lenth suits none"),
        ("encoder", "--largest width", "no open dimension named 'width'"),
        ("encoder", "--largest length --shape length=8", "is to be searched"),
        ("encoder", "--largest batch", "dynamic dimensions"),
        ("chat", "--largest context --set context=512", "is to be searched"),
        ("", "--example --largest batch", "a project's sizes are fixed"),
    ],
)
def test_an_option_that_suits_no_model_is_refused(models, names, words, cause):
    assert cause in refusal("estimate", *(models[name] for name in names.split()), *words.split()).message


@pytest.mark.parametrize(
    ("model", "name", "option"),
    [
        ("encoder", "length", lambda value: {"shapes": {"length": value}}),
        ("lite", "batch", lambda value: {"shapes": {"image": (value, 32, 32, 3)}}),
        ("chat", "context", lambda value: {"settings": {"context": value}}),
    ],
)
def test_the_largest_value_passes_and_a_little_more_does_not(models, model, name, option):
    def fit(**options):
        return api.estimate(models[model], "rk3566", budget="150MiB", **options).results[0]

    found = fit(largest=name)
    assert (found.largest.name, found.largest.limited_by, found.fit.verdict) == (name, "memory", "fits")
    assert fit(**option(found.largest.value)).estimate == found.estimate
    larger = fit(**option(found.largest.value * 11 // 10 + 1)).fit
    assert larger.verdict != "fits" or larger.tight


def test_the_models_own_limit_and_a_board_that_takes_nothing(models):
    roomy, small = api.estimate(models["chat"], ["jetson-orin-nano", "luckfox-pico-mini"], largest="context").results
    assert (roomy.largest.value, roomy.largest.limited_by, small.largest.value) == (32768, "model", 0)
    assert small.fit.verdict != "fits"


def test_a_model_that_takes_only_multiples_of_32(tmp_path):
    net = onnx_models.GraphBuilder()
    image = net.input("image", [1, 16, "side", "side"])
    pooled = net.add("MaxPool", image, kernel_shape=[32, 32], strides=[32, 32], ceil_mode=1)
    net.add("Add", image, net.add("Tile", pooled, net.constant([1, 1, 32, 32])), name="sum")
    path = net.save(tmp_path / "pyramid.onnx", helper.make_tensor_value_info("sum", TensorProto.FLOAT, None))
    (result,) = api.estimate(path, "rk3566", budget="150MiB", largest="image").results
    assert result.largest.value % 32 == 0 and 400 < result.largest.value < 900


def test_the_search_tries_the_roundest_number():
    for low, high in itertools.combinations(range(1, 70), 2):
        assert roundest_between(low, high) == max(range(low + 1, high), key=lambda value: value & -value, default=low)


def test_work_is_forked_only_from_a_single_thread(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    assert in_parallel([os.getpid, lambda: 7]) == [os.getpid(), 7]
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    pid, seven = in_parallel([os.getpid, lambda: 7])
    assert pid != os.getpid() and seven == 7


@pytest.mark.engine
@pytest.mark.matrix
def test_the_largest_length_fits_when_measured_and_a_third_more_does_not(models, here):
    options = (models["encoder"], "-t", here, "--threads", 1, "--budget", "160MiB")
    length = one("estimate", *options, "--largest", "length")["largest"]["value"]
    assert measure(*options, "--shape", f"length={length}")["fit"]["verdict"] == "fits"
    assert measure(*options, "--shape", f"length={int(1.3 * length)}", code=1)["fit"]["verdict"] == "does-not-fit"
