"""The margin under `ulimit`, a 32-bit address space and strict overcommit, against what the kernel then allows."""

import subprocess

import pytest
from support.cli import measure
from support.programs import MIB

pytestmark = pytest.mark.compiler

# Allocates so many KiB for a moment, and touches none of them.
RESERVER = """
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
int main(int count, char **words) {
  struct rlimit limit = {100 << 20, 100 << 20};
  char first = count > 2 ? *words[2] : 0;
  if (first == 'l') {
    free(malloc(300 << 20));
    setrlimit(RLIMIT_AS, &limit);
  }
  for (int i = 0; first == 'm' && i < 27; i++) mmap(0, 100 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void *block = malloc(strtoul(words[1], 0, 10) << 10);
  free(block);
  return !block;
}
"""


def promise_of(fit, kibibytes):
    return kibibytes + fit["margin_bytes"] // 1024


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_wrapper_script_sets_a_ulimit(compile_c, here, tmp_path, flag):
    script = tmp_path / "wrapper.sh"
    script.write_text(f"#!/bin/sh\nulimit {flag} 102400\n{compile_c(RESERVER)} $1\n")
    script.chmod(0o755)
    fit = measure(script, "-t", here, "--", 40_000)["fit"]
    assert fit["limit_kind"] == "ulimit" and f"ulimit {flag}" in fit["limit"]
    assert [subprocess.call([script, str(promise_of(fit, 40_000) + more)]) for more in (0, 1024)] == [0, 1]


def test_a_peak_from_before_a_program_limits_itself_does_not_count(compile_c, here):
    fit = measure(compile_c(RESERVER), "-t", here, "--", 40_000, "limited")["fit"]
    assert (fit["verdict"], fit["limit_kind"], fit["available_bytes"]) == ("fits", "ulimit", 100 * MIB)


@pytest.mark.board
@pytest.mark.parametrize(
    ("kind", "overcommit", "first", "too_much"), [("addresses", 0, "mapping", 100_000), ("overcommit", 2, "", 32_000)]
)
def test_the_margin_of_a_32_bit_board_can_be_taken(arm_board, compile_c, kind, overcommit, first, too_much):
    program = compile_c(RESERVER, compiler="arm-linux-gnueabihf-gcc")
    with arm_board.shell() as shell:
        shell.put("/var/tmp/reserver", program.read_bytes())
        try:
            shell.query(f"chmod +x /var/tmp/reserver; echo {overcommit} >/proc/sys/vm/overcommit_memory")
            fit = measure(program, "-t", arm_board.target, "--", 40_000, *first.split())["fit"]
            tried = (promise_of(fit, 40_000) + more for more in (0, too_much))
            statuses = [shell.query(f"/var/tmp/reserver {kibibytes} {first}; echo $?").strip() for kibibytes in tried]
        finally:
            shell.query("echo 0 >/proc/sys/vm/overcommit_memory; rm /var/tmp/reserver")
    assert (fit["limit_kind"], statuses) == (kind, ["0", "1"])
