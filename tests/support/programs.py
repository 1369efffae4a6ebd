"""Pieces of test programs whose memory is known."""

import subprocess

KIB = 1 << 10
MIB = 1 << 20

# `say_rss` gives the kernel's exact figure for that moment, which is the truth when the program runs alone.
PRELUDE = """
#define _GNU_SOURCE 1
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
static void *fill(size_t mib) { return memset(malloc(mib << 20), 1, mib << 20); }
static void say_rss(void) {
  char text[4096];
  ssize_t size = read(open("/proc/self/smaps_rollup", O_RDONLY), text, sizeof text);
  if (write(1, text, size) != size) abort();
}
"""

# Holds as many MiB as its argument says, and frees them.
HOLDER = PRELUDE + "int main(int argc, char **argv) { free(fill(atoi(argv[1]))); }"

# Holds as many blocks of 24 bytes as its argument says.
SMALL_BLOCKS = (
    PRELUDE
    + """
int main(int argc, char **argv) {
  void **last = 0;
  for (int i = atoi(argv[1]); i; i--) { void **next = malloc(24); *next = last; last = next; }
  say_rss();
  while (last) { void **next = *last; free(last); last = next; }
}"""
)


def rss_alone(*command):
    """Runs a program without devprof, and returns the RSS that its `say_rss` printed, in bytes."""
    lines = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stdout.splitlines()
    (line,) = [line for line in lines if line.startswith("Rss:")]
    return int(line.split()[1]) * KIB
