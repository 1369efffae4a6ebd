"""One project that takes every step, shrunk for one architecture or two, and then used as its owner would."""

import contextlib
import os
import shutil
import subprocess
from typing import NamedTuple

import pytest
from support.stripenet import contents, output_hash, plain_make, recognising, stripenet, target_here

from devprof import api
from devprof.base.tools import run_tool
from devprof.board.execute import BoardProcess
from devprof.build.toolchain import Toolchain

pytestmark = pytest.mark.compiler

APPLICATION = """
#include <omp.h>
#include <cstring>
#include <thread>
#include "network.h"
static float inputs[2][64 * 64 * 3], alone[2][512], together[2][512];
int main() {
  for (int i = 0; i < 2 * 64 * 64 * 3; i++) inputs[i % 2][i / 2] = weight(i) / 2 + 0.5f;
  omp_set_num_threads(1);
  Network *networks = new Network[2];
  for (int n = 0; n < 2; n++) networks[n].init(), networks[n].run(inputs[n], alone[n]);
  bool same = std::memcmp(alone[0], alone[1], sizeof alone[0]) != 0;
  auto work = [&](int n) {
    omp_set_num_threads(7);  // more than init() saw
    for (int turn = 0; turn < 20; turn++) {
      networks[n].run(inputs[n], together[n]);
      if (std::memcmp(alone[n], together[n], sizeof alone[n])) same = false;
    }
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  delete[] networks;
  return !same;
}
"""


class Shrunk(NamedTuple):
    original: object
    before: dict
    targets: list
    run: object
    lock: dict

    @property
    def copy(self):
        return self.original.parent / "out/stripenet.prj"


