/* A hash table that is read without a lock. See unwind.h. */
#include <sys/mman.h>

#include "unwind.h"

#define BITS_AT_FIRST 8

static size_t slots_of(const struct dp_lookup *lookup) { return (size_t)1 << (lookup->table & 63); }

static void insert(struct dp_pair *pairs, unsigned bits, uint64_t key, uint64_t value, size_t *used) {
  size_t i = dp_lookup_slot(key, bits);
  while (pairs[i].key && pairs[i].key != key) i = (i + 1) & (((size_t)1 << bits) - 1);
  *used += !pairs[i].key;
  __atomic_store_n(&pairs[i].value, value, __ATOMIC_RELEASE);
  __atomic_store_n(&pairs[i].key, key, __ATOMIC_RELEASE);
}

/* Moves to a table of 2^bits pairs. The old one is emptied but stays mapped, since another thread may still read it. */
static bool grow(struct dp_lookup *lookup, unsigned bits) {
  size_t size = sizeof(struct dp_pair) << bits, old_size = lookup->region.size;
  struct dp_pair *old = lookup->region.base, *pairs = dp_map_small_pages(size);
  if (!pairs) return false;
  dp_slot_add_overhead(size - old_size, 0);
  lookup->used = 0;
  for (size_t i = 0; i < old_size / sizeof *old; i++)
    if (old[i].key) insert(pairs, bits, old[i].key, old[i].value, &lookup->used);
  __atomic_store_n(&lookup->table, (uintptr_t)pairs | bits, __ATOMIC_RELEASE);
  if (old) DP_SYS(madvise, old, old_size, MADV_DONTNEED);
  lookup->region.base = NULL;
  dp_region_replace(&lookup->region, pairs, size);
  return true;
}

bool dp_lookup_start(struct dp_lookup *lookup) {
  dp_region_replace(&lookup->region, NULL, 0);
  return grow(lookup, BITS_AT_FIRST);
}

void dp_lookup_put(struct dp_lookup *lookup, uint64_t key, uint64_t value) {
  if (lookup->used >= slots_of(lookup) / 8 * 5 && !grow(lookup, (lookup->table & 63) + 1)) return;
  insert(lookup->region.base, lookup->table & 63, key, value, &lookup->used);
}

void dp_lookup_clear(struct dp_lookup *lookup) {
  struct dp_pair *pairs = lookup->region.base;
  for (size_t i = 0; i < slots_of(lookup); i++) __atomic_store_n(&pairs[i].key, 0, __ATOMIC_RELAXED);
  lookup->used = 0;
}
