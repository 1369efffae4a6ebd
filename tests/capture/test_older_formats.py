"""Programs that have the first release's hooks linked in, which give callers in place of stacks."""

import pytest
from support import projects, releases
from support.cli import one
from support.evidence import analyse, execution, names_for, profile, sealed, snapshot_text

from devprof.analysis.execution import ProfiledExecution, stacks_of
from devprof.analysis.growth.checkpoints import growth_by_site
from devprof.capture.names import CodeName, InlineFrame, Names
from devprof.capture.older_formats import return_addresses
from devprof.capture.parsing import Records, parse_records

START = "start version=1 page=4096 emulated=0\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
CODE = "code start=0x400000 size=4096 offset=0 path=/bin/net\ncode start=0x700000 size=4096 offset=0 path=/libc.so.6\n"
HEAP = "map start=0x10000 size=4096 mode=rw-p rss=4096 anon=4096 path=[heap]\npages runs=1a\n"
FRAMES = "frame stack=1 caller=0x400020\nframe stack=1 caller=0x400030\n"


def site(moment, caller, size, blocks=1):
    return f"site moment={moment} caller={caller:#x} bytes={size} blocks={blocks} new=0\n"


def at_lines(function, *sources):
    frames = tuple(InlineFrame(function=function, source=source) for source in sources)
    return CodeName(address=0, symbol=function, function=function, frames=frames)


# The callers 0x400010, 0x400020 and 0x400030.
CALLERS = {
    0x0F: at_lines("grow", "/usr/include/c++/12/vector:9", "n.cpp:7"),
    0x1F: at_lines("push_back", "/usr/include/c++/12/vector:3"),
    0x2F: at_lines("log_frame", "n.cpp:40"),
}
NAMES = Names(code={"/bin/net": CALLERS})


def test_sites_are_named_by_their_callers_and_there_is_no_file_of_stacks():
    at_peak = site("peak", 0x400010, 800) + site("peak", 0x700020, 64) + site("peak", 0, 36)
    at_exit = site("exit", 0x700020, 64) + site("exit", 0x400031, 16) + site("exit", 0, 8)
    given = {"snapshot": snapshot_text(HEAP + CODE + at_peak), "capture": sealed(START + CODE + at_exit + END)}
    result = analyse(names=NAMES, **given)
    assert [(each.function, each.source, each.bytes, each.resident_bytes) for each in result.heap.sites] == [
        ("grow", "n.cpp:7", 800, None),
        ("libc.so.6+0x1f", None, 64, None),
        (None, None, 36, None),
    ]
    assert [(each.function, each.bytes) for each in result.heap.at_exit] == [("log_frame", 16), (None, 8)]
    assert result.stacks_file is None and stacks_of(ProfiledExecution(execution(names=NAMES, **given))) == ()


def test_a_killed_program_has_no_peak_to_recall():
    assert (
        analyse(snapshot=snapshot_text(HEAP + CODE + site("peak", 0x400010, 800)), capture=sealed(START)).heap is None
    )


@pytest.mark.parametrize("started_by_a_script", [False, True])
def test_a_leak_is_named_from_the_frames_of_its_stack(started_by_a_script):
    capture = START + CODE + FRAMES
    for done, leaking, cache in ((2, 200, 0), (6, 600, 512), (10, 1000, 512)):
        capture += f"checkpoint work=inference done={done}\n"
        capture += site("checkpoint", 1, leaking, done) + site("checkpoint", 0x400010, cache)
    paths = {1: "main;another"}
    names = Names(code=NAMES.code, calls=names_for(paths).calls)
    saved = execution(capture=sealed(capture), stacks=profile(paths) if started_by_a_script else "", names=names)
    (growth,) = growth_by_site(saved).growth
    assert (growth.bytes_each, growth.site.source, growth.site.bytes) == (100, "n.cpp:40", 1000)


def test_the_addresses_to_look_up_are_the_callers_and_the_frames():
    lines = FRAMES + site("checkpoint", 1, 8) + site("exit", 0x400010, 8) + site("exit", 0, 8)
    lines += "site moment=exit stack=5 bytes=8 blocks=1 new=0"
    found = return_addresses(Records(parse_records(sealed(lines).splitlines())))
    assert found == {1: [0x400020, 0x400030], 0x400010: [0x400010]}


@pytest.mark.compiler
def test_a_program_that_the_first_release_built(tmp_path, here, monkeypatch):
    monkeypatch.chdir(tmp_path)  # `python -m` looks in the working folder before PYTHONPATH
    release = {"PYTHONPATH": str(releases.extract(releases.FIRST, tmp_path / "release"))}
    project = projects.project(
        tmp_path / "p",
        top="char *volatile kept;\nstd::vector<std::vector<char>> lost;",
        init="delete[] kept;\nkept = new char[900000]();",
        run="lost.emplace_back(5000);",
    )
    build = one("build", project, "-t", "x86", "--out", tmp_path / "built", env=release)["build"]
    result = one("leak", build["elf"], "-t", here, "--runs", 3, code=1)
    largest, fastest = result["heap"]["sites"][0], result["leak"]["in_process"][0]
    assert (largest["function"], largest["bytes"], result["stacks_file"]) == ("Network::init", 900_000, None)
    assert (fastest["site"]["function"], fastest["bytes_each"]) == ("Network::run", 5000 + 24)  # and its vector
