"""The margin, against the kernel of a 128 MiB ARMv7 board, of which 16 MiB are CMA."""

import contextlib
import json
import os
import signal
import time

import pytest
from support.boards import virtual_board
from support.cli import codes, finding, measure, start, wait_until
from support.filling import Filler, Way
from support.programs import MIB, PRELUDE, SMALL_BLOCKS

from devprof.board.agent.link import SILENCE_SECONDS

pytestmark = [pytest.mark.board, pytest.mark.compiler]

# Reads a file through a mapping, and copies some KiB of it to a second file.
MAPPER = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int count, char **words) {
  int file = open(words[1], O_RDONLY), sum = 0;
  long size = lseek(file, 0, SEEK_END);
  char *model = mmap(0, size, PROT_READ, MAP_PRIVATE, file, 0);
  for (long at = 0; at < size; at += 4096) sum += ((volatile char *)model)[at];
  return count > 2 ? write(creat(words[2], 0600), model, atoi(words[3]) << 10) < 0 : sum;
}
"""


@pytest.fixture(scope="module")
def filler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("margin")
    with virtual_board(folder, "armv7-neon", "128MiB", swap="64MiB") as board:
        assert "65532" in board.sh("cat /proc/swaps")
        board.sh("awk '/dev/{print $1}' /proc/swaps >/etc/swap; swapoff $(cat /etc/swap)")
        yield Filler(board, "armv7-neon", folder)


@contextlib.contextmanager
def changed(board, change, undo):
    assert "done" in board.sh(f"{change} && echo done")
    try:
        yield
    finally:
        board.sh(undo)


def logins_into(cgroup):
    return f"cat /var/run/dropbear.pid >{cgroup}/cgroup.procs"


def test_a_program_that_takes_the_margin_survives_and_a_tenth_of_the_board_more_does_not(filler):
    promise = filler.promise(30_000)
    assert filler.survivals(promise, runs=2) == 2
    # One margin holds for every way to take it. Pipes get the least, since they cannot lie in CMA.
    assert filler.survivals(promise, way=Way.PIPES, heap_kib=30_000) == 1
    assert filler.survivals(promise + 128 * 1024 // 10, way=Way.PIPES) == 0


@pytest.mark.parametrize("way", [pytest.param(Way.PIPES, marks=pytest.mark.matrix), Way.MEMFD])
def test_a_program_survives_its_margin_outside_rss(filler, way):
    assert filler.survivals(filler.promise(30_000, way), way=way) == 1


def test_the_limit_of_a_cgroup_further_up(filler):
    top = "/sys/fs/cgroup"
    limit = f"mkdir -p {top}/app/worker && echo 32M >{top}/app/memory.max && {logins_into(f'{top}/app/worker')}"
    with changed(filler.board, limit, f"{logins_into(top)}; echo max >{top}/app/memory.max"):
        fit = filler.measure(20 * 1024)["fit"]
        assert "cgroup /app " in fit["limit"] and 9 * MIB < fit["margin_bytes"] < 12 * MIB
        assert filler.survivals(20 * 1024 + fit["margin_bytes"] // 1024) == 1
        killed = finding(filler.measure(40 * 1024, code=5), "out-of-memory")
        assert "32.0 MiB limit of the cgroup /app " in killed["message"]


def test_a_mapped_model_is_charged_once_wherever_it_lies(filler, compile_c, tmp_path):
    program = compile_c(MAPPER, compiler="arm-linux-gnueabihf-gcc")
    (tmp_path / "model").write_bytes(bytes(8 * MIB))
    board = filler.board

    def fit_in(root, *more):
        url = f"{board.running.ssh}?work_root={root}"
        return measure(program, "-t", url, "--", tmp_path / "model", *more, env=board.env)["fit"]

    on_disk = fit_in("/var/tmp")
    with changed(board, "true", "rm -rf /tmp/devprof-0 /tmp/copy"):
        in_ram = fit_in("/tmp")
        writing = fit_in("/tmp", "/tmp/copy", 6 * 1024)
    assert on_disk["droppable_bytes"] > 8 * MIB > 2 * MIB > in_ram["needed_bytes"]
    assert in_ram["margin_bytes"] == pytest.approx(on_disk["margin_bytes"], abs=2 * MIB)
    assert writing["firm_bytes"] - in_ram["firm_bytes"] == pytest.approx(6 * MIB, abs=MIB / 4)


def test_a_file_that_lies_in_ram_only_for_a_while_is_unreclaimable(filler, tmp_path):
    script = tmp_path / "brief.sh"
    script.write_text("#!/bin/sh\ndd if=/dev/zero of=/tmp/brief bs=64k count=160\nsleep 1\nrm /tmp/brief\n")
    fit = measure(script, "-t", filler.board.running.ssh, env=filler.board.env)["fit"]
    assert 9 * MIB < fit["firm_bytes"] < 12 * MIB


def test_swap_hides_nothing_from_a_budget(filler):
    with changed(filler.board, "swapon $(cat /etc/swap)", "swapoff $(cat /etc/swap)"):
        result = filler.measure(110 * 1024, "--budget", "100MiB", code=1)
    assert result["job"]["rss_bytes"] < 100 * MIB < 110 * MIB < result["fit"]["needed_bytes"] < 113 * MIB
    assert {"over-budget", "tight"} <= codes(result)


def on_board(filler, binary, *arguments, **options):
    return measure(binary, "-t", filler.board.running.ssh, *arguments, env=filler.board.env, **options)


def test_workers_that_the_kernel_kills_are_out_of_memory(filler, compile_c):
    body = "for (int i = 0; i < 4; i++) if (!fork()) { fill(50); sleep(3); return 0; } while (wait(0) > 0) {}"
    workers = compile_c(f"{PRELUDE} int main(void) {{ {body} }}", compiler="arm-linux-gnueabihf-gcc")
    result = on_board(filler, workers, code=5)
    assert (result["status"], result["fit"]["verdict"]) == ("out-of-memory", "does-not-fit")


@pytest.mark.matrix
def test_a_full_board_may_be_silent_for_longer_than_any_other(filler, compile_c):
    body = 'fill(60); fclose(fopen("/tmp/full", "w")); sleep(5); remove("/tmp/full");'
    program = compile_c(f"{PRELUDE} int main(void) {{ {body} }}", compiler="arm-linux-gnueabihf-gcc")
    board = filler.board
    process = start("flash-and-measure", "--json", program, "-t", board.running.ssh, env=board.env)
    wait_until(lambda: "yes" in board.sh("[ -e /tmp/full ]&&echo yes"), 120)
    time.sleep(1)  # for devprof to see it
    os.kill(board.running.pid, signal.SIGSTOP)
    try:
        time.sleep(SILENCE_SECONDS + 4)
    finally:
        os.kill(board.running.pid, signal.SIGCONT)
    (result,) = json.loads(process.communicate(timeout=60)[0])["results"]
    assert result["status"] == "ok"


@pytest.mark.matrix
def test_a_job_that_only_the_hooks_table_kills_can_be_measured_without_them(filler, compile_c):
    program = compile_c(SMALL_BLOCKS, compiler="arm-linux-gnueabihf-gcc")
    result = on_board(filler, program, "--no-hooks", "--", 2_000_000)
    assert (result["status"], result["heap"]) == ("ok", None)
    assert 61 * MIB < result["job"]["rss_bytes"] < 65 * MIB
