/* What drivers hold in CMA. The kernel has no count of that: CmaFree also falls for pages that can be moved away, and
 * stays as it is when a driver has such pages moved. But what a driver takes from CMA is never counted as allocated. */
#include "total.h"

static struct cma_counters before;

/* Follows the pages that were in use when CMA took them. Those are not counted as freed either, so they show only as a
 * `gain` of the kernel's while pages are isolated. Returns the amount once it is known not to be compaction's. */
static long take_emptied(struct cma_counters now, long gain, long from_free, long *pending) {
  static long all_isolated, all_gain;
  long isolated = change_of(now.isolated, before.isolated);
  if (isolated) all_isolated += isolated - from_free, all_gain += gain - from_free;
  long emptied = *pending = clamp(all_gain, 0, greater(0, all_isolated));
  bool has_compacted = now.scans != before.scans;
  bool is_cmas = now.requests ? now.requests != before.requests : !isolated && !has_compacted;
  if (is_cmas || has_compacted) *pending = all_isolated = all_gain = 0;
  return is_cmas ? emptied : 0;
}

long cma_taken(struct cma_counters now) {
  /* What is given back waits on the cores' lists, and shows only later as CMA's. Until then it looks like a fall of the
   * rest of the kernel's memory. */
  static long taken, highest_rest;
  static bool has_started;
  if (has_started) {
    long gain = now.unowned - before.unowned, bypassed = change_of(now.bypassed, before.bypassed);
    /* Compaction takes pages in the same way, but frees as many. */
    long from_free = clamp(bypassed, lesser(0, gain), greater(0, gain)), pending;
    taken += from_free + take_emptied(now, gain, from_free, &pending);
    long rest = now.unowned - taken - pending;
    highest_rest = greater(highest_rest, rest);
    taken -= clamp(now.free - before.free + bypassed, 0, highest_rest - rest);
  } else {
    highest_rest = now.unowned;
  }
  has_started = true;
  before = now;
  return taken;
}
