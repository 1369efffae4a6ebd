/* The table of live blocks.
 *
 * Blocks are sharded by the malloc arena that they lie in, so threads rarely share a lock. One
 * shared total would undo that, so the peak is kept through credit instead: a free gives its shard
 * credit, an allocation spends it, and live = peak - all credit. Only an allocation that finds too
 * little credit locks every shard, and raises the peak by what is missing after pooling the rest.
 */
#include "hooks.h"

#define SHARDS 16
#define ARENA_SHIFT (sizeof(void *) == 8 ? 26 : 20)
/* glibc gives memory back to the kernel only when at least this much has come free. */
#define TRIM_BYTES 65536

struct shard {
  int lock;
  unsigned shift;
  size_t mask, used, credit;
  /* Bytes freed and not allocated again since RSS was last checked. */
  size_t dropped;
  uint64_t count, requested;
  struct dp_region table;
} __attribute__((aligned(128)));

static struct shard shards[SHARDS];
static uint8_t shard_of_arena[256];
static unsigned arenas_seen;
/* Guards arenas_seen and both peaks; taken before any shard's lock. */
static int pool_lock;
static size_t window_peak, overall_peak;

extern char __libc_single_threaded __attribute__((weak, visibility("default")));

static inline bool threaded(void) { return !&__libc_single_threaded || !__libc_single_threaded; }

static inline void lock_shard(struct shard *shard) {
  if (threaded()) dp_lock(&shard->lock);
}

static __attribute__((noinline)) unsigned assign_shard(size_t arena) {
  dp_lock(&pool_lock);
  if (!shard_of_arena[arena]) __atomic_store_n(&shard_of_arena[arena], arenas_seen++ % SHARDS + 1, __ATOMIC_RELAXED);
  unsigned number = shard_of_arena[arena];
  dp_unlock(&pool_lock);
  return number;
}

static inline struct shard *shard_for(uintptr_t address) {
  size_t arena = (address >> ARENA_SHIFT) % sizeof shard_of_arena;
  unsigned number = __atomic_load_n(&shard_of_arena[arena], __ATOMIC_RELAXED);
  return &shards[(number ? number : assign_shard(arena)) - 1];
}

static unsigned lock_all(void) {
  dp_lock(&pool_lock);
  unsigned count = (unsigned)dp_min(arenas_seen, SHARDS);
  for (unsigned i = 0; i < count; i++) lock_shard(&shards[i]);
  return count;
}

static void unlock_all(unsigned count) {
  for (unsigned i = 0; i < count; i++) dp_unlock(&shards[i].lock);
  dp_unlock(&pool_lock);
}

static inline size_t home_slot(const struct shard *shard, uintptr_t address) {
  return (size_t)((address >> 3) * (uintptr_t)0x9e3779b97f4a7c15u) >> shard->shift;
}

/* The slot that holds `address`, or the empty one where it belongs. */
static inline struct dp_block *find_slot(const struct shard *shard, uintptr_t address) {
  struct dp_block *slots = shard->table.base;
  size_t i = home_slot(shard, address);
  while (slots[i].address && slots[i].address != address) i = (i + 1) & shard->mask;
  return &slots[i];
}

static __attribute__((noinline)) bool grow(struct shard *shard) {
  size_t old_slots = shard->table.base ? shard->mask + 1 : 0, slots = old_slots ? old_slots * 2 : 512;
  struct shard grown = {.mask = slots - 1, .shift = (unsigned)__builtin_clzl(slots) + 1};
  grown.table.base = dp_map(slots * sizeof(struct dp_block));
  if (!grown.table.base) return false;
  const struct dp_block *old = shard->table.base;
  for (size_t i = 0; i < old_slots; i++)
    if (old[i].address) *find_slot(&grown, old[i].address) = old[i];
  dp_region_replace(&shard->table, grown.table.base, slots * sizeof(struct dp_block));
  shard->mask = grown.mask;
  shard->shift = grown.shift;
  return true;
}

