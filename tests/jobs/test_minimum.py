"""--find-minimum under a real kernel, for programs whose need is known."""

import signal
import subprocess

import pytest
from support.boards import virtual_board
from support.cli import codes, finding, measure, one, start, wait_for_line
from support.emulated import with_own_lock

pytestmark = [pytest.mark.board, pytest.mark.compiler]

MIB = 1 << 20
PROGRAM = r"""
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
static void fill(long bytes) {
  volatile char *block = malloc(bytes);
  for (long at = 0; at < bytes; at += 4096) block[at] = 1;
}
int main(int count, char **words) {
  long number = atol(words[2]);
  if (!strcmp(words[1], "fill")) fill(number << 20);
  if (!strcmp(words[1], "worker") && !fork()) fill(number << 20);  /* which nobody waits for */
  if (!strcmp(words[1], "read")) {
    int file = open(words[3], O_RDONLY);
    long bytes = lseek(file, 0, SEEK_END);
    volatile char *data = mmap(0, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) return 3;
    while (number--)
      for (long at = 0; at < bytes; at += 4096) data[at];
  }
  return 0;
}
"""
STATE = "cd /sys/fs/cgroup; find . -type d; cat cgroup.subtree_control; cat /proc/sys/vm/swappiness"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("minimum") / "program"
    subprocess.run(["arm-linux-gnueabihf-gcc", "-O1", "-xc", "-", "-o", path], input=PROGRAM.encode(), check=True)
    return path


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with virtual_board(tmp_path_factory.mktemp("limited"), "armv7-neon", "256MiB", swap="64MiB") as board:
        assert board.sh("dd if=/dev/zero of=/root/model bs=1M count=24 2>/dev/null") == ""
        yield board


def find(program, board, *words, options=()):
    return measure(program, "-t", board.target, "--find-minimum", *options, "--", *words)


def outcomes(result):
    return {trial["outcome"] for trial in result["minimum"]["trials"]}


@pytest.mark.matrix
def test_version_1_sees_the_kill_of_a_worker_in_the_background(program, tmp_path, monkeypatch):
    monkeypatch.setenv("DEVPROF_DEBIAN_RELEASE", "bookworm")  # the kernel of Debian 13 has no version 1
    with virtual_board(tmp_path, "armv7-neon", "256MiB", swap="64MiB") as board:
        moved = "cd /sys/fs; echo -memory >cgroup/cgroup.subtree_control; mount -t cgroup -o memory none cgroup"
        assert board.sh(moved) == ""
        result = find(program, board, "worker", 24)
        assert board.sh("find /sys/fs/cgroup -type d").split() == ["/sys/fs/cgroup"]
    assert 24 * MIB < result["minimum"]["bytes"] <= 24 * MIB * 1.05
    assert outcomes(result) == {"ok", "killed"} and "minimum-rough" not in codes(result)


def test_a_known_size_is_found_despite_swap_and_the_board_is_left_as_it_was(program, board, tmp_path):
    before = board.sh(STATE)
    result = find(program, board, "fill", 24, options=("--out", tmp_path / "run"))
    minimum = result["minimum"]
    assert 24 * MIB < minimum["bytes"] <= 24 * MIB * 1.05
    assert minimum["fails_at_bytes"] < minimum["bytes"] and len(minimum["trials"]) <= 8
    assert board.sh(STATE) == before
    assert one("analyse", tmp_path / "run") == result


@pytest.mark.matrix
def test_a_file_that_is_read_once_needs_little_of_its_rss(program, board):
    result = find(program, board, "read", 1, "/root/model")
    assert result["job"]["rss_bytes"] > 24 * MIB and result["minimum"]["bytes"] < 4 * MIB
    assert "minimum-without-files" not in codes(result)  # though the C library lies in RAM


def test_a_file_in_constant_use_is_needed_whole_although_it_was_cached(program, board):
    result = find(program, board, "read", 200, "/root/model")
    assert 24 * MIB <= result["minimum"]["bytes"] <= 24 * MIB * 1.05
    assert "thrashed" in outcomes(result)


def test_an_interrupt_leaves_no_cgroup_and_no_setting(program, board):
    board.sh("echo -memory >/sys/fs/cgroup/cgroup.subtree_control")
    before = board.sh(STATE)
    with start("flash-and-measure", program, "-t", board.target, "--find-minimum", "--", "fill", 24) as process:
        wait_for_line(process, "running with a limit")
        assert "memory" in board.sh(STATE)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert board.sh(STATE) == before
    board.sh("echo +memory >/sys/fs/cgroup/cgroup.subtree_control")


def test_a_user_needs_a_cgroup_of_their_own_and_is_told_what_stayed_cached(program, board):
    board.sh(
        "echo guest:x:1000:0::/var/tmp:/bin/sh >>/etc/passwd; sed -n s/^root/guest/p /etc/shadow >/tmp/line; "
        "cat /tmp/line >>/etc/shadow"
    )
    arguments = (program, "-t", board.running.ssh.replace("root@", "guest@"), "--find-minimum", "--", "fill", 24)
    assert "this user may not make one" in finding(measure(*arguments, env=board.env), "minimum-not-found")["message"]
    board.sh("cd /sys/fs/cgroup; chown guest . cgroup.procs; chmod u+w .")
    result = measure(*arguments, env=board.env)
    assert result["minimum"], result["findings"]
    assert 24 * MIB < result["minimum"]["bytes"] <= 24 * MIB * 1.05
    assert "minimum-with-warm-cache" in codes(result)


def test_without_a_cgroup_the_measurement_is_kept(program, board, tmp_path):
    assert board.sh("umount /sys/fs/cgroup") == ""
    try:
        results = [find(program, board, "fill", 1)]
    finally:
        board.sh("mount -t cgroup2 none /sys/fs/cgroup")
    emulated = with_own_lock(tmp_path, "armv7-neon-user")
    results.append(measure(program, "-t", emulated, "--find-minimum", "--", "fill", 1))
    for result in results:
        assert result["minimum"] is None and result["heap"]["peak_bytes"] >= MIB
        assert "virtual board" in finding(result, "minimum-not-found")["message"]
