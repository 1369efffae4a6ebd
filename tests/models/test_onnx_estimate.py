"""The estimate of a .onnx file against a run on this machine."""

import pytest
from support.cli import measure
from support.onnx_models import conv_net, encoder, rejected

from devprof import api
from devprof.model import Code

TOKENS = ["--shape", "batch=1", "--shape", "length=256"]


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda path: conv_net(path, size=256, channels=32), ["--threads", 2]),
        (lambda path: conv_net(path, size=256, channels=32), ["--set", "graph_optimization_level=basic"]),
        (lambda path: encoder(path, rows=20_000, width=512), TOKENS),
        (lambda path: encoder(path, rows=20_000, width=512, external=True), TOKENS),
    ],
    ids=["convolutions", "barely optimised", "attention", "external data"],
)
@pytest.mark.compiler
@pytest.mark.engine
def test_the_tolerance_holds_a_measurement(tmp_path, here, build, options):
    result = measure(build(tmp_path / "model.onnx"), "-t", here, *options)
    estimate, measured = result["estimate"], result["job"]["rss_bytes"]
    assert abs(estimate["rss_bytes"] - measured) <= estimate["tolerance_bytes"] < measured / 2
    assert estimate["rss_bytes"] == pytest.approx(measured, rel=0.15)


def test_a_limit_inside_the_tolerance_leaves_the_verdict_open(tmp_path):
    def result_with(budget):
        return api.estimate(conv_net(tmp_path / "model.onnx"), ["aarch64-neon"], budget=budget).results[0]

    estimate = result_with(None).estimate
    verdicts = [result_with(estimate.rss_bytes + steps * estimate.tolerance_bytes).fit.verdict for steps in (-2, 0, 2)]
    assert verdicts == ["does-not-fit", "unknown", "fits"]


def test_an_unknown_operator_leaves_the_verdict_open(tmp_path):
    (result,) = api.estimate(rejected(tmp_path / "model.onnx"), ["raspberry-pi-4"]).results
    assert (result.estimate.rss_bytes, result.fit.verdict) == (None, "unknown")
    assert Code.ESTIMATE_UNRESOLVED in [finding.code for finding in result.findings]
