"""The leak test on a virtual board, with leaks that were planted."""

import json
import textwrap

import pytest
from support import projects
from support.boards import virtual_board
from support.cli import devprof, finding, one, start, wait_until

pytestmark = [pytest.mark.board, pytest.mark.compiler]

PLANTED = """
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>
static char block[65536];
int main(int argc, char **argv) {
  char name[] = "/tmp/plantedXXXXXX";
  if (argv[1][0] == 's') memset(shmat(shmget(IPC_PRIVATE, 65536, 0600), 0, 0), 1, 65536);
  if (argv[1][0] == 'f') return write(mkstemp(name), block, sizeof block) < 0;
  if (argv[1][0] == 'p' && !fork()) memset(block, 1, argc > 2 ? 1 : sizeof block), pause();
  return !strdup("never freed");
}"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with virtual_board(tmp_path_factory.mktemp("leaky"), "armv7-neon") as board:
        yield board


@pytest.fixture
def planted(compile_c):
    return compile_c(PLANTED, compiler="arm-linux-gnueabihf-gcc")


@pytest.mark.parametrize("kind", ["shared-memory", pytest.param("file", marks=pytest.mark.matrix)])
def test_a_planted_leak_is_found_and_placed(board, planted, kind):
    leak = one("leak", planted, "-t", board.target, "--", kind, code=1)["leak"]
    assert (leak["verdict"], leak["runs"], leak["where"][0]["name"]) == ("leak", 30, "shared memory or tmpfs files")
    assert leak["bytes_per_run"] == pytest.approx(65536, rel=0.2)


@pytest.mark.matrix
def test_a_process_left_behind_is_found_and_ended(board, planted):
    """A process costs its stack and page tables too, so the planted part is the difference from an empty one."""
    full, empty = (
        one("leak", planted, "-t", board.target, "--runs", 12, "--", "process", *more, code=1)["leak"]
        for more in ([], ["empty"])
    )
    assert full["where"][0]["name"] == "processes left behind"
    assert full["where"][0]["bytes"] - empty["where"][0]["bytes"] == pytest.approx(65536, rel=0.2)
    assert "program" not in board.sh("ps")


def test_a_clean_program_resumed_after_a_kill(board, planted, tmp_path):
    process = start("leak", planted, "-t", board.target, "--out", tmp_path / "run", "--", "clean")
    wait_until(
        lambda: sum(path.read_text().count('"kind":"run"') for path in tmp_path.glob("run/*/checkpoint.jsonl")) >= 10
    )
    process.kill()
    process.communicate()
    result = one("leak", "--resume", tmp_path / "run")
    leak = result["leak"]
    assert (leak["runs"], len(leak["segments"])) == (30, 2)
    assert leak["verdict"] == "no-leak" and leak["detectable_bytes"] < 65536
    assert [(site["function"], site["bytes"]) for site in result["heap"]["at_exit"]] == [("main", 12)]
    assert json.loads((tmp_path / "run/result.json").read_text())["complete"]


def test_leaks_inside_the_process_are_traced_to_their_lines(board, tmp_path):
    root = projects.example_copy(tmp_path / "p")
    projects.edit(
        root / "src/network.cpp",
        "  func_Relu(",
        "  static char *volatile lost; lost = new char[100]; (void)lost; func_Relu(",
    )
    projects.edit(root / "src/network.cpp", "  func_Softmax(", "  lost = new char[20]; func_Softmax(")
    projects.edit(root / "src/network.cpp", "  delete[] pool3_raw;\n", "\n")
    lines = (root / "src/network.cpp").read_text().splitlines()
    first, second, init = (
        next(f"src/network.cpp:{n}" for n, line in enumerate(lines, 1) if text in line)
        for text in ("char[100]", "char[20]", "pool3_raw = new")
    )
    result = one("leak", root, "-t", board.target, "--runs", 4, "--out", tmp_path / "run", code=1)
    found = {(item["work"], item["bytes_each"], item["site"]["source"]) for item in result["leak"]["in_process"]}
    assert found == {("inference", 100, first), ("inference", 20, second), ("cycle", 128, init)}
    assert "With each" in finding(result, "leak-in-process")["message"]
    assert "120 B with each inference" in devprof("report", tmp_path / "run").stdout


def test_small_files_in_ram_that_each_inference_leaves_until_the_end(board, tmp_path):
    top = """
        #include <cstdio>
        #include <string>
        std::string frame(int number) { return "/tmp/frame" + std::to_string(number); }
        struct Frames { int count = 0; ~Frames() { while (count) remove(frame(--count).c_str()); } } frames;"""
    run = 'fclose(fopen(frame(frames.count++).c_str(), "w"));'
    root = projects.project(tmp_path / "p", top=textwrap.dedent(top), run=run)
    (growth,) = one("leak", root, "-t", board.target, "--runs", 2, code=1)["leak"]["in_process"]
    assert (growth["work"], growth["resource"], growth["count_each"]) == ("inference", "ram-files", 1)


@pytest.mark.parametrize("where", ["here", pytest.param("board", marks=pytest.mark.matrix)])
def test_a_growing_container_is_traced_past_the_system_headers(request, tmp_path, where):
    top = """
        #include <list>
        std::list<long long> kept, passing;
        __attribute__((noinline)) void note(std::list<long long> &list) { list.push_back(1); }
        std::vector<std::string> names;"""
    run = "kept.push_back(1);\nnote(passing);\npassing.clear();\nnames.push_back(std::string(99, 0));"
    root = projects.project(tmp_path / "p", top="#include <string>" + textwrap.dedent(top), run=run)
    projects.edit(root / "Makefile", "-O1", "-O0")
    target = request.getfixturevalue(where)
    result = one("leak", root, "-t", getattr(target, "target", target), "--runs", 3, code=1)
    lines = (root / "src/network.cpp").read_text().splitlines()
    found = {
        lines[int(item["site"]["source"].removeprefix("src/network.cpp:")) - 1]: item["bytes_each"]
        for item in result["leak"]["in_process"]
    }
    node, string = (24, 32) if where == "here" else (16, 24)
    assert found == {"kept.push_back(1);": node, "names.push_back(std::string(99, 0));": 100 + string}
