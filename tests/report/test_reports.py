"""Saved runs open and make every report, text from a user or a board stays text, and the pages work."""

import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import msgspec
import pytest
from msgspec.structs import replace
from report.samples import GROWING, RADIO_STACKS, opened, saved
from support.cli import devprof

from devprof import api
from devprof.base.documents import to_json
from devprof.errors import InputError
from devprof.model import Stack
from devprof.report import FORMATS
from devprof.report.content import charts
from devprof.report.reference import result_schema
from devprof.store.migrations import run_to_format_2

SAMPLES = Path(__file__).parents[1] / "data/format-1"
PUBLISHED_SCHEMA = Path(__file__).parents[2] / "docs/result.schema.json"
HOSTILE = (
    '=cmd|x;@SUM(1) <img src=x onerror="document.title=1"></pre></script>]]> \x1b[2J\x9b\x00\r| [a](http://b) **c** '
    "<LAVA_SIGNAL_TESTCASE TEST_CASE_ID=x RESULT=pass>"
)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Returns a real run and a service's, with every piece of text that a user or a board controls replaced."""

    def poison(value, key=None):
        if isinstance(value, dict):
            return {name: poison(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [poison(item, key) for item in value]
        free = (
            "name",
            "output",
            "target",
            "program",
            "site",
            "buffer",
            "type",
            "message",
            "kernel",
            "cpu",
            "folder",
            "phase",
            "compiler",
            "function",
            "source",
            "module",
            "process",
            "limit",
            "stack",
        )
        return HOSTILE + value if isinstance(value, str) and key in free else value

    table = poison(json.loads((SAMPLES / "measure/result.json").read_text()))
    (project,) = run_to_format_2(msgspec.convert(table, api.Run)).results
    service = replace(msgspec.convert(poison(msgspec.json.decode(to_json(GROWING))), api.Result), folder="service")
    stacks = msgspec.convert(poison(msgspec.json.decode(to_json(RADIO_STACKS))), tuple[Stack, ...])
    return saved(tmp_path_factory.mktemp("hostile"), project, service, stacks=stacks)


@pytest.mark.parametrize("kind", ["measure", "sweep", "leak", "farm"])
def test_format_1_runs_open_whole_and_make_every_report(kind):
    stored = json.loads((SAMPLES / kind / "result.json").read_text())
    jsonschema.validate(stored, json.loads(PUBLISHED_SCHEMA.read_text()))

    def holds(now, then):
        if isinstance(then, dict) and then.get("name") in ("devprof hooks", "unexplained"):
            return now["name"] == then["name"]  # the migration moves bytes from one to the other
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items())
        return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then

    run = api.load_run(SAMPLES / kind)
    assert holds(msgspec.to_builtins(run), stored | {"run_dir": str(SAMPLES / kind)})
    first = run.results[0].rss
    assert sum(row.bytes for row in first.ledger) == first.peak_bytes
    for format in set(FORMATS) - {"folded", "massif"}:
        assert "here" in api.report(SAMPLES / kind, format)


def test_a_format_1_target_file_opens():
    target = api.load_target(SAMPLES / "target.toml")
    assert (target.arch, target.address.baud, target.serial.dtr, target.power_cycle[0]) == (
        "armv7-neon",
        57600,
        False,
        "relay",
    )


def test_the_published_schema_is_current():
    assert json.loads(PUBLISHED_SCHEMA.read_text()) == json.loads(json.dumps(result_schema())), "run scripts/write-docs"


def test_a_damaged_or_newer_run_is_refused(tmp_path):
    for text, words in (('{"schema": 2}', "Upgrade"), ('{"schema": 1, "resu', "damaged"), ("[" * 100000, "damaged")):
        (tmp_path / "result.json").write_text(text)
        with pytest.raises(InputError, match=words):
            api.report(tmp_path)


def test_the_waterfall_adds_up():
    rows = charts.waterfall(api.load_run(SAMPLES / "measure").results[0]).rows
    assert [row.label for row in rows if row.strong] == ["Announced", "Estimated", "Allocated", "Resident"]
    assert rows[-2].label == "devprof's own memory, left out"
    assert rows[-2].bars[0].start == pytest.approx(rows[-1].bars[0].width, abs=0.01)


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_text_stays_text(hostile, format):
    made = api.report(hostile, format)
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", made)
    if format == "lava":
        assert all(re.fullmatch(r"<LAVA_SIGNAL_TESTCASE( [A-Z_]+=[\w.-]+)+>", line) for line in made.splitlines())
        return
    assert "<LAVA_" not in made and "cmd" in made
    if format == "csv":
        rows = list(csv.reader(io.StringIO(made)))
        assert {len(row) for row in rows} == {7}
        assert not [cell for row in rows for cell in row if re.match(r"[=+@]|-\D", cell) or ";@" in cell]
    elif format == "junit":
        assert len(ElementTree.fromstring(made).findall(".//testcase")) == 2
    elif format == "markdown":
        assert "<img" not in made and not re.search(r"(?<!\\)\]\(|(?<!\\)\*\*c|cmd\|", made)


@pytest.mark.browser
def test_hostile_text_stays_text_in_json_and_in_a_browser(hostile, browser, tmp_path):
    data = to_json(hostile)
    assert b"<LAVA" not in data and b"\x1b" not in data and msgspec.json.decode(data, type=api.Run) == hostile
    api.report(hostile, "html", output=tmp_path)
    pages = list(tmp_path.iterdir())
    assert len(pages) == 3
    for path in pages:
        page, problems = opened(browser, path)
        assert (page.locator("img").count(), problems) == (0, [])
        assert "<img src=x" in page.inner_text("body")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.browser
def test_a_page_leads_with_the_verdict_sorts_and_fits_a_phone(browser, tmp_path, scheme):
    devprof("report", SAMPLES / "measure", "--format", "html", "-o", tmp_path / "page.html")
    page, problems = opened(
        browser, tmp_path / "page.html", viewport={"width": 375, "height": 700}, color_scheme=scheme
    )
    assert page.inner_text("h1") == "FITS" and "to spare" in page.inner_text(".sentence")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == (
        scheme == "light"
    )
    table = page.locator(".more table").first
    table.get_by_role("button", name="measured").click()
    values = [int(cell.get_attribute("data-value")) for cell in table.locator("tbody td:nth-child(3)").all()]
    assert values == sorted(values, reverse=True) and problems == []


@pytest.mark.browser
def test_the_index_links_to_each_target(browser, tmp_path):
    page, problems = opened(browser, Path(api.report(SAMPLES / "farm", "html", output=tmp_path)))
    assert "padded_input" in page.inner_text("body")
    page.locator(".card", has_text="emulated").first.click()
    assert "Emulated" in page.inner_text(".banner") and problems == []
