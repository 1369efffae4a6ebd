"""A report gives the verdict, the figures, the largest owners and what to do, and only then the rest."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from report.samples import GROWING, GROWTH, KIB, MIB, RADIO

from devprof import api
from devprof.cli.output import show
from devprof.model import (
    Change,
    Estimate,
    Execution,
    Failure,
    Finding,
    Heap,
    Holder,
    JobMemory,
    LedgerRow,
    Result,
    Rss,
    Run,
    SteadyGrowth,
    TimelinePoint,
)
from devprof.report.content import timeline
from devprof.report.content.advice import other_findings, what_to_do
from devprof.report.content.memory_tables import ledger_tables
from devprof.report.content.outline import build_document
from devprof.report.content.owners import largest_owners, owners_table
from devprof.report.content.phrases import rate, time_span
from devprof.report.content.verdict import share_used, verdict_of
from devprof.report.formats import text
from devprof.store.migrations import result_to_format_2

PROJECT = api.load_run(Path(__file__).parents[1] / "data/format-1/measure").results[0]
KILLED = replace(
    RADIO,
    status="out-of-memory",
    owners=(Holder(name="decode", kind="site", bytes=12 * MIB, requested_bytes=400 * MIB, source="/src/radio.c:7"),),
).adding(Finding(code="out-of-memory", severity="error", message="The kernel killed it."))


def short(result):
    return text.render(build_document(Run(results=(result,)), "screen"))


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_the_order_is_verdict_figures_owners_advice_and_the_rest(format):
    made = api.report(Run(results=(PROJECT,)), format)
    parts = ("FITS", "by the hooks", "Largest owners", "What to do", "Save up to 48.0 KiB", "Buffers, in bytes")
    positions = [made.index(part) for part in parts]
    assert positions == sorted(positions)


def test_a_growing_service_leads_with_the_rate_the_site_and_the_time_left():
    assert verdict_of(GROWING)[:3] == (
        "GROWS",
        "unsure",
        "the heap grows 300.0 KiB/s, at remember (radio.c:18); it will use up the budget in 3.0 min; peak RSS 12.0 MiB",
    )
    (advice,) = what_to_do(GROWING)
    assert "remember (radio.c:18)" in advice.heading and advice.text.endswith("main > serve > remember.")
    assert (GROWING.exit_code, share_used(GROWING)) == (0, None)


def test_growth_without_a_site_is_advised_on_by_its_finding():
    attached = replace(GROWING, growth=replace(GROWTH, sites=(), measure="anonymous"))
    assert verdict_of(attached).sentence.startswith("anonymous memory grows 300.0 KiB/s; it will use up")
    assert ([advice.code for advice in what_to_do(attached)], other_findings(attached)) == (["steady-growth"], [])


def test_growth_does_not_hide_a_job_that_is_too_large():
    result = replace(GROWING, fit=replace(GROWING.fit, verdict="does-not-fit", margin_bytes=-MIB))
    assert verdict_of(result).word == "DOES NOT FIT" and "grows 300.0 KiB/s" in verdict_of(result).sentence


def test_no_growth_is_a_clause_of_the_usual_verdict():
    steady = SteadyGrowth(verdict="no-growth", from_seconds=2, to_seconds=10, detectable_bytes_per_second=KIB)
    verdict = verdict_of(replace(RADIO, growth=steady))
    assert verdict.word == "FITS" and verdict.sentence.endswith("; no growth in 8.0 s (1.00 KiB/s would have shown)")
    assert "no growth" not in verdict_of(replace(RADIO, growth=replace(steady, verdict="inconclusive"))).sentence


def test_out_of_memory_leads_with_who_took_it():
    sentence = "decode (radio.c:7) held 12.0 MiB of the 400.0 MiB that it asked for; peak RSS 12.0 MiB."
    assert verdict_of(KILLED).as_sentence == sentence
    assert [item.code or item.heading for item in what_to_do(KILLED)] == [
        "out-of-memory",
        "Make decode (radio.c:7) take less",
    ]


@pytest.mark.parametrize(
    ("status", "run", "how"),
    [
        ("timeout", Execution(signal=9, seconds=10), "still running after 10.0 s"),
        ("crashed", Execution(signal=11, seconds=2), "SIGSEGV after 2.0 s"),
        ("crashed", Execution(exit_status=3), "exit status 3"),
    ],
)
def test_a_post_mortem_gives_the_peak_the_owner_and_a_sparkline(status, run, how):
    made = short(replace(RADIO, status=status, run=run))
    assert f"{how}; peak RSS 12.0 MiB; map_table (radio.c:19) held 4.00 MiB" in " ".join(made.split("\n\n")[0].split())
    assert re.search(r"heap +▁[▁-▇]+\n", made) and "to spare" not in made


@pytest.mark.parametrize("resident", [None, 4 * KIB])
def test_a_block_that_was_filled_after_the_last_reading_is_told_by_its_request(resident):
    filled = Holder(name="filled after the last snapshot", kind="row", bytes=12 * MIB)
    result = replace(KILLED, owners=(replace(KILLED.owners[0], bytes=resident), filled))
    assert verdict_of(result).sentence.startswith("decode (radio.c:7) had asked for 400.0 MiB")
    assert what_to_do(result)[-1].heading == "Make decode (radio.c:7) take less"
    assert owners_table(largest_owners(result)).rows[0][0].value == resident


def test_processes_are_named_with_their_site_and_have_no_shares():
    worker = Holder(name="worker", kind="process", bytes=9 * MIB, source="8.00 MiB in decode, /src/radio.c:7")
    result = replace(KILLED, owners=(worker, replace(worker, name="sh", bytes=MIB, source=None)))
    assert verdict_of(result).sentence.startswith("worker (8.00 MiB in decode, radio.c:7) held 9.00 MiB")
    assert "share" not in owners_table(largest_owners(result)).headings


def test_a_program_that_simply_ends_has_no_sparkline():
    assert "Memory over" not in short(replace(RADIO, run=Execution(exit_status=0)))


def test_a_sparkline_keeps_a_brief_peak():
    points = [TimelinePoint(seconds=at, rss_bytes=MIB, anonymous_bytes=None, heap_bytes=None) for at in range(500)]
    points[251] = replace(points[251], rss_bytes=100 * MIB)
    (line,) = timeline.sparklines(Result(timeline=tuple(points)), 10)
    assert line.bars == "▁▁▁▁▁█▁▁▁▁"


def test_ctrl_c_shows_what_was_measured(capsys):
    failure = Failure(stage="run", message="Interrupted.", hint="", exit_code=130)
    assert show(Run(results=(replace(RADIO, status="failed", run=None, error=failure),)), as_json=False) == 130
    made = capsys.readouterr().out
    assert made.startswith("INTERRUPTED")
    assert all(part in made for part in ("Largest owners", "Memory over", "allocated", "open_queue"))


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_a_failed_growth_gate_leads_with_what_grew(format):
    changes = (
        Change(scope="total", name="peak heap", old_bytes=9 * MIB, new_bytes=10 * MIB, grew=True),
        Change(scope="site", name="remember", old_bytes=2 * MIB, new_bytes=3 * MIB, grew=True, source="/a/radio.c:18"),
    )
    result = replace(RADIO, changes=changes).adding(Finding(code="growth", severity="error", message="Too much."))
    made = api.report(Run(results=(result,)), format)
    assert "remember grew 1.00 MiB, radio.c:18; peak heap went from 9.00 MiB to 10.0 MiB" in made
    assert "to spare" not in made and "% used" not in made
    assert made.index("Changes") < made.index("Largest owners")


def test_the_ledger_is_largest_first_across_groups_and_adds_up_when_folded():
    rows = (
        *(LedgerRow(name=f"lib{number}.so", group="libraries", bytes=16 * KIB) for number in range(30)),
        LedgerRow(name="mapped file model", bytes=89 * MIB),
        LedgerRow(name="unexplained", group="unexplained", bytes=-4 * KIB),
    )
    result = Result(rss=Rss(peak_bytes=sum(row.bytes for row in rows), source="smaps", ledger=rows))
    folded = ledger_tables(result)[0].folded_rows
    assert [row[-1].text for row in folded] == [
        "mapped file model",
        "lib0.so",
        "lib1.so",
        "28 smaller ones",
        "unexplained",
    ]
    assert sum(row[0].value for row in folded) == result.rss.peak_bytes
    assert "lib29.so" not in short(result) and "lib29.so" in api.report(Run(results=(result,)))


def test_folded_owners_add_up_to_the_job():
    rows = owners_table(largest_owners(RADIO)).folded_rows
    assert len(rows) == 5 and sum(row[0].value for row in rows) == RADIO.job.rss_bytes


@pytest.mark.parametrize(
    ("result", "basis", "total", "among"),
    [
        (PROJECT, "resident", PROJECT.job.rss_bytes, "conv1_raw"),
        (
            result_to_format_2(replace(PROJECT, rss=None, job=None, owners=())),
            "requested",
            PROJECT.heap.peak_bytes,
            "conv1_raw",
        ),
        (result_to_format_2(Result(heap=RADIO.heap)), "requested", 10 * MIB, "open_queue"),
        (Result(owners=(replace(KILLED.owners[0], bytes=None),)), "requested", 400 * MIB, "decode"),
    ],
)
def test_owners_come_from_whatever_a_result_has(result, basis, total, among):
    ranking = largest_owners(result)
    assert (ranking.basis, ranking.total) == (basis, total)
    assert among in [owner.name for owner in ranking.owners]


def test_an_estimate_ranks_its_buffers_among_its_predicted_parts(here):
    (result,) = api.estimate(api.EXAMPLE, [here]).results
    ranking = largest_owners(result)
    assert (ranking.basis, ranking.total) == ("predicted", result.estimate.rss_bytes)
    assert "conv1_raw" in [owner.name for owner in ranking.owners]


def test_the_buffers_of_an_unresolved_estimate_have_no_total():
    owners = (Holder(name="scratch", kind="buffer", bytes=MIB),)
    ranking = largest_owners(Result(estimate=Estimate(persistent_bytes=None), owners=owners))
    assert ranking.caption == "predicted; not to be added up"


def test_figures_that_do_not_apply_are_left_out_and_unknown_ones_are_not():
    made = short(Result(run=Execution(exit_status=0), heap=Heap(peak_bytes=MIB), job=JobMemory(heap_bytes=MIB)))
    assert "announced" not in made and "estimated" not in made
    assert re.search(r"resident\n.* -\n.* not measured", made)


@pytest.mark.parametrize("term", ["RSS", "heap", "requested", "anonymous", "ledger"])
def test_a_term_is_explained_once_in_the_section_where_it_first_appears(term):
    sections = [" ".join(section.split()) for section in api.report(Run(results=(PROJECT,))).split("\n\n")]
    first = next(section for section in sections if term in section)
    assert [section for section in sections if re.search(rf"[(;] ?{term}( or resident)?: ", section)] == [first]


def test_slow_rates_and_long_times_are_readable():
    assert (rate(0.5), time_span(9000), time_span(86400 * 40)) == ("1.76 KiB/h", "2.5 h", "40 days")
