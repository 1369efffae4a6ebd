"""The verdict and the totals of results made by hand."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from devprof.errors import BuildError
from devprof.model import Comparison, Finding, Fit, Heap, Leak, Result
from devprof.report.content.tabulation import tabulate, with_total
from devprof.report.content.verdict import verdict_of
from devprof.report.document.tables import amount, count, words


def fit(verdict, basis="measured", margin=None):
    return Fit(verdict=verdict, basis=basis, needed_bytes=3072, available_bytes=2048, margin_bytes=margin, limit="RAM")


def leak(verdict):
    return Result(leak=Leak(verdict=verdict, bytes_per_run=0, runs=2))


def error(code):
    return Finding(code=code, severity="error", message="")


@pytest.mark.parametrize(
    ("result", "word", "tone"),
    [
        (Result(), "OK", "good"),
        (Result(fit=fit("fits")), "FITS", "good"),
        (Result(fit=fit("fits", "predicted")), "SHOULD FIT", "good"),
        (Result(fit=replace(fit("fits"), tight=True)), "FITS", "unsure"),
        (Result(fit=replace(fit("fits", "predicted"), tight=True)), "SHOULD FIT", "unsure"),
        (Result(fit=fit("does-not-fit")), "DOES NOT FIT", "bad"),
        (Result(fit=fit("does-not-fit", "predicted")), "WILL NOT FIT", "bad"),
        (Result(fit=fit("unknown")), "FIT UNKNOWN", "unsure"),
        (Result(fit=fit("unknown"), heap=Heap(peak_bytes=1)), "MEASURED", "unsure"),
        (Result(fit=fit("fits")).adding(error("over-budget")), "OVER BUDGET", "bad"),
        (Result(fit=fit("fits"), status="out-of-memory"), "OUT OF MEMORY", "bad"),
        (Result().failing(BuildError("No compiler."), "build"), "BUILD FAILED", "bad"),
        (leak("no-leak"), "NO LEAK", "good"),
        (leak("inconclusive"), "INCONCLUSIVE", "unsure"),
        (leak("no-leak").adding(error("wrong-output")), "FAILED: WRONG OUTPUT", "bad"),
        (leak("leak").adding(error("wrong-output")), "LEAK", "bad"),
        (Result(comparison=Comparison(verdict="continued")), "CONTINUED", "good"),
        (Result(comparison=Comparison(verdict="continued")).adding(error("streams-drifted")), "CONTINUED", "bad"),
    ],
)
def test_the_gravest_thing_leads(result, word, tone):
    assert verdict_of(result)[:2] == (word, tone)


def test_the_manual_has_every_verdict():
    root = Path(__file__).parents[2]
    source = "".join(path.read_text() for path in (root / "devprof/report/content").glob("*.py"))
    manual = (root / "docs/reports.md").read_text()
    spelt_out = re.findall(r'Verdict\("([A-Z ]+)"', source)
    assert "FIT UNKNOWN" in spelt_out
    assert [word for word in spelt_out if f"`{word}`" not in manual] == []


def test_the_sentence_gives_the_shortfall():
    verdict = verdict_of(Result(fit=fit("does-not-fit", "predicted", margin=-1024)))
    assert verdict.sentence == "needs 3.00 KiB, 1.00 KiB too much (RAM is 2.00 KiB)"


def test_a_total_keeps_each_columns_unit_and_never_sums_an_unknown():
    columns = {
        "size": amount,
        "bytes": count,
        "partly known": lambda value: count(value if value < 1000 else None),
        "unknown": lambda _: count(None),
        "what": lambda _: words("buffer"),
    }
    table = with_total(tabulate("", [512, 1536], columns), "all", [512, 1536], columns)
    assert table.headings == ("size", "bytes", "partly known", "what")
    assert [cell.text for cell in table.total] == ["2.00 KiB", "2,048", "", "all"]
