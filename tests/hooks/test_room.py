"""Programs near a limit on their memory do with the hooks what they do alone."""

import subprocess

import pytest
from support.cli import codes, finding, measure
from support.programs import KIB, MIB, PRELUDE

from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.target import ToolchainSettings
from devprof.target.arch import host_arch

pytestmark = pytest.mark.compiler

# Its arguments are the limit, v or d; soft or hard; the limit's KiB, or 0 for none; and the work. It prints the KiB
# that it needed, and fails if it was refused or finds the limit changed.
NEAR_THE_LIMIT = (
    PRELUDE
    + """
#include <sys/resource.h>
#include <sys/syscall.h>
static long kib_of(const char *key) {
  char text[4096] = "";
  int fd = open("/proc/self/status", O_RDONLY);
  if (read(fd, text, sizeof text - 1) < 0 || close(fd)) abort();
  return atol(strstr(text, key) + strlen(key));
}
static void *idle(void *unused) { return unused; }
static int work(const char *what) {
  size_t size = 24 << 20;
  void *block = 0;
  if (!strcmp(what, "malloc")) block = malloc(size);
  if (!strcmp(what, "calloc")) block = calloc(1, size);
  if (!strcmp(what, "realloc")) block = realloc(malloc(size / 2), size);
  if (!strcmp(what, "aligned")) block = aligned_alloc(64, size);
  if (!strcmp(what, "posix") && posix_memalign(&block, 64, size)) return 1;
  if (!strcmp(what, "mmap")) block = mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!strcmp(what, "mremap"))
    block = mremap(mmap(0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, size, MREMAP_MAYMOVE);
  if (!strcmp(what, "thread")) return pthread_create(&(pthread_t){0}, 0, idle, 0);
  if (!strncmp(what, "small", 5)) {
    for (int i = 0; i < 500000; i++)
      if (!(block = malloc(24))) return 1;
    if (what[5]) block = malloc(size);
  }
  return !block || block == MAP_FAILED;
}
int main(int argc, char **argv) {
  int which = argv[1][0] == 'v' ? RLIMIT_AS : RLIMIT_DATA;
  struct rlimit limit, after;
  getrlimit(which, &limit);
  if (atol(argv[3])) limit.rlim_cur = atol(argv[3]) << 10;
  if (!strcmp(argv[2], "hard")) limit.rlim_max = limit.rlim_cur;
  /* Without capabilities, a hard limit cannot be raised. */
  if (setrlimit(which, &limit) || syscall(SYS_capset, (int[]){0x20080522, 0}, (int[6]){0})) return 9;
  if (work(argv[4])) return 1;
  getrlimit(which, &after);
  dprintf(1, "%ld\\n", kib_of(which == RLIMIT_AS ? "VmPeak:" : "VmData:"));
  say_rss();
  return memcmp(&limit, &after, sizeof limit) ? 8 : 0;
}"""
)


def run(*command, **environment):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment)


def kib_needed_alone(program, limit, work):
    return int(run(program, limit, "soft", 0, work).stdout.split()[0])


@pytest.mark.parametrize("limit", ["v", "d"])
def test_the_hooks_neither_cause_a_refusal_nor_prevent_one(compile_c, tmp_path, limit):
    program = compile_c(NEAR_THE_LIMIT)
    library = firmware.preload_library(find_toolchain(ToolchainSettings(), host_arch().isa))
    hooks = {"LD_PRELOAD": str(library), "DEVPROF_CAPTURE": str(tmp_path / "capture")}
    for work in ("malloc", "calloc", "realloc", "aligned", "posix", "mmap", "mremap", "thread"):
        needed = kib_needed_alone(program, limit, work)
        for kib, status in ((needed + 32, 0), (needed - 256, 1)):
            arguments = (program, limit, "soft", kib, work)
            assert (run(*arguments).returncode, run(*arguments, **hooks).returncode) == (status, status), work


def test_a_thread_starts_under_a_hard_limit_with_half_a_mib_to_spare(compile_c, here):
    program = compile_c(NEAR_THE_LIMIT)
    kib = kib_needed_alone(program, "v", "thread") + 512
    result = measure(program, "-t", here, "--no-rerun", "--", "v", "hard", kib, "thread")
    assert result["heap"]["complete"]


@pytest.mark.parametrize(("limit", "work"), [("v", "small"), ("d", "small, then large")])
def test_a_table_that_is_in_the_way_is_given_up_and_rss_stays_right(compile_c, here, limit, work):
    program = compile_c(NEAR_THE_LIMIT)
    kib, _, smaps = run(program, limit, "soft", 0, work).stdout.partition("\n")
    rss = int(smaps.partition("Rss:")[2].split()[0]) * KIB
    result = measure(program, "-t", here, "--no-rerun", "--", limit, "hard", int(kib) + 512, work)
    assert result["heap"] is None and result["job"]["heap_bytes"] is None
    assert "gave it up" in finding(result, "heap-not-tracked")["message"] and "allocation-refused" not in codes(result)
    assert abs(result["job"]["rss_bytes"] - rss) < MIB and result["job"]["complete"]
    assert abs(max(point["rss_bytes"] for point in result["timeline"]) - rss) < MIB


# Prints the largest block that it can have, in KiB.
LARGEST_BLOCK = (
    PRELUDE
    + """
#include <sys/resource.h>
int main(int argc, char **argv) {
  size_t low = 0, high = 1 << 20;
  setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 64 << 20});
  while (high - low > 4) {
    size_t middle = (low + high) / 2;
    void *block = mmap(0, middle << 10, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) high = middle;
    else munmap(block, (low = middle) << 10);
  }
  printf("%zu\\n", low);
}"""
)


@pytest.mark.board
def test_root_on_a_32_bit_board_gets_what_it_gets_alone_under_a_hard_limit(compile_c, arm_board):
    program = compile_c(LARGEST_BLOCK, compiler="arm-linux-gnueabihf-gcc")
    with arm_board.shell() as shell:
        shell.put("/var/tmp/largest", program.read_bytes())
        alone = int(shell.query("chmod +x /var/tmp/largest; /var/tmp/largest; rm /var/tmp/largest"))
    assert abs(int(measure(program, "-t", arm_board.target)["run"]["output"]) - alone) <= 32