@contextlib.contextmanager
def watching_the_lock(folder):
    """Has another process try the board's lock while a build prints, and when a tool or a program starts."""
    seen = {"compiles": [], "runs": []}
    (folder / "root").mkdir()

    def attempt(when, arguments):
        held = subprocess.run(["flock", "-n", folder / "root/devprof.lock", "true"]).returncode
        seen[when].append((bool(held), str(arguments)))

    def tried_before(function, when):
        def call(*arguments, **options):
            attempt(when, arguments)
            if options.get("on_output"):
                options["on_output"] = tried_before(options["on_output"], when)
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("devprof.build.project.run_tool", tried_before(run_tool, "compiles"))
        patch.setattr(Toolchain, "run", tried_before(Toolchain.run, "compiles"))
        patch.setattr(BoardProcess, "run", tried_before(BoardProcess.run, "runs"))
        yield seen


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((False, ["x86-avx"]), id="passed-scratch"),
        pytest.param((False, ["x86-avx", "x86"]), id="passed-scratch-with-x86", marks=pytest.mark.matrix),
        pytest.param((True, ["x86-avx"]), id="static-scratch", marks=pytest.mark.matrix),
        pytest.param((True, ["x86-avx", "armv7-neon-user"]), id="static-scratch-with-arm", marks=pytest.mark.matrix),
    ],
)
def shrunk(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shrunk")
    static_scratch, arches = request.param
    project = stripenet(folder, static_scratch=static_scratch)
    (project / "notes.npy").write_text("data")
    (project / "src/network.o").write_text("a stale object")
    before = contents(project)
    targets = [target_here(folder, arch) for arch in arches]
    with recognising():
        with watching_the_lock(folder) as lock:
            run = api.shrink(project, targets, out=folder / "out", threads=2)
        yield Shrunk(project, before, targets, run, lock)


def test_every_step_saves_and_every_check_passes(shrunk):
    assert shrunk.run.exit_code == 0
    avx = shrunk.run.results[0].shrink
    # For plain x86's sake the binary convolution runs in bands, which leaves no staging copies worth saving.
    staging = [] if shrunk.targets[-1].name == "x86-here.toml" else ["staging"]
    assert [step.name for step in avx.steps if step.bytes > 0] == ["scratch", "arena", "in-place", "bands", *staging]
    for result in shrunk.run.results:
        assert [check.passed for check in result.shrink.checks] == [True] * 6
        assert (result.shrink.project, result.shrink.left) == (str(shrunk.copy), ())
        if result.board.emulation:
            assert (result.shrink.before.seconds, result.shrink.after.seconds) == (None, None)
        elif "not-timed" not in {finding.code for finding in result.findings}:  # other tests may hold the cores
            assert result.shrink.before.seconds > 0 and result.shrink.after.seconds > 0


def test_the_board_is_held_while_a_program_runs_and_free_while_anything_compiles(shrunk):
    compiles = [(held, call) for held, call in shrunk.lock["compiles"] if "-print-" not in call]
    assert len(compiles) > 20 and [call for held, call in compiles if held] == []
    assert {held for held, _ in shrunk.lock["runs"]} == {True}


def test_the_steps_add_up_to_the_measured_saving_and_to_the_advice(shrunk):
    for result in shrunk.run.results:
        shrink = result.shrink
        saved = shrink.before.heap_bytes - shrink.after.heap_bytes
        assert abs(sum(step.bytes for step in shrink.steps) - saved) <= 64  # thread-local storage
        assert shrink.after.heap_bytes < shrink.before.heap_bytes / 4
    (estimate,) = api.estimate(shrunk.original, shrunk.targets[:1], threads=2).results
    steps = shrunk.run.results[0].shrink.steps
    # Two targets share one source, so each may get a little less than it would alone.
    assert 1 <= sum(saving.bytes for saving in estimate.savings) / sum(step.bytes for step in steps) < 1.02
    assert all("devprof shrink" in saving.advice for saving in estimate.savings)


def test_the_copy_is_whole_and_the_original_untouched(shrunk):
    assert contents(shrunk.original) == shrunk.before
    added = {"include/network_arena.h", "network_arena.awk", "network_arena.sums"}
    assert contents(shrunk.copy).keys() == shrunk.before.keys() - {"src/network.o"} | added
    assert not any(b"devprof" in text for name, text in contents(shrunk.copy).items() if "network." in name)
    assert not (shrunk.copy.parent / ".scratch").exists()


def test_the_patch_makes_the_copy(shrunk, tmp_path):
    patched = shutil.copytree(shrunk.original, tmp_path / "patched", ignore=shutil.ignore_patterns("*.o"))
    subprocess.run(["git", "apply", shrunk.run.results[0].shrink.patch], cwd=patched, check=True)
    assert contents(patched) == contents(shrunk.copy)


def test_plain_make_gives_the_same_output_with_any_number_of_threads(shrunk, tmp_path):
    (shrunk.original / "src/network.o").rename(tmp_path / "stale")
    try:
        original = plain_make(shrunk.original, tmp_path / "original", "ARCH=x86_avx") / "lm_x86_avx.elf"
    finally:
        (tmp_path / "stale").rename(shrunk.original / "src/network.o")
    copy = plain_make(shrunk.copy, tmp_path / "copy", "ARCH=x86_avx") / "lm_x86_avx.elf"
    counts = (1, 2, 3, 4, 8, 21)
    expected = [output_hash(original, threads, seed=threads) for threads in counts]
    assert [output_hash(copy, threads, seed=threads) for threads in counts] == expected
    assert len(set(expected)) == len(counts)


def test_two_networks_of_the_library_run_at_once_with_more_threads_than_at_init(shrunk, tmp_path):
    flags = "CXX=g++ -fsanitize=address"
    library = plain_make(shrunk.copy, tmp_path / "library", "ARCH=x86_avx", "TYPE=dynamic", flags)
    source = APPLICATION
    if b"-fPIC -DSTATIC_SCRATCH" in shrunk.before["Makefile"]:  # its static array of sums is shared, as it always was
        source = source.replace("std::thread other(work, 1);", "work(1);").replace("other.join();", "")
    (library / "application.cpp").write_text(source)
    # As applications are, it is compiled without the library's own macros.
    command = "g++ -fsanitize=address -fopenmp -Iinclude application.cpp ./libdlk_x86_avx.so -o application"
    subprocess.run(command.split(), cwd=library, check=True)
    variables = os.environ | {"OMP_WAIT_POLICY": "passive", "ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run(["./application"], cwd=library, check=True, env=variables)


@pytest.mark.parametrize(
    "compiler", ["aarch64-linux-gnu-g++ -DUSE_NEON", "arm-linux-gnueabihf-g++ -DUSE_NEON -DRUN_ON_FPGA"]
)
def test_other_builds_compile_the_original_network(shrunk, compiler):
    def network(project):
        command = [*compiler.split(), "-E", "-P", "-Werror", "-Iinclude", "-DNETWORK_ARENA_CHECKED", "src/network.cpp"]
        return subprocess.check_output(command, cwd=project).partition(b"Network::~Network")[2].split()

    assert network(shrunk.copy) == network(shrunk.original) != []


@pytest.mark.parametrize("threads", [2, pytest.param(5, marks=pytest.mark.matrix)])
def test_devprof_reads_the_copy_to_the_byte(shrunk, threads):
    request = api.make_request(shrunk.copy, threads=threads)
    (result,) = api.flash_and_measure(request, shrunk.targets[:1]).results
    (arena,) = [buffer for buffer in result.buffers if buffer.persistent]
    assert (arena.name, result.estimate.unresolved, result.savings) == ("arena", (), ())
    assert arena.estimated_bytes == arena.announced_bytes == arena.measured_bytes == result.announced.bytes
    assert result.announced.origin == "program" and result.status == "ok"
    assert not [item for item in result.findings if item.code.startswith(("announcement", "hooks", "overrun"))]
    planned = {slot.name: slot.offset for slot in shrunk.run.results[0].shrink.arena if slot.kind == "activation"}
    assert {layer.name: layer.offset for layer in result.layers} == planned


def test_a_layer_in_place_is_alive_once(shrunk):
    (result,) = api.estimate(shrunk.copy, shrunk.targets[:1], threads=2).results
    slots = [slot for slot in shrunk.run.results[0].shrink.arena if slot.kind == "activation"]
    last_in_place = [slot for slot in slots if slot.shares][-1]
    step = last_in_place.first_step
    places = {slot.offset: slot.bytes for slot in slots if slot.first_step <= step <= slot.last_step}
    (layer,) = [layer for layer in result.layers if layer.name == last_in_place.name]
    assert layer.live_bytes == sum(places.values())


def test_the_report_leads_with_before_and_after(shrunk):
    out = shrunk.copy.parent
    text = api.report(out)
    assert text.startswith("SHRUNK  stripenet on x86-avx-here, 2 threads: peak heap from ")
    order = ["As measured", "Steps", "The proof", "The arena over the layers"]
    assert [text.index(words) for words in order] == sorted(text.index(words) for words in order)
    pages = "".join(path.read_text() for path in out.glob("*.html"))
    assert 'class="slot-scratch"' in pages and "<title>quantize1: 32.0 KiB at " in pages
    assert api.load_run(out) == shrunk.run
