"""The four reports of a history, and the Markdown of a diff."""

import csv
import io
import json
from pathlib import Path

import jsonschema
import pytest
from report.samples import opened
from support.cli import devprof
from support.nights import KIB, MIB, UNREACHABLE, job, save_nights

from devprof import api
from devprof.report.reference import result_schema

HOSTILE = "=1+1|<img src=x onerror=alert(1)></script>\x1b[2J@all"


@pytest.fixture
def nights(tmp_path):
    net = [job(), job(), UNREACHABLE, job(MIB + 256 * KIB, label=HOSTILE), job(MIB + 256 * KIB)]
    return save_nights(tmp_path / "nights", *([result, job(program="steady")] for result in net))


@pytest.mark.slow
def test_each_format_gives_the_exit_code_of_the_gate(nights, tmp_path):
    gate = ("history", nights, "--max-growth", "5%")
    text = devprof(*gate, code=1).stdout
    assert text.startswith("GREW  net on board") and "WITHIN 5%  steady" in text and "▁▁·██" in text
    assert "\x1b" not in text
    markdown = devprof(*gate, "--format", "markdown", code=1).stdout
    assert "### GREW: net on board" in markdown and "scratch +256.0 KiB" in markdown
    assert "<img" not in markdown and "@all" not in markdown and "1+1\\|" in markdown
    printed = json.loads(devprof(*gate, "--json", "-o", tmp_path / "page.html", code=1).stdout)
    jsonschema.validate(printed, result_schema())
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
    assert "Add -o FILE" in devprof(*gate, "--json", "--format", "csv", code=2).stdout


def test_a_spreadsheet_gets_a_row_for_each_job_and_night(nights):
    rows = list(csv.DictReader(io.StringIO(api.report(api.history(nights), "csv"))))
    assert [row["heap_bytes"] for row in rows if row["program"] == "net"] == ["2097152"] * 2 + [""] + ["2359296"] * 2
    assert ",".join(rows[0]).startswith(
        "target,program,threads,started,label,commit,run,status,announced_bytes,estimated_bytes,heap_bytes,rss_bytes,"
        "anonymous_bytes,buffer_bytes,predicted_rss_bytes,step_bytes,step_of,step_cause"
    )
    (step,) = (row for row in rows if row["step_bytes"])
    assert (step["started"], step["step_bytes"], step["label"][:2]) == ("2026-01-04T02:00:00Z", "262144", "'=")


@pytest.mark.browser
def test_the_page_reads_out_each_night_and_fits_a_phone(browser, nights, tmp_path):
    path = Path(api.report(api.history(nights, max_growth="5%"), "html", output=tmp_path))
    page, problems = opened(browser, path, viewport={"width": 390, "height": 844})
    assert page.locator("main > h1").inner_text() == "1 of 2 jobs grew"
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    net = page.locator("#result-1")
    plot = net.locator(".plot").first
    plot.hover(position={"x": plot.bounding_box()["width"] * 0.75, "y": 20})
    assert (
        "<img src=x" in net.locator(".night").inner_text()
        and "scratch +256.0 KiB" in net.locator(".night").inner_text()
    )
    assert net.locator("output").first.inner_text() == "2,359,296 B"
    net.locator(".trends").press("ArrowLeft")
    assert (
        "unreachable" in net.locator(".night").inner_text() and net.locator("output").first.inner_text() == "not known"
    )
    assert (page.locator("img").count(), problems) == (0, [])
    page.close()


def test_a_diff_writes_markdown_for_a_pull_request(nights):
    markdown = devprof("diff", nights / "night-1", nights / "night-5", "--format", "markdown", code=1).stdout
    assert "| +256.0 KiB | +256.0 KiB | FAILED: GROWTH | net on board, 2 threads |" in markdown
    assert "scratch grew 256.0 KiB" in markdown
