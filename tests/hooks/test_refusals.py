"""Allocations that are refused, in programs that go on and in those that fail."""

import pytest
from support.cli import codes, devprof, finding, measure
from support.programs import MIB, PRELUDE

pytestmark = pytest.mark.compiler

# Its first argument says what it does under a limit of 200 MiB, and its second is its exit status.
REFUSED = (
    PRELUDE
    + """
#include <malloc.h>
#include <new>
#include <stdint.h>
#include <sys/resource.h>
#define APART extern "C" __attribute__((noipa))
#define ANONYMOUS(size, access, flags) mmap(0, size, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0)
static void *volatile kept;
static volatile size_t mib = 1 << 20, most = SIZE_MAX;
APART void load_model() { kept = malloc(400 * mib); }
APART void map_model() { kept = ANONYMOUS(500 * mib, PROT_WRITE, 0); }
APART void each_kind() {
  kept = calloc(300, mib);
  kept = realloc(malloc(1), 300 * mib);
  kept = aligned_alloc(64, 300 * mib);
  kept = new (std::nothrow) char[300 * mib];
  try { kept = new char[300 * mib]; } catch (const std::bad_alloc &) {}
  kept = mremap(ANONYMOUS(4096, PROT_WRITE, 0), 4096, 300 * mib, MREMAP_MAYMOVE);
  map_model();
  for (int i = 0; i < 1000; i++) load_model();
}
APART void probes() {
  kept = malloc(most), kept = calloc(most, 2), kept = realloc(malloc(1), 0);
  kept = memalign(most, 64);
  kept = ANONYMOUS(1024 * mib, PROT_NONE, 0), kept = ANONYMOUS(1024 * mib, PROT_WRITE, MAP_HUGETLB);
  kept = mremap(ANONYMOUS(8192, PROT_WRITE, 0), 4096, 8192, 0);
  for (size_t size = mib << 26; !(kept = malloc(size));) size /= 2;
}
int main(int argc, char **argv) {
  const rlimit limit = {200 << 20, 200 << 20};
  setrlimit(RLIMIT_AS, &limit);
  if (!strcmp(argv[1], "each")) each_kind();
  if (!strcmp(argv[1], "probes")) probes();
  if (!strcmp(argv[1], "child") && !fork()) return load_model(), 0;
  if (!strcmp(argv[1], "child")) return wait(0), execl("/bin/sh", "sh", "-c", "exit $0", argv[2], NULL);
  if (!strcmp(argv[1], "worker") && fork()) return wait(0), 0;
  if (!strcmp(argv[1], "throw") || !strcmp(argv[1], "worker")) kept = new char[400 * mib];
  return atoi(argv[2]);
}"""
)


@pytest.fixture
def program(compile_c):
    return compile_c(REFUSED, "-w", compiler="g++")


def test_many_refusals_of_every_kind_give_one_finding_and_pass_no_budget(program, here):
    result = measure(program, "-t", here, "--budget", "1GiB", "--", "each", 0, code=None)
    found = finding(result, "allocation-refused")
    assert (result["run"]["exit_status"], found["bytes"], result["fit"]["verdict"]) == (0, 500 * MIB, "unknown")
    assert "refused 1,007 allocations" in found["message"] and "for map_model (program.cpp:" in found["message"]


def test_probes_are_no_refusals(program, here):
    result = measure(program, "-t", here, "--budget", "1GiB", "--budget-on", "heap", "--", "probes", 0)
    assert "allocation-refused" not in codes(result) and result["fit"]["verdict"] == "fits"
    assert measure(program, "-t", here, "--no-rerun", "--", "probes", 3, code=5)["status"] == "crashed"


def test_a_childs_refusal_outlasts_an_exec_and_explains_the_jobs_failure(program, here):
    result = measure(program, "-t", here, "--no-rerun", "--", "child", 3, code=5)
    message = finding(result, "allocation-refused")["message"]
    assert result["status"] == "out-of-memory"
    assert "419,430,400 B for load_model (program.cpp:" in message and "program (pid " in message


@pytest.mark.parametrize("where", ["throw", "worker"])
def test_the_verdict_names_the_request_that_ended_in_bad_alloc(program, here, where):
    done = devprof("flash-and-measure", program, "-t", here, "--no-rerun", "--", where, 0, code=5)
    verdict = " ".join(done.stdout.partition("OUT OF MEMORY")[2].split())[:200]
    assert "main (program.cpp:" in verdict and "had asked for 400" in verdict and "libstdc++" not in verdict
