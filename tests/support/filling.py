"""A program that fills as much memory as it is told to, and what becomes of it on a board without devprof."""

import subprocess
from enum import StrEnum

from support.cli import measure

# Its arguments are pairs of a way and a number of KiB.
SOURCE = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
static char page[4096];
static int fill_heap(size_t bytes) {
  volatile char *block = malloc(bytes);
  for (size_t at = 0; block && at < bytes; at += 4096) block[at] = 1;
  return block != 0;
}
static int fill_file(int file, size_t bytes) {
  for (size_t at = 0; at < bytes; at += 4096) if (write(file, page, 4096) != 4096) return 0;
  return 1;
}
/* Large pipes, since the kernel's own records of small ones would take 3% more than was asked for. */
static int fill_pipes(size_t bytes) {
  for (size_t at = 0, each = 1 << 20; at < bytes; at += each) {
    int ends[2];
    if (pipe(ends) || fcntl(ends[1], F_SETPIPE_SZ, each) < 0) return 0;
    if (!fill_file(ends[1], bytes - at < each ? bytes - at : each)) return 0;
  }
  return 1;
}
int main(int count, char **words) {
  alarm(40);
  /* The kernel kills by RSS, which would make it choose the SSH server over a program that fills pipes. */
  if (write(open("/proc/self/oom_score_adj", O_WRONLY), "1000", 4) != 4) return 1;
  for (int at = 1; at + 1 < count; at += 2) {
    size_t bytes = strtoul(words[at + 1], 0, 10) << 10;
    if (!strcmp(words[at], "heap") && !fill_heap(bytes)) return 1;
    if (!strcmp(words[at], "pipes") && !fill_pipes(bytes)) return 1;
    if (!strcmp(words[at], "memfd") && !fill_file(memfd_create("fill", 0), bytes)) return 1;
  }
  return 0;
}
"""
COMPILERS = {"armv7-neon": "arm-linux-gnueabihf-gcc", "aarch64-neon": "aarch64-linux-gnu-gcc"}


class Way(StrEnum):
    """Where the program puts what it fills."""

    HEAP = "heap"
    PIPES = "pipes"
    MEMFD = "memfd"


class Filler:
    """The program, on one board. All sizes are KiB."""

    def __init__(self, board, kind, folder):
        self.board, self.program = board, folder / "fill"
        subprocess.run([COMPILERS[kind], "-O1", "-xc", "-", "-o", self.program], input=SOURCE.encode(), check=True)
        with board.shell() as shell:
            shell.put("/bin/fill", self.program.read_bytes())
            shell.query("chmod +x /bin/fill")

    def measure(self, kib, *options, code=0, way=Way.HEAP):
        return measure(self.program, "-t", self.board.target, *options, "--", way, kib, code=code)

    def promise(self, kib, way=Way.HEAP):
        """Returns the most that it may fill, by the margin of a run that fills `kib`."""
        return kib + self.measure(kib, way=way)["fit"]["margin_bytes"] // 1024

    def survivals(self, kib, runs=1, way=Way.HEAP, heap_kib=0):
        """Returns how many of `runs` end well without devprof. The first `heap_kib` of the `kib` are on the heap.

        At the very edge the kernel may drop and read the same few pages until the alarm: that is no survival.
        """
        script = f"fill heap {heap_kib} {way} {kib - heap_kib} && echo survived"
        with self.board.shell() as shell:
            return sum("survived" in shell.query(script) for _ in range(runs))

    def truth(self, survives, dies, way=Way.HEAP, step=512):
        """Returns the most that it was seen to survive, by bisection."""
        while dies - survives > step:
            middle = (survives + dies) // 2
            if self.survivals(middle, way=way):
                survives = middle
            else:
                dies = middle
        return survives
