"""The page's flame graph, timeline and folded rows, in a real browser."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from report.samples import GROWING, MIB, RADIO, RADIO_STACKS, TWO_LOADS, opened, saved, stack

from devprof import api
from devprof.report.content import flame, timeline

PHONE = {"width": 390, "height": 844}


@pytest.fixture
def page(browser, tmp_path):
    path = Path(api.report(saved(tmp_path, GROWING), "html", output=tmp_path))
    page, problems = opened(browser, path, viewport=PHONE)
    yield page
    page.close()
    assert problems == []


def frame(page, name):
    return page.locator(f".frames button[aria-label^='{name}']").first


def share(page, name):
    return frame(page, name).bounding_box()["width"] / page.locator(".frames").bounding_box()["width"]


@pytest.mark.browser
def test_a_phone_has_the_answer_on_its_first_screen(page):
    advice = page.locator(".advice li").first.bounding_box()
    assert advice["y"] + advice["height"] < PHONE["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.browser
def test_a_frame_is_as_wide_as_its_requested_or_resident_bytes(page):
    assert share(page, "open_queue") == pytest.approx(0.6, abs=0.01) and not frame(page, "map_table").count()
    page.get_by_role("button", name="Resident", exact=True).click()
    assert [share(page, name) for name in ("open_queue", "map_table")] == pytest.approx([0.125, 0.5], abs=0.01)


@pytest.mark.browser
def test_a_click_zooms_and_a_measure_that_lacks_the_frame_zooms_out(page):
    page.get_by_role("button", name="Resident", exact=True).click()
    frame(page, "map_table").click()
    assert share(page, "map_table") == pytest.approx(1, abs=0.01) and not frame(page, "serve").count()
    page.get_by_role("button", name="Requested", exact=True).click()
    assert page.inner_text(".chosen").startswith("main")
    page.get_by_role("button", name="Zoom out").click()
    assert share(page, "main") == pytest.approx(0.9, abs=0.01)


@pytest.mark.browser
def test_search_counts_no_byte_twice_and_reaches_frames_too_narrow_to_draw(page):
    search = page.get_by_role("searchbox")
    search.fill("GRAB")
    assert page.inner_text(".matches").startswith("2 matches: 9.00 MiB, 90.0%") and page.locator(".match").count() == 2
    search.fill("radio.c")
    assert page.inner_text(".matches").startswith("1 match: 9.00 MiB")
    search.fill("greet")
    assert not frame(page, "greet").count()
    search.press("Enter")
    assert share(page, "greet") == pytest.approx(1, abs=0.01)


@pytest.mark.browser
def test_the_keyboard_moves_zooms_and_searches(page):
    page.get_by_role("searchbox").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert share(page, "serve") == pytest.approx(1, abs=0.01)
    page.keyboard.press("Escape")
    assert share(page, "serve") == pytest.approx(0.3, abs=0.01)
    page.keyboard.type("/serve")
    assert page.get_by_role("searchbox").input_value() == "serve"


@pytest.mark.browser
def test_the_timeline_marks_its_peak_and_events_and_reads_each_point(page):
    assert page.inner_text(".reading") == "peak RSS 12.0 MiB at 10.0 s"
    assert page.locator(".pins li").all_inner_texts() == ["10 s: phase main", "210.0 s: told to stop"]
    assert page.locator(".plot .curve").count() == 3
    page.locator(".plot").hover()
    assert page.inner_text(".reading") == "5.0 s: RSS 7.00 MiB, anonymous 1.00 MiB, heap 5.00 MiB"
    page.locator(".plot").press("ArrowRight")
    assert page.inner_text(".reading").startswith("6.0 s")


@pytest.mark.browser
def test_small_owners_and_rows_unfold(browser, page, tmp_path):
    assert not page.get_by_text("libsmall7.so").is_visible()
    page.get_by_text("all the rest").click()
    assert page.get_by_text("libsmall7.so").is_visible()
    project = Path(api.report(Path(__file__).parents[1] / "data/format-1/measure", "html", output=tmp_path / "p.html"))
    page.goto(project.as_uri())
    small = page.locator("tr.small", has_text="kernel pages")
    assert not small.is_visible()
    page.locator("tr.fold", has_text="9 smaller ones").locator("summary").click()
    assert small.is_visible()


@pytest.mark.browser
def test_labels_leave_out_template_arguments(browser, tmp_path):
    run = saved(tmp_path, RADIO, stacks=[stack("operator<< vector<pair<int,int>>::resize", MIB)])
    page, problems = opened(browser, Path(api.report(run, "html", output=tmp_path)))
    assert (page.locator(".frames button").all_inner_texts(), problems) == (
        ["all", "operator<<", "vector<…>::resize"],
        [],
    )


def test_a_line_breaks_where_its_figure_is_unknown():
    points = list(RADIO.timeline)
    points[5] = replace(points[5], heap_bytes=None)
    curves = timeline.plot(replace(RADIO, timeline=tuple(points))).curves
    assert [curve.line.count("M") for curve in curves] == [1, 1, 2]
    assert timeline.plot(replace(RADIO, timeline=RADIO.timeline[:1])) is None


def test_only_known_measures_are_offered():
    assert [measure.name for measure in flame.flame_graph([stack("main", MIB)]).measures] == ["Requested"]
    assert flame.flame_graph([]) is None


def test_a_measure_says_if_it_lacks_some_processes():
    stacks = [stack("main", MIB, resident_bytes=MIB, process="first"), stack("main", MIB, process="second")]
    requested, resident = flame.flame_graph(stacks).measures
    assert "Each process" in requested.caption and "only 1 of the 2 processes" in resident.caption


def test_a_huge_tree_loses_its_smallest_frames_and_keeps_its_total(monkeypatch):
    monkeypatch.setattr(flame, "_MOST_FRAMES", 4)
    graph = flame.flame_graph(RADIO_STACKS)
    names = [graph.data["texts"][frame[1]] for frame in graph.data["frames"]]
    assert names == ["all", "main", "map_table", "open_queue"]
    assert (graph.data["frames"][0][4], graph.frames_left_out) == (10 * MIB, 6)


@pytest.mark.browser
def test_two_calls_from_two_lines_are_two_frames(browser, tmp_path):
    path = Path(api.report(saved(tmp_path, RADIO, stacks=TWO_LOADS), "html", output=tmp_path))
    page, problems = opened(browser, path)
    assert page.locator(".frames button").all_inner_texts() == ["all", "main:17", "main:18", "load", "load"]
    assert share(page, "load") == pytest.approx(0.75, abs=0.01) and problems == []
    page.close()
