"""A run that is far from its prediction says so."""

import pytest

from devprof.analysis.reconcile.rss_prediction import prediction_findings
from devprof.model import Estimate, JobMemory, Result


@pytest.mark.parametrize(
    ("measured", "tolerance", "status", "difference"),
    [
        (2500, 50, "ok", 1500),
        (500, 50, "ok", -500),
        (1100, 50, "ok", None),
        (500, 600, "ok", None),
        (500, 50, "crashed", None),
        (2500, 50, "crashed", 1500),
        (None, 50, "ok", None),
    ],
)
def test_against_a_prediction_of_1000(measured, tolerance, status, difference):
    estimate = Estimate(persistent_bytes=0, rss_bytes=1000, tolerance_bytes=tolerance)
    findings = prediction_findings(Result(status=status, estimate=estimate, job=JobMemory(rss_bytes=measured)))
    assert [finding.bytes for finding in findings] == ([] if difference is None else [difference])


def test_an_unresolved_estimate_predicts_nothing():
    assert prediction_findings(Result(estimate=Estimate(persistent_bytes=None), job=JobMemory(rss_bytes=9))) == []
