"""What is known of a program that did not reach its end."""

import json
import random
import signal
import struct

import pytest
from support.cli import ledger, measure, start, wait_until
from support.programs import KIB, MIB, PRELUDE
from support.stacks import measure_stacks, site_sizes

from devprof import api

pytestmark = pytest.mark.compiler

HOARDER = (
    PRELUDE
    + """
#include <signal.h>
static void *volatile kept;
__attribute__((noipa)) void load_model(void) { kept = memset(malloc(32 << 20), 1, 32 << 20); }
int main(int argc, char **argv) {
  load_model();
  if (argc > 2) fclose(fopen(argv[2], "w"));
  usleep(700000);
  if (atoi(argv[1])) raise(atoi(argv[1]));
  for (;;) pause();
}"""
)


def assert_it_is_all_there(result):
    assert result["heap"]["peak_bytes"] >= 32 * MIB and not result["heap"]["complete"]
    assert result["heap"]["at_exit"][0]["function"] == result["owners"][0]["name"] == "load_model"
    assert result["owners"][0]["bytes"] == 32 * MIB and abs(ledger(result)["unexplained"]) < 256 * KIB
    assert result["timeline"][-1]["rss_bytes"] > 32 * MIB


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV])
def test_after_a_signal(compile_c, here, number):
    result, stacks = measure_stacks(compile_c(HOARDER), "-t", here, "--no-rerun", "--", int(number), code=5)
    assert_it_is_all_there(result)
    assert (stacks[0]["path"], stacks[0]["resident_bytes"]) == ("main;load_model", 32 * MIB)


@pytest.mark.parametrize("crash", ["abort()", "*(volatile int *)8 = 1"])
def test_what_lies_outside_rss_is_read_as_the_program_crashes(compile_c, here, crash):
    body = f"""int main(void) {{
      usleep(250000); /* the monitor is then at its slowest */
      if (fallocate(memfd_create("frames", 0), 0, 0, 6 << 20) == 0) {crash};
    }}"""
    result = measure(compile_c(PRELUDE + body), "-t", here, code=5)
    assert {"kind": "ram-files", "name": "memfd:frames", "bytes": 6 * MIB, "device": None} in result["job"][
        "outside_rss"
    ]


def test_after_a_timeout(compile_c, here):
    result = measure(compile_c(HOARDER), "-t", here, "--timeout", 1, "--", 0, code=5)
    assert result["status"] == "timeout"
    assert_it_is_all_there(result)


def test_after_ctrl_c(compile_c, here, tmp_path):
    process = start("flash-and-measure", compile_c(HOARDER), "-t", here, "--json", "--", 0, tmp_path / "loaded")
    wait_until((tmp_path / "loaded").exists)
    process.send_signal(signal.SIGINT)
    run = json.loads(process.communicate(timeout=30)[0])
    assert (process.returncode, run["complete"], run["results"][0]["fit"]["verdict"]) == (130, False, "unknown")
    assert_it_is_all_there(run["results"][0])


def test_a_refused_allocation_is_traced_to_its_function(compile_c, here):
    source = (
        "#include <vector>\nstd::vector<char> all;\n__attribute__((noipa)) void read_all() { all.resize(1ul << 60); }\n"
    )
    result = measure(compile_c(source + "int main() { read_all(); }", compiler="g++"), "-t", here, code=5)
    assert "refused a block for read_all (program.cpp:3)" in result["findings"][0]["message"]


# The kernel kills it after so many microseconds, at whatever instruction. It counts its blocks in a file meanwhile.
VICTIM = (
    PRELUDE
    + """
#include <signal.h>
#include <time.h>
#define APART __attribute__((noipa))
static void *volatile kept;
APART void pile(void) { kept = memset(malloc(9000), 1, 9000); }
APART void *churn(void) { void *block = malloc(700); return kept = block; }
static void *other_thread(void *unused) { for (void *last = 0;; last = churn()) free(last); }
int main(int argc, char **argv) {
  volatile long *piled = mmap(0, 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR), 0);
  timer_t timer;
  pthread_t thread;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer);
  timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000 * atol(argv[1])}}, 0);
  pthread_create(&thread, 0, other_thread, 0);
  for (;; ++*piled) {
    pile();
    for (int i = 0; i < 100; i++) free(churn());
  }
}"""
)


def test_fifty_kills_at_random_moments_leave_no_wrong_figure(compile_c, here, tmp_path):
    program, counter, moments, with_ledger = compile_c(VICTIM), tmp_path / "piled", random.Random(12), 0
    for _ in range(50):
        counter.write_bytes(bytes(8))
        request = api.make_request(
            program, arguments=[str(int(10 ** moments.uniform(1, 5.4))), str(counter)], rerun=False
        )
        run = api.flash_and_measure(request, [here], out=tmp_path / "run")
        assert all(api.report(run, format) for format in ("text", "html", "markdown", "csv", "junit"))
        (result,) = json.loads((tmp_path / "run/result.json").read_text())["results"]
        (piled,), heap, job = struct.unpack("q", counter.read_bytes()), result["heap"], result["job"]
        held = site_sizes(heap["at_exit"])
        assert result["run"]["signal"] == signal.SIGKILL and held.get("pile", 0) in (9000 * piled, 9000 * (piled + 1))
        assert held.get("churn", 0) in (0, 700, 1400)
        assert all(site["bytes"] == 9000 * site["blocks"] for site in heap["sites"] if site["function"] == "pile")
        assert sum(site["bytes"] for site in heap["sites"]) == heap["peak_bytes"] == job["heap_bytes"]
        assert 0 <= heap["peak_bytes"] - 9000 * piled < 12000
        # The kernel's own count, which is all there is of the last moments, lags by some hundreds of KiB.
        assert -MIB < job["rss_bytes"] - 9016 * piled < 3 * MIB
        assert all(point["rss_bytes"] <= job["rss_bytes"] for point in result["timeline"])
        assert all((owner["bytes"] or 0) <= (owner["requested_bytes"] or 1 << 40) for owner in result["owners"])
        if result["rss"]["ledger"]:
            with_ledger += 1
            assert ledger(result)["unexplained"] > -256 * KIB
    assert with_ledger