static __attribute__((noinline)) void borrow(struct shard *needy, size_t size) {
  unsigned count = lock_all();
  size_t pooled = 0, lenders = 0;
  for (unsigned i = 0; i < count; i++) {
    pooled += shards[i].credit;
    lenders += &shards[i] != needy && shards[i].credit;
  }
  if (pooled < size) window_peak += size - pooled;
  /* Share out what is left, or two busy threads would take it from each other at every call. */
  size_t left = pooled > size ? pooled - size : 0, share = left / (lenders + 1);
  for (unsigned i = 0; i < count; i++)
    if (shards[i].credit) shards[i].credit = share;
  needy->credit = left - share * lenders;
  unlock_all(count);
}

bool dp_blocks_add(uintptr_t address, size_t size, uintptr_t site, unsigned phase, unsigned flags) {
  struct shard *shard = shard_for(address);
  lock_shard(shard);
  /* Small tables stay sparse, for speed; large ones fill up, to keep the hooks' share of RSS low. */
  size_t limit = shard->mask / 4 * (shard->mask < 512 ? 2 : shard->mask < 16384 ? 1 : 3);
  if (__builtin_expect(shard->used >= limit, 0) && !grow(shard)) {
    dp_unlock(&shard->lock);
    return false;
  }
  struct dp_block *slot = find_slot(shard, address);
  if (__builtin_expect(slot->address != 0, 0))
    shard->credit += (size_t)slot->size; /* freed behind our back, from a signal handler */
  else
    shard->used++;
  *slot = (struct dp_block){address, site, size, phase, flags};
  shard->count++;
  shard->requested += size;
  shard->dropped -= dp_min(shard->dropped, size);
  bool covered = shard->credit >= size;
  if (covered) shard->credit -= size;
  dp_unlock(&shard->lock);
  if (!covered) borrow(shard, size);
  return true;
}

/* Closes the gap by moving later entries back, so that the table needs no tombstones. */
static inline void erase(struct shard *shard, struct dp_block *slot) {
  struct dp_block *slots = shard->table.base;
  size_t gap = (size_t)(slot - slots);
  for (size_t i = (gap + 1) & shard->mask; slots[i].address; i = (i + 1) & shard->mask) {
    if (((i - home_slot(shard, slots[i].address)) & shard->mask) < ((i - gap) & shard->mask)) continue;
    slots[gap] = slots[i];
    gap = i;
  }
  slots[gap].address = 0;
  shard->used--;
}

bool dp_blocks_remove(uintptr_t address, struct dp_block *removed) {
  struct shard *shard = shard_for(address);
  lock_shard(shard);
  struct dp_block *slot = shard->table.base ? find_slot(shard, address) : NULL;
  bool known = slot && slot->address;
  if (known) {
    shard->dropped += (size_t)slot->size;
    if (__builtin_expect(shard->dropped >= TRIM_BYTES, 0)) {
      shard->dropped = 0;
      dp_unlock(&shard->lock);
      dp_watch_rss(); /* while the block is still in the table */
      lock_shard(shard);
      slot = find_slot(shard, address);
      known = slot->address != 0;
    }
  }
  if (known) {
    *removed = *slot;
    shard->credit += (size_t)slot->size;
    erase(shard, slot);
  }
  dp_unlock(&shard->lock);
  return known;
}

void dp_blocks_mark(struct dp_heap *heap) {
  unsigned count = lock_all();
  if (window_peak > overall_peak) overall_peak = window_peak;
  *heap = (struct dp_heap){.window_peak = window_peak, .peak = overall_peak};
  for (unsigned i = 0; i < count; i++) {
    window_peak -= shards[i].credit;
    shards[i].credit = 0;
    heap->count += shards[i].count;
    heap->requested += shards[i].requested;
  }
  heap->live = window_peak;
  unlock_all(count);
}

void dp_blocks_visit(void (*visit)(const struct dp_block *, void *), void *context) {
  unsigned count = lock_all();
  for (unsigned i = 0; i < count; i++) {
    const struct dp_block *slots = shards[i].table.base;
    for (size_t slot = 0; slots && slot <= shards[i].mask; slot++)
      if (slots[slot].address) visit(&slots[slot], context);
  }
  unlock_all(count);
}
