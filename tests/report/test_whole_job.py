"""Every report gives the whole job's figures, on results made by hand."""

import csv
import io
import re
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from devprof import api
from devprof.model import (
    Build,
    Code,
    Estimate,
    Finding,
    Fit,
    Heap,
    InputResult,
    JobMemory,
    LedgerRow,
    Minimum,
    Process,
    Result,
    RowId,
    Rss,
    Run,
    Share,
    Trial,
)
from devprof.report.content import charts
from devprof.report.content.overview import overview
from devprof.report.content.tables import tables
from devprof.report.content.verdict import verdict_of
from devprof.store.migrations import result_to_format_2

MIB = 1 << 20
LEDGER = (
    LedgerRow(name="other heap", group="heap", bytes=2 * MIB, id=RowId.OTHER_HEAP),
    LedgerRow(name="devprof hooks", bytes=MIB, id=RowId.HOOKS),
)
FIT = Fit(
    verdict="fits",
    basis="measured",
    needed_bytes=97 * MIB,
    available_bytes=120 * MIB,
    margin_bytes=23 * MIB,
    limit="the board's memory",
    needs=(Share(name="anonymous memory", bytes=95 * MIB), Share(name="files", bytes=2 * MIB)),
    gives=(Share(name="free", bytes=130 * MIB), Share(name="reserves", bytes=-10 * MIB)),
    firm_bytes=95 * MIB,
    droppable_bytes=2 * MIB,
)
# A small launcher, and a worker that is partly in swap.
WRAPPED = Result(
    program="run.sh",
    target="board",
    heap=Heap(peak_bytes=2 * MIB),
    rss=Rss(peak_bytes=3 * MIB, source="smaps", ledger=LEDGER),
    job=JobMemory(rss_bytes=80 * MIB, swap_bytes=20 * MIB, anonymous_bytes=95 * MIB, heap_bytes=90 * MIB),
    processes=(
        Process(pid=7, command="sh run.sh", peak_rss_bytes=2 * MIB, peak_heap_bytes=2 * MIB),
        Process(pid=8, command="worker", peak_rss_bytes=79 * MIB, peak_heap_bytes=88 * MIB),
    ),
    fit=FIT,
)
OVER = Finding(code="over-budget", severity="error", message="Too much.")


def report(result, format):
    return api.report(Run(results=(result,)), format)


def lava(result):
    found = re.findall(r"ID=run.sh-on-board-(\S+) RESULT=(\w+) UNITS=bytes MEASUREMENT=(-?\d+)", report(result, "lava"))
    return {name: (outcome, int(value)) for name, outcome, value in found}


def table(result, title):
    (found,) = [table for table in tables(result) if table.title == title]
    return found


def test_the_released_names_give_the_whole_job():
    wanted = {"peak-rss": 100 * MIB, "peak-heap": 90 * MIB, "margin": 23 * MIB, "swap": 20 * MIB}.items()
    rows = csv.DictReader(io.StringIO(report(WRAPPED, "csv")))
    assert wanted <= {row["name"]: int(row["value"]) for row in rows if row["section"] == "total"}.items()
    properties = ElementTree.fromstring(report(WRAPPED, "junit")).iter("property")
    figures = {item.get("name"): int(item.get("value")) for item in properties}
    assert all(figures[f"{name}-bytes"] == value for name, value in wanted)
    assert wanted <= {name: value for name, (_, value) in lava(WRAPPED).items()}.items()
    assert [cell.value for cell in overview(Run(results=(WRAPPED,))).rows[0][:3]] == [90 * MIB, 100 * MIB, 23 * MIB]


def test_a_result_of_the_first_release_gives_its_one_process_without_the_hooks():
    released = result_to_format_2(replace(WRAPPED, job=None, processes=(), fit=None))
    assert lava(released) == {"peak-heap": ("pass", 2 * MIB), "peak-rss": ("pass", 2 * MIB), "swap": ("pass", 0)}


def test_the_first_process_never_stands_in_for_an_unknown_job():
    unknown = replace(WRAPPED, job=JobMemory(), fit=None)
    assert lava(unknown) == {}
    assert verdict_of(unknown).sentence == ""


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_people_are_shown_the_job_its_processes_and_what_is_unreclaimable(format):
    shown = " ".join(report(WRAPPED, format).split())
    for words in (
        "eak RSS and swap 100.0 MiB, needs 97.0 MiB, 23.0 MiB to spare",
        "2 processes together",
        "20.0 MiB of it in swap",
        "79.0 MiB",
        "95.0 MiB is unreclaimable",
        "2.00 MiB is pages of files, which it can drop",
        "-10.0 MiB",
        "(the ledger), in sh run.sh (pid 7)",
    ):
        assert words in shown


def test_the_parts_of_the_fit_are_summed():
    assert table(WRAPPED, "What the kernel must find").total[0].value == 97 * MIB
    assert table(WRAPPED, "What the kernel will give").total[0].value == 120 * MIB


def test_one_process_is_not_listed():
    assert "Processes" not in report(replace(WRAPPED, processes=WRAPPED.processes[:1]), "text")


def test_the_waterfall_ends_at_the_job():
    rows = {row.label: row.value for row in charts.waterfall(WRAPPED).rows}
    assert list(rows.items())[-4:] == [
        ("devprof's own memory, left out", "-1.00 MiB"),
        ("in swap", "+20.0 MiB"),
        ("other processes", "+78.0 MiB"),
        ("Resident", "100.0 MiB"),
    ]


