/* The hooks' own memory, and the slow path of their locks. See hooks.h. */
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

static void publish(struct dp_profile *profile) {
  struct dp_extent *place = profile->regions, *end = place + DP_MAX_REGIONS;
  for (const struct dp_region *region = regions; region && place < end; region = region->next)
    *place++ = (struct dp_extent){(uintptr_t)region->base, region->size, region->role};
}

/* Notes where a region now lies. Needs the lock. */
static void set_place(struct dp_region *region, void *base, size_t size) {
  dp_slot_change_addresses((ptrdiff_t)(size - (region->base ? region->size : 0)));
  if (!region->listed) {
    region->listed = true;
    region->next = regions;
    regions = region;
  }
  region->base = base;
  region->size = size;
  if (*dp_own_pause) publish(dp_session.peak.profile);
}

void dp_region_replace(struct dp_region *region, void *base, size_t size) {
  dp_lock(&regions_lock);
  if (region->base) DP_SYS(munmap, region->base, region->size);
  set_place(region, base, size);
  dp_unlock(&regions_lock);
}

bool dp_region_enlarge(struct dp_region *region, size_t size) {
  dp_lock(&regions_lock);
  long moved = region->base ? DP_SYS(mremap, region->base, region->size, size, MREMAP_MAYMOVE) : 0;
  void *base = !region->base ? dp_map_small_pages(size) : dp_failed(moved) ? NULL : (void *)moved;
  if (base) set_place(region, base, size);
  dp_unlock(&regions_lock);
  return base != NULL;
}

void dp_region_moved(struct dp_region *region, void *base, size_t size) {
  dp_lock(&regions_lock);
  set_place(region, base, size);
  dp_unlock(&regions_lock);
}

bool dp_region_reserve(struct dp_region *region, size_t size) {
  if (size <= region->size) return true;
  size_t grown = region->size ? region->size : dp_session.peak.page_size;
  while (grown < size) grown *= 2;
  void *base = dp_map_small_pages(grown);
  if (!base) return false;
  dp_copy(base, region->base, region->size);
  dp_region_replace(region, base, grown);
  return true;
}

bool dp_regions_are_consistent(void) { return !regions_lock; }
