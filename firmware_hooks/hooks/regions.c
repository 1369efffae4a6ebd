#include <sys/mman.h>

#include "hooks.h"

static struct dp_region *regions;
static int regions_lock;

void dp_lock_wait(int *lock) {
  for (unsigned spins = 0;; spins++) {
    if (!__atomic_load_n(lock, __ATOMIC_RELAXED) && !__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE)) return;
    if (spins < 200) continue;
    /* A real sleep in the end, so that a holder of lower priority gets to run. */
    const long pause[2] = {0, 50000};
    spins < 400 ? DP_SYS(sched_yield, 0) : DP_SYS(nanosleep, pause);
  }
}

void dp_region_replace(struct dp_region *region, void *base, size_t size) {
  dp_lock(&regions_lock);
  if (region->base) DP_SYS(munmap, region->base, region->size);
  if (!region->listed) {
    region->listed = true;
    region->next = regions;
    regions = region;
  }
  region->base = base;
  region->size = size;
  /* A huge page would make a small table cost megabytes of RSS. */
  DP_SYS(madvise, base, size, MADV_NOHUGEPAGE);
  dp_unlock(&regions_lock);
}

bool dp_region_reserve(struct dp_region *region, size_t size) {
  if (size <= region->size) return true;
  size_t grown = region->size ? region->size : dp_session.peak.page_size;
  while (grown < size) grown *= 2;
  void *base = dp_map(grown);
  if (!base) return false;
  dp_copy(base, region->base, region->size);
  dp_region_replace(region, base, grown);
  return true;
}

bool dp_regions_are_sound(void) { return !regions_lock; }

void dp_regions_write(struct dp_out *out) {
  dp_lock(&regions_lock);
  for (const struct dp_region *region = regions; region; region = region->next) {
    if (!region->base) continue;
    dp_begin(out, "range");
    dp_text(out, "owner", "hooks");
    dp_address(out, "start", (uintptr_t)region->base);
    dp_number(out, "size", region->size);
    dp_end(out);
  }
  dp_unlock(&regions_lock);
}
