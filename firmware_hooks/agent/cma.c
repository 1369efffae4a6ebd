/* What drivers hold in CMA. The kernel has no count of that: CmaFree also falls for pages that can be moved away, and
 * stays as it is when a driver has such pages moved. But what a driver takes from CMA is never counted as allocated. */
#include "total.h"

long cma_taken(struct cma_counters now) {
  static struct cma_counters before;
  /* What is given back waits on the cores' lists, and shows only later as CMA's. Until then it looks like a fall of the
   * rest of the kernel's memory. */
  static long taken, highest_rest;
  static bool has_started;
  if (has_started) {
    long gain = now.unowned - before.unowned, bypassed = change_of(now.bypassed, before.bypassed);
    /* Compaction takes pages in the same way, but frees as many. */
    taken += clamp(bypassed, lesser(0, gain), greater(0, gain));
    highest_rest = greater(highest_rest, now.unowned - taken);
    taken -= clamp(now.free - before.free + bypassed, 0, highest_rest - (now.unowned - taken));
  } else {
    highest_rest = now.unowned;
  }
  has_started = true;
  before = now;
  return taken;
}
