"""Every report gives the job's total with its doubt, and calls nothing a pass that is not one."""

import re
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from report.samples import GROWING, GROWTH, KIB, MIB, RADIO

from devprof import api
from devprof.analysis.ledger.ranking import with_inserted
from devprof.model import Bounds, Code, Finding, Holder, Leak, OutsideRss, Result, Run
from devprof.model.memory import Limit
from devprof.report.content import timeline
from devprof.report.content.outline import build_document
from devprof.report.content.overview import overview
from devprof.report.content.tables import tables
from devprof.report.content.verdict import verdict_of
from devprof.report.formats import text


def with_total(total, **outside):
    parts = tuple(OutsideRss(kind="kernel", name=name, bytes=held) for name, held in outside.items())
    points = tuple(replace(point, total_bytes=point.rss_bytes + total - 12 * MIB) for point in RADIO.timeline)
    fit = replace(RADIO.fit, needed_bytes=total, available_bytes=200 * MIB, margin_bytes=200 * MIB - total)
    job = replace(RADIO.job, total_bytes=total, outside_rss=parts)
    rows = [Holder(name=part.name, kind="row", bytes=part.bytes, outside_rss=True) for part in parts]
    return replace(
        RADIO, owners=with_inserted(RADIO.owners, rows), job=job, timeline=points, fit=fit, budget_on="total"
    )


def with_job(result, **keys):
    return replace(result, job=replace(result.job, **keys))


ORDINARY = with_total(12 * MIB + 48 * KIB, tables=48 * KIB)
PIPES = with_total(112 * MIB + 48 * KIB, tables=48 * KIB, pipes=100 * MIB)
DOUBTED = with_job(PIPES, total_bounds=Bounds(least_bytes=110 * MIB, most_bytes=130 * MIB, reason="it was busy"))
UNFINISHED = with_job(PIPES, complete=False)


def report(result, format):
    return api.report(Run(results=(result,)), format)


def screen(result):
    return text.render(build_document(Run(results=(result,)), "screen"))


@pytest.mark.parametrize(
    ("result", "figure"),
    [(PIPES, "112.0 MiB"), (DOUBTED, "112.0 MiB (110.0 MiB to 130.0 MiB)"), (UNFINISHED, "at least 112.0 MiB")],
)
def test_the_headline_and_the_overview_give_the_total_with_its_doubt(result, figure):
    assert verdict_of(result).sentence.startswith(f"total memory {figure}, 88.0 MiB to spare")
    shown = overview(Run(results=(result,)))
    cells = dict(zip(shown.headings, shown.rows[0], strict=True))
    assert (cells["total"].text, cells["peak RSS"].value) == (figure, 12 * MIB)


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "junit", "lava"])
def test_a_result_without_a_total_claims_none(format):
    assert verdict_of(RADIO).sentence.startswith("peak RSS 12.0 MiB, 52.0 MiB to spare")
    assert re.findall(r"\btotal\b(?!,peak-|,margin)", report(RADIO, format)) == []


def test_an_ordinary_job_gains_at_most_one_line_on_a_screen():
    then, now = (screen(result).partition("\n--verbose")[0].splitlines() for result in (RADIO, ORDINARY))
    assert len(now) <= len(then) + 1 and any(line.startswith("  total  ") for line in now)


def test_memory_outside_rss_is_ranked_among_the_owners():
    assert re.search(r"100.0 MiB +89% +pipes +outside RSS", screen(PIPES))
    killed = replace(PIPES, status="out-of-memory")
    assert verdict_of(killed).sentence.startswith("pipes (outside RSS) held 100.0 MiB; total memory")
    assert "Make pipes (outside RSS) take less" in screen(killed)


