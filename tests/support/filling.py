"""A program that fills as much memory as it is told to, and what becomes of it on a board without devprof."""

import subprocess

from support.cli import measure

SOURCE = """
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
  size_t bytes = strtoul(words[count - 1], 0, 10) << 10;
  alarm(40);
  volatile char *block = malloc(bytes);
  if (!block) return 1;
  for (size_t at = 0; at < bytes; at += 4096) block[at] = 1;
  return 0;
}
"""
COMPILERS = {"armv7-neon": "arm-linux-gnueabihf-gcc", "aarch64-neon": "aarch64-linux-gnu-gcc"}


class Filler:
    """The program, on one board. All sizes are KiB."""

    def __init__(self, board, kind, folder):
        self.board, self.program = board, folder / "fill"
        subprocess.run([COMPILERS[kind], "-O1", "-xc", "-", "-o", self.program], input=SOURCE.encode(), check=True)
        with board.shell() as shell:
            shell.put("/bin/fill", self.program.read_bytes())
            shell.query("chmod +x /bin/fill")

    def measure(self, kib, *options, code=0):
        return measure(self.program, "-t", self.board.target, *options, "--", kib, code=code)

    def promise(self, kib):
        """Returns the most that it may fill, by the margin of a run that fills `kib`."""
        return kib + self.measure(kib)["fit"]["margin_bytes"] // 1024

    def survivals(self, kib, runs=1):
        """Returns how many of `runs` end well without devprof.

        At the very edge the kernel may drop and read the same few pages until the alarm: that is no survival.
        """
        script = f"fill {kib} && echo survived"
        with self.board.shell() as shell:
            return sum("survived" in shell.query(script) for _ in range(runs))

    def truth(self, survives, dies, step=512):
        """Returns the most that it was seen to survive, by bisection."""
        while dies - survives > step:
            middle = (survives + dies) // 2
            if self.survivals(middle):
                survives = middle
            else:
                dies = middle
        return survives