@pytest.mark.parametrize(
    ("budget_on", "words", "mebibytes", "total"),
    [
        ("rss", "peak RSS and swap", 100, "peak-rss"),
        ("anonymous", "peak anonymous memory", 95, "peak-anonymous"),
        ("heap", "peak heap", 90, "peak-heap"),
    ],
)
def test_a_budget_is_reported_on_its_own_figure(budget_on, words, mebibytes, total):
    needed = mebibytes * MIB
    fit = replace(
        FIT,
        needed_bytes=needed,
        available_bytes=needed - MIB,
        margin_bytes=-MIB,
        limit="the budget",
        limit_kind="budget",
    )
    result = replace(WRAPPED, fit=fit, budget_on=budget_on).adding(OVER)
    assert verdict_of(result).sentence.startswith(f"{words} {mebibytes}.0 MiB, 1.00 MiB too much (the budget is")
    assert {name for name, (outcome, _) in lava(result).items() if outcome == "fail"} == {total, "margin"}


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"fit": replace(FIT, tight=True)}, "tight"),
        ({"build": Build(sha256="", runtime="static")}, "static"),
        ({"findings": (Finding(code="linked-statically", message=""),)}, "static"),
    ],
)
def test_the_verdict_line_says_tight_and_static(change, word):
    result = replace(WRAPPED, **change)
    assert word not in report(WRAPPED, "text").splitlines()[0]
    assert word in report(result, "text").splitlines()[0]
    assert word in report(result.adding(OVER), "text").splitlines()[0]
    assert overview(Run(results=(result,))).rows[0][3].text == f"FITS ({word})"


def test_a_job_that_was_not_watched_to_its_end_took_at_least_so_much():
    result = replace(WRAPPED, job=replace(WRAPPED.job, complete=False))
    assert "at least 100.0 MiB" in verdict_of(result).sentence


def test_a_prediction_is_told_apart_from_the_need():
    result = Result(estimate=Estimate(persistent_bytes=1, rss_bytes=99 * MIB), fit=replace(FIT, basis="predicted"))
    assert verdict_of(result).sentence.startswith("predicted total memory 99.2 MiB, needs 97.0 MiB, 23.0 MiB to spare")


@pytest.mark.parametrize(
    ("limit_kind", "budget_on", "words"),
    [
        ("budget", "heap", "predicted peak heap 97.0 MiB, 23"),
        ("board", "heap", "predicted total memory 99.2 MiB, needs 97.0 MiB, 23"),
        ("budget", "total", "predicted total memory 97.0 MiB, 23"),
        ("budget", None, "predicted peak RSS 97.0 MiB, 23"),  # the first release did not say
        ("addresses", "total", "predicted total memory 99.2 MiB, needs 97.0 MiB of address space, 23"),
        ("overcommit", None, "predicted total memory 99.2 MiB, needs 97.0 MiB of committed memory, 23"),
    ],
)
def test_a_prediction_leads_with_the_figure_of_the_limit_that_binds(limit_kind, budget_on, words):
    fit = replace(FIT, basis="predicted", limit_kind=limit_kind)
    result = Result(estimate=Estimate(persistent_bytes=1, rss_bytes=99 * MIB), fit=fit, budget_on=budget_on)
    assert verdict_of(result).sentence.startswith(words)


def test_the_overview_shows_the_figure_that_a_budget_is_on():
    shown = overview(Run(results=(replace(WRAPPED, budget_on="anonymous"),)))
    assert dict(zip(shown.headings, shown.rows[0], strict=True))["anonymous RSS"].value == 95 * MIB


def test_lava_passes_no_figure_whose_budget_could_not_be_checked_or_whose_job_broke_off():
    unchecked = replace(WRAPPED, budget_on="heap").adding(Finding.of(Code.BUDGET_UNCHECKED, "Unknown."))
    assert [name for name, (outcome, _) in lava(unchecked).items() if outcome != "pass"] == ["peak-heap"]
    assert {outcome for outcome, _ in lava(replace(WRAPPED, status="crashed")).values()} == {"unknown"}


def test_an_input_shows_its_whole_job():
    one = InputResult(name="a", status="ok", output_check="passed", rss_peak_bytes=MIB, job_peak_bytes=9 * MIB)
    result = replace(WRAPPED, inputs=(one, replace(one, job_peak_bytes=None)))
    assert [row[0].value for row in table(result, "Inputs").rows] == [9 * MIB, MIB]
    assert f"input,a,job_peak_bytes,{9 * MIB}" in report(result, "csv")


def test_the_minimum_stands_beside_the_predicted_need():
    trials = (Trial(limit_bytes=95 * MIB, outcome="thrashed"), Trial(limit_bytes=96 * MIB, outcome="ok"))
    result = replace(WRAPPED, minimum=Minimum(bytes=96 * MIB, fails_at_bytes=95 * MIB, trials=trials))
    assert re.search(r"minimum +96.0 MiB .*predicted need 97.0 MiB", report(result, "text"))
    assert [row[0].value for row in table(result, "Runs under a memory limit").rows] == [96 * MIB, 95 * MIB]
    assert lava(result)["minimum"] == ("pass", 96 * MIB)