@pytest.mark.parametrize(
    ("result", "mebibytes"),
    [
        (with_total(112 * MIB, pipes=100 * MIB), [12, 100]),
        (with_job(with_total(30 * MIB, pipes=10 * MIB), swap_bytes=8 * MIB), [12, 8, 10]),
        (with_total(9 * MIB, pipes=MIB), [12, 1, -4]),
    ],
)
def test_a_table_leads_from_rss_to_the_total(result, mebibytes):
    (table,) = [table for table in tables(result) if table.title == "From RSS to the total"]
    assert [row[0].value / MIB for row in table.rows] == mebibytes
    assert (table.total[0].value, table.detail) == (result.job.total_bytes, False)


def test_the_limits_that_do_not_bind_are_listed():
    limit = Limit(kind="addresses", name="its address space", needed_bytes=300 * MIB, available_bytes=900 * MIB)
    result = replace(PIPES, fit=replace(PIPES.fit, limits=(limit,)))
    assert "300.0 MiB  900.0 MiB  its address space" in report(result, "text")


def test_the_timeline_leads_with_the_total_and_draws_its_doubt():
    assert timeline.plot(PIPES).peak.text.startswith("peak total 112.0 MiB")
    assert [line.name for line in timeline.sparklines(PIPES, 8)] == ["total", "RSS", "anonymous", "heap"]
    doubted = replace(PIPES, timeline=tuple(replace(point, total_doubt_bytes=9 * MIB) for point in PIPES.timeline))
    assert timeline.plot(doubted).readings[-1].text.endswith("total at most 121.0 MiB")


@pytest.mark.parametrize(("measure", "words"), [("total", "total memory grows"), ("addresses", "address space grows")])
def test_growth_is_told_in_its_own_measure(measure, words):
    points = tuple(replace(point, address_bytes=100 * point.rss_bytes) for point in PIPES.timeline)
    result = replace(PIPES, growth=replace(GROWTH, measure=measure), timeline=points)
    assert verdict_of(result).sentence.startswith(words)
    assert ("addresses  " in screen(result)) == (measure == "addresses")


def test_the_exports_have_the_total_its_parts_and_its_bounds():
    total = PIPES.job.total_bytes
    for row in (f"total,total,bytes,{total}", f"outside-rss,pipes,bytes,{100 * MIB}", f"most_bytes,{130 * MIB}"):
        assert row in report(DOUBTED, "csv")
    assert "least_bytes" in report(UNFINISHED, "csv") and "most_bytes" not in report(UNFINISHED, "csv")
    assert f'name="total-bytes" value="{total}"' in report(PIPES, "junit")
    for result, word in (
        (PIPES, "pass"),
        (UNFINISHED, "unknown"),
        (PIPES.adding(Finding.of(Code.OVER_BUDGET, "")), "fail"),
    ):
        assert f"-total RESULT={word} UNITS=bytes MEASUREMENT={total}>" in report(result, "lava")


@pytest.mark.parametrize(
    "result",
    [
        replace(PIPES, fit=replace(PIPES.fit, verdict="unknown")),
        replace(PIPES, fit=replace(PIPES.fit, verdict="does-not-fit", basis="predicted", margin_bytes=-1)),
        replace(PIPES, status="failed"),
        GROWING,
        Result(leak=Leak(verdict="inconclusive", bytes_per_run=0, runs=2)),
        Result().adding(Finding.of(Code.NOT_MEASURED, "It is gone.", severity="warning")),
    ],
)
def test_a_failure_or_an_open_question_is_a_pass_in_no_format(result):
    verdict = verdict_of(result)
    assert verdict.tone != "good" and "to spare" not in verdict.sentence
    assert "RESULT=pass" not in report(result, "lava").splitlines()[0]
    assert {child.tag for child in ElementTree.fromstring(report(result, "junit")).find(".//testcase")} & {
        "skipped",
        "failure",
    }


@pytest.mark.parametrize("run", [Run(), Run(results=(PIPES,), complete=False)])
def test_a_run_that_lacks_results_fails_in_ci(run):
    assert ElementTree.fromstring(api.report(run, "junit")).get("errors") == "1"
    assert api.report(run, "lava").endswith("TEST_CASE_ID=devprof-run RESULT=fail>\n")
    assert "This run " in api.report(run, "markdown")
