"""The folded and massif formats, and the file of stacks that they read."""

import re
import subprocess

import pytest
from msgspec.structs import replace
from report.samples import MIB, RADIO, RADIO_STACKS, TWO_LOADS, saved, stack

from devprof import api
from devprof.errors import InputError
from devprof.model import Execution, Frame, Result, Run, Stack
from devprof.report.write import write_all


def ms_print(path):
    return subprocess.run(["ms_print", "--threshold=0", path], capture_output=True, text=True, check=True).stdout


def test_folded_lines_add_up_to_the_heaps_peak(tmp_path):
    lines = api.report(saved(tmp_path, RADIO), "folded").splitlines()
    assert lines == [
        "main;open_queue;grab 6291456",
        "main;serve;remember;grab 3145728",
        "[other stacks] 1048064",
        "main;serve;greet 512",
    ]
    assert sum(int(line.split()[-1]) for line in lines) == RADIO.heap.peak_bytes


def test_equal_lines_are_merged_and_no_name_breaks_one(tmp_path):
    stacks = [
        Stack(frames=(Frame(function="a;b\nc", source=f"x.c:{line}"),), bytes=line, process="sh -c x;y")
        for line in (1, 2)
    ]
    assert api.report(saved(tmp_path, RADIO, stacks=stacks), "folded") == "sh -c x:y;a:b c 3\n"


def test_two_calls_from_two_lines_are_two_folded_lines(tmp_path):
    assert api.report(saved(tmp_path, RADIO, stacks=TWO_LOADS), "folded").splitlines() == [
        f"main;load (from app.py:17) {3 << 20}",
        f"main;load (from app.py:18) {1 << 20}",
    ]


def test_jobs_stay_apart(tmp_path):
    jobs = (RADIO, replace(RADIO, folder="b"), replace(RADIO, target="other", folder="c"), Result(target="dead"))
    run = saved(tmp_path, *jobs, stacks=[stack("main", 5)])
    assert api.report(run, "folded").splitlines() == [
        "radio on board;main 5",
        "radio #2 on board;main 5",
        "radio on other;main 5",
    ]
    with pytest.raises(InputError, match=r"holds one job, and this run has 3\. Give -o"):
        api.report(run, "massif")
    first = api.report(run, "massif", output=tmp_path)
    assert "radio on board" in ms_print(first) and len(list(tmp_path.glob("massif.out.*"))) == 3


def test_ms_print_reads_the_timeline_and_the_tree(tmp_path):
    shown = ms_print(api.report(saved(tmp_path, RADIO), "massif", output=tmp_path))
    assert "Number of snapshots: 11" in shown and "Detailed snapshots: [10 (peak)]" in shown
    assert re.search(r"\n +5 +5,000 +5,242,880 ", shown)
    tree = re.findall(r"\n([| ]*)->[\d.]+% \(([\d,]+)B\) 0x0: (\S+)", shown)
    assert [(len(indent) // 2, held, name) for indent, held, name in tree[:4]] == [
        (0, "9,437,184", "grab"),
        (1, "6,291,456", "open_queue"),
        (2, "6,291,456", "main"),
        (1, "3,145,728", "remember"),
    ]
    assert "100.00% (10,485,760B)" in shown and "map_table" not in shown


@pytest.mark.parametrize("run", [None, Execution(seconds=2)])
def test_ms_print_reads_a_run_with_no_timeline(tmp_path, run):
    stacks = [stack("main {lambda()#1}::call", MIB)]
    made = saved(tmp_path, replace(RADIO, timeline=(), run=run), stacks=stacks)
    shown = ms_print(api.report(made, "massif", output=tmp_path))
    assert "[1 (peak)]" in shown and "(1,048,576B) 0x0: {lambda()_1}::call (/src/radio.c:" in shown


def test_a_very_deep_stack_is_reported(tmp_path):
    run = saved(tmp_path, RADIO, stacks=[stack("again " * 1500, MIB)])
    assert all("again" in api.report(run, format) for format in ("folded", "massif", "html"))


@pytest.mark.parametrize("format", ["folded", "massif"])
@pytest.mark.parametrize(
    ("result", "words"),
    [
        (replace(RADIO, stacks_file=None), "measured without them. Measure it again"),
        (Result(run=Execution(attached=True)), "only attached.*--duration"),
        (Result(), "no heap was measured.*flash-and-measure"),
        (RADIO, "does not say where that is. Give the whole run folder"),
    ],
)
def test_a_run_without_stacks_is_told_why_and_what_to_do(format, result, words):
    with pytest.raises(InputError, match=words):
        api.report(Run(results=(result,)), format)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"stacks_file": "gone.json"}, "is missing"),
        ({"stacks_file": "damaged.json"}, "is damaged"),
        ({"stacks_file": "a\0b"}, "cannot be opened"),
        ({"stacks_file": "link.json"}, "outside the run folder"),
        ({"folder": "../board"}, "outside the run folder"),
    ],
)
def test_stacks_that_cannot_be_read_cost_only_their_own_formats(tmp_path, change, words):
    saved(tmp_path, RADIO)
    (tmp_path / "run").mkdir()
    run = replace(saved(tmp_path / "run", RADIO, stacks=RADIO_STACKS), results=(replace(RADIO, **change),))
    (tmp_path / "run/board/damaged.json").write_text('{"stacks": [')
    (tmp_path / "run/board/link.json").symlink_to(tmp_path / "board/stacks.json")
    with pytest.raises(InputError, match=words):
        api.report(run, "folded")
    write_all(run, tmp_path / "reports")
    page = (tmp_path / "reports/index.html").read_text()
    assert "Largest owners" in page and "Call stacks" not in page
    assert not list((tmp_path / "reports").glob("*folded")) and (tmp_path / "reports/lava.txt").exists()
